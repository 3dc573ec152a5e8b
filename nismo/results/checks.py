"""Tests of whether a result can be trusted."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.core.errors import NISMOWarning
from nismo.model.callable import CallableModel
from nismo.model.prior_mass import PriorMass
from nismo.results.pareto import ParetoTail
from nismo.results.result import Check, NISMOResult

MIN_ESS = 25
# Walks whose ends are this correlated with their starts go astray over this many nats.
MOST_CORRELATION, FAR = 0.55, 5.0


def apply(result: NISMOResult, model: CallableModel, held_out: Candidates | None) -> NISMOResult:
    """Attach the checks that apply, and warn of each failure."""
    found = {"effective_size": effective_size(result)}
    if result.logz == -np.inf:
        return attach(result, found)
    found["weight_tail"] = weight_tail(result)
    if held_out is not None and (held_out.log_psi > -np.inf).sum() >= 4:
        found["draws_reached"] = draws_reached(result, held_out.log_psi[held_out.log_psi > -np.inf])
    if not np.isnan(result.candidates.birth).all():
        found["insertion_ranks"] = insertion_ranks(result.candidates)
        found["walks_moved"] = walks_moved(result)
    if np.isfinite(model.bounds).any():
        found["resolution"] = resolution(result, model.bounds)
    return attach(result, found)


def attach(result: NISMOResult, found: Mapping[str, Check]) -> NISMOResult:
    for check in found.values():
        if not check:
            warnings.warn(
                f"The result is not reliable. {check.message}", NISMOWarning, stacklevel=4
            )
    return replace(result, checks={**result.checks, **found})


def left_unchecked(result: NISMOResult, what: str) -> NISMOResult:
    unchecked = [*result.info.get("unchecked", ()), what]
    return replace(result, info={**result.info, "unchecked": unchecked})


def _better_q0(result: NISMOResult) -> str:
    if result.metadata["sampler"] != "evidence":
        return "Use nismo.evidence, which repairs q0."
    if (
        result.metadata["settings"]["max_likelihood_calls"]
        or result.termination_reason == "max_wall_time"
    ):
        return "Allow more calls and time, or give more or better draws."
    return "Ask for a smaller logzerr, which buys a better q0, or give more or better draws."


def verdict(passed: bool | np.bool_, value: float, finding: str, remedy: str) -> Check:
    return Check(bool(passed), float(value), finding if passed else f"{finding} {remedy}")


def effective_size(result: NISMOResult) -> Check:
    ess = result.ess if result.logz > -np.inf else 0.0
    finding = f"The estimate rests on an effective {ess:.1f} points."
    remedy = f"An error bar needs at least {MIN_ESS}. {_better_q0(result)}"
    return verdict(ess >= MIN_ESS, ess, finding, remedy)


def weight_tail(result: NISMOResult) -> Check:
    tail = ParetoTail.of(result.posterior_weights)
    finding = (
        f"The weights' tail has Pareto k = {tail.k:.2f}, and implies that {tail.unseen:.2%} more "
        "lies beyond the largest."
    )
    remedy = f"q0 is too thin somewhere, so log Z may be too low. {_better_q0(result)}"
    heavy = tail.k > 0.7 and tail.unseen > min(1.5 * result.logzerr, 0.5)
    return verdict(not heavy, tail.k, finding, remedy)


def draws_reached(result: NISMOResult, log_psi: Array) -> Check:
    """Posterior draws above every Psi of the run stand for mass that it never saw."""
    beyond = int(np.sum(log_psi > max(result.candidates.log_psi.max(), result.logz + 1)))
    share = beyond / len(log_psi)
    finding = f"{beyond} of {len(log_psi)} held-out draws lie above the largest Psi of the run."
    remedy = f"It has not reached part of the posterior, so log Z is too low. {_better_q0(result)}"
    # In a sound run the mass up there is about the largest weight, and the count is geometric.
    expected = 2 * len(log_psi) * result.posterior_weights.max()
    by_chance = (expected / (1 + expected)) ** beyond > 1e-3
    return verdict(
        share < 0.2 and (by_chance or share < 2 * result.logzerr), share, finding, remedy
    )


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


def walks_moved(result: NISMOResult) -> Check:
    assert result.history is not None
    record, measured = result.candidates, result.history.batches.correlation
    share = np.mean(record.n_accepted[~np.isnan(record.birth)] == 0)
    correlation = float(np.nanmean(measured)) if np.isfinite(measured).any() else 0.0
    finding = (
        f"{share:.1%} of the walks never moved, and their ends have a correlation of "
        f"{correlation:.2f} with their starts."
    )
    stuck = share >= 0.1 or (correlation > MOST_CORRELATION and result.information > FAR)
    return verdict(not stuck, share, finding, "Raise their number of steps, or fit a better q0.")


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


def explored(beta: float, sparse: bool) -> Check:
    few = ", with too few particles to keep every mode" * sparse
    finding = f"The exploration reached a likelihood exponent of {beta:.3g}{few}."
    remedy = "It needs more calls or time to find the posterior: raise the limit."
    return verdict(beta == 1 and not sparse, beta, finding, remedy)


def repair(unfinished: str) -> Check:
    if not unfinished:
        return Check(True, 0.0, "A limit ended the improvement of q0, but it had settled.")
    finding = f"A limit ended the improvement of q0 before {unfinished}."
    return verdict(False, 1.0, finding, "Allow more calls and time, or give better draws.")


def searched(for_modes: bool, for_symmetries: bool) -> Check:
    if for_modes and for_symmetries:
        return Check(True, 0.0, "The search for further mass ran to its end.")
    finding = f"A limit ended the search for {'other modes' if for_symmetries else 'symmetries'}."
    return verdict(False, 1.0, finding, "Log Z may be far too low: allow more calls and time.")


def bridged() -> Check:
    finding = (
        "No q0 came near enough to the posterior, so log Z is a bridge estimate. It lacks any mass "
        "that the draws missed."
    )
    return verdict(False, 1.0, finding, "Give the model's gradient_fn, or many more draws.")


def proper_prior(mass: PriorMass) -> Check:
    if mass.log_mass < np.inf:
        return Check(True, mass.log_mass, "The prior is normalised.")
    if np.isnan(mass.log_mass):
        finding = f"The prior may not be normalised, and {mass.doubt}."
        remedy = "Allow more time, or give a prior_transform that draws from it."
        return verdict(False, np.nan, finding, remedy)
    remedy = (
        "Log Z then has no meaning. Give each parameter a proper prior, hyperparameters too. If "
        "every model compared shares this one, pass improper_prior=True."
    )
    return verdict(False, np.inf, f"The prior is improper: {mass.doubt}.", remedy)


def unit_prior(mass: PriorMass) -> Check:
    """For samplers that draw from one prior and move by another, which must be the same."""
    finding = f"The log of the prior's integral is {mass.log_mass:+.3f}."
    remedy = "It must be zero, or log Z is off by as much: add the normalising constants."
    return verdict(mass.is_one, mass.log_mass, finding, remedy)


def prior_counted_once(doubled: bool, tilt: float) -> Check:
    if not doubled:
        return Check(True, float(tilt), "The draws do not follow the likelihood alone.")
    remedy = (
        "If log_likelihood_fn includes the prior, as a log posterior does, take it out. If the "
        "draws were made under a flat prior on purpose, log Z is right."
    )
    return verdict(False, tilt, "The draws follow the likelihood alone, without the prior.", remedy)
