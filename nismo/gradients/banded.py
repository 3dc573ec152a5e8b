"""Gaussians with banded precisions, one for each row of a batch."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from nismo.core.arrays import Array

MOST_REPAIRS = 20  # of one block, before it is taken to be diagonal


@dataclass(frozen=True, eq=False)
class Banded:
    """The precision is ``L @ L.T``, and ``band[row, j, k]`` is ``L[j + k, j]``.

    Laid end to end the rows are one banded matrix, so that one call to LAPACK serves them all.
    """

    mean: Array
    band: Array

    @classmethod
    def of(cls, point: Array, slope: Array, band: Array, blocks: Array, usual: Array) -> "Banded":
        """The Gaussian with this slope at a point, and this band of curvatures.

        Where the density is not log-concave, an axis's curvature is raised by its ``usual`` one.
        """
        factor, size = band.copy(), len(blocks)
        flat, given = (array.reshape(-1, band.shape[2]) for array in (factor, band))
        start, repairs = 0, 0
        while failed := lapack.dpbtrf(flat[start:].T, lower=1, overwrite_ab=1)[1]:
            row, axis = divmod(place := start + failed - 1, size)
            first, stop = row * size + blocks.searchsorted([blocks[axis], blocks[axis] + 1])
            start, repairs = first, 1 + repairs * (first == start)
            given[place, 0] = 2 * abs(given[place, 0]) + usual[axis]
            if repairs >= MOST_REPAIRS:
                given[first:stop] = 0
                given[first:stop, 0] = usual[blocks == blocks[axis]]
            flat[first:stop] = given[first:stop]
        centred = cls(point, factor)
        return cls(centred.outward(centred.pulled(slope)), factor)

    @property
    def log_volume(self) -> Array:
        return -np.log(self.band[:, :, 0]).sum(axis=1)

    def outward(self, unit: Array) -> Array:
        """The points that draws of a unit normal stand for."""
        return self.mean + self._solved(unit, "T")

    def inward(self, points: Array) -> Array:
        offsets, unit = points - self.mean, np.zeros(points.shape)
        for k in range(self.band.shape[2]):
            unit[:, : -k or None] += self.band[:, : -k or None, k] * offsets[:, k:]
        return unit

    def pulled(self, slope: Array) -> Array:
        """A gradient by the points, as one by the unit normal."""
        return self._solved(slope, "N")

    def _solved(self, right: Array, trans: str) -> Array:
        if not right.size:
            return right
        matrix = self.band.reshape(-1, self.band.shape[2]).T
        return lapack.dtbtrs(matrix, right.reshape(-1, 1), "L", trans)[0].reshape(right.shape)
