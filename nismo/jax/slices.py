"""Slice moves for many walkers at once.

Under ``vmap``, blackjax's slice kernel has every walker wait for the slowest in each of three
loops of each move. Here there is one loop with one likelihood call, and a walker that has finished
a move begins its next.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from nismo.jax.density import FAULT, Density

# In standard deviations of the population. A bracket this wide needs no stepping out, and shrinking
# it costs only its logarithm (Neal 2003, section 4).
WIDTH = 12.0
MOST_SHRINKS = 100


class Walkers(NamedTuple):
    position: Any
    log_prior: Any
    log_likelihood: Any
    n_calls: Any
    n_accepted: Any


class _Slice(NamedTuple):
    """A move under way: its number, its tries, its level, and its bracket about the walker."""

    move: Any
    tries: Any
    level: Any
    left: Any
    right: Any


def walkers(density: Density, positions: Any) -> Walkers:
    ones = jnp.ones(len(positions), int)
    return Walkers(positions, *jax.vmap(density.terms)(positions), ones, 0 * ones)


def walk(
    density: Density,
    key: Any,
    start: Walkers,
    directions: Any,
    n_moves: Any,
    contour: Any = -jnp.inf,
    beta: float = 0.0,
) -> Walkers:
    """Moves on prior x likelihood^beta above ``contour``, along the directions in turn."""
    n = len(start.position)
    first = jnp.arange(n) * len(directions) // n

    def height(walker: Walkers) -> Any:
        return walker.log_prior + (beta * walker.log_likelihood if beta else 0.0)

    def opened(walker: Walkers, move: Any, u: Any) -> _Slice:
        level = height(walker) + jnp.log1p(-u[0])
        return _Slice(move, 0 * move, level, -WIDTH * u[1], WIDTH * (1 - u[1]))

    def going(walker: Walkers, cut: _Slice) -> Any:
        # A walker that has met a fault stays there to be found.
        return (cut.move < n_moves) & (walker.log_likelihood < FAULT)

    def attempt(walker: Walkers, cut: _Slice, first: Any, origin: Any, u: Any) -> Any:
        t = cut.left + u[2] * (cut.right - cut.left)
        position = walker.position + t * directions[(first + cut.move) % len(directions)]
        terms = density.near(origin).terms(position)
        new = Walkers(position, *terms, walker.n_calls, walker.n_accepted + 1)
        active = going(walker, cut)
        inside = active & (height(new) >= cut.level) & (new.log_likelihood > contour)
        walker = _select(inside, new, walker)._replace(n_calls=walker.n_calls + active)
        left, right = jnp.where(t < 0, t, cut.left), jnp.where(t < 0, cut.right, t)
        shrunk = _Slice(cut.move, cut.tries + 1, cut.level, left, right)
        over = inside | (cut.tries == MOST_SHRINKS)
        return walker, _select(over, opened(walker, cut.move + 1, u), shrunk)

    def trip(carry: Any) -> Any:
        i, (current, cut) = carry
        u = jax.random.uniform(jax.random.fold_in(key, i), (n, 3))
        return i + 1, jax.vmap(attempt)(current, cut, first, start.log_prior, u)

    # The first trip only opens a slice: it tries the walker's own place, as the end of move -1.
    zero = jnp.zeros(n)
    before = _Slice(jnp.full(n, -1), jnp.full(n, MOST_SHRINKS), zero + jnp.inf, zero, zero)
    return jax.lax.while_loop(lambda c: going(*c[1]).any(), trip, (0, (start, before)))[1][0]


def _select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def directions(key: Any, factor: Any) -> Any:
    """Two bases that are orthonormal under the covariance ``factor @ factor.T``.

    The first follows the parameters, and the second is turned at random. A sweep through a basis
    forgets its start, where as many independent directions would leave a correlation of 1/e.
    """
    turn = jnp.linalg.qr(jax.random.normal(key, factor.shape))[0]
    return jnp.concatenate([factor.T, (factor @ turn).T])


@jax.jit
def rejuvenate(density: Density, key: Any, positions: Any, factor: Any, n_moves: Any) -> Walkers:
    """Moves that leave the posterior invariant."""
    turning, walking = jax.random.split(key)
    start = walkers(density, positions)
    return walk(density, walking, start, directions(turning, factor), n_moves, beta=1.0)
