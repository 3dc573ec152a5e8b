"""The outermost layer: map each bounded or periodic axis onto the real line, and standardise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from nismo.core.arrays import LOG_2PI, Array, moments, quantiles, ranks
from nismo.core.storage import Record
from nismo.morph import angles
from nismo.morph.angles import Shear

NEAR = 15.0  # a bound within this many standard deviations may shape the axis
NARROWEST = 1e-60  # so that a mode whose draws are all zero on some axis overflows nothing
MIN_GAIN = 3.0  # nats over all the draws that a curved axis must gain on a straight one
# The central 99% of an axis over its central 80%: 2 for a normal, 3.6 for t(3), 20 for a Cauchy.
HEAVY = 4.0
TIED = 0.15  # a rank correlation from which another axis may explain a heavy tail
SQUASHED_SD = np.pi / 2  # of the asinh of a Cauchy variable


@dataclass(frozen=True, eq=False)
class Axes(Record, tag="Axes"):
    """One monotone map for each axis.

    An axis is either a probit of its interval, or linear with a logarithmic wall of width
    ``walls`` at each bound. A thin wall leaves the draws undistorted; one that reaches past
    them all is a log transform. A periodic axis is first sheared, and rotated to start at ``cut``.
    A ``heavy`` axis then goes through an asinh, which makes power-law tails exponential.
    """

    bounds: Array
    cut: Array  # NaN where the axis is not periodic
    probit: Array
    walls: Array  # (ndim, 2); zero where there is no bound
    origin: Array
    mean: Array
    scale: Array
    heavy: Array | None = None  # the indices of those axes
    shears: tuple[Shear, ...] = ()

    @classmethod
    def fit(
        cls,
        x: Array,
        weights: Array,
        bounds: Array,
        periodic: tuple[int, ...],
        scales_others: Array | bool = False,
    ) -> "Axes":
        """Give each axis the map under which its draws look most Gaussian.

        One that ``scales_others`` is logarithmic from its nearer bound, as funnels are straight so.
        """
        ndim = x.shape[1]
        cut, zeros = np.full(ndim, np.nan), np.zeros(ndim)
        shears = angles.fit_shears(x, weights, bounds, periodic)
        straight = angles.sheared(x, shears, bounds, 1)
        for i in periodic:
            cut[i] = angles.emptiest(straight[:, i], *bounds[i])
        plain = cls(
            bounds, cut, zeros > 0, np.zeros((ndim, 2)), zeros, zeros, zeros + 1, None, shears
        )
        rotated, share = plain._rotate(x, -1), weights / weights.sum()
        origin = rotated[0] + share @ (rotated - rotated[0])
        spread = np.sqrt(share @ (rotated - origin) ** 2)
        spread = np.maximum(spread, np.maximum(4 * np.spacing(np.abs(origin)), NARROWEST))
        plain = replace(plain, origin=origin, scale=spread)
        if not np.isfinite(bounds).any():
            return plain._squashed(x, weights)

        options = plain._options(rotated, spread)
        means, scales, scores = np.empty((3, len(options), ndim))
        for k, option in enumerate(options):
            y, log_slope = option._stretch(rotated)
            means[k] = share @ y
            scales[k] = np.maximum(np.sqrt(share @ (y - means[k]) ** 2), 1e-9 * (k > 0) * spread)
            scales[k, scales[k] == 0] = spread[scales[k] == 0]
            scores[k] = weights @ log_slope - weights.sum() * np.log(scales[k])
        scores[0] += MIN_GAIN
        room, each = np.abs(origin[:, None] - bounds), np.arange(ndim)
        logarithmic = scales_others & np.isnan(cut) & (room.min(axis=1) < NEAR * spread)
        best = np.where(logarithmic, 1 + room.argmin(axis=1), scores.argmax(axis=0))
        return replace(
            plain,
            probit=np.array([option.probit for option in options])[best, each],
            walls=np.array([option.walls for option in options])[best, each],
            mean=means[best, each],
            scale=scales[best, each],
        )._squashed(x, weights)

    def _squashed(self, x: Array, weights: Array) -> "Axes":
        """Mark the axes with heavy tails of their own; a funnel's are left to the next layer."""
        if weights.sum() < 100:
            return self
        y, levels = self.forward(x)[0], np.array([0.005, 0.1, 0.25, 0.5, 0.75, 0.9, 0.995])
        far, near, quartile, median = np.split(
            quantiles(y, weights, levels)[[0, 6, 1, 5, 2, 4, 3]], [2, 4, 6]
        )
        width = np.ptp(quartile, axis=0) / 2
        heavy = np.flatnonzero((np.ptp(far, axis=0) > HEAVY * np.ptp(near, axis=0)) & (width > 0))
        if len(heavy):
            ndim = y.shape[1]
            links = 12 * moments(ranks(np.hstack([y, np.abs(y - median)]), weights), weights)[1]
            links = np.abs(links).reshape(2, ndim, 2, ndim).max(axis=(0, 2)) * (1 - np.eye(ndim))
            heavy = heavy[links[heavy].max(axis=1) < max(TIED, 4 / np.sqrt(weights.sum()))]
        if not len(heavy):
            return self
        mean, scale = self.mean.copy(), self.scale.copy()
        mean[heavy] += (scale * median[0])[heavy]
        scale[heavy] *= width[heavy]
        return replace(self, mean=mean, scale=scale, heavy=heavy)

    def _options(self, x: Array, spread: Array) -> list["Axes"]:
        """Straight, logarithmic from below, logarithmic from above, and probit."""
        finite = np.isfinite(self.bounds)
        ends = np.column_stack([x.min(axis=0), x.max(axis=0)])
        gap = np.where(finite, np.abs(ends - self.bounds), 0)
        near = np.abs(self.origin[:, None] - self.bounds) < NEAR * spread[:, None]
        thin = finite * np.clip(gap / 4, 0.3 * spread[:, None], spread[:, None])
        room = np.diff(self.bounds)[:, 0]
        options = [replace(self, walls=thin)]
        for side in (0, 1):
            reach = np.minimum(1e3 * (gap[:, side] + np.diff(ends)[:, 0]), room - thin[:, 1 - side])
            walls = thin.copy()
            walls[:, side] = np.where(
                near[:, side], np.maximum(reach, thin[:, side]), thin[:, side]
            )
            options.append(replace(self, walls=walls))
        probit = finite.all(axis=1) & near.any(axis=1)
        return [*options, replace(self, walls=thin * ~probit[:, None], probit=probit)]

    def forward(self, x: Array) -> tuple[Array, Array]:
        """Standardised coordinates, and the log Jacobian: -inf outside the bounds."""
        y, log_jacobian = x - self.origin, np.full(len(x), self._log_unit)
        if self.bounded:
            y, log_slope = self._stretch(self._rotate(x, -1))
            inside = ((x >= self.bounds[:, 0]) & (x <= self.bounds[:, 1])).all(axis=1)
            log_jacobian = np.where(inside, log_slope.sum(axis=1) + log_jacobian, -np.inf)
        y = (y - self.mean) / self.scale
        if self.heavy is not None:
            log_jacobian -= np.log(SQUASHED_SD * np.hypot(1, y[:, self.heavy])).sum(axis=1)
            y[:, self.heavy] = np.arcsinh(y[:, self.heavy]) / SQUASHED_SD
        return y, log_jacobian

    def inverse(self, y: Array) -> Array:
        if self.heavy is not None:
            y = y.copy()
            # No posterior has mass past the clip, and the user's functions stay finite there.
            y[:, self.heavy] = np.sinh(np.clip(SQUASHED_SD * y[:, self.heavy], -100, 100))
        y = y * self.scale + self.mean
        x = y + self.origin
        if not self.bounded:
            return x
        low, high = self.bounds.T
        for side, sign in enumerate((1, -1)):
            rows, axes = np.nonzero(sign * y < sign * self._knees[side])
            wall = self.walls[axes, side]
            depth = sign * (y[rows, axes] - self._knees[side][axes]) / wall
            x[rows, axes] = self.bounds[axes, side] + sign * wall * np.exp(depth)
        if (p := self.probit).any():
            gap = (high - low)[p] * special.ndtr(-np.abs(y[:, p]))
            x[:, p] = np.where(y[:, p] < 0, low[p] + gap, high[p] - gap)
        kept = np.clip(x, *self._interior)
        return np.where(kept == x, self._rotate(kept, 1), kept)

    def natural(self) -> Array:
        """Where each parameter is zero, and the size of its unit, in standardised coordinates.

        On a logarithmic axis those are its log's. They are NaN where the axis is curved otherwise.
        """
        zero, unit = -self.origin, np.ones(len(self.origin))
        for side, sign in enumerate((1, -1)):
            within, wall = sign * self.mean < sign * self._knees[side], self.walls[:, side]
            zero[within] = (self._knees[side] - sign * special.xlogy(wall, wall))[within]
            unit[within] = sign * wall[within]
        natural = np.array([zero - self.mean, unit]) / self.scale
        natural[:, self.probit] = np.nan
        if self.heavy is not None:
            natural[:, self.heavy] = np.nan
        return natural

    def on_wall(self, x: Array) -> Array:
        """The rows that stand for draws closer to a bound than floating point can say."""
        return ((x == self._interior[0]) | (x == self._interior[1])).any(axis=1)

    def _stretch(self, x: Array) -> tuple[Array, Array]:
        """The map before standardising, and the log of its slope, for each entry."""
        x = np.minimum(np.maximum(x, self._interior[0]), self._interior[1])
        low, high = self.bounds.T
        y, log_slope = x - self.origin, np.zeros(x.shape)
        for side, sign in enumerate((1, -1)):
            within = sign * y < sign * self._knees[side]
            if within.any():
                axes = np.flatnonzero(within.any(axis=0))
                wall = self.walls[axes, side]
                depth = np.log(np.minimum(sign * (x[:, axes] - self.bounds[axes, side]) / wall, 1))
                curved = self._knees[side][axes] + sign * wall * depth
                y[:, axes] = np.where(within[:, axes], curved, y[:, axes])
                log_slope[:, axes] -= depth
        if (p := self.probit).any():
            below, above, width = x[:, p] - low[p], high[p] - x[:, p], (high - low)[p]
            z = np.copysign(special.ndtri(np.minimum(below, above) / width), below - above)
            y[:, p], log_slope[:, p] = z, 0.5 * (z**2 + LOG_2PI) - np.log(width)
        return y, log_slope

    def _rotate(self, x: Array, direction: int) -> Array:
        if not len(p := self._periodic):
            return x
        low, high = self.bounds[p].T
        x = angles.sheared(x, self.shears * (direction < 0), self.bounds, 1)
        x[:, p] = low + (x[:, p] - low + direction * (self.cut[p] - low)) % (high - low)
        return angles.sheared(x, self.shears, self.bounds, -1) if direction > 0 else x

    @cached_property
    def _periodic(self) -> Array:
        return np.flatnonzero(~np.isnan(self.cut))

    @cached_property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.bounds).any())

    @cached_property
    def _log_unit(self) -> float:
        return -float(np.log(self.scale).sum())

    @cached_property
    def _knees(self) -> Array:
        """Where each wall meets the linear part, measured from the origin."""
        knees = self.bounds - self.origin[:, None] + self.walls * [1, -1]
        return np.where(self.walls > 0, knees, [-np.inf, np.inf]).T

    @cached_property
    def _interior(self) -> Array:
        """The closest that a point may come to each bound, so that models stay finite."""
        low, high = self.bounds.T
        reach = np.where(self.probit[:, None], (high - low)[:, None], self.walls)
        inner = np.nextafter(self.bounds, self.bounds[:, ::-1]) + 1e-60 * reach * [1, -1]
        return inner.T
