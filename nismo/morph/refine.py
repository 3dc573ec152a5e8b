"""Refit a Morph to the posterior's values, by Gauss-Newton on the scatter of log Psi.

A fit to positions alone is off by about ``parameters / (2 * draws)`` nats even when its form is
right. A fit to values has no such floor, and does not need points that follow the posterior.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from nismo.core.arrays import Array, log_sum_exp, normalise
from nismo.morph.component import Component
from nismo.morph.density import Density
from nismo.morph.screening import Screen
from nismo.morph.triangular import Triangular, atom, evaluate_terms

MAX_PARAMETERS = 1_700
MAX_STEPS = 8
FAINT_TAIL = 1e-4
Key = tuple[int, int, int, int]  # mean or log scale, axis, atom, atom


def n_parameters(density: Density) -> int:
    """About how many values it takes to pin the density's means and covariances down."""
    return len(density.components) * (density.ndim * (density.ndim + 11) // 2 + 1)


def refine(density: Density, x: Array, log_posterior: Array) -> tuple[Density, float]:
    """A better density if there is one, and the variance of log Psi that it leaves."""
    check = np.arange(len(x)) % 7 == 0
    train, held = (x[~check], log_posterior[~check]), (x[check], log_posterior[check])
    best = current = replace(density, tail=FAINT_TAIL)
    best_loss, misses = _loss(_errors(best, *held)), 0
    for _ in range(MAX_STEPS):
        stepped = _step(current, *train)
        if stepped is None:
            break
        current, loss = stepped, _loss(_errors(stepped, *held))
        misses += loss > 0.85 * best_loss
        if loss < best_loss:
            best, best_loss = current, loss
        if misses == 2 or best_loss < 1e-5:
            break
    return replace(best, tail=density.tail), 2 * best_loss


def _errors(density: Density, x: Array, log_posterior: Array) -> Array:
    """Log Psi about the level that minimises the loss."""
    errors = log_posterior - density.log_prob(x)
    errors = np.maximum(errors - np.median(errors[errors > -np.inf]), -30)
    for _ in range(5):
        weights = _weights(errors)
        errors = errors - weights @ errors / weights.sum()
    return errors


def _weights(errors: Array) -> Array:
    """Where q0 is too thick the cost is bounded, as Psi is; far outliers count linearly."""
    below = np.minimum(errors, -1e-9)
    return np.expm1(below) / below * 4 / np.maximum(errors, 4)


def _loss(errors: Array) -> float:
    below, above = np.clip(errors, -10, 0), np.maximum(errors, 0)
    capped = np.minimum(above, 4)
    return float(np.mean(np.expm1(below) - below + capped * (above - capped / 2)))


def _step(density: Density, x: Array, log_posterior: Array) -> Density | None:
    errors, parts = _errors(density, x, log_posterior), density.log_parts(x)
    weights, shares, loss = _weights(errors), np.exp(parts - log_sum_exp(parts)), _loss(errors)
    room = min(len(x) / 1.5 if loss < 0.3 else len(x) / 2.5, MAX_PARAMETERS)
    models = [
        _Linearised.at(component, x, share, weights * errors, room * share.mean())
        for component, share in zip(density.components, shares, strict=True)
    ]
    jacobian = np.vstack([shares, *(model.jacobian for model in models)])
    if len(jacobian) > min(len(x), 2 * MAX_PARAMETERS):
        return None
    jacobian *= np.sqrt(weights)
    gram, gradient = jacobian @ jacobian.T, jacobian @ (np.sqrt(weights) * errors)
    diagonal = np.diag(gram) + 1e-3 * weights.sum() / len(models)
    for damping, length in ((1e-5 + 0.01 * min(loss, 1), 1.0), (0.03, 0.5), (0.5, 0.2), (3, 0.05)):
        factor = linalg.cho_factor(gram + np.diag(damping * diagonal), check_finite=False)
        change = length * linalg.cho_solve(factor, gradient, check_finite=False)
        lift, *moves = np.split(
            change, np.cumsum([len(models), *(len(m.jacobian) for m in models[:-1])])
        )
        trial = Density(
            tuple(model.moved(move) for model, move in zip(models, moves, strict=True)),
            normalise(np.log(density.weights) + np.clip(lift - np.median(lift), -3, 3)),
            density.tail,
        )
        with np.errstate(all="ignore"):
            if _loss(_errors(trial, x, log_posterior)) < loss:
                return trial
    return None


@dataclass(frozen=True, eq=False)
class _Linearised:
    """A component's log density to first order in its parameters, some of them new."""

    component: Component
    basis: Array
    coefficients: dict[Key, float]
    block_sizes: list[int]
    jacobian: Array  # one row a parameter

    @classmethod
    def at(
        cls, component: Component, x: Array, share: Array, pull: Array, room: float
    ) -> "_Linearised":
        assert component.triangular is not None
        rows = np.flatnonzero(share > 1e-4) if share.max() > 1e-4 else np.arange(1)
        v, r, log_scale = component.triangular.residuals(component.axes.forward(x[rows])[0])
        slope = np.empty(r.shape)
        for block in component.blocks:
            slope[block.columns] = block.gradient(r.T).T
        sensitivity = np.array([-slope * np.exp(-log_scale), -slope * r - 1]) * share[rows]

        ndim = len(v)
        size = 7 if room > 30 * ndim else 4
        shapes = [block.scores(r.T, size).T * share[rows] for block in component.blocks]
        coefficients = {(part, i, 0, 0): 0.0 for part in (0, 1) for i in range(ndim)}
        coefficients |= component.triangular.coefficients()
        spare = int(room) - len(coefficients) - sum(map(len, shapes))
        for key in _new_terms(v, sensitivity * pull[rows], coefficients, spare):
            coefficients[key] = 0.0
        keys = np.array(list(coefficients))
        terms, index = np.unique(keys[:, 2:], axis=0, return_inverse=True)
        slopes = sensitivity[keys[:, 0], keys[:, 1]] * evaluate_terms(v, terms)[index.ravel()]
        jacobian = np.zeros((len(keys) + sum(map(len, shapes)), len(x)))
        jacobian[:, rows] = np.vstack([slopes, *shapes])
        return cls(
            component, component.triangular.basis, coefficients, list(map(len, shapes)), jacobian
        )

    def moved(self, change: Array) -> Component:
        steps, *tilts = np.split(
            change, np.cumsum([len(self.coefficients), *self.block_sizes[:-1]])
        )
        pairs = zip(self.coefficients.items(), steps, strict=True)
        triangular = Triangular.from_terms(
            self.basis, {key: value + step for (key, value), step in pairs}
        )
        blocks = tuple(
            block.tilted(tilt) for block, tilt in zip(self.component.blocks, tilts, strict=True)
        )
        return Component(self.component.axes, triangular, blocks)


def _new_terms(v: Array, pulls: Array, present: dict[Key, float], room: int) -> list[Key]:
    """Every missing slope if they all fit, then the terms that the errors point to most."""
    ndim = len(v)
    lines = [
        key
        for i in range(ndim)
        for j in range(i)
        if (key := (0, i, int(atom(j)), 0)) not in present
    ]
    certain = lines if len(lines) <= room else []
    if room <= len(certain) or v.shape[1] < 30:
        return certain
    screen, found = Screen(v), []
    singles = screen.singles(pulls.reshape(2 * ndim, -1), ndim).reshape(2, ndim, ndim, -1)
    for i in range(1, ndim):
        z = singles[:, i, :i]
        for part, j in np.argwhere(z.max(axis=2) > 2.5).tolist():
            # An axis's curves resemble each other, so only the best new one is offered.
            keys = [(z[part, j, k], (part, i, int(atom(j, k)), 0)) for k in range(z.shape[2])]
            found += [keys[0], *sorted(key for key in keys[1:] if key[1] not in present)[-1:]]
        for part in (0, 1) if ndim <= 12 else (0,):
            pairs = screen.pairs(pulls[part, i], i)
            found += [
                (pairs[j, k] - 0.3, (part, i, int(atom(j)), int(atom(k))))
                for j, k in np.argwhere(pairs > 2.5).tolist()
            ]
    least = 2.0 + 0.3 * np.log(ndim)
    ranked = [key for z, key in sorted(found, reverse=True) if z > least and key not in present]
    return list(dict.fromkeys(certain + ranked))[: len(certain) + min(room - len(certain), 150)]
