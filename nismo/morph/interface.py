"""What the sampler needs of q0, and the checked calls to it."""

from typing import Protocol

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.errors import ModelError


class Proposal(Protocol):
    """A normalised density that is positive wherever the posterior is."""

    @property
    def ndim(self) -> int: ...

    def sample(self, n: int, rng: np.random.Generator, /) -> Array: ...

    def log_prob(self, theta: Array, /) -> Array: ...


def sample(q0: Proposal, n: int, rng: np.random.Generator) -> Array:
    points = validate.floats("The output of q0.sample", q0.sample(n, rng)).copy()
    if points.shape != (n, q0.ndim) or not np.isfinite(points).all():
        raise ModelError(
            f"q0.sample({n}, rng) must return finite values of shape {(n, q0.ndim)}; it returned "
            f"shape {points.shape} with {np.count_nonzero(~np.isfinite(points))} non-finite values."
        )
    return points


def log_prob(q0: Proposal, points: Array, own_draws: bool = False) -> Array:
    values = np.array(q0.log_prob(points.copy()), dtype=float)
    if values.shape != (len(points),):
        raise ModelError(
            f"q0.log_prob must return one value a row; for {len(points)} rows it returned shape "
            f"{values.shape}."
        )
    good = np.isfinite(values) if own_draws else values < np.inf
    if not good.all():
        bad = np.flatnonzero(~good)[0]
        raise ModelError(
            f"q0.log_prob returned {values[bad]} at {points[bad]}. It must be finite at q0's own "
            "draws, and finite or -inf elsewhere."
        )
    return values
