"""Find the posterior by tempering, from the prior or from a poor q0.

A population follows ``reference * Psi**beta`` from 0 to 1. At each step a Morph is fitted to it
and proposes its replacements, so that a good fit renews it in one or two calls a particle. It
has only to find the mass: the estimate is made afterwards, with a frozen q0.
"""

from dataclasses import replace

import numpy as np

from nismo.adapt import symmetries
from nismo.adapt.archive import Batch, Population
from nismo.adapt.cube import Prior
from nismo.adapt.run import Run
from nismo.core.arrays import (
    Array,
    effective_size,
    log_sum_exp,
    next_temperature,
    normalise,
    systematic,
)
from nismo.core.candidates import ATOM, LOWEST, Candidates
from nismo.core.errors import ModelError
from nismo.core.progress import Progress
from nismo.morph.density import Density
from nismo.morph.interface import Proposal
from nismo.morph.training import MIN_DISTINCT, Sample, condense, split
from nismo.nested.loop import FRUITLESS_DRAWS
from nismo.nested.schemes.moves import DifferentialEvolution, Independent, Move, Slide
from nismo.parallel.session import probe

KEPT = 0.35  # the share of its effective size that the population keeps at each step
RENEWED = 0.75  # the share of particles to replace at each step
LEAST_RENEWED, PATIENCE = 0.5, 4  # after so many sweeps, those that are left seldom move
POOR_RATE = 0.35  # of accepted Morph proposals, below which a better fit is sought
LAST_ROUNDS = 3  # settled populations that are pooled, for a larger sample and fuller tails
STAND_IN = -1e6  # a constant log likelihood below this is taken to mean "excluded"
MOST_UNDEFINED = 0.25  # a larger share of the prior that gives NaN may well hold the posterior
FEWEST_PARTICLES = 200  # that can be trusted to keep a mode
MAX_STEPS = 400
CROWDED = 0.2  # the share of the particles that one point must not hold
STRAYS = 32  # for each step
MOST_STAGES = 6  # whose Morphs and draws join the archive
MAX_FIRST_DRAWS = 1_000_000


class NothingFound(ModelError):
    """Too few of the reference's draws have a positive likelihood."""


class Tempering:
    """Takes a population on from wherever it has come to."""

    morph: Density

    def __init__(self, run: Run, start: Population) -> None:
        self.pool, self.layers, self.rng, self.report = run.pool, run.layers, run.rng, run.report
        self.start, self.beta, self.logz = start, start.beta, start.logz
        self.reference: Proposal = start.reference or Prior(run.pool.model)
        # With draws to show where the mass is, a NaN anywhere else does not matter.
        self.undefined = run.undefined if run.pool.n_calls == 0 else []
        self.budget = self.pool.calls_left
        self.scale = 0.7  # of the local moves
        self.curved = False  # whether a thorough fit has proved much better than a quick one
        self.n_modes, self.n_prior_draws = 1, start.n_prior_draws
        self.noted: list[Candidates] = []  # starting points for the search
        self.strays: list[Candidates] = []  # particles that each step's Morph was thinnest at
        self.stages: list[Batch] = []  # each step's Morph, with its first draws

    @property
    def size(self) -> int:
        wanted = 700 + 50 * min(self.reference.ndim, 100) + 100 * min(max(self.n_modes - 4, 0), 30)
        affordable = max(self.budget / 25, min(self.budget / 8, FEWEST_PARTICLES), 50)
        return int(min(wanted, affordable))

    def run(self) -> tuple[Sample, Population, list[Batch]]:
        """The last draws, how far they have come, and what the archive should know of the way."""
        rounds, settled = [self.start.particles or self._first()], True
        if self.layers.symmetry is None:
            # Far from the mass a flip may seem to hold. The loop makes up for a lost mirror image.
            best = rounds[0][np.argsort(-rounds[0].height)[: 2 * symmetries.TESTED_DRAWS]]
            found = symmetries.find(self.pool, self.layers, best, with_flips=False)[0]
            self.layers = replace(self.layers, symmetry=found)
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
        particles, finished = Candidates.join(rounds), len(rounds) == LAST_ROUNDS
        sparse = self.size < FEWEST_PARTICLES
        end = Population(
            self.start.reference,
            particles,
            self.beta,
            self.logz,
            finished,
            sparse,
            self.n_prior_draws,
        )
        points = self.rng.permutation(particles.points)
        return condense(points, np.ones(len(points))), end, self._batches(particles)

    def _batches(self, particles: Candidates) -> list[Batch]:
        """Earlier, broader Morphs can show mass that is spread too thinly for the last one."""
        shares = [log_sum_exp(b.points.log_psi) - np.log(len(b.points)) for b in self.stages]
        near = [b for b, share in zip(self.stages, shares, strict=True) if share > self.logz - 5]
        kept = near[:: -(-len(near) // MOST_STAGES) or 1]
        noted = [Batch("noted", Candidates.join(self.noted))] if self.noted else []
        distinct = np.unique(particles.points, axis=0, return_index=True)[1]
        noted += [Batch("strays", Candidates.join(self.strays))] if self.strays else []
        return [*kept, *noted, Batch("population", particles[np.sort(distinct)])]

    def _evaluate(self, points: Array, useless: Array | bool = False) -> Candidates | None:
        """With a Psi that keeps its slope however low the likelihood is."""
        log_reference = np.maximum(self.reference.log_prob(points), -1e300)
        found = self.pool.evaluate(points, np.where(useless, ATOM, log_reference))
        if found is None:
            return None
        log_psi = np.where(found.height > LOWEST, found.height - found.log_q0, -np.inf)
        return replace(found, log_psi=log_psi)

    def _can_afford(self) -> bool:
        return self.pool.calls_left >= self.size and not self.pool.out_of_time

    def _first(self) -> Candidates:
        """Draws from the reference, until enough have positive Psi."""
        parts: list[Candidates] = []
        drawn = found = 0
        while found < self.size / 2 and drawn < MAX_FIRST_DRAWS:
            points = self.reference.sample(max(3 * self.size, drawn // 2), self.rng)
            if (batch := self._evaluate(points)) is None:
                break
            if sum(map(len, self.undefined)) > MOST_UNDEFINED * (drawn + len(batch)):
                self.pool.model.refuse_nan(self.undefined[0])
            real = batch[batch.log_psi > -np.inf]
            floor = real.log_likelihood == real.log_likelihood.min(initial=STAND_IN)
            parts.append(real[~floor] if floor.sum() > 1 else real)
            if not found and self.start.reference is None:
                probe(self.pool, batch)
            drawn, found = drawn + len(batch), found + len(parts[-1])
            if not found and drawn >= 10 * FRUITLESS_DRAWS:
                break
        if found < 2 * MIN_DISTINCT and found == drawn:
            raise NothingFound(
                f"The limit on {'time' if self.pool.out_of_time else 'calls'} left room for only "
                f"{drawn} prior draws, which is too few to explore from. Raise it."
            )
        if found < 2 * MIN_DISTINCT:
            raise NothingFound(
                f"The log likelihood is -inf at {drawn - found:,} of {drawn:,} prior draws, which "
                "leaves too few to explore from. Check the likelihood, raise any limits on calls "
                "and time, narrow the prior, or give posterior draws."
            )
        self.logz, first = float(np.log(found / drawn)), Candidates.join(parts)
        self.n_prior_draws += drawn * (self.start.reference is None)
        self.noted.append(first[np.argsort(first.log_psi)[-self.size :]])
        return first

    def _cool(self, log_psi: Array) -> Array:
        """Raise beta as far as the population allows; return its new weights."""
        rise = next_temperature(log_psi, 1 - self.beta, self._kept(log_psi))
        self.beta = 1.0 if rise == 1 - self.beta else self.beta + rise
        self.logz += float(log_sum_exp(rise * log_psi) - np.log(len(log_psi)))
        return normalise(rise * log_psi)

    def _hasten(self, particles: Candidates) -> Array:
        """Weights that carry a lagging population from its own Morph towards the target."""
        lag = self._lag(particles)
        return normalise(next_temperature(lag, 1.0, self._kept(lag)) * lag)

    def _lag(self, particles: Candidates) -> Array:
        """The log of the present target over the Morph."""
        target = particles.log_q0 + self.beta * particles.log_psi
        return target - self.morph.log_prob(particles.points)

    def _kept(self, log_weights: Array) -> float:
        return KEPT * min(len(log_weights), 1.5 * self.size)

    def _fit(self, points: Array, weights: Array, thorough: bool) -> None:
        order = self.rng.permutation(len(points))
        sample = condense(points[order], weights[order])
        morph = self.layers.fit(*split(sample)) if thorough else self.layers.quick(sample)
        self.n_modes = len(morph.weights)
        if self.n_modes > 1:  # a mode that chance has thinned must still be proposed, and widely
            weights = normalise(0.6 * np.log(morph.weights))
            morph = Density(morph.components, weights, np.maximum(morph.tail, 0.15))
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
                particles, moved = self._sweep(particles, self._local(particles, self.scale))
                self.scale = float(np.clip(self.scale * (4 * moved.mean() + 0.1) ** 0.5, 1e-3, 2))
                renewed += moved * min(1, 2 / ndim)
            else:
                particles, moved = self._sweep(particles, Independent(self.morph))
                self.curved |= thorough and sweep == 2 and moved.mean() > 1.3 * rate
                rate = float(moved.mean())
                renewed += moved
            wanted = RENEWED if sweep < PATIENCE else LEAST_RENEWED
            if np.minimum(renewed, 1).mean() > wanted or not self._can_afford():
                break
            if sweep == 1 and rate < POOR_RATE and not thorough:
                self._fit(old.points, weights, thorough := True)
            elif sweep % 5 == 0 and rate < POOR_RATE / 2:
                self._fit(particles.points, np.ones(len(particles)), thorough)
        main = self.morph.heaviest
        if main.triangular is not None and (leads := main.triangular.influence() > 1).any():
            for _ in range(1 + main.triangular.is_hierarchy):
                particles = self._sweep(particles, Slide(main, np.flatnonzero(leads)))[0]
        return self._spread(particles)

    def _spread(self, particles: Candidates) -> Candidates:
        """Where the Morph is thin, copies stay put; spread them so that the next fit sees more."""
        lag = self._lag(particles)
        # A peak that holds one particle is soon lost, so the search will come back to these.
        distinct = np.unique(lag, return_index=True)[1]
        self.strays.append(particles[distinct[-STRAYS:]])
        stuck = lag > max(np.median(lag) + 2, np.quantile(lag, 0.9))
        # One point in a peak that is far narrower than the rest can take over the population.
        _, which, counts = np.unique(
            particles.points, axis=0, return_inverse=True, return_counts=True
        )
        crowded = counts[which.ravel()] > CROWDED * len(particles)
        if not (stuck := stuck | crowded).any():
            return particles
        few = particles[stuck]
        for scale in np.geomspace(1, 1e-5, 20) if crowded.any() else np.geomspace(1, 0.01, 8):
            few = self._sweep(few, self._local(particles, scale))[0]
        return Candidates.join([particles[~stuck], few])

    def _local(self, particles: Candidates, scale: float) -> Move:
        """Steps along the differences of particles, within one copy of the posterior."""
        home = self.morph.heaviest.home
        move = DifferentialEvolution(home(np.unique(particles.points, axis=0)), scale)
        return lambda x, rng: move(home(x), rng)

    def _sweep(self, particles: Candidates, move: Move) -> tuple[Candidates, Array]:
        """One Metropolis-Hastings step of every particle."""
        points, log_hastings = move(particles.points, self.rng)
        allowance = self.rng.standard_exponential(len(points))
        trial = self._evaluate(points, useless=log_hastings < -ATOM)
        if trial is None or len(trial) < len(points):
            return particles, np.zeros(len(points), bool)
        rise = trial.log_q0 - particles.log_q0 + self.beta * (trial.log_psi - particles.log_psi)
        moved = rise + log_hastings > -allowance
        if isinstance(move, Independent) and not any(b.density is self.morph for b in self.stages):
            drawn = trial.under(self.morph.log_prob(points))
            self.stages.append(Batch("stage", drawn, self.morph))
            self.noted.append(drawn[np.argsort(drawn.log_psi)[-16:]])
        rows = np.arange(len(points))
        return Candidates.join([particles, trial])[rows + moved * len(points)], moved


def _climbed(before: Array, weights: Array, after: Array) -> bool:
    """Whether log Psi rose as the population moved: then it lags, as at a phase transition."""
    level = np.average(before, weights=weights)
    error = after.std() * np.sqrt(1 / len(after) + 1 / effective_size(weights))
    return bool(after.mean() - level > 2.5 * error + 1e-9 * abs(level))
