"""Everything that `evidence` does before it freezes q0."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nismo.adapt.cube import Prior
from nismo.adapt.explore import Exploration
from nismo.adapt.pilots import LOST, Pilots
from nismo.adapt.rescue import is_curved, rescue
from nismo.adapt.search import take_in_missed
from nismo.adapt.tails import cover, widen
from nismo.core.arrays import Array, effective_size
from nismo.core.candidates import Candidates
from nismo.core.errors import ModelError
from nismo.core.progress import Reporter
from nismo.core.storage import Record
from nismo.morph.layered import Layers
from nismo.morph.proposal import HELD_OUT, MorphProposal
from nismo.morph.training import Sample, condense, split
from nismo.nested.sampler import CHECKED_DRAWS
from nismo.parallel.pool import Pool
from nismo.parallel.session import probe
from nismo.results import checks
from nismo.results.result import Check, NISMOResult

# Variances of Psi / Z under q0.
POOR = 3.0  # pilots alone may not find all of the posterior
MISLEADING = 10.0  # the draws may not follow it
HOPELESS = 100.0  # rejection cannot reach its bulk

SCANT = 150  # effective draws below which a hundredth of the mass may lie past them
SUBSTANTIAL = 0.015  # a missed share of Z that calls for a new fit
WIDENINGS = 8


@dataclass(frozen=True, eq=False)
class Prepared(Record, tag="Prepared"):
    """The frozen q0, and what the last stage and the checks need to know of how it was made."""

    q0: MorphProposal
    scheme: str
    variance: float
    rare: float
    held_out: Candidates | None
    faithful: bool
    n_calls: int
    checks: Mapping[str, Check]
    info: Mapping[str, Any]
    max_calls: float  # the limit under which it was made
    revision: int = 0

    def rescored(self) -> Candidates | None:
        """The evaluated held-out draws, with Psi under the frozen q0."""
        if (held := self.held_out) is None:
            return None
        log_q0 = self.q0.log_prob(held.points)
        log_psi = held.log_posterior - np.maximum(log_q0, -1e300)
        return replace(held, log_q0=log_q0, log_psi=log_psi)


def prepare_q0(
    pool: Pool,
    sample: Sample | None,
    layers: Layers,
    target: float,
    rng: np.random.Generator,
    report: Reporter,
) -> Prepared:
    found, explored = {}, None
    if sample is None:
        with pool.limited(calls=0.75 * pool.calls_left):
            explored = Exploration(pool, Prior(pool.model), layers, rng, report)
            sample = explored.run()
        found["explored"] = checks.explored(explored.beta)

    train, held = split(sample)
    kept = held.equal(HELD_OUT, rng)
    held_out = _first_values(pool, kept)
    with pool.limited(calls=0.6 * pool.calls_left):
        pilots = Pilots(pool, layers, train, target, rng, report)
        pilots.adopt(layers.fit(train, held), held_out)
        if explored is None:
            n_found = _from_draws(pilots, held_out)
        else:
            n_found = _finish(pilots, held_out, explored)[0]
    if pilots.unmended or (pilots.train.size < SCANT and pilots.variance > 0.3):
        found["repair"] = checks.unfinished_repair(pilots.variance)
    return Prepared(
        **_outcome(pilots, kept),
        held_out=held_out,
        faithful=explored is None and not pilots.repaired,
        checks=found,
        info={
            "modes_found": n_found,
            "repaired": bool(pilots.repaired),
            "full_search": pilots.searched,
        },
        max_calls=pool.max_calls,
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
    sample = condense(record.points, np.minimum(weights, np.sort(weights[weights > 0])[-20:][0]))
    with pool.limited(calls=0.6 * pool.calls_left):
        pilots = Pilots(pool, layers, sample, target, rng, report, repaired=True)
        pilots.adopt(prepared.q0.density)
        pilots.rare = prepared.rare / 4  # the new fit takes in only those that the run met
        pilots.logz, pilots.variance = result.logz, len(record) / result.ess + 1
        refitted = effective_size(sample.weights) > 10 and pilots.start_over(sample)
        _finish(pilots, prepared.held_out, None if refitted else rescue(pilots, doubted=True))
        # What the old q0 covered must not be lost to a fit that rests on few large weights.
        cover(pilots, [(prepared.q0.density, record)])
    return replace(
        prepared,
        **_outcome(pilots, prepared.q0.held_out),
        faithful=False,
        info={**prepared.info, "repaired": True},
        revision=prepared.revision + 1,
    )


def search_again(
    pool: Pool, prepared: Prepared, layers: Layers, rng: np.random.Generator, report: Reporter
) -> Prepared | None:
    """Make up for a search that a limit cut short. None means that q0 has missed a mode."""
    draws = Sample(prepared.q0.held_out, np.ones(len(prepared.q0.held_out)))
    pilots = Pilots(pool, layers, draws, 0.01, rng, report)
    pilots.adopt(prepared.q0.density)
    if take_in_missed(pilots, prepared.held_out, []):
        return None
    info = {**prepared.info, "full_search": pilots.searched}
    return replace(prepared, n_calls=pool.n_calls, max_calls=pool.max_calls, info=info)


def _first_values(pool: Pool, draws: Array) -> Candidates | None:
    """Evaluate some held-out draws, and make sure that the likelihood can be used."""
    held_out = pool.evaluate(draws[: int(min(CHECKED_DRAWS, pool.calls_left / 10))])
    if held_out is not None:
        if len(held_out) > 3 and held_out.log_psi.max() == -np.inf:
            raise ModelError(
                f"The log likelihood is -inf at all {len(held_out)} draws that were tried. Check "
                "the likelihood at one of them, and the order of the columns."
            )
        probe(pool, held_out)
    return held_out


def _from_draws(pilots: Pilots, held_out: Candidates | None) -> int:
    """Mend q0 by the cheapest means that can be trusted; return the number of modes added."""
    doubted = pilots.train.size < SCANT or pilots.variance > MISLEADING + pilots.noise
    pilots.leap()
    pilots.repair()
    # Tempering costs some thousands of calls a dimension, which a sound q0 may not need in all.
    pays = doubted or pilots.calls_needed > 2_000 * pilots.density.ndim or pilots.variance > LOST
    explored = rescue(pilots, doubted) if pilots.variance > POOR and pays else None
    n_found, cut_short = _finish(pilots, held_out, explored)
    # A few climbs do not find many modes, and probes cannot follow a curve far.
    unsure = n_found > 1 or ((doubted or cut_short or n_found) and is_curved(pilots))
    if explored is None and unsure and (explored := rescue(pilots, doubted=True)):
        n_found += _finish(pilots, held_out, explored)[0]
    return n_found


def _finish(
    pilots: Pilots, held_out: Candidates | None, explored: Exploration | None
) -> tuple[int, bool]:
    """Search, improve and guard; return the modes added, and whether q0 had been cut short."""
    if explored:
        pilots.repair()
    n_found = take_in_missed(pilots, held_out, explored.notable if explored else [])
    cut_short = False
    for _ in range(WIDENINGS):
        if n_found or cut_short:
            pilots.repair()
        pilots.polish()
        narrow, lacking = pilots.density, widen(pilots)
        if lacking < max(SUBSTANTIAL, pilots.target):
            break
        # If the draws do go there, it was only the fit that fell short, and widening has mended it.
        x, weights = pilots.train.x, pilots.train.weights
        gained = pilots.density.log_prob(x) > narrow.log_prob(x) + 1
        if np.average(gained, weights=weights) > lacking / 2:
            break
        pilots.repaired = cut_short = True
        if not pilots.refit():
            break
    cover(pilots, explored.stages if explored else [])
    return n_found, cut_short


def _outcome(pilots: Pilots, held_out: Array) -> dict[str, Any]:
    return {
        "q0": MorphProposal(pilots.density, pilots.pool.model.parameter_names, held_out),
        "scheme": "sobol_morph" if pilots.variance < HOPELESS else "en-rwalk",
        "variance": pilots.variance,
        "rare": pilots.rare,
        "n_calls": pilots.pool.n_calls,
    }
