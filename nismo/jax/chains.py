"""MCLMC's chains, and their tuning."""

from typing import TYPE_CHECKING

import numpy as np

from nismo.core.arrays import Array
from nismo.core.errors import ModelError
from nismo.jax import langevin, moves
from nismo.jax.problem import Problem

if TYPE_CHECKING:
    from nismo.jax.mclmc import MCLMC

BLOCK = 50  # draws in one compiled call, so that no setting but num_chains needs a compilation
MOST_STEPS = 64  # the mean number of integrator steps for one draw
EARLY_STEPS = 8  # the same while the scales are still unknown
JITTER = 0.2  # the spread of the log of the step from one draw to the next
PRIOR_DRAWS = 64  # from which the first scales are taken


def check_trajectory(length: Array, step_size: Array) -> None:
    """A trajectory must hold at least one step, or the chain cannot move."""
    if not ((step_size > 0) & (step_size <= length) & np.isfinite(length)).all():
        raise ModelError(
            f"Tuning failed: L / step_size must be at least 1, but L is {length} and step_size is "
            f"{step_size}. Check that the posterior is proper and smooth, or use NestedSampler."
        )


class Chains:
    """Chains that advance together, each with its own scales, step and trajectory length."""

    def __init__(self, settings: "MCLMC", problem: Problem) -> None:
        self.settings, self.problem, n = settings, problem, settings.num_chains
        draws = problem.start(max(n, PRIOR_DRAWS), at_least=max(n, 2))
        positions = problem.positions(draws.points[draws.log_psi > -np.inf])
        self.positions, self.dim = positions[:n], positions.shape[1]
        spread = np.ptp(np.quantile(positions, [0.16, 0.84], axis=0), axis=0) / 2
        self.scale = self.prior_scale = self._pooled(np.tile(spread, (n, 1)))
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
            self._rescale(window, early)
            done += size
        steps = [self._settle() for _ in range(last)]
        self.step_size = np.exp(np.log(steps[last // 3 :]).mean(axis=0))
        self.length = np.clip(self.length, self.step_size, MOST_STEPS * self.step_size)
        check_trajectory(self.length, self.step_size)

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
        # Far from the mode, energy errors are large at any useful step, and climbing is the aim.
        climb = 10.0 + self.dim if early else np.inf
        acceptance = float(self.settings.target_acceptance)
        plan = moves.Plan(
            self.scale, self.step_size, n_steps, JITTER, False, gain, acceptance, climb=climb
        )
        block = moves.walk(self.problem, moves.MCLACHLAN, self.positions[:, None], plan)
        self.positions, self.step_size = block.positions[-1, :, 0], block.step_sizes[-1]
        return block

    def _unadjusted(self) -> tuple[Array, Array]:
        shape = BLOCK, round(self._mean_steps())
        path, suggested = langevin.walk(
            self.problem, self.positions, self.scale, self.length, self.step_size, shape
        )
        self.positions = path[-1]
        return path, suggested

    def _rescale(self, blocks: list[moves.Walk], early: bool) -> None:
        """Take the scales from a window, and the length from its longest principal axis."""
        window = np.concatenate([block.positions[:, :, 0] for block in blocks])
        centred = window - window.mean(axis=0)
        scale = centred.std(axis=0)
        if early:
            # The gradient of a Gaussian varies as position / width^2, so the two spreads give
            # the width even of an axis along which the chain has hardly moved.
            slope = np.concatenate([block.gradients[:, :, 0] for block in blocks]).std(axis=0)
            width = np.sqrt(scale * self.scale / (slope + 1e-100))
            scale = np.minimum(width, np.maximum(scale, self.prior_scale))
        scale = self._pooled(np.where(np.ptp(window, axis=0) > 0, scale, self.scale))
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
