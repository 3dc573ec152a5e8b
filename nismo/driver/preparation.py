"""Everything that `evidence` does before it freezes q0."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nismo import checks
from nismo.arrays import Array, effective_size
from nismo.candidates import Candidates
from nismo.driver.explore import Exploration, NothingFound, Prior
from nismo.driver.pilots import Pilots
from nismo.driver.search import take_in_missed
from nismo.driver.tails import cover, widen
from nismo.errors import ModelError
from nismo.morph.layered import Layers
from nismo.morph.proposal import HELD_OUT, MorphProposal
from nismo.morph.training import Sample, condense, split
from nismo.parallel.pool import Pool
from nismo.parallel.session import probe
from nismo.progress import Reporter
from nismo.proposal import Proposal
from nismo.result import Check, NISMOResult
from nismo.sampler import CHECKED_DRAWS
from nismo.storage import Record

POOR = 3.0  # a variance of Psi / Z past which pilots alone may not find all of the posterior
HOPELESS = 100.0  # and one past which rejection cannot reach its bulk
SUBSTANTIAL = 0.015  # a missed share of Z that calls for a new fit
WIDENINGS = 8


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
    revision: int = 0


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
        doubted = pilots.few
        if explored is None:
            pilots.leap()
        pilots.repair()
        if explored is None and (doubted or pilots.repaired or pilots.variance > POOR):
            explored = _rescue(pilots, doubted or pilots.repaired)
        before = pool.n_calls
        n_found = take_in_missed(pilots, held_out, explored.notable if explored else [])
        calls["search"] = pool.n_calls - before
        if n_found and explored is None:
            pilots.repair()
            # Where several modes were missed, a few climbs will not find them all.
            if explored := _rescue(pilots, doubted=True, tolerated=POOR * (n_found == 1)):
                n_found += take_in_missed(pilots, held_out, explored.notable)
        cut_short = _finish(pilots)
        if cut_short and explored is None and (explored := _rescue(pilots, True, tolerated=0.1)):
            _finish(pilots)
        cover(pilots, explored.stages if explored else [])
    calls["pilots"] = pool.n_calls - sum(calls.values())

    return Prepared(
        **_outcome(pilots, kept),
        held_out=held_out,
        faithful=not calls["exploration"] and not pilots.repaired,
        checks=found,
        info={"calls": calls, "modes_found": n_found, "repaired": pilots.repaired},
    )


def revise_q0(
    pool: Pool,
    prepared: Prepared,
    result: NISMOResult,
    layers: Layers,
    target: float,
    rng: np.random.Generator,
    report: Reporter,
) -> Prepared:
    """A new q0 from a last stage that went badly, whose calls then count as pilots."""
    record, weights = result.candidates, result.posterior_weights
    # The largest weights mark what q0 lacks; capped, they still leave a sample to fit.
    sample = condense(record.points, np.minimum(weights, np.sort(weights)[-20:][0]))
    with pool.limited(calls=0.6 * pool.calls_left):
        pilots = Pilots(pool, layers, sample, target, rng, report, repaired=True)
        pilots.adopt(prepared.q0.density)
        pilots.logz, pilots.variance = result.logz, len(record) / result.ess + 1
        refitted = effective_size(sample.weights) > 10 and pilots.start_over(sample)
        explored = None if refitted else _rescue(pilots, doubted=True)
        _finish(pilots)
        # What the old q0 covered must not be lost to a fit that rests on few large weights.
        cover(pilots, [(prepared.q0.density, record), *(explored.stages if explored else [])])
    calls = prepared.info["calls"]
    calls = {**calls, "pilots": calls["pilots"] + pool.n_calls - prepared.n_calls}
    return replace(
        prepared,
        **_outcome(pilots, prepared.q0.held_out),
        faithful=False,
        info={**prepared.info, "calls": calls, "repaired": True},
        revision=prepared.revision + 1,
    )


def _rescue(pilots: Pilots, doubted: bool, tolerated: float = POOR) -> Exploration | None:
    """Temper to the posterior if q0 is still poor: from the prior if the draws were misleading."""
    pool = pilots.pool
    references: list[tuple[Proposal, float]] = [(replace(pilots.density, tail=0.2), tolerated)]
    if doubted and pool.model.prior_transform is not None:
        references.insert(0, (Prior(pool.model), min(tolerated, 0.5)))
    for reference, least in references:
        if pilots.variance < least or pool.calls_left < 10_000 or pool.out_of_time:
            continue
        with pool.limited(calls=min(0.7 * pool.calls_left, 1e6)), suppress(NothingFound):
            rescue = Exploration(pool, reference, pilots.layers, pilots.rng, pilots.report)
            sample = rescue.run()
            if rescue.beta == 1 and pilots.start_over(sample):
                pilots.repaired = True
                return rescue
    return None


def _finish(pilots: Pilots) -> bool:
    """Improve q0 and guard its tails; say whether the draws proved to be cut short."""
    cut_short = False
    for _ in range(WIDENINGS):
        pilots.repair()
        pilots.polish()
        if widen(pilots) < SUBSTANTIAL:
            break
        pilots.repaired = cut_short = True
        if not pilots.refit():
            break
    return cut_short


def _outcome(pilots: Pilots, held_out: Array) -> dict[str, Any]:
    return {
        "q0": MorphProposal(pilots.density, pilots.pool.model.parameter_names, held_out),
        "scheme": "sobol_morph" if pilots.variance < HOPELESS else "en-rwalk",
        "variance": pilots.variance,
        "n_calls": pilots.pool.n_calls,
    }
