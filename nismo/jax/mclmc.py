"""Microcanonical Langevin Monte Carlo."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nismo.core import validate
from nismo.core.errors import InputError
from nismo.jax import diagnostics
from nismo.jax.base import BlackjaxSampler, check_size
from nismo.jax.chains import Chains
from nismo.jax.problem import Problem
from nismo.model.draws.mixing import split_r_hat
from nismo.results.info import MclmcInfo
from nismo.results.result import Check, NISMOResult


@dataclass(frozen=True, kw_only=True)
class MCLMC(BlackjaxSampler):
    """Microcanonical Langevin Monte Carlo: posterior draws, and no evidence.

    Pass the result to ``nismo.evidence`` for that. ``result.samples`` holds one chain after
    another, and ``result.info`` is a ``MclmcInfo``.

    Parameters
    ----------
    adjusted
        Whether a Metropolis test makes the draws exact. Without one they carry a small bias.
    num_samples, num_tuning_steps, num_chains
        The draws that each chain keeps, those that it spends on tuning, and the chains.
    target_acceptance
        The acceptance rate at which the adjusted variant aims.
    diagonal_preconditioning
        Whether each parameter gets its own scale.
    """

    adjusted: bool = True
    num_samples: int = 1000
    num_tuning_steps: int = 5000
    num_chains: int = 1
    target_acceptance: float = 0.9
    diagonal_preconditioning: bool = True

    def __post_init__(self) -> None:
        self._integers(num_samples=4, num_tuning_steps=1, num_chains=1)
        validate.positive("target_acceptance", self.target_acceptance, below=1)
        for name in ("adjusted", "diagonal_preconditioning"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}.")

    def _sample(self, problem: Problem) -> tuple[NISMOResult, Mapping[str, Check]]:
        check_size("num_chains * num_samples", self.num_chains * self.num_samples, problem.dim)
        chains = Chains(self, problem)
        chains.tune()
        path, acceptance = chains.sample()
        points = problem.points(path.swapaxes(0, 1))
        r_hat, sizes = split_r_hat(points), diagnostics.effective_draws(points)
        tuned = float(chains.length.mean()), float(chains.step_size.mean())
        result = self._equal_result(
            problem,
            problem.evaluate(points.reshape(-1, problem.dim)),
            logz=np.nan,
            logzerr=np.nan,
            information=np.nan,
            success=True,
            termination_reason="num_samples",
            info=MclmcInfo(*tuned, acceptance, self.num_samples, self.num_chains, r_hat, sizes),
        )
        return result, {
            "chains_moved": diagnostics.chains_moved(points),
            "r_hat": diagnostics.chains_agree(r_hat, result.parameter_names),
            "effective_draws": diagnostics.chains_long_enough(sizes, result.parameter_names),
        }
