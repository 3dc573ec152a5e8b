"""Open a run's checkpoint and workers, and make sure that the likelihood is the same throughout."""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

from nismo import storage, validate
from nismo.candidates import Candidates
from nismo.errors import ModelError, StorageError
from nismo.model import CallableModel
from nismo.parallel.journal import Journal
from nismo.parallel.pool import Pool

PROBE_CALLS = 2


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
        known = journal.get("probe")
        if known is not None and not _same(known, pool.evaluate_afresh(known.points[0])):
            raise _refusal(journal, "likelihood, prior or data")
        yield pool, generator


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
        where = validate.describe(point, pool.model.parameter_names)
        raise ModelError(
            f"The likelihood is noisy: two calls at {where} "
            f"gave log posteriors of {first.log_psi[0]} and {second.log_psi[0]}. It must be a "
            "deterministic function; fix the seed of any simulation inside it."
        )
    pool.journal.put("probe", first)


def _same(a: Candidates, b: Candidates) -> bool:
    first, second = (np.concatenate([c.log_likelihood, c.log_prior]) for c in (a, b))
    return bool(np.allclose(first, second, rtol=1e-12, atol=1e-7))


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
