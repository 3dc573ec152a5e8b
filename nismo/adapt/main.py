"""`evidence` for a ``CallableModel``: take in the draws, adapt q0, sample, and check."""

import math
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from nismo.adapt import cube, double_prior, verdict
from nismo.adapt.last_stage import sample_once
from nismo.adapt.loop import adapt_within_limits
from nismo.adapt.prior import surveyed
from nismo.adapt.routes.choice import Routes
from nismo.adapt.routes.sampling import by_route
from nismo.adapt.run import Run
from nismo.adapt.start import start
from nismo.adapt.undefined import Tolerance
from nismo.core import storage, validate
from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.core.progress import ProgressOption, lowered, reporter
from nismo.model.callable import CallableModel, no_prior
from nismo.model.draws import read_draws
from nismo.model.edges import find_edges
from nismo.model.fit import Fit
from nismo.morph.layered import Layers
from nismo.morph.training import Sample, prepare, refuse_too_many
from nismo.parallel.pool import Pool, check_workers
from nismo.parallel.session import open_pool
from nismo.results import checks
from nismo.results.coordinates import in_parameters
from nismo.results.normalising import error_left, normalised
from nismo.results.result import Check, NISMOResult

MIN_CALLS = 50
PILOT_TIME = 0.15  # the share of a time limit that fits leave for pilots


def estimate(
    fit: Fit,
    *,
    logzerr: float,
    max_likelihood_calls: int | None,
    max_wall_time: float | None,
    rng: validate.Seed,
    n_workers: int,
    executor: Executor | None,
    checkpoint: storage.PathLike | None,
    progress: ProgressOption,
    improper_prior: bool,
) -> NISMOResult:
    target, n_workers = validate.positive("logzerr", logzerr), check_workers(n_workers, executor)
    if max_likelihood_calls is not None:
        validate.integer("max_likelihood_calls", max_likelihood_calls, low=MIN_CALLS)
    improper = validate.flag("improper_prior", improper_prior)
    working, sample, points, layers = _take_in(fit.model, fit.draws, fit.weights)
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
        spare = PILOT_TIME * (max_wall_time or 0)
        layers = replace(layers, expired=lambda: pool.seconds_left < spare)
        mass, prior_draws = surveyed(pool, points, target, improper, fit.prior)
        seed, error = int(generator.integers(2**62)), error_left(target, mass)
        report = lowered(report, mass.log_mass)
        run = Run(pool, layers, error, seed, report, pool.max_calls, prior_draws)
        result, found = _adapt_and_sample(run, sample, fit)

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
    result = checks.attach(replace(result, metadata=metadata), found)
    result = normalised(checks.apply(result, working, None), mass, improper, target)
    if fit.remarks:
        result = replace(result, info={**result.info, "remarks": fit.remarks})
    shown = fit.parameters if working is fit.model else cube.parameters(fit.model)
    return in_parameters(result, shown) if shown else result


def _adapt_and_sample(
    run: Run, draws: Sample | None, fit: Fit
) -> tuple[NISMOResult, dict[str, Check]]:
    """The result, and the checks that only the archive can make."""
    pool, model, archive = run.pool, run.pool.model, start(run, draws, fit.stored)
    routes = Routes.of(run, archive, fit.automatic_gradient)
    if not (routes and routes.at_once()):
        _refuse_large(pool)
        enough = routes.beat if routes else lambda archive: False
        archive = adapt_within_limits(run, archive, enough, draws is not None)
        enough(archive)
    if routes and routes.chosen:
        result, found = by_route(run, routes, archive)
    else:
        found = verdict.of_adaptation(run, archive)
        with pool.tolerating(tolerance := Tolerance(model, archive, archive.n_undefined)):
            result = sample_once(run, archive)
        info = {**verdict.described(run, archive), "n_undefined": tolerance.count}
        result = replace(result, info=info)
    before = pool.total_calls - int(result.candidates.n_calls.sum())
    info = {**result.info, "calls_before_freeze": before}
    result = replace(result, n_likelihood_calls=pool.total_calls, info=info)
    tested = archive.made_by("draws")
    sound = all(found.values()) and result.logz > -np.inf
    if sound and draws and tested and model.log_prior_fn is not no_prior:
        vetted = draws if archive.population else archive.draws or draws
        if (once := double_prior.check(model, vetted, tested[0].points, result)) is None:
            return checks.left_unchecked(result, double_prior.UNSEEN), found
        found["prior_counted_once"] = once
    return result, found


def _refuse_large(pool: Pool) -> None:
    """A model that has found no route, and is too large for a Morph of all its axes."""
    ndim, limited = pool.model.ndim, min(pool.max_calls, pool.deadline) < math.inf
    if limited and ndim > validate.MAX_DENSE:
        raise InputError(
            f"The limit on calls or time left too little to use the gradient, which {ndim:,} "
            "parameters need. Raise it; a checkpoint keeps the work so far."
        )
    refuse_too_many(ndim)


def _take_in(
    model: CallableModel, draws: Any, weights: Any
) -> tuple[CallableModel, Sample | None, Array, Layers]:
    """The model to work with, the checked draws, a few points in the prior, and q0's support."""
    if draws is None:
        if model.prior_transform is None or weights is not None:
            raise InputError(
                "Give posterior draws, or give the model a prior_transform and no weights."
            )
        refuse_too_many(model.ndim)
        model = cube.CubeModel(model) if cube.needs_cube(model) else model
        points, sample = cube.prior_points(model, 500), None
    else:
        if model.gradient_fn is None:
            refuse_too_many(model.ndim)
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
    few = points[inside][:: -(-inside.sum() // 16)]
    # The search for edges grows as the square of the dimension, and a missed one biases nothing.
    bounds = find_edges(model, few[:8]) if model.ndim <= validate.MAX_DENSE else model.bounds
    seen = points[inside] if sample is None else sample.x
    crossed = np.column_stack([seen.min(axis=0) < bounds[:, 0], seen.max(axis=0) > bounds[:, 1]])
    return model, sample, few, Layers(np.where(crossed, model.bounds, bounds), model.periodic)
