"""`fixed_morph`: rejection from q0."""

from dataclasses import dataclass

import numpy as np

from nismo.morph.interface import Proposal
from nismo.nested.schemes.base import Scheme, SchemeSettings


class Rejection(Scheme):
    independent = True

    def batch_size(self, n_live: int, n_planned: int) -> int:
        # Growing batches keep both the overhead and the overshoot a small share of the run.
        return 64 * min(max(n_planned // 1536, 1), 256)


@dataclass(frozen=True)
class FixedMorph(SchemeSettings):
    """Independent draws from q0, all of which enter ``result.logz``."""

    name = "fixed_morph"

    def start(self, q0: Proposal, n_live: int, rng: np.random.Generator) -> Scheme:
        return Rejection(q0, rng)
