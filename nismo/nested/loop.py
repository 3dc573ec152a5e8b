"""The nested importance sampling loop."""

import math
from dataclasses import dataclass, field

import numpy as np

from nismo.core.errors import ModelError
from nismo.nested.live import LiveSet
from nismo.nested.queue import LimitReached, Queue
from nismo.nested.stopping import Step, StoppingPolicy

SPENT = 0.02  # a pass of walks can gain no more precision once its live points hold this share
FRUITLESS_DRAWS = 10_000


@dataclass(frozen=True)
class Limits:
    iterations: float = math.inf
    proposals_per_replacement: float = math.inf
    candidates: float = math.inf  # from which no further batch is planned


@dataclass(eq=False)
class Loop:
    """One run. Step 1, fitting q0 and fixing it, is done before it starts."""

    queue: Queue
    n_live: int
    policy: StoppingPolicy
    limits: Limits
    live: LiveSet = field(init=False)
    steps: list[Step] = field(default_factory=list)
    n_iterations: int = 0

    def __post_init__(self) -> None:
        self.live = LiveSet(self.n_live)

    def run(self) -> tuple[bool, str]:
        """Run to the end; return whether the policy was met, and the reason for stopping."""
        try:
            reason = self._nest(self.live, self.steps)
            # A pass has a floor to its error. Further passes join the record and lower it.
            while (target := self.policy.required_error) and self._settled_error() > target:
                size = (
                    min(self.queue.n_planned // 8, 16_384) if self.queue.scheme.independent else 0
                )
                if size:
                    self.queue.draw(max(size, self.n_live))
                else:
                    self._nest(LiveSet(self.n_live), [])
                reason = "logzerr"
            return True, reason
        except LimitReached as limit:
            return False, str(limit)

    def _nest(self, live: LiveSet, steps: list[Step]) -> str:
        queue, passes = self.queue, 0
        self._populate(live)  # step 2: draw the live points from q0
        while not live.flat:
            if self.n_iterations >= self.limits.iterations:
                raise LimitReached("max_iterations")
            dying = live.remove_lowest()  # steps 3 and 4: remove the lowest, shrink the volume
            self.n_iterations += len(dying)
            while len(live.heap) < live.size:  # step 5: replace it from q0 above the threshold
                live.add(*queue.pop(live, dying, self.limits.proposals_per_replacement))
            steps.append(live.step(queue.n_examined, queue.pool.n_calls))

            reason = self.policy.reason(steps, self._error)
            passes = passes + 1 if reason else 0
            if (
                passes >= self.policy.consecutive
                and self.n_iterations >= self.policy.min_iterations
            ):
                # What is in flight will join the estimate, so the policy must hold with it too.
                if reason := self.policy.reason(steps, self._settled_error):
                    return reason  # step 6, the live points' part, is `LiveSet.finish`
            elif self._spent(steps):
                return "logzerr"
        return "flat"

    def _populate(self, live: LiveSet) -> None:
        """Draw until ``n_live`` points have positive Psi; those with none then leave first."""
        found, size = 0, live.size
        while found < live.size:
            batch, first = self.queue.draw(size)
            counts = found + np.cumsum(batch.log_psi > -np.inf)
            used = min(int(counts.searchsorted(live.size)) + 1, len(batch))
            for row, log_psi in enumerate(batch.log_psi[:used].tolist(), first):
                live.add(log_psi, row)
            self.queue.offer(batch[used:], first + used, -math.inf)
            found, drawn = int(counts[used - 1]), len(live.heap)
            if not found and drawn >= FRUITLESS_DRAWS:
                raise nothing_found(drawn, any(b.n_calls.any() for b in self.queue.batches))
            if drawn > found + self.limits.proposals_per_replacement * (found + 1):
                raise LimitReached("max_proposals_per_replacement")
            size = min(int((live.size - found) * drawn / max(found, 1)) + 16, drawn, 2**16)

    def _spent(self, steps: list[Step]) -> bool:
        """Whether only the error is still too large, and this pass can do no more for it."""
        return (
            steps[-1].remaining_fraction < SPENT
            and not self.queue.scheme.independent
            and self.policy.required_error is not None
            and self.n_iterations >= self.policy.min_iterations
            and bool(self.policy.reason(steps, lambda: 0.0))
            and self._error() > self.policy.required_error
        )

    def _error(self) -> float:
        """The error, or twice the mass that a heavy tail still hides.

        A run that has not yet met the large weights looks precise, and is too low.
        """
        return max(self.queue.integral().logzerr, 2 * self.queue.unseen())

    def _settled_error(self) -> float:
        self.queue.drain()
        return self._error()


def nothing_found(drawn: int, called: bool) -> ModelError:
    culprit = "likelihood" if called else "prior"
    return ModelError(
        f"The log {culprit} is -inf at all of the first {drawn:,} points drawn. Check "
        f"the {culprit} at one of your posterior draws, and the order of the parameters."
    )
