"""Scientific reasons to stop, and policies that combine them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from nismo.core import validate
from nismo.core.errors import InputError


class Step(NamedTuple):
    """The loop's state after one replacement; one row of ``result.history``."""

    iteration: int
    threshold: float
    log_x: float
    logz: float
    remaining_dlogz: float
    remaining_fraction: float
    live_ess: float
    live_max: float
    n_proposals: int
    n_likelihood_calls: int


@dataclass(frozen=True)
class Criterion(ABC):
    tolerance: float
    name: ClassVar[str]

    def __post_init__(self) -> None:
        validate.positive(self.name, self.tolerance)

    @abstractmethod
    def met(self, steps: Sequence[Step], logzerr: Callable[[], float]) -> bool: ...


class RemainingLogZ(Criterion):
    """The live points would add less than ``tolerance`` to log Z."""

    name = "dlogz"

    def met(self, steps: Sequence[Step], logzerr: Callable[[], float]) -> bool:
        return steps[-1].remaining_dlogz < self.tolerance


class RemainingFraction(Criterion):
    """The live points hold less than the share ``tolerance`` of Z."""

    name = "remaining_fraction"

    def met(self, steps: Sequence[Step], logzerr: Callable[[], float]) -> bool:
        return steps[-1].remaining_fraction < self.tolerance


class LiveESS(Criterion):
    """The live points' Psi is so even that their effective size is at least ``tolerance``."""

    name = "live_ess"

    def met(self, steps: Sequence[Step], logzerr: Callable[[], float]) -> bool:
        return steps[-1].live_ess >= self.tolerance


@dataclass(frozen=True)
class StableLogZ(Criterion):
    """Log Z has stayed within ``tolerance`` for the last ``window`` steps."""

    window: int = 100
    name = "stable_logz"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "window", validate.integer("window", self.window))

    def met(self, steps: Sequence[Step], logzerr: Callable[[], float]) -> bool:
        if (
            len(steps) <= self.window
            or abs(steps[-1].logz - steps[-self.window - 1].logz) > self.tolerance
        ):
            return False
        recent = [step.logz for step in steps[-self.window - 1 :]]
        return max(recent) - min(recent) <= self.tolerance


class LogZError(Criterion):
    """``result.logzerr`` is at most ``tolerance``."""

    name = "logzerr"

    def met(self, steps: Sequence[Step], logzerr: Callable[[], float]) -> bool:
        return logzerr() <= self.tolerance


@dataclass(frozen=True)
class StoppingPolicy:
    """Stop when ``"all"`` or ``"any"`` of the criteria hold on ``consecutive`` steps in a row.

    No stop comes before ``min_iterations``, unless the live points all tie.
    """

    criteria: Sequence[Criterion]
    mode: str = "all"
    consecutive: int = 1
    min_iterations: int = 0

    def __post_init__(self) -> None:
        given = self.criteria
        criteria = tuple(given) if isinstance(given, Sequence) else (given,)
        if not criteria or not all(isinstance(criterion, Criterion) for criterion in criteria):
            raise InputError(f"criteria must be a list such as [LogZError(0.01)], not {given!r}.")
        object.__setattr__(self, "criteria", criteria)
        validate.one_of("mode", self.mode, ("all", "any"))
        validate.integer("consecutive", self.consecutive)
        validate.integer("min_iterations", self.min_iterations, low=0)

    @property
    def required_error(self) -> float | None:
        """The error without which the policy cannot pass, if there is one."""
        errors = [c.tolerance for c in self.criteria if isinstance(c, LogZError)]
        if errors and (self.mode == "all" or len(errors) == len(self.criteria)):
            return min(errors) if self.mode == "all" else max(errors)
        return None

    def reason(self, steps: Sequence[Step], logzerr: Callable[[], float]) -> str:
        """The names of the criteria that hold, if they are enough; otherwise empty."""
        held = [criterion.name for criterion in self.criteria if criterion.met(steps, logzerr)]
        return "+".join(held) if self.mode == "any" or len(held) == len(self.criteria) else ""


def make_policy(
    dlogz: float | None, logzerr: float | None, stopping: StoppingPolicy | Criterion | None
) -> StoppingPolicy:
    """The policy for ``run``'s arguments; ``dlogz`` and ``logzerr`` together must both hold."""
    if stopping is not None:
        if dlogz is not None or logzerr is not None:
            raise InputError("Give stopping, or dlogz and logzerr, but not both kinds.")
        return stopping if isinstance(stopping, StoppingPolicy) else StoppingPolicy([stopping])
    criteria: list[Criterion] = [] if logzerr is None else [LogZError(logzerr)]
    if dlogz is not None or not criteria:
        criteria.insert(0, RemainingLogZ(1e-2 if dlogz is None else dlogz))
    return StoppingPolicy(criteria)
