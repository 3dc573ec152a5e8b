"""Open a run's checkpoint and workers, and make sure that the likelihood is the same throughout."""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np
from scipy import special

from nismo.core import storage, validate
from nismo.core.arrays import ranks
from nismo.core.candidates import SENTINEL, Candidates
from nismo.core.errors import ModelError, StorageError
from nismo.model.callable import CallableModel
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
        pool = Pool(model, journal, n_workers, executor, calls, wall)
        stack.callback(pool.runner.close)
        if checkpoint is not None:
            _claim(pool, settings, generator, seeded=rng is not None)
        yield pool, generator


def probe(pool: Pool, seen: Candidates) -> None:
    """Refuse a noisy likelihood, and keep one value by which a checkpoint knows the model."""
    if seen.log_psi.max() == -np.inf or pool.calls_left < PROBE_CALLS or pool.out_of_time:
        return
    made = pool.journal.get("probe") is not None
    pool.n_calls += PROBE_CALLS * (not made or not len(pool.prepaid))
    if made:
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


def _claim(
    pool: Pool, settings: Mapping[str, Any], generator: np.random.Generator, seeded: bool
) -> None:
    """Make sure that the checkpoint is this run's, and take its seed if the run has none."""
    journal, model = pool.journal, pool.model
    shape = {"parameter names": model.parameter_names, "bounds": (model.bounds, model.periodic)}
    wanted = {name: storage.digest(value) for name, value in {**shape, **settings}.items()}
    if (stored := journal.get("identity")) is not None:
        known = dict(stored["settings"])
        if journal.format == 1 and "draws" in known:
            # Its digest is of weights that are now made otherwise. Values are found by their
            # points, so other draws could do no harm.
            known["draws"] = wanted.get("draws")
        different = [name for name in wanted if wanted[name] != known.get(name)]
        if not seeded and stored["rng"]["bit_generator"] == "PCG64":
            generator.bit_generator.state = stored["rng"]
        if storage.digest(generator.bit_generator.state) != storage.digest(stored["rng"]):
            different.append("rng")
        rows = () if different else _witnesses(journal)
        if not all(_same(row, pool.evaluate_afresh(row.points[0])) for row in rows):
            different.append("likelihood, prior or data")
        if not different:
            if known != stored["settings"]:
                journal.put("identity", {**stored, "settings": known})
            return
        # Only a model that never gave a finite value leaves nothing worth keeping.
        if any(np.isfinite(piece.log_likelihood).any() for piece in journal.earlier):
            raise StorageError(
                f"The checkpoint {journal.path} is from a run with different "
                f"{' and '.join(different)}. It was left as it is. Restore what changed to "
                "resume, or give another path to start afresh."
            )
        journal.clear()
    journal.put("identity", {"settings": wanted, "rng": generator.bit_generator.state})


def _witnesses(journal: Journal) -> Iterator[Candidates]:
    """Stored points by which to know the model: its best, then others as far apart as can be."""
    if (best := journal.get("probe")) is not None:
        yield best
    if journal.earlier:
        # Spaced geometrically, since the early pieces lie furthest out.
        places = np.unique(np.geomspace(1, len(journal.earlier), 200).round().astype(int) - 1)
        rows = Candidates.join([journal.earlier[k][:256] for k in places])
        rows = rows[rows.n_calls > 0] if rows.n_calls.any() else rows
        scores = special.ndtri(ranks(rows.points, np.ones(len(rows))))
        nearest = np.linalg.norm(scores, axis=1)
        for _ in range(WITNESSES - 1):
            yield rows[[k := nearest.argmax()]]
            nearest = np.minimum(nearest, np.linalg.norm(scores - scores[k], axis=1))
