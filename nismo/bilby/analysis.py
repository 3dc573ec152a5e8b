"""Turn a bilby likelihood and priors into a model, and find its evidence."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np

from nismo import driver
from nismo.arrays import Array
from nismo.bilby.prior import Prior, own_copy
from nismo.errors import InputError
from nismo.extras import require
from nismo.model import CallableModel
from nismo.priors import BatchedPriorModel
from nismo.result import NISMOResult


class LogLikelihood:
    """A bilby likelihood as a function of the sampled parameters."""

    def __init__(self, likelihood: Any, prior: Prior, use_ratio: bool) -> None:
        self.likelihood, self.names, self.fixed = likelihood, prior.names, prior.fixed
        self.method = "log_likelihood_ratio" if use_ratio else "log_likelihood"
        self.takes_parameters = _takes_parameters(getattr(likelihood, self.method))
        # The inherited ratio accepts parameters, then calls an older log_likelihood without them.
        self.keeps_state = not (
            self.takes_parameters and _takes_parameters(likelihood.log_likelihood)
        )

    def __call__(self, theta: Array) -> Any:
        parameters = {**self.fixed, **dict(zip(self.names, theta, strict=True))}
        if self.keeps_state:
            self.likelihood.parameters.update(parameters)
        method = getattr(self.likelihood, self.method)
        return method(parameters=parameters) if self.takes_parameters else method()


def to_model(likelihood: Any, priors: Any, *, use_ratio: bool = False) -> CallableModel:
    """The model of a bilby analysis, over its sampled parameters.

    Parameters
    ----------
    likelihood, priors
        As given to ``bilby.run_sampler``. The prior is normalised over what its constraints allow.
    use_ratio
        Use ``log_likelihood_ratio``, so that log Z is the log Bayes factor against noise.
    """
    return _model(likelihood, _sampled_prior(likelihood, priors), use_ratio)


def evidence(
    result: Any, likelihood: Any, priors: Any, *, use_ratio: bool = False, **options: Any
) -> NISMOResult:
    """The evidence of a bilby analysis, from the posterior of any of bilby's samplers.

    Parameters
    ----------
    result
        A ``bilby.result.Result``, other draws, or None to start from the prior. Its stored
        likelihoods are not used, so it does not matter whether they are ratios.
    likelihood, priors
        As given to ``bilby.run_sampler``.
    use_ratio
        False: ``logz`` is what bilby calls ``log_evidence``. True: its ``log_bayes_factor``.
    options
        Passed to ``nismo.evidence``.
    """
    prior = _sampled_prior(likelihood, priors)
    found = driver.evidence(_model(likelihood, prior, use_ratio), result, **options)
    return replace(found, logzerr=float(np.hypot(found.logzerr, prior.log_mass_err)))


def _model(likelihood: Any, prior: Prior, use_ratio: bool) -> CallableModel:
    return BatchedPriorModel(
        parameter_names=prior.names,
        log_likelihood_fn=LogLikelihood(likelihood, prior, use_ratio),
        log_prior_fn=prior.log_prob,
        vectorized=False,
        bounds=prior.bounds,
        periodic=prior.periodic,
        prior_transform=prior.transform,
    )


def _sampled_prior(likelihood: Any, priors: Any) -> Prior:
    bilby = require("bilby", "bilby")
    if not hasattr(likelihood, "log_likelihood"):
        raise InputError(f"likelihood must be a bilby Likelihood, not {type(likelihood).__name__}.")
    priors = own_copy(priors)
    # After a run, bilby's gravitational-wave conversion puts marginalised priors back in the dict.
    for key in getattr(likelihood, "_marginalized_parameters", ()):
        if key in priors.non_fixed_keys:
            priors[key] = bilby.core.prior.DeltaFunction(_reference_value(likelihood, key))
    return Prior(priors)


def _reference_value(likelihood: Any, key: str) -> float:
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
