"""Fit the triangular map to draws, an axis at a time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from nismo.core.arrays import LEAST_VARIANCE, Array, moments, quantiles, regularised
from nismo.morph.conventions import Conventions
from nismo.morph.laws import fit_conditional
from nismo.morph.screening import MOST_SCREENED, Screen, likely_parents
from nismo.morph.triangular import CONSTANT, MEAN, Triangular

EDGE = 0.01  # the share of the draws that are past a scale parameter's limit
MOST_FORGIVEN, FORGIVEN_PER_AXIS = 0.02, 2.0  # nats for each draw, and for each axis
DENSE = 100  # parents, with which one of very many axes stays linear
LIMIT_CREDIT = 0.5  # nats that each of them may lose by it


def fit_linear(y: Array, weights: Array, basis: Array) -> Triangular:
    """The linear map for centred ``y``, in the order of ``basis``'s rows."""
    basis, slopes, variances = _regress(y, weights, basis)
    whiten = (np.eye(len(basis)) - slopes) / np.sqrt(variances)[:, None]
    return linear_map(whiten @ basis)


def linear_map(basis: Array) -> Triangular:
    return Triangular.from_terms(basis, {(MEAN, 0, *CONSTANT): 0.0})


def fit_curved(
    y: Array,
    weights: Array,
    basis: Array,
    expired: Callable[[], bool],
    natural: Array | None = None,
) -> Triangular:
    """The map with every term that the draws support; once time has expired, axes stay linear.

    If the basis only reorders the axes, ``natural`` is what ``Axes.natural`` gives.
    """
    basis, slopes, variances = _regress(y, weights, basis)
    v, laws = basis @ y.T, []
    screen, conventions = Screen(v), None
    if natural is not None:
        conventions = Conventions(*natural[:, basis.argmax(axis=1)] * basis.max(axis=1))
    parents = likely_parents(v, v - slopes @ v) if len(v) > MOST_SCREENED else None
    for i in range(len(v)):
        search = screen if i and not expired() else None
        if search and parents:
            used = np.flatnonzero(slopes[i])
            search = screen.among(np.union1d(parents[i], used)) if len(used) < DENSE else None
        laws.append(fit_conditional(v, weights, i, slopes[i], variances[i], search, conventions))
    # Each group is forgiven much, but a true neck needs little forgiving in all.
    forgiven = sum(favoured.merit - as_group.merit for favoured, as_group in laws)
    neck = forgiven < MOST_FORGIVEN * weights.sum() + FORGIVEN_PER_AXIS * len(laws)
    coefficients = {
        key: value for law in laws for key, value in law[int(neck)].coefficients.items()
    }
    return _limited(Triangular.from_terms(basis, coefficients), y, weights)


def _limited(map_: Triangular, y: Array, weights: Array) -> Triangular:
    """Give each scale parameter a limit where its gates shut, unless the draws there object."""

    def fit(trial: Triangular, rows: Array) -> float:
        r, log_jacobian = trial.forward(y[rows])
        return weights[rows] @ (log_jacobian - 0.5 * (r * r).sum(axis=1))

    slopes = map_.gate_slopes.sum(axis=0)
    limits = np.tile([[[-np.inf]], [[np.inf]]], (1, len(slopes), 1))
    for j in np.flatnonzero(slopes):
        v, side, trial = y @ map_.basis[j], int(slopes[j] < 0), limits.copy()
        trial[side, j] = quantiles(v[:, None], weights, np.array([EDGE, 1 - EDGE]))[side]
        past, limited = np.clip(v, *trial[:, j]) != v, replace(map_, limits=trial)
        if fit(limited, past) > fit(map_, past) - LIMIT_CREDIT * weights[past].sum():
            map_, limits = limited, trial
    return map_


def _regress(y: Array, weights: Array, basis: Array) -> tuple[Array, Array, Array]:
    """The standardised basis, and each axis's slopes and variance given the earlier ones.

    An axis is regressed on all of those, or on the few that matter: AICc decides.
    """
    size, covariance = weights.sum(), moments(y @ basis.T, weights)[1]
    spread = np.sqrt(np.maximum(np.diag(covariance), LEAST_VARIANCE))
    correlation = covariance / np.outer(spread, spread)
    np.fill_diagonal(correlation, 1)
    correlation, unit = regularised(correlation, size), np.eye(len(basis))
    whiten = linalg.solve_triangular(np.linalg.cholesky(correlation), unit, lower=True)
    precisions = np.cumsum(whiten**2, axis=0)
    slopes, variances = np.zeros(correlation.shape), np.ones(len(correlation))
    for i in range(1, len(correlation)):
        strong = np.flatnonzero(size * whiten[i, :i] ** 2 > 9 * precisions[i - 1, :i])
        few = np.linalg.solve(correlation[np.ix_(strong, strong)], correlation[strong, i])
        every, best = -whiten[i, :i] / whiten[i, i], np.inf
        for used, slope, price in ((strong, few, 2.0), (np.arange(i), every, 1.0)):
            variance = max(1 - slope @ correlation[used, i], 1e-14)
            free = max(size - len(used) - 2, 1e-3)
            cost = size / 2 * np.log(variance) + price * len(used) * size / free
            if cost < best:
                best, slopes[i], variances[i] = cost, 0, variance * max(size - 2, 1e-3) / free
                slopes[i, used] = slope
    return basis / spread[:, None], slopes, variances
