"""Nested slice sampling."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import jax
import numpy as np

from nismo import checks, quadrature, validate
from nismo.arrays import Array, effective_size, moments, normalise, systematic
from nismo.candidates import Candidates
from nismo.errors import InputError
from nismo.info import NestedSamplerInfo
from nismo.jax import slices
from nismo.jax.base import BlackjaxSampler, check_size
from nismo.jax.priors import new_key
from nismo.jax.problem import Problem
from nismo.result import Check, NISMOResult


@dataclass(frozen=True, kw_only=True)
class NestedSampler(BlackjaxSampler):
    """Nested slice sampling from the prior, with blackjax's ``nss``. It needs no gradient.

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
        if self.num_live < 2 * problem.dim:
            raise InputError(
                f"num_live must be at least twice dim, {2 * problem.dim}, for the live points' "
                f"covariance to guide the slices; it is {self.num_live}."
            )
        draws = problem.start(self.num_live)
        zero = draws.log_psi == -np.inf
        points, reason = self._climb(problem, problem.positions(draws.points[~zero]))
        record = Candidates.join([draws[zero], _candidates(problem, points)])
        integral = quadrature.integrate(record.log_psi, record.birth)
        logz, logzerr, log_weights = integral.logz, integral.logzerr, integral.log_weights
        weights, success = normalise(log_weights), reason in ("dlogz", "plateau")
        equal_draws = self._equal_draws(problem, points.position, weights[zero.sum() :])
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
            found["walks_moved"] = checks.walks_moved(record)
        return result, found

    def _climb(self, problem: Problem, positions: Array) -> tuple[slices.Points, str]:
        """The dead points followed by the live ones, and why the run ended."""
        steps = self.num_inner_steps or max(5, 2 * problem.dim)
        storable = validate.max_candidates(problem.dim) // (self.num_delete or 1)
        run, parts, left = (
            slices.begin(problem.density, positions),
            [],
            min(self.max_iterations, storable),
        )
        reason = None
        while reason is None:
            count, run, dead, rules = slices.advance(
                self.num_delete, steps, problem.density, new_key(problem.rng), run,
                float(self.dlogz), min(left, slices.CHUNK),
            )  # fmt: skip
            count, live, dead, (converged, flat) = jax.device_get((count, run.live, dead, rules))
            problem.refuse_faults(live.position, live.log_likelihood)
            parts.append([column[:count].reshape(-1, *column.shape[2:]) for column in dead])
            left -= int(count)
            limit = "max_iterations" if self.max_iterations <= storable else "max_stored_points"
            reason = "dlogz" if converged else "plateau" if flat else None if left else limit
        points = slices.Points(*map(np.concatenate, zip(*parts, live, strict=True)))
        problem.n_calls += int(points.n_calls.sum())
        return points, reason

    def _equal_draws(self, problem: Problem, positions: Array, weights: Array) -> Array:
        rng = problem.rng
        chosen = positions[rng.permutation(systematic(weights, self.num_samples, rng.random()))]
        if self.num_rejuvenation_steps:
            variances, axes = np.linalg.eigh(moments(positions, weights)[1])
            factor = axes * np.sqrt(np.abs(variances))
            moved = slices.rejuvenate(
                problem.density, new_key(rng), chosen, factor, self.num_rejuvenation_steps
            )
            chosen, log_density, calls = jax.device_get(moved)
            problem.refuse_faults(chosen, log_density)
            problem.n_calls += int(calls.sum())
        return problem.points(chosen)


def _candidates(problem: Problem, run: slices.Points) -> Candidates:
    points, values = problem.points(run.position), run.log_likelihood
    log_prior = problem.model.log_prior(points)
    counts = run.n_calls.astype(np.int32), run.n_accepted.astype(np.int32)
    return Candidates(points, values, log_prior, log_prior, values, run.birth, *counts)
