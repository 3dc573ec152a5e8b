"""Turn a bilby likelihood and priors into a model, and find its evidence."""

from typing import Any

from nismo import api
from nismo.bilby.likelihood import LogLikelihood, marginalised, reference_value
from nismo.bilby.prior import Prior, own_copy
from nismo.core.errors import InputError
from nismo.core.extras import classes
from nismo.model.callable import BatchedPriorModel, CallableModel
from nismo.model.fit import Fit
from nismo.results.result import NISMOResult


def to_model(likelihood: Any, priors: Any, *, use_ratio: bool = False) -> CallableModel:
    """The model of a bilby analysis, over its sampled parameters.

    Parameters
    ----------
    likelihood, priors
        As given to ``bilby.run_sampler``. The prior is normalised over what its constraints allow.
    use_ratio
        Use ``log_likelihood_ratio``, so that log Z is the log Bayes factor against noise.
    """
    prior = _sampled_prior(likelihood, priors)
    model = BatchedPriorModel(
        parameter_names=prior.names,
        log_likelihood_fn=LogLikelihood(likelihood, prior, use_ratio),
        log_prior_fn=prior.log_prob,
        vectorized=False,
        bounds=prior.bounds,
        periodic=prior.periodic,
        prior_transform=prior.transform,
    )
    model.__dict__["prior_error"] = prior.log_mass_err
    return model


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
    return api.evidence(to_model(likelihood, priors, use_ratio=use_ratio), result, **options)


def take(likelihood: Any, result: Any, weights: Any) -> Fit:
    """For ``nismo.evidence(likelihood, result)``, with the priors that the result holds."""
    if "bilby.Result" not in classes(result):
        raise InputError(
            "A bilby likelihood needs its bilby Result, which holds the priors. For other draws "
            "or none, call nismo.bilby.evidence(draws, likelihood, priors)."
        )
    return Fit(to_model(likelihood, result.priors), result, weights)


def _sampled_prior(likelihood: Any, priors: Any) -> Prior:
    priors = own_copy(priors)
    # After a run, bilby's gravitational-wave conversion puts marginalised priors back in the dict.
    for key in set(marginalised(likelihood)) & set(priors.non_fixed_keys):
        priors[key] = reference_value(likelihood, key)
    priors.convert_floats_to_delta_functions()
    return Prior(priors)
