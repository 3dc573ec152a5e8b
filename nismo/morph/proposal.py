"""`MorphProposal`: the fitted density that users hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nismo.core import storage, validate
from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.model.draws import read_draws
from nismo.morph.density import Density
from nismo.morph.gaussians import Gaussians
from nismo.morph.layered import Layers
from nismo.morph.plain import fit_plain
from nismo.morph.training import prepare, refuse_too_many, split

HELD_OUT = 1_000


@dataclass(frozen=True, eq=False, repr=False)
class MorphProposal(storage.Record, tag="MorphProposal"):
    """An exactly normalised density fitted to posterior draws. Make one with ``fit``.

    Attributes
    ----------
    param_names
        The names of the columns, or None if they were never named.
    held_out
        Equally weighted draws that were kept out of the fit, against which runs are checked.
    """

    density: Density
    param_names: tuple[str, ...] | None
    held_out: Array

    @classmethod
    def fit(
        cls,
        draws: Any,
        param_names: Sequence[str] | None = None,
        *,
        groups: Sequence[Sequence[str | int]] | None = None,
        morph_type: str | None = None,
        weights: Any = None,
        bounds: Any = None,
        periodic: Sequence[str | int] = (),
        rng: validate.Seed = 0,
    ) -> "MorphProposal":
        """Fit a Morph.

        With neither ``groups`` nor ``morph_type``, the Morph sits inside layers that take out
        modes, correlations, curves and funnels. With either, it is a plain product of blocks.

        Parameters
        ----------
        draws
            Posterior draws, in any form that ``evidence`` takes.
        param_names
            The parameters, in the model's order. Named columns are matched to them.
        groups
            The blocks, by name or index. Other parameters are independent, so ``[]`` gives a
            product of marginals.
        morph_type
            ``"2_group"``, ``"3_group"``, ...: choose blocks of that size by total correlation.
            If they leave much of it out, 5% of the mass goes to a layered component.
        weights
            One weight a draw.
        bounds, periodic
            As in ``CallableModel``. The density is zero outside the bounds.
        rng
            A seed or a NumPy generator.
        """
        given = read_draws(draws, param_names, weights)
        refuse_too_many(len(given.names))
        box, columns = validate.support(bounds, periodic, given.names)
        blocks = _blocks_wanted(groups, morph_type, given.names)
        train, held = split(prepare(given, box, columns))
        generator = validate.generator(rng)
        layers = Layers(box, columns)
        density = (
            layers.fit(train, held) if blocks is None else fit_plain(train, held, layers, blocks)
        )
        unnamed = param_names is None and given.names == validate.names(None, len(box))
        return cls(density, None if unnamed else given.names, held.equal(HELD_OUT, generator))

    @property
    def ndim(self) -> int:
        return self.density.ndim

    @property
    def groups(self) -> tuple[tuple[str, ...], ...]:
        """The blocks of more than one parameter in a plain Morph; empty for the layered one."""
        names, component = validate.names(self.param_names, self.ndim), self.density.components[0]
        blocks = component.blocks if component.triangular is None else ()
        return tuple(tuple(names[i] for i in b.columns) for b in blocks if isinstance(b, Gaussians))

    def sample(self, n: int, rng: validate.Seed = None) -> Array:
        """Independent draws, ``(n, ndim)``."""
        n = validate.integer("n", n, 0, validate.MAX_STORED_VALUES // self.ndim)
        return self.density.sample(n, validate.generator(rng))

    def log_prob(self, theta: Any) -> Array:
        """The log density of each row of ``(n, ndim)``; one ``(ndim,)`` point gives one value."""
        points = validate.floats("theta", theta)
        if points.shape == (self.ndim,):
            points = points[None]
        if points.ndim != 2 or points.shape[1] != self.ndim:
            raise InputError(f"theta must have shape (n, {self.ndim}), not {points.shape}.")
        near = np.abs(points) < 1e150
        if near.all():
            return self.density.log_prob(points)
        if np.isnan(points).any():
            raise InputError("theta holds NaN.")
        values, rows = np.full(len(points), -np.inf), near.all(axis=1)
        values[rows] = self.density.log_prob(points[rows])
        return values

    def save(self, path: storage.PathLike) -> None:
        """Write the Morph to one file, which ``nismo.load`` reads."""
        storage.save(self, path)

    def __repr__(self) -> str:
        return f"MorphProposal(ndim={self.ndim}, components={len(self.density.components)})"


def _blocks_wanted(
    groups: Sequence[Sequence[str | int]] | None, morph_type: str | None, names: tuple[str, ...]
) -> list[list[int]] | int | None:
    """The named blocks, the size of the blocks to choose, or None for the layered Morph."""
    if morph_type is not None:
        if groups is not None:
            raise InputError("Give groups or morph_type, not both.")
        if not (match := re.fullmatch(r"([1-9]\d*)_group", str(morph_type))):
            raise InputError(f"morph_type must look like '2_group', not {morph_type!r}.")
        return int(match[1])
    if groups is None:
        return None
    if not np.iterable(groups) or any(isinstance(g, str) or not np.iterable(g) for g in groups):
        raise InputError(f"groups must be a list of lists, such as [['a', 'b']], not {groups!r}.")
    blocks = [[validate.axis(key, names) for key in group] for group in groups]
    flat = [i for block in blocks for i in block]
    if twice := sorted({names[i] for i in flat if flat.count(i) > 1}):
        raise InputError(f"groups must be disjoint, but {twice} appear more than once.")
    return blocks
