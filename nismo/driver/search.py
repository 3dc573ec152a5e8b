"""Look for mass that q0 lacks: climb from prior draws, and add each new peak that matters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nismo.arrays import LOG_2PI, Array, log_sum_exp, moments, normalise
from nismo.candidates import Candidates
from nismo.driver.pilots import Pilots
from nismo.morph.axes import Axes
from nismo.morph.density import Density
from nismo.morph.training import Sample
from nismo.parallel.pool import Pool

NEGLIGIBLE = -10.0  # the log of a share of Z
STEP = 1e-4  # of finite differences, in posterior widths
MAX_NDIM = 150  # past this a peak's Hessian costs too many calls


class _Stop(Exception):
    """The climb has reached known ground, or the search has no calls left."""


@dataclass(frozen=True, eq=False)
class _Frame:
    """Unbounded coordinates in which one component of q0 is about a unit ball."""

    axes: Axes
    mean: Array
    factor: Array

    def inward(self, x: Array) -> Array:
        return np.linalg.solve(self.factor, (self.axes.forward(x)[0] - self.mean).T).T

    def outward(self, z: Array) -> Array:
        return self.axes.inverse(self.mean + z @ self.factor.T)

    def height(self, pool: Pool, z: Array) -> Array:
        """The log posterior density in these coordinates."""
        found = pool.evaluate(x := self.outward(z)) if len(z) <= pool.calls_left else None
        if found is None or len(found) < len(z):
            raise _Stop
        return found.log_posterior - self.axes.forward(x)[1] + np.log(np.diag(self.factor)).sum()


def take_in_missed(pilots: Pilots, held_out: Candidates | None, explored: list[Candidates]) -> int:
    """Spend a small share of the calls; return the number of peaks added to q0."""
    pool, ndim = pilots.pool, pilots.density.ndim
    if pilots.logz == -np.inf or ndim > MAX_NDIM:
        return 0
    allowance = max(200 + 25 * ndim, 0.05 * min(pilots.calls_needed, 1e5))
    allowance = min(
        allowance + (0.08 * pool.n_calls if explored else 0), 0.2 * pool.calls_left, 2e4
    )
    seen = [*pilots.drawn[-1:], *([held_out] if held_out is not None else [])]
    if explored:
        seen += explored
    elif pool.model.prior_transform is not None and allowance > 20:
        prior = pool.evaluate(pool.model.transform(pilots.rng.random((int(allowance / 3), ndim))))
        seen += [prior] if prior is not None else []
        allowance *= 2 / 3
    else:
        seen = [_outliers(pilots, Candidates.join(seen))]

    density, logz, found, end = pilots.density, pilots.logz, 0, pool.n_calls + allowance
    frames = _frames(density, pilots.rng)
    for start, frame in _starts(Candidates.join(seen), density, frames, logz):
        if pool.n_calls >= end or found >= 64:
            break
        try:
            with pool.limited(calls=end - pool.n_calls + 20 * (ndim + 1)):
                peak = _climb(pool, frame, start, density, pilots.rng)
            before = pool.n_calls
            new = _measure(pilots, frame, peak, density, logz)
        except _Stop:
            continue
        if new is not None:
            masses = np.append(np.log(density.weights) + logz, new[1])
            # The first guess at a peak's mass is rough, so no component is starved.
            weights = np.maximum(normalise(masses), 0.02 / len(masses))
            density = Density(
                (*density.components, *new[0].components), weights / weights.sum(), density.tail
            )
            logz, found = float(log_sum_exp(masses)), found + 1
            end += pool.n_calls - before + allowance / 2  # where one was missed, so may others be
    if found:
        pilots.repaired, pilots.drawn = True, []
        pilots.adopt(density)
    return found


def _outliers(pilots: Pilots, seen: Candidates) -> Candidates:
    return seen[seen.log_posterior - pilots.density.log_prob(seen.points) > pilots.logz + 6]


def _frames(density: Density, rng: np.random.Generator) -> list[_Frame]:
    frames = []
    for component in density.components:
        x = Density((component,), np.ones(1), 1e-12).sample(100 + 20 * density.ndim, rng)
        mean, covariance = moments(component.axes.forward(x)[0], np.ones(len(x)))
        factor = np.linalg.cholesky(covariance + 1e-12 * np.eye(len(mean)))
        frames.append(_Frame(component.axes, mean, factor))
    return frames


def _starts(
    seen: Candidates, density: Density, frames: list[_Frame], logz: float
) -> Iterator[tuple[Array, _Frame]]:
    """In turn, the points with the largest Psi and those highest for their distance from q0."""
    log_q0 = density.log_prob(seen.points)
    usable = (seen.log_psi > -np.inf) & (log_q0 > -np.inf)
    x, height, log_q0 = seen.points[usable], seen.log_posterior[usable], log_q0[usable]
    distances = np.array([(frame.inward(x) ** 2).sum(axis=1) for frame in frames])
    far = np.flatnonzero(
        (distances.min(axis=0) > 3 * density.ndim + 12) | (height - log_q0 > logz + 6)
    )
    drop = (height.max(initial=-np.inf) - height[far] + density.ndim) / distances.min(axis=0)[far]
    turns = np.column_stack([far[np.argsort(drop)], far[np.argsort((log_q0 - height)[far])]])
    for row in dict.fromkeys(turns.ravel().tolist()):
        yield x[row], frames[distances[:, row].argmin()]


def _climb(
    pool: Pool, frame: _Frame, start: Array, density: Density, rng: np.random.Generator
) -> Array:
    from scipy import optimize

    known = np.quantile(
        replace(density, tail=1e-12).log_prob(replace(density, tail=1e-12).sample(100, rng)), 0.02
    )
    offsets = np.vstack([np.zeros(len(start)), STEP * np.eye(len(start))])
    level: list[float] = []

    def downhill(z: Array) -> tuple[float, Array]:
        heights = frame.height(pool, z + offsets)
        if not np.isfinite(heights).all():
            return 1e3, np.zeros(len(z))
        level.append(heights[0])
        return level[0] - heights[0], (heights[0] - heights[1:]) / STEP

    def watch(z: Array) -> None:
        if density.log_prob(frame.outward(z[None]))[0] > known:
            raise _Stop

    z = frame.inward(start[None])[0]
    options = {"maxiter": 60 + 2 * len(z), "maxcor": 30, "gtol": 0.01, "ftol": 1e-12, "maxls": 12}
    with np.errstate(all="ignore"):
        return optimize.minimize(
            downhill, z, jac=True, method="L-BFGS-B", callback=watch, options=options
        ).x


def _measure(
    pilots: Pilots, frame: _Frame, peak: Array, density: Density, logz: float
) -> tuple[Density, float] | None:
    """Laplace's approximation at a peak, and the log of the mass there that q0 lacks."""
    pool, ndim = pilots.pool, len(peak)
    steps = np.full(ndim, 0.05)
    for _ in range(2):  # the second pass takes steps that suit the peak's own width
        heights = frame.height(
            pool, peak + np.vstack([np.zeros(ndim), np.diag(steps), -np.diag(steps)])
        )
        top, up, down = heights[0], heights[1 : ndim + 1], heights[ndim + 1 :]
        if not np.isfinite(heights).all():
            return None
        curvature, used = np.maximum((2 * top - up - down) / steps**2, 1e-6), steps
        if top + 0.5 * np.sum(LOG_2PI - np.log(curvature)) < logz + NEGLIGIBLE - 2 * ndim:
            return None
        steps = np.minimum(0.3 / np.sqrt(curvature), 30)
    hessian, (i, j) = np.diag(curvature), np.tril_indices(ndim, -1)
    if ndim > 1:
        corners = frame.height(pool, peak + np.diag(used)[i] + np.diag(used)[j])
        hessian[i, j] = hessian[j, i] = (up[i] + up[j] - top - corners) / (used[i] * used[j])
    if not np.isfinite(hessian).all():
        return None
    values, vectors = np.linalg.eigh(hessian)
    widths = np.maximum(np.abs(values), 1e-4 * curvature.min()) ** -0.5
    if top + np.log(widths).sum() + 0.5 * ndim * LOG_2PI < logz + NEGLIGIBLE - 3:
        return None
    x = frame.outward(
        peak + (pilots.rng.standard_normal((400 + 200 * ndim, ndim)) * widths) @ vectors.T
    )
    new = Density(
        (pilots.layers.component(Sample(x, np.ones(len(x))), None, curved=False),), np.ones(1)
    )
    trial = pool.evaluate(x := new.sample(64, pilots.rng), new.log_prob(x))
    if trial is None:
        raise _Stop
    lacking = trial.log_posterior - density.log_prob(trial.points) > logz + 3
    mass = float(log_sum_exp(np.where(lacking, trial.log_psi, -np.inf)) - np.log(len(trial)))
    return (new, mass) if mass > logz + NEGLIGIBLE else None
