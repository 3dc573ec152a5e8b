"""When too few of the archive's points count, find posterior draws by tempering."""

from contextlib import suppress
from dataclasses import replace

from nismo.adapt import planning
from nismo.adapt.archive import Archive, Population
from nismo.adapt.run import Run
from nismo.adapt.scouts.search import peaks_found
from nismo.adapt.scouts.wider import gaussians
from nismo.adapt.tempering import NothingFound, Tempering

POOR = 3.0  # a variance of Psi / Z at which pilots alone may not find all of the posterior
MOST_OF_THE_MASS = 0.8
CALLS_PER_AXIS = 2_000  # about what tempering costs
LEAST_CALLS, MOST_CALLS = 5_000, 1_000_000  # for tempering when there already are draws


def restarted(run: Run, archive: Archive) -> Archive:
    """The archive with new draws, if it needs them."""
    population = archive.population or Population(None, finished=archive.draws is not None)
    if population.sparse and planning.cut_short_earlier(run, archive):
        population = Population(population.reference)
    if not population.finished:
        return _tempered(run, archive, population)
    left_behind = _left_behind(run, archive)
    lost = left_behind or (archive.population is None and _is_lost(run, archive))
    if lost and (calls := run.afford(MOST_CALLS, 0.7)) > LEAST_CALLS:
        # Draws that have misled must not steer the start: take the prior, or something far wider.
        wide = left_behind or run.pool.model.prior_transform is None
        reference = (
            replace(gaussians(archive.rounds[-1].q0, 3.0, run.rng), tail=0.2) if wide else None
        )
        with run.pool.limited(calls=calls), suppress(NothingFound):
            return _tempered(
                run, archive, Population(reference, n_prior_draws=population.n_prior_draws)
            )
    return archive


def _is_lost(run: Run, archive: Archive) -> bool:
    """Whether rounds have stopped mending a poor q0, or climbs keep finding modes."""
    poor = planning.has_stalled(archive, 2) and archive.rounds[-1].forecast.variance > POOR
    costly = planning.draws_needed(run, archive) > CALLS_PER_AXIS * run.pool.model.ndim
    return (poor and costly) or peaks_found(archive) > 1


def _left_behind(run: Run, archive: Archive) -> bool:
    """Whether a climb has just found most of the mass away from the draws, and q0 fits it ill."""
    rounds, footprint = archive.rounds, archive.footprint
    if not (rounds and footprint and rounds[-1].forecast.variance > POOR / 3):
        return False
    last = archive.batches[rounds[-2].n_batches if len(rounds) > 1 else 0 :]
    if not any(b.source == "peak" for b in last) or not (
        weighed := run.weigher.weigh(archive.batches)
    ):
        return False
    return bool(weighed.forecast(footprint).tail_mass.sum() > MOST_OF_THE_MASS)


def _tempered(run: Run, archive: Archive, population: Population) -> Archive:
    with run.pool.limited(calls=0.9 * run.pool.calls_left):
        draws, population, batches = Tempering(run, population).run()
    run.cut_short |= not population.finished or population.sparse
    archive = replace(archive.plus(batches), population=population, first_round=len(archive.rounds))
    return replace(archive, draws=draws, footprint=None)
