"""What is done with a gradient, as models: a pool gives them workers, a budget and a checkpoint."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nismo.core.arrays import Array
from nismo.core.candidates import ATOM, Candidates, log_ratio
from nismo.gradients.conditional import Conditional, Recipe, Streams
from nismo.gradients.interface import Coordinates
from nismo.gradients.unbounded import Unbounded
from nismo.model.callable import CallableModel, no_prior

SCALAR_BATCH = 64  # rows, which share the fixed cost of a step; a kill loses no more
MOST_VALUES, FEWEST_ROWS = 2**19, 16  # in a batch


class Derived(CallableModel):
    """A density with no bounds that is worked out from the user's model. A row is one call."""

    def __init__(self, model: CallableModel, names: Sequence[str], width: int = 1) -> None:
        most = model.batch_size if model.vectorized else SCALAR_BATCH
        # JAX pads a batch to a multiple of the fewest.
        size = min(max(MOST_VALUES // (width * model.ndim * FEWEST_ROWS), 1) * FEWEST_ROWS, most)
        super().__init__(None, names, no_prior, no_prior, batch_size=size)
        self.model = model

    def values(self, rows: Array) -> tuple[Array, Array | None]:
        """The log density and the blobs."""
        raise NotImplementedError

    def _evaluate(self, theta: Array, log_q0: Array) -> Candidates:
        n, zeros = len(theta), np.zeros(len(theta))
        with np.errstate(all="ignore"):
            values, blobs = self.values(theta) if n else (zeros, None)
        values = np.where(log_q0 < ATOM, values, -np.inf)
        densities = values, zeros, log_q0, log_ratio(values, zeros, log_q0)
        counts = np.ones(n, np.int32), np.zeros(n, np.int32)
        return Candidates(theta, *densities, np.full(n, np.nan), *counts, blobs)


class Slopes(Derived):
    """The density of the unbounded coordinates, with its gradient for blobs."""

    def __init__(self, coordinates: Coordinates, model: CallableModel) -> None:
        super().__init__(model, model.parameter_names)
        self.coordinates = coordinates

    def values(self, rows: Array) -> tuple[Array, Array]:
        found = self.coordinates.evaluate(self.model, rows)
        return found.log_psi, self.coordinates.gradient(self.model, rows)


class Seeded(Derived):
    def __init__(self, recipe: Recipe, seed: int, model: CallableModel) -> None:
        self.hubs, self.seed = recipe.structure.hubs, seed
        super().__init__(model, self.names(model.parameter_names), 1 + recipe.structure.bandwidth)
        self.conditional, self.cost = Conditional(recipe, model), recipe.cost()

    def names(self, every: tuple[str, ...]) -> Sequence[str]:
        return [every[hub] for hub in self.hubs]

    def streams(self, rows: Array) -> Streams:
        """Random numbers that depend on the row alone."""
        words = np.ascontiguousarray(rows[:, :4]).view(np.uint32).tolist()
        return [np.random.default_rng([self.seed, *row]) for row in words]


class Trial(Seeded):
    """At posterior draws: the log weights of a path back from each, and of two new draws."""

    PATHS = 3

    def names(self, every: tuple[str, ...]) -> Sequence[str]:
        return every

    def values(self, rows: Array) -> tuple[Array, Array]:
        law, streams = self.conditional.law(rows[:, self.hubs]), self.streams(rows)
        forward = [self.conditional.draw(law, streams).log_psi for _ in range(2)]
        backward = self.conditional.weigh(law, rows, streams)
        return np.zeros(len(rows)), np.column_stack([backward, *forward])


class Moves(Trial):
    """Posterior draws after some dynamics."""

    def values(self, rows: Array) -> tuple[Array, Array]:
        law = self.conditional.law(rows[:, self.hubs])
        return np.zeros(len(rows)), self.conditional.moved(law, rows, self.streams(rows))


class Smooth(Seeded):
    """The hubs' marginal density, with the same random numbers at every point.

    It is off by as much as one weight is, but it can be climbed and fitted.
    """

    def values(self, rows: Array) -> tuple[Array, None]:
        streams = self.streams(np.zeros((len(rows), 1)))
        return self.conditional.draw(self.conditional.law(rows), streams).log_psi, None


class Central(Seeded):
    """The same at the middle of each law, where a hard edge may cut those random numbers off."""

    def values(self, rows: Array) -> tuple[Array, None]:
        streams: Any = [_Medians()] * len(rows)
        return self.conditional.draw(self.conditional.law(rows), streams).log_psi, None


class _Medians:
    def random(self, size: int) -> Array:
        return np.full(size, 0.5)

    def standard_normal(self, size: int) -> Array:
        return np.zeros(size)


class Exact(Seeded):
    """An unbiased estimate of the hubs' marginal density, with the whole point for blobs.

    With no hubs it estimates the evidence, and its one axis only seeds the random numbers.
    """

    def names(self, every: tuple[str, ...]) -> Sequence[str]:
        return super().names(every) or ["seed"]

    def values(self, rows: Array) -> tuple[Array, Array]:
        law = self.conditional.law(rows[:, : len(self.hubs)])
        found = self.conditional.draw(law, self.streams(rows))
        return np.where(np.isnan(found.height), np.nan, found.log_psi), found.table()

    def whole(self, rows: Candidates) -> Candidates:
        """Evaluated hubs as the user's model's points, with the same Psi."""
        if rows.blobs is None:
            return self.model.evaluate(np.empty((0, self.model.ndim)), np.empty(0))
        found, real = Candidates.from_table(rows.blobs), rows.log_psi > -np.inf
        log_q0 = np.where(real, found.height - np.where(real, rows.log_psi, 0), 0)
        return replace(found, log_q0=log_q0, log_psi=rows.log_psi, n_calls=rows.n_calls * self.cost)

    def refuse_nan(self, found: Candidates) -> None:
        self.model.refuse_nan(self.whole(found))


class Slice(Derived):
    """The hubs, and one coordinate for each kind of the other axes, which scales a pattern.

    It has each symmetry of the model that treats all groups alike.
    """

    def __init__(
        self,
        coordinates: Unbounded,
        kinds: Array,
        pattern: Array,
        names: Sequence[str],
        model: CallableModel,
    ) -> None:
        super().__init__(model, names)
        self.coordinates, self.kinds, self.pattern = coordinates, kinds, pattern

    def values(self, rows: Array) -> tuple[Array, None]:
        y = rows[:, self.kinds] * self.pattern
        return self.coordinates.evaluate(self.model, y).log_psi, None
