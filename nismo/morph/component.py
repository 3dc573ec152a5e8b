"""One mode's density: axes, an optional triangular map, then a product of blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nismo.core.arrays import Array, open_unit
from nismo.core.candidates import ATOM
from nismo.core.storage import Record, digest
from nismo.morph.axes import Axes
from nismo.morph.copies import Copies
from nismo.morph.gaussians import Gaussians
from nismo.morph.marginals import Marginals
from nismo.morph.radial import Radial, student_log_prob, student_transform
from nismo.morph.triangular import Triangular

# Draws that round onto a wall pile up there. The true density of each is immense and its Psi is
# nil, whereas the density at the rounded point could be anything.
ON_WALL = 100 * ATOM
STRAYED = 2 * ATOM  # plus the log of the share of draws that fall outside their tile

Block = Marginals | Gaussians | Radial


def fit_blocks(r: Array, weights: Array, groups: Sequence[Sequence[int]]) -> tuple[Block, ...]:
    """A mixture for each group, and marginals for the axes that are left."""
    joint = [np.array(group) for group in groups if len(group) > 1]
    single = np.setdiff1d(np.arange(r.shape[1]), [i for group in joint for i in group])
    blocks: list[Block] = [Gaussians.fit(r, weights, group) for group in joint]
    if len(single):
        blocks.append(Marginals.fit(r, weights, single))
    return tuple(blocks)


@dataclass(frozen=True, eq=False)
class Component(Record, tag="Component"):
    """The plain Morph is a component with no triangular map."""

    axes: Axes
    triangular: Triangular | None
    blocks: tuple[Block, ...]
    copies: Copies | None = None  # with these, the rest describes one of them

    @cached_property
    def key(self) -> str:
        """The same for equal components, so that a saved one is known again."""
        return digest(self)

    @property
    def has_gate(self) -> bool:
        return self.triangular is not None and self.triangular.gate is not None

    def log_probs(self, x: Array) -> Array:
        """The log density if the residuals follow the blocks, and if they follow a Student-t."""
        r, log_jacobian = self._standardised(home := self.home(x))
        both = np.array([self.log_bulk(r), student_log_prob(r)])
        if self.axes.bounded:
            both[:, self.axes.on_wall(home)] = ON_WALL
        both += log_jacobian
        if self.copies and (strayed := (x == self.copies.centre).all(axis=1)).any():
            both[:, strayed] = STRAYED + np.log(self._stray_shares)[:, None]
        return both

    def transform(self, u: Array, heavy: Array) -> Array:
        """Map ``ndim + 1`` uniforms a row to points; ``heavy`` marks rows for the Student-t."""
        x = self._one_copy(u, heavy)
        return self.copies.spread(x, u) if self.copies else x

    def home(self, x: Array) -> Array:
        """The image of each point in the copy that was fitted."""
        return self.copies.home(x) if self.copies else x

    def residuals(self, u: Array) -> Array:
        """Map ``ndim + 1`` uniforms a row to draws of the blocks."""
        r = np.empty((len(u), u.shape[1] - 1))
        for block in self.blocks:
            r[:, block.columns] = block.transform(u[:, 1 + block.columns], u[:, 0])
        return r

    def log_bulk(self, r: Array) -> Array:
        """The blocks' log density of residuals."""
        first, *others = (block.log_prob(r) for block in self.blocks)
        return sum(others, first)

    def forward(self, x: Array) -> tuple[Array, Array]:
        """The residuals, and the log Jacobian."""
        return self._standardised(self.home(x))

    def inverse(self, r: Array) -> Array:
        return self.axes.inverse(r if self.triangular is None else self.triangular.inverse(r))

    def extended(self, share: float) -> "Component":
        """The same with about this share of its draws past the edge of some residual.

        The axes that depend on that residual follow it, so scale parameters get the most.
        """
        ndim = len(self.axes.bounds)
        need = 1.0 + (np.zeros(ndim) if self.triangular is None else self.triangular.influence())
        shares = np.minimum(share * need / need.sum(), 0.5)
        return replace(self, blocks=tuple(b.extended(shares[b.columns]) for b in self.blocks))

    def _standardised(self, home: Array) -> tuple[Array, Array]:
        r, log_jacobian = self.axes.forward(home)
        if self.triangular is not None:
            r, log_det = self.triangular.forward(r)
            log_jacobian += log_det
        return r, log_jacobian - (self.copies.symmetry.log_order if self.copies else 0)

    def _one_copy(self, u: Array, heavy: Array) -> Array:
        r = self.residuals(u)
        if heavy.any():
            r[heavy] = student_transform(u[heavy, 1:], u[heavy, 0])
        return self.inverse(r)

    @cached_property
    def _stray_shares(self) -> Array:
        """Of the bulk and of the Student-t. They are rough, and only plans rest on them."""
        assert self.copies is not None
        u = open_unit(np.random.default_rng(0).random((1_000, len(self.axes.bounds) + 1)))
        strays = self.copies.strays(self._one_copy(u, np.arange(len(u)) >= len(u) / 2))
        return strays.reshape(2, -1).mean(axis=1) + 1 / len(u)
