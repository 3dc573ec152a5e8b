"""Test candidate symmetries against the density."""

from dataclasses import dataclass, field

import numpy as np

from nismo.adapt.peaks import CutShort
from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.morph.symmetry import Symmetry
from nismo.parallel.pool import Pool

# A sum in another order changes the last digits, which may be of single precision.
RELATIVE, ABSOLUTE, LARGEST = 2e-7, 1e-8, 1e-2


@dataclass(eq=False)
class Trials:
    pool: Pool
    bounds: Array
    periodic: tuple[int, ...]
    draws: Candidates  # a few, at which a map must keep the density
    images: list[Candidates] = field(default_factory=list)  # of those, under any candidate

    def heights(self, points: Array) -> Array:
        """The log posterior; -inf where the model fails."""
        return self._evaluate(points).height if len(points) else np.empty(0)

    def at_images(self, points: Array) -> Candidates:
        """Evaluate images of the draws. One under a near symmetry may lie close to a mode."""
        self.images.append(self._evaluate(points))
        return self.images[-1]

    def keeps(self, symmetry: Symmetry) -> bool:
        """Whether some elements, drawn at random, keep the density at each of the draws."""
        rng = np.random.default_rng(0)
        for row in range(len(self.draws)):
            point = self.draws.points[row]
            images = symmetry.scattered(np.tile(point, (20, 1)), rng)
            image = images[[(images != point).any(axis=1).argmax()]]
            if not equal(self.at_images(image).height, self.draws.height[row]).all():
                return False
        return True

    def _evaluate(self, points: Array) -> Candidates:
        found = self.pool.try_at(points)
        if found is None or len(found) < len(points):
            raise CutShort
        return found


def equal(a: Array, b: Array) -> Array:
    with np.errstate(invalid="ignore"):
        size = np.minimum(np.abs(a), np.abs(b))
        return np.abs(a - b) < ABSOLUTE + np.minimum(RELATIVE * size, LARGEST + 1e-12 * size)


def ties(values: Array) -> list[Array]:
    """The places of each finite value."""
    order = np.argsort(values, kind="stable")
    order = order[np.isfinite(values[order])]
    breaks = np.flatnonzero(~equal(values[order[1:]], values[order[:-1]])) + 1
    return [np.sort(places) for places in np.split(order, breaks) if len(places)]


def mirrors(bounds: Array) -> Array:
    """The value that each column is reflected about; NaN where only one end is bounded."""
    finite = np.isfinite(bounds)
    return np.where(finite[:, 0] == finite[:, 1], np.where(finite, bounds, 0).mean(axis=1), np.nan)
