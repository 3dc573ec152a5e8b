"""The unadjusted MCLMC kernel, and the tuning of its step."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import mclmc

from nismo.core.arrays import Array
from nismo.jax import moves
from nismo.jax.density import FAULT, Density
from nismo.jax.priors import new_key
from nismo.jax.problem import Problem

ENERGY_VARIANCE = 1e-4  # for each step and dimension; it sets the bias
MOST_REFUSED = 0.01  # the share of steps that may run into a region of zero density


def walk(
    problem: Problem,
    positions: Array,
    scale: Array,
    length: Array,
    step_size: Array,
    shape: tuple[int, int],
) -> tuple[Array, Array]:
    """``shape[0]`` draws a chain, ``shape[1]`` steps apart, and the step that they suggest."""
    n, thin = shape
    settings = positions, scale, length, step_size, np.full(n, thin)
    output = moves.with_gradients(_walk, problem.density, new_key(problem.rng), *settings)
    path, log_density, squares, refused = output
    problem.refuse_faults(path, log_density)
    problem.n_calls += len(positions) * (moves.MCLACHLAN.gradients * n * thin + 1)
    # The variance of the energy error grows as the sixth power of the step.
    variance = squares.mean(axis=0) / (thin * positions.shape[1]) + 1e-300
    most = np.where(refused.mean(axis=0) / thin > MOST_REFUSED, 0.7, 1.3)
    return path, step_size * np.clip((ENERGY_VARIANCE / variance) ** (1 / 6), 0.5, most)


@jax.jit
def _walk(
    density: Density, key: Any, origins: Any, scale: Any, length: Any, step_size: Any, thin: Any
) -> Any:
    kernel = mclmc.build_kernel()

    def chain(key: Any, origin: Any, scale: Any, length: Any, step_size: Any) -> Any:
        log_density = moves.whitened(density, 1.0, origin, scale)

        def draw(state: Any, inputs: Any) -> Any:
            def step(i: Any, carry: Any) -> Any:
                state, squares, refused = carry
                key = jax.random.fold_in(inputs[0], i)
                new, info = kernel(key, state, log_density, 1.0, length, step_size)
                # A chain that has met a fault stays there to be found.
                new = jax.tree.map(
                    lambda a, b: jnp.where(state.logdensity < FAULT, a, b), new, state
                )
                return new, squares + info.energy_change**2, refused + ~info.nonans

            state, *totals = jax.lax.fori_loop(0, inputs[1], step, (state, 0.0, 0.0))
            return state, (moves.place(origin, scale, state.position), state.logdensity, *totals)

        keys = jax.random.split(key, len(thin) + 1)
        first = mclmc.init(jnp.zeros_like(origin), log_density, keys[0])
        return jax.lax.scan(draw, first, (keys[1:], thin))[1]

    keys = jax.random.split(key, len(origins))
    return jax.vmap(chain, out_axes=1)(keys, origins, scale, length, step_size)
