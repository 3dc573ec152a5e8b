"""Choose how much to spend on a draw, by the scatter of its weight at posterior draws."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nismo.adapt.forecast import TAIL, Forecast
from nismo.adapt.peaks import CutShort
from nismo.adapt.planning import MARGIN, MOST_DRAWS
from nismo.adapt.run import Run
from nismo.core import storage
from nismo.core.arrays import Array
from nismo.gradients.annealing import Annealing
from nismo.gradients.conditional import Plan, Recipe
from nismo.gradients.models import Trial
from nismo.gradients.structure import evaluations

TRIED, CONFIRMED = 32, 128  # draws
NODES = (0, 3, 4, 5, 7, 9, 13, 19, 27)
MOST_NEWTON_STEPS, FIRST_STEPS = 4, 6
WORTH_TRYING = 0.85  # the share of the cost that a change must be able to bring it under
HUB_VARIANCE = 0.01  # for each hub, about what a Morph leaves
FEWEST_DRAWS = 750


@dataclass(frozen=True, eq=False)
class Route:
    recipe: Recipe
    variance: float  # of the log of a weight, given the hubs
    tail: Array  # the weights of posterior draws that new draws seldom come near, over their mean
    n_tried: int

    @property
    def name(self) -> str:
        return storage.digest((self.recipe.structure.hubs, repr(self.recipe.plan)))[:16]

    def joined(self, hubs: Forecast) -> Forecast:
        """The hubs' forecast, with the weight's own scatter."""
        bulk = (1 + hubs.bulk_variance) * math.exp(min(self.variance, 100)) - 1
        masses = np.append(hubs.tail_mass, np.full(len(self.tail), 1 / self.n_tried))
        order = np.argsort(-(ratios := np.append(hubs.tail_ratio, self.tail)))
        return replace(hubs, bulk_variance=bulk, tail_mass=masses[order], tail_ratio=ratios[order])

    def calls(self, target: float) -> float:
        """About how many it takes to reach an error."""
        n_hubs, none = len(self.recipe.structure.hubs), np.empty(0)
        forecast = self.joined(Forecast(0, 0, 0, HUB_VARIANCE * n_hubs, none, none))
        fixed = evaluations(n_hubs) if n_hubs else FEWEST_DRAWS
        return self.recipe.cost() * (fixed + forecast.draws_for(target / math.sqrt(MARGIN)))

    def rank(self, target: float) -> float:
        """The log of the calls, which goes on rising where they are past counting."""
        return math.log(self.calls(target)) + max(self.variance - 100, 0)


def fewest_calls(recipe: Recipe) -> float:
    return Route(recipe, 0.0, np.empty(0), 1).calls(1.0)


def tuned(run: Run, recipe: Recipe, draws: Array, most: float) -> Route:
    """Spend more on a draw for as long as that lowers the whole cost, and stays under ``most``."""
    best = _measured(run, recipe, draws[:TRIED])
    try:
        for size in TRIED, CONFIRMED:
            if size == CONFIRMED and best.calls(run.target) > most:
                break
            before, best = best, _measured(run, best.recipe, draws[:size], best)
            if size == TRIED or best.rank(run.target) > before.rank(run.target) + math.log(2):
                while (better := _improved(run, best, draws[:size], most)) is not best:
                    best = better
    except CutShort:
        pass
    return best


def _improved(run: Run, route: Route, draws: Array, most: float) -> Route:
    """The first change that lowers the cost, or else the route as it is."""
    rank, options = route.rank(run.target), []
    for plan, hoped_for in _changes(route.recipe):
        hope = Route(replace(route.recipe, plan=plan), hoped_for * route.variance, np.empty(0), 1)
        affordable = fewest_calls(hope.recipe) < min(most, MOST_DRAWS)
        if affordable and hope.rank(run.target) < rank + math.log(WORTH_TRYING):
            options.append(_measured(run, hope.recipe, draws))
            if options[-1].variance < 0.6 * route.variance and options[-1].rank(run.target) < rank:
                break
    return min([route, *options], key=lambda option: option.rank(run.target))


def _changes(recipe: Recipe) -> Iterator[tuple[Plan, float]]:
    """Plans that spend more, each with the least share of the variance that it could leave."""
    plan, structure = recipe.plan, recipe.structure
    if len(structure.singles):
        for n_nodes in NODES[NODES.index(plan.n_nodes) + 1 :][:2]:
            yield replace(plan, n_nodes=n_nodes), 0.0
    if 0 < plan.newton_steps < MOST_NEWTON_STEPS:
        yield replace(plan, newton_steps=plan.newton_steps + 1), 0.1
    if len(structure.coupled):
        steps, angle = plan.annealing.steps, plan.annealing.angle
        yield replace(plan, annealing=Annealing(2 * steps or FIRST_STEPS, angle)), 0.3 * bool(steps)
        if steps:
            yield replace(plan, annealing=Annealing(2 * steps, angle / 2)), 0.2


def _measured(run: Run, recipe: Recipe, draws: Array, known: Route | None = None) -> Route:
    """A path back from a draw has the weight that a new draw would have if it ended there."""
    if known is not None and known.n_tried == len(draws):
        return known
    route = Route(recipe, 0.0, np.empty(0), len(draws))
    name, cost = f"{len(draws)} trials {route.name}", recipe.cost(Trial.PATHS)
    with run.pool.section(name, partial(Trial, recipe, run.seed), cost) as pool:
        if (found := pool.evaluate(draws)) is None or len(found) < len(draws):
            raise CutShort
    weights = np.clip(np.nan_to_num(np.asarray(found.blobs), nan=-np.inf), -1e100, 1e100)
    variances = weights.var(axis=1, ddof=1)
    # A few paths that fail cost only their share, and a few large weights are counted apart.
    variance = float(np.minimum(variances, 2 + 6 * np.median(variances)).mean())
    excess = weights[:, 0] - weights[:, 1:].max(axis=1)
    tail = excess[excess > math.log(TAIL) + variance + 2 * math.sqrt(variance)]
    print(recipe.plan, len(draws), variance, tail)
    return replace(route, variance=variance, tail=np.exp(np.minimum(tail, 50)))
