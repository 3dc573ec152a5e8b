"""Climb from prior draws and from outlying points, and draw from each new peak that matters."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from nismo.adapt import planning
from nismo.adapt.archive import Archive, Batch
from nismo.adapt.peaks import MAX_NDIM, CutShort, Frame, NoPeak, summit
from nismo.adapt.run import Run
from nismo.core.arrays import Array, log_sum_exp
from nismo.core.candidates import LOWEST, Candidates
from nismo.morph.density import Density

NEGLIGIBLE = -10.0  # the log of a share of Z
OUTLYING = 6.0  # the log of a Psi / Z at which q0 does not account for a point
SLIGHT = 0.0025  # a share of Z that the draws could not be expected to show
SHARE = 0.05  # of the run's calls, if that is more than the usual number
MOST_CALLS = 10_000
MOST_PEAKS = 64
MOST_CLIMBS = 150
PEAK_DRAWS = 64
LEADS = {"images": 6, "harmonics": 2, "groups": 4, "strays": 24}  # climbs for each batch
APART = 8.0  # widths of the main peak
DEEPEST_LEAD = 100.0  # nats below the best point


def usual_calls(ndim: int) -> int:
    return 250 + 25 * ndim


def reserve(run: Run, archive: Archive) -> float:
    """Calls to keep back for the first search and the scouts before it, if they can be spared."""
    wanted = 2 * usual_calls(ndim := run.pool.model.ndim)
    return 0 if was_full(archive) or ndim > MAX_NDIM or run.pool.calls_left < 2 * wanted else wanted


def was_full(archive: Archive) -> bool:
    """Whether the limits allowed the latest search its usual calls, and let every climb end."""
    return any(batch.source == "search" for batch in archive.made_by("search", "cut search")[-1:])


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
    if weighed is None or fit.ndim > MAX_NDIM:
        return []
    known, logz = _with_leaps(archive, fit), weighed.logz
    leads = _leads(archive, known, logz)
    if was_full(archive) and wanted < usual and not leads:
        return []
    allowance = run.afford(max(wanted, usual), 0.8)
    end, batches, full = pool.n_calls + allowance, list[Batch](), allowance >= usual
    noted = [batch.points for batch in archive.recent if batch.source == "noted"]
    prior = None if noted else pool.evaluate(run.from_prior(allowance // 3))
    seen = Candidates.join(
        [_outlying(archive.recent or archive.batches, known, logz), *noted, *filter(None, [prior])]
    )
    first = [start for lead in leads for start in _starts(lead, known, logz, run.rng)]
    starts = chain(first, islice(_starts(seen, known, logz, run.rng), MOST_CLIMBS))
    for count, (start, frame) in enumerate(starts):
        if (pool.n_calls >= end and count >= len(first)) or len(batches) >= MOST_PEAKS:
            break
        before = pool.n_calls
        try:
            with pool.limited(calls=0.5 * pool.calls_left):
                batch, mass = _peak(run, frame, start, known, logz, allowance / 4)
        except NoPeak as ending:
            full &= not isinstance(ending, CutShort)
            continue
        assert batch.density is not None
        batches.append(batch)
        # The first guess at a peak's mass is rough, so no component is starved.
        known = known.plus(batch.density.components, [np.exp(np.clip(mass - logz, -4, 4))])
        logz = float(np.logaddexp(logz, mass))
        end += pool.n_calls - before + allowance  # where one was missed, so may others be
    run.cut_short |= not full
    full &= len(batches) < MOST_PEAKS and not pool.out_of_time
    return [*batches, Batch("search" if full else "cut search", prior or seen[:0])]


def _leads(archive: Archive, known: Density, logz: float) -> list[Candidates]:
    """The highest points of the scouts that try particular places; each is climbed from."""
    leads = []
    for batch in (batch for batch in archive.recent if batch.source in LEADS):
        rows = _outlying((batch,), known, logz)
        rows = rows[rows.height > archive.best.height[0] - DEEPEST_LEAD]
        rows = rows[np.argsort(-rows.height)]
        rows = _apart(rows, known) if batch.source == "strays" and len(rows) else rows
        leads += [rows[[k]] for k in range(min(len(rows), LEADS[batch.source]))]
    return leads


def _apart(rows: Candidates, known: Density) -> Candidates:
    """The first of each cluster, since a population leaves many points on one peak."""
    frame = Frame.of(known.heaviest, np.random.default_rng(0))
    z, left, kept = frame.inward(frame.home(rows.points)), np.arange(len(rows)), list[int]()
    while len(left) and len(kept) < LEADS["strays"]:
        kept.append(left[0])
        left = left[np.abs(z[left] - z[left[0]]).max(axis=1) > APART]
    return rows[kept]


def _with_leaps(archive: Archive, fit: Density) -> Density:
    leaps = [b.density for b in archive.recent if b.source == "curvature" and b.density]
    return fit.plus(leaps[0].components, [1.0]) if leaps else fit


def _outlying(batches: tuple[Batch, ...], known: Density, logz: float) -> Candidates:
    """The points where the fit is very thin."""
    rows = Candidates.join([batch.points for batch in batches])
    return rows[rows.log_posterior > known.log_prob(rows.points) + logz + OUTLYING]


def _familiar(density: Density, rng: np.random.Generator) -> float:
    """The log q0 above which a climb is on known ground."""
    bulk = density.without_tails()
    return float(np.quantile(bulk.log_prob(bulk.sample(200, rng)), 0.02))


def _starts(
    seen: Candidates, density: Density, logz: float, rng: np.random.Generator
) -> Iterator[tuple[Candidates, Frame]]:
    """In turn, the points highest for their distance from q0, and those with the largest Psi."""
    frames = [Frame.of(component, rng) for component in density.components]
    log_q0 = density.log_prob(seen.points)
    usable = (seen.height > LOWEST) & (log_q0 > -np.inf)
    usable &= np.isin(np.arange(len(seen)), np.unique(seen.height, return_index=True)[1])
    seen, log_q0 = seen[usable], log_q0[usable]
    x, height = seen.points, seen.height
    distances = np.array([(frame.inward(frame.home(x)) ** 2).sum(axis=1) for frame in frames])
    nearest = distances.min(axis=0)
    far = np.flatnonzero((nearest > 3 * density.ndim + 12) | (height - log_q0 > logz + OUTLYING))
    drop = (height.max(initial=-np.inf) - height[far] + density.ndim) / nearest[far]
    turns = np.column_stack([far[np.argsort(drop)], far[np.argsort((log_q0 - height)[far])]])
    for row in dict.fromkeys(turns.ravel().tolist()):
        yield seen[[row]], frames[distances[:, row].argmin()]


def _peak(
    run: Run,
    frame: Frame,
    start: Candidates,
    density: Density,
    logz: float,
    share: float,
) -> tuple[Batch, float]:
    """Draws from the peak above ``start``, and the log of the mass there that q0 lacks."""
    pool, patience = run.pool, run.pool.n_calls + share
    # Where a broad q0 covers a narrow peak, the ground is familiar and yet Psi is immense.
    known = max(_familiar(density, run.rng), start.height[0] - logz - OUTLYING)

    def heading_home(x: Array) -> bool:
        """Once its share of calls is spent, a climb goes on only behind a valley."""
        if density.log_prob(x)[0] > known:
            return True
        if pool.n_calls < patience:
            return False
        heights = frame.height(pool, np.linspace(0.05, 1, 8)[:, None] * frame.inward(x))
        inner, outer = np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
        return bool((heights >= np.minimum(inner, outer) - 1).all())

    top = summit(pool, frame, start.points[0], logz + NEGLIGIBLE, heading_home)
    if not (drawn := run.draw("peak", Density((top.component(),), np.ones(1)), PEAK_DRAWS)):
        raise CutShort
    trial = drawn[0].points
    lacking = trial.log_posterior - density.log_prob(trial.points) > logz + 3
    mass = float(log_sum_exp(np.where(lacking, trial.log_psi, -np.inf)) - np.log(len(trial)))
    if mass < logz + NEGLIGIBLE:
        raise NoPeak
    return drawn[0], mass
