"""Freeze q0 and sample from it; if that goes badly, revise q0 and sample afresh."""

import math
from copy import deepcopy
from dataclasses import replace

import numpy as np

from nismo.adapt.preparation import Prepared, prepare_q0, revise_q0, search_again
from nismo.core import storage
from nismo.core.progress import Reporter
from nismo.morph.layered import Layers
from nismo.morph.training import Sample
from nismo.nested.sampler import NISMOSampler
from nismo.nested.stopping import LogZError, StoppingPolicy
from nismo.parallel.pool import Pool
from nismo.results import checks
from nismo.results.result import NISMOResult

N_LIVE = 200
POSTERIOR_DRAWS = 2_000
ATTEMPTS = 3  # at the last stage
PATIENCE = 100_000  # calls that a poor q0 is given before it is revised
FINAL_CALLS = 2_000_000  # the last stage's limit when the user sets none
HOPELESS_CALLS = 200_000  # and its limit when the target is out of reach of that


def run_stages(
    pool: Pool,
    sample: Sample | None,
    layers: Layers,
    target: float,
    rng: np.random.Generator,
    report: Reporter,
) -> tuple[NISMOResult, Prepared]:
    """The unchecked result, and the q0 behind it."""
    # Each stage has its own stream, so that a resumed run may skip the earlier ones.
    streams = [np.random.default_rng(seed) for seed in rng.integers(2**62, size=2 * ATTEMPTS)]
    prepared, earlier = _frozen(pool, sample, layers, target, streams[0], report), None
    while True:
        stage = 2 * prepared.revision + 1
        result, stands = _sample(pool, prepared, target, streams[stage], report)
        if earlier and pool.out_of_time and earlier[0].logzerr < result.logzerr:
            ended = replace(earlier[0], success=False, termination_reason="max_wall_time")
            return replace(ended, n_likelihood_calls=pool.n_calls), earlier[1]
        if stands:
            return result, prepared
        earlier = result, prepared
        with pool.limited(seconds=pool.seconds_left / 2):
            prepared = revise_q0(pool, prepared, result, layers, target, streams[stage + 1], report)
        _keep(pool, prepared)


def _frozen(
    pool: Pool,
    sample: Sample | None,
    layers: Layers,
    target: float,
    rng: np.random.Generator,
    report: Reporter,
) -> Prepared:
    """The prepared q0; a checkpoint that has one keeps it, whatever the new target."""
    prepared = stored = pool.journal.get("prepared")
    with pool.limited(seconds=pool.seconds_left / 2):
        roomier = prepared and (pool.max_calls > prepared.max_calls or pool.max_calls == math.inf)
        if roomier and not prepared.info["full_search"]:
            pool.n_calls = prepared.n_calls
            prepared = search_again(pool, prepared, layers, deepcopy(rng), report)
        if prepared is None or prepared.n_calls >= pool.max_calls:
            pool.n_calls = 0
            prepared = prepare_q0(pool, sample, layers, target, rng, report)
    if prepared is not stored:
        _keep(pool, prepared)
    pool.n_calls = prepared.n_calls
    return prepared


def _keep(pool: Pool, prepared: Prepared) -> None:
    if all(prepared.checks.values()):
        pool.journal.put("prepared", prepared)


def _sample(
    pool: Pool, prepared: Prepared, target: float, rng: np.random.Generator, report: Reporter
) -> tuple[NISMOResult, bool]:
    """The last stage, and whether it stands; if not, it has shown that q0 needs revising."""
    walks = prepared.scheme != "sobol_morph"
    expected = max(prepared.variance, prepared.rare, 1e-6) / target**2
    limit = math.inf
    if pool.max_calls == math.inf:
        limit = HOPELESS_CALLS if expected > 100 * FINAL_CALLS and not walks else FINAL_CALLS
    # A q0 that needs far more calls than its pilots promised, or very many, can be bettered.
    patience = PATIENCE if walks else max(5 * expected, 10_000)
    if prepared.variance > 1:
        patience = min(patience, PATIENCE)
    revisable = prepared.revision < ATTEMPTS - 1
    on_trial = revisable and patience < min(limit, pool.calls_left / 3)
    # Stopping far sooner than the pilots promised would mean that the large weights were missed.
    for_rare = min(1.3 * prepared.rare / target**2, FINAL_CALLS / 2)
    least = 0.0 if walks else max(min(0.4 * expected, PATIENCE), for_rare)
    if "explored" in prepared.checks:  # a user with no draws wants a posterior too
        least = max(least, POSTERIOR_DRAWS)
    # With independent draws, iteration i comes after about n_live * exp(i / n_live) of them.
    iterations = int(N_LIVE * math.log(max(min(least, pool.calls_left / 2) / N_LIVE, 1)))
    policy = StoppingPolicy([LogZError(target)], min_iterations=iterations)
    sampler = NISMOSampler(pool.model, prepared.q0, n_live=N_LIVE, proposal_scheme=prepared.scheme)
    with pool.limited(calls=patience if on_trial else limit):
        # The checkpoint files each batch under its stage, which must therefore name the q0.
        key = storage.digest((prepared.q0.density, prepared.revision))[:16]
        result = sampler.run_in(pool, rng, policy, report, key)
    floor = math.sqrt(prepared.rare / max(len(result.candidates), 1))
    if not walks and floor > result.logzerr:
        result = replace(result, logzerr=floor)
        if result.success and floor > target:
            result = replace(result, success=False, termination_reason="unreachable_precision")
    spent = result.termination_reason == "max_likelihood_calls"
    time_left = pool.seconds_left > 0 and pool.calls_left > result.n_likelihood_calls
    if revisable and time_left and result.logz > -np.inf:
        failed = not all(checks.of_run(result, prepared.rescored(), faithful=False).values())
        if (on_trial and spent) or (result.success and (failed or walks)):
            return result, False
    if spent and limit < math.inf:
        result = replace(result, termination_reason="unreachable_precision")
    return result, True
