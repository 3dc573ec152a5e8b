"""The posterior and its gradient in coordinates that have no bounds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from nismo.core.arrays import Array
from nismo.core.candidates import ATOM, Candidates
from nismo.model.callable import CallableModel
from nismo.morph import angles

FARTHEST = 1e100  # the square of a larger value, or of a larger slope, could overflow


@dataclass(frozen=True, eq=False)
class Unbounded:
    """An axis with one bound is logarithmic, and one with two is a logit from ``cuts``."""

    bounds: Array
    periodic: tuple[int, ...]
    cuts: Array  # where each of those is opened

    @classmethod
    def of(cls, bounds: Array, periodic: tuple[int, ...], draws: Array) -> "Unbounded":
        cuts = [angles.emptiest(draws[:, i], *bounds[i]) for i in periodic]
        return cls(bounds, periodic, np.array(cuts))

    def free(self, x: Array) -> Array:
        """The coordinates of rows of parameters."""
        if not np.isfinite(self.bounds).any():
            return x
        y, (one, both) = self._turned(x.copy(), -1), self._axes
        gaps = [np.abs(y[:, one] - self._edges), *(np.abs(y[:, both] - e) for e in self._ends)]
        near, below, above = (np.log(np.maximum(gap, 1e-300)) for gap in gaps)
        y[:, one], y[:, both] = near, below - above
        return y

    def straightened(self, y: Array) -> Array:
        return y

    def own(self, y: Array) -> Array:
        """The parameters of rows of coordinates."""
        x, (one, both), (low, high) = y.copy(), self._axes, self._ends
        x[:, one] = self._edges + self._signs * np.exp(np.minimum(y[:, one], np.log(FARTHEST)))
        x[:, both] = low + (high - low) * special.expit(y[:, both])
        return self._turned(x, 1)

    def log_jacobian(self, y: Array) -> Array:
        (one, both), (low, high) = self._axes, self._ends
        logits = special.log_expit(y[:, both]) + special.log_expit(-y[:, both])
        return y[:, one].sum(axis=1) + (logits + np.log(high - low)).sum(axis=1)

    def evaluate(self, model: CallableModel, y: Array) -> Candidates:
        """A row that has overflowed or been rounded onto a bound has no density, and no call."""
        x, lost = self._usable(y)
        return model.evaluate(x, np.where(lost, ATOM, -self.log_jacobian(np.nan_to_num(y))))

    def gradient(self, model: CallableModel, y: Array) -> Array:
        (one, both), (low, high), (x, lost) = self._axes, self._ends, self._usable(y)
        slopes = np.zeros(y.shape)
        if not lost.all():
            slopes[~lost] = model.gradient(x[~lost])
        share = special.expit(y[:, both])
        slopes[:, one] = slopes[:, one] * (x[:, one] - self._edges) + 1
        slopes[:, both] = slopes[:, both] * (high - low) * share * (1 - share) + 1 - 2 * share
        return np.where(np.abs(slopes) < FARTHEST, slopes, 0)

    def own_slope(self, y: Array, axis: int, slope: float) -> float:
        """A slope along one of a point's coordinates, as one along that parameter."""
        ends = y + 1e-6 * np.outer([-1, 1], np.arange(len(y)) == axis)
        rise = 2e-6 * slope - np.diff(self.log_jacobian(ends))[0]
        return float(rise / np.diff(self.own(ends)[:, axis])[0])

    def _usable(self, y: Array) -> tuple[Array, Array]:
        x = self.own(y)
        inside = (np.abs(x) < FARTHEST) & (x > self.bounds[:, 0]) & (x < self.bounds[:, 1])
        return np.where(inside, x, self._somewhere), np.asarray(~inside.all(axis=1))

    def _turned(self, x: Array, direction: int) -> Array:
        axes = list(self.periodic)
        low, high = self.bounds[axes].T
        x[:, axes] = low + (x[:, axes] - low + direction * (self.cuts - low)) % (high - low)
        return x

    @cached_property
    def _somewhere(self) -> Array:
        return self.own(np.zeros((1, len(self.bounds))))[0]

    @cached_property
    def _axes(self) -> tuple[Array, Array]:
        """Those with one bound, and those with two."""
        count = np.isfinite(self.bounds).sum(axis=1)
        return np.flatnonzero(count == 1), np.flatnonzero(count == 2)

    @cached_property
    def _signs(self) -> Array:
        return np.where(np.isfinite(self.bounds[self._axes[0], 0]), 1, -1)

    @cached_property
    def _edges(self) -> Array:
        return self.bounds[self._axes[0], (self._signs < 0) * 1]

    @cached_property
    def _ends(self) -> Array:
        return self.bounds[self._axes[1]].T
