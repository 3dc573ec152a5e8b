"""A NumPyro model and its MCMC run as a ``CallableModel`` and draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions, handlers
from numpyro.distributions.transforms import biject_to

from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.jax import priors
from nismo.jax.batched import Batched
from nismo.model.callable import CallableModel

Site = Mapping[str, Any]


@dataclass(frozen=True)
class FlatModel:
    """A model's latent sites as one vector.

    A site keeps its own values if its support is an interval for each element. Any other, such
    as a simplex, is held in NumPyro's unconstrained coordinates.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    shapes: Mapping[str, tuple[int, ...]]

    def log_prior(self, theta: Any) -> Any:
        parts, total, inside = self._split(theta), 0.0, jnp.array(True)
        for name, site in self._at(parts).items():
            if not _is_latent(site):
                continue
            term, support = _log_prob(site), site["fn"].support
            if _is_plain(site):
                inside &= jnp.all(support(site["value"]))
            else:
                term += jnp.sum(biject_to(support).log_abs_det_jacobian(parts[name], site["value"]))
                inside &= jnp.isfinite(term)  # far out, the value rounds to the support's edge
            total += term
        return jnp.where(inside, total, -jnp.inf).astype(float)

    def log_likelihood(self, theta: Any) -> Any:
        sites = self._at(self._split(theta)).values()
        return sum((_log_prob(site) for site in sites if site["is_observed"]), jnp.zeros(()))

    def from_unit_cube(self, u: Any) -> Any:
        parts = self._split(u)

        def value(site: Site) -> Any:
            return priors.quantiles(site["fn"], parts[site["name"]])

        return self._flatten(self.sites(value))

    def encode(self, values: Mapping[str, Any]) -> tuple[Any, Any, Any]:
        """One draw as a vector, and the lower and upper bounds that hold at it."""
        sites = self.sites(lambda site: values[site["name"]])
        ends = {
            n: priors.interval(sites[n]["fn"].support) or (-np.inf, np.inf) for n in self.shapes
        }
        low, high = (self._join({name: end[i] for name, end in ends.items()}) for i in (0, 1))
        return self._flatten(sites), low, high

    def sites(self, value: Callable[[Site], Any]) -> dict[str, Site]:
        """The sample sites of a run in which ``value`` sets each latent one."""
        model = handlers.substitute(
            handlers.seed(self.function, 0),
            substitute_fn=lambda site: value(site) if _is_latent(site) else None,
        )
        record = handlers.trace(model).get_trace(*self.args, **self.kwargs)
        for site in record.values():
            if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise InputError(f"The plate {site['name']!r} subsamples; evidence needs all data.")
        return {name: site for name, site in record.items() if site["type"] == "sample"}

    def _at(self, parts: Mapping[str, Any]) -> dict[str, Site]:
        def value(site: Site) -> Any:
            part = parts[site["name"]]
            return part if _is_plain(site) else biject_to(site["fn"].support)(part)

        return self.sites(value)

    def _split(self, theta: Any) -> dict[str, Any]:
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        pieces = zip(self.shapes.items(), jnp.split(theta, ends[:-1]), strict=True)
        return {name: piece.reshape(shape) for (name, shape), piece in pieces}

    def _flatten(self, sites: Mapping[str, Site]) -> Any:
        return self._join({name: _coordinates(sites[name]) for name in self.shapes})

    def _join(self, parts: Mapping[str, Any]) -> Any:
        pieces = [jnp.broadcast_to(parts[name], shape) for name, shape in self.shapes.items()]
        return jnp.concatenate([piece.ravel() for piece in pieces], dtype=float)


def convert_mcmc(function: Any, mcmc: Any, draws: Any = None) -> tuple[CallableModel, Array]:
    """The model, called with the arguments that ``mcmc.run`` was given, and the chains' draws."""
    if draws is not None:
        raise InputError("A NumPyro MCMC object holds its own draws; pass no others with it.")
    if mcmc.last_state is None or mcmc._states is None:
        raise InputError("The MCMC object has no draws yet: call mcmc.run first.")
    function = getattr(mcmc.sampler, "model", None) if function is None else function
    if not callable(function):
        raise InputError(
            "The MCMC object must come with a NumPyro model function, not a potential."
        )
    samples = {name: np.asarray(value, float) for name, value in mcmc.get_samples().items()}
    flat = FlatModel(function, tuple(mcmc._args), dict(mcmc._kwargs), {})
    sites = flat.sites(lambda site: _first_draw(site, samples))
    latent = {name: site for name, site in sites.items() if _is_latent(site)}
    flat = replace(flat, shapes={name: jnp.shape(_coordinates(s)) for name, s in latent.items()})
    encoded = jax.jit(jax.vmap(flat.encode))({name: samples[name] for name in latent})
    points, low, high = map(np.asarray, encoded)
    names = [label for name, site in latent.items() for label in _labels(site, flat.shapes[name])]
    dim = len(names)
    model = CallableModel(
        parameter_names=names,
        log_likelihood_fn=Batched("the NumPyro model", flat.log_likelihood, dim, function),
        log_prior_fn=Batched("the NumPyro model", flat.log_prior, dim, function),
        bounds=np.column_stack([_if_fixed(low, -np.inf), _if_fixed(high, np.inf)]),
        prior_transform=priors.prior_transform(flat.from_unit_cube, dim, function),
    )
    return model, points


def _first_draw(site: Site, samples: Mapping[str, Array]) -> Any:
    """The first draw of a latent site, which must have a density."""
    name, base = site["name"], site["fn"]
    if base.support.is_discrete:
        raise InputError(f"The site {name!r} is discrete. Sum it out of the model.")
    while base is not None:
        if isinstance(base, distributions.MaskedDistribution) or site["scale"] is not None:
            raise InputError(f"The prior of {name!r} is masked or scaled, so there is no evidence.")
        base = getattr(base, "base_dist", None)
    if name not in samples:
        raise InputError(f"The MCMC object has no draws of {name!r}: it ran another model.")
    return jnp.asarray(samples[name][0])


def _if_fixed(ends: Array, otherwise: float) -> Array:
    """An end that depends on other parameters is no bound."""
    return np.where((ends == ends[0]).all(axis=0), ends[0], otherwise)


def _is_latent(site: Site) -> bool:
    return bool(site["type"] == "sample" and not site["is_observed"])


def _is_plain(site: Site) -> bool:
    return priors.interval(site["fn"].support) is not None


def _coordinates(site: Site) -> Any:
    return site["value"] if _is_plain(site) else biject_to(site["fn"].support).inv(site["value"])


def _log_prob(site: Site) -> Any:
    scale = 1.0 if site["scale"] is None else site["scale"]
    return jnp.sum(scale * site["fn"].log_prob(site["value"]))


def _labels(site: Site, shape: tuple[int, ...]) -> list[str]:
    name = site["name"] if _is_plain(site) else f"{site['name']}_unconstrained"
    return [f"{name}[{','.join(map(str, i))}]" if i else name for i in np.ndindex(shape)]
