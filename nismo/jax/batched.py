"""A JAX function of one point as a NumPy function of many."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import cloudpickle
import jax
import numpy as np

from nismo.core.arrays import Array
from nismo.jax.tracing import Traced, trace

SMALL, LARGE = 16, 256  # the only batch sizes that are compiled


class Batched:
    """``function`` jitted and vmapped in float64, for any number of rows."""

    def __init__(self, name: str, function: Callable[[Any], Any], dim: int, source: Any) -> None:
        self.name, self.function, self.dim, self.source = name, function, dim, source

    @cached_property
    def traced(self) -> Traced:
        return trace(self.name, self.function, np.zeros(self.dim), self.source)

    def __call__(self, rows: Array) -> Array:
        n = len(rows)
        size = LARGE if n > LARGE // 2 else SMALL
        # Padding repeats a row, so the function sees no point that it was not asked about.
        padded = np.pad(np.asarray(rows, float), ((0, -n % size), (0, 0)), mode="edge")
        with jax.enable_x64(True):
            parts = [_map(self.traced, part) for part in padded.reshape(-1, size, self.dim)]
            return np.concatenate([np.asarray(part) for part in parts])[:n]

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (cloudpickle.dumps((self.name, self.function, self.dim, self.source)),)


def _restore(payload: bytes) -> Batched:
    # Outside this scope, unpickling would round the model's JAX arrays to float32.
    with jax.enable_x64(True):
        return Batched(*cloudpickle.loads(payload))


@jax.jit
def _map(function: Traced, rows: Any) -> Any:
    return jax.vmap(function)(rows)
