"""Measure q0 with pilot draws, and improve it while that saves calls."""

from dataclasses import dataclass, field, replace

import numpy as np

from nismo import quadrature
from nismo.arrays import effective_size, normalise
from nismo.candidates import Candidates
from nismo.morph.density import Density
from nismo.morph.layered import Layers
from nismo.morph.refine import MAX_PARAMETERS, n_parameters, refine
from nismo.morph.training import Sample, condense, split
from nismo.parallel.pool import Pool
from nismo.progress import Progress, Reporter

PILOT = 256
MOST_VALUES = 6_000  # that one fit to values uses
THINNEST_TAIL = 2.0**-10
ROUNDS = 10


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
    logz: float = -np.inf
    repaired: bool = False  # whether the user's draws proved a poor guide
    drawn: list[Candidates] = field(default_factory=list)  # pilots, each with its own log q0
    values: list[Candidates] = field(default_factory=list)

    @property
    def calls_needed(self) -> float:
        return min(self.variance / self.target**2, self.pool.calls_left / 0.6, 2e6)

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

    def start_over(self, sample: Sample) -> None:
        self.train, held = split(sample)
        self.repaired, self.drawn, self.values = True, [], []
        self.adopt(self.layers.fit(self.train, held))

    def repair(self) -> None:
        """Refit while q0 is poor and getting better, as with few, narrow or shifted draws."""
        stalls, first = 0, self.variance
        for _ in range(ROUNDS):
            few = self.train.size < 100 * self.density.ndim**0.5 and self.variance > 0.3
            # A fit to positions alone accounts for this much; more calls would not be a repair.
            noise = np.expm1(min(1.5 * n_parameters(self.density) / self.train.size, 5))
            hard = n_parameters(self.density) > MAX_PARAMETERS and self.variance < 1 + 2 * noise
            if (self.variance < 1 and not few) or hard or stalls == 2 or self.logz == -np.inf:
                break
            before, size = self.variance, max(3 * n_parameters(self.density), 600)
            if not self._improve(
                min(size, MOST_VALUES / 2, self.pool.calls_left / 2), from_draws=0
            ):
                break
            stalls += self.variance > 0.7 * before
        self.repaired |= self.variance < first / 3

    def polish(self) -> None:
        """Fit to values, with a quarter of the calls that the last stage would take."""
        size = min(self.calls_needed / 4, MOST_VALUES)
        least = max(250, 2 * min(n_parameters(self.density), 40 * self.density.ndim))
        if size > least and n_parameters(self.density) < 3 * MAX_PARAMETERS:
            self._improve(
                min(size, self.pool.calls_left - PILOT), from_draws=0 if self.repaired else 0.6
            )

    def _improve(self, size: float, from_draws: float) -> bool:
        chosen = self.train.equal(int(size * from_draws), self.rng)
        if (evaluated := self.pool.evaluate(chosen)) is not None:
            self.values.append(evaluated)
        if size < 50 or self._draw(size - len(chosen)) is None:
            return False
        density = self._restructured() or self.density
        known = Candidates.join(self.values)[-max(int(1.5 * size), MOST_VALUES // 2) :]
        # Pilots from the heavy tail, and from poorer fits, may lie where nothing matters.
        log_q0, log_posterior = density.log_prob(known.points), known.log_posterior
        reach = 8 + 3 * np.sqrt(density.ndim)
        near = (log_q0 > np.median(log_q0) - reach) | (log_posterior > np.median(log_posterior))
        useful = near & (log_q0 > -np.inf)
        if np.isfinite(log_posterior[useful]).mean() < 0.3:
            return False
        density, left = refine(density, known.points[useful], log_posterior[useful])
        self.adopt(replace(density, tail=float(np.clip(0.1 * left, THINNEST_TAIL, 0.05))))
        return True

    def _restructured(self) -> Density | None:
        """A fit from scratch to the weighted pilots, once they are worth more than the draws."""
        pilots = [pilot for pilot in self.drawn if pilot.log_psi.max() > -np.inf]
        if not pilots:
            return None
        weights = [np.minimum(normalise(p.log_psi), len(p) ** -0.5) for p in pilots]
        pooled = np.concatenate([w / w.sum() * effective_size(w) for w in weights])
        worth = 0 if self.repaired and self.variance > 1 else 1.5 * self.train.size
        if effective_size(pooled) < max(min(worth, 4000), 50 + 15 * self.density.ndim):
            return None
        self.train, held = split(condense(Candidates.join(pilots).points, pooled))
        return self.layers.fit(self.train, held)

    def _draw(self, size: float) -> Candidates | None:
        if size < 16:
            return None
        points = self.density.sample(int(size), self.rng)
        if (pilot := self.pool.evaluate(points, self.density.log_prob(points))) is not None:
            self.drawn.append(pilot)
            self.values.append(pilot)
        return pilot
