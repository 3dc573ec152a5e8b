"""Take a route: adapt a Morph to its hubs by the one loop, and draw whole points given them."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from nismo.adapt import last_stage, planning, verdict
from nismo.adapt.archive import Archive
from nismo.adapt.forecast import TAIL, Forecast
from nismo.adapt.loop import adapt_within_limits
from nismo.adapt.routes.choice import Routes
from nismo.adapt.routes.tuning import Route
from nismo.adapt.run import Run
from nismo.adapt.start import start
from nismo.adapt.undefined import Tolerance
from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.progress import changed
from nismo.gradients.models import Central, Exact, Smooth
from nismo.model.fit import prior_draws_wanted
from nismo.morph.layered import Layers
from nismo.morph.symmetry import Symmetry
from nismo.morph.training import Sample
from nismo.parallel.dispatch import Derive
from nismo.parallel.pool import Pool
from nismo.results import checks
from nismo.results.result import Check, NISMOResult

TESTED = 8  # draws of the hubs, at which their density must be finite


class Seeds:
    """Stands in for q0 where there are no hubs."""

    ndim = 1

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return rng.random((n, 1))

    def log_prob(self, theta: Array) -> Array:
        return np.zeros(len(theta))


def by_route(run: Run, routes: Routes, whole: Archive) -> tuple[NISMOResult, dict[str, Check]]:
    """The unchecked result, and the checks of the adaptation."""
    assert routes.chosen is not None
    assert routes.survey is not None
    searched, archive = run, whole
    if len(routes.chosen.recipe.structure.hubs):
        searched, archive = _adapted(run, routes, routes.chosen)
    route = routes.chosen
    cost, hubs = route.recipe.cost(), archive if len(route.recipe.structure.hubs) else None
    found = (verdict.of_adaptation if hubs else verdict.of_search)(searched, archive)
    forecast = hubs.rounds[-1].forecast if hubs else _before_annealing(archive)
    exact = partial(Exact, route.recipe, run.seed)
    with run.pool.section(f"draws {route.name}", exact, cost) as pool:
        result = _drawn(_within(run, pool), hubs, route.joined(forecast), route.weight_variance)
    assert isinstance(pool.model, Exact)
    copies = {"symmetries": routes.survey.phrases, "log_copies": routes.survey.log_copies}
    info = {**verdict.described(searched, archive), **copies, **result.info}
    result = _whole(replace(result, info=info), pool.model, route)
    if not whole.rounds and searched is not run:
        result = checks.left_unchecked(result, "modes within a group that the draws missed")
    if run.pool.model.periodic and run.pool.model.ndim > validate.MAX_DENSE:
        result = checks.left_unchecked(result, "symmetries of the periodic parameters")
    if not hubs:
        result = checks.left_unchecked(result, "the neck of a funnel that the draws missed")
    return result, found


def _adapted(run: Run, routes: Routes, route: Route) -> tuple[Run, Archive]:
    """The loop on the hubs alone. If their Morph proves poor, annealing may be chosen instead."""
    run.begin(stage=2_000)
    hubs, home = route.recipe.structure.hubs, route.recipe.coordinates.straightened
    prior = run.from_prior(prior_draws_wanted(run.pool.model.ndim))
    draws = Sample(home(routes.draws.x)[:, hubs], routes.draws.weights)
    smooth, enough = _marginal(run, route, draws), partial(routes.beat, by_hubs=route)
    with run.pool.section(f"hubs {route.name}", smooth, route.recipe.cost()) as pool:
        inner = _within(run, pool)
        inner.prior_draws = home(routes.coordinates.free(prior))[:, hubs]
        archive = start(inner, draws, None)
        archive = replace(archive, symmetry=Symmetry.of(pool.model.bounds, ()))
        enough(archive := adapt_within_limits(inner, archive, enough))
    return inner, archive


def _marginal(run: Run, route: Route, draws: Sample) -> Derive:
    smooth = partial(Smooth, route.recipe, run.seed)
    with run.pool.section(f"cuts {route.name}", smooth, route.recipe.cost()) as pool:
        found = pool.evaluate(draws.equal(TESTED, run.rng))
    is_cut = route.has_cuts or (found is not None and found.log_psi.min() == -np.inf)
    return partial(Central, route.recipe, run.seed) if is_cut else smooth


def _before_annealing(archive: Archive) -> Forecast:
    """A neck that a fair Morph could not follow is not counted on annealing either."""
    known = [r.forecast for r in archive.rounds[-1:] if r.forecast.variance < TAIL]
    return Forecast(np.nan, np.nan, 0, 0, np.empty(0), np.empty(0), sum(f.unreached for f in known))


def _within(run: Run, pool: Pool) -> Run:
    """A run on a section's pool, whose progress is in the user's calls."""
    report = changed(run.report, lambda now: now.counted(run.pool.total_calls, pool.cost))
    layers = Layers(pool.model.bounds, (), run.layers.expired)
    return Run(pool, layers, run.target, run.seed, report, pool.max_calls, of_hubs=True)


def _drawn(run: Run, archive: Archive | None, forecast: Forecast, known: float) -> NISMOResult:
    """The variance of Psi / Z is ``known`` to be no less, whatever the draws happen to show."""
    pool, model = run.pool, run.pool.model
    assert isinstance(model, Exact)
    run.begin(stage=3_000)
    q0 = Seeds() if archive is None else last_stage.frozen(run, archive)
    stored = validate.max_candidates(model.model.ndim)
    most = planning.MOST_DRAWS // model.cost if pool.max_calls == math.inf else math.inf
    with pool.tolerating(tolerance := Tolerance(model, archive)):
        least = max(last_stage.LEAST_DRAWS, len(pool.prepaid))
        result = last_stage.planned_draws(run, q0, forecast, least, min(most, stored), known)
    return replace(result, info={"n_undefined": tolerance.count})


def _whole(result: NISMOResult, model: Exact, route: Route) -> NISMOResult:
    """The result for the user's model. Its Morph is of the hubs alone, and is not kept."""
    assert result.nested is not None
    names, structure, plan = model.model.parameter_names, route.recipe.structure, route.recipe.plan
    dead, live = model.whole(result.nested.dead), model.whole(result.nested.live)
    info = {
        **result.info,
        "hubs": [names[hub] for hub in structure.hubs],
        "annealing_steps": plan.annealing.steps,
        "calls_per_draw": model.cost,
    }
    return replace(
        result,
        parameter_names=names,
        candidates=model.whole(result.candidates),
        nested=replace(result.nested, dead=dead, live=live),
        q0=None,
        info=info,
    )
