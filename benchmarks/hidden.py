"""`evidence` where the draws, or a first exploration, show only a part of the mass."""

from dataclasses import replace

import numpy as np
from accuracy import default, trust_table
from from_prior import ours
from harness import table

SEEDS, PLANET_SEEDS = 20, 5


def shuffled(problem):
    """The same problem with its columns in another order."""
    order = np.random.default_rng(1).permutation(problem.ndim)
    back = np.argsort(order)
    return replace(
        problem,
        name=f"{problem.name}, shuffled",
        log_likelihood=lambda x: problem.log_likelihood(x[:, back]),
        log_prior=lambda x: problem.log_prior(x[:, back]),
        bounds=problem.bounds[order],
        draws=lambda n, rng: problem.draws(n, rng)[:, order],
        prior_transform=lambda u: problem.prior_transform(u[:, back])[:, order],
    )


def problems():
    import traps

    labels = [traps.labels(size, seed=5) for size in range(2, 7)]
    other_sizes = [
        traps.two_gaussians("spike-seen-4", 4, (0, 0.003), (0, 0.1), half=0.6),
        traps.two_gaussians("slab-seen-16", 16, (0, 0.1), (0, 0.02), half=0.6),
        traps.two_gaussians("twins-8", 8, (-2, 0.1), (2, 0.1), half=10),
        replace(traps.product(3.0, sd=0.1), name="product-2, wider"),
    ]
    return traps.problems()[5:9] + labels + [shuffled(labels[k]) for k in (1, 4)] + other_sizes


def from_draws(bench):
    return trust_table({p.name: default(bench, p, SEEDS) for p in problems()})


def from_prior(bench):
    import traps

    return trust_table({p.name: ours(bench, p, SEEDS) for p in problems() + traps.problems()[-1:]})


def planets(bench):
    import real

    rows = []
    for problem in (replace(real.planets(n), draws=lambda n, rng: None) for n in (2, 3)):
        runs = ours(bench, problem, PLANET_SEEDS)
        for seed in range(PLANET_SEEDS):
            miss = f"{runs['miss'][seed]:+.3f} +/- {runs['error'][seed]:.3f}"
            verdict = "yes" if runs["reliable"][seed] else "no"
            cost = f"{runs['calls'][seed]:,}", f"{runs['seconds'][seed]:.0f}"
            rows.append([problem.name, seed, miss, verdict, *cost])
    return table(["Problem", "Seed", "Miss", "Reliable", "Calls", "Seconds"], rows)
