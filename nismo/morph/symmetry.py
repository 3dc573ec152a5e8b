"""A group of maps that keep volume: exchanges of groups of parameters, and flips.

A flip has one code for each column: to be reflected about the middle of its bounds (zero, if it
has none), to be shifted by half of their width, or both.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nismo.core.arrays import Array
from nismo.core.storage import Record

REFLECT, SHIFT = 1, 2
IMPLIED = -1  # in place of a column, such as the last weight of a mixture


def flipped(values: Array, codes: Array, bounds: Array) -> Array:
    """Values, whose last axis goes with ``bounds``, after flips that broadcast against them."""
    if not codes.any():
        return np.broadcast_to(values, np.broadcast_shapes(values.shape, codes.shape))
    low, high = np.where(np.isfinite(bounds), bounds, 0).T
    values = np.where(codes & REFLECT, high - (values - low), values)
    half = (high - low) / 2
    return np.where(codes & SHIFT, values + np.where(values < low + half, half, -half), values)


@dataclass(frozen=True, eq=False)
class Exchange(Record, tag="Exchange"):
    """Groups that may stand in any order, each after any of the same flips."""

    groups: Array  # of columns, one a row
    flips: Array  # every one that a group allows, the first of which changes nothing
    # Of an implied member and those that match it. NaN if the others are measured from it, as
    # the logits of a softmax are from a last one that is fixed at zero.
    total: float = 1.0

    @classmethod
    def of(cls, groups: Array, total: float = 1.0) -> "Exchange":
        return cls(groups, np.zeros((1, groups.shape[1]), np.int8), total)

    @property
    def columns(self) -> Array:
        return self.groups[self.groups != IMPLIED]

    @property
    def log_order(self) -> float:
        size = len(self.groups)
        return float(special.gammaln(size + 1) + size * np.log(len(self.flips)))

    def take(self, x: Array) -> Array:
        """The groups' values: ``(rows, groups, members)``."""
        values, implied = x[:, self.groups], self.groups[-1] == IMPLIED
        rest = self.total - values[:, :-1, implied].sum(axis=1)
        values[:, -1, implied] = 0 if np.isnan(self.total) else rest
        return values

    def moved(self, x: Array, order: Array, flips: Array, bounds: Array) -> Array:
        """For each row, group ``order[k]`` goes to place ``k``, after flip ``flips[k]``."""
        values = np.take_along_axis(self.take(x), order[:, :, None], axis=1)
        if np.isnan(self.total):
            values -= values[:, -1:] * (self.groups[-1] == IMPLIED)
        values, x = flipped(values, self.flips[flips], bounds[self.groups[0]]), x.copy()
        x[:, self.columns] = values[:, self.groups != IMPLIED]
        return x


@dataclass(frozen=True, eq=False)
class Symmetry(Record, tag="Symmetry"):
    """Independent exchanges, and the ``joint`` flips, which reach into several of their groups.

    A set of columns that only flips is an exchange of one group.
    """

    bounds: Array
    periodic: tuple[int, ...]
    exchanges: tuple[Exchange, ...]
    joint: Array  # as the flips of an exchange

    @classmethod
    def of(cls, bounds: Array, periodic: tuple[int, ...], *exchanges: Exchange) -> "Symmetry":
        return cls(bounds, periodic, exchanges, np.zeros((1, len(bounds)), np.int8))

    def __bool__(self) -> bool:
        return self.log_order > 0

    @property
    def log_order(self) -> float:
        return float(np.log(len(self.joint))) + sum(e.log_order for e in self.exchanges)

    def scattered(self, x: Array, rng: np.random.Generator) -> Array:
        """Each row's image under an element that is drawn for it."""
        for exchange in self.exchanges:
            shape = len(x), len(exchange.groups)
            order, flips = (
                rng.random(shape).argsort(),
                rng.integers(len(exchange.flips), size=shape),
            )
            x = exchange.moved(x, order, flips, self.bounds)
        return flipped(
            x, self.joint[rng.integers(len(self.joint), size=len(x))], self.bounds
        ).copy()

    def described(self, names: tuple[str, ...]) -> list[str]:
        """One phrase for each kind of map."""
        phrases = []
        for exchange in self.exchanges:
            first = [names[i] for i in exchange.groups[0]]
            if (size := len(exchange.groups)) > 1:
                phrases.append(f"any order of {size} groups like ({_listed(first)})")
            each = " in each group" * (size > 1)
            phrases += [_flip_phrase(flip, first) + each for flip in _generators(exchange.flips)]
        return phrases + [_flip_phrase(flip, list(names)) for flip in _generators(self.joint)]


def span(generators: list[Array], size: int) -> Array:
    """Every product of independent flips; row ``2**k`` is generator ``k``."""
    flips = np.zeros((1, size), np.int8)
    for generator in generators:
        flips = np.vstack([flips, flips ^ generator])
    return flips


def _generators(flips: Array) -> Array:
    return flips[2 ** np.arange(len(flips).bit_length() - 1)]


def _flip_phrase(codes: Array, names: list[str]) -> str:
    kinds = {REFLECT: "a reflection", SHIFT: "a half-period shift"}
    return " with ".join(
        f"{kind} of {_listed([names[i] for i in np.flatnonzero(codes & bit)])}"
        for bit, kind in kinds.items()
        if (codes & bit).any()
    )


def _listed(names: list[str]) -> str:
    return ", ".join(names if len(names) < 7 else [*names[:5], f"and {len(names) - 5} more"])
