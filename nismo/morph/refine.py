"""Refit a Morph to the posterior's values, by Gauss-Newton on its divergence from them.

A fit to positions alone is off by about ``parameters / (2 * draws)`` nats even when its form is
right. A fit to values has no such floor, and does not need points that follow the posterior.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from nismo.core.arrays import Array, log_sum_exp, normalise
from nismo.morph.component import Component
from nismo.morph.density import Density
from nismo.morph.screening import Screen
from nismo.morph.triangular import (
    GATE,
    GATED_MEAN,
    LOG_SCALE,
    MEAN,
    PARTS,
    Key,
    Triangular,
    atom,
    chain_rule,
    evaluate_terms,
    mean_and_log_scale,
)

MAX_PARAMETERS = 1_700
MAX_STEPS = 8
AMPLE = 12  # values for each coefficient
FAINT_TAIL = 1e-4
LEAK = 0.02  # the share of its mass that a step may seem to lose, as the level is only estimated


def n_parameters(density: Density) -> int:
    """About how many values it takes to pin the density's means and covariances down."""
    return len(density.components) * (density.ndim * (density.ndim + 11) // 2 + 1)


@dataclass(frozen=True, eq=False)
class Values:
    """The log posterior at some points, and how much each matters."""

    x: Array
    log_posterior: Array
    weights: Array

    def __getitem__(self, rows: Array | slice) -> "Values":
        return Values(self.x[rows], self.log_posterior[rows], self.weights[rows])


@dataclass(frozen=True, eq=False)
class _Divergence:
    """The sum of ``p log(p / q) - p + q`` over some points, each in a unit of its own.

    It is zero only where q is p. Where q is too thick its cost is bounded, as Psi's is, so a hard
    edge of the posterior cannot scare q away from the mass beside it.
    """

    x: Array
    log_p: Array
    log_unit: Array
    highest: float  # the log ratio of p to q above which q's mass has leaked away from the points

    @classmethod
    def of(cls, values: Values, start: Density, logz: float) -> "_Divergence":
        log_q, log_p = start.log_prob(values.x), values.log_posterior
        level = np.median((log_p - log_q)[log_p > -np.inf])
        log_unit = np.maximum(log_p - level, log_q) - np.log(values.weights / values.weights.mean())
        unlimited = cls(values.x, log_p - level - log_unit, log_unit, np.inf)
        return replace(unlimited, highest=max(logz - level, unlimited._masses(start)[1]) + LEAK)

    def __getitem__(self, rows: Array) -> "_Divergence":
        return _Divergence(self.x[rows], self.log_p[rows], self.log_unit[rows], self.highest)

    def loss(self, density: Density) -> float:
        log_q, level = self._masses(density)
        p = np.exp(self.log_p)
        terms = np.where(p > 0, p * (self.log_p - log_q), 0)
        return float(terms.sum() / p.sum() + max(level - self.highest, 0))

    def slopes(self, density: Density) -> tuple[Array, Array]:
        """Each point's pull on its log q, and its curvature."""
        p, q = np.exp(self.log_p), np.exp(self._masses(density)[0])
        return p - q, np.maximum(p, q)

    def _masses(self, density: Density) -> tuple[Array, float]:
        """Log q, raised to have the same sum as p; and by how much."""
        log_q = density.log_prob(self.x) - self.log_unit
        level = float(log_sum_exp(self.log_p) - log_sum_exp(log_q))
        return log_q + level, level


def refine(
    density: Density, values: Values, logz: float, expired: Callable[[], bool], necks: bool
) -> Density:
    """A better density if there is one. ``logz`` is the most that log Z is likely to be.

    What groups tend to down a neck is changed only if ``necks``: it may be exact as it is, and
    the values would not reach deep enough to keep it so.
    """
    best = current = replace(density, tail=FAINT_TAIL)
    with np.errstate(all="ignore"):
        whole, check = _Divergence.of(values, best, logz), np.arange(len(values.x)) % 7 == 0
        train, held = whole[~check], whole[check]
        held = replace(held, highest=np.inf)
        best_loss, misses = held.loss(best), 0
        for _ in range(MAX_STEPS):
            if expired() or (stepped := _step(current, train, necks)) is None:
                break
            current, loss = stepped, held.loss(stepped)
            misses += loss > 0.9 * best_loss
            if loss < best_loss:
                best, best_loss = current, loss
            if misses == 3 or best_loss < 1e-5:
                break
    return replace(best, tail=density.tail)


def _step(density: Density, target: _Divergence, necks: bool) -> Density | None:
    x, (pulls, weights), parts = target.x, target.slopes(density), density.log_parts(target.x)
    shares, loss = np.exp(parts - log_sum_exp(parts)), target.loss(density)
    room = min(len(x) / 1.5 if loss < 0.3 else len(x) / 2.5, MAX_PARAMETERS)
    models = [
        _Linearised.at(component, x, share, pulls, room * share.mean(), necks)
        for component, share in zip(density.components, shares, strict=True)
    ]
    jacobian = np.vstack([shares, *(model.jacobian for model in models)])
    if len(jacobian) > min(len(x), 2 * MAX_PARAMETERS):
        return None
    # A point of little weight still limits the step: far down a neck, a small one changes much.
    diagonal = np.einsum("kn,kn->k", jacobian, jacobian) + 1e-3 * weights.sum() / len(models)
    gradient = jacobian @ pulls
    jacobian *= np.sqrt(weights)
    gram = jacobian @ jacobian.T
    for damping, length in (
        (1e-5 + 0.01 * min(loss, 1), 1.0),
        (0.005, 0.9),
        (0.04, 0.7),
        (0.5, 0.3),
        (3, 0.05),
    ):
        try:
            factor = linalg.cho_factor(gram + np.diag(damping * diagonal), check_finite=False)
        except linalg.LinAlgError:  # a point so far out that its derivatives overflow
            return None
        change = length * linalg.cho_solve(factor, gradient, check_finite=False)
        lift, *moves = np.split(
            change, np.cumsum([len(models), *(len(m.jacobian) for m in models[:-1])])
        )
        trial = Density(
            tuple(model.moved(move) for model, move in zip(models, moves, strict=True)),
            normalise(np.log(density.weights) + np.clip(lift - np.median(lift), -3, 3)),
            density.tail,
        )
        if target.loss(trial) < loss:
            return trial
    return None


@dataclass(frozen=True, eq=False)
class _Linearised:
    """A component's log density to first order in its parameters, some of them new."""

    component: Component
    map_: Triangular
    coefficients: dict[Key, float]
    block_sizes: list[int]
    jacobian: Array  # one row a parameter

    @classmethod
    def at(
        cls, component: Component, x: Array, share: Array, pull: Array, room: float, necks: bool
    ) -> "_Linearised":
        map_ = component.triangular
        assert map_ is not None
        rows = np.flatnonzero(share > 1e-4) if share.max() > 1e-4 else np.arange(1)
        v, gated = map_.basis @ component.axes.forward(x[rows])[0].T, map_.gated
        parts = map_.parts(v)
        parts = np.pad(parts, ((0, len(PARTS) - len(parts)), (0, 0), (0, 0)))
        mean, log_scale = mean_and_log_scale(parts, gated)
        r = (v - mean) * np.exp(-log_scale)
        turn = np.eye(len(r)) if map_.turn is None else map_.turn
        turned, outer = turn @ r, np.empty(r.shape)
        for block in component.blocks:
            outer[block.columns] = block.gradient(turned.T).T
        slope = turn.T @ outer
        by_mean, by_scale = chain_rule(parts, gated)
        sensitivity = -(slope * np.exp(-log_scale) * by_mean + (slope * r + 1) * by_scale)
        sensitivity *= share[rows]

        ndim = len(v)
        size = 7 if room > 30 * ndim else 4
        shapes = [block.scores(turned.T, size).T * share[rows] for block in component.blocks]
        i, j = np.triu_indices(ndim, 1)
        if component.has_gate or 3 * len(i) > room:
            i = j = i[:0]
        shapes.insert(0, (outer[i] * turned[j] - outer[j] * turned[i]) * share[rows])
        coefficients = {(part, i, 0, 0): 0.0 for part in (MEAN, LOG_SCALE) for i in range(ndim)}
        coefficients |= map_.coefficients()
        spare = int(room) - len(coefficients) - sum(map(len, shapes))
        for key in _new_terms(
            map_.within(v), sensitivity * pull[rows], gated[:, 0], coefficients, spare
        ):
            coefficients[key] = 0.0
        keys = np.array(list(coefficients))
        terms, index = np.unique(keys[:, 2:], axis=0, return_inverse=True)
        slopes, gates = evaluate_terms(map_.within(v), terms)[index.ravel()], keys[:, 0] == GATE
        slopes[gates] = evaluate_terms(v, keys[gates, 2:])
        slopes *= sensitivity[keys[:, 0], keys[:, 1]]
        if not necks:
            slopes[gated[keys[:, 1], 0] & ((keys[:, 0] == MEAN) | (gates & (keys[:, 2] > 0)))] = 0
        jacobian = np.zeros((len(keys) + sum(map(len, shapes)), len(x)))
        jacobian[:, rows] = np.vstack([slopes, *shapes])
        return cls(component, map_, coefficients, list(map(len, shapes)), jacobian)

    def moved(self, change: Array) -> Component:
        steps, angles, *tilts = np.split(
            change, np.cumsum([len(self.coefficients), *self.block_sizes[:-1]])
        )
        pairs = zip(self.coefficients.items(), steps, strict=True)
        triangular = Triangular.from_terms(
            self.map_.basis, {key: value + step for (key, value), step in pairs}, self.map_.limits
        )
        if len(angles):
            spin = np.zeros(self.map_.basis.shape)
            spin[np.triu_indices(len(spin), 1)] = angles
            turn = linalg.expm(spin - spin.T)
            triangular = replace(
                triangular, turn=turn if self.map_.turn is None else turn @ self.map_.turn
            )
        else:
            triangular = replace(triangular, turn=self.map_.turn)
        blocks = tuple(
            block.tilted(tilt) for block, tilt in zip(self.component.blocks, tilts, strict=True)
        )
        return Component(self.component.axes, triangular, blocks)


def _new_terms(
    v: Array, pulls: Array, gated: Array, present: dict[Key, float], room: int
) -> list[Key]:
    """Every missing slope if they all fit, then the terms that the errors point to most.

    A group behind a gate has few parents, and new ones go behind it too, to shrink with its scale.
    """
    ndim, means = len(v), np.where(gated, GATED_MEAN, MEAN).tolist()
    lines = [
        key
        for i in range(ndim if ndim * (ndim - 1) / 2 <= room + len(present) else 0)
        for j in range(i)
        if not gated[i] and (key := (MEAN, i, int(atom(j)), 0)) not in present
    ]
    certain = lines if len(lines) <= room else []
    if room <= len(certain) or v.shape[1] < 30:
        return certain
    screen, found = Screen(v), []
    # With many values for each coefficient a useless term costs little, and the screen is rough.
    least = 1.0 if v.shape[1] > AMPLE * (len(present) + len(certain)) else 2.0 + 0.3 * np.log(ndim)
    for i in range(1, ndim):
        z = screen.singles(pulls[: len(PARTS) if gated[i] else GATE, i], i)
        if gated[i]:  # what is left down the neck stays linear, and gains only certain terms
            z[[MEAN, GATE], :, 1:] = 0
            z[[MEAN, GATE]] -= 5 - least
        for part, j in np.argwhere(z.max(axis=2) > least).tolist():
            # An axis's curves resemble each other, so only the best new one is offered.
            keys = [(z[part, j, k], (part, i, int(atom(j, k)), 0)) for k in range(z.shape[2])]
            found += [keys[0], *sorted(key for key in keys[1:] if key[1] not in present)[-1:]]
        for part in (means[i], LOG_SCALE) if ndim <= 12 else (means[i],):
            pairs = screen.pairs(pulls[part, i], i)
            found += [
                (pairs[j, k] - 0.3, (part, i, int(atom(j)), int(atom(k))))
                for j, k in np.argwhere(pairs > least).tolist()
            ]
    ranked = [key for z, key in sorted(found, reverse=True) if z > least and key not in present]
    return list(dict.fromkeys(certain + ranked))[: len(certain) + min(room - len(certain), 150)]
