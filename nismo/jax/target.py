"""The model that the JAX samplers take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from nismo.core import validate
from nismo.core.errors import InputError

REQUIRED = ("log_prior", "log_likelihood", "prior", "dim")


@dataclass(frozen=True, eq=False, kw_only=True)
class PosteriorTarget:
    """A prior and a likelihood, written in JAX.

    Parameters
    ----------
    log_prior, log_likelihood
        Functions from one ``(dim,)`` vector to one number; -inf where the density is zero.
        ``log_prior`` is normalised, and agrees with ``prior.log_prob``.
    prior
        Has ``sample(key, shape)``, which returns ``(*shape, dim)`` draws, and ``log_prob``. A
        NumPyro distribution will do.
    dim
        The number of parameters.
    parameter_names
        One name a parameter; ``x0, x1, ...`` by default.
    """

    log_prior: Callable[[Any], Any]
    log_likelihood: Callable[[Any], Any]
    prior: Any
    dim: int
    parameter_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name in ("log_prior", "log_likelihood"):
            if not callable(function := getattr(self, name)):
                raise InputError(f"{name} must be a function, not {function!r}.")
        if not all(callable(getattr(self.prior, name, None)) for name in ("sample", "log_prob")):
            raise InputError(
                f"prior must have sample(key, shape) and log_prob(theta), unlike {self.prior!r}."
            )
        dim = validate.integer("dim", self.dim, high=validate.MAX_DENSE)
        self.__dict__.update(dim=dim, parameter_names=validate.names(self.parameter_names, dim))

    def log_posterior(self, theta: Any) -> Any:
        """The unnormalised log posterior of one point."""
        log_prior = jnp.sum(self.log_prior(theta))
        return jnp.where(log_prior == -jnp.inf, -jnp.inf, log_prior + self.log_likelihood(theta))


def as_target(target: Any) -> PosteriorTarget:
    """Check any object that has a target's attributes."""
    if missing := [name for name in REQUIRED if not hasattr(target, name)]:
        raise InputError(
            f"The model must be a nismo.jax.PosteriorTarget or have its attributes, but this "
            f"{type(target).__name__} lacks {', '.join(missing)}."
        )
    given = {name: getattr(target, name) for name in REQUIRED}
    return PosteriorTarget(**given, parameter_names=getattr(target, "parameter_names", None))
