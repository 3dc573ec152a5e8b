"""Fit one axis of the triangular map given earlier ones, adding terms while draws support them."""

from collections.abc import Iterable, Sequence

import numpy as np

from nismo.core.arrays import Array
from nismo.morph.conventions import Coefficient, Conventions, Equation
from nismo.morph.screening import Screen
from nismo.morph.triangular import (
    CONSTANT,
    GATE,
    GATED_MEAN,
    KINDS,
    LOG_SCALE,
    MEAN,
    PARTS,
    Key,
    Term,
    atom,
    axis_of,
    chain_rule,
    evaluate_terms,
    line,
    mean_and_log_scale,
)

ROBUST_DF = 10.0  # residuals are fitted as Student-t, so that a few outliers cannot steer
MAX_ROUNDS = 10
TERM_PRICE = 3.0  # nats that each term must gain, when a gated law and a plain one are compared
LEAST_NARROWING = 0.2  # of the log scale, for each deviation of the axes that set it
LEAST_Z = 3.0  # a gated law keeps only the terms of its mean that are this significant


class Conditional:
    """A weighted regression of the ``PARTS`` of one axis's law on terms of earlier axes."""

    def __init__(
        self, v: Array, weights: Array, axis: int, start: dict[tuple[int, Term], float]
    ) -> None:
        self.v, self.weights, self.axis = v, weights, axis
        self.keys, self.values = list(start), np.array(list(start.values()))
        self.features = evaluate_terms(v, np.array([term for _, term in self.keys]))
        self.parents: list[int] = []  # the axes of its nonlinear terms, newest last
        self.threshold = np.sqrt(2 * np.log(2 * KINDS * (axis + 1)) + 5)
        self.gated = (GATE, CONSTANT) in start
        self.held: list[dict[Coefficient, float]] = []  # sums of coefficients that must not change

    def coefficients(self) -> dict[tuple[int, Term], float]:
        return dict(zip(self.keys, self.values.tolist(), strict=True))

    def keyed(self) -> dict[Key, float]:
        return {(part, self.axis, *term): v for (part, term), v in self.coefficients().items()}

    def merit(self) -> float:
        return self._log_likelihood(self.values) - TERM_PRICE * len(self.keys)

    def keeps_narrowing(self) -> bool:
        """Whether the scale falls as fast at its narrow end as at its wide one, as in a neck.

        A population's mean also narrows with the population, but levels off.
        """
        mean, log_scale = mean_and_log_scale(self._parts(self.values), self.gated)
        sizes = np.log(np.abs(self.v[self.axis] - mean) + 0.1 * np.exp(log_scale))
        trend = self._trend(log_scale)
        t = trend[1:] @ self.v[self.hubs()]
        t -= np.median(t)
        design = np.array([np.ones(len(t)), np.minimum(t, 0), np.maximum(t, 0)])
        _, narrow, wide = _solve(_gram(design, self.weights), design @ (self.weights * sizes))
        return bool(narrow > 0.5 * wide and narrow * t.std() > LEAST_NARROWING)

    def with_gate(self, conventions: Conventions | None, credit: float) -> "Conditional":
        """A fresh fit with a gate on the axes that this one's scale rises or falls with."""
        hubs, (level, *rises) = self.hubs(), self._trend(self._parts(self.values)[LOG_SCALE])
        # Half open, a gate passes on a quarter of its slope, and half of the variance.
        start = {(GATE, line(j)): 4 * rise for j, rise in zip(hubs, rises, strict=True)}
        start |= {(GATE, CONSTANT): 1e-3, (LOG_SCALE, CONSTANT): level + 0.5 * np.log(2)}
        plain, usual = self.coefficients(), conventions.means if conventions else {}
        for term in (CONSTANT, *(line(j) for j in range(self.axis) if j not in hubs)):
            if (MEAN, term) in plain or term in map(line, usual):
                start |= {(MEAN, term): plain.get((MEAN, term), 0.0), (GATED_MEAN, term): 0.0}
        gated = Conditional(self.v, self.weights, self.axis, start)
        # The gate is freed last, or it would take on the work of the means.
        gated.held = [{key: 1.0} for key in start if key[0] == GATE]
        for _ in range(2):
            gated._maximise()
            gated.held = gated.held[:-1]
        gated.held = []
        gated._maximise()
        # What stays in the plain mean does not shrink with the scale, so that is pruned first.
        gated.prune(MEAN, {line(j) for j in usual})
        if conventions:
            gated.impose(conventions.equations(self.axis, gated.coefficients()), credit)
        gated.prune(GATED_MEAN, {term for part, term in gated.keys if part == MEAN})
        return gated

    def grow(self, screen: Screen) -> None:
        """Add the best term of each part, for as long as one is significant."""
        for _ in range(MAX_ROUNDS):
            size = len(self.keys)
            for part in (GATED_MEAN, GATE, MEAN, LOG_SCALE) if self.gated else (MEAN, LOG_SCALE):
                if sum(p == part for p, _ in self.keys) < self.weights.sum() / 15:
                    self._try(part, screen)
            if len(self.keys) == size:
                return

    def impose(self, equations: Iterable[Equation], credit: float) -> None:
        """Make each equation hold exactly, unless it costs more nats than the credit."""
        for terms, value in equations:
            row = np.array([terms.get(key, 0.0) for key in self.keys])
            if terms in self.held or not np.isfinite(miss := value - row @ self.values):
                continue
            before, height = self.values, self._log_likelihood(self.values)
            follow = self._within_held(self._normal_equations()[0], row)
            if miss**2 > 4 * credit * (row @ follow):
                continue
            self.values, self.held = before + follow * miss / (row @ follow), [*self.held, terms]
            self._maximise()
            if self._log_likelihood(self.values) < height - credit:
                self.values, self.held = before, self.held[:-1]

    def _within_held(self, gram: Array, right: Array) -> Array:
        """The solution among steps that leave the held sums alone."""
        if not self.held:
            return _solve(gram, right)
        rows = [[terms.get(key, 0.0) for key in self.keys] for terms in self.held]
        free = np.linalg.svd(rows)[2][len(rows) :]
        return free.T @ _solve(free @ gram @ free.T, free @ right)

    def hubs(self) -> Array:
        """The axes that this one's log scale depends on."""
        atoms = [term[0] for part, term in self.keys if part == LOG_SCALE and term[0]]
        return np.unique(axis_of(np.array(atoms, int)))

    def _trend(self, values: Array) -> Array:
        """The level of some values, and their slope along each hub."""
        design = np.vstack([np.ones(len(values)), self.v[self.hubs()]])
        return _solve(_gram(design, self.weights), design @ (self.weights * values))

    def _try(self, part: int, screen: Screen) -> None:
        pulls, information, rates = self._scores()
        pull, is_mean = (pulls * rates[:, part]).sum(axis=0), part in (MEAN, GATED_MEAN)
        singles = screen.singles(pull[None], self.axis)[0]
        pairs = screen.pairs(pull, self.axis) if is_mean else np.zeros((1, 1))
        if self._linear(part):
            singles[:, 1:], pairs = 0, np.zeros((1, 1))
        if max(singles.max(), pairs.max() - 0.5) < self.threshold - 0.5 and not self.parents:
            return
        shortlist = [
            t
            for t in self._shortlist(part, singles, pairs, screen.axes)
            if (part, t) not in self.keys
        ]
        if shortlist:
            candidates = rates[:, part, None] * evaluate_terms(self.v, np.array(shortlist))
            # Without a gate the mean and the scale are orthogonal, so one of them is enough.
            rows = slice(None) if self.gated else slice(part, part + 1)
            present = self._jacobian(rates)
            z = _significance(
                *(_side_by_side(a[rows]) for a in (candidates, present, pulls, information))
            )
            if z[best := int(z.argmax())] > self.threshold:
                self._add(part, shortlist[best])

    def _linear(self, part: int) -> bool:
        """What is left of a gated law down its neck stays linear, so that it extrapolates."""
        return self.gated and part in (GATE, MEAN)

    def _shortlist(self, part: int, singles: Array, pairs: Array, offered: Array) -> list[Term]:
        """The screen's favourites, and everything about the axes that already bend this one."""
        terms = {line(j) for j in np.argsort(singles[:, 0])[-3:]}
        if self._linear(part):
            return sorted(terms)
        axes = {int(singles.max(axis=1).argmax()), *self.parents[-2:]}
        terms |= {(int(atom(j, kind)), 0) for j in axes for kind in range(KINDS)}
        if part in (MEAN, GATED_MEAN):
            top = np.argsort(pairs, axis=None)[-3:]
            terms |= {
                tuple(atom(offered[list(divmod(k, len(pairs)))]).tolist())
                for k in top
                if pairs.flat[k]
            }
            sizes = [(abs(v), t) for (p, t), v in self.coefficients().items() if p == part and t[0]]
            lines = {term[0] for _, term in sorted(sizes)[-2:] if term[1] == 0}
            bends = [int(atom(j, kind)) for j in self.parents[-1:] for kind in (0, 4, 5, 6, 7)]
            terms |= {(max(a, b), min(a, b)) for a in lines for b in bends if a != b}
        return sorted(terms)

    def _add(self, part: int, term: Term) -> None:
        # The screen and the test take a curve's linear part as given, so that joins too.
        extra = [line(axis_of(np.array(a))) for a in term if a and part in (MEAN, GATED_MEAN)]
        new = [t for t in dict.fromkeys([term, *extra]) if (part, t) not in self.keys]
        self.keys += [(part, t) for t in new]
        self.values = np.append(self.values, np.zeros(len(new)))
        self.features = np.vstack([self.features, evaluate_terms(self.v, np.array(new))])
        curves = [a for a in term if a and (part == LOG_SCALE or (a - 1) % KINDS)]
        for parent in axis_of(np.array(curves, int)).tolist():
            self.parents = [*(j for j in self.parents if j != parent), parent]
        self._maximise()

    def prune(self, part: int, spared: set[Term]) -> None:
        """Drop the part's insignificant terms, the weakest first, by Wald's test."""
        covariance = self._within_held(self._normal_equations()[0], np.eye(len(self.keys)))
        prunable = np.array(
            [p == part and term not in {CONSTANT, *spared} for p, term in self.keys]
        )
        kept, values = np.ones(len(self.keys), bool), self.values
        while (open_ := np.flatnonzero(prunable & kept)).size:
            z = np.abs(values[open_]) / np.sqrt(np.maximum(np.diag(covariance)[open_], 1e-300))
            if z.min() > LEAST_Z:
                break
            k = open_[z.argmin()]
            follow, kept[k] = covariance[k] / covariance[k, k], False
            values, covariance = (
                values - follow * values[k],
                covariance - np.outer(follow, covariance[k]),
            )
        if not kept.all():
            self.keys = [key for key, keep in zip(self.keys, kept, strict=True) if keep]
            self.values, self.features = values[kept], self.features[kept]
            self._maximise()

    def _maximise(self) -> None:
        """Fisher scoring, with steps that are shortened until they gain."""
        height = self._log_likelihood(self.values)
        for _ in range(15):
            step, before = self._within_held(*self._normal_equations()), height
            for length in (1, 0.5, 0.2, 0.05, 0.01):
                if (trial := self._log_likelihood(self.values + length * step)) > height:
                    self.values, height = self.values + length * step, trial
                    break
            if height < before + 0.5:
                return

    def _normal_equations(self) -> tuple[Array, Array]:
        pulls, information, rates = self._scores()
        jacobian = _side_by_side(self._jacobian(rates))
        # A gate that is nearly shut or open says little about its offset; this damps its steps.
        damping = np.diag([float(part in (GATE, GATED_MEAN)) for part, _ in self.keys])
        return _gram(jacobian, information.ravel()) + damping, jacobian @ pulls.ravel()

    def _jacobian(self, rates: Array) -> Array:
        """Derivatives of the mean and the log scale by each coefficient: ``(2, count, rows)``."""
        return rates[:, [part for part, _ in self.keys]] * self.features

    def _parts(self, values: Array) -> Array:
        return (np.equal.outer(PARTS, [part for part, _ in self.keys]) * values) @ self.features

    def _log_likelihood(self, values: Array) -> float:
        mean, log_scale = mean_and_log_scale(self._parts(values), self.gated)
        squares = ((self.v[self.axis] - mean) * np.exp(-log_scale)) ** 2
        return -self.weights @ (
            log_scale + (ROBUST_DF + 1) / 2 * np.log1p(squares / (ROBUST_DF - 2))
        )

    def _scores(self) -> tuple[Array, Array, Array]:
        """For the mean and the log scale: each row's gradient, information, and `chain_rule`."""
        parts = self._parts(self.values)
        mean, log_scale = mean_and_log_scale(parts, self.gated)
        inverse = np.exp(-log_scale)
        r = (self.v[self.axis] - mean) * inverse
        damping = self.weights * (ROBUST_DF + 1) / (ROBUST_DF - 2 + r * r)
        pulls = np.array([damping * r * inverse, damping * r * r - self.weights])
        information = np.array([damping * inverse**2, 1.7 * self.weights])
        return pulls, information, np.array(chain_rule(parts, self.gated))


def _side_by_side(arrays: Sequence[Array] | Array) -> Array:
    return np.concatenate(list(arrays), axis=-1)


def _gram(features: Array, information: Array) -> Array:
    scaled = features * np.sqrt(information)
    return scaled @ scaled.T


def _solve(gram: Array, right: Array) -> Array:
    """Scaled to a unit diagonal first, since a funnel's terms differ by many orders."""
    scale = 1 / np.sqrt(np.diag(gram) + 1e-100)
    system = gram * np.outer(scale, scale) + 1e-11 * np.eye(len(gram))
    return (scale * np.linalg.solve(system, (scale * right.T).T).T).T


def _significance(candidates: Array, present: Array, pull: Array, information: Array) -> Array:
    """Each candidate's score statistic, given the present features.

    The larger of the model's variance and the observed one is used, so that neither heavy tails
    nor a few influential rows can make a term look significant.
    """
    overlap = _solve(_gram(present, information), (present * information) @ candidates.T)
    fresh = candidates - overlap.T @ present
    squares = fresh * fresh
    variance = np.maximum(squares @ information, 0.5 * squares @ pull**2)
    return np.abs(fresh @ pull) / np.sqrt(variance + 1e-9 * candidates**2 @ information + 1e-100)
