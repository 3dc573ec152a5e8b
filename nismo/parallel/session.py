"""Open a run's checkpoint and workers, and make sure that the likelihood is the same throughout."""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

from nismo.core import storage, validate
from nismo.core.candidates import Candidates
from nismo.core.errors import ModelError, StorageError
from nismo.model.callable import SENTINEL, CallableModel
from nismo.parallel.journal import Journal
from nismo.parallel.pool import Pool

PROBE_CALLS = 2
WITNESSES = 10


@contextmanager
def open_pool(
    model: CallableModel,
    rng: validate.Seed,
    settings: Mapping[str, Any],
    *,
    checkpoint: storage.PathLike | None,
    n_workers: int,
    executor: Executor | None,
    max_calls: int | None,
    max_wall_time: float | None,
) -> Iterator[tuple[Pool, np.random.Generator]]:
    """A pool and the run's generator. A checkpoint made with other ``settings`` is refused."""
    calls = math.inf if max_calls is None else validate.integer("max_likelihood_calls", max_calls)
    wall = math.inf if max_wall_time is None else validate.positive("max_wall_time", max_wall_time)
    generator = validate.generator(rng)
    with ExitStack() as stack:
        journal = stack.enter_context(closing(Journal(checkpoint)))
        if checkpoint is not None:
            _match(journal, model, settings, generator, seeded=rng is not None)
        pool = Pool(model, journal, n_workers, executor, calls, wall)
        stack.callback(pool.runner.close)
        if not all(_same(row, pool.evaluate_afresh(row.points[0])) for row in _witnesses(journal)):
            raise _refusal(journal, "likelihood, prior or data")
        try:
            yield pool, generator
        except ModelError:
            if journal.get("probe") is None:  # the model never worked, so its values are worthless
                journal.clear()
            raise


def _witnesses(journal: Journal) -> Iterator[Candidates]:
    """Stored points by which to know the model: its best, then low and random ones in turn."""
    if (best := journal.get("probe")) is not None:
        yield best
    rng = np.random.default_rng(0)
    for k, piece in enumerate(journal.samples(WITNESSES - 1)):
        called = np.where(piece.n_calls > 0, piece.log_likelihood, np.inf)
        yield piece[[called.argmin() if k % 2 else rng.integers(len(piece))]]


def probe(pool: Pool, seen: Candidates) -> None:
    """Refuse a noisy likelihood, and keep one value by which a checkpoint knows the model."""
    if seen.log_psi.max() == -np.inf or pool.calls_left < PROBE_CALLS or pool.out_of_time:
        return
    pool.n_calls += PROBE_CALLS
    if pool.journal.get("probe") is not None:
        return
    point = seen.points[np.argmax(seen.log_posterior)]
    first, second = (pool.evaluate_afresh(point) for _ in range(PROBE_CALLS))
    if not _same(first, second):
        where = pool.model.describe(point)
        raise ModelError(
            f"The likelihood is noisy: two calls at {where} "
            f"gave log posteriors of {first.log_psi[0]} and {second.log_psi[0]}. It must be a "
            "deterministic function; fix the seed of any simulation inside it."
        )
    pool.journal.put("probe", first)


def _same(a: Candidates, b: Candidates) -> bool:
    first, second = (np.concatenate([c.log_likelihood, c.log_prior]) for c in (a, b))
    # A value may differ in its last digits between batches, and may be single precision.
    slack = 1e-7 + min(1e-6 * np.abs(first).max(), 1e-3)
    blobs = [c.blobs is not None and (c.blobs.dtype, c.blobs.shape) for c in (a, b)]
    alike = blobs[0] == blobs[1] or first[0] <= SENTINEL
    return alike and bool(np.allclose(first, second, rtol=1e-10, atol=slack))


def _match(
    journal: Journal,
    model: CallableModel,
    settings: Mapping[str, Any],
    generator: np.random.Generator,
    seeded: bool,
) -> None:
    shape = {"parameter names": model.parameter_names, "bounds": (model.bounds, model.periodic)}
    wanted = {name: storage.digest(value) for name, value in {**shape, **settings}.items()}
    stored = journal.get("identity")
    if stored is None:
        journal.put("identity", {"settings": wanted, "rng": generator.bit_generator.state})
        return
    different = [name for name in wanted if wanted[name] != stored["settings"].get(name)]
    if not seeded and stored["rng"]["bit_generator"] == "PCG64":
        generator.bit_generator.state = stored["rng"]
    if storage.digest(generator.bit_generator.state) != storage.digest(stored["rng"]):
        different.append("rng")
    if different:
        raise _refusal(journal, " and ".join(different))


def _refusal(journal: Journal, what: str) -> StorageError:
    return StorageError(
        f"The checkpoint {journal.path} is from a run with different {what}. It was left as it "
        "is. Restore what changed to resume, or give another path to start afresh."
    )
