"""Slide a few draws down each funnel's neck, to see how far the fit can follow the posterior.

Where it follows, the draws agree on the density of the scale parameter. Where it does not, every
draw finds next to nothing, which looks like the end of the posterior; but they then disagree.
"""

import numpy as np

from nismo.adapt.archive import Archive, Batch
from nismo.adapt.run import Run
from nismo.core.arrays import Array, log_sum_exp, open_unit
from nismo.morph.component import Component
from nismo.morph.density import Density

THREADS = 6
# A unit of depth narrows the groups e-fold, or is WIDEST deviations of the scale if that is less.
DEPTHS = np.array([0, 0.35, 0.7, 1.1, 1.6, 2.3, 3.2, 4.5, 6, 8])
WIDEST = 1.5
MOST_NECKS = 3
LOST = 1.5  # the scatter of the threads' log densities from which the fit no longer follows


def scout(run: Run, archive: Archive, fit: Density) -> list[Batch]:
    component, batches = fit.heaviest, []
    if (map_ := component.triangular) is None:
        return []
    groups = np.count_nonzero(map_.gate_slopes, axis=0)
    for hub in np.argsort(-groups, kind="stable")[: min(np.count_nonzero(groups > 1), MOST_NECKS)]:
        x, log_q = _threads(component, int(hub), run.rng)
        usable = np.isfinite(log_q).all() and run.afford(len(x), 0.2) == len(x)
        if usable and (found := run.pool.evaluate(x, log_q)) and len(found) == len(x):
            batches.append(Batch("neck", found))
    return batches


def unreached(batches: tuple[Batch, ...], logz: float) -> float:
    """The share of the posterior that lies further down the necks than the fit follows."""
    total = 0.0
    for batch in (batch for batch in batches if batch.source == "neck"):
        values = batch.points.log_psi.reshape(len(DEPTHS), THREADS) - logz
        # A zero is the prior's edge, and no sign of being lost. Nor is one stray thread.
        change = np.ma.masked_invalid(values) - np.ma.masked_invalid(values[0])
        scatter = 1.5 * np.ma.median(np.abs(change - np.ma.median(change, axis=1)[:, None]), axis=1)
        scatter, values = scatter.filled(0), np.maximum(values, -1e3)
        last = int(np.append(scatter > LOST, True).argmax()) - 1
        density = log_sum_exp(values, axis=1) - np.log(THREADS)
        # Under a prior that is flat in the scale, the density falls by e for each unit of depth.
        fall = (density[last - 1] - density[last]) / np.diff(DEPTHS)[last - 1] if last else 1.0
        edge = DEPTHS[last : last + 2].mean() - DEPTHS[last]
        total += np.exp(min(density[last] - max(fall, 1) * edge, 0)) / max(fall, 1)
    return float(total)


def _threads(component: Component, hub: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The same residuals at each depth, and their density for each unit of depth."""
    map_ = component.triangular
    assert map_ is not None
    slopes = map_.gate_slopes[:, hub]
    r = component.residuals(open_unit(rng.random((500, len(slopes) + 1))))
    v = map_.basis @ map_.inverse(r).T
    # A gate is twice the log of its group's deviation, and the hub's residual moves it.
    rate = np.median(slopes[slopes != 0]) / 2 * v[hub].std() / r[:, hub].std()
    rate = np.copysign(max(abs(rate), 1 / (WIDEST * r[:, hub].std())), rate)
    start = np.quantile(r[:, hub], 0.1 if rate > 0 else 0.9)
    typical = r[np.argsort(component.log_bulk(r))[100:400:50]]
    typical[:, hub] = start
    near = np.abs(r[:, hub] - start) < (width := 0.25 * r[:, hub].std())
    log_others = component.log_bulk(typical) - np.log((near.sum() + 1) / len(r) / (2 * width))
    moved = np.tile(typical, (len(DEPTHS), 1))
    moved[:, hub] -= np.repeat(DEPTHS, THREADS) / rate
    x = component.inverse(moved)
    return x, np.tile(log_others, len(DEPTHS)) + component.forward(x)[1] + np.log(abs(rate))
