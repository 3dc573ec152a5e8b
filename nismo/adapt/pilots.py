"""Measure q0 with pilot draws, and improve it while that saves calls."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from nismo.adapt import peaks
from nismo.core.arrays import effective_size, normalise
from nismo.core.candidates import Candidates
from nismo.core.progress import Progress, Reporter
from nismo.morph.density import Density
from nismo.morph.layered import Layers
from nismo.morph.refine import MAX_PARAMETERS, n_parameters, refine
from nismo.morph.training import Sample, condense, split
from nismo.parallel.pool import Pool
from nismo.results import quadrature

PILOT = 256
MOST_VALUES = 6_000  # that one fit to values uses
THINNEST_TAIL = 2.0**-10
ROUNDS = 10
LOST = 30.0  # a variance at which a pilot says only that q0 is far off


@dataclass(eq=False)
class Pilots:
    """The present q0, and every value of the posterior that has been paid for."""

    pool: Pool
    layers: Layers
    train: Sample  # the draws behind the present structure
    target: float
    rng: np.random.Generator
    report: Reporter
    density: Density = field(init=False)
    variance: float = 0.0  # of Psi / Z under q0; the last stage needs variance / target**2 calls
    rare: float = 0.0  # the part of it from weights so rare that a run may never meet them
    logz: float = -np.inf
    repaired: bool = False  # whether the user's draws proved a poor guide
    unmended: bool = False  # whether a limit stopped a repair that was needed
    searched: bool = True  # whether the search for missed modes had its usual calls
    drawn: list[Candidates] = field(default_factory=list)  # pilots, each with its own log q0
    values: list[Candidates] = field(default_factory=list)

    @property
    def calls_needed(self) -> float:
        return min(self.variance / self.target**2, self.pool.calls_left / 0.6, 2e6)

    @property
    def few(self) -> bool:
        """Whether the draws are too few to show the posterior's shape."""
        return bool(self.train.size < 100 * self.density.ndim**0.5)

    @property
    def noise(self) -> float:
        """The variance that a fit to this many draws has even if they follow the posterior."""
        return float(np.expm1(min(1.5 * n_parameters(self.density) / self.train.size, 10)))

    def adopt(self, density: Density, held_out: Candidates | None = None) -> None:
        """Make a density the present q0, and measure it."""
        self.density = density
        if (pilot := self._draw(min(PILOT, self.pool.calls_left / 3))) is None:
            return
        now = quadrature.integrate(pilot.log_psi, pilot.birth)
        self.logz, self.variance = now.logz, min(len(pilot) * now.logzerr**2, len(pilot))
        if held_out is not None and now.logz > -np.inf:
            # Over the posterior, Psi / Z averages one plus its variance under q0.
            log_psi = np.sort(held_out.log_posterior - density.log_prob(held_out.points))[:-1]
            excess = np.exp(np.minimum(log_psi - now.logz, 5)).sum() / len(held_out) - 1
            self.variance = max(self.variance, excess)
        self.report(lambda: Progress("pilots", 0, self.pool.n_calls, now.logz, now.logzerr))

    def offer(self, density: Density, slack: float = 0.1) -> bool:
        """Adopt a density if it finds more mass than the present one, or as much more evenly."""
        old, drawn, values = copy(self), list(self.drawn), list(self.values)
        self.adopt(density)
        margin = min(3 * np.sqrt((self.variance + old.variance) / PILOT), 2.5) + 0.02
        if self.logz > old.logz + margin:
            self.drawn = self.drawn[-1:]  # earlier pilots missed that mass
        elif self.logz <= old.logz - margin or self.variance > 1.5 * old.variance + slack:
            self.density, self.logz, self.variance = old.density, old.logz, old.variance
            self.drawn, self.values = drawn, values
        return self.density is density

    def start_over(self, sample: Sample) -> bool:
        """Offer a fit to other draws."""
        if self.pool.out_of_time:
            return False
        train, held = split(sample)
        if better := self.offer(self.layers.fit(train, held), slack=3):
            self.train, self.drawn, self.values = train, self.drawn[-1:], self.values[-1:]
        return better

    def refit(self) -> bool:
        """Fit afresh to weighted draws from the present q0, if they are enough for that."""
        self.drawn = []
        self.adopt(self.density)
        size = (1_500 + 100 * self.density.ndim) * min(1 + self.variance, 5)
        self._draw(min(size, self.pool.calls_left / 3))
        return self._restructure(worth=0)

    def leap(self) -> None:
        """Offer the Gaussians that the posterior's curvature gives, where small steps cannot help.

        With too many parameters to refine, that is the curvature at the draws' mean; when q0 is
        far off, the curvature at the peak.
        """
        pool, ndim = self.pool, self.density.ndim
        single, large = len(self.density.weights) == 1, n_parameters(self.density) > MAX_PARAMETERS
        central = single and large and self.variance > 1 and self.calls_needed > ndim**2
        if self.logz == -np.inf or ndim > peaks.MAX_NDIM or not (central or self.variance > LOST):
            return
        frame = peaks.Frame.of(self.density.components[self.density.weights.argmax()], self.rng)
        with suppress(peaks.NoPeak), pool.limited(calls=pool.calls_left / 2):
            if central:
                frame = peaks.laplace(pool, frame, frame.outward(np.zeros((1, ndim)))[0])[0]
                self.offer(frame.density(self.layers, self.rng))
            if self.variance > LOST:
                known = Candidates.join(self.values)
                frame = peaks.summit(pool, frame, known.points[known.log_posterior.argmax()])
                if self.offer(frame.density(self.layers, self.rng)):
                    self.drawn, self.values, self.repaired = self.drawn[-1:], self.values[-1:], True

    def repair(self) -> None:
        """Refit while q0 is poor and getting better, as with few, narrow or shifted draws."""
        stalls, first = 0, self.variance
        for _ in range(ROUNDS):
            count = n_parameters(self.density)
            enough = 0.3 if self.few else 1
            if count > MAX_PARAMETERS:  # too many to refine, so the fit's own noise must stay
                enough = 1 + 2 * min(self.noise, 3.5)
            if self.variance < enough or stalls == 2 or self.logz == -np.inf:
                break
            before = self.variance, self.logz
            size = min(max(3 * count, 600), MOST_VALUES / 2)
            if (pilot := self._draw(min(size, self.pool.calls_left / 2))) is None:
                break
            self._improve(pilot)
            stalls += self.variance > 0.7 * before[0] and self.logz < before[1] + 3
        self.repaired |= self.variance < first / 3

    def polish(self) -> None:
        """Fit to values, with a quarter of the calls that the last stage would take."""
        size = min(self.calls_needed / 4, MOST_VALUES, self.pool.calls_left - PILOT)
        least = max(250, 2 * min(n_parameters(self.density), 40 * self.density.ndim))
        if size > least and n_parameters(self.density) < 3 * MAX_PARAMETERS:
            chosen = self.train.equal(0 if self.repaired else int(0.6 * size), self.rng)
            if (evaluated := self.pool.evaluate(chosen)) is not None:
                self.values.append(evaluated)
            if (pilot := self._draw(size - len(chosen))) is not None:
                self._improve(pilot, int(1.5 * size))

    def _improve(self, pilot: Candidates, n_values: int = 0) -> None:
        self._restructure(0 if self.repaired and self.variance > 1 else 1.5 * self.train.size)
        count = max(n_values, int(1.5 * len(pilot)), MOST_VALUES // 2)
        known = self._relevant(Candidates.join(self.values)[-count:])
        if len(known) > 50 and np.isfinite(known.log_posterior).mean() > 0.3:
            density, left = refine(self.density, known.points, known.log_posterior)
            self.offer(replace(density, tail=float(np.clip(0.1 * left, THINNEST_TAIL, 0.05))))

    def _relevant(self, known: Candidates) -> Candidates:
        """Pilots from the heavy tail, and from poorer fits, may lie where nothing matters."""
        log_q0, log_posterior = self.density.log_prob(known.points), known.log_posterior
        reach = 8 + 3 * np.sqrt(self.density.ndim)
        near = (log_q0 > np.median(log_q0) - reach) | (log_posterior > np.median(log_posterior))
        return known[near & (log_q0 > -np.inf)]

    def _restructure(self, worth: float) -> bool:
        """Offer a fit from scratch to the weighted pilots, if they are worth that many draws."""
        pilots = [pilot for pilot in self.drawn if pilot.log_psi.max() > -np.inf]
        if not pilots or self.pool.out_of_time:
            return False
        weights = [np.minimum(normalise(p.log_psi), len(p) ** -0.5) for p in pilots]
        pooled = np.concatenate([w / w.sum() * effective_size(w) for w in weights])
        if effective_size(pooled) < max(min(worth, 4000), 50 + 15 * self.density.ndim):
            return False
        train, held = split(condense(Candidates.join(pilots).points, pooled))
        if better := self.offer(self.layers.fit(train, held)):
            self.train = train
        return better

    def _draw(self, size: float) -> Candidates | None:
        if size < 16:
            return None
        points = self.density.sample(int(size), self.rng)
        if (pilot := self.pool.evaluate(points, self.density.log_prob(points))) is not None:
            self.drawn.append(pilot)
            self.values.append(pilot)
        return pilot
