"""The figures in docs/jax.md.

python benchmarks/jax_samplers.py speed         # first and second calls, beside direct blackjax
python benchmarks/jax_samplers.py calibration   # coverage and moments over seeds
python benchmarks/jax_samplers.py logistic      # MCLMC and evidence against nested sampling
python benchmarks/jax_samplers.py workers       # the worker pool after JAX has run
"""

import argparse
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import adjusted_mclmc, adjusted_mclmc_dynamic
from blackjax.ns import utils

import nismo
from nismo.jax import MCLMC, NestedSampler, TemperedSMC

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "jax_samplers"))
import jax_cases


def direct_mclmc(key, target, num_chains=1):
    """blackjax's tuner and a scan, one chain after another."""
    steps = adjusted_mclmc_dynamic.make_random_trajectory_length_fn(True)
    kernel = adjusted_mclmc_dynamic.build_kernel(integration_steps_fn=steps)

    def log_density(x):
        return target.log_prior(x) + target.log_likelihood(x)

    def chain(key):
        keys = jax.random.split(key, 4)
        state = adjusted_mclmc_dynamic.init(target.prior.sample(keys[0]), log_density, keys[1])
        state, tuned, _ = blackjax.adjusted_mclmc_find_L_and_step_size(
            kernel, log_density, 5000, state, keys[2], target=0.9
        )

        def step(state, key):
            state, _ = kernel(
                key,
                state,
                log_density,
                tuned.step_size,
                inverse_mass_matrix=tuned.inverse_mass_matrix,
                integration_steps_params=(tuned.L / tuned.step_size,),
            )
            return state, state.position

        return jax.lax.scan(step, state, jax.random.split(keys[3], 1000))[1]

    return np.concatenate([chain(key) for key in jax.random.split(key, num_chains)])


def direct_smc(key, target):
    kernel = adjusted_mclmc.build_kernel()
    smc = blackjax.adaptive_tempered_smc(
        target.log_prior,
        target.log_likelihood,
        partial(kernel, step_size=0.1, integration_steps_params=(5,)),
        adjusted_mclmc.init,
        {},
        blackjax.smc.resampling.systematic,
        target_ess=0.9,
        num_mcmc_steps=10,
    )
    key, first = jax.random.split(key)
    state, step, logz = smc.init(target.prior.sample(first, (1000,))), jax.jit(smc.step), 0.0
    state = state._replace(tempering_param=jnp.zeros(()))
    while state.tempering_param < 1:
        key, now = jax.random.split(key)
        state, info = step(now, state)
        logz += info.log_likelihood_increment
    return np.asarray(state.particles), float(logz)


def direct_nested(key, target):
    nss = blackjax.nss(target.log_prior, target.log_likelihood, 2 * target.dim, num_delete=50)
    key, first = jax.random.split(key)
    state, step, dead = nss.init(target.prior.sample(first, (500,))), jax.jit(nss.step), []
    while not state.integrator.logZ_live - state.integrator.logZ < -3:
        key, now = jax.random.split(key)
        state, info = step(now, state)
        dead.append(info)
    run = utils.finalise(state, dead, update_info=False)
    logz = jax.scipy.special.logsumexp(utils.log_weights(key, run), axis=0)
    return np.asarray(utils.sample(key, run, 1000).position), float(logz.mean())


class Timed(NamedTuple):
    value: Any
    cpu: float
    wall: float
    compilations: int

    def __str__(self):
        return f"{self.cpu:.2f} ({self.wall:.2f})"


def timed(function, *args, **kwargs):
    events = []

    def listen(event, seconds, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    cpu, wall = time.process_time(), time.perf_counter()
    value = function(*args, **kwargs)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    jax.monitoring.unregister_event_duration_listener(listen)
    return Timed(value, cpu, wall, events.count("/jax/core/compile/backend_compile_duration"))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def answer(result):
    return f"{result.logz:.3f} ± {result.logzerr:.3f}" + ("" if result.reliable else ", unreliable")


def speed(options):
    """Both sides run in float64, with the same settings, from empty caches."""
    target = jax_cases.gaussian(10).target
    pairs = {
        "MCLMC": (direct_mclmc, MCLMC()),
        "MCLMC, 4 chains": (partial(direct_mclmc, num_chains=4), MCLMC(num_chains=4)),
        "TemperedSMC": (direct_smc, TemperedSMC()),
        "NestedSampler": (direct_nested, NestedSampler()),
    }
    target.prior.sample(jax.random.key(0))  # so that neither side pays for JAX's start
    calls = "Direct, first", "NISMO, first", "Direct, second", "NISMO, second"
    header("Sampler", *calls, "Gain, second", "Compilations, second")
    for name, (direct, ours) in pairs.items():
        times = []
        for run in (direct, ours.run):
            jax.clear_caches()
            with jax.enable_x64(True):
                times.append([timed(run, jax.random.key(seed), target) for seed in (0, 1)])
        first, (slow, fast) = zip(*times, strict=True)
        compilations = f"{slow.compilations} and {fast.compilations}"
        row(name, *first, slow, fast, f"{slow.cpu / fast.cpu:.0f}x", compilations)


def calibration(options):
    header(
        "Sampler", "Target", "Within 2 logzerr", "Bias", "Scatter", "logzerr", "Means", "Spreads"
    )
    for sampler in (TemperedSMC(), NestedSampler()):
        for make in (jax_cases.gaussian, jax_cases.two_modes, jax_cases.funnel):
            case = make(10)
            runs = [sampler.run(seed, case.target) for seed in range(options.seeds)]
            miss, error = np.array([(run.logz - case.logz, run.logzerr) for run in runs]).T
            mean, spread = jax_cases.moment_errors(np.concatenate([r.samples for r in runs]), case)
            covered = f"{np.sum(abs(miss) < 2 * error)} of {len(runs)}"
            figures = (f"{value:.3f}" for value in (miss.mean(), miss.std(), error.mean(), mean))
            row(type(sampler).__name__, make.__name__, covered, *figures, f"{spread:.1%}")


def logistic(options):
    """Every route starts from empty caches, so its time includes compilation."""
    rng, dim = np.random.default_rng(0), 100
    x = rng.normal(size=(options.rows, dim)) / np.sqrt(dim)
    sign = np.sign(x @ rng.normal(size=dim) + rng.logistic(size=options.rows))
    signed = sign[:, None] * x
    prior = jax_cases.normal_prior(dim)
    target = jax_cases.target_of(prior, lambda w: jax.nn.log_sigmoid(signed @ w).sum(), dim)

    def from_draws(num_samples):
        draws = MCLMC(num_samples=num_samples).run(0, target)
        return nismo.evidence(target, draws, logzerr=0.02, rng=0)

    routes = {
        "NestedSampler": partial(NestedSampler().run, 0, target),
        "MCLMC, 10,000 draws, then evidence": partial(from_draws, 10_000),
        "MCLMC, 1,000 draws, then evidence": partial(from_draws, 1000),
    }
    header("Route", "log Z", "Seconds", "Share of nested")
    runs = []
    for name, route in routes.items():
        jax.clear_caches()
        runs.append(run := timed(route))
        row(name, answer(run.value), run, f"{run.cpu / runs[0].cpu:.0%}")


def workers(options):
    case = jax_cases.gaussian(10)
    draws = MCLMC().run(0, case.target)
    header("Workers", "log Z", "Exact")
    for n in (1, 2):
        result = nismo.evidence(case.target, draws, rng=0, n_workers=n)
        row(n, answer(result), f"{case.logz:.3f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, calibration, logistic, workers)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--rows", type=int, default=500, help="the logistic regression's data")
    arguments = parser.parse_args()
    warnings.simplefilter("always", nismo.NISMOWarning)
    print(jax.devices()[0], "jax", jax.__version__, "blackjax", blackjax.__version__)
    print("Times are CPU seconds, with wall seconds in brackets.\n")
    parts[arguments.part](arguments)
