"""Find the posterior by tempering, from the prior or from a poor q0.

A population follows ``reference * Psi**beta`` from 0 to 1. At each step a Morph is fitted to it
and proposes its replacements, so that a good fit renews it in one or two calls a particle. It
has only to find the mass: the estimate is made afterwards, with a frozen q0.
"""

from dataclasses import dataclass, field

import numpy as np

from nismo.arrays import Array, effective_size, log_sum_exp, normalise, systematic
from nismo.candidates import Candidates
from nismo.errors import InputError
from nismo.loop import FRUITLESS_DRAWS, nothing_found
from nismo.model import CallableModel
from nismo.morph.density import Density
from nismo.morph.layered import Layers
from nismo.morph.training import MIN_DISTINCT, Sample, condense, split
from nismo.parallel.pool import Pool
from nismo.parallel.session import probe
from nismo.progress import Progress, Reporter
from nismo.proposal import Proposal
from nismo.schemes.moves import DifferentialEvolution, Independent, Move

KEPT = 0.35  # the share of its effective size that the population keeps at each step
RENEWED = 0.75  # the share of particles to replace at each step
MAX_STEPS = 400
MAX_FIRST_DRAWS = 1_000_000


@dataclass(frozen=True, eq=False)
class Prior:
    """The prior as the reference, which makes Psi the likelihood."""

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


@dataclass(eq=False)
class Exploration:
    pool: Pool
    reference: Proposal
    layers: Layers
    rng: np.random.Generator
    report: Reporter
    beta: float = 0.0
    logz: float = 0.0
    scale: float = 0.7  # of the local moves
    acceptance: float = 1.0  # of the Morph's last proposals
    n_modes: int = 1
    notable: list[Candidates] = field(default_factory=list)  # starting points for the search

    def __post_init__(self) -> None:
        self.budget = self.pool.calls_left

    @property
    def size(self) -> int:
        wanted = 700 + 50 * min(self.reference.ndim, 100) + 100 * min(self.n_modes - 1, 30)
        return int(min(wanted, max(self.budget / 25, 50)))

    def run(self) -> Sample:
        """Posterior draws. If ``beta`` is then below one, a limit cut the exploration short."""
        particles, settled = self._first(), True
        for step in range(MAX_STEPS):
            if (self.beta == 1 and settled) or not self._can_afford():
                break
            weights = self._cool(particles.log_psi) if settled else np.ones(len(particles))
            before = np.average(particles.log_psi, weights=weights)
            particles = self._renew(particles, weights)
            # A population that is still climbing lags its target, as at a phase transition.
            error = particles.log_psi.std() * np.sqrt(
                1 / len(particles) + 1 / effective_size(weights)
            )
            settled = particles.log_psi.mean() - before <= 3 * error + 1e-9 * abs(before)
            update = Progress("exploration", step + 1, self.pool.n_calls, self.logz, np.nan)
            self.report(lambda update=update: update)  # type: ignore[misc]
        # The last population is renewed again, for a larger sample and better-filled tails.
        rounds = [particles]
        while len(rounds) < 3 and self.beta == 1 and self._can_afford():
            pooled = Candidates.join(rounds)
            rounds.append(self._renew(pooled, np.ones(len(pooled)), thorough=True))
        points = self.rng.permutation(Candidates.join(rounds).points)
        return condense(points, np.ones(len(points)))

    def _can_afford(self) -> bool:
        return self.pool.calls_left >= self.size and not self.pool.out_of_time

    def _first(self) -> Candidates:
        """Draws from the reference, until enough have positive Psi."""
        parts: list[Candidates] = []
        drawn = found = 0
        while found < self.size / 2 and drawn < MAX_FIRST_DRAWS:
            points = self.reference.sample(max(3 * self.size, drawn // 2), self.rng)
            if (batch := self.pool.evaluate(points, self.reference.log_prob(points))) is None:
                break
            parts.append(batch[batch.log_psi > -np.inf])
            if not found and isinstance(self.reference, Prior):
                probe(self.pool, batch)
            drawn, found = drawn + len(batch), found + len(parts[-1])
            if not found and drawn >= 10 * FRUITLESS_DRAWS:
                raise nothing_found(drawn, called=True)
        if found < 2 * MIN_DISTINCT:
            raise InputError(
                f"Only {found} of {drawn:,} starting points have a positive likelihood, too few to "
                "explore from. Raise the limits on calls and time, narrow the prior, or give draws."
            )
        self.logz, first = float(np.log(found / drawn)), Candidates.join(parts)
        self.notable.append(first[np.argsort(first.log_psi)[-self.size :]])
        return first

    def _cool(self, log_psi: Array) -> Array:
        """Raise beta as far as the population can bear; return its new weights."""
        wanted = KEPT * min(len(log_psi), 1.5 * self.size)
        low, high = -80.0, float(np.log(1 - self.beta))
        if last := effective_size(normalise((1 - self.beta) * log_psi)) >= wanted:
            low = high
        while high - low > 0.01:
            middle = (low + high) / 2
            if effective_size(normalise(np.exp(middle) * log_psi)) >= wanted:
                low = middle
            else:
                high = middle
        self.beta = 1.0 if last else self.beta + float(np.exp(low))
        self.logz += float(log_sum_exp(np.exp(low) * log_psi) - np.log(len(log_psi)))
        return normalise(np.exp(low) * log_psi)

    def _fit(self, points: Array, weights: Array, thorough: bool) -> Density:
        order = self.rng.permutation(len(points))
        sample = condense(points[order], weights[order])
        density = self.layers.fit(*split(sample)) if thorough else self.layers.quick(sample)
        self.n_modes = len(density.weights)
        return density

    def _renew(self, particles: Candidates, weights: Array, thorough: bool = False) -> Candidates:
        """Resample, then move until most particles are new."""
        morph = Independent(
            self._fit(particles.points, weights, thorough or self.acceptance < 0.25)
        )
        particles = particles[systematic(weights, self.size, self.rng.random())]
        ndim, renewed, rates = self.reference.ndim, np.zeros(len(particles)), []
        for sweep in range(12 + 2 * ndim):
            # Local moves reach what the Morph misses, and take over where it fits badly.
            local = sweep % 3 == 2 if not rates or rates[-1] > 0.05 else sweep % 4 != 3
            move = DifferentialEvolution(particles.points, self.scale) if local else morph
            particles, moved = self._sweep(particles, move)
            renewed += moved * (min(1, 2 / ndim) if local else 1)
            if local:
                self.scale = float(
                    np.clip(self.scale * (moved.mean() / 0.25 + 0.1) ** 0.5, 1e-3, 2)
                )
            else:
                rates.append(float(moved.mean()))
            if np.minimum(renewed, 1).mean() > RENEWED or not self._can_afford():
                break
        # A thorough fit is tried again without the cheap one until it has room to spare.
        self.acceptance = rates[0] - 0.2 * (self.acceptance < 0.25)
        return particles

    def _sweep(self, particles: Candidates, move: Move) -> tuple[Candidates, Array]:
        """One Metropolis-Hastings step of every particle."""
        points, log_hastings = move(particles.points, self.rng)
        allowance = self.rng.standard_exponential(len(points))
        trial = self.pool.evaluate(points, np.maximum(self.reference.log_prob(points), -1e300))
        if trial is None or len(trial) < len(points):
            return particles, np.zeros(len(points), bool)
        rise = trial.log_q0 - particles.log_q0 + self.beta * (trial.log_psi - particles.log_psi)
        moved = rise + log_hastings > -allowance
        if isinstance(move, Independent):  # where the Morph is thinnest for the posterior's height
            self.notable.append(trial[np.argsort(trial.log_posterior + log_hastings)[-8:]])
        rows = np.arange(len(points))
        return Candidates.join([particles, trial])[rows + moved * len(points)], moved
