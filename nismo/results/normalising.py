"""Divide a result by its prior's mass, and say what is known of that mass."""

import math
from dataclasses import replace

from nismo.core.candidates import Candidates
from nismo.model.prior_mass import PriorMass
from nismo.results import checks
from nismo.results.result import NISMOResult


def error_left(target: float, mass: PriorMass) -> float:
    """The error that sampling must reach, so that with the prior's it makes the target."""
    return math.sqrt(max(target**2 - mass.error**2, target**2 / 2))


def normalised(result: NISMOResult, mass: PriorMass, improper: bool, target: float) -> NISMOResult:
    """Every field then refers to the normalised prior."""
    result = replace(result, info={**result.info, "improper_prior": improper})
    if math.isnan(mass.log_mass) and not mass.suspect:
        unknown = f"the prior's normalisation, since {mass.doubt}"
        return result if improper else checks.left_unchecked(result, unknown)
    result = checks.attach(result, {"prior_mass": checks.proper_prior(mass)})
    if not math.isfinite(mass.log_mass):
        return result
    info = {**result.info, "log_prior_mass": mass.log_mass, "log_prior_mass_err": mass.error}
    result = replace(result, info=info, logzerr=math.hypot(result.logzerr, mass.error))
    if result.success and result.logzerr > target:
        result = replace(result, success=False, termination_reason="unreachable_precision")
    return _lowered(result, mass.log_mass) if mass.log_mass else result


def _lowered(result: NISMOResult, by: float) -> NISMOResult:
    def lowered(rows: Candidates) -> Candidates:
        return replace(
            rows, log_prior=rows.log_prior - by, log_psi=rows.log_psi - by, birth=rows.birth - by
        )

    nested, history = result.nested, result.history
    assert nested is not None
    assert history is not None
    nested = replace(
        nested, logz=nested.logz - by, dead=lowered(nested.dead), live=lowered(nested.live)
    )
    history = replace(
        history,
        threshold=history.threshold - by,
        logz=history.logz - by,
        live_max=history.live_max - by,
        batches=replace(history.batches, birth=history.batches.birth - by),
    )
    candidates = lowered(result.candidates)
    return replace(
        result, logz=result.logz - by, candidates=candidates, nested=nested, history=history
    )
