"""The first-in, first-out queue of candidates, and the record of all that it has delivered."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import fields

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.nested.live import LiveSet
from nismo.nested.schemes.base import Scheme
from nismo.parallel.pool import Pool
from nismo.parallel.tasks import Task
from nismo.results import quadrature
from nismo.results.history import BatchHistory
from nismo.results.pareto import ParetoTail

DEPTH = 3  # batches in flight


class LimitReached(Exception):
    """A hard limit ended the run; the message is its name."""


class Queue:
    """Keeps ``DEPTH`` batches in flight while the loop consumes the one before them.

    A batch is planned when the loop first needs an earlier one, from the live points of that
    moment. Its content therefore depends on the seed and its place, and on nothing else. No batch
    is planned once there are ``most`` candidates.
    """

    def __init__(
        self, pool: Pool, scheme: Scheme, size: int | None, most: float, report: Callable[[], None]
    ) -> None:
        self.pool, self.scheme, self.most, self.report = pool, scheme, most, report
        self.depth = DEPTH if size is None else min(DEPTH, size)
        self.batch_size = None if size is None else size // self.depth
        self.flying: deque[Task] = deque()
        self.arrived: deque[tuple[Task, int]] = deque()  # with each one's place in `batches`
        self.batches: list[Candidates] = []
        self.offsets = [0]
        self.entries: list[dict[str, float]] = []
        self.n_tasks = self.n_planned = self.n_examined = 0
        self.limit = ""
        self.ahead: deque[tuple[float, int]] = deque()  # the current batch's hopeful rows
        self.end = 0  # the row after the current batch
        self._integral: tuple[int, quadrature.Integral] | None = None
        self._unseen = 0, 0.0

    def draw(self, size: int) -> tuple[Candidates, int]:
        """Unconstrained draws, now, and the row of the first; for starting a live set."""
        self.drain()
        while self.arrived:
            self._learn()
        self.ahead.clear()
        self._submit(self.scheme.draw(size))
        return self._next_batch(-math.inf)

    def pop(self, live: LiveSet, dying: list[int], most: float) -> tuple[float, int]:
        """The next candidate above the threshold, as its log Psi and its row in the record."""
        first = self.n_examined
        while True:
            while self.ahead:
                log_psi, row = self.ahead.popleft()
                if log_psi > live.threshold:
                    self.n_examined = min(row + 1, first + most)  # type: ignore[assignment]
                    if row - first >= most:
                        raise LimitReached("max_proposals_per_replacement")
                    return log_psi, row
            self.n_examined = self.end
            if self.end - first >= most:
                raise LimitReached("max_proposals_per_replacement")
            self._plan(live, dying)
            self.offer(*self._next_batch(live.threshold), live.threshold)

    def offer(self, batch: Candidates, first_row: int, threshold: float) -> None:
        """Make a batch the current one."""
        hopeful = np.flatnonzero(batch.log_psi > threshold)
        self.ahead = deque(
            zip(batch.log_psi[hopeful].tolist(), (hopeful + first_row).tolist(), strict=True)
        )
        self.n_examined, self.end = first_row, first_row + len(batch)

    def drain(self) -> None:
        """Wait for what is in flight. It is paid for, so it joins the record."""
        while self.flying:
            self._receive()

    def integral(self) -> quadrature.Integral:
        """The quadrature over every candidate that has arrived."""
        if self._integral is None or self._integral[0] != len(self.batches):
            log_psi, birth = (
                np.concatenate([np.empty(0), *(getattr(batch, name) for batch in self.batches)])
                for name in ("log_psi", "birth")
            )
            self._integral = (
                len(self.batches),
                quadrature.integrate(log_psi, birth, self.scheme.replicates),
            )
        return self._integral[1]

    def unseen(self) -> float:
        """The share of Z above independent draws' largest Psi; walks climb there by themselves."""
        if self.offsets[-1] > 1.03 * self._unseen[0] and self.scheme.independent:  # it is costly
            self._unseen = (
                self.offsets[-1],
                ParetoTail.of(np.exp(self.integral().log_weights)).unseen,
            )
        return self._unseen[1]

    def rows(self, rows: Array) -> Candidates:
        """Some rows of the record, in ascending order."""
        rows = np.sort(rows)
        cuts = rows.searchsorted(self.offsets)
        return Candidates.join(
            [
                self.batches[k][rows[cuts[k] : cuts[k + 1]] - self.offsets[k]]
                for k in np.flatnonzero(np.diff(cuts))
            ]
        )

    def history(self) -> BatchHistory:
        while self.arrived:
            self._learn()
        names = [field.name for field in fields(BatchHistory)]
        return BatchHistory(
            *(np.array([e.get(name, np.nan) for e in self.entries]) for name in names)
        )

    def _plan(self, live: LiveSet, dying: list[int]) -> None:
        while len(self.flying) + len(self.arrived) < self.depth and not self.limit:
            size = self.batch_size or self.scheme.batch_size(live.size, self.n_planned)
            if self.scheme.independent:
                self._submit(self.scheme.draw(size))
            else:
                snapshot = self.rows(np.array([row for _, row in live.heap] + dying))
                self._submit(self.scheme.plan(size, snapshot, live.threshold, live.log_x))

    def _submit(self, task: Task) -> None:
        if self.n_planned >= self.most:
            self.limit = self.limit or "planned_size"
        if self.n_planned + task.size > validate.max_candidates(self.pool.model.ndim):
            self.limit = "max_stored_candidates"
        if not self.limit:
            self.pool.submit(task, self.scheme.q0, f"sampling/{self.n_tasks}")
            self.flying.append(task)
            self.n_tasks, self.n_planned = self.n_tasks + 1, self.n_planned + task.size

    def _receive(self) -> None:
        task, batch = self.flying.popleft(), self.pool.collect()
        if batch is None or len(batch) < task.size:
            self.limit = "max_wall_time" if self.pool.out_of_time else "max_likelihood_calls"
            self.flying.clear()
        if batch is not None:
            self.arrived.append((task, len(self.batches)))
            self.batches.append(batch)
            self.offsets.append(self.offsets[-1] + len(batch))
            cost = {"size": len(batch), "n_calls": int(batch.n_calls.sum())}
            queued = sum(task.size for task in self.flying)
            self.entries.append({**cost, "birth": batch.birth[0], "n_queued": queued, "n_stale": 0})
            self.report()

    def _learn(self) -> int:
        task, k = self.arrived.popleft()
        self.entries[k].update(self.scheme.learn(task, self.batches[k]))
        return k

    def _next_batch(self, threshold: float) -> tuple[Candidates, int]:
        if self.flying and not self.arrived:
            self._receive()
        if not self.arrived:
            raise LimitReached(self.limit)
        k = self._learn()
        self.entries[k]["n_stale"] = int(np.count_nonzero(self.batches[k].log_psi <= threshold))
        return self.batches[k], self.offsets[k]
