"""The scope in which the user's functions are run."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

import jax
import numpy as np
from jax._src import dtypes

_LOCK = RLock()


@contextmanager
def float64() -> Iterator[None]:
    """``jax.enable_x64``, for code that may also run in float32, before or after.

    JAX 0.10 remembers the converted form of a NumPy array by its identity, whatever the precision.
    Data that a jitted float32 function had read would reach us rounded, or fail to compile, and
    data that we had read would break the user's next float32 call. So within this scope JAX is
    shown views of the arrays. There is no public way to do that.
    """
    views: dict[int, tuple[Any, Any]] = {}

    def convert_view(value: Any) -> Any:
        if type(value) is np.ndarray and jax.enable_x64.value:
            value = views.setdefault(id(value), (value, value.view()))[1]
        return convert(value)

    with _LOCK, jax.enable_x64(True):
        convert: Any = getattr(dtypes, "canonicalize_value", None)
        vars(dtypes)["canonicalize_value"] = convert_view
        try:
            yield
        finally:
            vars(dtypes)["canonicalize_value"] = convert
