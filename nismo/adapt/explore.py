"""Find the posterior by tempering, from the prior or from a poor q0.

A population follows ``reference * Psi**beta`` from 0 to 1. At each step a Morph is fitted to it
and proposes its replacements, so that a good fit renews it in one or two calls a particle. It
has only to find the mass: the estimate is made afterwards, with a frozen q0.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from nismo.core.arrays import Array, effective_size, log_sum_exp, normalise, systematic
from nismo.core.candidates import Candidates
from nismo.core.errors import ModelError
from nismo.core.progress import Progress, Reporter
from nismo.morph.density import Density
from nismo.morph.interface import Proposal
from nismo.morph.layered import Layers
from nismo.morph.training import MIN_DISTINCT, Sample, condense, split
from nismo.nested.loop import FRUITLESS_DRAWS
from nismo.nested.schemes.moves import DifferentialEvolution, Independent, Move, Slide
from nismo.parallel.pool import Pool
from nismo.parallel.session import probe

KEPT = 0.35  # the share of its effective size that the population keeps at each step
RENEWED = 0.75  # the share of particles to replace at each step
POOR_RATE = 0.35  # of accepted Morph proposals, below which a better fit is sought
LAST_ROUNDS = 3  # settled populations that are pooled, for a larger sample and fuller tails
STAND_IN = -1e6  # a constant log likelihood below this is taken to mean "excluded"
MAX_STEPS = 400
MOST_STAGES = 20
MAX_FIRST_DRAWS = 1_000_000


class NothingFound(ModelError):
    """Too few of the reference's draws have a positive likelihood."""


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
    curved: bool = False  # whether a thorough fit has proved much better than a quick one
    n_modes: int = 1
    morph: Density = field(init=False)
    notable: list[Candidates] = field(default_factory=list)  # starting points for the search

    stages: list[tuple[Density, Candidates]] = field(default_factory=list)  # Morphs and their draws

    def __post_init__(self) -> None:
        self.budget = self.pool.calls_left

    @property
    def size(self) -> int:
        wanted = 700 + 50 * min(self.reference.ndim, 100) + 100 * min(self.n_modes - 1, 30)
        return int(min(wanted, max(self.budget / 25, 50)))

    def run(self) -> Sample:
        """Posterior draws. If ``beta`` is then below one, a limit cut the exploration short."""
        rounds, settled = [self._first()], True
        for step in range(MAX_STEPS):
            if len(rounds) == LAST_ROUNDS or not self._can_afford():
                break
            particles, arrived = Candidates.join(rounds), self.beta == 1
            if not settled:
                weights = self._hasten(particles)
            else:
                weights = np.ones(len(particles)) if arrived else self._cool(particles.log_psi)
            new = self._renew(particles, weights, thorough=arrived or not settled)
            keep = arrived and settled
            settled = not _climbed(particles.log_psi, weights, new.log_psi)
            rounds = [*rounds, new] if keep and settled else [new]
            update = Progress("exploration", step + 1, self.pool.n_calls, self.logz, np.nan)
            self.report(lambda update=update: update)  # type: ignore[misc]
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
            real = batch[batch.log_psi > -np.inf]
            floor = real.log_likelihood == real.log_likelihood.min(initial=STAND_IN)
            parts.append(real[~floor] if floor.sum() > 1 else real)
            if not found and self.pool.n_calls <= drawn + len(batch):  # the run's first values
                probe(self.pool, batch)
            drawn, found = drawn + len(batch), found + len(parts[-1])
            if not found and drawn >= 10 * FRUITLESS_DRAWS:
                break
        if found < 2 * MIN_DISTINCT:
            raise NothingFound(
                f"The log likelihood is -inf at {drawn - found:,} of {drawn:,} prior draws, which "
                "leaves too few to explore from. Check the likelihood, raise any limits on calls "
                "and time, narrow the prior, or give posterior draws."
            )
        self.logz, first = float(np.log(found / drawn)), Candidates.join(parts)
        self.notable.append(first[np.argsort(first.log_psi)[-self.size :]])
        return first

    def _cool(self, log_psi: Array) -> Array:
        """Raise beta as far as the population can bear; return its new weights."""
        rise = self._bearable(log_psi, 1 - self.beta)
        self.beta = 1.0 if rise == 1 - self.beta else self.beta + rise
        self.logz += float(log_sum_exp(rise * log_psi) - np.log(len(log_psi)))
        return normalise(rise * log_psi)

    def _hasten(self, particles: Candidates) -> Array:
        """Weights that carry a lagging population from its own Morph towards the target."""
        lag = self._lag(particles)
        return normalise(self._bearable(lag, 1.0) * lag)

    def _lag(self, particles: Candidates) -> Array:
        """The log of the present target over the Morph."""
        target = particles.log_q0 + self.beta * particles.log_psi
        return target - self.morph.log_prob(particles.points)

    def _bearable(self, log_weights: Array, most: float) -> float:
        """The largest power of the weights that leaves enough of an effective population."""
        wanted = KEPT * min(len(log_weights), 1.5 * self.size)
        if effective_size(normalise(most * log_weights)) >= wanted:
            return most
        low, high = -80.0, float(np.log(most))
        while high - low > 0.01:
            middle = (low + high) / 2
            if effective_size(normalise(np.exp(middle) * log_weights)) >= wanted:
                low = middle
            else:
                high = middle
        return float(np.exp(low))

    def _fit(self, points: Array, weights: Array, thorough: bool) -> None:
        order = self.rng.permutation(len(points))
        sample = condense(points[order], weights[order])
        morph = self.layers.fit(*split(sample)) if thorough else self.layers.quick(sample)
        self.n_modes = len(morph.weights)
        if self.n_modes > 1:  # a mode that chance has thinned must still be proposed, and widely
            weights = normalise(0.6 * np.log(morph.weights))
            morph = Density(morph.components, weights, max(morph.tail, 0.15))
        self.morph = morph

    def _renew(self, old: Candidates, weights: Array, thorough: bool) -> Candidates:
        """Resample, then move until most particles are new."""
        thorough |= self.curved
        self._fit(old.points, weights, thorough)
        particles = old[systematic(weights, self.size, self.rng.random())]
        ndim, renewed, rate = self.reference.ndim, np.zeros(len(particles)), 1.0
        for sweep in range(1, 12 + ndim):
            # Local moves reach what the Morph misses, and take over where it fits badly.
            if sweep % 4 == 0 if rate > 0.05 else sweep % 3 != 0:
                move = DifferentialEvolution(particles.points, self.scale)
                particles, moved = self._sweep(particles, move)
                self.scale = float(np.clip(self.scale * (4 * moved.mean() + 0.1) ** 0.5, 1e-3, 2))
                renewed += moved * min(1, 2 / ndim)
            else:
                particles, moved = self._sweep(particles, Independent(self.morph))
                self.curved |= thorough and sweep == 2 and moved.mean() > 1.3 * rate
                rate = float(moved.mean())
                renewed += moved
            if np.minimum(renewed, 1).mean() > RENEWED or not self._can_afford():
                break
            if sweep == 1 and rate < POOR_RATE and not thorough:
                self._fit(old.points, weights, thorough := True)
            elif sweep % 5 == 0 and rate < POOR_RATE / 2:
                self._fit(particles.points, np.ones(len(particles)), thorough)
        main = self.morph.components[self.morph.weights.argmax()]
        if main.triangular is not None and (leads := main.triangular.influence() > 1).any():
            for _ in range(2):
                particles = self._sweep(particles, Slide(main, np.flatnonzero(leads)))[0]
        return self._spread(particles)

    def _spread(self, particles: Candidates) -> Candidates:
        """Where the Morph is thin, copies stay put; spread them so that the next fit sees more."""
        lag = self._lag(particles)
        stuck = lag > max(np.median(lag) + 2, np.quantile(lag, 0.9))
        if not stuck.any():
            return particles
        few = particles[stuck]
        for scale in np.geomspace(1, 0.01, 8):
            few = self._sweep(few, DifferentialEvolution(particles.points, scale))[0]
        return Candidates.join([particles[~stuck], few])

    def _sweep(self, particles: Candidates, move: Move) -> tuple[Candidates, Array]:
        """One Metropolis-Hastings step of every particle."""
        points, log_hastings = move(particles.points, self.rng)
        allowance = self.rng.standard_exponential(len(points))
        trial = self.pool.evaluate(points, np.maximum(self.reference.log_prob(points), -1e300))
        if trial is None or len(trial) < len(points):
            return particles, np.zeros(len(points), bool)
        rise = trial.log_q0 - particles.log_q0 + self.beta * (trial.log_psi - particles.log_psi)
        moved = rise + log_hastings > -allowance
        if isinstance(move, Independent) and not any(m is self.morph for m, _ in self.stages[-1:]):
            drawn = replace(trial, log_psi=trial.log_posterior - self.morph.log_prob(points))
            self.stages = [*self.stages[-MOST_STAGES:], (self.morph, drawn)]
            self.notable.append(drawn[np.argsort(drawn.log_psi)[-16:]])
        rows = np.arange(len(points))
        return Candidates.join([particles, trial])[rows + moved * len(points)], moved


def _climbed(before: Array, weights: Array, after: Array) -> bool:
    """Whether log Psi rose as the population moved: then it lags, as at a phase transition."""
    level = np.average(before, weights=weights)
    error = after.std() * np.sqrt(1 / len(after) + 1 / effective_size(weights))
    return bool(after.mean() - level > 2.5 * error + 1e-9 * abs(level))
