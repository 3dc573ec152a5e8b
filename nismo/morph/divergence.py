"""How far a density is from the posterior's values at some points."""

from dataclasses import dataclass, replace

import numpy as np

from nismo.core.arrays import Array, log_sum_exp
from nismo.morph.density import Density

LEAK = 0.02  # the share of its mass that a step may seem to lose, as the level is only estimated


@dataclass(frozen=True, eq=False)
class Values:
    """The log posterior at some points, and how much each matters."""

    x: Array
    log_posterior: Array
    weights: Array

    def __getitem__(self, rows: Array | slice) -> "Values":
        return Values(self.x[rows], self.log_posterior[rows], self.weights[rows])


@dataclass(frozen=True, eq=False)
class Divergence:
    """The sum of ``p log(p / q) - p + q`` over some points, each in a unit of its own.

    It is zero only where q is p. Where q is too thick its cost is bounded, as Psi's is, so a hard
    edge of the posterior cannot scare q away from the mass beside it.
    """

    x: Array
    log_p: Array
    log_unit: Array
    highest: float  # the log ratio of p to q above which q's mass has leaked away from the points

    @classmethod
    def of(cls, values: Values, start: Density, logz: float) -> "Divergence":
        log_q, log_p = start.log_prob(values.x), values.log_posterior
        level = np.median((log_p - log_q)[log_p > -np.inf])
        log_unit = np.maximum(log_p - level, log_q) - np.log(values.weights / values.weights.mean())
        unlimited = cls(values.x, log_p - level - log_unit, log_unit, np.inf)
        return replace(unlimited, highest=max(logz - level, unlimited._masses(start)[1]) + LEAK)

    def __getitem__(self, rows: Array) -> "Divergence":
        return Divergence(self.x[rows], self.log_p[rows], self.log_unit[rows], self.highest)

    def loss(self, density: Density) -> float:
        log_q, level = self._masses(density)
        p = np.exp(self.log_p)
        terms = np.where(p > 0, p * (self.log_p - log_q), 0)
        return float(terms.sum() / p.sum() + max(level - self.highest, 0))

    def slopes(self, density: Density) -> tuple[Array, Array]:
        """Each point's pull on its log q, and its curvature."""
        p, q = np.exp(self.log_p), np.exp(self._masses(density)[0])
        return p - q, np.maximum(p, q)

    def _masses(self, density: Density) -> tuple[Array, float]:
        """Log q, raised to have the same sum as p; and by how much."""
        log_q = density.log_prob(self.x) - self.log_unit
        level = float(log_sum_exp(self.log_p) - log_sum_exp(log_q))
        return log_q + level, level
