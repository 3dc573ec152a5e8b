"""`evidence` with a gradient: on the Stan programs, and on models of NumPyro and PyMC."""

import pickle
import resource
import time
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from unittest import mock

import cloudpickle
import further_models
import latent_models
import numpy as np
from harness import columns, geometric_mean, rms, table
from necks import Stan
from scipy import special

import nismo

# The gradients and the seconds of each program's four NUTS chains.
NUTS = {
    "eight_schools": (103_000, 2), "pilots": (258_000, 5), "seeds": (95_000, 2),
    "peregrine": (118_000, 2), "rats": (65_000, 2), "dogs": (91_000, 7),
    "radon_intercepts": (78_000, 6), "irt_2pl": (105_000, 10), "radon_slopes": (93_000, 6),
    "capture": (92_000, 7), "radon_all": (105_000, 63), "lsat": (99_000, 19),
}  # fmt: skip
ROUGH, LARGEST = ("dogs", "irt_2pl"), ("radon_all", "lsat")
CALLS = 100_000


@contextmanager
def timed():
    """A record that gains the CPU seconds in all, and those outside the model's functions."""
    record, inside, call = {}, [], nismo.CallableModel._call

    def timed_call(*arguments):
        start = time.process_time()
        output = call(*arguments)
        inside.append(time.process_time() - start)
        return output

    with mock.patch.object(nismo.CallableModel, "_call", timed_call):
        start = time.process_time()
        yield record
        record["seconds"] = time.process_time() - start
    record["own_seconds"] = record["seconds"] - sum(inside)


def outcome(*inputs, **options):
    with timed() as record:
        result = nismo.evidence(*inputs, **options)
    route = f"{len(result.info.get('hubs', ()))} hubs, {result.info.get('annealing_steps')} steps"
    return record | {
        "logz": result.logz,
        "error": result.logzerr,
        "calls": result.n_likelihood_calls,
        "reliable": result.reliable,
        "success": result.success,
        "ndim": len(result.parameter_names),
        "route": route.removeprefix("0 hubs, ")
        .removesuffix(", 0 steps")
        .replace("None steps", "-"),
    }


def programs():
    import stan_models

    by_name = {program.name: program for program in stan_models.problems()}
    return [by_name[name] for name in NUTS]


def stan(bench):
    def measure(program, seed):
        target = 0.03 if program.name in ROUGH else 0.01
        return outcome(program.model, program.draws(seed), logzerr=target, rng=seed)

    rows, shares, sigmas = [], [], []
    for program in programs():
        seeds, (gradients, seconds) = (
            range(3 if program.name in LARGEST else 10),
            NUTS[program.name],
        )
        runs = columns(
            [
                bench.kept(("ours", "stan", program.name, s), partial(measure, program, s))
                for s in seeds
            ]
        )
        misses = runs["logz"] - program.logz
        sigmas += list(sigma := misses / np.hypot(runs["error"], program.logz_err))
        shares.append(np.median(runs["calls"]) / gradients)
        rows.append([
            program.name, runs["ndim"][0], f"{rms(misses):.3f}", f"{np.abs(sigma).max():.1f}",
            f"{np.sum(runs['reliable'] & runs['success'])} of {len(seeds)}",
            f"{np.median(runs['calls']):,.0f}", f"{runs['calls'].max():,}", f"{shares[-1]:.2f}",
            f"{runs['own_seconds'].max():.1f}", seconds,
        ])  # fmt: skip
    header = ["Program", "Axes", "RMS miss", "Worst sigma", "Reliable, on target", "Median calls"]
    return table([*header, "Most", "Share of NUTS's", "Own s, most", "NUTS s"], rows) + (
        f"\n\nThe geometric mean of the shares is {geometric_mean(shares):.2f}. Of the "
        f"{len(sigmas)} runs, {np.mean(np.abs(sigmas) < 2):.0%} are within 2 sigma."
    )


def warp3(log_density, chains, rng):
    """Meng and Schilling's (2002) estimate, from the first half of each chain to the second."""
    first, second = (half.reshape(-1, chains.shape[2]) for half in np.split(chains, 2, axis=1))
    mean, root = first.mean(axis=0), np.linalg.cholesky(np.cov(first.T))

    def log_ratio(unit):
        both = np.logaddexp(*(log_density(mean + side * unit @ root.T) for side in (1, -1)))
        return both + np.log(np.diag(root) * np.sqrt(2 * np.pi)).sum() + (unit**2).sum(axis=1) / 2

    old = log_ratio(np.linalg.solve(root, (second - mean).T).T) - np.log(2)
    batches = range(CALLS // 2 // len(second) - 1)
    new = np.concatenate([log_ratio(rng.normal(size=second.shape)) for _ in batches]) - np.log(2)
    logz, shares = np.median(old), np.log(np.array([len(old), len(new)]) / (len(old) + len(new)))
    for _ in range(1_000):
        top = special.logsumexp(new - np.logaddexp(shares[0] + new, shares[1] + logz))
        bottom = special.logsumexp(-np.logaddexp(shares[0] + old, shares[1] + logz))
        logz = top - bottom + shares[0] - shares[1]
    return logz


def stan_without(bench, seeds=3):
    def ours(program, seed):
        problem = Stan(program)
        model = nismo.CallableModel.from_log_density(problem.log_likelihood, problem.ndim)
        return outcome(
            model, program.unconstrained_draws(seed), max_likelihood_calls=CALLS, rng=seed
        )

    def theirs(program, seed):
        chains, rng = program.unconstrained_draws(seed), np.random.default_rng(seed)
        return warp3(Stan(program).log_likelihood, chains, rng)

    rows = []
    for program in programs():
        name, each = program.name, range(1 if program.name in LARGEST else seeds)
        runs = columns(
            [bench.kept(("ours", "bare", name, s), partial(ours, program, s)) for s in each]
        )
        peer = np.array(
            [bench.kept(("warp3", "stan", name, s), partial(theirs, program, s)) for s in each]
        )
        misses = runs["logz"] - program.logz
        sigma = np.abs(misses / np.hypot(runs["error"], program.logz_err))[runs["reliable"]]
        rows.append([
            name, f"{rms(peer - program.logz):.2g}", f"{rms(misses):.2g}",
            f"{runs['reliable'].sum()} of {len(each)}", f"{sigma.max():.1f}" if len(sigma) else "",
            f"{np.median(runs['calls']):,.0f}", f"{np.median(runs['own_seconds']):.0f}",
        ])  # fmt: skip
    return table(
        ["Program", "Warp-III", "NISMO", "Reliable", "Worst reliable", "Calls", "Own s"], rows
    )


def _in_library(case, library, path):
    import numpyro

    numpyro.enable_x64()
    model, mcmc = lambda: case.model(latent_models.NumPyro()), pickle.loads(path.read_bytes())[0]
    if library == "PyMC":
        import pymc

        with pymc.Model() as model:
            case.model(latent_models.PyMC())
        mcmc = {name: np.squeeze(values) for name, values in mcmc.get_samples().items()}
    found = outcome(model, mcmc, logzerr=case.target, rng=0)
    return found | {"gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


def _sampled(case, path):
    import jax
    import numpyro
    from numpyro.infer import MCMC, NUTS

    numpyro.enable_x64()
    kernel = NUTS(
        lambda: case.model(latent_models.NumPyro()), max_tree_depth=8, target_accept_prob=0.85
    )
    mcmc = MCMC(kernel, num_warmup=400, num_samples=case.n_draws, progress_bar=False)
    mcmc.run(jax.random.key(0), extra_fields=("num_steps",))
    path.write_bytes(cloudpickle.dumps((mcmc, case.reference() if case.reference else None)))


def _unpickled(job):
    return pickle.loads(job)()


def _apart(*job):
    """In a process of its own, so that its peak memory is its own."""
    with get_context("spawn").Pool(1) as pool:
        return pool.apply(_unpickled, (cloudpickle.dumps(partial(*job)),))


def _of_chain(path):
    mcmc, reference = pickle.loads(path.read_bytes())
    return int(mcmc.get_extra_fields()["num_steps"].sum()), reference


def further(bench):
    return models(bench, further_models.cases(), ("NumPyro",))


def models(bench, cases=None, libraries=("NumPyro", "PyMC")):
    rows = []
    for case in cases or latent_models.cases():
        if not (path := bench.out / f"{case.name}.pkl").exists():
            _apart(_sampled, case, path)
        gradients, reference = bench.kept(("chain", case.name), partial(_apart, _of_chain, path))
        for library in libraries:
            run = bench.kept(
                ("ours", library, case.name), partial(_apart, _in_library, case, library, path)
            )
            rows.append([
                case.name, library, f"{run['ndim']:,}", run["route"],
                f"{run['logz']:.3f} +/- {run['error']:.3f}",
                "{:.3f} +/- {:.3f}".format(*reference) if case.reference else "",
                "yes" if run["reliable"] else "no", f"{run['calls']:,}", f"{gradients:,}",
                f"{run['own_seconds']:.0f}", f"{run['gigabytes']:.1f}",
            ])  # fmt: skip
    header = ["Model", "Library", "Axes", "Route", "Log Z", "Reference", "Reliable", "Calls"]
    return table([*header, "NUTS's", "Own s", "GB"], rows)
