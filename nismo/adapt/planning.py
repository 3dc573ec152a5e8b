"""Decide whether another round would save more calls than it costs, and how large it should be."""

import math

import numpy as np

from nismo.adapt.archive import Archive
from nismo.adapt.forecast import BIAS_WEIGHT, Forecast
from nismo.adapt.run import Run
from nismo.morph.refine import n_parameters

MARGIN = 1.7  # on the last stage's size, since pilots more often miss large weights than meet them
MOST_DRAWS = 2_000_000  # in the last stage, when the user sets no limit
HOPELESS = 100.0  # a variance of Psi / Z from which rejection cannot reach the posterior's bulk
MOST_MENDED, MOST_WALKED = 95, 50  # axes, past which a fit cannot be refined, and walks are slow
MOST_ROUNDS = 16
LEAST_PILOT, LARGEST_PILOT = 256, 2_000
SETTLING_ROUNDS = 4  # that are made whatever they cost
LARGEST_ROUND = 6_000
SMALL_SHARE = 0.1  # of the calls so far; after a long exploration, a round of that size is cheap
HEAVY_TAIL = 0.02  # a share of the posterior at a large Psi, which such a round should mend
HOPED_FOR = 0.25  # the share of the variance that a round leaves, until one has been seen
LEAST_HOPED_FOR = 0.85  # and until several have failed, since one round's outcome is noisy


def draws_needed(run: Run, archive: Archive) -> float:
    """The size that the last stage would have if q0 were frozen now; zero before any round."""
    if not archive.rounds:
        return 0.0
    wanted = archive.rounds[-1].forecast.draws_for(run.target / math.sqrt(MARGIN))
    return min(wanted, run.limit - run.pool.n_calls, MOST_DRAWS)


def round_size(run: Run, archive: Archive) -> float:
    """New values for the next fit: a quarter of the last stage, reached by doubling."""
    fit = next((b.density for b in archive.made_by("pilot")[::-1]), None)
    if fit is None or archive.footprint is None:
        return 0
    least: float = max(250, 2 * min(n_parameters(fit), 40 * fit.ndim))
    least = max(least, min(SMALL_SHARE * archive.n_calls / 4, LARGEST_ROUND))
    most = min(least * 2 ** len(archive.rounds), LARGEST_ROUND)
    return min(max(draws_needed(run, archive) / 4, least), most)


def pilot_size(run: Run, archive: Archive) -> float:
    return float(np.clip(round_size(run, archive) / 5, LEAST_PILOT, LARGEST_PILOT))


def cut_short_earlier(run: Run, archive: Archive) -> bool:
    """Whether the last round met a limit that has since been lifted."""
    return archive.rounds[-1].limit < run.limit


def is_unsettled(forecast: Forecast, target: float) -> bool:
    """Whether there is mass that the fit cannot reach, or that only a scout's density covers.

    No number of draws makes up for the first, and the second may hide weights that no pilot met.
    """
    doubtful = max(BIAS_WEIGHT * forecast.unreached, forecast.lacking / 4)
    return doubtful > max(target / 2, 1e-3)


def needs_a_bridge(run: Run, archive: Archive) -> bool:
    """Whether q0 is far off, on so many axes that neither rounds nor walks would mend that."""
    last = archive.rounds[-1]
    stuck = last.q0.ndim > (MOST_WALKED if has_stalled(archive, 1) else MOST_MENDED)
    return stuck and last.forecast.variance > HOPELESS and draws_look_sound(archive)


def draws_look_sound(archive: Archive) -> bool:
    """Whether there are draws of the user's, and no sign that the posterior lies elsewhere."""
    tested, drawn = archive.made_by("draws"), archive.made_by("pilot")
    if archive.population or archive.made_by("peak") or not (tested and drawn):
        return False
    old, new, fit = tested[0].points, drawn[-1].points, drawn[-1].density
    assert fit is not None
    return bool(np.median(old.log_posterior - fit.log_prob(old.points)) > np.median(new.log_psi))


def worth_improving(run: Run, archive: Archive) -> bool:
    """Whether a round would pay for itself, if there are calls and time for it."""
    if needs_a_bridge(run, archive):
        return False
    reachable = math.sqrt(
        archive.rounds[-1].forecast.variance / max(run.limit - run.pool.n_calls, 1)
    )
    unsettled = [is_unsettled(r.forecast, max(run.target, reachable)) for r in archive.rounds]
    if unsettled[-1] and sum(unsettled) <= SETTLING_ROUNDS:
        return True
    cost = round_size(run, archive) + 2 * pilot_size(run, archive)
    if cost < SMALL_SHARE * archive.n_calls and not has_stalled(archive, 2):
        last = archive.rounds[-1].forecast
        if last.tail_mass.sum() > HEAVY_TAIL or last.variance > 1 or found_more_mass(archive):
            return True
    return (1 - variance_left(archive)) * draws_needed(run, archive) > cost


def another_round_pays(run: Run, archive: Archive) -> bool:
    if not archive.rounds:
        return True
    if run.pool.out_of_time or run.pool.calls_left < 3 * LEAST_PILOT:
        return False
    never_limited = archive.rounds[-1].limit == math.inf
    unsought = archive.symmetry is None and never_limited
    return cut_short_earlier(run, archive) or (
        len(archive.rounds) < MOST_ROUNDS and (unsought or worth_improving(run, archive))
    )


def variance_left(archive: Archive) -> float:
    """The share of the variance that the next round should leave, going by the last two."""
    *earlier, now = (r.forecast for r in archive.rounds[-3:])
    if not earlier or found_more_mass(archive):
        return HOPED_FOR
    ratios = [_gain(before, now) ** (1 / k) for k, before in enumerate(earlier[::-1], 1)]
    # Each round gains less than the one before.
    left = float(np.clip(np.mean(ratios) ** 0.7, HOPED_FOR, 1))
    return left if has_stalled(archive) else min(left, LEAST_HOPED_FOR)


def _gain(before: Forecast, now: Forecast) -> float:
    """The ratio of two variances, steadied by that of the divergences."""
    ratio = (now.variance + 1e-9) / (before.variance + 1e-9)
    if before.divergence < math.inf:
        ratio = ratio ** (1 / 3) * ((now.divergence + 1e-9) / (before.divergence + 1e-9)) ** (2 / 3)
    return ratio


def has_stalled(archive: Archive, rounds: int = 3) -> bool:
    """Whether the last few rounds, since any new draws, have failed to better those before them."""
    variances = [r.forecast.variance for r in archive.rounds[archive.first_round :]]
    stuck = len(variances) > rounds and min(variances[-rounds:]) > 0.7 * min(variances[:-rounds])
    return stuck and not found_more_mass(archive)


def found_more_mass(archive: Archive) -> bool:
    """Whether the last round raised log Z by more than the errors allow."""
    if len(archive.rounds) < 2:
        return False
    before, now = (r.forecast for r in archive.rounds[-2:])
    return now.logz > before.logz + 3 * math.hypot(before.logzerr, now.logzerr) + 0.01
