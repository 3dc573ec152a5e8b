"""Checks on settings as they enter, and the package's size limits."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from nismo.core.arrays import Array
from nismo.core.errors import InputError

MAX_NDIM = 50_000
MAX_DENSE = 2_000  # axes of one Morph, whose memory grows as their square
MAX_LIVE = 1_000_000
MAX_WORKERS = 1_024
MAX_STORED_VALUES = 400_000_000  # float64 values in a run's record of candidates: 3.2 GB
MOST_DESCRIBED = 100  # parameters in a message

Seed = int | np.random.Generator | np.random.SeedSequence | None


def max_candidates(ndim: int) -> int:
    """The most candidates that one run stores."""
    return MAX_STORED_VALUES // (ndim + 10)


def integer(name: str, value: Any, low: int = 1, high: float = np.inf) -> int:
    """A whole number in ``[low, high]``; a float such as ``1e6`` counts."""
    whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if isinstance(value, bool) or not whole or int(value) < low:
        raise InputError(f"{name} must be an integer of at least {low}, not {value!r}.")
    if value > high:
        raise InputError(f"{name} is {int(value):,}, past the limit of {high:,}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def positive(name: str, value: Any, below: float = np.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < below:
        limit = f" below {below:g}" if np.isfinite(below) else ""
        raise InputError(f"{name} must be a finite positive number{limit}, not {value!r}.")
    return float(value)


def one_of(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"rng must be a non-negative integer, a NumPy Generator or None, not {rng!r}."
        ) from error


def floats(name: str, value: Any) -> Array:
    """An array of real numbers; masked entries become NaN."""
    try:
        if not np.iscomplexobj(value):
            if np.ma.isMaskedArray(value):
                value = np.ma.filled(value.astype(float), np.nan)
            return np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from error
    raise InputError(f"{name} must be real, not complex.")


def names(given: Iterable[str] | None, ndim: int) -> tuple[str, ...]:
    if given is None:
        return tuple(f"x{i}" for i in range(ndim))
    found = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
    if len(found) != ndim or not all(isinstance(name, str) for name in found):
        raise InputError(f"Give {ndim} parameter names as strings, one a column; got {found!r}.")
    if len(set(found)) != ndim:
        twice = sorted(name for name, count in Counter(found).items() if count > 1)
        raise InputError(f"Parameter names must differ, but {twice} appear more than once.")
    return tuple(map(str, found))


def axis(key: str | int, parameter_names: Sequence[str]) -> int:
    """The column of a parameter given by name or index."""
    if isinstance(key, str) and key in parameter_names:
        return parameter_names.index(key)
    if isinstance(key, Integral) and not isinstance(key, bool) and 0 <= key < len(parameter_names):
        return int(key)
    raise InputError(f"{key!r} is not a parameter; use an index or one of {parameter_names}.")


def support(
    bounds: Any, periodic: Iterable[str | int] | str | int | None, parameter_names: Sequence[str]
) -> tuple[Array, tuple[int, ...]]:
    """Bounds as an ``(ndim, 2)`` array, and the periodic columns."""
    ndim = len(parameter_names)
    if bounds is None:
        bounds = [(None, None)] * ndim
    box = floats("bounds", bounds).copy()
    if box.shape != (ndim, 2):
        raise InputError(f"bounds must have shape ({ndim}, 2), not {box.shape}.")
    box = np.where(np.equal(np.array(bounds, object), np.array(None)), [-np.inf, np.inf], box)
    for name, (low, high) in zip(parameter_names, box, strict=True):
        if not low < high:
            raise InputError(f"The bounds of {name!r} must have low < high, not ({low}, {high}).")
    if isinstance(periodic, str) or not isinstance(periodic, Iterable):
        periodic = () if periodic is None else (periodic,)
    columns = tuple(sorted({axis(key, parameter_names) for key in periodic}))
    for i in columns:
        if not np.isfinite(box[i]).all():
            raise InputError(
                f"{parameter_names[i]!r} is periodic, so give it finite bounds, one period apart."
            )
    box.setflags(write=False)
    return box, columns


def describe(point: Array, parameter_names: Sequence[str]) -> str:
    """A point as ``name=value`` pairs, for error messages."""
    pairs = [f"{n}={float(v)!r}" for n, v in zip(parameter_names, point, strict=True)]
    return ", ".join(pairs[:MOST_DESCRIBED]) + ", ..." * (len(pairs) > MOST_DESCRIBED)
