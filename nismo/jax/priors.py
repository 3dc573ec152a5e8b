"""What can be learnt about a target's prior: its draws, its bounds and its quantiles."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nismo.core.arrays import Array, open_unit
from nismo.core.errors import ModelError
from nismo.jax.batched import Batched
from nismo.jax.tracing import trace
from nismo.model.callable import CallableModel
from nismo.model.edges import find_edges

BATCH = 1024


def new_key(rng: np.random.Generator) -> Any:
    words: Any = rng.integers(2**32, size=2, dtype="u4")
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def sampler(prior: Any, dim: int) -> Callable[[np.random.Generator], Array]:
    """A function that makes ``BATCH`` draws from the prior."""
    example = new_key(np.random.default_rng(0))
    traced = trace("prior.sample", lambda key: prior.sample(key, (BATCH,)), example, prior)

    def sample(rng: np.random.Generator) -> Array:
        draws = np.asarray(_apply(traced, new_key(rng)))
        if draws.shape != (BATCH, dim) and not (dim == 1 and draws.shape == (BATCH,)):
            raise ModelError(
                f"prior.sample(key, ({BATCH},)) returned shape {draws.shape}, but dim is {dim}, "
                f"so it must return ({BATCH}, {dim})."
            )
        if draws.dtype.kind != "f" or not np.isfinite(draws).all():
            raise ModelError("prior.sample must return finite draws of continuous parameters.")
        return draws.reshape(BATCH, dim).astype(float)

    return sample


@jax.jit
def _apply(function: Any, argument: Any) -> Any:
    return function(argument)


def interval(support: Any) -> tuple[Any, Any] | None:
    """The ends of a NumPyro constraint that holds element by element; None for any other."""
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    if getattr(support, "event_dim", None) != 0:
        return None
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def declared_support(prior: Any) -> Any:
    """The prior's NumPyro constraint, if it has one."""
    support = getattr(prior, "support", None)
    return support if callable(support) and hasattr(support, "event_dim") else None


def find_bounds(prior: Any, log_prior: Batched, draws: Array) -> Array:
    """The box that holds the prior: as it declares, or else as its density shows."""
    dim = draws.shape[1]
    if (ends := interval(declared_support(prior))) is not None:
        return np.column_stack([np.broadcast_to(np.asarray(end, float), dim) for end in ends])

    def density(rows: Array) -> Array:
        values = log_prior(rows)
        return np.where(values < np.inf, values, -np.inf)

    edges = find_edges(CallableModel(dim, None, density, density), draws[:16])
    # An edge with draws beyond it is one side of a gap.
    crossed = np.column_stack([draws.min(axis=0) < edges[:, 0], draws.max(axis=0) > edges[:, 1]])
    return np.where(crossed, [-np.inf, np.inf], edges)


def quantiles(distribution: Any, u: Any) -> Any:
    """Map uniforms to a NumPyro distribution; NotImplementedError if it has no such map."""
    kind = type(distribution).__name__
    if kind in ("Independent", "ExpandedDistribution", "MaskedDistribution"):
        return quantiles(distribution.base_dist, u)
    if kind == "MultivariateNormal":
        normal = jax.scipy.special.ndtri(u)
        return distribution.loc + (distribution.scale_tril @ normal[..., None])[..., 0]
    if getattr(distribution, "event_shape", None) != () or not hasattr(distribution, "icdf"):
        raise NotImplementedError
    return distribution.icdf(u)


def prior_transform(function: Callable[[Any], Any], dim: int, source: Any) -> Batched | None:
    """``function`` of the unit cube, batched; None if the prior lacks the quantiles it needs."""
    low, high = open_unit(np.array([0.0, 1.0]))
    batched = Batched("the quantiles", lambda u: function(jnp.clip(u, low, high)), dim, source)
    try:
        return batched if batched.traced else None
    except (ModelError, ImportError):
        return None
