"""The radiata pine and Pima Bayes factors, from emcee chains, beside their reference values.

    python benchmarks/bayes_factors.py PROBLEMS

PROBLEMS is the folder that holds real.py and its data.
"""

import argparse
import sys
import time

import emcee
import numpy as np

import nismo

WALKERS, STEPS = 32, 1500
PAIRS = {"Radiata pine": ("radiata_2", "radiata_1"), "Pima": ("pima_1", "pima_2")}


def compare(problems, chains, rng):
    """All the code that a user adds to their models and their emcee samplers."""
    results = {}
    for p, chain in zip(problems, chains, strict=True):
        model = nismo.CallableModel(p.ndim, p.parameter_names, p.log_likelihood, p.log_prior)
        results[p.name] = nismo.evidence(model, chain, rng=rng)
    return nismo.compare(results), results


def run_emcee(problem, seed):
    """Walkers start in a small ball at the prior's median, and the burn-in is left in."""

    def log_posterior(x):
        values = problem.log_prior(x)
        values[values > -np.inf] += problem.log_likelihood(x[values > -np.inf])
        return values

    random = np.random.RandomState(seed)
    start = problem.prior_transform(random.normal(0.5, 1e-3, (WALKERS, problem.ndim)))
    sampler = emcee.EnsembleSampler(WALKERS, problem.ndim, log_posterior, vectorize=True)
    sampler.run_mcmc(emcee.State(start, random_state=random.get_state()), STEPS)
    return sampler


def measure(pair, seed):
    chains, start = [run_emcee(problem, seed) for problem in pair], time.process_time()
    table, results = compare(pair, chains, np.random.default_rng(seed))
    seconds = time.process_time() - start
    calls = sum(result.n_likelihood_calls for result in results.values())
    return *table.log_bayes_factor(pair[0].name, pair[1].name), table.reliable, calls, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems")
    parser.add_argument("--seeds", type=int, default=20)
    args = parser.parse_args()
    sys.path.insert(0, args.problems)
    import real

    problems = {p.name: p for p in real.problems()}
    print(
        "| Data | Reference ln B | First seed | RMS miss | Mean error bar | Within 1, 2 bars "
        "| Worst, in bars | Reliable | Calls | CPU seconds |\n" + "|---" * 10 + "|"
    )
    for label, names in PAIRS.items():
        pair = [problems[name] for name in names]
        rows = np.array([measure(pair, seed) for seed in range(args.seeds)])
        (value, error, reliable, calls, seconds), truth = rows.T, pair[0].logz - pair[1].logz
        off = np.abs(value - truth) / error
        print(
            f"| {label} | {truth:.4f} | {value[0]:.4f} ± {error[0]:.4f} "
            f"| {np.sqrt(np.mean((value - truth) ** 2)):.4f} | {error.mean():.4f} "
            f"| {np.sum(off < 1)}, {np.sum(off < 2)} of {args.seeds} | {off.max():.1f} "
            f"| {reliable.sum():.0f} | {np.median(calls):,.0f} | {np.median(seconds):.2f} |"
        )


if __name__ == "__main__":
    main()
