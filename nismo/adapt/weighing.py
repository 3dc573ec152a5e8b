"""Weigh the archive against the mixture of the densities that proposed it.

That is the balance heuristic (Veach & Guibas 1995). A point's weight is bounded wherever any one
proposal covers the posterior, so a scout's few points can join thousands from q0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nismo.adapt.archive import Batch
from nismo.adapt.forecast import TAIL, Forecast
from nismo.core.arrays import Array, log_sum_exp
from nismo.morph.component import ON_WALL, Component
from nismo.morph.density import Density

LOG_LIMIT = 150.0  # on the log of any ratio of densities, so that its square stays finite


@dataclass(frozen=True, eq=False)
class Weighed:
    """Points, as a quadrature rule: the integral of ``f`` is the sum of ``f / exp(log_rate)``.

    The rows that were ``proposed`` are such a rule by themselves. The others are posterior draws,
    which have weight only where the proposals are too thin to see for themselves.
    """

    weigher: "Weigher"
    batches: Sequence[Batch]
    points: Array
    log_posterior: Array
    log_rate: Array  # of the density of points, which integrates to their number
    proposed: Array
    logz: float

    @property
    def mass(self) -> Array:
        """The share of the posterior that each point stands for."""
        return _exp(self.log_posterior - self.logz - self.log_rate)

    def parts(self, components: Sequence[Component]) -> Array:
        """The same for the bulk and the Student-t of each component: ``(components, 2, rows)``."""
        return _exp(self.weigher.log_probs(components, self.batches) - self.log_rate)

    def mass_under(self, density: Density) -> Array:
        return np.tensordot(density.shares, self.parts(density.components))

    def lacking(self, fit: Density, q0: Density) -> float:
        """The nats that the posterior loses under a fit, where q0 is several times as dense."""
        gain = np.log(self.mass_under(q0) / self.mass_under(fit))[self.proposed]
        return float(self.mass[self.proposed] @ np.maximum(gain - 1, 0))

    def forecast(self, q0: Density) -> Forecast:
        mass, under = self.mass, self.mass_under(q0)
        # The rule's error in integrating q0 is known, and is much the same for the posterior.
        under /= (total := under[self.proposed].sum())
        ratio, own = mass / under, mass[self.proposed]
        bulk, tail = self.proposed & (ratio <= TAIL), np.flatnonzero(ratio > TAIL)
        tail = tail[np.argsort(-ratio[tail])]
        # Unlike the mean of Psi squared, this form has no noise when q0 is the posterior.
        variance = float(np.sum(under[bulk] * (ratio[bulk] - 1) ** 2))
        divergence = max(float(own @ np.log(ratio[self.proposed])), 0)
        error = float(np.linalg.norm(own - under[self.proposed]))
        return Forecast(
            self.logz - float(np.log(total)), error, divergence, variance, mass[tail], ratio[tail]
        )


@dataclass(eq=False)
class Weigher:
    """Remembers each component's density at each batch, since every round asks again."""

    known: dict[tuple[str, Batch], Array] = field(default_factory=dict)

    def weigh(self, batches: Sequence[Batch]) -> Weighed | None:
        """None if no proposed point has any weight."""
        batches = [b for b in batches if b.density is not None or b.mass is not None]
        proposals = [(len(b.points), b.density) for b in batches if b.density is not None]
        if not proposals:
            return None
        counts: dict[str, Array] = {}
        for size, density in proposals:
            for component, share in zip(density.components, density.shares, strict=True):
                counts[component.key] = counts.get(component.key, 0) + size * share
        components = distinct([density for _, density in proposals])
        log_counts = np.log([counts[component.key] + 1e-300 for component in components])
        terms = self.log_probs(components, batches) + log_counts[:, :, None]
        log_rate = np.maximum(log_sum_exp(np.vstack(list(terms))), -1e300)

        log_posterior = np.concatenate([b.points.log_posterior for b in batches])
        # Every component has an atom at a wall, but the draws there are the wide scouts' alone.
        log_rate[log_rate > ON_WALL / 2] = 2 * ON_WALL
        stated = np.concatenate(
            [np.zeros(len(b.points)) if b.mass is None else b.mass for b in batches]
        )
        proposed = stated == 0
        if (logz := float(log_sum_exp((log_posterior - log_rate)[proposed]))) == -np.inf:
            return None
        of_draws = log_posterior[~proposed] - logz - np.log(stated[~proposed])
        log_rate[~proposed] = np.logaddexp(log_rate[~proposed], of_draws)
        points = np.vstack([batch.points.points for batch in batches])
        return Weighed(self, batches, points, log_posterior, log_rate, proposed, logz)

    def log_probs(self, components: Sequence[Component], batches: Sequence[Batch]) -> Array:
        for component in components:
            for batch in batches:
                if (component.key, batch) not in self.known:
                    self.known[component.key, batch] = component.log_probs(batch.points.points)
        return np.array([np.hstack([self.known[c.key, b] for b in batches]) for c in components])


def distinct(densities: Sequence[Density]) -> list[Component]:
    return list({part.key: part for density in densities for part in density.components}.values())


def _exp(log_ratio: Array) -> Array:
    return np.exp(np.clip(log_ratio, -LOG_LIMIT, LOG_LIMIT))
