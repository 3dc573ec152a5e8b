"""Guard the edges of q0: find where the posterior goes on past them, and widen q0 there.

A chain that never entered a funnel's neck, or a long tail, looks perfect from inside: neither
pilots nor held-out draws go there.
"""

import numpy as np

from nismo.adapt.pilots import Pilots
from nismo.core.arrays import LOG_2PI, Array
from nismo.core.candidates import Candidates
from nismo.morph.component import Component
from nismo.morph.density import Density

EDGE = 0.002  # the share of a component that lies past each edge
STRIDE = 0.7  # the mean distance of a probe from the edge, in standard deviations
THIN = 1.5  # a log of Psi / Z from which a probe counts as lacking in q0
MOST_ADDED = 4
MOST_VARIANCE = 30.0  # that draws of another density may add to the estimate for q0


def widen(pilots: Pilots) -> float:
    """Add a wider copy of a component for each axis that is too thin; return the mass at stake."""
    density, found = pilots.density, []
    sides = np.arange(2 * density.ndim)
    repeats = int(np.clip(120 / len(sides), 2, 6))
    cost = repeats * len(sides)
    probed = int(min(max(300 / cost, 2), pilots.pool.calls_left / (4 * cost)))
    least = max(0.2 * min(pilots.target, 0.01), EDGE / 2)
    for k in np.argsort(-density.weights, kind="stable")[: probed * (pilots.logz > -np.inf)]:
        component = density.components[k]
        mass = _lacking(pilots, component, sides, repeats)
        # Among many noisy probes some are high by chance, so the suspects are probed again.
        suspects = np.argsort(-mass)[: min(np.count_nonzero(mass > least), 2 * MOST_ADDED)]
        if len(suspects):
            mass = np.bincount(suspects // 2, _lacking(pilots, component, suspects, 20))
            found += [(mass[axis], k, axis) for axis in np.flatnonzero(mass > least)]
    if not (found := sorted(found, reverse=True)[:MOST_ADDED]):
        return 0.0
    masses = np.array([mass for mass, *_ in found])
    wider = [density.components[k].widened(axis, 2.2) for _, k, axis in found]
    pilots.density = density.plus(wider, np.minimum(8 * masses, 1 / len(found)))
    return float(masses.sum())


def cover(pilots: Pilots, stages: list[tuple[Density, Candidates]]) -> None:
    """Add an earlier, broader Morph if its draws show thinly spread mass that q0 lacks.

    Each stage comes with draws from it, whose Psi refers to it.
    """
    options = []
    for k, (_, seen) in enumerate(stages):
        lacking = _uncovered(pilots, seen)[0]
        if len(lacking) > 1 and (sure := lacking.sum() - lacking.max()) > EDGE / 4:
            options.append((sure, np.sqrt(len(seen) * lacking @ lacking), k))
    if not options:
        return
    # The share that minimises the variance is the root of the weights' second moment.
    _, root, k = max(options)
    broad, share = stages[k][0], float(np.clip(root, 0.02, 0.5))
    pilots.density = pilots.density.plus(broad.components, share * broad.weights)
    # Such mass is met seldom, so the last stage must know how long to wait for it.
    left = [np.dot(*_uncovered(pilots, seen)) for _, seen in stages]
    pilots.rare = max(pilots.rare, min(float(np.mean(left)), MOST_VARIANCE))
    pilots.variance += 2 * share + pilots.rare


def _uncovered(pilots: Pilots, seen: Candidates) -> tuple[Array, Array]:
    """For the draws of another density at which q0 is thin: their shares of Z, and Psi / Z."""
    ratios = np.exp(np.minimum(seen.log_psi - pilots.logz, 50))
    rows = np.flatnonzero(ratios > 1e-4)
    excess = seen.log_posterior[rows] - pilots.density.log_prob(seen.points[rows]) - pilots.logz
    thin = excess > 2 * THIN
    return ratios[rows[thin]] / len(seen), np.exp(np.minimum(excess[thin], 10))


def _lacking(pilots: Pilots, component: Component, sides: Array, repeats: int) -> Array:
    """The share of Z that q0 lacks past each edge; side ``2 * i`` is the low end of axis ``i``."""
    axes, high = np.divmod(np.repeat(sides, repeats), 2)
    rows, rng = np.arange(len(axes)), pilots.rng
    r = component.residuals(rng.random((len(axes) + 2_000, pilots.density.ndim + 1)))
    edges, r = np.quantile(r, [EDGE, 1 - EDGE], axis=0), r[: len(axes)]
    # The density of the other residuals, taking the probed one to be about normal.
    log_others = component.log_bulk(r) + 0.5 * (np.minimum(r[rows, axes] ** 2, 6) + LOG_2PI)
    depth = -np.log1p(-(rows % repeats + rng.random(len(rows))) / repeats)
    r[rows, axes] = edges[high, axes] + (2 * high - 1) * STRIDE * depth
    x = component.inverse(r)
    seen = pilots.pool.evaluate(x, pilots.density.log_prob(x))
    if seen is None or len(seen) < len(x):
        return np.zeros(len(sides))
    log_probe = component.forward(x)[1] + log_others - depth - np.log(STRIDE)
    mass = np.exp(np.minimum(seen.log_posterior - log_probe - pilots.logz, 0))
    scatter = np.sqrt(np.log1p(pilots.variance))  # of log Psi anywhere
    thin = seen.log_psi > pilots.logz + max(THIN, 3 * scatter)
    return (mass * thin).reshape(-1, repeats).mean(axis=1)
