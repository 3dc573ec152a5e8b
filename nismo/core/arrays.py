"""Array helpers that every layer uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
LOG_2PI = float(np.log(2 * np.pi))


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


def moments(points: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean and covariance of the rows."""
    share = weights / weights.sum()
    mean = share @ points
    scaled = (points - mean) * np.sqrt(share)[:, None]
    return mean, scaled.T @ scaled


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
