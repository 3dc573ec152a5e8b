"""`evidence` on funnels whose necks the draws never entered, heavy tails and spikes."""

import os
from dataclasses import dataclass, replace

import numpy as np
from accuracy import default, trust_table

SEEDS = 20


def synthetic():
    import traps

    def groups(seed, count, spread):
        return np.random.default_rng(seed).normal(0.3, np.hypot(1, spread), count), np.ones(count)

    given = traps.problems()[:5]
    bare = [replace(p, name=f"{p.name}, no transform", prior_transform=None) for p in given[:2]]
    other_sizes = [
        traps.neck("neck-6", *groups(1, 4, 0.5), scale=2.0, least_tau=0.3),
        traps.neck("neck-62", *groups(3, 60, 0.5), scale=1.0, least_tau=0.2),
        traps.heavy_tails(5, df=1),
        traps.heavy_tails(40, df=2),
        traps.spike_and_slab(np.array([0, 0.5, 1, 2, -3, 4, -1, 0.2]), spike=0.01, slab=3.0),
        traps.horseshoe(8, seed=1),
    ]
    return given + bare + other_sizes


@dataclass(frozen=True)
class Stan:
    """A Stan program as a plain density of its unconstrained parameters, with NUTS draws."""

    program: object
    log_prior = None

    def __getattr__(self, name):
        return getattr(self.program, name)

    @property
    def name(self):
        return f"{self.program.name} (Stan)"

    @property
    def ndim(self):
        return self.program.model.param_unc_num()

    def log_likelihood(self, x):
        return np.array([self._log_density(row) for row in x])

    def draws(self, n, rng):
        return self.unconstrained_draws(rng.bit_generator.seed_seq.entropy).reshape(n, -1)

    def _log_density(self, row):
        try:
            return self.program.model.log_density(np.ascontiguousarray(row), propto=False)
        except RuntimeError:  # the program rejects the point
            return -np.inf


def stan():
    if "BRIDGESTAN" not in os.environ:
        raise SystemExit("The Stan programs need bridgestan, nutpie, and BRIDGESTAN to be set.")
    import stan_models

    wanted = "eight_schools", "seeds", "peregrine"
    return [Stan(program) for program in stan_models.problems() if program.name in wanted]


def table(bench):
    return trust_table({p.name: default(bench, p, SEEDS) for p in synthetic() + stan()})
