"""Check draws once, and put them in one form."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.model.draws.containers import as_record, read_array
from nismo.model.draws.sources import reader_for
from nismo.model.draws.table import Names, Table, select


@dataclass(frozen=True, eq=False)
class Draws:
    """Finite rows in the order in which they were made, one chain after another."""

    points: Array
    weights: Array
    names: tuple[str, ...]
    log_scale: float = 0.0  # what the logs of the source's weights have been lowered by
    stats: Mapping[str, Array] = field(default_factory=dict)  # a ``Table``'s, and ``chain``

    def __getitem__(self, rows: Array) -> "Draws":
        stats = {key: value[rows] for key, value in self.stats.items()}
        return replace(self, points=self.points[rows], weights=self.weights[rows], stats=stats)


def read_draws(
    source: Any, names: Sequence[str] | None, weights: Any = None, weighted: bool = True
) -> Draws:
    """The columns of ``source`` for the parameters ``names``, or all of them if that is None.

    ``weights`` take the place of any that the source has, which count only if it is ``weighted``.
    """
    wanted = None if names is None else _as_names(names)
    if _is_chains(source):
        table = _joined(source, wanted, weighted)
    else:
        table = reader_for(source)(source, wanted)
        table = table if weighted else replace(table, weights=None, log_scale=0.0)
    points, found = _parameters(table, wanted)
    shape, flat = points.shape[:-1], points.reshape(-1, len(found))
    log_scale = table.log_scale if weights is None else 0.0
    weights = _weights(table.weights if weights is None else weights, shape)
    if not np.isfinite(flat).all():
        row, column = np.argwhere(~np.isfinite(flat))[0]
        raise InputError(
            f"Draw {row} has {found[column]} = {flat[row, column]}. Draws must be finite; "
            "drop such rows."
        )
    chain = _chain_labels(points, table.chain)
    stats = {
        key: np.ravel(value)
        for key, value in {**table.stats, "chain": chain}.items()
        if np.size(value) == len(flat) and np.asarray(value).dtype.kind in "biuf"
    }
    draws = Draws(flat, weights / weights.max(), found, log_scale + np.log(weights.max()), stats)
    return draws[np.arange(len(flat)) if chain is None else np.argsort(chain, kind="stable")]


def _is_chains(source: Any) -> bool:
    """A list with one chain an item, which NumPy would refuse or strip of its names."""
    if not isinstance(source, list | tuple) or not source or as_record(source[0]):
        return False
    if reader_for(source[0]) is not read_array:
        return True
    shapes = {getattr(item, "shape", ()) for item in source}
    return len(shapes) > 1 and all(len(shape) == 2 for shape in shapes)


def _joined(chains: Sequence[Any], names: Names, weighted: bool) -> Table:
    first = read_draws(chains[0], names, None, weighted)
    parts = [first, *(read_draws(chain, first.names, None, weighted) for chain in chains[1:])]
    points = np.concatenate([part.points for part in parts])
    highest = max(part.log_scale for part in parts)
    weights = np.concatenate([part.weights * np.exp(part.log_scale - highest) for part in parts])
    shared = set.intersection(*(set(part.stats) for part in parts)) - {"chain"}
    stats = {key: np.concatenate([part.stats[key] for part in parts]) for key in shared}
    within = [np.unique(p.stats.get("chain", 0 * p.weights), return_inverse=True)[1] for p in parts]
    chain = np.concatenate([labels + k * len(points) for k, labels in enumerate(within)])
    return Table(list(zip(first.names, points.T, strict=True)), weights, chain, stats=stats)


def _as_names(names: Any) -> tuple[str, ...]:
    given = [names] if isinstance(names, str) or not np.iterable(names) else list(names)
    return validate.names(given, validate.integer("The number of parameter names", len(given)))


def _parameters(table: Table, names: Names) -> tuple[Array, tuple[str, ...]]:
    """An array with the parameters along its last axis, and their names."""
    if isinstance(table.data, list):
        names = names or tuple(name for name, _ in table.data)
        validate.integer("The number of numeric columns", len(names), high=validate.MAX_NDIM)
        return select(table.data, names), names
    ndim = table.data.shape[-1]
    if names is not None and ndim != len(names):
        raise InputError(
            f"The draws have {ndim} columns, but there are {len(names)} parameters. "
            "Give one row a draw and one column a parameter."
        )
    validate.integer("The number of columns", ndim, high=validate.MAX_NDIM)
    return table.data, validate.names(names, ndim)


def _weights(given: Any, shape: tuple[int, ...]) -> Array:
    weights = np.ones(shape) if given is None else validate.floats("weights", given)
    if weights.shape not in (shape, (math.prod(shape),)):
        raise InputError(f"weights must have shape {shape}, not {weights.shape}.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise InputError(
            "There must be draws, with weights that are finite, non-negative and not all zero. "
            "If these are log weights, pass np.exp(weights - weights.max())."
        )
    return weights.ravel()


def _chain_labels(points: Array, chain: Any) -> Array | None:
    """The chain of each flattened row, if anything says."""
    shape = points.shape[:-1]
    if chain is None or np.shape(chain) not in (shape, shape[-1:], (shape[0], 1)):
        if len(shape) == 1:
            return None
        chain = np.indices(shape)[1 - _step_axis(points)]
    return np.broadcast_to(chain, shape).ravel()


def _step_axis(points: Array) -> int:
    """emcee puts steps before chains, and most others after. Steps are the shorter moves."""
    if min(points.shape[:2]) > 1:
        moves = [np.abs(np.diff(points, axis=axis)).mean(axis=(0, 1)) for axis in (0, 1)]
        for axis in (0, 1):
            if np.mean(moves[axis] < 0.8 * moves[1 - axis]) > 0.5:
                return axis
    return int(points.shape[1] >= points.shape[0])
