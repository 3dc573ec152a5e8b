"""Readers for general containers: arrays, frames and dicts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.model.draws.names import element_names, loosely, split_name, tidied
from nismo.model.draws.table import Columns, Names, Table

WEIGHTS = ("weight", "weights")
LOG_WEIGHTS = ("log_weight", "log_weights")
CHAINS = ("chain", "chain__")
STAN_STATS = {"lp__": "log_posterior", "divergent__": "divergent"}
BOOKKEEPING = (
    *(*WEIGHTS, *LOG_WEIGHTS, *CHAINS, "draw", "iteration", "index"),
    *("lp", "log_likelihood", "log_prior", "logl", "logl_birth", "nlive"),
    *("minuslogpost", "minuslogprior"),
)
ROW_NUMBERS = re.compile(r"unnamed:_\d+|")  # pandas's and R's names for a saved index
GROUPS = re.compile(
    r"(warmup_|unconstrained_).+|(sample_stats|log_|prior|posterior_|predictions).*"
)
NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?\s*")


def read_array(source: Any, names: Names) -> Table:
    points = validate.floats("draws", source)
    if points.ndim not in (1, 2, 3):
        raise InputError(
            f"draws must have shape (n, ndim) or (chains, n, ndim), not {points.shape}."
        )
    return Table(points[:, None] if points.ndim == 1 else points)


def read_structured(source: Any, names: Names) -> Table:
    return read_mapping({name: source[name] for name in source.dtype.names}, names)


def read_frame(source: Any, names: Names) -> Table:
    """A frame from pandas, Polars, Arrow or Astropy; one with numbered columns is unnamed."""
    keys = list(getattr(source, "column_names", None) or source.columns)
    pandas = hasattr(source, "iloc")  # whose names may repeat
    values = [source.iloc[:, i] if pandas else source[key] for i, key in enumerate(keys)]
    if len(keys) > 1 and str(keys[0]).strip() == "#":
        # The comment mark was taken for a name, so each name stands one column to the right.
        if not np.isnan(validate.floats(f"The column {keys[-1]!r}", values[-1])).all():
            keys[0] = "index"
        else:
            keys, values = keys[1:], values[:-1]
    columns = [
        (name, v) for key, v in zip(keys, values, strict=True) if (name := _name(key)) is not None
    ]
    numbered = {int(name): value for name, value in columns if name.strip().isdecimal()}
    table = from_columns(columns, names)
    if numbered and not set(map(loosely, names or ())) & {loosely(name) for name, _ in columns}:
        points = validate.floats("draws", [numbered[number] for number in sorted(numbered)])
        return replace(table, data=points.T)
    return table


def _name(key: Any) -> str | None:
    """ArviZ's keys are like ("posterior", "theta[0]", "Choate"); None for its other groups."""
    if not isinstance(key, tuple):
        return str(key)
    if key[0] == "posterior":
        return str(key[1])
    return None if GROUPS.fullmatch(str(key[0])) else str(key[0])


def read_mapping(source: Mapping[Any, Any], names: Names) -> Table:
    """One array a variable: the draws' one or two axes, then the variable's own."""
    arrays = {str(key): array for key in source if (array := _as_array(source[key])).ndim}
    n_axes = _draw_axes(arrays, names)
    columns: Columns = []
    vectors = {loosely(split_name(name)[0]) for name in names or ()} - set(
        map(loosely, names or ())
    )
    for key, array in arrays.items():
        if names is None or loosely(key) in vectors:
            columns += elements(key, array, n_axes, map(range, array.shape[n_axes:]))
        else:
            columns.append((key, array))
    return from_columns(columns, names)


def read_records(source: Sequence[Any], names: Names) -> Table:
    """A list with one draw an item, each of which names its values."""
    rows = [as_record(row) or {} for row in source]
    return read_mapping({key: [row.get(key, np.nan) for row in rows] for key in rows[0]}, names)


def as_record(item: Any) -> Mapping[Any, Any] | None:
    """One draw as a dict, if it is a named tuple, a labelled row, or a dict with numbers in it."""
    if isinstance(item, np.void) and item.dtype.names:
        return dict(zip(item.dtype.names, item.item(), strict=True))
    if hasattr(item, "_asdict"):
        item = item._asdict()
    elif hasattr(item, "iloc") and item.ndim == 1 and all(isinstance(k, str) for k in item.index):
        item = item.to_dict()
    if isinstance(item, Mapping) and any(isinstance(value, Real) for value in item.values()):
        return item
    return None


def elements(stem: str, array: Array, n_axes: int, labels: Any) -> Columns:
    """One column for each element of a variable, whose own axes follow the first ``n_axes``."""
    names = element_names(stem, labels)
    flat = array.reshape(*array.shape[:n_axes], len(names))
    return [(name, flat[..., i]) for i, name in enumerate(names)]


def from_columns(columns: Columns, names: Names) -> Table:
    """Pick out the weights and chain labels, unless a parameter has their name."""
    present, wanted = {tidied(key) for key, _ in columns}, set(map(tidied, names or ()))
    others = set(map(loosely, wanted - present))  # parameters that are written otherwise here
    spare = {
        _plain(key): value
        for key, value in columns
        if tidied(key) not in wanted and loosely(key) not in others
    }
    weights, log_scale = next((spare[key] for key in WEIGHTS if key in spare), None), 0.0
    log_weights = next((spare[key] for key in LOG_WEIGHTS if key in spare), None)
    if weights is None and log_weights is not None:
        log_weights = validate.floats("The log weights", log_weights)
        weights = np.exp(log_weights - (log_scale := log_weights.max(initial=-1e308)))
    if names is None:
        columns = [(tidied(key), value) for key, value in columns if _is_parameter(key, value)]
    chain = next((spare[key] for key in CHAINS if key in spare), None)
    stats = {ours: spare[theirs] for theirs, ours in STAN_STATS.items() if theirs in spare}
    return Table(columns, weights, chain, log_scale, stats)


def _plain(key: str) -> str:
    """R's posterior package puts a dot before the names of its own columns."""
    return loosely(key).removeprefix(".")


def _is_parameter(key: str, value: Any) -> bool:
    if (key := _plain(key)) in BOOKKEEPING or key.endswith("__") or ROW_NUMBERS.fullmatch(key):
        return False
    array = np.asarray(value)
    if array.dtype.kind in "OUT":  # numbers may have been read as text
        first = array.ravel()[:21]
        return 2 * sum(bool(NUMBER.fullmatch(str(item))) for item in first) > len(first)
    return array.dtype.kind in "fiu"


def _as_array(value: Any) -> Array:
    try:
        return np.asanyarray(value)
    except ValueError:  # ragged; an error only if a parameter needs it
        return np.array(value, object)


def _draw_axes(arrays: Mapping[str, Array], names: Names) -> int:
    """Whether the draws lie along one axis or two."""
    for name in names or ():
        stem, index = (name, ()) if name in arrays else split_name(name)
        if stem in arrays:
            return int(np.clip(arrays[stem].ndim - len(index), 1, 2))
    leading = {array.shape[:2] for key, array in arrays.items() if _is_parameter(key, array)}
    if names is not None or len(leading) != 1 or len(shape := leading.pop()) == 1 or shape[1] == 1:
        return 1
    if shape[0] < shape[1]:
        return 2
    raise InputError(
        f"Draws of shape {shape} could be {shape[1]} chains of a scalar or one chain of a vector. "
        "Give the parameter names: 'a' for a scalar, or 'a[0]', 'a[1]', ... for a vector."
    )
