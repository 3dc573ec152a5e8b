"""Measure the prior's mass, and draw from it, at no likelihood call.

The routes are tried from the cheapest: the transform, lines along independent axes, the same
after normal groups are integrated out, and for whatever is still coupled the adaptive loop.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nismo.adapt import planning
from nismo.adapt.archive import Archive, Population
from nismo.adapt.last_stage import by_draws
from nismo.adapt.loop import adapt
from nismo.adapt.run import Run
from nismo.core.arrays import Array
from nismo.core.errors import ModelError
from nismo.model.callable import BatchedPriorModel, CallableModel, no_prior
from nismo.model.leaves import Leaves
from nismo.model.lines import REACH
from nismo.model.prior_mass import Factors, PriorMass, by_transform, factorised
from nismo.morph.layered import Layers
from nismo.morph.symmetry import Symmetry
from nismo.morph.training import condense
from nismo.parallel.pool import Pool

SHARE_OF_ERROR = 0.35  # which costs the estimate itself a seventh more draws
SHARE_OF_TIME = 0.3
LEAST_ERROR, MOST_ERROR = 1e-3, 0.01  # to aim for
DRAWS = 1_000
HUB_REACH = 24.0  # past which a leaf's deviation is lost in the rounding of its mean
MOST_COUPLED, MOST_COUPLED_HUBS = 30, 4  # axes that the loop is given
MOST_CALLS = 600_000
ROUGHER = 2.5  # times the error that q0 is adapted for, since a prior's calls cost less than fits
RUNAWAY = 1e9  # times the size of the start, to which only an improper prior carries its draws
USABLE_ERROR = 0.1
# Mass that the loop misses would pass for a constant that was left out. Unless the prior is cut,
# a real one is seldom less than log 2.
LEAST_DEFICIT = 0.2
DIVERGES = PriorMass(math.inf, doubt="its integral grows without limit")


def surveyed(
    pool: Pool, points: Array, target: float, improper: bool
) -> tuple[PriorMass, Array | None]:
    """The mass, and draws if the model has no transform. A checkpoint keeps both."""
    error = float(np.clip(SHARE_OF_ERROR * target, LEAST_ERROR, MOST_ERROR))
    model, stored = pool.model, pool.journal.get("prior")
    if improper or model.log_prior_fn is no_prior:
        doubt = "it is improper" if improper else "it is not separate from the likelihood"
        return PriorMass(math.nan, doubt=doubt), None
    if isinstance(model, BatchedPriorModel):
        return PriorMass(0.0, model.prior_error), None
    if stored is not None and stored[0] <= error:
        return stored[1:]
    mass, draws = by_transform(model, error), None
    deadline = time.monotonic() + SHARE_OF_TIME * pool.seconds_left
    if mass is None:
        mass, draws = _Survey(error, deadline).of(model, points)
    mass = PriorMass(0.0) if mass.is_one else mass
    if time.monotonic() < deadline:
        pool.journal.put("prior", (error, mass, draws))
    return mass, draws


@dataclass(frozen=True)
class _Survey:
    error: float
    deadline: float

    def of(
        self, model: CallableModel, points: Array, hubs: bool = False, log_outside: float = 0.0
    ) -> tuple[PriorMass, Array | None]:
        factors = factorised(model, points, HUB_REACH if hubs else REACH)
        if (mass := factors.mass(model.parameter_names)).doubt:
            return mass, None
        draws, coupled = factors.sample(DRAWS, rng := np.random.default_rng(0)), factors.coupled
        if not len(coupled):
            return mass, draws
        block, log_outside = (
            _prior(model, coupled, factors.bounds, _Block(model, factors)),
            log_outside + mass.log_mass,
        )
        points = points[:, coupled][block.log_prior_far_out(points[:, coupled]) > -np.inf]
        found: tuple[PriorMass, Array | None] = (
            PriorMass(math.nan, doubt="too many of its axes are coupled"),
            None,
        )
        if not hubs and len(points) > 1 and (leaves := Leaves.find(block, points)):
            upper = _prior(block, leaves.hubs, block.bounds, leaves.log_marginal)
            found = self.of(upper, points[:, leaves.hubs], True, log_outside)
            found = found[0], None if found[1] is None else leaves.sample(found[1], rng)
        if np.isnan(found[0].log_mass) and len(coupled) <= (
            MOST_COUPLED_HUBS if hubs else MOST_COUPLED
        ):
            found = self._by_the_loop(block, draws[:, coupled], factors.is_cut, log_outside)
        if found[1] is None:
            return found
        draws[:, coupled] = found[1]
        return PriorMass(
            mass.log_mass + found[0].log_mass, math.hypot(mass.error, found[0].error)
        ), draws

    def _by_the_loop(
        self, prior: CallableModel, draws: Array, is_cut: bool, log_outside: float
    ) -> tuple[PriorMass, Array | None]:
        """Tempering starts from the ``draws``, which need only be somewhere in the prior."""
        model = CallableModel.from_log_density(
            prior.log_prior_far_out, prior.ndim, bounds=prior.bounds, batch_size=prior.batch_size
        )
        pool = Pool(model, max_calls=MOST_CALLS, max_wall_time=self.deadline - time.monotonic())
        run = Run(
            pool, Layers(model.bounds, ()), ROUGHER * self.error, 0, lambda update: None, MOST_CALLS
        )
        start = run.layers.quick(condense(draws, np.ones(len(draws)), chain=False))
        population = Population(replace(start, tail=0.2))
        archive = Archive(population=population, symmetry=Symmetry.of(model.bounds, ()))
        try:
            with np.errstate(all="ignore"):
                with pool.limited(calls=0.7 * MOST_CALLS, seconds=0.7 * pool.seconds_left):
                    archive = adapt(run, archive)
                result = by_draws(replace(run, target=self.error), archive)
        except np.linalg.LinAlgError:  # a ridge that has outgrown floating point
            return DIVERGES, None
        except ModelError:  # no draw was allowed, or there was no time for any
            return PriorMass(math.nan, doubt="its integral could not be started"), None
        assert archive.draws is not None
        assert archive.population is not None
        total, size = result.logz + log_outside, np.ptp(archive.draws.x, axis=0)
        settled = archive.population.finished and not planning.found_more_mass(archive)
        if (size > RUNAWAY * np.ptp(draws, axis=0)).any():
            return DIVERGES, None
        if not (settled and result.logzerr < USABLE_ERROR):
            # An estimate is seldom far too high, so a normalised prior could not give this.
            return DIVERGES if total > 2 else PriorMass(
                math.nan, doubt="its integral did not settle"
            ), None
        draws = result.resample_equal(run.rng, len(draws))
        if not is_cut and -LEAST_DEFICIT < total < 0:
            return PriorMass(-log_outside), draws
        return PriorMass(result.logz, result.logzerr), draws


@dataclass(frozen=True, eq=False)
class _Block:
    """The prior of the coupled axes, relative to its value at the point."""

    model: CallableModel
    factors: Factors

    def __call__(self, x: Array) -> Array:
        rows = np.tile(self.factors.point, (len(x), 1))
        rows[:, self.factors.coupled] = x
        return self.model.log_prior_far_out(rows) - self.factors.level


def _prior(
    model: CallableModel, axes: Array, bounds: Array, log_prior: Callable[[Array], Array]
) -> CallableModel:
    """A model of some of the axes, with no likelihood."""
    names = [model.parameter_names[i] for i in axes]
    return CallableModel(None, names, no_prior, log_prior, bounds=bounds[axes], batch_size=4_096)
