"""Find the posterior by nested sampling, from the prior or from a poor q0."""

from dataclasses import dataclass

import numpy as np

from nismo.arrays import Array
from nismo.errors import InputError
from nismo.model import CallableModel
from nismo.morph.density import Density
from nismo.morph.training import MIN_DISTINCT, Sample, condense
from nismo.parallel.pool import Pool
from nismo.parallel.session import probe
from nismo.progress import Reporter
from nismo.proposal import Proposal
from nismo.result import NISMOResult
from nismo.sampler import NISMOSampler
from nismo.schemes.refit import MorphWalk
from nismo.stopping import make_policy


@dataclass(frozen=True, eq=False)
class Prior:
    """The prior as q0, which makes Psi the likelihood."""

    model: CallableModel

    @property
    def ndim(self) -> int:
        return self.model.ndim

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Draws of the transform, less any that the prior's density rules out."""
        x = np.empty((0, self.ndim))
        while len(x) < n:
            new = self.model.transform(rng.random((n, self.ndim)))
            x = np.vstack([x, new[self.model.log_prior(new) > -np.inf]])
        return x[:n]

    def log_prob(self, theta: Array) -> Array:
        return self.model.log_prior(theta)


def explore_prior(
    pool: Pool, rng: np.random.Generator, report: Reporter
) -> tuple[Sample, NISMOResult]:
    prior = Prior(pool.model)
    if (first := pool.evaluate(prior.sample(5, rng))) is not None:
        probe(pool, first)
    run = _nest(pool, prior, rng, report)
    if np.count_nonzero(run.candidates.log_psi > -np.inf) < 2 * MIN_DISTINCT:
        raise InputError(
            f"{run.termination_reason} is too small to explore the prior. Raise it, or give draws."
        )
    return _posterior(run), run


def explore_q0(
    pool: Pool, q0: Density, rng: np.random.Generator, report: Reporter
) -> Sample | None:
    """Posterior draws from a walk that starts at a poor q0; None if the budget is too small."""
    if pool.calls_left < 2_000 * (q0.ndim + 5):
        return None
    with pool.limited(calls=min(0.7 * pool.calls_left, 1e6)):
        run = _nest(pool, q0, rng, report, stage="repair")
    return _posterior(run) if run.success else None


def _nest(
    pool: Pool, q0: Proposal, rng: np.random.Generator, report: Reporter, stage: str = "exploration"
) -> NISMOResult:
    # The walks have only to keep up with the mass, since the last stage makes the estimate.
    walk = MorphWalk(min_steps=2, max_steps=20 + 3 * q0.ndim, memory=0.3)
    sampler = NISMOSampler(
        pool.model, q0, n_live=min(300 + 10 * q0.ndim, 600), proposal_scheme=walk
    )
    return sampler.run_in(pool, rng, make_policy(0.2, None, None), report, stage)


def _posterior(run: NISMOResult) -> Sample:
    """The weighted points; if few carry the weight, the best are given equal shares."""
    enough = min(40 + 5 * len(run.parameter_names), np.count_nonzero(run.log_weights > -np.inf))
    cap = np.sort(run.log_weights)[-enough]
    weights = np.exp(np.minimum(run.log_weights - cap, 0))
    rows = np.random.default_rng(0).permutation(len(weights))
    return condense(run.all_points[rows], weights[rows])
