"""Metropolis-adjusted trajectories for many walkers at once, shared by MCLMC and SMC."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import integrators

from nismo.arrays import Array
from nismo.jax.density import Density
from nismo.jax.problem import Problem

GRADIENTS = {"mclmc": 2, "hmc": 1}  # in one step of each kernel's integrator


class Plan(NamedTuple):
    """A sequence of moves for walkers of shape ``(groups, members, dim)``.

    Attributes
    ----------
    factor, step_size
        Each group's square root of the inverse mass matrix, or its diagonal, and its step.
    n_steps, jitter
        Each move's number of steps, and the multiple of the step for each move and walker.
    gain, acceptance
        How fast each group's step adapts, and the acceptance rate that it aims at.
    climb
        A rise in log density that is accepted outright. Finite only in burn-in.
    """

    factor: Array
    step_size: Array
    n_steps: Array
    jitter: Array
    gain: float
    acceptance: float
    beta: float = 1.0
    climb: float = np.inf


class Walk(NamedTuple):
    """The state after each move, ``(moves, groups, members, ...)``, and at the end."""

    positions: Array
    log_density: Array
    acceptance: Array
    step_sizes: Array
    log_likelihood: Array


def walk(problem: Problem, kernel: str, positions: Array, plan: Plan) -> Walk:
    normal = problem.rng.standard_normal((len(plan.n_steps), *positions.shape))
    log_u = -problem.rng.standard_exponential(normal.shape[:-1])
    done = Walk(*jax.device_get(_walk(kernel, problem.density, positions, plan, normal, log_u)))
    problem.refuse_faults(done.positions, done.log_density)
    problem.n_calls += log_u[0].size * (GRADIENTS[kernel] * int(plan.n_steps.sum()) + 2)
    return done


def whitened(density: Density, beta: Any, origin: Any, factor: Any) -> Callable[[Any], Any]:
    """The log density in preconditioned coordinates that are centred on ``origin``."""
    local = density.near(density.log_prior(origin))
    return lambda z: local.tempered(place(origin, factor, z), beta)


def place(origin: Any, factor: Any, z: Any) -> Any:
    return origin + (z * factor if factor.ndim == 1 else z @ factor.T)


@partial(jax.jit, static_argnums=0)
def _walk(kernel: str, density: Density, origins: Any, plan: Plan, normal: Any, log_u: Any) -> Any:
    def group(origins: Any, factor: Any, step_size: Any, *noise: Any) -> Any:
        def begin(origin: Any) -> Any:
            zero, log_density = jnp.zeros_like(origin), whitened(density, plan.beta, origin, factor)
            return integrators.new_integrator_state(log_density, zero, zero)

        def move(carry: Any, inputs: Any) -> Any:
            (states, step_size), (n_steps, jitter, normal, log_u) = carry, inputs

            def one(origin: Any, *rest: Any) -> Any:
                log_density = whitened(density, plan.beta, origin, factor)
                return _transition(kernel, log_density, n_steps, plan.climb, *rest)

            states, rate = jax.vmap(one)(origins, states, step_size * jitter, normal, log_u)
            step_size *= jnp.exp(plan.gain * (rate.mean() - plan.acceptance))
            record = place(origins, factor, states.position), states.logdensity, rate, step_size
            return (states, step_size), record

        first = jax.vmap(begin)(origins), step_size
        _, record = jax.lax.scan(move, first, (plan.n_steps, *noise))
        return *record, jax.vmap(density.terms)(record[0][-1])[1]

    groups = jax.vmap(group, (0, 0, 0, 1, 1, 1), (1, 1, 1, 1, 0))
    return groups(origins, plan.factor, plan.step_size, plan.jitter, normal, log_u)


def _transition(
    kernel: str,
    log_density: Callable[[Any], Any],
    n_steps: Any,
    climb: Any,
    state: Any,
    step_size: Any,
    normal: Any,
    log_u: Any,
) -> tuple[Any, Any]:
    """One walker's trajectory from a fresh momentum, and its Metropolis test."""
    trajectory = _isokinetic if kernel == "mclmc" else _hamiltonian
    end, kinetic_change = trajectory(log_density, state, normal, step_size, n_steps)
    rise = end.logdensity - state.logdensity
    log_ratio = jnp.where(rise > climb, 0.0, rise - kinetic_change)
    log_ratio = jnp.where(jnp.isnan(log_ratio), -jnp.inf, log_ratio)
    state = jax.tree.map(partial(jnp.where, log_u < log_ratio), end, state)
    return state, jnp.exp(jnp.minimum(log_ratio, 0.0))


def _isokinetic(log_density: Any, state: Any, normal: Any, step_size: Any, n_steps: Any) -> Any:
    integrator = integrators.isokinetic_mclachlan(log_density)

    def step(_: Any, carry: Any) -> Any:
        state, change = integrator(carry[0], step_size)
        return state, carry[1] + change

    start = state._replace(momentum=normal / jnp.linalg.norm(normal))
    return jax.lax.fori_loop(0, n_steps, step, (start, jnp.zeros(())))


def _hamiltonian(log_density: Any, state: Any, normal: Any, step_size: Any, n_steps: Any) -> Any:
    def kinetic(momentum: Any, position: Any = None) -> Any:
        return momentum @ momentum / 2

    integrator = integrators.velocity_verlet(log_density, kinetic)
    start = state._replace(momentum=normal)
    end = jax.lax.fori_loop(0, n_steps, lambda _, state: integrator(state, step_size), start)
    return end, kinetic(end.momentum) - kinetic(normal)
