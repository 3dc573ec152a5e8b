"""A bilby likelihood as a function of the sampled parameters."""

import inspect
import sys
from importlib import import_module
from typing import Any

from nismo.bilby.prior import Prior
from nismo.core.arrays import Array
from nismo.core.errors import InputError

COSMOLOGY = "bilby.gw.cosmology"


class LogLikelihood:
    """Takes one point, and adds the fixed parameters."""

    def __init__(self, likelihood: Any, prior: Prior, use_ratio: bool) -> None:
        self.likelihood, self.names, self.fixed = likelihood, prior.names, prior.fixed
        self.method = "log_likelihood_ratio" if use_ratio else "log_likelihood"
        self.takes_parameters = _takes_parameters(getattr(likelihood, self.method))
        # The inherited ratio accepts parameters, then calls an older log_likelihood without them.
        self.keeps_state = not (
            self.takes_parameters and _takes_parameters(likelihood.log_likelihood)
        )
        self.cosmology = getattr(sys.modules.get(COSMOLOGY), "DEFAULT_COSMOLOGY", None)

    def __call__(self, theta: Array) -> Any:
        parameters = {**self.fixed, **dict(zip(self.names, theta, strict=True))}
        if self.keeps_state:
            self.likelihood.parameters.update(parameters)
        method = getattr(self.likelihood, self.method)
        return method(parameters=parameters) if self.takes_parameters else method()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """bilby's cosmology is a global that its own workers inherit by forking; ours do not."""
        self.__dict__.update(state)
        if self.cosmology is not None:
            import_module(COSMOLOGY).set_cosmology(self.cosmology)


def marginalised(likelihood: Any) -> list[str]:
    """The parameters that a likelihood integrates over by itself."""
    if not hasattr(likelihood, "log_likelihood"):
        raise InputError(f"likelihood must be a bilby Likelihood, not {type(likelihood).__name__}.")
    return getattr(likelihood, "marginalized_parameters", [])


def reference_value(likelihood: Any, key: str) -> float:
    """Where ``GravitationalWaveTransient`` holds a parameter that it marginalises."""
    if hasattr(likelihood, "interferometers"):
        if key == "geocent_time":
            return float(likelihood.interferometers.start_time)
        if key == "luminosity_distance":
            return float(likelihood._ref_dist)
        if key in ("phase", "recalib_index"):
            return 0.0
    raise InputError(f"The likelihood marginalises {key!r}, so its prior must be a fixed value.")


def _takes_parameters(method: Any) -> bool:
    return "parameters" in inspect.signature(method).parameters
