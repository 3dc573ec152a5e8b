"""Carry draws of a unit normal towards a density by Langevin dynamics, with an exact weight.

The normal's own dynamics is a rotation, which is done exactly, and the rest of the force is
switched on by degrees. Rotations and kicks keep volume and friction keeps the momenta's law, so the
weight needs only the kicks' work (Geffner & Domke 2021), and no value but the last.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nismo.core.arrays import Array

# One whole turn with no friction cancels skew. All else needs more turns, and fresh momenta.
FRICTION = 0.35
# A step that errs by more nats than this is replaced by a reversal. The test is the same for the
# step back, so the map still keeps volume; and a stiff place stops a path without losing it.
LARGEST_ERROR = 0.5


@dataclass(frozen=True)
class Annealing:
    steps: int = 0
    turns: int = 1

    def run(
        self,
        start: Array,
        gradient: Callable[[Array], Array],
        normal: Callable[[], Array],
        backward: bool = False,
        settled: bool = False,
    ) -> tuple[Array, Array]:
        """The paths' ends and their work, for ``steps + 1`` gradients.

        The log weight is the log ratio of the two densities where a forward path ends, less its
        work; or where a backward path starts, plus its work. A ``settled`` path has the whole force
        throughout, and only moves among the density.
        """
        x, work = start, np.zeros(len(start))
        if not self.steps:
            return x, work
        angle = 2 * np.pi * self.turns / self.steps
        cos, sin = np.cos(angle), np.sin(angle)
        kept = np.exp(-FRICTION * (1 - 1 / self.turns) * angle)
        levels = np.ones(self.steps) if settled else (np.arange(self.steps) + 0.5) / self.steps
        momentum, force = normal(), gradient(x) + x
        for kick in 0.5 * angle * levels[:: -1 if backward else 1]:
            before = momentum + kick * force
            moved, turned = cos * x + sin * before, cos * before - sin * x
            after = turned + kick * (pull := gradient(moved) + moved)
            taken = kick**2 * np.abs(_squares(pull) - _squares(force)) < 2 * LARGEST_ERROR
            gained = _squares(before) - _squares(momentum) + _squares(after) - _squares(turned)
            work += np.where(taken, gained / 2, 0)
            moved[~taken], after[~taken], pull[~taken] = x[~taken], -momentum[~taken], force[~taken]
            x, momentum, force = moved, after, pull
            if kept < 1:
                momentum = kept * momentum + np.sqrt(1 - kept**2) * normal()
        return x, work


def _squares(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)
