"""Tests of whether a result can be trusted."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import special

from nismo.core.arrays import Array, normalise
from nismo.core.candidates import Candidates
from nismo.core.errors import NISMOWarning
from nismo.model.callable import CallableModel
from nismo.model.prior_mass import log_prior_mass
from nismo.results.result import Check, NISMOResult

MIN_ESS = 25
BETTER_Q0 = "Use nismo.evidence, which repairs q0, or give it more calls or better draws."


def apply(
    result: NISMOResult, model: CallableModel, held_out: Candidates | None, faithful: bool = True
) -> NISMOResult:
    """Attach the checks that apply, and warn of each failure.

    ``faithful`` says that the held-out draws may be taken to follow the posterior.
    """
    found = of_run(result, held_out, faithful)
    if result.logz > -np.inf and (mass := log_prior_mass(model, result.resample_equal(0, 16))):
        found["prior_mass"] = prior_mass(*mass)
    if result.logz > -np.inf and np.isfinite(model.bounds).any():
        found["resolution"] = resolution(result, model.bounds)
    return attach(result, found)


def of_run(result: NISMOResult, held_out: Candidates | None, faithful: bool) -> dict[str, Check]:
    """The checks that a better q0 could mend."""
    found = {"effective_size": effective_size(result)}
    if result.logz > -np.inf:
        found["weight_tail"] = weight_tail(result)
        if held_out is not None and (held_out.log_psi > -np.inf).sum() >= 4:
            log_psi = held_out.log_psi[held_out.log_psi > -np.inf]
            found["draws_reached"] = draws_reached(result, log_psi)
            if faithful:
                found["bridge"] = bridge(result, log_psi)
        if not np.isnan(result.candidates.birth).all():
            found["insertion_ranks"] = insertion_ranks(result.candidates)
            found["walks_moved"] = walks_moved(result.candidates)
    return found


def attach(result: NISMOResult, found: Mapping[str, Check]) -> NISMOResult:
    for check in found.values():
        if not check:
            warnings.warn(
                f"The result is not reliable. {check.message}", NISMOWarning, stacklevel=4
            )
    return replace(result, checks={**result.checks, **found})


def verdict(passed: bool | np.bool_, value: float, finding: str, remedy: str) -> Check:
    return Check(bool(passed), float(value), finding if passed else f"{finding} {remedy}")


def effective_size(result: NISMOResult) -> Check:
    ess = result.ess if result.logz > -np.inf else 0.0
    finding = f"The estimate rests on an effective {ess:.1f} points."
    remedy = f"An error bar needs at least {MIN_ESS}. {BETTER_Q0}"
    return verdict(ess >= MIN_ESS, ess, finding, remedy)


def pareto_k(weights: Array) -> float:
    """The shape of the weights' upper tail (Vehtari et al. 2024; Zhang & Stephens 2009)."""
    size = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    top = np.sort(np.partition(weights, -size - 1)[-size - 1 :])
    excess = (top - top[0])[top > top[0] * (1 + 1e-9)]
    if (n := len(excess)) < 5:
        return -np.inf
    excess, grid = excess / excess[-1], 30 + int(np.sqrt(n))
    quartile = max(excess[int(n / 4 + 0.5) - 1], 1e-100)
    b = 1 + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    k = np.log1p(-b[:, None] * excess).mean(axis=1)
    best = normalise(n * (np.log(-b / k) - k - 1)) @ b
    return float((n * np.log1p(-best * excess).mean() + 5) / (n + 10))


def weight_tail(result: NISMOResult) -> Check:
    """A heavy tail matters only if it carries weight: nearly equal weights can have any shape."""
    weights = result.posterior_weights
    k, largest = pareto_k(weights), weights.max()
    finding = (
        f"The weights' tail has Pareto k = {k:.2f}; the largest is {largest:.2%} of the total."
    )
    remedy = f"q0 is too thin somewhere, so log Z may be too low. {BETTER_Q0}"
    return verdict(k <= 0.7 or largest < max(0.02, 20 / len(weights)), k, finding, remedy)


def draws_reached(result: NISMOResult, log_psi: Array) -> Check:
    """Posterior draws above every Psi of the run stand for mass that it never saw."""
    beyond = int(np.sum(log_psi > max(result.candidates.log_psi.max(), result.logz + 1)))
    share = beyond / len(log_psi)
    finding = f"{beyond} of {len(log_psi)} held-out draws lie above the largest Psi of the run."
    remedy = f"It has not reached part of the posterior, so log Z is too low. {BETTER_Q0}"
    # In a sound run the mass up there is about the largest weight, and the count is geometric.
    expected = 2 * len(log_psi) * result.posterior_weights.max()
    by_chance = (expected / (1 + expected)) ** beyond > 1e-3
    return verdict(
        share < 0.2 and (by_chance or share < 2 * result.logzerr), share, finding, remedy
    )


def bridge(result: NISMOResult, log_psi: Array) -> Check:
    """With ``f = Z / (Z + Psi)``, the run and the draws must agree on the posterior mean of f.

    That is Meng & Wong's (1996) bridge identity; the value is the implied change in log Z.
    """
    weights = result.posterior_weights
    ours = special.expit(result.logz - result.candidates.log_psi)
    mean, theirs = weights @ ours, special.expit(result.logz - log_psi)
    spread = max(weights @ (ours - mean) ** 2, theirs.var())
    error = np.sqrt(spread / len(theirs) + weights**2 @ (ours - mean) ** 2) / mean
    shift = np.log(mean / max(theirs.mean(), 1e-300))
    finding = f"A bridge estimate from held-out draws differs by {shift:+.3f} +/- {error:.3f}."
    remedy = f"Either the run missed mass or the draws are not from this posterior. {BETTER_Q0}"
    # The run's own error bar covers a small shift, and a chain's draws are not independent.
    passed = abs(1 - theirs.mean() / mean) < 5 * error + 2 * result.logzerr + 1e-6
    return verdict(passed, shift, finding, remedy)


def insertion_ranks(record: Candidates) -> Check:
    """A new point's rank among the older points above its birth is uniform (Fowlie et al. 2020)."""
    log_psi, birth = record.log_psi, np.nan_to_num(record.birth, nan=-np.inf, neginf=-1e308)
    order = np.argsort(birth, kind="stable")
    levels, starts = np.unique(birth[order], return_index=True)
    older, ranks, variance = np.empty(0), [], 0.0
    for level, new in zip(levels, np.split(log_psi[order], starts[1:]), strict=True):
        older = older[older.searchsorted(level, "right") :]
        if len(older):
            place = (older.searchsorted(new, "left") + older.searchsorted(new, "right")) / 2
            ranks.append(np.sum(place / len(older) - 0.5))
            variance += len(new) * (1 + (len(new) + 1) / len(older)) / 12
        older = np.sort(np.concatenate([older, new]), kind="stable")
    z = np.sum(ranks) / np.sqrt(max(variance, 1e-300))
    finding = f"The new points' insertion ranks are {z:+.1f} sigma from uniform."
    return verdict(abs(z) < 4, z, finding, "The walks are too short: raise their number of steps.")


def walks_moved(record: Candidates) -> Check:
    share = np.mean(record.n_accepted[~np.isnan(record.birth)] == 0)
    finding = f"{share:.1%} of the walks never moved."
    return verdict(share < 0.1, share, finding, "Raise their number of steps, or fit a better q0.")


def resolution(result: NISMOResult, bounds: Array) -> Check:
    """Mass that crowds into the last digits before a bound goes on where floats cannot follow."""
    x, crowded = result.all_points, np.zeros(len(result.all_points), bool)
    for axis, side in np.argwhere(np.isfinite(bounds)):
        edge, spread = bounds[axis, side], np.ptp(x[:, axis])
        near = min(max(1e-13 * abs(edge), 1e-55 * spread), 1e-9 * spread)
        crowded |= np.abs(x[:, axis] - edge) < near
    share = float(result.posterior_weights @ crowded)
    finding = f"{share:.2%} of the posterior lies within rounding of a bound."
    remedy = "More is lost beyond it: use the log or the logit of that parameter."
    return verdict(share <= max(result.logzerr, 1e-3), share, finding, remedy)


def explored(beta: float) -> Check:
    finding = f"The exploration from the prior reached a likelihood exponent of {beta:.3g}."
    remedy = "It must reach 1 to find the posterior: raise the limit on calls or time."
    return verdict(beta == 1, beta, finding, remedy)


def unfinished_repair(variance: float) -> Check:
    finding = "The draws are too few or miss part of the posterior, and a limit ended the repair."
    return verdict(False, variance, finding, "Give better draws, or allow more calls and time.")


def prior_mass(log_mass: float, error: float) -> Check:
    finding = f"The log of the prior's integral is {log_mass:+.3f}."
    remedy = "It must be zero, or log Z is off by as much: add the normalising constants."
    return verdict(abs(log_mass) < 0.01 + 5 * error, log_mass, finding, remedy)
