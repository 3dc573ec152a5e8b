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
from nismo.adapt.archive import Archive, Batch, Population
from nismo.adapt.last_stage import by_draws
from nismo.adapt.loop import adapt
from nismo.adapt.run import Run
from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.core.errors import ModelError
from nismo.core.progress import silent
from nismo.model.callable import BatchedPriorModel, CallableModel, no_prior
from nismo.model.factors import Factors, factorised
from nismo.model.fit import DeclaredPrior
from nismo.model.leaves import Leaves
from nismo.model.lines import REACH
from nismo.model.prior_mass import PriorMass, by_transform
from nismo.morph.layered import Layers
from nismo.morph.symmetry import Symmetry
from nismo.morph.training import condense
from nismo.parallel.pool import Pool
from nismo.results.result import NISMOResult

SHARE_OF_ERROR = 0.35  # which costs the estimate itself a seventh more draws
SHARE_OF_TIME = 0.3
LEAST_ERROR, MOST_ERROR = 1e-3, 0.01  # to aim for
DRAWS = 1_000
HUB_REACH = 24.0  # past which a leaf's deviation is lost in the rounding of its mean
MOST_COUPLED, MOST_COUPLED_HUBS = 30, 4  # axes that the loop is given
MOST_CALLS = 600_000
ROUGHER = 4.0  # times the error that q0 is adapted for, since a prior's calls cost less than fits
MOST_DRAWS = 200_000
HIGH, APART = 5.0, 12.0  # nats: below a typical draw, and of Psi / Z
USABLE_ERROR = 0.1
# Mass that the loop misses would pass for a constant that was left out. Unless the prior is cut,
# a real one is seldom less than log 2.
LEAST_DEFICIT = 0.2
SIGNIFICANT = 4.0  # errors, from which a smaller one is reported
DIVERGES = PriorMass(math.inf, doubt="its integral grows without limit")
UNKNOWN = PriorMass(math.nan, doubt="too many of its axes are coupled"), None
Found = tuple[PriorMass, Array | None]  # and draws, if the mass is finite


def surveyed(
    pool: Pool, points: Array, target: float, improper: bool, declared: DeclaredPrior | None = None
) -> Found:
    """The mass, and draws if the model has no transform. A checkpoint keeps both."""
    error = float(np.clip(SHARE_OF_ERROR * target, LEAST_ERROR, MOST_ERROR))
    model, stored = pool.model, pool.journal.get("prior")
    if improper or model.log_prior_fn is no_prior:
        doubt = "it is improper" if improper else "it is not separate from the likelihood"
        return PriorMass(math.nan, doubt=doubt), None
    if isinstance(model, BatchedPriorModel) and declared is None:
        return PriorMass(0.0, model.prior_error), None
    if stored is not None and stored[0] <= error:
        return stored[1:]
    deadline = time.monotonic() + SHARE_OF_TIME * pool.seconds_left
    if declared is None:
        mass, draws = _measured(model, points, error, deadline)
    else:
        mass, draws = _of_doubtful_part(declared, error, deadline)
        draws = declared.draws(draws) if model.prior_transform is None else None
    if time.monotonic() < deadline:
        pool.journal.put("prior", (error, mass, draws))
    return mass, draws


def _measured(
    model: CallableModel, points: Array, error: float, deadline: float, doubted: bool = False
) -> Found:
    if model.ndim > validate.MAX_DENSE:
        return PriorMass(math.nan, doubt=f"it has over {validate.MAX_DENSE:,} axes"), None
    mass, draws = by_transform(model, error), None
    if mass is None:
        mass, draws = _Survey(error, deadline, careful=False).of(model, points)
        if not mass.is_one:
            mass, draws = _Survey(error, deadline, careful=True, doubted=doubted).of(model, points)
    return PriorMass(0.0) if mass.is_one else mass, draws


def _of_doubtful_part(declared: DeclaredPrior, error: float, deadline: float) -> Found:
    """There is a reason to doubt it, so a mass that cannot be measured is suspect."""
    if (part := declared.doubtful) is None:
        return PriorMass(0.0), None
    points = declared.points[:: -(-len(declared.points) // 500)]
    points = points[part.log_prior(points) > -np.inf]
    mass, draws = _measured(part, points[:: -(-len(points) // 16)], error, deadline, doubted=True)
    return replace(mass, suspect=math.isnan(mass.log_mass)), draws


@dataclass(frozen=True)
class _Survey:
    error: float
    deadline: float
    careful: bool
    doubted: bool = False  # whether the prior is known to be one that may fall short

    def of(
        self, model: CallableModel, points: Array, hubs: bool = False, log_outside: float = 0.0
    ) -> Found:
        """``log_outside`` is the log mass of the axes that have been taken out already."""
        factors = factorised(model, points, self.careful and not hubs, HUB_REACH if hubs else REACH)
        if (mass := factors.mass(model.parameter_names)).doubt:
            return mass, None
        draws, coupled = factors.sample(DRAWS, np.random.default_rng(0)), factors.coupled
        if not len(coupled):
            return mass, draws
        block = _prior(model, coupled, factors.bounds, _Block(model, factors))
        log_outside += mass.log_mass
        rest, its_draws = (
            self._by_leaves(block, points[:, coupled], factors.tested[:, coupled], log_outside)
            if not hubs
            else UNKNOWN
        )
        most = (MOST_COUPLED_HUBS if hubs else MOST_COUPLED) * self.careful
        if np.isnan(rest.log_mass) and len(coupled) <= most:
            rest, its_draws = self._by_the_loop(block, factors, draws[:, coupled], log_outside)
        if its_draws is None:
            return replace(rest, suspect=rest.suspect or factors.is_cut), None
        draws[:, coupled] = its_draws
        return PriorMass(mass.log_mass + rest.log_mass, math.hypot(mass.error, rest.error)), draws

    def _by_leaves(
        self, prior: CallableModel, points: Array, tested: Array, log_outside: float
    ) -> Found:
        points = points[prior.log_prior_far_out(points) > -np.inf]
        if len(points) < 2 or (leaves := Leaves.find(prior, points)) is None:
            return UNKNOWN
        upper = _prior(prior, leaves.hubs, prior.bounds, leaves.log_marginal)
        mass, draws = self.of(upper, points[:, leaves.hubs], True, log_outside)
        if draws is None:
            return mass, None
        # The hubs' draws go with the point's leaves, since a spike may hide the slab around it.
        rows = np.tile(points[0], (len(draws) // 10, 1))
        rows[:, leaves.hubs] = draws[: len(rows)]
        if self.careful and not leaves.account_for(np.vstack([rows, tested])):
            return UNKNOWN
        return mass, leaves.sample(draws, np.random.default_rng(0))

    def _by_the_loop(
        self, prior: CallableModel, factors: Factors, draws: Array, log_outside: float
    ) -> Found:
        """Tempering starts from the ``draws``, and the search from the points that were tested."""
        model = CallableModel.from_log_density(
            prior.log_prior_far_out, prior.ndim, bounds=prior.bounds, batch_size=prior.batch_size
        )
        tested = model.evaluate(factors.tested[:, factors.coupled], np.zeros(len(factors.tested)))
        pool = Pool(model, max_calls=MOST_CALLS, max_wall_time=self.deadline - time.monotonic())
        layers = Layers(model.bounds, (), lambda: pool.out_of_time)
        run = Run(pool, layers, ROUGHER * self.error, 0, silent, MOST_CALLS)
        start = layers.quick(condense(draws, np.ones(len(draws)), chain=False))
        archive = Archive(
            population=Population(replace(start, tail=0.2)),
            batches=(Batch("noted", tested),),
            symmetry=Symmetry.of(model.bounds, ()),
        )
        try:
            with np.errstate(all="ignore"):
                with pool.limited(calls=0.7 * MOST_CALLS, seconds=0.7 * pool.seconds_left):
                    archive = adapt(run, archive)
                with pool.limited(calls=MOST_DRAWS):
                    result = by_draws(replace(run, target=self.error), archive)
        except np.linalg.LinAlgError:  # a ridge that has outgrown floating point
            return DIVERGES, None
        except ModelError:  # no draw was allowed, or there was no time for any
            return PriorMass(
                math.nan, doubt="there was no time to integrate it", suspect=True
            ), None
        total, size = result.logz + log_outside, len(draws)
        near_one = abs(total) < LEAST_DEFICIT
        if result.logzerr < USABLE_ERROR and _has_settled(archive, result, tested, near_one):
            mass = PriorMass(result.logz, result.logzerr)
            if near_one and total < 0 and not (factors.is_cut or self.doubted):
                if total < -SIGNIFICANT * max(result.logzerr, self.error):
                    doubt = f"only {math.exp(total):.0%} of it was found, and it was taken as it is"
                    return PriorMass(math.nan, doubt=doubt), None
                mass = PriorMass(-log_outside)
            return mass, result.resample_equal(0, size)
        # An estimate is seldom far too high, so a normalised prior could not give this.
        if total > 2 and archive.rounds[-1].limit > 0:
            return DIVERGES, None
        return PriorMass(math.nan, doubt="its integral did not settle", suspect=not near_one), None


def _has_settled(archive: Archive, result: NISMOResult, tested: Candidates, near_one: bool) -> bool:
    """Not if mass was still turning up, or a high point that was tested lies apart from it."""
    assert archive.population is not None
    if not archive.population.finished or planning.found_more_mass(archive):
        return False
    typical = np.median(result.candidates.height[result.resample_indices(0, 100)])
    high = tested[tested.height > typical - HIGH]
    log_psi = (
        high.height - archive.rounds[-1].q0.log_prob(high.points) if len(high) else np.empty(0)
    )
    return near_one or not (log_psi > result.logz + APART).any()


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
