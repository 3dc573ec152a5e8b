"""JAX models as the package's ``CallableModel``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nismo.core.arrays import Array
from nismo.core.errors import ModelError
from nismo.jax import priors
from nismo.jax.batched import Batched
from nismo.jax.precision import float64
from nismo.jax.target import PosteriorTarget, as_target
from nismo.model.callable import CallableModel
from nismo.model.fit import Fit


def convert(model: Any, draws: Any = None) -> tuple[CallableModel, Any]:
    """A JAX model as a jitted and vmapped float64 ``CallableModel``, and its draws.

    Parameters
    ----------
    model, draws
        A ``PosteriorTarget``, or any object with its attributes, and draws that pass through; a
        NumPyro model function and its finished ``MCMC``; or that ``MCMC`` alone.
    """
    if _is_mcmc(model) or (_is_mcmc(draws) and not hasattr(model, "log_likelihood")):
        from nismo.jax import from_numpyro

        fit = from_numpyro.take(model, draws, None)
        return fit.model, fit.draws
    with float64():
        target = as_target(model)
        prior_draws = priors.sampler(target.prior, target.dim)(np.random.default_rng(0))
        transform = partial(priors.quantiles, target.prior)
        transform_fn = priors.prior_transform(transform, target.dim, target.prior)
        return target_model(target, prior_draws, transform_fn), draws


def take(model: Any, draws: Any, weights: Any) -> Fit:
    return Fit(*convert(model, draws), weights)


def _is_mcmc(value: Any) -> bool:
    return hasattr(value, "get_samples") and hasattr(value, "sampler")


def target_model(
    target: PosteriorTarget, prior_draws: Array, transform: Batched | None = None
) -> CallableModel:
    """The target's functions, checked against draws from its prior."""
    dim, support = target.dim, priors.declared_support(target.prior)
    if "simplex" in type(support).__name__.lower():
        raise ModelError(
            f"A prior on a simplex has no density in {dim} dimensions. Use {dim - 1} free "
            "parameters, or give nismo.evidence a NumPyro model."
        )
    log_prior = Batched(
        "log_prior", partial(_log_prior, target.log_prior, support), dim, target.log_prior
    )
    log_likelihood = Batched(
        "log_likelihood", partial(_scalar, target.log_likelihood), dim, target.log_likelihood
    )
    bounds = priors.find_bounds(target.prior, log_prior, prior_draws)
    slope = jax.grad(lambda theta: log_prior.function(theta) + log_likelihood.function(theta))
    model = CallableModel(
        dim,
        target.parameter_names,
        log_likelihood,
        log_prior,
        bounds=bounds,
        prior_transform=transform,
        gradient_fn=Batched("the gradient", slope, dim, target.log_likelihood),
    )
    _check_prior(target, model, prior_draws)
    return model


def _log_prior(function: Callable[[Any], Any], support: Any, theta: Any) -> Any:
    # A batch of scalar distributions gives one term a parameter.
    value = jnp.sum(function(theta)).astype(float)
    # NumPyro's log_prob is -inf outside the support only when it validates its arguments.
    return value if support is None else jnp.where(jnp.all(support(theta)), value, -jnp.inf)


def _scalar(function: Callable[[Any], Any], theta: Any) -> Any:
    value = jnp.asarray(function(theta))
    if value.size != 1 or jnp.iscomplexobj(value):
        raise ModelError(
            f"log_likelihood returned {value.dtype} of shape {value.shape} for one point. It "
            "must return one real number: sum over the data."
        )
    return value.reshape(()).astype(float)


def _check_prior(target: PosteriorTarget, model: CallableModel, draws: Array) -> None:
    """The samplers start from ``prior`` and move by ``log_prior``, so the two must be the same."""
    stated = model.log_prior(draws)
    if np.mean(stated == -np.inf) > 0.01:
        raise ModelError("log_prior is -inf at draws from prior.sample; they must be one prior.")
    if target.log_prior == target.prior.log_prob:
        return
    own = partial(_log_prior, target.prior.log_prob, None)
    expected = Batched("prior.log_prob", own, target.dim, target.prior)(draws)
    if not (agree := np.isclose(stated, expected, rtol=1e-5, atol=1e-3)).all():
        row = np.argmin(agree)
        raise ModelError(
            f"log_prior is {stated[row]:.6g} where prior.log_prob is {expected[row]:.6g}. They "
            "must be the same normalised density."
        )
