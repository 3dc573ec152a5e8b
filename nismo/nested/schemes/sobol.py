"""`sobol_morph`: rejection from a Morph, with stratified in place of independent draws."""

import warnings
from dataclasses import dataclass

import numpy as np

from nismo.core.errors import InputError
from nismo.morph.interface import Proposal
from nismo.morph.proposal import MorphProposal
from nismo.nested.schemes.base import Scheme, SchemeSettings
from nismo.nested.schemes.draws import Rejection
from nismo.parallel.tasks import Evaluate, Task

BITS = 30


class Stratified(Rejection):
    """Draw ``i`` is point ``i // 32`` of a Sobol sequence under digital shift ``i % 32``.

    Each shifted sequence is an unbiased estimate, and given the scramble they are independent.
    """

    replicates = 32

    def __init__(self, q0: MorphProposal, rng: np.random.Generator) -> None:
        from scipy.stats import qmc

        super().__init__(q0, rng)
        self.density, width = q0.density, q0.density.n_uniforms
        self.engine = qmc.Sobol(width, bits=BITS, seed=int(rng.integers(2**62)))
        self.shifts = rng.integers(2**BITS, size=(self.replicates, width))
        self.unused = np.empty((0, width), int)

    def draw(self, size: int) -> Task:
        if (short := size - len(self.unused)) > 0:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The balance properties")
                base = self.engine.random(-(-short // self.replicates))
            shifted = (base * 2**BITS).astype(int)[:, None] ^ self.shifts
            self.unused = np.vstack([self.unused, *shifted])
        cells, self.unused = self.unused[:size], self.unused[size:]
        points = self.density.transform((cells + 0.5) / 2**BITS)
        return Evaluate(points, self.density.log_prob(points))


@dataclass(frozen=True)
class SobolMorph(SchemeSettings):
    """Randomised Sobol draws from a Morph; the error comes from 32 independent replicates."""

    name = "sobol_morph"
    citations = ("Sobol' (1967), USSR Comput. Math. Math. Phys. 7, 86: Sobol sequences",)

    def start(self, q0: Proposal, n_live: int, rng: np.random.Generator) -> Scheme:
        if not isinstance(q0, MorphProposal):
            raise InputError("'sobol_morph' needs a MorphProposal as q0; use 'fixed_morph'.")
        return Stratified(q0, rng)
