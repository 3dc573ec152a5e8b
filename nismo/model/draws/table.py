"""What a reader returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.model.draws.names import places

Names = tuple[str, ...] | None
Columns = list[tuple[str, Any]]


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
    log_scale
        What the logs of the weights have been lowered by.
    stats
        The sampler's ``log_posterior`` and ``divergent`` for each draw, if the source has them.
    """

    data: Columns | Array
    weights: Any = None
    chain: Any = None
    log_scale: float = 0.0
    stats: Mapping[str, Any] = field(default_factory=dict)


def select(columns: Columns, names: Sequence[str]) -> Array:
    """The named columns, stacked along a last axis."""
    chosen = zip(names, places([name for name, _ in columns], names), strict=True)
    values = [validate.floats(f"The draws of {name!r}", columns[k][1]) for name, k in chosen]
    for name, column in zip(names, values, strict=True):
        if column.shape != values[0].shape or column.ndim not in (1, 2):
            raise InputError(
                f"The draws of {name!r} have shape {column.shape}. Every parameter needs the "
                f"same shape, (n,) or (chains, n); {names[0]!r} has {values[0].shape}."
            )
    return np.stack(values, axis=-1)
