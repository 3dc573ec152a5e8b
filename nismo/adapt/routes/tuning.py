"""Choose how much to spend on a draw, by the scatter of its weight at posterior draws."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nismo.adapt.forecast import LARGEST_RATIO, TAIL, Forecast
from nismo.adapt.peaks import CutShort
from nismo.adapt.planning import MARGIN, MOST_DRAWS
from nismo.adapt.run import Run
from nismo.core import storage
from nismo.core.arrays import Array
from nismo.gradients.annealing import Annealing
from nismo.gradients.bent import Bent
from nismo.gradients.conditional import Plan, Recipe
from nismo.gradients.ellipsoid import Ellipsoid
from nismo.gradients.models import Moves, Trial
from nismo.gradients.structure import evaluations
from nismo.morph.training import Sample
from nismo.parallel.dispatch import Derive

TRIED, CONFIRMED = 32, 128  # draws
NODES = (0, 3, 4, 5, 7, 9, 13, 19, 27)
MOST_NEWTON_STEPS, FIRST_STEPS = 4, 7
WORTH_TRYING = 0.85  # the share of the cost that a change must be able to bring it under
TRIAL_SHARE = 0.05  # of the most calls, for one trial
HUB_VARIANCE = 0.01  # for each hub, about what a Morph leaves
SETTLING_TURNS = 3  # in which a draw diffuses several deviations
MOST_OUTLIERS = 40
FEWEST_DRAWS = 750  # of a last stage
HEAVY_TAIL = 4.0  # times the variance that a log-normal weight would have
LARGEST_TAIL = 300.0  # a weight that counts, so that one draw does not decide among plans


@dataclass(frozen=True, eq=False)
class Route:
    recipe: Recipe
    variance: float  # of the log of a weight, given the hubs
    # The weights of posterior draws that new draws seldom come near, and their shares of the mass.
    tail: Array = field(default_factory=lambda: np.empty(0))
    tail_mass: Array = field(default_factory=lambda: np.empty(0))
    has_cuts: bool = False  # whether some new draws had no density

    @property
    def name(self) -> str:
        recipe, kind = self.recipe, type(self.recipe.coordinates).__name__
        return storage.digest((recipe.structure.hubs, repr(recipe.plan), kind))[:16]

    @property
    def weight_variance(self) -> float:
        """Of a weight over its mean, if that is log-normal."""
        return math.expm1(min(self.variance, 500))

    @property
    def planned_variance(self) -> float:
        """The same, with room for the heavy tail that blocks have until they are well annealed."""
        recipe = self.recipe
        bare = len(recipe.structure.coupled) and recipe.plan.annealing.steps <= FIRST_STEPS
        return self.weight_variance * (HEAVY_TAIL if bare else 1)

    @property
    def unreached(self) -> float:
        """The share of the posterior that no last stage would meet."""
        return float(self.tail_mass @ (self.tail > LARGEST_RATIO))

    def joined(self, hubs: Forecast) -> Forecast:
        """The hubs' forecast, with the weight's own scatter."""
        bulk = (1 + hubs.bulk_variance) * (1 + min(self.planned_variance, 1e30)) - 1
        masses = np.append(hubs.tail_mass, self.tail_mass)
        order = np.argsort(-(ratios := np.append(hubs.tail_ratio, self.tail)))
        return replace(hubs, bulk_variance=bulk, tail_mass=masses[order], tail_ratio=ratios[order])

    def calls(self, target: float) -> float:
        """About how many it takes to reach an error. Few draws cannot say how large a tail is."""
        n_hubs = len(self.recipe.structure.hubs)
        tail = np.minimum(self.tail, LARGEST_TAIL) @ self.tail_mass
        variance = (1 + HUB_VARIANCE * n_hubs) * (1 + self.planned_variance) - 1 + tail
        fixed = evaluations(n_hubs) if n_hubs else FEWEST_DRAWS
        return self.recipe.cost() * (fixed + MARGIN * variance / target**2)

    def rank(self, target: float) -> float:
        """The log of the calls, which goes on rising where they are past counting."""
        return math.log(self.calls(target)) + max(self.variance - 500, 0)


def fewest_calls(recipe: Recipe) -> float:
    return Route(recipe, 0.0).calls(1.0)


@dataclass(eq=False)
class Tests:
    """Posterior draws in a recipe's coordinates. The last few may be picked, each with its mass."""

    run: Run
    draws: Array
    picked: Array = field(default_factory=lambda: np.empty(0))
    known: dict[str, Route] = field(default_factory=dict)

    def of(self, recipe: Recipe) -> Route:
        if (name := Route(recipe, 0.0).name) not in self.known:
            self.known[name] = measured(self.run, recipe, self.draws, self.picked)
        return self.known[name]


def tuned(run: Run, best: Route, draws: Array, every: Sample, most: float) -> Route:
    """Spend more on a draw for as long as that lowers the whole cost, and stays under ``most``."""
    draws = best.recipe.coordinates.straightened(draws)
    few = Tests(run, draws[:TRIED])
    with suppress(CutShort):
        while (better := _improved(best, few, most)) is not best:
            best = better
        if best.calls(run.target) < 2 * most:
            # Rare failures need more draws to show, and may call for more.
            if isinstance(best.recipe.coordinates, Bent):
                draws = _settled(run, best, draws)
            far, mass = _outliers(best.recipe, every)
            many = Tests(run, np.vstack([draws, far]), mass)
            hoped, best = best.rank(run.target), many.of(best.recipe)
            while best.rank(run.target) > hoped + math.log(2):
                if (better := _improved(best, many, most)) is best:
                    break
                best = better
    return best


def _outliers(recipe: Recipe, draws: Sample) -> tuple[Array, Array]:
    """The draws that lie furthest out on some axis, as those of a minor mode do; and their mass."""
    y = recipe.coordinates.straightened(draws.x)
    if isinstance(start := recipe.start, Ellipsoid):
        offsets = start.inward(y)
    else:
        latent = recipe.structure.latent
        offsets = (y - start.intercept - y[:, recipe.structure.hubs] @ start.slopes)[:, latent]
        offsets /= np.abs(offsets).mean(axis=0)
    rows = np.argsort(-np.abs(offsets).max(axis=1))[: min(len(y) // 100, MOST_OUTLIERS)]
    return y[rows], draws.weights[rows] / draws.size


def _improved(route: Route, tests: Tests, most: float) -> Route:
    """The first change that plainly helps, or else the cheapest of them and the route as it is."""
    best, most, target = route, min(most, MOST_DRAWS), tests.run.target
    for plan, share in _changes(route.recipe):
        hope = Route(replace(route.recipe, plan=plan), share * route.variance)
        trial_cost = len(tests.draws) * hope.recipe.cost(Trial.PATHS)
        affordable = fewest_calls(hope.recipe) < most and trial_cost < TRIAL_SHARE * most
        if affordable and hope.rank(target) < best.rank(target) + math.log(WORTH_TRYING):
            tried = tests.of(hope.recipe)
            best = min(best, tried, key=lambda option: option.rank(target))
            if best is tried and tried.variance < 0.6 * route.variance:
                break
    return best


def _changes(recipe: Recipe) -> Iterator[tuple[Plan, float]]:
    """Plans that spend more, each with the least share of the variance that it could leave."""
    plan, structure = recipe.plan, recipe.structure
    if len(structure.singles):
        for n_nodes in NODES[NODES.index(plan.n_nodes) + 1 :][:3]:
            yield replace(plan, n_nodes=n_nodes), 0.0
    if len(structure.coupled):
        steps, turns = plan.annealing.steps, plan.annealing.turns
        if steps > FIRST_STEPS * turns:
            yield replace(plan, annealing=Annealing(2 * steps, 2 * turns)), 0.4
        # Steps that are far too long are all refused, and so are those of half the length.
        for finer in (2 * steps or FIRST_STEPS) * 2 ** np.arange(5):
            yield replace(plan, annealing=Annealing(int(finer), turns)), min(steps / 35, 0.4)
    if 0 < plan.newton_steps < MOST_NEWTON_STEPS:
        yield replace(plan, newton_steps=plan.newton_steps + 1), 0.3


def _settled(run: Run, route: Route, draws: Array) -> Array:
    """The draws, moved where funnels are straight, so that they enter necks that a chain missed."""
    annealing = route.recipe.plan.annealing
    steps = SETTLING_TURNS * max(annealing.steps // annealing.turns, 2 * FIRST_STEPS)
    recipe = replace(route.recipe, plan=Plan(0, 0, Annealing(steps, SETTLING_TURNS)))
    return _blobs(
        run, f"moves {route.name}", partial(Moves, recipe, run.seed), recipe.cost(), draws
    )


def _blobs(run: Run, name: str, derive: Derive, cost: int, draws: Array) -> Array:
    with run.pool.section(name, derive, cost) as pool:
        if (found := pool.evaluate(draws)) is None or len(found) < len(draws):
            raise CutShort
    return np.asarray(found.blobs)


def measured(run: Run, recipe: Recipe, draws: Array, picked: Array) -> Route:
    """A path back from a draw has the weight that a new draw would have if it ended there."""
    name, trial = f"{len(draws)} trials {Route(recipe, 0.0).name}", partial(Trial, recipe, run.seed)
    found = _blobs(run, name, trial, recipe.cost(Trial.PATHS), draws)
    weights, n = np.fmax(found, -1e100).clip(max=1e100), len(draws) - len(picked)
    # A new draw that falls past a hard edge costs only its share.
    cut = ~(found[:, 1:] > -np.inf)
    weights[:, 1:] = np.where(cut, weights[:, :1], weights[:, 1:])
    variances = weights[:n].var(axis=1, ddof=1)
    # A few paths that fail cost only their share, and a few large weights are counted apart.
    spread = float(np.minimum(variances, 2 + 6 * np.median(variances)).mean())
    # The backward weight is higher than the others by the variance itself.
    variance = math.sqrt(2.25 + 3 * spread) - 1.5 - math.log(max(1 - cut[:n].mean(), 1e-9))
    excess = weights[:, 0] - weights[:, 1:].max(axis=1)
    large = excess > math.log(TAIL) + variance + 3 * math.sqrt(variance)
    tail, mass = np.exp(np.minimum(excess, 50)), np.append(np.full(n, 1 / n), picked)
    return Route(recipe, variance, tail[large], mass[large], bool(cut.any()))
