"""`s-rwalk`: a Metropolis walk with the live set's covariance."""

from dataclasses import dataclass

import numpy as np

from nismo.morph.interface import Proposal
from nismo.nested.schemes.adaptive import Walker, WalkSettings
from nismo.nested.schemes.base import Scheme
from nismo.nested.schemes.moves import Gaussian


@dataclass(frozen=True)
class MetropolisWalk(WalkSettings):
    """Settings of ``"s-rwalk"``: ``min_steps``, ``max_steps`` and ``target_acceptance``."""

    name = "s-rwalk"
    citations = ("Hastings (1970), Biometrika 57, 97: Metropolis-Hastings sampling",)

    def start(self, q0: Proposal, n_live: int, rng: np.random.Generator) -> Scheme:
        return Walker(self, Gaussian.like, q0, n_live, rng)
