"""Run jobs here or on an executor, and hand back each one as it finishes."""

import os
import time
import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import Any

from nismo.core.candidates import Candidates
from nismo.core.errors import InputError, WorkerError
from nismo.model.callable import CallableModel
from nismo.morph.interface import Proposal
from nismo.parallel.tasks import Job

THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")


@dataclass(frozen=True, eq=False)
class Ticket:
    """A job, and the place of its rows."""

    job: Job
    q0: Any
    order: int
    start: int


Derive = Callable[[CallableModel], CallableModel]
Finished = tuple[Ticket, Candidates, float]


class Local:
    """Runs each job in this process, when it is waited for."""

    def __init__(self, model: CallableModel) -> None:
        self.model = model
        self.waiting: deque[Ticket] = deque()

    def submit(self, ticket: Ticket) -> None:
        self.waiting.append(ticket)

    def wait(self, timeout: float) -> Finished | None:
        ticket, start = self.waiting.popleft(), time.perf_counter()
        return ticket, ticket.job.run(self.model, ticket.q0), time.perf_counter() - start

    def close(self) -> None:
        self.waiting.clear()


class Remote:
    """Runs jobs on an executor, sending each worker the model and q0 once.

    A job carries only tokens. A worker that lacks their objects says so, and one job goes back
    out with the objects for each worker that asked. The others wait for the next job to finish.
    """

    def __init__(self, model: CallableModel, executor: Executor | None, n_workers: int) -> None:
        from nismo.parallel import worker

        self.worker, self.model = worker, model
        self.parcels: dict[str, bytes] = {}
        self.tokens: dict[int, tuple[str, Any]] = {}
        self.done: SimpleQueue[Future[Any]] = SimpleQueue()
        self.flying: dict[Future[Any], tuple[Ticket, str | None]] = {}
        self.held: deque[Ticket] = deque()
        self._token(model)
        self.owned = executor is None
        self.executor: Any = self._start(n_workers) if executor is None else executor

    def submit(self, ticket: Ticket, missing: Any = None) -> None:
        objects = (self.model, ticket.q0) if ticket.job.needs_q0 else (self.model,)
        parcels = {token: self.parcels[token] for token in missing.tokens} if missing else {}
        arguments = ticket.job, tuple(map(self._token, objects)), parcels, uuid.uuid4().hex
        try:
            future = self.executor.submit(self.worker.work, *arguments)
        except RuntimeError as error:
            raise _lost(error) from error
        self.flying[future] = ticket, missing.worker if missing else None
        future.add_done_callback(self.done.put)

    def wait(self, timeout: float) -> Finished | None:
        try:
            future = self.done.get(timeout=timeout)
        except Empty:
            return None
        ticket, _ = self.flying.pop(future)
        try:
            answer = future.result()
        except Exception as error:
            raise _lost(error) from error
        if isinstance(answer, Exception):
            raise answer
        if not isinstance(answer, self.worker.Missing):
            while self.held:
                self.submit(self.held.popleft())
            return ticket, answer[0], answer[1]
        if any(answer.worker == asker for _, asker in self.flying.values()):
            self.held.append(ticket)
        else:
            self.submit(ticket, answer)
        return None

    def close(self) -> None:
        if self.owned:
            self.executor.shutdown(wait=True, kill_workers=True)
        else:
            for future in self.flying:
                future.cancel()

    def _token(self, value: CallableModel | Proposal) -> str:
        import cloudpickle

        if id(value) not in self.tokens:
            token = uuid.uuid4().hex
            try:
                self.parcels[token] = cloudpickle.dumps(value)
            except Exception as error:
                raise InputError(
                    f"{value!r} cannot be sent to workers: {error}. Open files, locks and "
                    "connections inside the likelihood, or use n_workers=1."
                ) from error
            self.tokens[id(value)] = token, value  # holding the value keeps its id unique
        return self.tokens[id(value)][0]

    def _start(self, n_workers: int) -> Executor:
        import loky

        threads = str(max(1, loky.cpu_count() // n_workers))
        names = [*(f"{name}_NUM_THREADS" for name in THREAD_VARIABLES), "VECLIB_MAXIMUM_THREADS"]
        return loky.ProcessPoolExecutor(
            n_workers,
            initializer=self.worker.start,
            initargs=(os.getpid(), dict(self.parcels)),
            env=dict.fromkeys(names, threads),
        )


class Borrowed:
    """Runs the jobs of a model that is made from the user's, on the workers that hold that."""

    def __init__(self, runner: Remote, derive: Derive) -> None:
        self.runner, self.derive, self.wait = runner, derive, runner.wait

    def submit(self, ticket: Ticket) -> None:
        self.runner.submit(replace(ticket, job=OnDerived(ticket.job), q0=self.derive))

    def close(self) -> None:
        """The workers are their owner's to end."""


@dataclass(frozen=True)
class OnDerived:
    """What makes the model travels in the place of q0."""

    job: Job
    needs_q0 = True

    def run(self, model: CallableModel, derive: Any) -> Candidates:
        return self.job.run(derive(model), derive)


def _lost(error: Exception) -> WorkerError:
    return WorkerError(
        f"A worker died or could not be reached: {error!r}. The usual causes are a crash in the "
        "likelihood and lack of memory; n_workers=1 shows a crash in place."
    )
