"""Make q0: the latest fit, and a defensive share of whatever else has proposed points."""

from dataclasses import replace

import numpy as np

from nismo.adapt.archive import Archive
from nismo.adapt.forecast import TAIL, Forecast
from nismo.adapt.run import Run
from nismo.adapt.scouts import necks
from nismo.adapt.weighing import Weighed, distinct
from nismo.core.arrays import Array
from nismo.morph.density import Density

STEPS, NEWTON_STEPS = 15, 5
FIT_AT_START, OTHERS_AT_START = 0.7, 0.3  # any shares would do, but the fit usually wins
LEAST_SEEN = 0.7, 1.0  # of a bulk, which noise alone may leave short of one, and of a Student-t
NEVER_MET = 1e5  # a Psi / Z
NEGLIGIBLE = 1e-4  # a share for which a component is not worth its cost in every `log_prob`
# What no pilot has met is guarded by a share of the scouts' densities. Where q0 was right, a share
# costs about as much variance, so it is kept to a part of the variance that there is anyway.
GUARD_PER_VARIANCE = 0.15
GUARD_CALLS = 250  # and to what this many more draws make up for
LEAST_GUARD, MOST_GUARD = 2.0**-11, 0.08


def mixed(run: Run, archive: Archive, fit: Density) -> tuple[Density, Forecast]:
    """The mixture with the least variance that the archive can show, and its forecast."""
    if (weighed := run.weigher.weigh(archive.batches)) is None:
        return fit, Forecast(-np.inf, np.inf, np.inf, TAIL**2, np.empty(0), np.empty(0))
    recent = [batch for batch in archive.recent if batch.density is not None]
    offered = [fit, *(r.q0 for r in archive.rounds[-1:]), *(b.density for b in recent if b.density)]
    components = distinct(offered)
    place = {component.key: k for k, component in enumerate(components)}

    def shares_of(densities: list[Density]) -> Array:
        shares = np.zeros((len(components), 2))
        for density in densities:
            np.add.at(shares, [place[c.key] for c in density.components], density.shares)
        return shares / shares.sum()

    start = FIT_AT_START * shares_of([fit]) + OTHERS_AT_START * shares_of(offered)
    best = _least_variance(weighed.parts(components), weighed.mass, start)
    best *= (best.sum(axis=1) > NEGLIGIBLE)[:, None]
    variance = weighed.forecast(Density.of(components, best)).variance
    guard = np.clip(
        GUARD_PER_VARIANCE * variance + GUARD_CALLS * run.target**2, LEAST_GUARD, MOST_GUARD
    )
    guards = [b.density for b in recent if b.density and b.source in ("edges", "wider", "shelves")]
    guarded = (1 - guard) * best / best.sum() + guard * shares_of(
        guards or [replace(fit, tail=1.0)]
    )
    q0 = Density.of(components, guarded)
    return q0, replace(_forecast(run, archive, weighed, q0), lacking=weighed.lacking(fit, q0))


def _least_variance(parts: Array, mass: Array, shares: Array) -> Array:
    """Minimise the sum of ``(mass - q)**2 / q`` over the mixture's shares, which is convex."""
    parts, shape, shares = parts.reshape(-1, len(mass)), shares.shape, shares.ravel()
    # One notional point at which all is well keeps a part that no point has met at its share.
    slack = 1e-3 * parts.sum(axis=1).mean() / len(mass) + 1e-100
    # Each part integrates to one, and mass of its own that no point has met is wasted.
    seen = np.maximum(parts.sum(axis=1), np.tile(LEAST_SEEN, shape[0])) + slack
    for _ in range(STEPS):
        wanted = parts @ (mass / _mixture(shares, parts, mass)) ** 2 + slack
        shares = shares * np.clip(wanted / seen, 1e-2, 1e2) ** 0.5
        shares /= shares.sum()
    return _polished(parts, mass, seen - slack, shares).reshape(shape)


def _mixture(shares: Array, parts: Array, mass: Array) -> Array:
    """No last stage would meet a larger Psi, and a point of no mass must not steer the shares."""
    return shares @ parts + mass / NEVER_MET + 1e-300


def _polished(parts: Array, mass: Array, seen: Array, shares: Array) -> Array:
    """Newton's method, since those steps crawl among parts that are nearly the same."""
    from scipy import optimize

    def loss(shares: Array) -> float:
        return float(mass @ (mass / _mixture(shares, parts, mass)) + seen @ shares)

    for _ in range(NEWTON_STEPS):
        q = _mixture(shares, parts, mass)
        ratio = mass / q
        scaled = parts * (ratio * np.sqrt(2 / q))
        hessian, gradient = scaled @ scaled.T, seen - parts @ ratio**2
        scale = np.sqrt(np.diag(hessian) + 1e-3)
        root = np.linalg.cholesky(hessian / np.outer(scale, scale) + 1e-7 * np.eye(len(scale))).T
        aim = root @ (shares * scale) - np.linalg.solve(root.T, gradient / scale)
        step = optimize.lsq_linear(root, aim, (0, np.inf), "bvls").x.clip(0) / scale - shares
        # No share falls to zero at once: a point that it alone covers may be all that shows it.
        shares = min((shares + length * step for length in (0, 0.3, 0.9)), key=loss)
    return shares / shares.sum()


def _forecast(run: Run, archive: Archive, weighed: Weighed, q0: Density) -> Forecast:
    """A fit flatters the points that it was made from, so those drawn since then count too."""
    forecast, pilots = weighed.forecast(q0), archive.made_by("pilot")
    forecast = replace(forecast, unreached=necks.unreached(archive.recent, forecast.logz))
    since = archive.batches[archive.batches.index(pilots[-1]) :] if pilots else ()
    if (fresh := run.weigher.weigh(since)) is None:
        return forecast
    bulk = fresh.forecast(q0).bulk_variance
    return replace(forecast, bulk_variance=max(forecast.bulk_variance, bulk))
