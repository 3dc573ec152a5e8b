"""Freeze q0, fix the scheme and the number of draws from the pilots alone, and sample once.

A run that stopped when its error looked small would stop when it had met no large weight, and
so be too low with too small an error bar.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nismo.adapt import planning
from nismo.adapt.archive import Archive
from nismo.adapt.run import Run
from nismo.core import validate
from nismo.morph.proposal import HELD_OUT, MorphProposal
from nismo.morph.training import split
from nismo.nested.loop import Limits
from nismo.nested.sampler import Sampler
from nismo.nested.stopping import Criterion, RemainingFraction, Step, StoppingPolicy
from nismo.results.result import NISMOResult

N_LIVE = 200
LEAST_DRAWS = 512
SPARE_DRAWS = 256  # a short run's own error bar is noisy, and would often miss the target
LEAST_SHARE = 0.1  # of the calls before it, which is cheap insurance against a poor forecast
MOST_INSURANCE = 8_000
POSTERIOR_DRAWS = 2_048  # a user who had no draws wants a posterior too
OUT_OF_REACH_DRAWS = 200_000  # when a hundred times the most that are allowed would not do
HOPELESS = 100.0  # a variance of Psi / Z from which rejection cannot reach the posterior's bulk
WALK_CALLS_PER_AXIS = 10_000  # about the least in which walks can make a pilot pass and a real one
WALKED_OUT = StoppingPolicy([RemainingFraction(0.02)])  # a pass gains no precision after that


@dataclass(frozen=True)
class _Never(Criterion):
    name = "planned_size"

    def met(self, steps: Sequence[Step], logzerr: Callable[[], float]) -> bool:
        return False


def sample_once(run: Run, archive: Archive) -> NISMOResult:
    """The unchecked result."""
    pool, last = run.pool, archive.rounds[-1]
    can_walk = pool.calls_left > WALK_CALLS_PER_AXIS * last.q0.ndim
    if last.forecast.variance > HOPELESS and can_walk and last.limit > 0:
        return _named(run, *_by_walks(run, _frozen(run, archive)))
    return by_draws(run, archive)


def by_draws(run: Run, archive: Archive) -> NISMOResult:
    return _named(run, *_by_draws(run, archive, _frozen(run, archive)))


def _frozen(run: Run, archive: Archive) -> MorphProposal:
    assert archive.draws is not None
    run.begin(stage=1_000 + len(archive.rounds))
    held_out = split(archive.draws)[1].equal(HELD_OUT, run.rng)
    return MorphProposal(archive.rounds[-1].q0, run.pool.model.parameter_names, held_out)


def _named(run: Run, result: NISMOResult, short: str) -> NISMOResult:
    """The result, with the reason for its end."""
    reason = result.termination_reason
    if result.logzerr <= run.target:
        reason = "logzerr"
    elif not reason.startswith("max_"):
        reason = short or "planned_size"
    return replace(result, success=reason == "logzerr", termination_reason=reason)


def _by_draws(run: Run, archive: Archive, q0: MorphProposal) -> tuple[NISMOResult, str]:
    forecast, pool = archive.rounds[-1].forecast, run.pool
    size = wanted = forecast.draws_for(run.target / math.sqrt(planning.MARGIN))
    if pool.max_calls == math.inf and wanted > planning.MOST_DRAWS:
        size = OUT_OF_REACH_DRAWS if wanted > 100 * planning.MOST_DRAWS else planning.MOST_DRAWS
    least = POSTERIOR_DRAWS if archive.population and not archive.made_by("draws") else LEAST_DRAWS
    least = max(least, min(int(LEAST_SHARE * archive.n_calls), MOST_INSURANCE))
    # Draws that an earlier leg of the run has paid for are never left out.
    paid = (
        max(pool.journal.get("leg")["n_points"] - archive.n_points, 0) if len(pool.prepaid) else 0
    )
    sampler = Sampler(pool.model, q0, n_live=N_LIVE, proposal_scheme="sobol_morph")
    limits = Limits(candidates=max(size + SPARE_DRAWS, least, paid))
    result = sampler.run_in(pool, run.rng, StoppingPolicy([_Never(1)]), run.report, limits)
    scatter, bias = forecast.tail_errors(max(len(result.candidates), 1))
    error = math.hypot(max(result.logzerr, scatter), bias)
    return replace(result, logzerr=error), "unreachable_precision" * (size < wanted)


def _by_walks(run: Run, q0: MorphProposal) -> tuple[NISMOResult, str]:
    """One pass measures the error and cost of walks, and so sets the live points of the next."""
    pool, seconds = run.pool, run.pool.seconds_left
    sampler = Sampler(pool.model, q0, n_live=N_LIVE, proposal_scheme="en-rwalk")
    pilot = sampler.run_in(pool, run.rng, WALKED_OUT, run.report)
    wanted = planning.MARGIN * (pilot.logzerr / run.target) ** 2
    calls = planning.MOST_DRAWS if pool.max_calls == math.inf else pool.calls_left
    affordable = calls / max(pilot.candidates.n_calls.sum(), 1)
    if seconds < math.inf:
        affordable = min(affordable, pool.seconds_left / max(seconds - pool.seconds_left, 1e-9))
    affordable /= planning.MARGIN
    if not pilot.success or affordable < 1:
        return pilot, "unreachable_precision"
    most = validate.max_candidates(q0.ndim) // 100
    n_live = int(np.clip(N_LIVE * min(wanted, affordable), N_LIVE, most))
    result = replace(sampler, n_live=n_live).run_in(pool, run.rng, WALKED_OUT, run.report)
    if not result.success:  # a limit ended it short of the posterior
        reason = result.termination_reason
        return replace(pilot, n_likelihood_calls=pool.n_calls, termination_reason=reason), ""
    return result, "unreachable_precision" * bool(affordable < wanted)
