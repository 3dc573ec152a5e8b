"""Plan walks from the survivors, and adapt their scale and length between batches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.core.errors import InputError
from nismo.morph.interface import Proposal
from nismo.nested.schemes.base import Scheme, SchemeSettings
from nismo.nested.schemes.moves import Move
from nismo.nested.schemes.walk import Walks
from nismo.parallel.tasks import Task

MEMORY = 0.1  # the correlation of a walk's end with its start that the length adapts to


@dataclass(frozen=True)
class WalkSettings(SchemeSettings):
    """What every walk can be told.

    Attributes
    ----------
    min_steps, max_steps
        Limits on a walk's length; by default ``10 + ndim`` and ``20 + 6 * ndim``. Between
        them it grows until the ends of walks have forgotten their starts.
    target_acceptance
        The acceptance rate that the step scale adapts to.
    redraw
        The most fresh draws from q0 that a walk tries first, as a share of its length.
    """

    min_steps: int | None = None
    max_steps: int | None = None
    target_acceptance: float = 0.25
    redraw: float = 0.5

    def __post_init__(self) -> None:
        validate.positive("target_acceptance", self.target_acceptance, below=1)
        if self.redraw != 0:
            validate.positive("redraw", self.redraw)
        least = 1 if self.min_steps is None else validate.integer("min_steps", self.min_steps)
        if self.max_steps is not None:
            validate.integer("max_steps", self.max_steps, low=least)

    def step_limits(self, ndim: int) -> tuple[int, int]:
        most = int(self.max_steps or max(20 + 6 * ndim, self.min_steps or 0))
        return int(self.min_steps or min(10 + ndim, most)), most


class Walker(Scheme):
    """Walks start from at most half of the live points; the rest, held still, shape the moves."""

    independent = False

    def __init__(
        self,
        settings: WalkSettings,
        make_move: Callable[[Array, float], Move],
        q0: Proposal,
        n_live: int,
        rng: np.random.Generator,
    ) -> None:
        if n_live < 8:
            raise InputError(f"'{settings.name}' needs n_live of at least 8, not {n_live}.")
        super().__init__(q0, rng)
        self.settings, self.make_move = settings, make_move
        self.limits = settings.step_limits(q0.ndim)
        self.scale, self.steps = 1.0, float(np.clip(2 * self.limits[0], *self.limits))
        self.correlations: Any = 0.0
        self.seen = 0.0

    def batch_size(self, n_live: int, n_planned: int) -> int:
        return max(64, n_live // 4)

    def plan(self, size: int, live: Candidates, threshold: float, log_x: float) -> Task:
        survivors = self.rng.permutation(np.flatnonzero(live.log_psi > threshold))
        chosen = survivors[: min(size, len(live) // 2)]
        move = self.make_move(np.delete(live.points, chosen, axis=0), self.scale)
        starts, seed = live[np.resize(chosen, size)], int(self.rng.integers(2**62))
        steps = round(self.steps)
        # Above a threshold q0 often has separate lobes, which only a fresh draw can cross between.
        volume = np.exp(log_x)
        redraws = (
            round(min(3 / volume, self.settings.redraw * steps)) if volume * steps > 0.1 else 0
        )
        return Walks(starts, threshold, move, self.scale, steps, redraws, seed, slice(None))

    def learn(self, task: Task, batch: Candidates) -> dict[str, float]:
        if not isinstance(task, Walks):
            return {}
        acceptance = float(batch.n_accepted.mean()) / (task.n_steps + bool(task.n_redraws))
        change = np.clip(acceptance / self.settings.target_acceptance, 0.25, 4)
        self.scale = float(np.sqrt(self.scale * np.clip(task.scale * change**0.7, 1e-6, 4)))
        correlation = self._correlation(task.starts[: len(batch)], batch)
        if not np.isnan(correlation):
            # Correlation falls off exponentially with length.
            ratio = np.log(MEMORY) / np.log(np.clip(correlation, 0.02, 0.9))
            gain = 0.4 * min(len(batch) / 64, 1)
            self.steps = float(
                np.clip(self.steps ** (1 - gain) * (task.n_steps * ratio) ** gain, *self.limits)
            )
        return {
            "n_steps": task.n_steps,
            "scale": task.scale,
            "acceptance": acceptance,
            "unmoved": float(np.mean(batch.n_accepted == 0)),
            "correlation": correlation,
        }

    def _correlation(self, starts: Candidates, ends: Candidates) -> float:
        """The rank correlation of starts with ends, for the slowest of the axes, q0 and Psi."""
        n = len(ends)
        if n < 8:
            return np.nan
        both = np.array([np.column_stack([c.points, c.log_q0, c.log_psi]) for c in (starts, ends)])
        ranks = (both.argsort(axis=1).argsort(axis=1) - (n - 1) / 2) / np.sqrt((n * n - 1) / 12)
        # Recent batches are pooled, since the largest of many noisy values would be mostly noise.
        self.seen = 0.75 * self.seen + n
        self.correlations += (
            n / self.seen * ((ranks[0] * ranks[1]).mean(axis=0) - self.correlations)
        )
        noise = np.sqrt(np.log(len(self.correlations)) / self.seen)
        return float(max(self.correlations.max() - noise, self.correlations.mean()))
