"""`morph-rwalk`: a walk that mixes draws from a Morph of the live points with local moves."""

from dataclasses import dataclass

import numpy as np

from nismo.arrays import Array
from nismo.candidates import Candidates
from nismo.morph.density import Density
from nismo.morph.layered import Layers
from nismo.morph.training import condense
from nismo.proposal import Proposal
from nismo.schemes.adaptive import Walker, WalkSettings
from nismo.schemes.base import Scheme
from nismo.schemes.moves import DifferentialEvolution, Gaussian, Independent, Mixture, Move


@dataclass(frozen=True)
class MorphWalk(WalkSettings):
    """Settings of ``"morph-rwalk"``; ``min_steps`` is 4 by default."""

    min_steps: int | None = 4

    name = "morph-rwalk"
    citations = ("Tierney (1994), Ann. Stat. 22, 1701: independence chains and mixtures of moves",)

    def start(self, q0: Proposal, n_live: int, rng: np.random.Generator) -> Scheme:
        return Refitting(self, q0, n_live, rng)


class Refitting(Walker):
    """Walks never start from a point that the Morph was fitted to, which would bias them."""

    def __init__(
        self, settings: MorphWalk, q0: Proposal, n_live: int, rng: np.random.Generator
    ) -> None:
        super().__init__(settings, self.move, q0, n_live, rng)
        self.layers = Layers(np.tile([-np.inf, np.inf], (q0.ndim, 1)), ())
        self.density: Density
        self.fitted: Candidates | None = None

    def eligible(self, live: Candidates, threshold: float) -> Array:
        if self.fitted is None or np.median(self.fitted.log_psi) < threshold:
            self._refit(live, threshold)
        assert self.fitted is not None
        survivors = live.log_psi > threshold
        unseen = survivors & ~np.isin(live.log_psi, self.fitted.log_psi)
        return unseen if unseen.any() else survivors

    def move(self, others: Array, scale: float) -> Move:
        local = DifferentialEvolution(others, scale), Gaussian.like(others, scale)
        return Mixture((Independent(self.density), *local), np.array([0.6, 0.3, 0.1]))

    def _refit(self, live: Candidates, threshold: float) -> None:
        fresh = live[self.rng.permutation(len(live))[: len(live) * 4 // 5]]
        points = fresh.points
        if self.fitted is not None:  # points that have just died keep the fit a little wide
            points = np.vstack([points, self.fitted.points[self.fitted.log_psi <= threshold]])
        self.fitted, self.density = fresh, self.layers.quick(condense(points, np.ones(len(points))))
