"""Fit the triangular map to draws, an axis at a time, adding terms while the draws support them."""

import numpy as np

from nismo.core.arrays import Array, moments
from nismo.morph.screening import Screen
from nismo.morph.triangular import (
    KINDS,
    MAX_LOG_SCALE,
    Triangular,
    atom,
    axis_of,
    evaluate_terms,
)

ROBUST_DF = 10.0  # residuals are fitted as Student-t, so that a few outliers cannot steer
MAX_ROUNDS = 10
Term = tuple[int, int]
CONSTANT: Term = (0, 0)


def fit_triangular(y: Array, weights: Array, basis: Array, curved: bool) -> Triangular:
    """The map for centred ``y`` in the order of ``basis``'s rows; linear unless ``curved``."""
    covariance = basis @ moments(y, weights)[1] @ basis.T
    spread = np.sqrt(np.maximum(np.diag(covariance), 1e-24))
    basis, correlation = basis / spread[:, None], covariance / np.outer(spread, spread)
    slopes, variances = _linear(correlation, weights.sum())
    if not curved:
        whiten = (np.eye(len(basis)) - slopes) / np.sqrt(variances)[:, None]
        return Triangular.from_terms(whiten @ basis, {(0, 0, *CONSTANT): 0.0})
    v = basis @ y.T
    screen, coefficients = Screen(v), {}
    for i in range(len(v)):
        fit = _Conditional(v, weights, i, slopes[i], variances[i])
        for _ in range(MAX_ROUNDS if i else 0):
            if not fit.grow(screen):
                break
        for part in (0, 1):
            for term, value in zip(fit.terms[part], fit.values[part], strict=True):
                coefficients[(part, i, *term)] = value
    return Triangular.from_terms(basis, coefficients)


def regularised(correlation: Array, size: float) -> Array:
    """Shrink a correlation matrix that few draws cannot pin down."""
    ndim = len(correlation)
    shrink = 1e-13 if size > 2 * ndim + 2 else ndim / (size + ndim)
    return (1 - shrink) * correlation + shrink * np.eye(ndim)


def _linear(correlation: Array, size: float) -> tuple[Array, Array]:
    """Regress each axis on all earlier ones, or on the few that matter: AICc decides."""
    correlation = regularised(correlation, size)
    whiten = np.linalg.inv(np.linalg.cholesky(correlation))
    precisions = np.cumsum(whiten**2, axis=0)
    slopes, variances = np.zeros(correlation.shape), np.ones(len(correlation))
    for i in range(1, len(correlation)):
        best = np.inf
        strong = np.flatnonzero(size * whiten[i, :i] ** 2 > 9 * precisions[i - 1, :i])
        for used, price in ((strong, 2.0), (np.arange(i), 1.0)):
            slope = np.linalg.solve(correlation[np.ix_(used, used)], correlation[used, i])
            variance = max(1 - slope @ correlation[used, i], 1e-14)
            free = max(size - len(used) - 2, 1e-3)
            cost = size / 2 * np.log(variance) + price * len(used) * size / free
            if cost < best:
                best, slopes[i], variances[i] = cost, 0, variance * max(size - 2, 1e-3) / free
                slopes[i, used] = slope
    return slopes, variances


class _Conditional:
    """One axis given the earlier ones. Part 0 is its mean, and part 1 its log scale."""

    def __init__(self, v: Array, weights: Array, axis: int, slopes: Array, variance: float) -> None:
        self.v, self.weights, self.axis = v, weights, axis
        used = np.flatnonzero(slopes)
        self.terms = [[CONSTANT, *((int(a), 0) for a in atom(used))], [CONSTANT]]
        self.values = [np.append(0, slopes[used]), np.array([0.5 * np.log(variance)])]
        self.features = [evaluate_terms(v, np.array(terms)) for terms in self.terms]
        self.parents: list[int] = []  # the axes of its nonlinear terms, newest last
        self.threshold = np.sqrt(2 * np.log(2 * KINDS * (axis + 1)) + 5)

    def grow(self, screen: Screen) -> bool:
        """Add the best term of each part if it is significant; say whether any was."""
        pulls, information = self._scores()
        singles, grown = screen.singles(pulls, self.axis), False
        pairs = screen.pairs(pulls[0], self.axis)
        for part in (0, 1):
            hint = max(singles[part].max(), pairs.max() - 0.5 if part == 0 else 0)
            room = len(self.terms[part]) < self.weights.sum() / 15
            if not room or (hint < self.threshold - 0.5 and not self.parents):
                continue
            shortlist = self._shortlist(part, singles[part], pairs)
            if not shortlist:
                continue
            features = evaluate_terms(self.v, np.array(shortlist))
            z = _significance(features, self.features[part], pulls[part], information[part])
            if z[best := int(z.argmax())] > self.threshold:
                self._add(part, shortlist[best])
                pulls, information = self._scores()
                grown = True
        return grown

    def _shortlist(self, part: int, singles: Array, pairs: Array) -> list[Term]:
        """The screen's favourites, and everything about the axes that already bend this one."""
        axes = {int(singles.max(axis=1).argmax()), *self.parents[-2:]}
        curves = [int(atom(j, kind)) for j in sorted(axes) for kind in range(KINDS)]
        terms = {(a, 0) for a in (*curves, *atom(np.argsort(singles[:, 0])[-3:]).tolist())}
        if part == 0:
            top = np.argsort(pairs, axis=None)[-3:]
            terms |= {
                tuple(atom(np.array(divmod(k, self.axis))).tolist()) for k in top if pairs.flat[k]
            }
            strongest = np.argsort(np.abs(self.values[0][1:]))[-2:] + 1
            lines = {self.terms[0][k][0] for k in strongest if self.terms[0][k][1] == 0}
            bends = [int(atom(j, kind)) for j in self.parents[-1:] for kind in (0, 4, 5, 6, 7)]
            terms |= {(max(a, b), min(a, b)) for a in lines for b in bends if a != b}
        return sorted(terms - set(self.terms[part]))

    def _add(self, part: int, term: Term) -> None:
        # The screen and the test take a curve's linear part as given, so that joins too.
        extra = [(int(atom(axis_of(np.array(a)))), 0) for a in term if a and part == 0]
        new = [t for t in dict.fromkeys([term, *extra]) if t not in self.terms[part]]
        self.terms[part] += new
        self.values[part] = np.append(self.values[part], np.zeros(len(new)))
        self.features[part] = np.vstack(
            [self.features[part], evaluate_terms(self.v, np.array(new))]
        )
        curves = [a for a in term if a and (part == 1 or (a - 1) % KINDS)]
        for parent in axis_of(np.array(curves, int)).tolist():
            self.parents = [*(j for j in self.parents if j != parent), parent]
        for _ in range(12):  # Fisher scoring
            gain = 0.0
            for k, features in enumerate(self.features):
                pulls, information = self._scores()
                gradient = features @ pulls[k]
                step = _solve(features, information[k], gradient)
                self.values[k] = self.values[k] + step
                gain += step @ gradient
            if gain < 2:
                break

    def _scores(self) -> tuple[Array, Array]:
        """Each row's log-likelihood gradient, and information, for the mean and the log scale."""
        log_scale = np.clip(self.values[1] @ self.features[1], -MAX_LOG_SCALE, MAX_LOG_SCALE)
        inverse = np.exp(-log_scale)
        r = (self.v[self.axis] - self.values[0] @ self.features[0]) * inverse
        damping = self.weights * (ROBUST_DF + 1) / (ROBUST_DF - 2 + r * r)
        pulls = np.array([damping * r * inverse, damping * r * r - self.weights])
        return pulls, np.array([damping * inverse**2, 1.7 * self.weights])


def _solve(features: Array, information: Array, right: Array) -> Array:
    scaled = features * np.sqrt(information)
    gram = scaled @ scaled.T
    return np.linalg.solve(gram + np.diag(1e-11 * np.diag(gram) + 1e-100), right)


def _significance(candidates: Array, present: Array, pull: Array, information: Array) -> Array:
    """Each candidate's score statistic, given the present features.

    The larger of the model's variance and the observed one is used, so that neither heavy tails
    nor a few influential rows can make a term look significant.
    """
    fresh = (
        candidates
        - _solve(present, information, (present * information) @ candidates.T).T @ present
    )
    squares = fresh * fresh
    variance = np.maximum(squares @ information, 0.5 * squares @ pull**2)
    return np.abs(fresh @ pull) / np.sqrt(variance + 1e-9 * candidates**2 @ information + 1e-100)
