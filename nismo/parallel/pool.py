"""The one route to the likelihood: it splits tasks into jobs, and keeps the budget and the books.

The rows that run depend only on the tasks and the budget: a row runs if the calls of all
earlier rows, plus the most that it can take, fit. Timing decides only how rows are grouped.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate, count
from typing import Any

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.core.errors import InputError
from nismo.model.callable import CallableModel
from nismo.parallel.dispatch import Borrowed, Derive, Local, Remote, Ticket
from nismo.parallel.index import PointIndex
from nismo.parallel.journal import Journal
from nismo.parallel.tasks import Evaluate, Task

SHORTEST_JOB = 0.02  # seconds; the coordinator's cost for a job must stay small beside this
LONGEST_JOB = 0.5  # seconds; bounds what a kill loses, and how far a time limit is overrun
FEWEST_BATCHED = 64  # rows to which a time limit may cut a batched call
ASSUMED_WORKERS = 64  # for an executor whose size was not given


@dataclass(eq=False)
class Order:
    number: int
    task: Task
    q0: Any
    pieces: dict[int, Candidates]  # finished rows by first row, the checkpoint's included
    prepaid: Array  # whether each row's calls were counted with an earlier leg of the run
    issued: int = 0  # rows before this one are finished or on their way
    running: set[int] = field(default_factory=set)

    def cost_of(self, start: int, piece: Candidates) -> int:
        return int(piece.n_calls[~self.prepaid[start : start + len(piece)]].sum())

    def reach(self, rows: float) -> int:
        """The row up to which this many more new ones can take the order."""
        new = np.cumsum(~self.prepaid[self.issued :])
        return self.issued + int(new.searchsorted(max(rows, 0), "right"))

    def finished(self) -> list[Candidates]:
        """The unbroken run of finished rows from the first."""
        parts, row = [], 0
        while row < self.issued and row in self.pieces:
            piece = self.pieces[row]
            parts.append(piece if row + len(piece) <= self.issued else piece[: self.issued - row])
            row += len(piece)
        return parts


def check_workers(n_workers: int, executor: Executor | None) -> int:
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise InputError(f"executor must be a concurrent.futures.Executor, not {executor!r}.")
    return validate.integer("n_workers", n_workers, high=validate.MAX_WORKERS)


class Pool:
    """Tasks are submitted ahead, and collected first in, first out."""

    def __init__(
        self,
        model: CallableModel,
        journal: Journal | None = None,
        n_workers: int = 1,
        executor: Executor | None = None,
        max_calls: float = math.inf,
        max_wall_time: float = math.inf,
    ) -> None:
        self.model, self.journal = model, journal or Journal(None)
        self.max_calls, self.deadline = max_calls, time.monotonic() + max_wall_time
        self.n_calls = 0  # of the tasks collected so far
        self.prepaid = PointIndex([])  # work in the checkpoint that `n_calls` already holds
        self.on_nan: Callable[[Candidates], object] = model.refuse_nan
        self.orders: deque[Order] = deque()
        self.numbers = count()
        self.seconds_per_call: float | None = None
        self.serial = executor is None and n_workers == 1
        self.n_workers = n_workers if executor is None or n_workers > 1 else ASSUMED_WORKERS
        self.runner: Local | Remote | Borrowed = (
            Local(model) if self.serial else Remote(model, executor, n_workers)
        )
        self.sections: dict[str, int] = {}  # the calls of each that has been closed
        self.prepaid_sections: Mapping[str, int] = {}  # those of them that earlier legs made
        self.open: list[Pool] = []
        self.whole: Pool | None = None  # that this is a section of
        self.cost = 1  # in its calls

    @property
    def total_calls(self) -> int:
        running = sum(part.cost * part.n_calls for part in self.open)
        return self.n_calls + sum(self.sections.values()) + running

    @property
    def calls_left(self) -> float:
        shared = float(np.floor(self.whole.calls_left / self.cost)) if self.whole else math.inf
        return min(self.max_calls - self.total_calls, shared)

    @property
    def out_of_time(self) -> bool:
        return self.seconds_left < 0

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @contextmanager
    def limited(self, calls: float = math.inf, seconds: float = math.inf) -> Iterator[None]:
        """Give one stage only a part of what is left."""
        limits = self.max_calls, self.deadline
        self.max_calls = min(self.max_calls, self.total_calls + calls)
        self.deadline = min(self.deadline, time.monotonic() + seconds)
        try:
            yield
        finally:
            self.max_calls, self.deadline = limits

    @contextmanager
    def section(self, name: str, derive: Derive, cost: int) -> Iterator["Pool"]:
        """A pool for a model that is made from this one, and takes ``cost`` of its calls a row.

        It has the same workers and limits, and a part of the checkpoint under its name.
        """
        self.journal.commit()
        part = Pool(derive(self.model), self.journal.section(name))
        part.whole, part.cost, part.n_calls = self, cost, self.sections.pop(name, 0) // cost
        if (stored := part.journal.points.rows) is not None:
            part.prepaid = PointIndex([stored[: self.prepaid_sections.get(name, 0) // cost]])
        self.open.append(part)
        part.max_calls = part.n_calls + max(part.calls_left, 0)
        part.deadline, part.numbers = self.deadline, self.numbers
        part.seconds_per_call = self.seconds_per_call and cost * self.seconds_per_call
        if isinstance(self.runner, Remote):
            part.serial, part.n_workers = False, self.n_workers
            part.runner = Borrowed(self.runner, derive)
        try:
            yield part
        finally:
            self.seconds_per_call = part.seconds_per_call and part.seconds_per_call / cost
            self.sections[name] = cost * self.open.pop().n_calls
            most = dict(self.journal.get("sections") or {})
            most[name] = max(most.get(name, 0), self.sections[name])
            self.journal.put("sections", most)

    @contextmanager
    def tolerating(self, on_nan: Callable[[Candidates], object]) -> Iterator[None]:
        """Count a NaN as zero density, unless ``on_nan``, which is given those rows, raises."""
        before, self.on_nan = self.on_nan, on_nan
        try:
            yield
        finally:
            self.on_nan = before

    def submit(self, task: Task, q0: Any = None, label: str = "") -> None:
        pieces, prepaid = task.recall(self.journal, label), np.zeros(task.size, bool)
        for start, piece in pieces.items():
            prepaid[start : start + len(piece)] = self.prepaid.find(piece.points) >= 0
        self.orders.append(Order(next(self.numbers), task, q0, pieces, prepaid))
        self._prefetch()

    def collect(self) -> Candidates | None:
        """The oldest task's rows. Fewer than its size, or None, means that a limit was reached."""
        order = self.orders[0]
        while True:
            while order.running and not self.out_of_time:
                self._receive()
            parts = order.finished()
            starts = accumulate(map(len, parts), initial=0)
            spent = sum(map(order.cost_of, starts, parts))
            affordable = min(self.calls_left - spent, 2**62) // order.task.cost
            stop = order.reach(0 if self.out_of_time else affordable)
            if stop <= order.issued:
                break
            self._issue(order, stop)
        self.orders.popleft()
        self.n_calls += spent
        if sum(map(len, parts)) < order.task.size:
            self._abandon(order, spent)
        self._prefetch()
        return Candidates.join(parts) if parts else None

    def evaluate(self, points: Array, log_q0: Array | None = None) -> Candidates | None:
        """Evaluate points now; the queue must be empty."""
        if not len(points):
            return None
        log_q0 = np.zeros(len(points)) if log_q0 is None else log_q0
        self.submit(Evaluate(points, log_q0))
        return self.collect()

    def try_at(self, points: Array) -> Candidates | None:
        """Evaluate points at which a sound model may fail; the density there counts as zero."""
        self.submit(Evaluate(points, np.zeros(len(points)), degenerate=True))
        with self.tolerating(lambda rows: None):
            return self.collect()

    def evaluate_afresh(self, point: Array) -> Candidates:
        """Evaluate one point outside the checkpoint and the books."""
        self.runner.submit(Ticket(Evaluate(point[None], np.zeros(1)), None, -1, 0))
        while (answer := self.runner.wait(0.2)) is None:
            pass
        return answer[1]

    def _abandon(self, order: Order, counted: int) -> None:
        """Drop the queue at a limit, and count the calls of whatever ran out of turn."""
        for dropped in (order, *self.orders):
            ran = [
                (start, piece) for start, piece in dropped.pieces.items() if start < dropped.issued
            ]
            if self.out_of_time:
                self.n_calls += sum(dropped.cost_of(*part) for part in ran)
        self.n_calls -= counted * self.out_of_time
        self.orders.clear()

    def _prefetch(self) -> None:
        """Start every whole task that fits the budget even if all before it cost their most."""
        if self.serial:
            return
        reserved = 0
        for order in self.orders:
            reserved += order.task.size * order.task.cost
            if reserved > self.calls_left:
                break
            self._issue(order, order.task.size)

    def _issue(self, order: Order, stop: int) -> None:
        """Start rows up to ``stop``; in this process, only the next job's worth of them."""
        while order.issued < stop:
            start = order.issued
            known = [s + len(p) for s, p in order.pieces.items() if s <= start < s + len(p)]
            if known:
                order.issued = min(known[0], stop)
                continue
            end = min(
                stop, start + self._job_rows(order.task), *(s for s in order.pieces if s > start)
            )
            order.issued = end
            order.running.add(start)
            self.runner.submit(Ticket(order.task.part(start, end), order.q0, order.number, start))
            if self.serial:
                return

    def _job_rows(self, task: Task) -> int:
        if self.model.vectorized:
            # Splitting may cost a batched likelihood its efficiency, so split only to feed workers.
            # A job is whole batches, so that timing cannot change the rows that go together.
            share, batch = task.size / max(self.n_workers - 1, 1), self.model.batch_size
            seconds = (self.seconds_per_call or math.inf) * task.cost
            longest = batch * max(LONGEST_JOB // (batch * seconds), 1)
            if self.deadline < math.inf:
                longest = min(longest, max(4 * LONGEST_JOB / seconds, FEWEST_BATCHED / self.cost))
            return math.ceil(min(max(share, SHORTEST_JOB / seconds), longest))
        # Walks in one job share the cost of each step; single calls are better spread thin.
        share = task.size / (self.n_workers * (1 if self.serial or task.cost > 1 else 2))
        if self.seconds_per_call is None:
            return 1 if self.serial else math.ceil(share)
        seconds = self.seconds_per_call * task.cost
        return math.ceil(min(max(share, SHORTEST_JOB / seconds), LONGEST_JOB / seconds))

    def _receive(self) -> None:
        if answer := self.runner.wait(0.1):
            ticket, piece, seconds = answer
            for order in self.orders:
                if order.number == ticket.order:
                    piece = self._file(order.task, ticket.start, piece)
                    order.pieces[ticket.start] = piece
                    order.running.discard(ticket.start)
                    rate = max(seconds, 1e-9) / (len(piece) * order.task.cost)
                    self.seconds_per_call = 0.7 * (self.seconds_per_call or rate) + 0.3 * rate
        self.journal.commit(when_due=True)

    def _file(self, task: Task, start: int, piece: Candidates) -> Candidates:
        """Keep a piece's values, even if a NaN among them ends the run."""
        undefined = np.isnan(piece.height)
        if not undefined.any():
            self.journal.add(task.key, start, piece)
            return piece
        self.journal.add(task.key, start, piece[~undefined])
        self.on_nan(piece[undefined])
        log_likelihood, log_prior = np.fmax([piece.log_likelihood, piece.log_prior], -np.inf)
        return replace(piece, log_likelihood=log_likelihood, log_prior=log_prior)
