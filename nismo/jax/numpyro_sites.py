"""A NumPyro model's densities as functions of one vector."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions, handlers
from numpyro.distributions.transforms import biject_to

from nismo.core.errors import InputError
from nismo.jax import priors

Site = Mapping[str, Any]


@dataclass(frozen=True)
class FlatModel:
    """A model's latent sites as one vector.

    A site keeps its own values if its support is an interval for each element. Any other, such
    as a simplex, is held in unconstrained coordinates.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    shapes: Mapping[str, tuple[int, ...]]
    # A masked site whose density an observed one gives. Its own law serves as its prior, and is
    # divided out of the likelihood.
    imputed: frozenset[str] = frozenset()
    cuts: frozenset[str] = frozenset()  # factors that only rule values out

    def log_prior(self, theta: Any) -> Any:
        parts, total, inside = self._split(theta), 0.0, jnp.array(True)
        for name, site in self.at(theta).items():
            if name in self.cuts:
                total += log_prob(site)
            if not is_latent(site):
                continue
            term = _unmasked(site) if name in self.imputed else log_prob(site)
            inside &= _in_support(site["fn"], site["value"])
            if not is_plain(site):
                term += jnp.sum(_bijection(site).log_abs_det_jacobian(parts[name], site["value"]))
                inside &= jnp.isfinite(term)  # far out, the value rounds to the support's edge
            total += term
        return jnp.where(inside, total, -jnp.inf).astype(float)

    def log_likelihood(self, theta: Any) -> Any:
        total = jnp.zeros(())
        for name, site in self.at(theta).items():
            if name in self.imputed:
                total += log_prob(site) - _unmasked(site)
            elif site["is_observed"] and name not in self.cuts:
                total += log_prob(site)
        return total

    def log_posterior(self, theta: Any) -> Any:
        return self.log_prior(theta) + self.log_likelihood(theta)

    def values(self, theta: Any) -> Any:
        sites = self.at(theta)
        return jnp.concatenate([sites[name]["value"].ravel() for name in self.shapes])

    def prior_draw(self, seed: Any) -> Any:
        return self._flatten(self.sites(lambda site: None, jax.random.key(seed)))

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

    def sites(self, value: Callable[[Site], Any], seed: Any = 0) -> dict[str, Site]:
        """The sample sites of a run in which ``value`` sets each latent one."""
        model = handlers.substitute(
            handlers.seed(self.function, seed),
            substitute_fn=lambda site: value(site) if is_latent(site) else None,
        )
        record = handlers.trace(model).get_trace(*self.args, **self.kwargs)
        for site in record.values():
            if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise InputError(f"The plate {site['name']!r} subsamples; evidence needs all data.")
        return {name: site for name, site in record.items() if site["type"] == "sample"}

    def at(self, theta: Any) -> dict[str, Site]:
        parts = self._split(theta)

        def value(site: Site) -> Any:
            part = parts[site["name"]]
            return part if is_plain(site) else _bijection(site)(part)

        return self.sites(value)

    def _split(self, theta: Any) -> dict[str, Any]:
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        pieces = zip(self.shapes.items(), jnp.split(theta, ends[:-1]), strict=True)
        return {name: piece.reshape(shape) for (name, shape), piece in pieces}

    def _flatten(self, sites: Mapping[str, Site]) -> Any:
        return self._join({name: coordinates(sites[name]) for name in self.shapes})

    def _join(self, parts: Mapping[str, Any]) -> Any:
        pieces = [jnp.broadcast_to(parts[name], shape) for name, shape in self.shapes.items()]
        return jnp.concatenate([piece.ravel() for piece in pieces], dtype=float)


class _Softmax:
    """A simplex from the logs of its ratios, in which `model.simplexes` can find symmetries."""

    def __call__(self, y: Any) -> Any:
        return jax.nn.softmax(jnp.concatenate([y, jnp.zeros_like(y[..., :1])], axis=-1))

    def inv(self, x: Any) -> Any:
        return jnp.log(x[..., :-1] / x[..., -1:])

    def log_abs_det_jacobian(self, y: Any, x: Any) -> Any:
        return jnp.log(x)


def _bijection(site: Site) -> Any:
    support = site["fn"].support
    return _Softmax() if support is distributions.constraints.simplex else biject_to(support)


def is_latent(site: Site) -> bool:
    return bool(site["type"] == "sample" and not site["is_observed"])


def is_plain(site: Site) -> bool:
    return priors.interval(site["fn"].support) is not None


def coordinates(site: Site) -> Any:
    return site["value"] if is_plain(site) else _bijection(site).inv(site["value"])


def log_prob(site: Site) -> Any:
    scale = 1.0 if site["scale"] is None else site["scale"]
    return jnp.sum(scale * site["fn"].log_prob(site["value"]))


def layers(law: Any) -> Iterator[Any]:
    """A distribution, and those that it is made from."""
    while law is not None:
        yield law
        law = getattr(law, "base_dist", None)


def _unwrapped(law: Any) -> Any:
    wrappers = (
        distributions.MaskedDistribution,
        distributions.ExpandedDistribution,
        distributions.Independent,
    )
    return next(layer for layer in layers(law) if not isinstance(layer, wrappers))


def _unmasked(site: Site) -> Any:
    return jnp.sum(_unwrapped(site["fn"]).log_prob(site["value"]))


def _in_support(law: Any, value: Any) -> Any:
    """A transformed distribution declares all that its transform could reach, which may be more."""
    law = _unwrapped(law)
    inside = jnp.all(law.support(value)) if priors.interval(law.support) else jnp.array(True)
    if type(law) is not distributions.TransformedDistribution:
        return inside
    for transform in reversed(law.transforms):
        value = transform.inv(value)
    return inside & _in_support(law.base_dist, value)
