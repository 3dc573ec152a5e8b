"""Check draws once, and put them in one form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nismo import validate
from nismo.arrays import Array
from nismo.errors import InputError


@dataclass(frozen=True, eq=False)
class Draws:
    """Finite rows in the order in which they were made, one chain after another."""

    points: Array
    weights: Array
    names: tuple[str, ...]


def read_draws(source: Any, names: Sequence[str] | None, weights: Any = None) -> Draws:
    """The columns of ``source`` for the parameters ``names``, or all of them if that is None."""
    points = validate.floats("draws", source)
    if points.ndim == 1:
        points = points[:, None]
    if points.ndim != 2:
        raise InputError(f"draws must have shape (n, ndim), not {points.shape}.")
    if names is not None and not isinstance(names, str) and points.shape[1] != len(names):
        raise InputError(
            f"The draws have {points.shape[1]} columns, but there are {len(names)} parameters. "
            "Give one row a draw and one column a parameter."
        )
    validate.integer("The number of columns", points.shape[1], high=validate.MAX_NDIM)
    names = validate.names(names, points.shape[1])
    if not np.isfinite(points).all():
        row, column = np.argwhere(~np.isfinite(points))[0]
        raise InputError(
            f"Draw {row} has {names[column]} = {points[row, column]}. Draws must be finite; "
            "drop such rows."
        )
    weights = np.ones(len(points)) if weights is None else validate.floats("weights", weights)
    if weights.shape != (len(points),):
        raise InputError(f"weights must have shape ({len(points)},), not {weights.shape}.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise InputError(
            "There must be draws, with weights that are finite, non-negative and not all zero. "
            "If these are log weights, pass np.exp(weights - weights.max())."
        )
    return Draws(points, weights / weights.max(), names)
