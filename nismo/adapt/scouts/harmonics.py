"""Try simple multiples of each parameter that behaves like a period, at every phase.

A brief periodic signal also fits at twice its period, or two thirds of it, and the true peak may
be far too narrow for a climb or a prior draw to find. A period is known very well, and yet far
from its value the likelihood levels off.
"""

from dataclasses import replace

import numpy as np

from nismo.adapt.archive import Archive, Batch
from nismo.adapt.run import Run
from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.model.edges import varied
from nismo.morph.density import Density

RATIOS = np.setdiff1d(np.divide.outer(range(1, 6), range(1, 6)), 1)
SHARP = 100.0  # deviations from zero, from which a harmonic is out of a climb's reach
LEVELS_OFF = 0.05  # of the fall that a Gaussian would have
NEAR_THE_TOP = 3.0  # nats, beyond the half an axis by which a typical draw lies below it
MOST_PERIODS = 8
SPACING = 3.0  # deviations between the points of a scan
FEWEST_PHASES, MOST_PHASES = 6, 200


def scout(run: Run, archive: Archive, fit: Density) -> list[Batch]:
    if not any(len(batch.points) for batch in archive.batches):
        return []
    bounds, best = run.layers.bounds, archive.best
    main = fit.components[fit.log_parts(best.points).argmax()]
    best = replace(best, points=main.home(best.points))
    x = main.home(Density((main,), np.ones(1)).without_tails().sample(200, run.rng))
    point = best.points[0]
    width = np.ptp(np.quantile(x, [0.16, 0.84], axis=0), axis=0) / 2 + np.abs(np.spacing(point))
    sharp = (point > SHARP * width) & (bounds[:, 0] >= 0)
    tried = _tried(archive, best)
    found = [best]
    for axis in sorted(np.flatnonzero(sharp).tolist(), key=lambda i: width[i] / point[i])[
        :MOST_PERIODS
    ]:
        values = point[axis] * RATIOS[np.argsort(np.abs(RATIOS - 1))]
        values = values[(values > bounds[axis, 0]) & (values < bounds[axis, 1])]
        if (np.abs(tried[:, axis, None] - values[:1]) < 10 * width[axis]).any():
            continue
        moved = varied(point, np.full(len(values), axis), values)
        if (first := _evaluated(run, moved[:1])) is not None:
            found.append(first)
            gaussian = 0.5 * ((values[0] - point[axis]) / width[axis]) ** 2
            if best.height[0] - first.height[0] < LEVELS_OFF * gaussian:
                found += [_best_phase(run, start, axis, width) or first for start in moved]
    return [Batch("harmonics", Candidates.join(found))] if len(found) > 1 else []


def _tried(archive: Archive, best: Candidates) -> Array:
    """The points of earlier scans, but for those that set out from far down the peak's side."""
    least = best.height[0] - NEAR_THE_TOP - best.points.shape[1] / 2
    scans = [batch.points for batch in archive.made_by("harmonics")]
    return np.vstack([best.points[:0], *(s.points[1:] for s in scans if s.height[0] > least)])


def _best_phase(run: Run, point: Array, period: int, width: Array) -> Candidates | None:
    """Scan each other axis that is bounded and not too sharp, from the best point so far."""
    bounds, best = run.layers.bounds, _evaluated(run, point[None])
    steps = np.ptp(bounds, axis=1) / (SPACING * width)
    for axis in np.argsort(-steps):
        phase = 2 < steps[axis] < 2 * MOST_PHASES or axis in run.layers.periodic
        if best and phase and axis != period:
            size = int(np.clip(steps[axis], FEWEST_PHASES, MOST_PHASES))
            values = np.linspace(bounds[axis, 0], bounds[axis, 1], 2 * size + 1)[1::2]
            grid = _evaluated(run, varied(best.points[0], np.full(size, axis), values))
            scan = Candidates.join([best, grid or best])
            best = scan[[scan.height.argmax()]]
    return best


def _evaluated(run: Run, points: Array) -> Candidates | None:
    return run.pool.evaluate(points[: run.afford(len(points), 0.3)])
