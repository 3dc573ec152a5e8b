"""Coordinates in which one copy of a symmetric posterior stands for all."""

import zlib
from dataclasses import dataclass

import numpy as np

from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.gradients.unbounded import Unbounded
from nismo.model.callable import CallableModel
from nismo.morph.copies import Copies


@dataclass(frozen=True, eq=False)
class Folded:
    """As in a Morph's copies, a point outside the tile has no weight, and any other is evaluated
    in a copy that is drawn for it. So a false symmetry could not bias the estimate."""

    inner: Unbounded
    copies: Copies

    def straightened(self, y: Array) -> Array:
        return np.array(self.copies.home(y))

    def evaluate(self, model: CallableModel, y: Array) -> Candidates:
        symmetry = self.copies.symmetry
        images = symmetry.scattered(y, np.random.default_rng(zlib.crc32(y.tobytes())))
        images[self.copies.strays(y)] = np.nan
        found = self.inner.evaluate(model, images)
        return found.under(found.log_q0 - symmetry.log_order)

    def gradient(self, model: CallableModel, y: Array) -> Array:
        return self.inner.gradient(model, y)
