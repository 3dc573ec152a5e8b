"""`fixed_morph`: rejection from q0."""

from dataclasses import dataclass

import numpy as np

from nismo.candidates import Candidates
from nismo.proposal import Proposal
from nismo.schemes.base import Scheme, SchemeSettings
from nismo.tasks import Task


class Rejection(Scheme):
    independent = True

    def batch_size(self, n_live: int, n_planned: int) -> int:
        # Growing batches keep both the overhead and the overshoot a small share of the run.
        return 64 * min(max(n_planned // 1536, 1), 256)

    def plan(self, size: int, live: Candidates, threshold: float) -> Task:
        return self.draw(size)


@dataclass(frozen=True)
class FixedMorph(SchemeSettings):
    """Independent draws from q0, all of which enter ``result.logz``."""

    name = "fixed_morph"

    def start(self, q0: Proposal, n_live: int, rng: np.random.Generator) -> Scheme:
        return Rejection(q0, rng)
