"""The extra values that a likelihood may return beside its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.candidates import blank
from nismo.core.errors import ModelError


def split(output: Any, vectorized: bool) -> tuple[Any, Any]:
    """Separate the log likelihoods from any blobs."""
    if vectorized:
        if isinstance(output, tuple) and len(output) > 1 and np.ndim(output[0]) > 0:
            return output[0], output[1] if len(output) == 2 else np.column_stack(output[1:])
        return output, None
    rich = [row[1:] if isinstance(row, tuple) else () for row in output]
    values = [row[0] if isinstance(row, tuple) else row for row in output]
    extras: list[Any] = [row[0] if len(row) == 1 else row for row in rich if row]
    if not extras:
        return values, None
    # A bare value, such as an early `return -np.inf`, stands for a point with no blobs.
    present = np.array([bool(row) for row in rich])
    if isinstance(extras[0], Mapping):
        stacked = blob_array({k: [e.get(k) for e in extras] for k in extras[0]}, len(extras))
    else:
        stacked = blob_array(extras, len(extras))
    blobs = blank(stacked, len(output))
    blobs[present] = stacked
    return values, blobs


def blob_array(extra: Any, n: int) -> Array:
    """Blobs as floats, one a row; a dict becomes a structured array."""
    if isinstance(extra, Mapping):
        columns = {str(key): blob_array(value, n) for key, value in extra.items()}
        array = np.zeros(n, [(key, float, value.shape[1:]) for key, value in columns.items()])
        for key, value in columns.items():
            array[key] = value
        return array
    if not (isinstance(extra, np.ndarray) and extra.dtype.names and not extra.dtype.hasobject):
        extra = validate.floats("The likelihood's extra values", extra)
    if extra.shape[:1] != (n,):
        raise ModelError(
            f"The likelihood's extra values have shape {extra.shape}; they need one row for "
            f"each of the {n} points."
        )
    return extra
