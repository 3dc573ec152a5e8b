"""`en-rwalk`: a split ensemble with differential-evolution, stretch and Gaussian moves."""

from dataclasses import dataclass

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.morph.interface import Proposal
from nismo.nested.schemes.adaptive import Walker, WalkSettings
from nismo.nested.schemes.base import Scheme
from nismo.nested.schemes.moves import DifferentialEvolution, Gaussian, Mixture, Move, Stretch


@dataclass(frozen=True)
class EnsembleWalk(WalkSettings):
    """Settings of ``"en-rwalk"``: those of every walk, and the weights of its three moves."""

    differential_evolution: float = 0.6
    stretch: float = 0.2
    gaussian: float = 0.2

    name = "en-rwalk"
    citations = (
        "ter Braak (2006), Stat. Comput. 16, 239: differential-evolution moves",
        "Goodman & Weare (2010), Commun. Appl. Math. Comput. Sci. 5, 65: the stretch move",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        weights = self._weights()
        if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
            raise InputError(f"Move weights must be non-negative and not all zero, not {weights}.")

    def start(self, q0: Proposal, n_live: int, rng: np.random.Generator) -> Scheme:
        return Walker(self, self.move, q0, n_live, rng)

    def move(self, others: Array, scale: float) -> Move:
        moves = [kind(others, scale) for kind in (DifferentialEvolution, Stretch, Gaussian.like)]
        return Mixture(moves, self._weights())

    def _weights(self) -> Array:
        weights = [self.differential_evolution, self.stretch, self.gaussian]
        return validate.floats("Move weights", weights)
