"""The stages of `evidence`: fit, search, improve, freeze, sample, check."""

import math
from concurrent.futures import Executor
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from nismo import checks, storage, validate
from nismo.candidates import Candidates
from nismo.draws import read_draws
from nismo.driver import cube
from nismo.driver.preparation import Prepared, prepare_q0, revise_q0
from nismo.errors import InputError
from nismo.model import CallableModel
from nismo.morph.layered import Layers
from nismo.morph.training import Sample, prepare
from nismo.parallel.pool import Pool, check_workers
from nismo.parallel.session import open_pool
from nismo.prior_mass import find_edges
from nismo.progress import ProgressOption, Reporter, reporter
from nismo.result import NISMOResult
from nismo.sampler import NISMOSampler
from nismo.stopping import LogZError, StoppingPolicy

MIN_CALLS = 50
N_LIVE = 200
POSTERIOR_DRAWS = 2_000
ATTEMPTS = 3  # at the last stage
PATIENCE = 100_000  # calls that a poor q0 is given before it is revised
FINAL_CALLS = 2_000_000  # the last stage's limit when the user sets none
HOPELESS_CALLS = 200_000  # and its limit when the target is out of reach of that


def evidence(
    model: Any,
    draws: Any = None,
    weights: Any = None,
    *,
    logzerr: float = 0.01,
    max_likelihood_calls: int | None = None,
    max_wall_time: float | None = None,
    rng: validate.Seed = None,
    n_workers: int = 1,
    executor: Executor | None = None,
    checkpoint: storage.PathLike | None = None,
    progress: ProgressOption = False,
) -> NISMOResult:
    """The evidence of a model, from its posterior draws or from its prior.

    It fits a Morph, improves it with pilot calls where that pays, freezes it, and samples until
    the error reaches ``logzerr``. Only calls made after the freeze enter the estimate.

    Parameters
    ----------
    model
        A ``CallableModel``, a JAX target or a NumPyro model.
    draws
        Posterior draws: an array, a dict, a DataFrame, or another package's result. They need
        only be roughly right. None explores from the model's ``prior_transform``.
    weights
        One weight a draw.
    logzerr
        The standard error of log Z to reach.
    max_likelihood_calls
        A hard limit on all calls, pilots and checks included. Without it the last stage ends
        after two million, or sooner if ``logzerr`` is plainly out of reach.
    max_wall_time
        A limit in seconds; the stages before the last take at most half.
    rng
        A seed or a NumPy generator.
    n_workers, executor, checkpoint
        As in ``NISMOSampler``.
    progress
        True for a bar, or a function that takes a ``Progress`` record.
    """
    if not isinstance(model, CallableModel):
        model, draws = _from_jax(model, draws)
    target, n_workers = validate.positive("logzerr", logzerr), check_workers(n_workers, executor)
    if max_likelihood_calls is not None:
        validate.integer("max_likelihood_calls", max_likelihood_calls, low=MIN_CALLS)
    working, sample, layers = _take_in(model, draws, weights)
    opening = open_pool(
        working,
        rng,
        {"draws": None if sample is None else (sample.x, sample.weights.astype("f4"))},
        checkpoint=checkpoint,
        n_workers=n_workers,
        executor=executor,
        max_calls=max_likelihood_calls,
        max_wall_time=max_wall_time,
    )
    with reporter(progress) as report, opening as (pool, generator):
        first_state = generator.bit_generator.state
        # Each stage has its own stream, so that a resumed run may skip the earlier ones.
        streams = [np.random.default_rng(s) for s in generator.integers(2**62, size=2 * ATTEMPTS)]
        prepared = _frozen(pool, sample, layers, target, streams[0], report)
        earlier = []
        while True:
            stage = 2 * prepared.revision + 1
            result, settled = _sample(pool, prepared, target, streams[stage], report)
            if settled:
                break
            earlier.append((result, prepared))
            with pool.limited(seconds=pool.seconds_left / 2):
                rng = streams[stage + 1]
                prepared = revise_q0(pool, prepared, result, layers, target, rng, report)
            _keep(pool, prepared)
        if earlier and pool.out_of_time and result.logzerr > earlier[-1][0].logzerr:
            ending = {"success": False, "termination_reason": "max_wall_time"}
            result = replace(earlier[-1][0], n_likelihood_calls=pool.n_calls, **ending)
            prepared = earlier[-1][1]

    given = {
        "logzerr": target,
        "max_likelihood_calls": max_likelihood_calls,
        "n_workers": n_workers,
    }
    metadata = {
        **result.metadata,
        "sampler": "evidence",
        "settings": {**result.metadata["settings"], **given, "max_wall_time": max_wall_time},
        "initial_rng_state": first_state,
    }
    info = {**prepared.info, "calls_before_freeze": prepared.n_calls}
    result = replace(result, metadata=metadata, info=info, checks=prepared.checks)
    result = checks.apply(result, working, _rescored(prepared), prepared.faithful)
    return result if working is model else cube.to_parameters(result, model)


def _from_jax(model: Any, draws: Any) -> tuple[CallableModel, Any]:
    if not any(hasattr(x, name) for x in (model, draws) for name in ("log_likelihood", "sampler")):
        raise InputError(f"model must be a nismo.CallableModel, not {type(model).__name__}.")
    return import_module("nismo.jax").convert(model, draws)


def _take_in(
    model: CallableModel, draws: Any, weights: Any
) -> tuple[CallableModel, Sample | None, Layers]:
    """The model to work with, the checked draws, and the support of q0."""
    if draws is None:
        if model.prior_transform is None or weights is not None:
            raise InputError(
                "Give posterior draws, or give the model a prior_transform and no weights."
            )
        model = model if model.log_prior_fn is not None else cube.cube_model(model)
        points, sample = cube.prior_points(model, 500), None
    else:
        sample = prepare(
            read_draws(draws, model.parameter_names, weights), model.bounds, model.periodic
        )
        points = sample.x[:: -(-len(sample) // 500)]
    inside = model.log_prior(points) > -np.inf
    # A rounded draw may land on an open edge of the prior; more than that is a mistake.
    if inside.sum() < 2 or (sample is not None and inside.mean() < 0.995):
        source = "draws" if sample else "draws of prior_transform"
        raise InputError(
            f"{1 - inside.mean():.0%} of the {source} are outside the prior, such as "
            f"{validate.describe(points[~inside][0], model.parameter_names)}. Check the prior, "
            "and the order of the columns."
        )
    bounds = find_edges(model, points[inside][:8])
    seen = points[inside] if sample is None else sample.x
    crossed = np.column_stack([seen.min(axis=0) < bounds[:, 0], seen.max(axis=0) > bounds[:, 1]])
    return model, sample, Layers(np.where(crossed, model.bounds, bounds), model.periodic)


def _frozen(
    pool: Pool,
    sample: Sample | None,
    layers: Layers,
    target: float,
    rng: np.random.Generator,
    report: Reporter,
) -> Prepared:
    """The prepared q0; a checkpoint that has one keeps it, whatever the new target."""
    prepared = pool.journal.get("prepared")
    if prepared is None or prepared.n_calls >= pool.max_calls:
        with pool.limited(seconds=pool.seconds_left / 2):
            prepared = prepare_q0(pool, sample, layers, target, rng, report)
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
    walks, expected = prepared.scheme != "sobol_morph", max(prepared.variance, 1e-6) / target**2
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
    least = min(0.4 * expected, PATIENCE) * (not walks)
    if "explored" in prepared.checks:  # a user with no draws wants a posterior too
        least = max(least, POSTERIOR_DRAWS)
    # With independent draws, iteration i comes after about n_live * exp(i / n_live) of them.
    iterations = int(N_LIVE * math.log(max(min(least, pool.calls_left / 2) / N_LIVE, 1)))
    policy = StoppingPolicy([LogZError(target)], min_iterations=iterations)
    sampler = NISMOSampler(pool.model, prepared.q0, n_live=N_LIVE, proposal_scheme=prepared.scheme)
    with pool.limited(calls=patience if on_trial else limit):
        # The checkpoint files each batch under its stage, which must therefore name the q0.
        key = storage.digest(prepared.q0.density)[:16]
        result = sampler.run_in(pool, rng, policy, report, key)
    spent = result.termination_reason == "max_likelihood_calls"
    time_left = pool.seconds_left > 0 and pool.calls_left > result.n_likelihood_calls
    if revisable and time_left and result.logz > -np.inf:
        failed = not all(checks.of_run(result, _rescored(prepared), faithful=False).values())
        if (on_trial and spent) or (result.success and (failed or walks)):
            return result, False
    if spent and limit < math.inf:
        result = replace(result, termination_reason="unreachable_precision")
    return result, True


def _rescored(prepared: Prepared) -> Candidates | None:
    """The evaluated held-out draws, with Psi under the final q0."""
    if (held := prepared.held_out) is None:
        return None
    log_q0 = prepared.q0.log_prob(held.points)
    return replace(held, log_q0=log_q0, log_psi=held.log_posterior - np.maximum(log_q0, -1e300))
