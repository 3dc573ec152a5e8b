"""Tell a term that only rules values out, as a prior does, from one of the likelihood."""

from collections.abc import Callable

import numpy as np

from nismo.core.arrays import Array

TESTED, SCATTERED, FARTHEST = 64, 400, 1e4
MOST_VALUES = 2_000_000
RULED_OUT = -500.0  # people write a large number for minus infinity


def are_cuts(terms: Callable[[Array], Array], points: Array) -> Array:
    """Whether each term is zero at the posterior's points, and far from them zero or nothing.

    A censored observation or a soft penalty may round to zero at every draw, but falls by degrees.
    """
    near = points[:: -(-len(points) // TESTED)]
    if not (zero := np.asarray(~terms(near).any(axis=0))).any():
        return zero
    size = min(SCATTERED, MOST_VALUES // points.shape[1])
    steps = np.random.default_rng(0).normal(size=(size, points.shape[1])) * near.std(axis=0)
    far = terms(near[0] + np.geomspace(1, FARTHEST, size)[:, None] * steps)
    return zero & ~((far > RULED_OUT) & (far != 0)).any(axis=0)
