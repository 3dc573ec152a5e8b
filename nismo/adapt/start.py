"""Start the archive: from the user's draws, from nothing, or from a checkpoint."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nismo.adapt.archive import Archive, Batch, Population
from nismo.adapt.run import Run
from nismo.adapt.scouts.draws import at_random
from nismo.core import storage
from nismo.core.arrays import quantiles
from nismo.core.candidates import Candidates
from nismo.core.errors import ModelError
from nismo.model.fit import Stored
from nismo.morph.density import Density
from nismo.morph.training import MIN_DISTINCT, Sample, condense
from nismo.parallel.index import PointIndex
from nismo.parallel.session import PROBE_CALLS, probe

# Nats below the better draws, plus so many an axis, from which a draw cannot be of the posterior.
# The allowance for each axis is for funnels, whose density is far higher in the neck.
STRAY, STRAY_PER_AXIS = 100.0, 10.0
AMPLE = 300_000  # calls, under which tempering has all the particles that it wants
MOST_INHERITED = 8_000
RECENT = 3_000  # points of an unfinished search, which show where it had come to


def start(run: Run, draws: Sample | None, stored: Stored | None) -> Archive:
    """The archive that the loop goes on from; the pool's count of calls then agrees with it."""
    pool, journal = run.pool, run.pool.journal
    archive = journal.get("archive") or Archive(draws)
    leg = _leg(run, archive)
    run.begin(stage=0)
    pool.prepaid = PointIndex(journal.earlier[: leg["n_pieces"]])
    pool.n_calls = max(archive.n_calls, leg["n_calls"])
    pool.prepaid_sections = leg.get("sections", {})
    pool.sections = dict(pool.prepaid_sections)
    if archive.n_points < leg["n_points"]:
        assert journal.points.rows is not None
        paid = journal.points.rows[archive.n_points : leg["n_points"]]
        archive = _inherit(run, archive, paid)
        if archive.draws is None and not _same_tempering(leg["first_limit"], run.limit):
            archive = replace(archive, population=_from_where_it_was(run, paid))
    if draws is not None and not archive.made_by("draws"):
        archive = _vetted(run, archive, draws, stored)
        if pool.model.gradient_fn is not None and not pool.out_of_time:  # no round may follow
            archive = replace(archive, n_calls=pool.n_calls, n_points=journal.n_points)
            journal.put("archive", archive)
    return archive


def _leg(run: Run, archive: Archive) -> dict[str, Any]:
    """What the checkpoint held when the present settings came into force.

    Under the same settings a run asks for the same points again, and finds them. Under others, in
    another format or after a time limit, it would not, so all that is stored counts as spent.
    """
    journal, settings = run.pool.journal, (run.target, run.limit, storage.FORMAT)
    before = journal.get("leg")
    if before and before["settings"] == settings and not journal.get("timed out"):
        return before
    stored = sum(int(piece.n_calls.sum()) for piece in journal.earlier) + archive.n_undefined
    leg = {
        "settings": settings,
        "sections": journal.get("sections") or {},
        "n_pieces": len(journal.earlier),
        "n_points": journal.n_points,
        "n_calls": stored + PROBE_CALLS * (journal.get("probe") is not None),
        # The limit under which the stored points were asked for; format 1 does not say.
        "first_limit": before["first_limit"] if before else 0 if stored else run.limit,
    }
    journal.put("leg", leg)
    journal.put("timed out", False)
    return leg


def _same_tempering(limit: float, other: float) -> bool:
    """Tempering does not depend on the target, nor on a limit that leaves it ample room."""
    return min(limit, AMPLE) == min(other, AMPLE)


def _inherit(run: Run, archive: Archive, paid: Candidates) -> Archive:
    """Take in points that an earlier leg paid for."""
    frozen = run.pool.journal.get("prepared")  # format 1 kept q0 there
    q0 = archive.rounds[-1].q0 if archive.rounds else frozen and frozen.density
    paid, batches = paid[-MOST_INHERITED:], []
    if q0 is not None:
        drawn = np.isclose(paid.log_q0, q0.log_prob(paid.points), rtol=1e-9, atol=0)
        batches = [Batch("q0", paid[drawn], q0)] if drawn.any() else []
        paid = paid[~drawn]
    archive = archive.plus([*batches, Batch("inherited", paid)])
    return archive if q0 is None or archive.rounds else _taken_over(run, archive, q0)


def _from_where_it_was(run: Run, paid: Candidates) -> Population:
    """Tempering goes on from a density that covers its most recent points."""
    recent = paid[paid.height > -math.inf].points[-RECENT:]
    if len(recent) < 100 + 10 * run.pool.model.ndim:
        return Population(reference=None)
    reference = run.layers.quick(condense(recent, np.ones(len(recent)), chain=False))
    return Population(replace(reference, tail=0.2))


def _taken_over(run: Run, archive: Archive, q0: Density) -> Archive:
    if archive.draws is None:  # that q0 was made by tempering, which is then not needed again
        x = q0.without_tails().sample(RECENT, run.rng)
        done = Population(reference=None, beta=1.0, finished=True)
        archive = replace(archive, draws=Sample(x, np.ones(len(x))), population=done)
    assert archive.draws is not None
    return replace(archive, footprint=q0, n_fitted=archive.draws.size)


def _vetted(run: Run, archive: Archive, draws: Sample, stored: Stored | None) -> Archive:
    """Evaluate some draws; refuse an unusable likelihood, and drop burn-in and stuck chains."""
    if (tested := at_random(run, draws)) is None:
        return archive
    if len(tested) > 3 and tested.log_psi.max() == -np.inf:
        raise ModelError(
            f"The log likelihood is -inf at all {len(tested)} draws that were tried. Check "
            "the likelihood at one of them, and the order of the columns."
        )
    probe(run.pool, tested)
    if stored is not None:
        stored.confirm(tested)
    values, ndim = tested.log_posterior, draws.x.shape[1]
    sound = values >= np.sort(values)[-len(values) // 10] - STRAY - STRAY_PER_AXIS * ndim
    if not sound.all() and sound.sum() >= MIN_DISTINCT:
        kept = sound[_nearest(draws, tested, sound)]
        # Stuck chains make the rest look far more correlated than they are.
        draws = condense(draws.x[kept], draws.weights[kept])
        tested = tested[sound]
    batch = Batch("draws", tested, mass=np.full(len(tested), 1 / len(tested)))
    return replace(
        archive.plus([batch]), draws=draws if archive.footprint is None else archive.draws
    )


def _nearest(draws: Sample, tested: Candidates, sound: np.ndarray) -> np.ndarray:
    """For each draw, the nearest tested one, in units of the sound ones' spread."""
    from scipy.spatial import distance

    low, high = quantiles(tested.points[sound], np.ones(sound.sum()), np.array([0.1, 0.9]))
    scale = np.maximum(high - low, 1e-9 * np.ptp(draws.x, axis=0))
    return distance.cdist((draws.x - low) / scale, (tested.points - low) / scale).argmin(axis=1)
