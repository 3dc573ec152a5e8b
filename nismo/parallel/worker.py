"""What runs in a worker: keep the model and q0 once they arrive, and run jobs."""

import os
import threading
import time
import traceback
import uuid
from dataclasses import dataclass
from typing import Any

import cloudpickle

from nismo.core.candidates import Candidates
from nismo.core.errors import NISMOError, WorkerError
from nismo.parallel.tasks import Job

KEPT = 6  # objects that a long-lived worker keeps, the least recently used leaving first
_kept: dict[str, Any] = {}
_lock = threading.Lock()
_name = uuid.uuid4().hex


@dataclass(frozen=True)
class Missing:
    """The answer of a worker that has not yet been sent some of a job's objects."""

    worker: str
    tokens: tuple[str, ...]


def work(
    job: Job, tokens: tuple[str, ...], parcels: dict[str, bytes], attempt: str
) -> tuple[Candidates, float] | Missing | NISMOError:
    """Run a job with the model and q0 that ``tokens`` name; also return its seconds.

    ``attempt`` is unique, because Dask answers a repeated call from its cache. Errors are
    returned, because a user's exception may not survive pickling.
    """
    try:
        with _lock:
            _unpack(parcels)
            if missing := tuple(token for token in tokens if token not in _kept):
                return Missing(f"{_name}-{os.getpid()}", missing)
            for token in tokens:
                _kept[token] = _kept.pop(token)
            model, q0 = _kept[tokens[0]], _kept[tokens[-1]]
        start = time.perf_counter()
        return job.run(model, q0), time.perf_counter() - start
    except Exception as error:
        trace = f"The worker's traceback:\n{traceback.format_exc()}"
        if isinstance(error, NISMOError):
            return type(error)(f"{error}\n\n{trace}")
        return WorkerError(f"A worker raised {error!r}.\n\n{trace}")


def start(parent: int, parcels: dict[str, bytes]) -> None:
    """Set up one of the package's own workers, which must end when its parent does."""
    import signal

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the coordinator's to handle
    try:
        _unpack(parcels)
    except Exception:
        return  # the first job asks for the model again, and reports why it cannot be read


def _unpack(parcels: dict[str, bytes]) -> None:
    for token, payload in parcels.items():
        if token not in _kept:
            _kept[token] = cloudpickle.loads(payload)
    for token in list(_kept)[:-KEPT]:
        del _kept[token]
