"""The compiled parts of nested slice sampling."""

from functools import partial
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
from blackjax.mcmc import slice as slice_sampling
from blackjax.ns.base import delete_fn

from nismo.jax.density import FAULT, Density

CHUNK = 25  # the most iterations in one compiled call


class Points(NamedTuple):
    position: Any
    log_likelihood: Any
    birth: Any
    n_calls: Any
    n_accepted: Any


class Run(NamedTuple):
    """blackjax's state, with each live point's birth contour and the work of its walk."""

    state: Any
    birth: Any
    n_calls: Any
    n_accepted: Any

    @property
    def live(self) -> Points:
        particles = self.state.particles
        return Points(particles.position, particles.loglikelihood, *self[1:])


def _algorithm(density: Density, num_delete: int = 1, num_inner_steps: int = 1) -> Any:
    # The compiler evaluates the terms once for both functions.
    return blackjax.nss(
        lambda u: density.terms(u)[0], lambda u: density.terms(u)[1], num_inner_steps, num_delete
    )


@jax.jit
def begin(density: Density, positions: Any) -> Run:
    n = len(positions)
    state = _algorithm(density).init(positions)
    run = Run(state, jnp.full(n, jnp.nan), jnp.ones(n, int), jnp.zeros(n, int))
    # Weak types would make the second chunk's signature differ from the first's.
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), run)


@partial(jax.jit, static_argnums=(0, 1))
def advance(
    num_delete: int,
    num_inner_steps: int,
    density: Density,
    key: Any,
    run: Run,
    dlogz: Any,
    most: Any,
) -> Any:
    """Up to ``most`` iterations: their number, the run, its dead, and which stopping rules hold."""
    local = density.near(run.state.particles.logdensity.min())
    algorithm = _algorithm(local, num_delete, num_inner_steps)

    def rules(run: Run) -> Any:
        integrator, values = run.state.integrator, run.live.log_likelihood
        # With no point above the next contour, no walk could start.
        flat = jnp.sum(values < values.max()) < num_delete
        return jnp.stack([integrator.logZ_live - integrator.logZ < dlogz, flat])

    def going(carry: Any) -> Any:
        i, run, _ = carry
        return (i < most) & ~rules(run).any() & (run.live.log_likelihood.max() < FAULT)

    def iterate(carry: Any) -> Any:
        i, run, dead = carry
        rows, _ = delete_fn(run.state, num_delete)
        dying = jax.tree.map(lambda column: column[rows], run.live)
        state, info = algorithm.step(jax.random.fold_in(key, i), run.state)
        walks = info.update_info
        born = dying.log_likelihood.max(), _calls(walks).sum(1), walks.is_accepted.sum(1)
        run = Run(state, *(old.at[rows].set(new) for old, new in zip(run[1:], born, strict=True)))
        return i + 1, run, jax.tree.map(lambda store, new: store.at[i].set(new), dead, dying)

    dead = jax.tree.map(lambda x: jnp.zeros((CHUNK, num_delete, *x.shape[1:]), x.dtype), run.live)
    count, run, dead = jax.lax.while_loop(going, iterate, (0, run, dead))
    return count, run, dead, rules(run)


@jax.jit
def rejuvenate(density: Density, key: Any, positions: Any, factor: Any, n_steps: Any) -> Any:
    """Hit-and-run slice moves on the posterior: the positions, their density and the calls."""
    kernel = slice_sampling.build_kernel(interval=slice_sampling.stepping_out)

    def line(key: Any, position: Any, log_density: Any) -> Any:
        normal = jax.random.normal(key, position.shape)
        direction = 2 * factor @ normal / jnp.linalg.norm(normal)
        return lambda t: (slice_sampling.init(position + t * direction, log_density), True)

    def chain(key: Any, position: Any) -> Any:
        log_density = density.near(density.log_prior(position)).tempered

        def step(i: Any, carry: Any) -> Any:
            state, info = kernel(jax.random.fold_in(key, i), carry[0], log_density, line)
            return state, carry[1] + _calls(info)

        first = slice_sampling.init(position, log_density)
        state, calls = jax.lax.fori_loop(0, n_steps, step, (first, 1))
        return state.position, state.logdensity, calls

    return jax.vmap(chain)(jax.random.split(key, len(positions)), positions)


def _calls(info: Any) -> Any:
    """A slice tries both ends of its bracket, then each expansion and each shrinkage."""
    return 2 + info.num_expansions + info.num_shrink
