"""`evidence`: take in the model and draws, run the stages, and check the result."""

from concurrent.futures import Executor
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from nismo import checks, storage, validate
from nismo.draws import read_draws
from nismo.driver import cube
from nismo.driver.stages import run_stages
from nismo.errors import InputError
from nismo.model import CallableModel
from nismo.morph.layered import Layers
from nismo.morph.training import Sample, prepare
from nismo.parallel.pool import check_workers
from nismo.parallel.session import open_pool
from nismo.prior_mass import find_edges
from nismo.progress import ProgressOption, reporter
from nismo.result import NISMOResult

MIN_CALLS = 50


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
        result, prepared = run_stages(pool, sample, layers, target, generator, report)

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
    result = checks.apply(result, working, prepared.rescored(), prepared.faithful)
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
        model = cube.CubeModel(model) if cube.needs_cube(model) else model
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
            f"{model.describe(points[~inside][0])}. Check the prior, "
            "and the order of the columns."
        )
    bounds = find_edges(model, points[inside][:8])
    seen = points[inside] if sample is None else sample.x
    crossed = np.column_stack([seen.min(axis=0) < bounds[:, 0], seen.max(axis=0) > bounds[:, 1]])
    return model, sample, Layers(np.where(crossed, model.bounds, bounds), model.periodic)
