"""Freeze q0, fix the scheme and the number of draws from the pilots alone, and sample once.

A run that stopped when its error looked small would stop when it had met no large weight, and
so be too low with too small an error bar.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nismo.adapt import bridge, planning
from nismo.adapt.archive import Archive
from nismo.adapt.forecast import Forecast
from nismo.adapt.run import Run
from nismo.core import validate
from nismo.core.progress import Progress
from nismo.morph.interface import Proposal
from nismo.morph.proposal import HELD_OUT, MorphProposal
from nismo.morph.training import split
from nismo.nested.loop import Limits
from nismo.nested.sampler import Sampler
from nismo.nested.stopping import Criterion, RemainingFraction, Step, StoppingPolicy
from nismo.results import checks
from nismo.results.result import NISMOResult

N_LIVE = 200
LEAST_DRAWS = 512
SPARE_DRAWS = 256  # a short run's own error bar is noisy, and would often miss the target
LEAST_SHARE = 0.1  # of the calls before it, which is cheap insurance against a poor forecast
MOST_INSURANCE = 8_000
POSTERIOR_DRAWS = 2_048  # a user who had no draws wants a posterior too
OUT_OF_REACH = 0.1  # of the most draws that are allowed, when a hundred times them would not do
MISSED_BY_CHAINS = 0.015  # the share of the posterior that a bridge may well lack
BRIDGE_CALLS = 20_000  # under which none can be spared for one
BEFORE_BRIDGE = 0.2  # of the calls and the time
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
    if planning.needs_a_bridge(run, archive):
        return _by_bridge(run, archive)
    can_walk = pool.calls_left > WALK_CALLS_PER_AXIS * last.q0.ndim
    if last.forecast.variance > planning.HOPELESS and can_walk and last.limit > 0:
        return _named(run, *_by_walks(run, _frozen_last(run, archive)))
    reachable = math.sqrt(last.forecast.variance / max(pool.calls_left, 1))
    rough = reachable > max(run.target, MISSED_BY_CHAINS) and pool.calls_left > BRIDGE_CALLS
    if rough and planning.draws_look_sound(archive):
        return _steadied(run, archive)
    return by_draws(run, archive)


def by_draws(run: Run, archive: Archive) -> NISMOResult:
    pool, q0 = run.pool, _frozen_last(run, archive)
    least = POSTERIOR_DRAWS if archive.population and not archive.made_by("draws") else LEAST_DRAWS
    least = max(least, min(int(LEAST_SHARE * archive.n_calls), MOST_INSURANCE))
    if len(pool.prepaid):  # draws that an earlier leg of the run has paid for are never left out
        least = max(least, pool.journal.get("leg")["n_points"] - archive.n_points)
    most = planning.MOST_DRAWS if pool.max_calls == math.inf else math.inf
    return planned_draws(run, q0, archive.rounds[-1].forecast, least, most)


def planned_draws(
    run: Run, q0: Proposal, forecast: Forecast, least: int, most: float, least_variance: float = 0.0
) -> NISMOResult:
    """As many draws as the forecast asks for, within ``least`` and about ``most``."""
    pool, wanted = run.pool, forecast.draws_for(run.target / math.sqrt(planning.MARGIN))
    size = min(wanted, most * (OUT_OF_REACH if wanted > 100 * most else 1))
    limits = Limits(candidates=max(size + SPARE_DRAWS, least))
    _announce(run, forecast, limits.candidates)
    scheme = "sobol_morph" if isinstance(q0, MorphProposal) else "fixed_morph"
    sampler = Sampler(pool.model, q0, n_live=N_LIVE, proposal_scheme=scheme)
    result = sampler.run_in(pool, run.rng, StoppingPolicy([_Never(1)]), run.report, limits)
    scatter, bias = forecast.tail_errors(n := max(len(result.candidates), 1))
    scatter = max(result.logzerr, scatter, math.sqrt(min(least_variance / n, 100)))
    result = replace(result, logzerr=math.hypot(scatter, bias))
    return _named(run, result, "unreachable_precision" * (size < wanted))


def _announce(run: Run, now: Forecast | NISMOResult, calls: float) -> None:
    pool = run.pool
    calls = int(max(min(calls, pool.calls_left), 0))
    seconds = min(calls * (pool.seconds_per_call or 0) / pool.n_workers, pool.seconds_left)
    update = Progress("plan", 0, pool.total_calls, now.logz, now.logzerr, calls, seconds)
    run.report(lambda: update, urgent=True)


def _frozen_last(run: Run, archive: Archive) -> MorphProposal:
    run.begin(stage=1_000 + len(archive.rounds))
    return frozen(run, archive)


def frozen(run: Run, archive: Archive) -> MorphProposal:
    assert archive.draws is not None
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


def _by_bridge(run: Run, archive: Archive) -> NISMOResult:
    """A few draws of q0 give the result its points, and the bridge its log Z."""
    assert archive.draws is not None
    pool, q0, forecast = run.pool, _frozen_last(run, archive), archive.rounds[-1].forecast
    with pool.limited(BEFORE_BRIDGE * pool.calls_left, BEFORE_BRIDGE * pool.seconds_left):
        result = planned_draws(run, q0, forecast, POSTERIOR_DRAWS, 0)
    with pool.tolerating(lambda rows: None):  # the draws of q0 have shown that NaNs are far out
        found = bridge.estimate(run, archive.draws)
    if found is None:
        return result
    result = replace(result, logz=found[0], logzerr=found[1])
    return _named(run, checks.attach(result, {"bridge": checks.bridged()}), "unreachable_precision")


def _steadied(run: Run, archive: Archive) -> NISMOResult:
    """Under a limit on calls a bridge may be the more precise. The error bar does not trust it."""
    assert archive.draws is not None
    with run.pool.limited(0.7 * run.pool.calls_left, 0.7 * run.pool.seconds_left):
        result = by_draws(run, archive)
    with run.pool.tolerating(lambda rows: None):
        logz, error = bridge.estimate(run, archive.draws) or (result.logz, math.inf)
    if not abs(logz - result.logz) < 2.5 * result.logzerr < math.inf:
        return result
    share = 1 / (1 + (error**2 + MISSED_BY_CHAINS**2) / result.logzerr**2)
    return replace(result, logz=result.logz + share * (logz - result.logz))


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
    _announce(run, pilot, pilot.candidates.n_calls.sum() * n_live / N_LIVE)
    result = replace(sampler, n_live=n_live).run_in(pool, run.rng, WALKED_OUT, run.report)
    if not result.success:  # a limit ended it short of the posterior
        reason = result.termination_reason
        return replace(pilot, n_likelihood_calls=pool.n_calls, termination_reason=reason), ""
    return result, "unreachable_precision" * bool(affordable < wanted)
