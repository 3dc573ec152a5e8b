"""A task is a batch of candidates whose content is fixed before any of it is evaluated."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.model.callable import CallableModel
from nismo.morph.interface import Proposal
from nismo.parallel.journal import POINTS, Journal


class Task(Protocol):
    """Any run of its rows can be made anywhere, and comes out the same."""

    @property
    def size(self) -> int: ...

    @property
    def cost(self) -> int:
        """The most likelihood calls that one row can take."""
        ...

    @property
    def key(self) -> str:
        """The name that a checkpoint files its rows under; it depends on their content alone."""
        ...

    def recall(self, journal: Journal, label: str) -> dict[int, Candidates]:
        """The runs of its rows that a checkpoint holds, by first row."""
        ...

    def part(self, start: int, stop: int) -> "Job": ...


class Job(Protocol):
    @property
    def needs_q0(self) -> bool: ...

    def run(self, model: CallableModel, q0: Proposal, /) -> Candidates: ...


@dataclass(frozen=True, eq=False)
class Evaluate:
    """Evaluate given points. If they are ``degenerate``, an exception there counts as NaN."""

    points: Array
    log_q0: Array
    degenerate: bool = False
    cost = 1
    key = POINTS
    needs_q0 = False

    @property
    def size(self) -> int:
        return len(self.points)

    def recall(self, journal: Journal, label: str) -> dict[int, Candidates]:
        found = journal.points.runs(self.points).items()
        return {row: run.under(self.log_q0[row : row + len(run)]) for row, run in found}

    def part(self, start: int, stop: int) -> "Evaluate":
        return Evaluate(self.points[start:stop], self.log_q0[start:stop], self.degenerate)

    def run(self, model: CallableModel, q0: Proposal) -> Candidates:
        if not self.degenerate:
            return model.evaluate(self.points, self.log_q0)
        try:
            with np.errstate(all="ignore"):
                return model.evaluate(self.points, self.log_q0)
        except Exception:  # such as a singular matrix, where two parameters are equal
            nan, calls = np.full(self.size, np.nan), np.ones(self.size, np.int32)
            zero = np.full(self.size, -np.inf)
            return Candidates(self.points, nan, nan, self.log_q0, zero, nan, calls, 0 * calls)
