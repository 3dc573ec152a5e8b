"""Metropolis-adjusted trajectories for many walkers at once, shared by MCLMC and SMC."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import integrators

from nismo.core.arrays import Array
from nismo.core.errors import ModelError
from nismo.jax.density import Density
from nismo.jax.problem import Problem


class Kernel(NamedTuple):
    """Isokinetic dynamics with one of blackjax's integrators, or else Hamiltonian dynamics."""

    isokinetic: Any
    gradients: int  # in one step


MCLACHLAN = Kernel(integrators.isokinetic_mclachlan, 2)
VERLET = Kernel(integrators.isokinetic_velocity_verlet, 1)
HAMILTONIAN = Kernel(None, 1)


class Plan(NamedTuple):
    """A sequence of moves for walkers of shape ``(groups, members, dim)``.

    Attributes
    ----------
    factor, step_size
        Each group's square root of the inverse mass matrix, or its diagonal, and its step.
    n_steps
        Each move's number of steps.
    jitter, local
        The spread of the log of each walker's step about the group's, and whether that step is
        also shorter where the density is steeper.
    gain, acceptance
        How fast each group's step adapts, and the acceptance rate that it aims at.
    climb
        A rise in log density that is accepted outright. Finite only in burn-in.
    """

    factor: Array
    step_size: Array
    n_steps: Array
    jitter: float
    local: bool
    gain: float
    acceptance: float
    beta: float = 1.0
    climb: float = np.inf


class Walk(NamedTuple):
    """The state after each move, ``(moves, groups, members, ...)``, and at the end."""

    positions: Array
    log_density: Array
    gradients: Array  # in preconditioned coordinates
    acceptance: Array
    step_sizes: Array
    log_likelihood: Array


class _Noise(NamedTuple):
    """Standard normals for the momentum and the step, and the log uniform of the test."""

    momentum: Array
    step: Array
    log_u: Array


def walk(problem: Problem, kernel: Kernel, positions: Array, plan: Plan) -> Walk:
    rng, shape = problem.rng, (len(plan.n_steps), *positions.shape)
    normal = rng.standard_normal
    noise = _Noise(normal(shape), normal(shape[:-1]), -rng.standard_exponential(shape[:-1]))
    done = Walk(*with_gradients(_walk, kernel, problem.density, positions, plan, noise))
    problem.refuse_faults(done.positions, done.log_density)
    problem.n_calls += done.log_likelihood.size * (kernel.gradients * int(plan.n_steps.sum()) + 2)
    return done


def with_gradients(compiled: Callable[..., Any], *arguments: Any) -> Any:
    """The output, as NumPy arrays, of compiled code that differentiates the target."""
    try:
        return jax.device_get(compiled(*arguments))
    except (ValueError, NotImplementedError) as error:
        raise ModelError(
            "JAX could not differentiate the target, which this sampler needs. NestedSampler "
            f"needs no gradient. JAX raised: {error}"
        ) from error


def whitened(density: Density, beta: Any, origin: Any, factor: Any) -> Callable[[Any], Any]:
    """The log density in preconditioned coordinates that are centred on ``origin``."""
    local = density.near(density.log_prior(origin))
    return lambda z: local.tempered(place(origin, factor, z), beta)


def place(origin: Any, factor: Any, z: Any) -> Any:
    return origin + (z * factor if factor.ndim == 1 else z @ factor.T)


@partial(jax.jit, static_argnums=0)
def _walk(kernel: Kernel, density: Density, origins: Any, plan: Plan, noise: _Noise) -> Any:
    def group(origins: Any, factor: Any, step_size: Any, noise: _Noise) -> Any:
        def begin(origin: Any) -> Any:
            zero, log_density = jnp.zeros_like(origin), whitened(density, plan.beta, origin, factor)
            return integrators.new_integrator_state(log_density, zero, zero)

        def move(carry: Any, inputs: Any) -> Any:
            (states, step_size), (n_steps, noise) = carry, inputs
            now = plan._replace(step_size=step_size, n_steps=n_steps)

            def one(origin: Any, state: Any, noise: _Noise) -> Any:
                log_density = whitened(density, plan.beta, origin, factor)
                return _transition(kernel, log_density, now, state, noise)

            states, rate = jax.vmap(one)(origins, states, noise)
            step_size *= jnp.exp(plan.gain * (rate.mean() - plan.acceptance))
            positions = place(origins, factor, states.position)
            record = positions, states.logdensity, states.logdensity_grad, rate, step_size
            return (states, step_size), record

        first = jax.vmap(begin)(origins), step_size
        _, record = jax.lax.scan(move, first, (plan.n_steps, noise))
        return *record, jax.vmap(density.terms)(record[0][-1])[1]

    groups = jax.vmap(group, (0, 0, 0, 1), (1, 1, 1, 1, 1, 0))
    return groups(origins, plan.factor, plan.step_size, noise)


def _transition(
    kernel: Kernel, log_density: Callable[[Any], Any], plan: Plan, state: Any, noise: _Noise
) -> tuple[Any, Any]:
    """One walker's trajectory from a fresh momentum, and its Metropolis test."""

    def log_shortening(state: Any) -> Any:
        return jnp.where(plan.local, jnp.log1p(jnp.mean(state.logdensity_grad**2)) / 2, 0.0)

    step_size = plan.step_size * jnp.exp(plan.jitter * noise.step - log_shortening(state))
    dynamics = partial(_isokinetic, kernel.isokinetic) if kernel.isokinetic else _hamiltonian
    end, kinetic_change = dynamics(log_density, state, noise.momentum, step_size, plan.n_steps)
    # The way back must draw the same step, from a distribution centred elsewhere.
    back = noise.step + (log_shortening(end) - log_shortening(state)) / plan.jitter
    hastings = jnp.where(plan.local, (noise.step**2 - back**2) / 2, 0.0)
    rise = end.logdensity - state.logdensity
    log_ratio = jnp.where(rise > plan.climb, 0.0, rise - kinetic_change + hastings)
    log_ratio = jnp.where(jnp.isnan(log_ratio), -jnp.inf, log_ratio)
    state = jax.tree.map(partial(jnp.where, noise.log_u < log_ratio), end, state)
    return state, jnp.exp(jnp.minimum(log_ratio, 0.0))


def _isokinetic(
    build: Any, log_density: Any, state: Any, normal: Any, step_size: Any, n_steps: Any
) -> Any:
    integrator = build(log_density)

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
