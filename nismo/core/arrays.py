"""Array helpers that every layer uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
LOG_2PI = float(np.log(2 * np.pi))
LEAST_VARIANCE = 1e-24  # of a standardised axis, along which some of the draws may all be equal


def log_sum_exp(values: Array, axis: int = 0) -> Array:
    """``scipy.special.logsumexp`` without its fixed cost, which would dominate a walk's step."""
    top = np.maximum(values.max(axis=axis, keepdims=True), -1e308)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - top).sum(axis=axis)) + top.squeeze(axis)


def normalise(log_weights: Array) -> Array:
    """Weights that sum to one."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(weights: Array) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights))


def next_temperature(log_weights: Array, most: float, size: float) -> float:
    """The largest power of the weights, up to ``most``, that leaves this effective size."""
    if effective_size(normalise(most * log_weights)) >= size:
        return most
    low, high = -360.0, float(np.log(most))
    while high - low > 0.01:
        middle = (low + high) / 2
        if effective_size(normalise(np.exp(middle) * log_weights)) >= size:
            low = middle
        else:
            high = middle
    return float(np.exp(low))


def moments(points: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean and covariance of the rows."""
    share = weights / weights.sum()
    mean = share @ points
    scaled = (points - mean) * np.sqrt(share)[:, None]
    return mean, scaled.T @ scaled


def quantiles(points: Array, weights: Array, levels: Array) -> Array:
    """The weighted quantiles of each column, one row a level."""
    order = np.argsort(points.T, axis=1)
    below = np.cumsum(weights[order], axis=1) / weights.sum()
    places = np.minimum([row.searchsorted(levels) for row in below], len(points) - 1)
    return np.take_along_axis(points.T, np.take_along_axis(order, places, axis=1), axis=1).T


def ranks(points: Array, weights: Array) -> Array:
    """Each entry's weighted rank in its column, strictly between 0 and 1."""
    order, found, share = (
        np.argsort(points, axis=0),
        np.empty(points.shape),
        weights / weights.sum(),
    )
    np.put_along_axis(found, order, np.cumsum(share[order], axis=0) - share[order] / 2, axis=0)
    return np.clip(found, 1e-9, 1 - 1e-9)


def regularised(covariance: Array, size: float) -> Array:
    """A covariance of ``size`` standardised draws, shrunk until it has a Cholesky factor."""
    ndim, spread = len(covariance), np.sqrt(np.maximum(np.diag(covariance), LEAST_VARIANCE))
    shrink = 1e-13 * ndim if size > 2 * ndim + 2 else ndim / (size + ndim)
    return (1 - shrink) * covariance + np.diag(spread**2 - (1 - shrink) * np.diag(covariance))


def systematic(weights: Array, n: int, offset: float | Array) -> Array:
    """Ascending indices of a systematic resample; ``offset`` is uniform on [0, 1)."""
    cumulative = np.cumsum(weights)
    positions = (np.arange(n) + offset) * (cumulative[-1] / n)
    # Rounding may put the last position past the end, where zero weights may follow.
    return np.minimum(cumulative.searchsorted(positions, "right"), np.flatnonzero(weights)[-1])


def choose(weights: Array, u: Array) -> tuple[Array, Array]:
    """Pick an index for each uniform, and return what is left of it, which is uniform again."""
    upper = np.cumsum(weights)
    index = np.minimum(upper.searchsorted(u, "right"), len(weights) - 1)
    return index, open_unit(1 - (upper[index] - u) / weights[index])


def open_unit(u: Array) -> Array:
    """Keep uniforms off 0 and 1, where quantile functions are infinite."""
    return np.clip(u, 2.0**-53, 1 - 2.0**-53)
