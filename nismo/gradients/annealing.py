"""Carry draws of a unit normal towards a density by Langevin dynamics, with an exact weight.

The normal's own dynamics is a rotation, which is done exactly, and the rest of the force is
switched on by degrees. Rotations and kicks keep volume and friction keeps the momenta's law, so the
weight needs only the kicks' work (Geffner & Domke 2021). No move is rejected, and no value is
needed but the last.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nismo.core.arrays import Array

# Motion that lasts cancels skew, and fresh momenta are needed for all else.
FRICTION = 0.4
DIVERGED = 1e3  # nats of work, past which a path is left where it is with no weight


@dataclass(frozen=True)
class Annealing:
    steps: int = 0
    angle: float = 0.5  # of one step

    def run(
        self,
        start: Array,
        gradient: Callable[[Array], Array],
        normal: Callable[[], Array],
        backward: bool = False,
    ) -> tuple[Array, Array]:
        """The paths' ends and their work.

        The log weight is the log ratio of the two densities where a forward path ends, less its
        work; or where a backward path starts, plus its work.
        """
        x, work = start, np.zeros(len(start))
        if not self.steps:
            return x, work
        cos, sin, kept = np.cos(self.angle), np.sin(self.angle), np.exp(-FRICTION * self.angle)
        momentum, levels = normal(), _schedule(self.steps)[:: -1 if backward else 1]
        for step, level in enumerate(levels):
            if step:
                x, momentum = cos * x + sin * momentum, cos * momentum - sin * x
            if not level:
                continue
            kick = 0.5 * self.angle * level * (gradient(x) + x)
            for half in range(2 if 0 < step < self.steps else 1):
                if half:
                    momentum = kept * momentum + np.sqrt(1 - kept**2) * normal()
                work += np.einsum("ij,ij->i", kick, momentum + 0.5 * kick)
                momentum = momentum + kick
            if (lost := ~(np.abs(work) < DIVERGED)).any():
                x[lost], momentum[lost], work[lost] = 0, 0, np.inf
        return x, work


def _schedule(steps: int) -> Array:
    return np.linspace(0, 1, steps + 1)
