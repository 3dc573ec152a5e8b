"""PyTensor graphs as NumPy functions of rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from threading import Lock
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace, rewrite_graph, vectorize_graph

from nismo.core.arrays import Array

# Parameters and observations, up to which a call's fixed cost outweighs its arithmetic. Past it
# a batch gains nothing, and its arrays no longer fit the cache.
MOST_BATCHED = 1_000
ROWS = 1_024  # at a time, where speed does not matter
_STORAGE = Lock()  # a compiled function keeps its inputs and outputs in itself


@dataclass(frozen=True, eq=False)
class Vector:
    """Variables laid end to end."""

    variables: Sequence[Any]
    shapes: Sequence[tuple[int, ...]]

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    @property
    def slices(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]

    def bound(self, graphs: Sequence[Any], batched: bool) -> tuple[Any, Any]:
        """A new input, which is one row or many, and the graphs as functions of it."""
        x = pt.dmatrix() if batched else pt.dvector()
        lead = (x.shape[0],) if batched else ()
        parts = {
            variable: pt.specify_shape(
                x[..., place].reshape((*lead, *shape)), (*[None] * batched, *shape)
            ).astype(variable.dtype)
            for variable, shape, place in zip(self.variables, self.shapes, self.slices, strict=True)
        }
        if batched:
            return x, vectorize_graph(list(graphs), parts)
        return x, graph_replace(list(graphs), parts, strict=False)


def rowwise(graphs: Sequence[Any], inputs: Vector) -> Callable[[Array], Array]:
    """The graphs' values laid end to end, for a function that is called too seldom to compile."""
    x, outputs = inputs.bound(graphs, batched=True)
    function = pm.compile([x], outputs, mode="FAST_COMPILE", on_unused_input="ignore")

    def values(rows: Array) -> Array:
        with np.errstate(all="ignore"):
            parts = zip(graphs, function(rows), strict=True)
        full = (np.broadcast_to(v, (len(rows), *v.shape[v.ndim - g.ndim :])) for g, v in parts)
        return np.hstack([part.reshape(len(rows), -1) for part in full], dtype=float)

    return lambda rows: np.vstack([values(rows[k : k + ROWS]) for k in range(0, len(rows), ROWS)])


class Density:
    """A log density, compiled when it is first called, for a batch if that is faster."""

    def __init__(self, graph: Any, inputs: Vector, n_values: int) -> None:
        self.graph, self.inputs, self.batched = graph, inputs, bool(n_values <= MOST_BATCHED)

    def output(self, density: Any) -> Any:
        return density

    @cached_property
    def function(self) -> Any:
        # Otherwise one row with a bad parameter would make a whole batch -inf.
        rewrites = "local_check_parameter_to_ninf_switch", "canonicalize", "stabilize"
        graph = self.output(rewrite_graph(self.graph, include=rewrites))
        if self.batched:
            try:
                return self._compiled(graph)
            except Exception:  # PyTensor cannot batch every graph, and fails in many ways
                self.batched = False
        return self._compiled(graph)

    def _compiled(self, graph: Any) -> Any:
        x, (output,) = self.inputs.bound([graph], self.batched)
        if self.batched and output.ndim == graph.ndim:  # it does not depend on the parameters
            output = pt.broadcast_to(output, (x.shape[0], *output.shape))
        return pm.compile([x], output, on_unused_input="ignore", trust_input=True)

    def evaluated(self, rows: Array) -> Array:
        function, rows = self.function, np.ascontiguousarray(rows, float)
        with _STORAGE, np.errstate(all="ignore"):
            return np.array(function(rows) if self.batched else [function(row) for row in rows])

    def __call__(self, rows: Array) -> Array:
        """As in PyMC's samplers, a NaN is zero density."""
        values = self.evaluated(rows)
        return np.where(values < np.inf, values, -np.inf)


class Gradient(Density):
    def output(self, density: Any) -> Any:
        parts = pt.grad(density, list(self.inputs.variables), disconnected_inputs="ignore")
        return pt.concatenate([part.ravel() for part in parts])

    def __call__(self, rows: Array) -> Array:
        return self.evaluated(rows)
