"""The records of the textbook run and of its course."""

from dataclasses import dataclass

from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.core.storage import Record


@dataclass(frozen=True, eq=False, repr=False)
class NestedRun(Record, tag="NestedRun"):
    """Nested sampling with ``n_live`` points, ``X_i = exp(-i / n_live)`` and ``sqrt(H / n_live)``.

    ``log_x`` has one entry a dead point. ``log_weights`` are normalised, and cover the dead
    points and then the final live ones.
    """

    logz: float
    logzerr: float
    information: float
    n_live: int
    dead: Candidates
    live: Candidates
    log_x: Array
    log_weights: Array

    @property
    def dead_points(self) -> Array:
        return self.dead.points

    @property
    def live_points(self) -> Array:
        return self.live.points

    @property
    def n_iterations(self) -> int:
        return len(self.dead)

    def __repr__(self) -> str:
        return f"NestedRun(logz={self.logz:.4f}, logzerr={self.logzerr:.4f}, dead={len(self.dead)})"


@dataclass(frozen=True, eq=False, repr=False)
class BatchHistory(Record, tag="BatchHistory"):
    """One entry for each batch that left the queue.

    Attributes
    ----------
    size, n_calls, n_stale
        Its candidates, their likelihood calls, and those that were below the threshold on arrival.
    birth
        The threshold that it was planned under; NaN for independent draws.
    n_queued
        The candidates that were in flight behind it.
    n_steps, scale, acceptance, unmoved, correlation
        For walks: their length, step scale, acceptance rate, the share that never moved, and
        the largest rank correlation between their starts and ends. Otherwise NaN.
    """

    size: Array
    n_calls: Array
    n_stale: Array
    birth: Array
    n_queued: Array
    n_steps: Array
    scale: Array
    acceptance: Array
    unmoved: Array
    correlation: Array

    def __repr__(self) -> str:
        return f"BatchHistory({len(self.size)} batches)"


@dataclass(frozen=True, eq=False, repr=False)
class History(Record, tag="History"):
    """One entry for each step of the loop; tied points leave in one step.

    Attributes
    ----------
    iteration, threshold, log_x
        The dead points so far, the last one's log Psi, and the volume left.
    logz, remaining_dlogz, remaining_fraction
        The textbook log Z with the live points' part, and that part as a log ratio and a share.
    live_ess, live_max
        The effective size of the live points' Psi, and their largest log Psi.
    n_proposals, n_likelihood_calls
        The candidates examined, and the calls made, so far.
    batches
        The queue's and the walks' history.
    """

    iteration: Array
    threshold: Array
    log_x: Array
    logz: Array
    remaining_dlogz: Array
    remaining_fraction: Array
    live_ess: Array
    live_max: Array
    n_proposals: Array
    n_likelihood_calls: Array
    batches: BatchHistory

    @property
    def acceptance(self) -> Array:
        """The share of the candidates examined so far that became live."""
        return self.iteration / self.n_proposals.clip(self.iteration)

    def __repr__(self) -> str:
        return f"History({len(self.iteration)} steps, {len(self.batches.size)} batches)"
