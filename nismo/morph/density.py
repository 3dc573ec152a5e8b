"""The Morph's density: a mixture of components, each with a heavy-tailed share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from nismo.core.arrays import Array, choose, log_sum_exp, open_unit
from nismo.core.storage import Record
from nismo.morph.component import Component

TAIL = 0.03
CHUNK_VALUES = 2**14  # rows are taken in chunks of about this many values, which stay in cache


@dataclass(frozen=True, eq=False)
class Density(Record, tag="Density"):
    components: tuple[Component, ...]
    weights: Array
    tail: float | Array = TAIL  # the Student-t's share, of every component or of each

    @property
    def ndim(self) -> int:
        return len(self.components[0].axes.bounds)

    @property
    def heaviest(self) -> Component:
        return self.components[self.weights.argmax()]

    @property
    def n_uniforms(self) -> int:
        """One picks the component, one is a radius, and each axis has its own."""
        return self.ndim + 2

    @cached_property
    def shares(self) -> Array:
        """Each component's share of the whole mass: ``(components, 2)``, bulk and Student-t."""
        return np.column_stack([self.weights * (1 - self.tail), self.weights * self.tail])

    @classmethod
    def of(cls, components: Sequence[Component], shares: Array) -> "Density":
        """The density with these ``shares``, up to a factor; components with none are left out."""
        kept = np.flatnonzero(weights := shares.sum(axis=1))
        chosen = tuple(components[k] for k in kept.tolist())
        return cls(chosen, weights[kept] / weights.sum(), shares[kept, 1] / weights[kept])

    def without_tails(self) -> "Density":
        return replace(self, tail=1e-12)

    def plus(self, components: Sequence[Component], shares: ArrayLike) -> "Density":
        """This density with more components, whose shares are relative to its whole mass."""
        weights = np.append(self.weights, shares)
        tail = self.shares[:, 1].sum()
        return Density((*self.components, *components), weights / weights.sum(), tail)

    def log_parts(self, x: Array) -> Array:
        """Each component's weighted log density, one a row."""
        parts = np.array([component.log_probs(x) for component in self.components])
        parts += self._log_shares
        return np.logaddexp(parts[:, 0], parts[:, 1])

    def log_typical(self, x: Array) -> Array:
        """The bulk's density of the residuals, which has no Jacobian to raise it at a bound.

        Unlike ``log_prob``, it is no lower in a funnel's mouth than in its neck.
        """
        parts = [part.log_bulk(part.forward(x)[0]) for part in self.components]
        return np.max(np.log(self.weights)[:, None] + parts, axis=0)

    def log_prob(self, theta: Array) -> Array:
        if len(theta) > (size := self._chunk):
            return np.concatenate(
                [self.log_prob(theta[i : i + size]) for i in range(0, len(theta), size)]
            )
        parts = self.log_parts(theta)
        return parts[0] if len(parts) == 1 else log_sum_exp(parts)

    def transform(self, u: Array) -> Array:
        """Map rows of ``n_uniforms`` uniforms to draws."""
        if len(u) > (size := self._chunk):
            return np.vstack([self.transform(u[i : i + size]) for i in range(0, len(u), size)])
        u = open_unit(u)
        index, rest = choose(self.weights, u[:, 0])
        x, tails = np.empty((len(u), self.ndim)), np.broadcast_to(self.tail, len(self.weights))
        for k in np.unique(index):
            rows = index == k
            x[rows] = self.components[k].transform(u[rows, 1:], rest[rows] < tails[k])
        return x

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return self.transform(rng.random((n, self.n_uniforms)))

    @cached_property
    def _log_shares(self) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.shares)[:, :, None]

    @property
    def _chunk(self) -> int:
        return max(256, CHUNK_VALUES // self.ndim)
