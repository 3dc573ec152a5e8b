"""Microcanonical Langevin Monte Carlo."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nismo import validate
from nismo.arrays import Array
from nismo.errors import InputError, ModelError
from nismo.info import MclmcInfo
from nismo.jax import diagnostics, langevin, moves
from nismo.jax.base import BlackjaxSampler, check_size
from nismo.jax.problem import Problem
from nismo.result import Check, NISMOResult

BLOCK = 50  # draws in one compiled call, so that no setting but num_chains needs a compilation
MOST_STEPS = 64  # the mean number of integrator steps for one draw
EARLY_STEPS = 8  # the same while the scales are still unknown
PRIOR_DRAWS = 64  # from which the first scales are taken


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
        check_trajectory(chains.length, chains.step_size)
        path, acceptance = chains.sample()
        points = problem.points(path.swapaxes(0, 1))
        r_hat = diagnostics.split_r_hat(points)
        tuned = float(chains.length.mean()), float(chains.step_size.mean())
        result = self._equal_result(
            problem,
            problem.evaluate(points.reshape(-1, problem.dim)),
            logz=np.nan,
            logzerr=np.nan,
            information=np.nan,
            success=True,
            termination_reason="num_samples",
            info=MclmcInfo(*tuned, acceptance, self.num_samples, self.num_chains, r_hat),
        )
        return result, {
            "chains_moved": diagnostics.chains_moved(points),
            "r_hat": diagnostics.chains_agree(r_hat, result.parameter_names),
        }


def check_trajectory(length: Array, step_size: Array) -> None:
    """A trajectory must hold at least one step, or the chain cannot move."""
    if not ((step_size > 0) & (step_size <= length) & np.isfinite(length)).all():
        raise ModelError(
            f"Tuning failed: L / step_size must be at least 1, but L is {length} and step_size is "
            f"{step_size}. Check that the posterior is proper and smooth, or use NestedSampler."
        )


class Chains:
    """Chains that advance together, each with its own scales, step and trajectory length."""

    def __init__(self, settings: MCLMC, problem: Problem) -> None:
        self.settings, self.problem, n = settings, problem, settings.num_chains
        draws = problem.start(max(n, PRIOR_DRAWS), at_least=max(n, 2))
        positions = problem.positions(draws.points[draws.log_psi > -np.inf])
        self.positions, self.dim = positions[:n], positions.shape[1]
        spread = np.ptp(np.quantile(positions, [0.16, 0.84], axis=0), axis=0) / 2
        self.scale = self._pooled(np.tile(spread, (n, 1)))
        self.length = np.full(n, np.sqrt(self.dim))
        self.step_size = self.length / EARLY_STEPS

    def tune(self) -> None:
        """Learn the scales in windows that grow, then settle the step."""
        blocks = -(-self.settings.num_tuning_steps // BLOCK)
        last = max(blocks // 5, 1)
        done = 0
        while done < blocks - last:
            size = min(max(done // 2, 1), blocks - last - done)
            if blocks - last - done < 2 * size:
                size = blocks - last - done
            early = done < blocks // 5
            window = [self._adjusted(0.5 if early else 0.1, early) for _ in range(size)]
            self._rescale(np.concatenate([block.positions[:, :, 0] for block in window]))
            done += size
        steps = [self._settle() for _ in range(last)]
        self.step_size = np.exp(np.log(steps[last // 3 :]).mean(axis=0))
        self.length = np.clip(self.length, self.step_size, MOST_STEPS * self.step_size)

    def sample(self) -> tuple[Array, float]:
        """The positions, ``(num_samples, num_chains, dim)``, and the acceptance rate."""
        n = self.settings.num_samples
        if not self.settings.adjusted:
            return np.concatenate([self._unadjusted()[0] for _ in range(0, n, BLOCK)])[:n], np.nan
        blocks = [self._adjusted(gain=0.0) for _ in range(0, n, BLOCK)]
        acceptance = np.concatenate([block.acceptance for block in blocks])[:n].mean()
        return np.concatenate([block.positions[:, :, 0] for block in blocks])[:n], float(acceptance)

    def _settle(self) -> Array:
        if self.settings.adjusted:
            return np.exp(np.log(self._adjusted(gain=0.1).step_sizes).mean(axis=0))
        self.step_size = self._unadjusted()[1]
        return self.step_size

    def _mean_steps(self, most: int = MOST_STEPS) -> float:
        return float(np.clip(np.mean(self.length / self.step_size), 1, most))

    def _adjusted(self, gain: float, early: bool = False) -> moves.Walk:
        # Random lengths cannot resonate with the target.
        rng, mean = self.problem.rng, self._mean_steps(EARLY_STEPS if early else MOST_STEPS)
        n_steps = (rng.uniform(1, 2 * mean - 1, BLOCK) + rng.random(BLOCK)).astype(int)
        jitter = rng.uniform(0.7, 1.3, (BLOCK, len(self.positions), 1))
        # Far from the mode, energy errors are large at any useful step, and climbing is the aim.
        climb = 10.0 + self.dim if early else np.inf
        acceptance = float(self.settings.target_acceptance)
        plan = moves.Plan(self.scale, self.step_size, n_steps, jitter, gain, acceptance, 1.0, climb)
        block = moves.walk(self.problem, "mclmc", self.positions[:, None], plan)
        self.positions, self.step_size = block.positions[-1, :, 0], block.step_sizes[-1]
        return block

    def _unadjusted(self) -> tuple[Array, Array]:
        shape = BLOCK, round(self._mean_steps())
        path, suggested = langevin.walk(
            self.problem, self.positions, self.scale, self.length, self.step_size, shape
        )
        self.positions = path[-1]
        return path, suggested

    def _rescale(self, window: Array) -> None:
        """Take the scales from a window, and the length from its longest principal axis."""
        centred = window - window.mean(axis=0)
        moved = np.ptp(window, axis=0) > 0
        scale = self._pooled(np.where(moved, centred.std(axis=0), self.scale))
        # The tightest direction limits the step, so it must not lengthen in any.
        self.step_size = np.maximum(
            self.step_size * (self.scale / scale).min(axis=1),
            np.minimum(self.step_size * (self.scale / scale).max(axis=1), 0.1),
        )
        self.scale, white = scale, (centred / scale).swapaxes(0, 1)
        variance = np.linalg.eigvalsh(white.swapaxes(1, 2) @ white / len(window))[:, -1]
        # Noise alone would give (1 + sqrt(dim / n))^2 (Marchenko & Pastur 1967).
        noise = (1 + np.sqrt(self.dim / len(window))) ** 2
        self.length = 1.3 * np.sqrt(self.dim * np.maximum(variance / noise, 1.0))

    def _pooled(self, scale: Array) -> Array:
        if self.settings.diagonal_preconditioning:
            return scale
        return np.sqrt(np.mean(scale**2, axis=1, keepdims=True)) * np.ones_like(scale)
