"""Everything that `evidence` does before it freezes q0."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nismo import checks
from nismo.candidates import Candidates
from nismo.driver.explore import Exploration, Prior
from nismo.driver.pilots import Pilots
from nismo.driver.search import take_in_missed
from nismo.errors import ModelError
from nismo.morph.layered import Layers
from nismo.morph.proposal import HELD_OUT, MorphProposal
from nismo.morph.training import Sample, split
from nismo.parallel.pool import Pool
from nismo.parallel.session import probe
from nismo.progress import Reporter
from nismo.result import Check
from nismo.sampler import CHECKED_DRAWS
from nismo.storage import Record

POOR = 10.0  # a variance of Psi / Z past which pilots alone no longer find the posterior


@dataclass(frozen=True, eq=False)
class Prepared(Record):
    """The frozen q0, and what the last stage and the checks need to know of how it was made."""

    q0: MorphProposal
    scheme: str
    variance: float
    held_out: Candidates | None
    faithful: bool
    n_calls: int
    checks: Mapping[str, Check]
    info: Mapping[str, Any]


def prepare_q0(
    pool: Pool,
    sample: Sample | None,
    layers: Layers,
    target: float,
    rng: np.random.Generator,
    report: Reporter,
) -> Prepared:
    found, calls, explored = {}, {}, None
    if sample is None:
        with pool.limited(calls=0.75 * pool.calls_left):
            explored = Exploration(pool, Prior(pool.model), layers, rng, report)
            sample = explored.run()
        found["explored"] = checks.explored(explored.beta)
    calls["exploration"] = pool.n_calls

    train, held = split(sample)
    kept = held.equal(HELD_OUT, rng)
    held_out = pool.evaluate(kept[: int(min(CHECKED_DRAWS, pool.calls_left / 10))])
    if held_out is not None:
        if len(held_out) > 3 and held_out.log_psi.max() == -np.inf:
            raise ModelError(
                f"The log likelihood is -inf at all {len(held_out)} draws that were tried. Check "
                "the likelihood at one of them, and the order of the columns."
            )
        probe(pool, held_out)
    calls["checks"] = pool.n_calls - sum(calls.values())

    with pool.limited(calls=0.6 * pool.calls_left):
        pilots = Pilots(pool, layers, train, target, rng, report)
        pilots.adopt(layers.fit(train, held), held_out)
        pilots.repair()
        if pilots.variance > POOR and pilots.logz > -np.inf and pool.calls_left > 4_000:
            with pool.limited(calls=min(0.8 * pool.calls_left, 1e6)):
                rescue = Exploration(pool, pilots.density, layers, rng, report)
                sample = rescue.run()
            if rescue.beta == 1:
                pilots.start_over(sample)
                pilots.repair()
        before = pool.n_calls
        n_found = take_in_missed(pilots, held_out, explored.notable if explored else [])
        calls["search"] = pool.n_calls - before
        pilots.repair()
        pilots.polish()
    calls["pilots"] = pool.n_calls - sum(calls.values())

    return Prepared(
        q0=MorphProposal(pilots.density, pool.model.parameter_names, kept),
        scheme="sobol_morph" if pilots.variance < 10 * POOR else "en-rwalk",
        variance=pilots.variance,
        held_out=held_out,
        faithful=explored is None and not pilots.repaired,
        n_calls=pool.n_calls,
        checks=found,
        info={"calls": calls, "modes_found": n_found, "repaired": pilots.repaired},
    )
