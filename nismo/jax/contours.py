"""The compiled iterations of nested sampling: blackjax's kernel, around our slice moves."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from blackjax.ns import adaptive, base, integrator

from nismo.jax import slices, spread
from nismo.jax.density import FAULT, Density

CHUNK = 25  # the most iterations in one compiled call


class Particles(NamedTuple):
    """Where each walk ended, the contour that it was born under, and the likelihood it began at."""

    walkers: slices.Walkers
    birth: Any
    parent: Any

    @property
    def loglikelihood(self) -> Any:
        """All that blackjax's kernel asks of a particle."""
        return self.walkers.log_likelihood


@jax.jit
def begin(density: Density, positions: Any) -> Any:
    unconstrained = jnp.full(len(positions), jnp.nan)
    live = Particles(slices.walkers(density, positions), unconstrained, unconstrained)
    state = adaptive.AdaptiveNSState(live, integrator.init_integrator(live), {})
    # Weak types would make the second chunk's signature differ from the first's.
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state)


@partial(jax.jit, static_argnums=0)
def advance(
    num_delete: int, density: Density, key: Any, state: Any, n_moves: Any, dlogz: Any, most: Any
) -> Any:
    """Up to ``most`` iterations: their number, the state, its dead, and the rules that hold."""
    kernel = adaptive.build_kernel(
        partial(base.delete_fn, num_delete=num_delete),
        partial(_replacements, density, num_delete, n_moves),
        lambda *_: {},
    )

    def rules(state: Any) -> Any:
        running, values = state.integrator, state.particles.loglikelihood
        # With no point above the next contour, no walk could start.
        flat = jnp.sum(values < values.max()) < num_delete
        return jnp.stack([running.logZ_live - running.logZ < dlogz, flat])

    def going(carry: Any) -> Any:
        i, state, _ = carry
        return (i < most) & ~rules(state).any() & (state.particles.loglikelihood.max() < FAULT)

    def iterate(carry: Any) -> Any:
        i, state, dead = carry
        state, info = kernel(jax.random.fold_in(key, i), state)
        return i + 1, state, jax.tree.map(lambda old, new: old.at[i].set(new), dead, info.particles)

    def room(column: Any) -> Any:
        return jnp.zeros((CHUNK, num_delete, *column.shape[1:]), column.dtype)

    first = 0, state, jax.tree.map(room, state.particles)
    count, state, dead = jax.lax.while_loop(going, iterate, first)
    return count, state, dead, rules(state)


def _replacements(
    density: Density, n: int, n_moves: Any, key: Any, state: Any, contour: Any
) -> tuple[Particles, None]:
    choosing, turning, walking = jax.random.split(key, 3)
    live = state.particles.walkers
    # Each walk starts from another survivor, as far as they go round.
    above = live.log_likelihood > contour
    luck = jnp.where(above, jax.random.uniform(choosing, above.shape), -1.0)
    rows = jax.lax.top_k(luck, n)[1][jnp.arange(n) % above.sum()]
    # A walk's own start would bias the directions that it moves along.
    factor = spread.square_root(live.position, jnp.ones(len(above)).at[rows].set(0.0), jnp)
    start = jax.tree.map(lambda column: column[rows], live)
    start = start._replace(n_calls=jnp.zeros(n, int), n_accepted=jnp.zeros(n, int))
    end = slices.walk(density, walking, start, slices.directions(turning, factor), n_moves, contour)
    return Particles(end, jnp.full(n, contour), start.log_likelihood), None
