"""Climb from prior draws and from outlying points, and draw from each new peak that matters."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from nismo.adapt import planning
from nismo.adapt.archive import Archive, Batch
from nismo.adapt.peaks import MAX_NDIM, Frame, NoPeak, summit
from nismo.adapt.run import Run
from nismo.core.arrays import Array, log_sum_exp
from nismo.core.candidates import LOWEST, Candidates
from nismo.morph.density import Density

NEGLIGIBLE = -10.0  # the log of a share of Z
SLIGHT = 0.0025  # a share of Z that the draws could not be expected to show
SHARE = 0.05  # of the run's calls, if that is more than the usual number
MOST_CALLS = 20_000
MOST_PEAKS = 64
MOST_CLIMBS = 150
PEAK_DRAWS = 64


def usual_calls(ndim: int) -> int:
    return 250 + 25 * ndim


def was_full(archive: Archive) -> bool:
    """Whether the limits have allowed the search its usual calls."""
    return bool(archive.made_by("search"))


def peaks_found(archive: Archive) -> int:
    """The peaks that climbs have added, and that then proved to have real weight."""
    added = {b.density.components[0].key for b in archive.made_by("peak") if b.density}
    parts = (zip(r.q0.components, r.q0.weights, strict=True) for r in archive.rounds)
    return len({c.key for part in parts for c, weight in part if weight > SLIGHT} & added)


def scout(run: Run, archive: Archive, fit: Density) -> list[Batch]:
    pool, usual = run.pool, usual_calls(fit.ndim)
    wanted = min(SHARE * (pool.n_calls + min(planning.draws_needed(run, archive), 3e4)), MOST_CALLS)
    wanted -= archive.spent.get("search", 0)
    weighed = run.weigher.weigh(archive.batches)
    if weighed is None or fit.ndim > MAX_NDIM or (was_full(archive) and wanted < usual):
        return []
    allowance = run.afford(max(wanted, usual), 0.5)
    end, logz, batches = pool.n_calls + allowance, weighed.logz, list[Batch]()
    known = _with_leaps(archive, fit)
    seen = _starting_points(run, archive, known, logz, allowance // 3)
    for start, frame in islice(_starts(seen, known, logz, run.rng), MOST_CLIMBS):
        if pool.n_calls >= end or len(batches) >= MOST_PEAKS:
            break
        before = pool.n_calls
        try:
            with pool.limited(calls=0.5 * pool.calls_left):
                batch, mass = _peak(run, frame, start, known, logz, allowance / 4)
        except NoPeak:
            continue
        assert batch.density is not None
        batches.append(batch)
        # The first guess at a peak's mass is rough, so no component is starved.
        known = known.plus(batch.density.components, [np.exp(np.clip(mass - logz, -4, 4))])
        logz = float(np.logaddexp(logz, mass))
        end += pool.n_calls - before + allowance  # where one was missed, so may others be
    full = allowance >= usual and not pool.out_of_time
    return [*batches, Batch("search", seen[:0])] if full else batches


def _with_leaps(archive: Archive, fit: Density) -> Density:
    leaps = [b.density for b in archive.recent if b.source == "curvature" and b.density]
    return fit.plus(leaps[0].components, [1.0]) if leaps else fit


def _starting_points(
    run: Run, archive: Archive, known: Density, logz: float, n_prior: int
) -> Candidates:
    """What tempering noted, or else prior draws; and recent points where the fit is very thin."""
    recent = Candidates.join([batch.points for batch in archive.recent or archive.batches])
    seen = [recent[recent.log_posterior - known.log_prob(recent.points) > logz + 6]]
    noted, model = [b.points for b in archive.recent if b.source == "noted"], run.pool.model
    if not noted and model.prior_transform is not None and n_prior:
        prior = run.pool.evaluate(model.transform(run.rng.random((n_prior, model.ndim))))
        noted = [] if prior is None else [prior]
    return Candidates.join(seen + noted)


def _familiar(density: Density, rng: np.random.Generator) -> float:
    """The log q0 above which a climb is on known ground."""
    bulk = density.without_tails()
    return float(np.quantile(bulk.log_prob(bulk.sample(200, rng)), 0.02))


def _starts(
    seen: Candidates, density: Density, logz: float, rng: np.random.Generator
) -> Iterator[tuple[Array, Frame]]:
    """In turn, the points highest for their distance from q0, and those with the largest Psi."""
    frames = [Frame.of(component, rng) for component in density.components]
    log_q0 = density.log_prob(seen.points)
    usable = (seen.height > LOWEST) & (log_q0 > -np.inf)
    x, height, log_q0 = seen.points[usable], seen.height[usable], log_q0[usable]
    distances = np.array([(frame.inward(x) ** 2).sum(axis=1) for frame in frames])
    nearest = distances.min(axis=0)
    far = np.flatnonzero((nearest > 3 * density.ndim + 12) | (height - log_q0 > logz + 6))
    drop = (height.max(initial=-np.inf) - height[far] + density.ndim) / nearest[far]
    turns = np.column_stack([far[np.argsort(drop)], far[np.argsort((log_q0 - height)[far])]])
    for row in dict.fromkeys(turns.ravel().tolist()):
        yield x[row], frames[distances[:, row].argmin()]


def _peak(
    run: Run,
    frame: Frame,
    start: Array,
    density: Density,
    logz: float,
    share: float,
) -> tuple[Batch, float]:
    """Draws from the peak above ``start``, and the log of the mass there that q0 lacks."""
    pool, patience, known = run.pool, run.pool.n_calls + share, _familiar(density, run.rng)

    def heading_home(x: Array) -> bool:
        """Once its share of calls is spent, a climb goes on only behind a valley."""
        if density.log_prob(x)[0] > known:
            return True
        if pool.n_calls < patience:
            return False
        heights = frame.height(pool, np.linspace(0.05, 1, 8)[:, None] * frame.inward(x))
        inner, outer = np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
        return bool((heights >= np.minimum(inner, outer) - 1).all())

    top = summit(pool, frame, start, logz + NEGLIGIBLE, heading_home)
    if not (drawn := run.draw("peak", Density((top.component(),), np.ones(1)), PEAK_DRAWS)):
        raise NoPeak
    trial = drawn[0].points
    lacking = trial.log_posterior - density.log_prob(trial.points) > logz + 3
    mass = float(log_sum_exp(np.where(lacking, trial.log_psi, -np.inf)) - np.log(len(trial)))
    if mass < logz + NEGLIGIBLE:
        raise NoPeak
    return drawn[0], mass
