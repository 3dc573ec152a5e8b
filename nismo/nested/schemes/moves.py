"""Moves. Each returns proposals and their log Hastings terms; `walk.py` accepts or rejects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nismo.core.arrays import Array
from nismo.morph.component import Component
from nismo.morph.interface import Proposal


class Move(Protocol):
    def __call__(self, x: Array, rng: np.random.Generator, /) -> tuple[Array, Array]: ...


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A step with the covariance of the other live points."""

    factor: Array

    @classmethod
    def like(cls, others: Array, scale: float) -> "Gaussian":
        n, ndim = others.shape
        centred = others - others.mean(axis=0)
        spread = np.maximum(centred.std(axis=0), np.spacing(np.abs(others).max(axis=0)))
        correlation = (centred / spread).T @ (centred / spread) / n
        # Few points give a poor covariance, whose narrowest directions would trap the walk.
        shrink = 1e-10 if n > 3 * ndim else ndim / (n + ndim)
        factor = np.linalg.cholesky((1 - shrink) * correlation + shrink * np.eye(ndim))
        return cls(factor.T * spread * (scale * 2.38 / np.sqrt(ndim)))

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        # A spread of step lengths serves both the wide and the narrow parts of the region.
        length = 2 * rng.random((len(x), 1)) ** 1.5
        return x + length * (rng.standard_normal(x.shape) @ self.factor), np.zeros(len(x))


@dataclass(frozen=True, eq=False)
class DifferentialEvolution:
    """A step along the difference of two other live points (ter Braak 2006)."""

    others: Array
    scale: float

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        u = rng.random((3, len(x)))
        a, b = self.others[(u[:2] * len(self.others)).astype(int)]
        gamma = self.scale * 2.38 / np.sqrt(2 * x.shape[1]) * (0.25 + 1.5 * u[2])
        gamma[u[2] > 0.85] = 1  # a whole difference carries a point from one mode to another
        return x + gamma[:, None] * (a - b), np.zeros(len(x))


@dataclass(frozen=True, eq=False)
class Stretch:
    """A stretch about another live point (Goodman & Weare 2010)."""

    others: Array
    scale: float

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        u, ndim = rng.random((2, len(x))), x.shape[1]
        pivot = self.others[(u[0] * len(self.others)).astype(int)]
        reach = 1 + 3 * self.scale / np.sqrt(ndim)
        z = (1 + (reach - 1) * u[1]) ** 2 / reach
        return pivot + z[:, None] * (x - pivot), (ndim - 1) * np.log(z)


@dataclass(frozen=True, eq=False)
class Mixture:
    """One of several moves, chosen afresh at each step for the whole batch."""

    moves: Sequence[Move]
    weights: Array

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        upper = self.weights.cumsum()
        return self.moves[upper.searchsorted(rng.random() * upper[-1], "right")](x, rng)


@dataclass(frozen=True, eq=False)
class Independent:
    """A fresh draw from a fixed density, which can cross between modes in one step."""

    density: Proposal

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        points = self.density.sample(len(x), rng)
        log_density = self.density.log_prob(np.vstack([x, points]))
        return points, log_density[: len(x)] - log_density[len(x) :]


@dataclass(frozen=True, eq=False)
class Slide:
    """A step in one residual that sets the scale of others, which follow it: down a funnel."""

    component: Component
    axes: Array

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        r, log_jacobian = self.component.forward(x)
        axes = rng.choice(self.axes, len(x))
        r[np.arange(len(x)), axes] += 1.5 * rng.standard_normal(len(x))
        points = self.component.inverse(r)
        return points, log_jacobian - self.component.forward(points)[1]
