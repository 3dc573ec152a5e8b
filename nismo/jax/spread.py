"""The shape of a population, which preconditions the moves."""

from typing import Any

import numpy as np


def square_root(positions: Any, weights: Any, xp: Any = np) -> Any:
    """The Cholesky factor of the rows' covariance; ``xp`` is NumPy or ``jax.numpy``.

    It is diagonal if the rows are too few to tell correlations from noise.
    """
    share, dim = weights / weights.sum(), positions.shape[1]
    mean = share @ positions
    scale = xp.sqrt(share @ (positions - mean) ** 2) + 1e-15 * xp.abs(mean) + 1e-150
    white = (positions - mean) / scale
    enough = (share @ share) * 4 * dim <= 1
    correlation = xp.where(enough, (white.T * share) @ white, xp.eye(dim))
    return scale[:, None] * xp.linalg.cholesky(correlation + 1e-12 * dim * xp.eye(dim))
