"""What the archive says of a result: how q0 came about, and whether that can be trusted."""

import math
from typing import Any

from nismo.adapt import planning
from nismo.adapt.archive import Archive
from nismo.adapt.peaks import MAX_NDIM
from nismo.adapt.run import Run
from nismo.adapt.scouts import search
from nismo.core import validate
from nismo.results import checks
from nismo.results.result import Check

REPAIRED = 0.02  # the share of the posterior that a first fit must lack to count as repaired
STILL_LACKING = 0.05  # nats, from which there may be more beyond what the scouts found
FEW_DRAWS = 150  # below which a hundredth of the mass may lie past them
POOR_FROM_FEW = 0.3  # a variance of Psi / Z that shows it


def described(run: Run, archive: Archive) -> dict[str, Any]:
    pilots, weighed = archive.made_by("pilot"), run.weigher.weigh(archive.batches)
    first = pilots[0].density if pilots else None
    lacked = weighed.forecast(first).tail_mass.sum() if weighed and first else 0.0
    names, symmetry = run.pool.model.parameter_names, archive.symmetry
    n_prior = sum(len(batch.points) for batch in archive.made_by("search", "cut search"))
    n_prior += archive.population.n_prior_draws if archive.population else 0
    unchecked = []
    if len(names) > MAX_NDIM:
        unchecked.append(f"other modes, which are not sought above {MAX_NDIM} dimensions")
    if len(names) > validate.MAX_DENSE:
        unchecked.append(f"symmetries, which are not sought above {validate.MAX_DENSE:,}")
    if len(names) <= MAX_NDIM and not n_prior and search.was_full(archive):
        unchecked.append("modes far from the posterior, since there are no draws of the prior")
    return {
        "symmetries": symmetry.described(names) if symmetry else [],
        "log_copies": symmetry.log_order if symmetry else 0.0,
        # A basin of this share holds one of the draws, 95 times in 100.
        "smallest_basin": min(3 / n_prior, 1.0) if n_prior else None,
        "unchecked": unchecked,
        "rounds": len(archive.rounds),
        "modes_found": search.peaks_found(archive),
        "repaired": bool(lacked > REPAIRED),
        "full_search": search.was_full(archive),
    }


def of_adaptation(run: Run, archive: Archive) -> dict[str, Check]:
    found = {}
    ended_by_limit = archive.rounds[-1].limit < math.inf or planning.worth_improving(run, archive)
    if (population := archive.population) is not None:
        found["explored"] = checks.explored(population.beta, population.sparse)
    if archive.made_by("draws") and ended_by_limit:
        found["repair"] = checks.repair(_unsettled(archive))
    return {**found, **of_search(run, archive)}


def of_search(run: Run, archive: Archive) -> dict[str, Check]:
    searched = search.was_full(archive) or run.pool.model.ndim > MAX_NDIM
    for_symmetries = archive.symmetry is not None or not archive.rounds
    return {"searched": checks.searched(searched, for_symmetries)}


def _unsettled(archive: Archive) -> str:
    """Why the pilots may not have seen all of the posterior; empty if they should have."""
    assert archive.draws is not None
    last = archive.rounds[-1]
    n_probes = sum(len(batch.points) for batch in archive.made_by("edges"))
    if n_probes < 4 * (last.q0.ndim + 1):
        return "the edges of the draws had been probed"
    if last.forecast.lacking > STILL_LACKING or planning.found_more_mass(archive):
        return "the fit had taken in the mass that the draws missed"
    if archive.draws.size < FEW_DRAWS and last.forecast.variance > POOR_FROM_FEW:
        return "it had made up for so few draws"
    return ""
