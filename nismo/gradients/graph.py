"""Which axes interact: those where a step along one changes the gradient along the other.

Up to a few hundred axes are stepped one at a time. More are laid out on a square of prime side,
and each line of it is stepped at once, in a few directions. An axis's neighbours lie where the
lines that changed its gradient cross, so the calls grow as the root of the dimension.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nismo.core.arrays import Array

# Steps and changes are measured in the widths that the gradient's size implies.
STEP, CHANGE = 0.3, 1e-5
ONE_AT_A_TIME = 300
LEAST_SIDE = 53
SAMPLED, OFTEN = 48, 5  # an axis that so many of these single steps change is tied to very many
CROWDED = 0.3  # the share of lines from which they no longer tell an axis's neighbours
MOST_DIRECTIONS = 14
MOST_TIED = 150  # axes that are tied to very many, past which the model counts as dense
VALUES = 2**22  # in one request


@dataclass(frozen=True, eq=False)
class Graph:
    links: sparse.csr_array  # symmetric, with an empty diagonal
    central: Array  # axes that are tied to too many for their links to have been listed


@dataclass(frozen=True, eq=False)
class Prober:
    gradient: Callable[[Array], Array]
    point: Array
    widths: Array

    def graph(self) -> Graph | None:
        """None if too many axes are tied to too many others."""
        self.__dict__["_level"] = self.gradient(self.point[None])[0]
        axes, central = np.arange(len(self.point)), np.empty(0, int)
        if len(axes) > ONE_AT_A_TIME:
            sampled = np.random.default_rng(0).choice(axes, (SAMPLED, 1), replace=False)
            central = np.flatnonzero(self._changed(list(sampled)).sum(axis=0) >= OFTEN)
        if len(central) > MOST_TIED or (pairs := self._pairs(np.delete(axes, central))) is None:
            return None
        rows, columns = pairs[:, pairs[0] != pairs[1]]
        links = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (len(axes),) * 2)
        return Graph(links + links.T, central)

    def _pairs(self, axes: Array) -> Array | None:
        """The links among some axes, as two rows."""
        if len(axes) <= ONE_AT_A_TIME:
            return axes[np.array(np.nonzero(self._changed(list(axes[:, None]))[:, axes]))]
        side = _prime_from(max(math.isqrt(len(axes)) + 1, LEAST_SIDE))
        row, column = np.divmod(np.arange(len(axes)), side)

        def changed_by(lines: Array) -> Array:
            return self._changed([axes[lines == line] for line in range(side)])[:, axes].T

        # The rows would be too few to tell much, so the second direction is a diagonal.
        first, second = changed_by(column), changed_by((column + row) % side)
        crowded = np.maximum(first.sum(axis=1), second.sum(axis=1)) > CROWDED * side
        if crowded.mean() > 0.5:
            return None
        owner, a, b = _crossings(first & ~crowded[:, None], second)
        other = (b - a) % side * side + a
        owner, other = owner[other < len(axes)], other[other < len(axes)]
        for slope in range(2, MOST_DIRECTIONS):
            lines = (column + slope * row) % side
            changed = changed_by(lines)
            kept = changed[owner, lines[other]] & changed[other, lines[owner]]
            owner, other = owner[kept], other[kept]
            if kept.all():
                break
        among = self._pairs(axes[crowded]) if crowded.any() else np.empty((2, 0), int)
        return None if among is None else np.hstack([axes[np.array([owner, other])], among])

    def _changed(self, steps: Sequence[Array]) -> Array:
        """For each set of axes that is stepped, whether each component of the gradient changes."""
        found, size = [], max(VALUES // len(self.point), 1)
        # Unequal steps, or those of two neighbours could cancel.
        moves = STEP * self.widths * np.random.default_rng(1).uniform(0.5, 1.5, len(self.point))
        for start in range(0, len(steps), size):
            points = np.tile(self.point, (len(sets := steps[start : start + size]), 1))
            for point, axes in zip(points, sets, strict=True):
                point[axes] += moves[axes]
            change = self.gradient(points) - self.__dict__["_level"]
            found.append(np.abs(change) * self.widths > CHANGE)
        return np.vstack(found)


def _crossings(first: Array, second: Array) -> tuple[Array, Array, Array]:
    """Each row with each pair of one of its true columns in each table."""
    owner, a = np.nonzero(first)
    pairing, b = sparse.csr_array(second)[owner].nonzero()
    return owner[pairing], a[pairing], b


def _prime_from(least: int) -> int:
    return next(n for n in range(least, 2 * least) if all(n % k for k in range(2, n)))
