"""What a reader returns, and how named columns are matched to parameters."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.errors import InputError

Names = tuple[str, ...] | None
Columns = list[tuple[str, Any]]
ELEMENT = re.compile(r"(.+)\[(\d+(?:, ?\d+)*)\]")


@dataclass(frozen=True, eq=False)
class Table:
    """Draws as a source holds them, along one axis or along two (chains and steps).

    Attributes
    ----------
    data
        Named columns, or an array whose last axis holds unnamed parameters.
    weights
        The source's own weights, if it has any.
    chain
        The chain of each draw, in a shape that broadcasts to the draws, if the source says.
    """

    data: Columns | Array
    weights: Any = None
    chain: Any = None


def element_names(stem: str, labels: Iterable[Iterable[Any]]) -> list[str]:
    """``stem[i,j]`` for each element in C order, given each axis's labels; ``stem`` if none."""
    return [f"{stem}[{','.join(map(str, key))}]" if key else stem for key in product(*labels)]


def split_name(name: str) -> tuple[str, tuple[int, ...]]:
    """The stem and the indices of ``theta[1,2]``; a scalar's name has no indices."""
    match = ELEMENT.fullmatch(name)
    return (match[1], tuple(map(int, match[2].split(",")))) if match else (name, ())


def select(columns: Columns, names: Sequence[str]) -> Array:
    """The named columns, stacked along a last axis."""
    keys = [split_name(name) for name, _ in columns]
    wanted = _renumber([split_name(name) for name in names], set(keys))
    counts, by_key = Counter(keys), dict(zip(keys, (v for _, v in columns), strict=True))
    if missing := [name for name, key in zip(names, wanted, strict=True) if not counts[key]]:
        raise InputError(
            f"The draws have no column for {_some(missing)}; they have "
            f"{_some([name for name, _ in columns])}. Give the parameters the columns' names, or "
            "pass a plain array with its columns in the model's order."
        )
    if twice := [name for name, key in zip(names, wanted, strict=True) if counts[key] > 1]:
        raise InputError(f"The draws have more than one column for {_some(twice)}.")
    values = [
        validate.floats(f"The draws of {name!r}", by_key[key])
        for name, key in zip(names, wanted, strict=True)
    ]
    for name, column in zip(names, values, strict=True):
        if column.shape != values[0].shape or column.ndim not in (1, 2):
            raise InputError(
                f"The draws of {name!r} have shape {column.shape}. Every parameter needs the "
                f"same shape, (n,) or (chains, n); {names[0]!r} has {values[0].shape}."
            )
    return np.stack(values, axis=-1)


def _renumber(
    wanted: list[tuple[str, tuple[int, ...]]], present: set[tuple[str, tuple[int, ...]]]
) -> list[tuple[str, tuple[int, ...]]]:
    """Stan counts from one and Python from zero: shift a vector when only that fits all of it."""
    shifts = {}
    for stem in {stem for stem, index in wanted if index}:
        ours, theirs = ({i for s, i in keys if s == stem} for keys in (wanted, present))
        for shift in (-1, 1):
            if {tuple(i + shift for i in index) for index in ours} == theirs:
                shifts[stem] = shift
    return [(stem, tuple(i + shifts.get(stem, 0) for i in index)) for stem, index in wanted]


def _some(names: Sequence[str], most: int = 20) -> str:
    shown = ", ".join(map(repr, names[:most])) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
