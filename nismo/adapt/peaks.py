"""Climb to a peak of the posterior by finite differences, and fit a Gaussian there."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from nismo.core.arrays import LOG_2PI, Array, moments, open_unit, regularised
from nismo.morph.axes import Axes
from nismo.morph.component import Component
from nismo.morph.copies import Copies
from nismo.morph.gaussians import Gaussians
from nismo.morph.marginals import Marginals
from nismo.morph.triangular import MEAN, Triangular
from nismo.parallel.pool import Pool

STEP = 1e-4  # of finite differences, in posterior widths
RESOLUTION = 1e-14
FAR_NARROWER = 20.0  # times
MAX_NDIM = 250  # past this a peak's Hessian costs too many calls


class NoPeak(Exception):
    """The climb was given up, or found nothing that matters."""


class CutShort(NoPeak):
    """A limit has left no calls for it."""


@dataclass(frozen=True, eq=False)
class Frame:
    """Unbounded coordinates in which some Gaussian is the unit ball."""

    axes: Axes
    mean: Array
    factor: Array
    copies: Copies | None

    @classmethod
    def of(cls, component: Component, rng: np.random.Generator) -> "Frame":
        ndim = len(component.axes.bounds)
        map_ = component.triangular
        uncorrelated = not any(isinstance(block, Gaussians) for block in component.blocks)
        exact = map_ is not None and map_.is_affine and uncorrelated
        size = 1_000 if exact else min(500 + 50 * ndim, 5_000 + 5 * ndim)
        r = component.residuals(open_unit(rng.random((size, ndim + 1))))
        # A power-law tail's rare draws would swamp the covariance.
        r = np.clip(r, *np.quantile(r, [0.001, 0.999], axis=0))
        if map_ is not None and exact:
            y = map_.inverse(r.mean(axis=0) + np.vstack([np.zeros(ndim), np.diag(r.std(axis=0))]))
            return cls(component.axes, y[0], (y[1:] - y[0]).T, component.copies)
        y = r if map_ is None else map_.inverse(r)
        mean, covariance = moments(y, np.ones(len(y)))
        factor = np.linalg.cholesky(regularised(covariance, len(y)))
        return cls(component.axes, mean, factor, component.copies)

    def home(self, x: Array) -> Array:
        return self.copies.home(x) if self.copies else x

    def inward(self, x: Array) -> Array:
        return np.linalg.solve(self.factor, (self.axes.forward(x)[0] - self.mean).T).T

    def outward(self, z: Array) -> Array:
        return self.axes.inverse(self.mean + z @ self.factor.T)

    def height(self, pool: Pool, z: Array) -> Array:
        """The log posterior density in these coordinates, summed over its copies."""
        x = self.outward(z)
        if not np.isfinite(x).all():
            raise NoPeak
        found = pool.evaluate(x) if len(z) <= pool.calls_left else None
        if found is None or len(found) < len(z):
            raise CutShort
        log_volume = np.linalg.slogdet(self.factor)[1] - self.axes.forward(x)[1]
        return found.height + log_volume + (self.copies.symmetry.log_order if self.copies else 0)

    def component(self, widen: float = 1.0) -> Component:
        """This frame's Gaussian, so many times wider, as a part of a Morph."""
        # QR makes the map triangular without squaring its condition number.
        lower = linalg.qr(widen * self.factor.T)[1].T
        whiten = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True)
        centred = Triangular.from_terms(
            whiten, {(MEAN, i, 0, 0): value for i, value in enumerate(whiten @ self.mean)}
        )
        return Component(self.axes, centred, (Marginals.normal(len(lower)),), self.copies)


def climb(
    pool: Pool, frame: Frame, start: Array, give_up: Callable[[Array], bool] = lambda x: False
) -> Array:
    """The highest point that a quasi-Newton climb from ``start`` reaches."""
    from scipy import optimize

    offsets = np.vstack([np.zeros(len(start)), STEP * np.eye(len(start))])
    level: list[float] = []

    def downhill(z: Array) -> tuple[float, Array]:
        heights = frame.height(pool, z + offsets)
        if not np.isfinite(heights).all():
            return 1e3, np.zeros(len(z))
        level.append(heights[0])
        return level[0] - heights[0], (heights[0] - heights[1:]) / STEP

    def watch(z: Array) -> None:
        if give_up(frame.outward(z[None])):
            raise NoPeak

    z = frame.inward(start[None])[0]
    options = {"maxiter": 40 + len(z), "maxcor": 50, "gtol": 0.02, "ftol": 1e-12, "maxls": 12}
    with np.errstate(all="ignore"):
        top = optimize.minimize(
            downhill, z, jac=True, method="L-BFGS-B", callback=watch, options=options
        )
    return frame.outward(top.x[None])[0]


def _along_axes(pool: Pool, frame: Frame, z: Array) -> tuple[float, Array, Array, Array, Array]:
    """The height, those a step up and down each axis, the steps, and the curvatures."""
    ndim, wanted = len(z), np.full(len(z), 0.05)
    for _ in range(4):  # until the steps suit the peak's own width
        steps = wanted
        offsets = np.vstack([np.zeros(ndim), np.diag(steps), -np.diag(steps)])
        if not np.isfinite(heights := frame.height(pool, z + offsets)).all():
            raise NoPeak
        top, up, down = heights[0], heights[1 : ndim + 1], heights[ndim + 1 :]
        curvature = np.maximum((2 * top - up - down) / steps**2, 1e-6)
        wanted = np.minimum(0.1 / np.sqrt(curvature), 30)
        if (wanted > steps / 3).all() and (np.minimum(wanted, 1) < 10 * steps).all():
            break
    return top, up, down, steps, curvature


def _log_mass(top: float, curvature: Array) -> float:
    """Too low, by as much as the axes are correlated at the peak."""
    return float(top + 0.5 * np.sum(LOG_2PI - np.log(curvature)))


def _rescaled(pool: Pool, frame: Frame, point: Array) -> Frame | None:
    """A frame for a peak that is far narrower than this one; None if there is no need.

    One sharp parameter, such as a period, makes every oblique axis sharp, and stalls a climb.
    """
    options = []
    for trial in frame, replace(frame, factor=np.diag(np.linalg.norm(frame.factor, axis=1))):
        top, *_, curvature = _along_axes(pool, trial, trial.inward(point[None])[0])
        if trial is frame and curvature.max() < FAR_NARROWER**2:
            return None
        narrowed = replace(trial, factor=trial.factor / np.sqrt(np.maximum(curvature, 1)))
        options.append((_log_mass(top, np.maximum(curvature, 1)), narrowed))
    return max(options, key=lambda option: option[0])[1]


def laplace(pool: Pool, frame: Frame, point: Array, least: float = -np.inf) -> tuple[Frame, float]:
    """The frame of the curvature at a point, and the nats that a Newton step would still gain.

    A peak whose log mass is below ``least`` is given up as early as that can be told.
    """
    peak, ndim = frame.inward(point[None])[0], len(point)
    top, up, down, used, curvature = _along_axes(pool, frame, peak)
    if _log_mass(top, curvature) < least - 2 * ndim:
        raise NoPeak
    hessian, (i, j) = np.diag(curvature), np.tril_indices(ndim, -1)
    if ndim > 1:
        corners = frame.height(pool, peak + np.diag(used)[i] + np.diag(used)[j])
        hessian[i, j] = hessian[j, i] = (up[i] + up[j] - top - corners) / (used[i] * used[j])
    if not np.isfinite(hessian).all():
        raise NoPeak
    values, vectors = np.linalg.eigh(hessian)
    root = vectors * np.maximum(np.abs(values), 1e-6 * curvature.min()) ** -0.5
    gain = 0.5 * float(np.sum(((up - down) / (2 * used) @ root) ** 2))
    if top + gain + np.linalg.slogdet(root)[1] + 0.5 * ndim * LOG_2PI < least - 3:
        raise NoPeak
    mean, factor = frame.mean + frame.factor @ peak, frame.factor @ root
    # In the frame of a mode whose draws are all one point, every step is lost in rounding.
    if (np.linalg.norm(factor, axis=1) < RESOLUTION * np.abs(mean)).any():
        raise NoPeak
    return replace(frame, mean=mean, factor=factor), gain


def summit(
    pool: Pool,
    frame: Frame,
    start: Array,
    least: float = -np.inf,
    give_up: Callable[[Array], bool] = lambda x: False,
) -> Frame:
    """Laplace's approximation at the peak above ``start``. Each frame speeds the next climb."""
    start = frame.home(start[None])[0]
    for attempt in range(3):
        start = climb(pool, frame, start, give_up)
        if not attempt and (narrower := _rescaled(pool, frame, start)):
            start = climb(pool, frame := narrower, start, give_up)
        before = frame
        frame, gain = laplace(pool, frame, start, least)
        # Differences taken in a frame that was far off give a poor Hessian.
        if gain < 0.5 and np.linalg.cond(np.linalg.solve(before.factor, frame.factor)) < 100:
            break
    if frame.copies is None:
        return frame
    x = frame.outward(np.random.default_rng(0).normal(size=(100, len(start))))
    return replace(frame, copies=Copies.around(frame.copies.symmetry, x))
