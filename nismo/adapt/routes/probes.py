"""Call the gradient at chosen points, and check it against the density."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from nismo.adapt.peaks import CutShort
from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.gradients.interface import Coordinates
from nismo.gradients.models import Slopes
from nismo.parallel.pool import Pool

# In widths. The largest serve a density of single precision, or one from a solver.
STEPS = np.array([1e-4, 3e-3, 0.1])
TOLERANCE, RELATIVE = 0.02, 1e-4


@dataclass(frozen=True, eq=False)
class Probes:
    pool: Pool

    def at(self, y: Array) -> Candidates:
        found = self.pool.evaluate(y)
        if found is None or len(found) < len(y):
            raise CutShort
        return found

    def gradient(self, y: Array) -> Array:
        return np.asarray(self.at(y).blobs)

    def wrong_axis(self, point: Array, widths: Array) -> tuple[int, float, float] | None:
        """An axis where the gradient is not the density's slope, with both; found by bisection."""
        step = widths * np.random.default_rng(0).choice([-1, 1], len(point))
        slopes, axes = self.gradient(point[None])[0], np.arange(len(point))

        def measured(axes: Array) -> float | None:
            """The slope along a step in these axes, if it disagrees."""
            move = np.zeros(len(point))
            move[axes] = step[axes]
            heights = self.at(point + np.outer([*STEPS, *-STEPS], move)).height.reshape(2, -1)
            if not np.isfinite(heights).all():
                return None
            found = (heights[0] - heights[1]) / (2 * STEPS)
            slack = TOLERANCE + RELATIVE * np.abs(slopes) @ np.abs(move)
            slack += 2 * np.abs(np.diff(found)).min()
            return float(np.median(found)) if np.abs(found - slopes @ move).min() > slack else None

        while (slope := measured(axes)) is not None:
            if len(axes) == 1:
                return int(axes[0]), float(slopes[axes[0]]), slope / step[axes[0]]
            first, second = np.array_split(axes, 2)
            axes = second if measured(first) is None else first
        return None


@contextmanager
def probing(pool: Pool, name: str, coordinates: Coordinates, cost: int = 1) -> Iterator[Probes]:
    with pool.section(name, partial(Slopes, coordinates), cost) as section:
        yield Probes(section)
