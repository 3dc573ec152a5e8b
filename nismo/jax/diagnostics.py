"""Tests of whether chains and particles have mixed."""

import numpy as np
from scipy import stats

from nismo.core.arrays import Array
from nismo.model.draws.mixing import MOST_R_HAT
from nismo.results import checks
from nismo.results.result import Check

FEWEST_DRAWS = 50
MOST_WALK_MEMORY = 0.15  # it would widen the scatter of log Z by about as much


def effective_draws(chains: Array) -> Array:
    """The effective size of ``(chains, draws, dim)``, from the autocorrelation of the ranks.

    The sum over lags ends at the first pair that is not positive (Geyer 1992).
    """
    m, n, dim = chains.shape
    ranks = stats.rankdata(chains.reshape(-1, dim), axis=0).reshape(m, n, dim) - (m * n + 1) / 2
    power = np.abs(np.fft.rfft(ranks, 2 * n, axis=1)) ** 2
    covariance = np.fft.irfft(power.mean(axis=0), axis=0)[: n - n % 2]
    moved = covariance[0] > 0
    pairs = (covariance[::2] + covariance[1::2]) / np.where(moved, covariance[0], 1)
    time = 2 * np.sum(pairs * np.cumprod(pairs > 0, axis=0), axis=0) - 1
    return np.where(moved, m * n / np.maximum(time, 1), 1.0)


def chains_long_enough(sizes: Array, names: tuple[str, ...]) -> Check:
    """A chain that is still wandering can pass split R-hat by chance, but not this."""
    worst = int(np.argmin(sizes))
    finding = f"The chains hold an effective {sizes[worst]:.0f} draws of {names[worst]}."
    remedy = f"Moments need at least {FEWEST_DRAWS}: raise num_samples."
    return checks.verdict(sizes[worst] >= FEWEST_DRAWS, sizes[worst], finding, remedy)


def chains_agree(r_hat: Array, names: tuple[str, ...]) -> Check:
    worst = int(np.argmax(r_hat))
    finding = f"The largest split R-hat is {r_hat[worst]:.3f}, for {names[worst]}."
    remedy = (
        "The chains have not converged. Raise num_samples and num_tuning_steps, or use "
        "TemperedSMC or NestedSampler if there may be several modes."
    )
    return checks.verdict(r_hat[worst] < MOST_R_HAT, r_hat[worst], finding, remedy)


def chains_moved(chains: Array) -> Check:
    share = (np.diff(chains, axis=1) != 0).mean(axis=1).min()
    finding = f"The least mobile chain moved in {share:.0%} of its steps."
    remedy = "It is stuck. Raise num_tuning_steps or target_acceptance, or use NestedSampler."
    return checks.verdict(share > 0.2, share, finding, remedy)


def rank_correlation(before: Array, after: Array) -> float:
    """Spearman's correlation; zero if either is constant."""
    a, b = (stats.rankdata(values) - (len(values) + 1) / 2 for values in (before, after))
    return float(a @ b / max(np.sqrt((a @ a) * (b @ b)), 1e-300))


def walks_mixed(birth: Array, before: Array, after: Array) -> Check:
    """Insertion ranks cannot tell a fresh point from a near copy of a live one. This can.

    ``before`` and ``after`` are the log likelihoods at the two ends of each point's walk.
    """
    walked, ordered = ~np.isnan(birth), np.sort(after)
    # The deaths since the contour, which have the same distribution at every stage of the run.
    contour, *ends = (ordered.searchsorted(v[walked], "right") for v in (birth, before, after))
    memory = rank_correlation(ends[0] - contour, ends[1] - contour)
    finding = f"The likelihoods at the two ends of a walk have a rank correlation of {memory:.2f}."
    remedy = "The error bar takes them to be independent: raise num_inner_steps."
    return checks.verdict(
        memory < MOST_WALK_MEMORY + 3 / np.sqrt(walked.sum()), memory, finding, remedy
    )
