"""The upper tail of importance weights, as a generalised Pareto law."""

from dataclasses import dataclass

import numpy as np

from nismo.core.arrays import Array, normalise

EVEN = 10  # if under five weights are this many times the mean, the tail can seem to have any shape
HEAVIEST = 0.9  # the shape to which a heavier tail is taken, whose mean would be infinite


@dataclass(frozen=True)
class ParetoTail:
    """The tail's shape, and the share of the total that a sample of this size has yet to meet."""

    k: float
    unseen: float

    @classmethod
    def of(cls, weights: Array) -> "ParetoTail":
        """Fit normalised weights (Vehtari et al. 2024; Zhang & Stephens 2009)."""
        size = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
        top = np.sort(np.partition(weights, -size - 1)[-size - 1 :])
        excess = (top - top[0])[top > top[0] * (1 + 1e-9)]
        if (n := len(excess)) < 5:
            return cls(-np.inf, 0.0)
        largest, excess, grid = excess[-1], excess / excess[-1], 30 + int(np.sqrt(n))
        quartile = max(excess[int(n / 4 + 0.5) - 1], 1e-100)
        b = 1 + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
        shapes = np.log1p(-b[:, None] * excess).mean(axis=1)
        best = normalise(n * (np.log(-b / shapes) - shapes - 1)) @ b
        shape = np.log1p(-best * excess).mean()
        k = float((n * shape + 5) / (n + 10))
        if top[-5] * len(weights) < EVEN or k <= 0:
            return cls(k, 0.0)
        # Past a point x the mean excess is (scale + k x) / (1 - k). The fitted largest weight is
        # used for x where the observed one stands alone, since the error bar then covers it.
        scale = -shape / best
        reach = min(scale * n ** min(k, 50), scale + min(k, 1))
        return cls(k, float(largest * reach / (1 - min(k, HEAVIEST))))
