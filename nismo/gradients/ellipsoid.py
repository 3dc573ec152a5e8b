"""One Gaussian for all the axes, fitted to draws and their gradients."""

from dataclasses import dataclass

import numpy as np

from nismo.core.arrays import Array

RIDGE = 1e-6  # so that a direction that no draw shows is left as it is
LEAST_STRETCH = 0.02  # the log of a ratio of widths that is worth its place in every step


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """A scale for each axis, and a ``stretch`` along some orthonormal ``directions``."""

    mean: Array
    scale: Array
    directions: Array
    stretch: Array

    @classmethod
    def fit(cls, x: Array, slopes: Array) -> "Ellipsoid":
        """The covariance is the geometric mean of the draws' and of the inverse of the gradients'.

        That minimises the Fisher divergence in its own coordinates (Seyboldt et al. 2026), and is
        exact for a Gaussian from one draw more than it has axes.
        """
        scale = np.sqrt(x.std(axis=0) / np.maximum(slopes.std(axis=0), 1e-300))
        draws, pulls = (x - x.mean(axis=0)) / scale, (slopes - slopes.mean(axis=0)) * scale
        basis = np.linalg.qr(np.vstack([draws, pulls]).T)[0]
        wide, stiff = (_covariance(rows @ basis) for rows in (draws, pulls))
        root, inverse = _powers(stiff, 0.5, -0.5)
        variances, turn = np.linalg.eigh(inverse @ _powers(root @ wide @ root, 0.5)[0] @ inverse)
        stretch = np.sqrt(np.maximum(variances, RIDGE**2))
        kept = np.abs(np.log(stretch)) > LEAST_STRETCH
        centred = cls(x.mean(axis=0), scale, basis @ turn[:, kept], stretch[kept])
        # The mean gradient shows the error of the mean of the draws.
        mean = centred.outward(centred.pulled(slopes.mean(axis=0, keepdims=True)))[0]
        return cls(mean, scale, centred.directions, centred.stretch)

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scale).sum() + np.log(self.stretch).sum())

    def outward(self, unit: Array) -> Array:
        return self.mean + self.scale * self._stretched(unit, self.stretch)

    def inward(self, points: Array) -> Array:
        return self._stretched((points - self.mean) / self.scale, 1 / self.stretch)

    def pulled(self, slope: Array) -> Array:
        return self._stretched(slope * self.scale, self.stretch)

    def _stretched(self, rows: Array, by: Array) -> Array:
        return rows + (rows @ self.directions * (by - 1)) @ self.directions.T


def _covariance(rows: Array) -> Array:
    return rows.T @ rows / len(rows) + RIDGE * np.eye(rows.shape[1])


def _powers(matrix: Array, *powers: float) -> list[Array]:
    values, vectors = np.linalg.eigh(matrix)
    return [vectors * np.maximum(values, RIDGE**2) ** power @ vectors.T for power in powers]
