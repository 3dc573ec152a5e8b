"""A NumPyro model and its MCMC run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions

from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.jax import priors
from nismo.jax.batched import Batched
from nismo.jax.numpyro_sites import (
    FlatModel,
    Site,
    coordinates,
    is_latent,
    is_plain,
    layers,
    log_prob,
)
from nismo.jax.precision import float64
from nismo.model.callable import CallableModel
from nismo.model.cuts import are_cuts
from nismo.model.draws import read_draws
from nismo.model.draws.mixing import complaints
from nismo.model.draws.names import element_names, some
from nismo.model.draws.table import Table
from nismo.model.fit import DeclaredPrior, Fit, Parameters, prior_draws_wanted
from nismo.model.simplexes import SUFFIX


@float64()
def take(function: Any, mcmc: Any, weights: Any) -> Fit:
    """The model is called with the arguments that ``mcmc.run`` was given."""
    if hasattr(function, "get_samples"):
        if mcmc is not None:
            raise InputError("A NumPyro MCMC object holds its own draws; pass no others with it.")
        function, mcmc = getattr(function.sampler, "model", None), function
    if mcmc.last_state is None:
        raise InputError("The MCMC object has no draws yet: call mcmc.run first.")
    if not callable(function):
        raise InputError("The MCMC object must come with a model function, not a potential.")
    samples = {name: np.asarray(value, float) for name, value in mcmc.get_samples().items()}
    # NumPyro has no public record of these.
    flat = FlatModel(function, tuple(mcmc._args), dict(mcmc._kwargs), {})
    sites = flat.sites(lambda site: _first_draw(site, samples))
    latent = {name: site for name, site in sites.items() if is_latent(site)}
    flat = replace(flat, shapes={name: jnp.shape(coordinates(s)) for name, s in latent.items()})
    samples = {name: samples[name] for name in latent}
    points, low, high = map(np.asarray, jax.jit(jax.vmap(flat.encode))(samples))
    flat = replace(flat, imputed=_imputed(flat, sites), cuts=_cuts(flat, sites, points))
    names = [
        label
        for name, site in latent.items()
        for label in element_names(
            name + SUFFIX * (not is_plain(site)), map(range, flat.shapes[name])
        )
    ]

    def batched(method: Any) -> Batched:
        return Batched("the NumPyro model", method, len(names), function)

    model = CallableModel(
        parameter_names=names,
        log_likelihood_fn=batched(flat.log_likelihood),
        log_prior_fn=batched(flat.log_prior),
        bounds=np.column_stack([_if_fixed(low, -np.inf), _if_fixed(high, np.inf)]),
        prior_transform=priors.prior_transform(flat.from_unit_cube, len(names), function),
        gradient_fn=batched(jax.grad(flat.log_posterior)),
    )
    found = _draws(mcmc, samples, weights)
    remarks = complaints(found)
    if not _is_the_sampled_one(flat, getattr(mcmc.sampler, "model", None), points):
        remarks += (
            "Log Z is of the function that was given, whose density is not the sampled one.",
        )
    if flat.cuts:
        remarks += (
            f"Factors that only rule values out are part of the prior: {some(sorted(flat.cuts))}.",
        )
    inside = np.isfinite(points).all(axis=1)
    if any(_is_transformed(site) for site in latent.values()):
        inside &= model.log_prior(np.nan_to_num(points)) > -np.inf
    if not inside.all():
        remarks += (
            f"{np.sum(~inside):,} draws lay outside their prior's support, and were dropped.",
        )
    is_own = found.names == model.parameter_names
    shown = None if is_own else Parameters(found.names, batched(flat.values))
    prior = _declared(flat, latent, model, points[inside])
    return Fit(model, points[inside], found.weights[inside], shown, prior, None, remarks)


def _draws(mcmc: Any, samples: Mapping[str, Array], weights: Any) -> Any:
    names = [n for name, x in samples.items() for n in element_names(name, map(range, x.shape[1:]))]
    rows = np.hstack([x.reshape(len(x), -1) for x in samples.values()])
    chain = np.arange(len(rows)) * mcmc.num_chains // len(rows)
    stats = {"divergent": np.asarray(mcmc.get_extra_fields().get("diverging", ()))}
    weights = None if weights is None else np.ravel(weights)
    return read_draws(Table(rows, chain=chain, stats=stats), names, weights)


def _first_draw(site: Site, samples: Mapping[str, Array]) -> Any:
    """The first draw of a latent site, which must have a density."""
    name = site["name"]
    if site["fn"].support.is_discrete:
        raise InputError(f"The site {name!r} is discrete. Sum it out of the model.")
    if site["scale"] is not None:
        raise InputError(f"The prior of {name!r} is scaled, so there is no evidence.")
    if name.endswith("_unobserved") and _has(site, distributions.MaskedDistribution):
        raise InputError(
            f"obs_mask leaves the observed elements of {name!r} with no density. Sample only the "
            "missing values, with .mask(False), and put them among the data."
        )
    if name not in samples:
        raise InputError(f"The MCMC object has no draws of {name!r}: it ran another model.")
    if not len(samples[name]):
        raise InputError("The MCMC object has no draws yet: call mcmc.run first.")
    return jnp.asarray(samples[name][0])


def _if_fixed(ends: Array, otherwise: float) -> Array:
    """An end that depends on other parameters is no bound."""
    return np.where((ends == ends[0]).all(axis=0), ends[0], otherwise)


def _has(site: Site, kind: type) -> bool:
    return any(type(law) is kind for law in layers(site["fn"]))


def _is_transformed(site: Site) -> bool:
    return _has(site, distributions.TransformedDistribution)


def _imputed(flat: FlatModel, sites: Mapping[str, Site]) -> frozenset[str]:
    """The masked sites whose values become part of the data."""
    found, observed = set(), [name for name, site in sites.items() if site["is_observed"]]
    for name in (n for n in flat.shapes if _has(sites[n], distributions.MaskedDistribution)):
        values = {n: sites[n]["value"] * (1 - 1e-3 * (n == name)) for n in flat.shapes}
        moved = flat.sites(lambda site, values=values: values[site["name"]])  # type: ignore[misc]
        if not all(np.array_equal(moved[n]["value"], sites[n]["value"], True) for n in observed):
            found.add(name)
    return frozenset(found)


def _cuts(flat: FlatModel, sites: Mapping[str, Site], points: Array) -> frozenset[str]:
    """The factors that only rule values out."""
    factors = [name for name, site in sites.items() if _has(site, distributions.Unit)]
    factors = [name for name in factors if log_prob(sites[name]) == 0]
    if not factors:
        return frozenset()
    terms = jax.vmap(lambda x: jnp.array([log_prob(flat.at(x)[name]) for name in factors]))
    found = are_cuts(lambda rows: np.asarray(terms(rows)), points)
    return frozenset(name for name, is_cut in zip(factors, found, strict=True) if is_cut)


def _is_the_sampled_one(flat: FlatModel, sampled: Any, points: Array) -> bool:
    if sampled is flat.function or not callable(sampled):
        return True
    try:
        theirs = [replace(flat, function=sampled).log_posterior(point) for point in points[-2:]]
    except KeyError:  # it has other sites
        return False
    return bool(np.allclose(theirs, [flat.log_posterior(point) for point in points[-2:]]))


def _in_doubt(site: Site, imputed: bool) -> bool:
    """Whether a law is improper, many to one, or the user's own."""
    laws = list(layers(site["fn"]))
    parts = [*laws, *(step for law in laws for step in getattr(law, "transforms", ()))]
    return (
        _has(site, distributions.ImproperUniform)
        or (_has(site, distributions.MaskedDistribution) and not imputed)
        or (_is_transformed(site) and any("Abs" in type(part).__name__ for part in parts))
        or not all(type(part).__module__.startswith("numpyro.") for part in parts)
    )


def _declared(
    flat: FlatModel, latent: Mapping[str, Site], model: CallableModel, points: Array
) -> DeclaredPrior:
    if flat.cuts or any(_in_doubt(site, name in flat.imputed) for name, site in latent.items()):
        return DeclaredPrior(model, points)

    @float64()
    def draws(part: Array | None) -> Array:
        seeds = jnp.arange(prior_draws_wanted(model.ndim))
        rows = np.asarray(jax.jit(jax.vmap(flat.prior_draw))(seeds))
        return rows[np.isfinite(rows).all(axis=1)]

    return DeclaredPrior(draws=draws)
