"""Find the routes that a model's gradient opens, and the cheapest of them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nismo.adapt import planning
from nismo.adapt.archive import Archive
from nismo.adapt.forecast import BIAS_WEIGHT
from nismo.adapt.peaks import MAX_NDIM, CutShort
from nismo.adapt.routes import tuning
from nismo.adapt.routes.probes import probing
from nismo.adapt.routes.survey import Survey, surveyed
from nismo.adapt.routes.tuning import Route
from nismo.adapt.run import Run
from nismo.adapt.scouts.search import peaks_found
from nismo.core.arrays import Array
from nismo.core.errors import ModelError
from nismo.gradients.bent import Bent
from nismo.gradients.conditional import Plan, Recipe, Regression
from nismo.gradients.ellipsoid import Ellipsoid
from nismo.gradients.interface import Coordinates
from nismo.gradients.structure import Structure
from nismo.gradients.unbounded import Unbounded
from nismo.morph.training import Sample

SHARE = 0.3  # of what is left of a limit, for each step of choosing
WIDTH_DRAWS = 8
FEW_AXES = 30  # up to which a Morph of all of them is cheap, and finds more kinds of mode
SPARSE = 10  # calls for a draw, up to which the hubs' route is tried before a Morph of all
CHEAP, USUAL_TARGET = 150_000, 0.01  # calls for an error, under which no other route is sought
CLOSE = 0.1  # a variance of the log weight
DENSE_AND_POOR = 5.0  # a variance that is not worth mending when each draw costs much
POOR = 1.0  # a variance of the hubs' own Psi / Z, from which annealing may do better
LEAST_LEFT = 0.5  # of their calls, by one more round and what it costs
WORTH_AVOIDING = 30_000  # draws of the last stage
FAR_OFF, WORTH_BENDING = 1.5, 0.7  # a variance, and the share of it that the map must leave
MOST_BENT = 400  # axes
MOST_FITTED = 2_000_000  # values of the gradient, for an ellipsoid


@dataclass(eq=False)
class Routes:
    """Each is found when it is first asked for. There are none if a limit forbids that."""

    run: Run
    coordinates: Unbounded
    draws: Sample  # in those coordinates
    automatic: bool  # such a gradient may be slow to compile, so it is left until it is needed
    known: dict[bool, Route | None] = field(default_factory=dict)
    tried: dict[Recipe, Route] = field(default_factory=dict)
    chosen: Route | None = None

    @classmethod
    def of(cls, run: Run, archive: Archive, automatic: bool) -> "Routes | None":
        """An ``automatic`` gradient that fails is done without; the user's own is refused."""
        model, tested = run.pool.model, archive.made_by("draws")
        if model.gradient_fn is None or archive.draws is None or archive.population or not tested:
            return None
        x = archive.draws.x
        coordinates = Unbounded.of(run.layers.bounds, model.periodic, x)
        draws = Sample(coordinates.free(x), archive.draws.weights)
        routes = cls(run, coordinates, draws, automatic)
        if not automatic:
            with suppress(CutShort):
                routes._check()
        return routes

    def at_once(self) -> bool:
        """Choose a route if there is no need to fit a Morph to all the axes first."""
        ndim = self.run.pool.model.ndim
        if ndim > MAX_NDIM:  # where the loop would not seek other modes either
            self.chosen = self._cheapest(math.inf)
        elif ndim > FEW_AXES and (recipe := self._by_hubs) and recipe.structure.is_hierarchy:
            route = self._tuned(True, math.inf) if recipe.cost() <= SPARSE else None
            self.chosen = route if self._is_cheap(route) else None
        return self.chosen is not None

    def beat(self, archive: Archive, by_hubs: Route | None = None) -> bool:
        """Choose a route if it would cost less than going on with the archive's Morph.

        That is of all the axes, or of the hubs of a route.
        """
        last, target = archive.rounds[-1], self.run.target
        forecast = by_hubs.joined(last.forecast) if by_hubs else last.forecast
        needed = forecast.draws_for(target / math.sqrt(planning.MARGIN))
        needed *= by_hubs.recipe.cost() if by_hubs else 1
        needed = math.inf if BIAS_WEIGHT * forecast.unreached > target else needed
        kinds = (True,) * (not by_hubs) + (False,) * _may_anneal(archive, bool(by_hubs))
        cheaper = None
        if needed > WORTH_AVOIDING and kinds and self._one_mode(archive):
            cheaper = self._cheapest(needed, kinds)
        self.chosen = cheaper or by_hubs
        hoped_for = needed * max(planning.variance_left(archive), LEAST_LEFT)
        return cheaper is not None and (bool(by_hubs) or cheaper.calls(target) < hoped_for)

    def _one_mode(self, archive: Archive) -> bool:
        """But for copies that a route would count too."""
        copied = any(component.copies for component in archive.rounds[-1].q0.components)
        counted = not copied or bool(self.survey and self.survey.phrases)
        return counted and not peaks_found(archive)

    def _cheapest(self, most: float, kinds: tuple[bool, ...] = (True, False)) -> Route | None:
        best = None
        for by_hubs in kinds:
            route = self._tuned(by_hubs, most)
            if route and (calls := route.calls(self.run.target)) < most:
                best, most = route, calls
                if self._is_cheap(route):
                    break
        return best

    def _is_cheap(self, route: Route | None) -> bool:
        if route is None or BIAS_WEIGHT * route.unreached > self.run.target / 2:
            return False
        return route.calls(max(self.run.target, USUAL_TARGET)) < CHEAP

    def _tuned(self, by_hubs: bool, most: float) -> Route | None:
        if by_hubs not in self.known:
            pool = self.run.pool
            most = min(most, pool.calls_left + sum(pool.prepaid_sections.values()))
            self.known[by_hubs] = None
            recipe = self._by_hubs  # and the survey, each under a limit of its own
            with self._limited():
                if not by_hubs and self.survey:
                    self.known[False] = self._annealed(self.survey, most)
                elif by_hubs and recipe and tuning.fewest_calls(recipe) < most:
                    first = self._measured(recipe)
                    if recipe.cost() <= SPARSE or first.variance < DENSE_AND_POOR:
                        self.known[True] = tuning.tuned(
                            self.run, first, self._shuffled, self.draws, most
                        )
        return self.known[by_hubs]

    @cached_property
    def survey(self) -> Survey | None:
        """None if a limit cut it short, since a copy could then go uncounted."""
        if self.automatic:
            try:
                self._check()
            except Exception:  # a library may not know how to differentiate a step
                return None
        with self._limited():
            return surveyed(self.run, self.coordinates, self._shuffled, self._widths)
        return None

    @cached_property
    def _by_hubs(self) -> Recipe | None:
        """The first whose Gaussian is close, or else the cheapest."""
        if not (survey := self.survey):
            return None
        y, recipe = survey.coordinates.straightened(self.draws.x), None
        for structure in survey.structures:
            start = Regression.fit(y, self.draws.weights, structure.hubs)
            recipe = Recipe(survey.coordinates, structure, start, Plan(), bool(survey.phrases))
            with self._limited():
                if structure is survey.structures[-1] or self._measured(recipe).variance < CLOSE:
                    break
        return recipe

    def _annealed(self, survey: Survey, most: float) -> Route:
        """From an ellipsoid; if that is far off, from one under a triangular map."""
        first, ndim = self._from_ellipsoid(survey, survey.coordinates), self.run.pool.model.ndim
        if first.variance > FAR_OFF and ndim <= MOST_BENT and self.draws.size > 60 + 2 * ndim:
            bent = Bent.fit(survey.coordinates, self.draws, self.run.layers.expired)
            other = self._from_ellipsoid(survey, bent)
            better = other.variance < WORTH_BENDING * first.variance
            first = other if better or bent.map_.gated.any() else first
        return tuning.tuned(self.run, first, self._shuffled, self.draws, most)

    def _from_ellipsoid(self, survey: Survey, coordinates: Coordinates) -> Route:
        ndim, copied = self.run.pool.model.ndim, bool(survey.phrases)
        size = int(np.clip(min(5 * ndim, MOST_FITTED / ndim), 200, 2_000))
        # In another order, so that these are seldom the draws that it is tried on.
        y = coordinates.straightened(self.draws.equal(size, self._rng(1)))
        with probing(self.run.pool, type(coordinates).__name__, coordinates, 1 + copied) as probes:
            start = Ellipsoid.fit(y, probes.gradient(y))
        recipe = Recipe(coordinates, Structure.none(ndim), start, Plan(newton_steps=0), copied)
        return self._measured(recipe)

    def _measured(self, recipe: Recipe) -> Route:
        if recipe not in self.tried:
            draws = recipe.coordinates.straightened(self._shuffled[: tuning.TRIED])
            self.tried[recipe] = tuning.Tests(self.run, draws).of(recipe)
        return self.tried[recipe]

    def _check(self) -> None:
        with probing(self.run.pool, "check", self.coordinates) as probes:
            # At one draw the gradient may merely be undefined.
            wrong = probes.wrong_axis(self._shuffled[-1], self._widths) and probes.wrong_axis(
                self._shuffled[0], self._widths
            )
        if wrong is not None:
            axis, given, measured = wrong
            model, y = self.run.pool.model, self._shuffled[:1]
            given, measured = (self.coordinates.own_slope(y[0], axis, v) for v in (given, measured))
            raise ModelError(
                f"gradient_fn gives {given:.6g} for {model.parameter_names[axis]!r}, where finite "
                f"differences give {measured:.6g}. It must be the gradient of the log prior plus "
                "the log likelihood."
            )

    @cached_property
    def _widths(self) -> Array:
        """Each axis's deviation given all the others, as the size of the gradient implies."""
        with probing(self.run.pool, "widths", self.coordinates) as probes:
            slopes = probes.gradient(self._shuffled[:WIDTH_DRAWS])
        return 1 / np.maximum(np.abs(slopes).mean(axis=0), 0.5 / np.ptp(self._shuffled, axis=0))

    @cached_property
    def _shuffled(self) -> Array:
        return self.draws.equal(tuning.CONFIRMED, self._rng())

    def _rng(self, stream: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.run.seed, 4_000 + stream])

    @contextmanager
    def _limited(self) -> Iterator[None]:
        pool = self.run.pool
        with suppress(CutShort), pool.limited(SHARE * pool.calls_left, SHARE * pool.seconds_left):
            yield


def _may_anneal(archive: Archive, of_hubs: bool) -> bool:
    """Rounds follow a neck better than annealing does, so they keep one while they gain."""
    last = archive.rounds[-1]
    if of_hubs:
        return last.q0.ndim > FEW_AXES and last.forecast.variance > POOR
    has_neck = last.q0.heaviest.has_gate and last.q0.ndim <= planning.MOST_MENDED
    return not has_neck or planning.has_stalled(archive)
