"""The target in the coordinates in which the samplers move.

A bounded parameter is mapped to the whole line, by a logit or a log. Isokinetic dynamics need two
dimensions, so a lone parameter gets an independent standard normal companion.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nismo.core.arrays import LOG_2PI, Array
from nismo.core.candidates import SENTINEL
from nismo.jax.tracing import Traced

# Compiled code cannot raise. A NaN likelihood is given this density, so that the move is accepted
# and the caller sees where.
FAULT = 1e300
# A trajectory that diverges ends where any formula may overflow. NaN is taken for zero density
# only where the prior is this many nats lower than where the walk began.
NEGLIGIBLE = 100.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Density:
    log_prior_fn: Traced
    log_likelihood_fn: Traced
    bounds: Any
    bounded: bool = field(metadata={"static": True})
    floor: Any = -np.inf

    def log_prior(self, u: Any) -> Any:
        return self._prior(u)[0]

    def terms(self, u: Any) -> tuple[Any, Any]:
        """The log prior, with its Jacobian, and the log likelihood of one point."""
        log_prior, theta = self._prior(u)
        value = self.log_likelihood_fn(theta)
        fault = ~(value < jnp.inf) & (log_prior > self.floor)
        value = jnp.where(
            (log_prior > -jnp.inf) & (value > SENTINEL) & (value < jnp.inf), value, -jnp.inf
        )
        return jnp.where(fault, FAULT, log_prior), jnp.where(fault, FAULT, value)

    def tempered(self, u: Any, beta: Any = 1.0) -> Any:
        log_prior, log_likelihood = self.terms(_finite_gradient(u))
        return log_prior + beta * log_likelihood

    def near(self, log_prior: Any) -> "Density":
        """The density for walks that begin where the prior has this value."""
        return replace(self, floor=log_prior - NEGLIGIBLE)

    def _prior(self, u: Any) -> tuple[Any, Any]:
        dim = len(self.bounds)
        theta, extra = constrain(u[:dim], self.bounds, jnp) if self.bounded else (u[:dim], 0.0)
        if dim == 1:
            extra = extra - (u[1] ** 2 + LOG_2PI) / 2
        value = self.log_prior_fn(theta) + extra
        inside = (value > SENTINEL) & (value < jnp.inf)
        if self.bounded:  # far out, theta rounds to its bound, where a likelihood may be 0 * log(0)
            inside &= jnp.all((theta > self.bounds[:, 0]) & (theta < self.bounds[:, 1]))
        return jnp.where(inside, value, -jnp.inf), theta


def _sides(bounds: Any, xp: Any) -> tuple[Any, Any, Any, Any]:
    """Which ends are finite, and the ends with finite stand-ins for the others."""
    below, above = xp.isfinite(bounds).T
    return below, above, xp.where(below, bounds[:, 0], 0.0), xp.where(above, bounds[:, 1], 1.0)


def constrain(u: Any, bounds: Any, xp: Any = np) -> tuple[Any, Any]:
    """The parameters and the log of the map's Jacobian; ``xp`` is NumPy or ``jax.numpy``."""
    below, above, low, high = _sides(bounds, xp)
    both, one = below & above, below ^ above
    width, size = xp.where(both, high - low, 1.0), xp.where(u < 0, -u, u)
    growth = xp.exp(xp.where(one, u, -size))
    # Measuring from the nearer end keeps the precision that a mode at that end needs.
    gap = xp.where(both, width * growth / (1 + growth), growth)
    theta = xp.where(xp.where(both, u < 0, below), low + gap, high - gap)
    log_slope = xp.where(both, xp.log(width) - size - 2 * xp.log1p(growth), xp.where(one, u, 0.0))
    return xp.where(below | above, theta, u), log_slope.sum(axis=-1)


def unconstrain(theta: Array, bounds: Array) -> Array:
    below, above, low, high = _sides(bounds, np)
    tiny = np.spacing(np.abs(theta)) + 1e-300  # a draw may round to its bound
    left, right = np.log(np.maximum(theta - low, tiny)), np.log(np.maximum(high - theta, tiny))
    return np.select([below & above, below, above], [left - right, left, right], theta)


@jax.custom_vjp
def _finite_gradient(u: Any) -> Any:
    """The identity, with zero for a gradient that is not finite.

    Such a gradient, as from the untaken branch of a ``where``, would wall off its region. The
    Metropolis test is exact for any force.
    """
    return u


_finite_gradient.defvjp(lambda u: (u, None), lambda _, g: (jnp.where(jnp.isfinite(g), g, 0.0),))
