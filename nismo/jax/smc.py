"""Adaptive tempered sequential Monte Carlo."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize

from nismo.core import validate
from nismo.core.arrays import Array, effective_size, log_sum_exp, normalise, systematic
from nismo.core.errors import InputError
from nismo.jax import diagnostics, moves, spread
from nismo.jax.base import BlackjaxSampler, check_size
from nismo.jax.lineage import Lineage
from nismo.jax.problem import Problem
from nismo.results import checks
from nismo.results.info import SmcInfo
from nismo.results.result import Check, NISMOResult

KERNELS = {"mclmc": moves.VERLET, "hmc": moves.HAMILTONIAN}
ACCEPTANCE = 0.7
JITTER = 0.8  # the spread of the log of a tuned step, since one scale seldom suits every particle
FORGOTTEN = 0.03  # the moves repeat until the likelihoods' rank correlation is down to this
MOST_ROUNDS = 8
MOST_CORRELATION = 0.9


@dataclass(frozen=True, kw_only=True, eq=False)
class TemperedSMC(BlackjaxSampler):
    """Tempered SMC: particles follow prior x likelihood^beta as beta rises from 0 to 1.

    ``result.samples`` holds the particles, with equal weights, and ``result.info`` is a
    ``SmcInfo``.

    Parameters
    ----------
    num_particles
        The size of the population.
    target_ess
        The share of the effective sample size that each rise in beta keeps.
    num_mcmc_steps, inner_num_integration_steps
        The moves at each temperature, and the integrator steps in each move.
    inner_kernel
        ``"mclmc"`` (adjusted) or ``"hmc"``.
    inner_step_size, inner_inverse_mass_matrix
        Tuned from the particles at each temperature unless given. They apply in unconstrained
        coordinates. The matrix may be its diagonal; with a step alone it is the identity.
    max_temperature_steps
        The last of this many increments goes straight to beta = 1, and the run has failed.
    """

    num_particles: int = 1000
    target_ess: float = 0.9
    num_mcmc_steps: int = 10
    inner_kernel: str = "mclmc"
    inner_step_size: float | None = None
    inner_num_integration_steps: int = 5
    inner_inverse_mass_matrix: Any = None
    max_temperature_steps: int = 2000

    def __post_init__(self) -> None:
        self._integers(
            num_particles=8,
            num_mcmc_steps=1,
            inner_num_integration_steps=1,
            max_temperature_steps=1,
        )
        validate.positive("target_ess", self.target_ess, below=1)
        validate.one_of("inner_kernel", self.inner_kernel, KERNELS)
        if self.inner_step_size is not None:
            validate.positive("inner_step_size", self.inner_step_size)
        if self.inner_inverse_mass_matrix is not None:
            matrix = validate.floats("inner_inverse_mass_matrix", self.inner_inverse_mass_matrix)
            _square_root(matrix)
            self.__dict__["inner_inverse_mass_matrix"] = matrix.copy()

    def _sample(self, problem: Problem) -> tuple[NISMOResult, Mapping[str, Check]]:
        check_size(
            "num_particles * num_mcmc_steps", self.num_particles * self.num_mcmc_steps, problem.dim
        )
        particles = Particles(self, problem)
        betas, course, cut_short = [0.0], [], False
        while betas[-1] < 1:
            beta = next_beta(particles.log_likelihood, betas[-1], self.target_ess)
            if len(betas) == self.max_temperature_steps and beta < 1:
                beta, cut_short = 1.0, True
            particles.resample(beta - betas[-1])
            course.append(particles.move(beta))
            betas.append(beta)
        step_sizes, acceptance, correlation = np.array(course).T
        logz, logzerr = particles.logz, np.inf if cut_short else particles.lineage.error()
        result = self._equal_result(
            problem,
            problem.evaluate(problem.points(particles.positions)),
            logz=logz,
            logzerr=logzerr,
            information=max(float(particles.log_likelihood.mean()) - logz, 0.0),
            success=not cut_short,
            termination_reason="max_temperature_steps" if cut_short else "final_temperature",
            info=SmcInfo(
                logz, logzerr, len(course), 1.0, np.array(betas[1:]), step_sizes, acceptance
            ),
        )
        return result, {
            "temperatures": _ladder(cut_short, betas[-2]),
            "particles_mixed": _mixing(correlation),
            "ancestors": particles.lineage.check(),
        }


def next_beta(log_likelihood: Array, beta: float, target_ess: float) -> float:
    """The highest beta that keeps ``target_ess`` of the effective sample size."""
    centred = log_likelihood - log_likelihood.max()

    def surplus(log_rise: float) -> float:
        return effective_size(np.exp(np.exp(log_rise) * centred)) / len(centred) - target_ess

    if surplus(top := np.log1p(-beta)) >= 0:
        return 1.0
    return min(beta + float(np.exp(optimize.brentq(surplus, -700, top, xtol=1e-3))), 1.0)


class Particles:
    """An equally weighted population, and the evidence that it has gathered."""

    def __init__(self, settings: TemperedSMC, problem: Problem) -> None:
        self.settings, self.problem, n = settings, problem, settings.num_particles
        self.fixed_factor = _fixed_factor(settings, problem.dim)
        draws = problem.start(n)
        kept = draws[draws.log_psi > -np.inf]
        self.positions, self.log_likelihood = problem.positions(kept.points), kept.log_psi
        # The prior's share with a positive likelihood, by inverse binomial sampling.
        share = (n - 1) / (len(draws) - 1)
        self.logz, self.lineage = float(np.log(share)), Lineage(n, (1 - share) / n)
        self.step_size = np.full(2, float(settings.inner_step_size or 1.0))

    def resample(self, rise: float) -> None:
        log_weights, n = rise * self.log_likelihood, len(self.positions)
        self.logz += float(log_sum_exp(log_weights) - np.log(n))
        weights = normalise(log_weights)
        parents = systematic(weights, n, self.problem.rng.random())
        self.lineage.record(weights, parents)
        self.positions, self.log_likelihood = self.positions[parents], self.log_likelihood[parents]

    def move(self, beta: float) -> tuple[float, float, float]:
        """Move every particle; return the step, the acceptance rate and what memory is left."""
        before, n = self.log_likelihood, len(self.positions)
        tuned = self.settings.inner_step_size is None
        for _ in range(MOST_ROUNDS if tuned else 1):
            acceptance = self._round(beta, tuned)
            memory = diagnostics.rank_correlation(before, self.log_likelihood)
            if memory < FORGOTTEN + 2 / np.sqrt(n):
                break
        return self.step_size.mean(), acceptance, memory

    def _round(self, beta: float, tuned: bool) -> float:
        settings, (n, dim) = self.settings, self.positions.shape
        halves = np.resize(self.positions, (2, (n + 1) // 2, dim))
        plan = moves.Plan(
            factor=self._factors(halves),
            step_size=self.step_size,
            n_steps=np.full(settings.num_mcmc_steps, settings.inner_num_integration_steps),
            jitter=JITTER * tuned,
            local=tuned,
            gain=1.0 * tuned,
            acceptance=ACCEPTANCE,
            beta=beta,
        )
        done = moves.walk(self.problem, KERNELS[settings.inner_kernel], halves, plan)
        self.step_size = done.step_sizes[-1]
        self.positions = done.positions[-1].reshape(-1, dim)[:n]
        self.log_likelihood = done.log_likelihood.ravel()[:n]
        return float(done.acceptance.mean())

    def _factors(self, halves: Array) -> Array:
        """Each half is preconditioned by the other, since a particle's own position would bias
        its kernel. Resampling keeps the order, so relatives share a half."""
        if self.fixed_factor is not None:
            return np.stack([self.fixed_factor] * 2)
        return np.stack([spread.square_root(half, np.ones(len(half))) for half in halves[::-1]])


def _fixed_factor(settings: TemperedSMC, dim: int) -> Array | None:
    matrix = settings.inner_inverse_mass_matrix
    if matrix is None:
        return None if settings.inner_step_size is None else np.ones(max(dim, 2))
    if len(matrix) != dim:
        raise InputError(f"inner_inverse_mass_matrix has shape {matrix.shape}, but dim is {dim}.")
    return np.append(_square_root(matrix), 1.0) if dim == 1 else _square_root(matrix)


def _square_root(matrix: Array) -> Array:
    if np.isfinite(matrix).all():
        if matrix.ndim == 1 and (matrix > 0).all():
            return np.sqrt(matrix)
        square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1]
        if square and np.allclose(matrix, matrix.T):
            with suppress(np.linalg.LinAlgError):
                return np.linalg.cholesky(matrix)
    raise InputError(
        "inner_inverse_mass_matrix must be a positive vector, or symmetric and positive definite."
    )


def _ladder(cut_short: bool, last: float) -> Check:
    finding = f"The last increment began at beta = {last:.3g}."
    remedy = "The run reached max_temperature_steps: raise it, or lower target_ess."
    return checks.verdict(not cut_short, last, finding, remedy)


def _mixing(correlation: Array) -> Check:
    worst = np.quantile(correlation, 0.9)
    finding = f"The moves left the particles' likelihoods with a rank correlation of {worst:.2f}."
    remedy = "They hardly mix. Raise num_mcmc_steps, and leave the step and mass matrix to tuning."
    return checks.verdict(worst < MOST_CORRELATION, worst, finding, remedy)
