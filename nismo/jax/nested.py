"""Nested slice sampling."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real

import jax
import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array, effective_size, normalise, systematic
from nismo.core.candidates import Candidates
from nismo.core.errors import InputError
from nismo.jax import contours, diagnostics, slices, spread
from nismo.jax.base import BlackjaxSampler, check_size
from nismo.jax.priors import new_key
from nismo.jax.problem import Problem
from nismo.results import checks, quadrature
from nismo.results.info import NestedSamplerInfo
from nismo.results.result import Check, NISMOResult


@dataclass(frozen=True, kw_only=True)
class NestedSampler(BlackjaxSampler):
    """Nested slice sampling from the prior. It needs no gradient.

    ``result.info`` is a ``NestedSamplerInfo``.

    Parameters
    ----------
    num_live, num_delete
        The live points, and those replaced in each iteration: a tenth of them by default.
    num_inner_steps
        The slice moves for each replacement; ``max(5, 2 * dim)`` by default.
    num_samples
        The equal-weight draws in ``result.samples``.
    dlogz
        Stop once ``log Z_live - log Z < dlogz``. Use -10 or so near a phase transition.
    max_iterations
        A cap on the iterations.
    num_rejuvenation_steps
        Slice moves on the posterior for each equal-weight draw, which separate repeated draws.
    """

    num_live: int = 500
    num_delete: int | None = None
    num_inner_steps: int | None = None
    num_samples: int = 1000
    dlogz: float = -3.0
    max_iterations: int = 100_000
    num_rejuvenation_steps: int = 0

    def __post_init__(self) -> None:
        self._integers(num_live=3, num_samples=1, max_iterations=1, num_rejuvenation_steps=0)
        validate.integer("num_live", self.num_live, high=validate.MAX_LIVE)
        if self.num_delete is None:
            self.__dict__["num_delete"] = max(1, self.num_live // 10)
        self.__dict__["num_delete"] = validate.integer(
            "num_delete", self.num_delete, high=self.num_live - 1
        )
        if self.num_inner_steps is not None:
            self._integers(num_inner_steps=1)
        if not (isinstance(self.dlogz, Real) and np.isfinite(self.dlogz)):
            raise InputError(f"dlogz must be a finite number, not {self.dlogz!r}.")

    def _sample(self, problem: Problem) -> tuple[NISMOResult, Mapping[str, Check]]:
        check_size("num_samples", self.num_samples, problem.dim)
        draws = problem.start(self.num_live)
        zero = draws.log_psi == -np.inf
        run, reason = self._climb(problem, problem.positions(draws.points[~zero]))
        record = Candidates.join([draws[zero], _candidates(problem, run)])
        integral = quadrature.integrate(record.log_psi, record.birth)
        logz, logzerr, log_weights = integral.logz, integral.logzerr, integral.log_weights
        weights, success = normalise(log_weights), reason in ("dlogz", "plateau")
        equal_draws = self._equal_draws(problem, run.walkers.position, weights[zero.sum() :])
        result = self._result(
            problem,
            logz=logz,
            logzerr=logzerr,
            information=quadrature.information(record.log_psi, log_weights, logz),
            success=success,
            termination_reason=reason,
            candidates=record,
            log_weights=log_weights,
            equal_draws=equal_draws,
            info=NestedSamplerInfo(logz, logzerr, effective_size(weights), len(record), record),
        )
        remedy = "It had not reached the bulk of the posterior, so log Z is too low."
        found = {
            "finished": checks.verdict(success, success, f"The run ended by {reason}.", remedy)
        }
        if not np.isnan(record.birth).all():
            found["insertion_ranks"] = checks.insertion_ranks(record)
            found["walks_mixed"] = diagnostics.walks_mixed(run.birth, run.parent, run.loglikelihood)
        return result, found

    def _climb(self, problem: Problem, positions: Array) -> tuple[contours.Particles, str]:
        """The dead points followed by the live ones, and why the run ended."""
        density, n_moves = problem.density, self.num_inner_steps or max(5, 2 * problem.dim)
        storable = validate.max_candidates(problem.dim) // (self.num_delete or 1)
        limit = "max_iterations" if self.max_iterations <= storable else "max_stored_points"
        left = min(self.max_iterations, storable)
        state, parts, reason = contours.begin(density, positions), [], None
        while reason is None:
            key, most = new_key(problem.rng), min(left, contours.CHUNK)
            count, state, dead, rules = contours.advance(
                self.num_delete, density, key, state, n_moves, float(self.dlogz), most
            )
            live, dead, (converged, flat) = jax.device_get((state.particles, dead, rules))
            problem.refuse_faults(live.walkers.position, live.loglikelihood)
            parts.append(jax.tree.map(partial(_filled, int(count)), dead))
            left -= int(count)
            reason = "dlogz" if converged else "plateau" if flat else None if left else limit
        run = jax.tree.map(lambda *columns: np.concatenate(columns), *parts, live)
        problem.n_calls += int(run.walkers.n_calls.sum())
        return run, reason

    def _equal_draws(self, problem: Problem, positions: Array, weights: Array) -> Array:
        rng, n_moves = problem.rng, self.num_rejuvenation_steps
        chosen = positions[rng.permutation(systematic(weights, self.num_samples, rng.random()))]
        if not n_moves:
            return problem.points(chosen)
        factor = spread.square_root(positions, weights)
        moved = slices.rejuvenate(problem.density, new_key(rng), chosen, factor, n_moves)
        moved = jax.device_get(moved)
        problem.refuse_faults(moved.position, moved.log_likelihood)
        problem.n_calls += int(moved.n_calls.sum())
        return problem.points(moved.position)


def _filled(count: int, column: Array) -> Array:
    """The rows that a chunk's first ``count`` iterations wrote."""
    return column[:count].reshape(-1, *column.shape[2:])


def _candidates(problem: Problem, run: contours.Particles) -> Candidates:
    points, values = problem.points(run.walkers.position), run.loglikelihood
    log_prior = problem.model.log_prior(points)
    counts = run.walkers.n_calls.astype(np.int32), run.walkers.n_accepted.astype(np.int32)
    return Candidates(points, values, log_prior, log_prior, values, run.birth, *counts)
