"""The adaptive loop. Good draws, poor draws and no draws all take this one path."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nismo.adapt import planning, symmetries
from nismo.adapt.archive import Archive, Batch, Round
from nismo.adapt.fitting import refit
from nismo.adapt.mixing import mixed
from nismo.adapt.restart import restarted
from nismo.adapt.run import Run
from nismo.adapt.scouts import FOR_HUBS, SCOUTS, search
from nismo.adapt.undefined import refuse_near_mass
from nismo.core.candidates import Candidates
from nismo.core.progress import Progress

# The share of a limit on calls that is kept for the last stage. Finding the posterior comes first.
RESERVED_WITH_DRAWS, RESERVED_WITHOUT = 0.35, 0.15
Enough = Callable[[Archive], bool]


def adapt_within_limits(
    run: Run, archive: Archive, enough: Enough = lambda archive: False, has_draws: bool = True
) -> Archive:
    """Adapt, and leave the last stage its share of the calls and the time."""
    pool, share = run.pool, 1 - (RESERVED_WITH_DRAWS if has_draws else RESERVED_WITHOUT)
    with pool.limited(np.floor(share * run.limit) - pool.total_calls, pool.seconds_left / 2):
        return adapt(run, archive, enough)


def adapt(run: Run, archive: Archive, enough: Enough = lambda archive: False) -> Archive:
    """Improve q0 until another round would cost more calls than it saves."""
    while planning.another_round_pays(run, archive) and not (archive.rounds and enough(archive)):
        run.begin(stage=len(archive.rounds) + 1)
        with run.pool.tolerating(run.undefined.append):
            archive = _round(run, archive)
        refuse_near_mass(run.pool.model, archive, run.undefined)
        archive = _saved(run, archive)
    return archive


def _round(run: Run, archive: Archive) -> Archive:
    run.layers = replace(run.layers, symmetry=archive.symmetry)
    with run.pool.limited(calls=run.pool.calls_left - search.reserve(run, archive)):
        archive = restarted(run, archive)  # by tempering, if too few of its points count
        archive = _with_symmetry(run, archive)
        if size := planning.round_size(run, archive):
            archive = archive.plus(run.draw("q0", archive.rounds[-1].q0, run.afford(size, 0.6)))
        fit, archive = refit(run, archive)
        pilot = run.afford(planning.pilot_size(run, archive), 0.4)
        archive = archive.plus(run.draw("pilot", fit, pilot))
    for name, scout in (FOR_HUBS if run.of_hubs else SCOUTS).items():
        if run.pool.out_of_time:
            break
        before = run.pool.n_calls
        archive = archive.plus(scout(run, archive, fit))
        spent = archive.spent.get(name, 0) + run.pool.n_calls - before
        archive = replace(archive, spent={**archive.spent, name: spent})
    outcome = Round(*mixed(run, archive, fit), len(archive.batches), _limit_met(run))
    return replace(archive, rounds=(*archive.rounds, outcome))


def _with_symmetry(run: Run, archive: Archive) -> Archive:
    if archive.symmetry is not None:
        return archive
    assert archive.draws is not None
    with run.pool.limited(calls=run.pool.calls_left / 2):
        draws = run.pool.evaluate(archive.draws.equal(symmetries.TESTED_DRAWS, run.rng))
        symmetry, images = symmetries.find(run.pool, run.layers, draws) if draws else (None, [])
    run.cut_short |= symmetry is None
    run.layers = replace(run.layers, symmetry=symmetry)
    archive = archive.plus([Batch("images", Candidates.join(images))] if images else [])
    return replace(archive, symmetry=symmetry, footprint=None if symmetry else archive.footprint)


def _limit_met(run: Run) -> float:
    if run.pool.out_of_time:
        return 0.0
    return run.limit if run.cut_short else math.inf


def _saved(run: Run, archive: Archive) -> Archive:
    pool, now = run.pool, archive.rounds[-1].forecast
    archive = replace(
        archive,
        n_calls=pool.n_calls,
        n_points=pool.journal.n_points,
        n_undefined=archive.n_undefined + sum(map(len, run.undefined)),
    )
    if pool.out_of_time:
        pool.journal.put("timed out", True)
    # A round that ran out of time may not have caught up with the work of an earlier leg.
    if not (pool.out_of_time and pool.journal.earlier):
        pool.journal.put("archive", archive)
    update = Progress("pilots", len(archive.rounds), pool.total_calls, now.logz, now.logzerr)
    run.report(lambda: update)
    return archive
