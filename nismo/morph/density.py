"""The Morph's density: a mixture of components, each with a heavy-tailed share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
    tail: float = TAIL

    @property
    def ndim(self) -> int:
        return len(self.components[0].axes.bounds)

    @property
    def n_uniforms(self) -> int:
        """One picks the component, one is a radius, and each axis has its own."""
        return self.ndim + 2

    def without_tails(self) -> "Density":
        return replace(self, tail=1e-12)

    def plus(self, components: Sequence[Component], shares: ArrayLike) -> "Density":
        """This density with more components, whose shares are relative to its whole mass."""
        weights = np.append(self.weights, shares)
        return Density((*self.components, *components), weights / weights.sum(), self.tail)

    def log_parts(self, x: Array) -> Array:
        """Each component's weighted log density, one a row."""
        parts = [component.log_prob(x, self.tail) for component in self.components]
        return np.log(self.weights)[:, None] + parts

    def log_prob(self, theta: Array) -> Array:
        if len(theta) > (size := self._chunk):
            return np.concatenate(
                [self.log_prob(theta[i : i + size]) for i in range(0, len(theta), size)]
            )
        if len(self.components) == 1:
            return self.components[0].log_prob(theta, self.tail)
        return log_sum_exp(self.log_parts(theta))

    def transform(self, u: Array) -> Array:
        """Map rows of ``n_uniforms`` uniforms to draws."""
        if len(u) > (size := self._chunk):
            return np.vstack([self.transform(u[i : i + size]) for i in range(0, len(u), size)])
        u = open_unit(u)
        index, rest = choose(self.weights, u[:, 0])
        x = np.empty((len(u), self.ndim))
        for k in np.unique(index):
            rows = index == k
            x[rows] = self.components[k].transform(u[rows, 1:], rest[rows] < self.tail)
        return x

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return self.transform(rng.random((n, self.n_uniforms)))

    @property
    def _chunk(self) -> int:
        return max(256, CHUNK_VALUES // self.ndim)
