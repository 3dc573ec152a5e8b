"""`NISMOSampler`: nested importance sampling with a q0 that the user supplies."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nismo.adapt import symmetries
from nismo.adapt.prior import surveyed
from nismo.core import validate
from nismo.core.candidates import Candidates
from nismo.core.progress import ProgressOption, lowered, reporter
from nismo.model.prior_mass import PriorMass
from nismo.morph import interface
from nismo.morph.layered import Layers
from nismo.morph.proposal import MorphProposal
from nismo.nested.loop import Limits
from nismo.nested.sampler import Sampler
from nismo.nested.stopping import Criterion, StoppingPolicy, make_policy
from nismo.parallel.pool import Pool
from nismo.parallel.session import open_pool, probe
from nismo.results import checks
from nismo.results.normalising import error_left, normalised
from nismo.results.result import NISMOResult

CHECKED_DRAWS = 300  # a hundredth of the posterior holds one of them, 95 times in 100
UNSOUGHT = "mass that q0 does not cover, which is not sought"


@dataclass(frozen=True, eq=False)
class NISMOSampler(Sampler):
    """Nested sampling of ``Psi = likelihood * prior / q0`` under q0.

    Parameters
    ----------
    model
        The likelihood and prior.
    importance_morph
        q0: a ``MorphProposal``, or any normalised density with ``ndim``, ``sample(n, rng)``
        and ``log_prob(theta)``.
    n_live
        The number of live points.
    rng
        A seed or a NumPy generator.
    proposal_scheme
        ``"fixed_morph"``, ``"sobol_morph"``, ``"s-rwalk"`` or ``"en-rwalk"``,
        or a scheme's settings record, such as ``EnsembleWalk(stretch=0)``.
    n_workers
        Worker processes to start; with ``executor``, the number that it has. The result does
        not depend on it.
    queue_size
        Candidates in flight. The default, at least 192, feeds 64 workers.
    executor
        Any ``concurrent.futures.Executor``, to use in place of our own workers.
    checkpoint
        A file that keeps finished work. The same call resumes from it.
    """

    def run(
        self,
        *,
        dlogz: float | None = None,
        logzerr: float | None = None,
        stopping: StoppingPolicy | Criterion | None = None,
        max_iterations: int | None = None,
        max_likelihood_calls: int | None = None,
        max_proposals_per_replacement: int | None = 100_000,
        max_wall_time: float | None = None,
        progress: ProgressOption = False,
        improper_prior: bool = False,
    ) -> NISMOResult:
        """Run until a stopping rule holds or a limit is reached.

        Parameters
        ----------
        dlogz
            Stop when the live points would add less than this to log Z; 0.01 if no rule is given.
        logzerr
            Stop when ``result.logzerr`` is at most this. With ``dlogz``, both must hold.
        stopping
            A ``StoppingPolicy``, in place of those two.
        max_iterations, max_likelihood_calls, max_proposals_per_replacement, max_wall_time
            Hard limits, the last in seconds. Reaching one gives the result so far, with
            ``success=False``.
        progress
            True for a bar, or a function that takes a ``Progress`` record.
        improper_prior
            As in ``evidence``.
        """
        policy = make_policy(dlogz, logzerr, stopping)
        improper, target = validate.flag("improper_prior", improper_prior), logzerr or math.inf
        counts = {
            "max_iterations": max_iterations,
            "max_proposals_per_replacement": max_proposals_per_replacement,
        }
        limits = Limits(
            *(math.inf if v is None else validate.integer(k, v) for k, v in counts.items())
        )
        q0 = self.importance_morph
        # q0 is known by its draws, rounded so that another machine's last digits do not matter.
        identity = {
            **self._settings(),
            "q0": interface.sample(q0, 4, np.random.default_rng(0)).astype("f4"),
        }
        opening = open_pool(
            self.model,
            self.rng,
            identity,
            checkpoint=self.checkpoint,
            n_workers=self.n_workers,
            executor=self.executor,
            max_calls=max_likelihood_calls,
            max_wall_time=max_wall_time,
        )
        with reporter(progress) as report, opening as (pool, rng):
            held_out = self._first_look(pool)
            mass = self._prior_mass(pool, policy.required_error or math.inf, improper)
            if logzerr and mass.error:
                policy = make_policy(dlogz, error_left(logzerr, mass), None)
            result = self.run_in(pool, rng, policy, lowered(report, mass.log_mass), limits)
        used = {
            **counts,
            "max_likelihood_calls": max_likelihood_calls,
            "max_wall_time": max_wall_time,
        }
        settings = {**result.metadata["settings"], **used, "n_workers": self.n_workers}
        result = replace(result, metadata={**result.metadata, "settings": settings})
        result = checks.left_unchecked(checks.apply(result, self.model, held_out), UNSOUGHT)
        return normalised(result, mass, improper, target)

    def _prior_mass(self, pool: Pool, target: float, improper: bool) -> PriorMass:
        points = interface.sample(self.importance_morph, 500, np.random.default_rng(0))
        points = points[self.model.log_prior(points) > -np.inf][:16]
        if len(points) < 2:
            return PriorMass(math.nan, doubt="q0 seldom draws from within it")
        return surveyed(pool, points, target, improper)[0]

    def _first_look(self, pool: Pool) -> Candidates | None:
        """Test the likelihood for noise, and evaluate q0's held-out draws if it has any."""
        q0, affordable = self.importance_morph, pool.calls_left / 10
        held_out = isinstance(q0, MorphProposal)
        points = (
            q0.held_out
            if isinstance(q0, MorphProposal)
            else interface.sample(q0, 7, np.random.default_rng(0))
        )
        points = points[: int(min(CHECKED_DRAWS, affordable))]
        seen = pool.evaluate(points, interface.log_prob(q0, points)) if len(points) else None
        if seen is not None:
            probe(pool, seen)
        return self._in_every_copy(pool, seen) if held_out and seen else None

    def _in_every_copy(self, pool: Pool, draws: Candidates) -> Candidates:
        """Images of the draws under the model's symmetries are draws too, which q0 must reach."""
        with pool.limited(calls=pool.calls_left / 10):
            symmetry = symmetries.find(pool, Layers(self.model.bounds, self.model.periodic), draws)[
                0
            ]
        if not symmetry:
            return draws
        points = symmetry.scattered(draws.points, np.random.default_rng(0))
        return replace(draws, points=points).under(
            interface.log_prob(self.importance_morph, points)
        )
