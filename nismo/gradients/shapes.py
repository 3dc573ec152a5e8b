"""Densities of one axis each, from the slope of their log at a few nodes.

A spline of the slopes gives a log density that is linear in each of some cells. That is normalised
and drawn from exactly, so an error of the spline costs variance and never bias.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from nismo.core.arrays import Array, open_unit

CELLS = 48  # they leave a variance of about 7 / CELLS**4 for each axis
LEAST_REACH = 4.5  # deviations, past which the tails are exponential
LEAST_FALL = 0.5  # of the log density for each deviation, past the last node
BENDS = 0.1, 3.0  # the least and the most curvature there
STEEPEST = 200.0
CHUNK = 600  # axes, whose tables stay in the cache
SUMS = np.tri(CELLS + 2)  # a product with it is several times as fast as `cumsum`


@dataclass(frozen=True)
class Shapes:
    """All is in the deviations of a Gaussian that is near each density."""

    n_nodes: int

    @classmethod
    @cache
    def of(cls, n_nodes: int) -> "Shapes":
        return cls(n_nodes)

    @cached_property
    def nodes(self) -> Array:
        """Few are Gauss-Hermite's. More go further out, but mostly closer together."""
        if self.n_nodes <= 7:
            return special.roots_hermitenorm(self.n_nodes)[0]
        return _spaced(self.n_nodes, 2 + np.sqrt(self.n_nodes))

    def draw(self, slopes: Array, u: Array) -> tuple[Array, Array]:
        """A value for each uniform, and its log density. ``slopes`` has one row a node."""
        parts = [self._draw(*chunk) for chunk in _chunks(slopes, open_unit(u))]
        values, log_q = np.hstack(parts).reshape(2, *u.shape)
        return values, log_q

    def log_prob(self, slopes: Array, values: Array) -> Array:
        parts = [self._log_prob(*chunk) for chunk in _chunks(slopes, values)]
        return np.hstack(parts).reshape(values.shape)

    def _draw(self, slopes: Array, u: Array) -> Array:
        rates, masses = self._table(slopes)
        upper, each = SUMS @ masses, np.arange(len(u))
        cell = (upper[:-1] <= u * upper[-1]).sum(axis=0, dtype=np.int8)
        rate, mass = rates[cell, each], masses[cell, each]
        rest = open_unit((upper[cell, each] - u * upper[-1]) / mass)
        top, span = self._within(cell, rate)
        fall = np.log1p(-rest * span)
        return np.array([top + fall / rate, np.log(mass / upper[-1] * np.abs(rate) / span) + fall])

    def _log_prob(self, slopes: Array, values: Array) -> Array:
        rates, masses = self._table(slopes)
        cell, each = self._edges[1:-1].searchsorted(values), np.arange(len(values))
        top, span = self._within(cell, rate := rates[cell, each])
        share = masses[cell, each] / masses.sum(axis=0)
        return np.log(share * np.abs(rate) / span) + rate * (values - top)

    def _within(self, cell: Array, rate: Array) -> tuple[Array, Array]:
        """The cell's higher edge, and the share of an exponential from there that it holds."""
        width = np.diff(self._edges)[cell]
        return self._edges[cell + (rate > 0)], -np.expm1(-np.abs(rate) * width)

    def _table(self, slopes: Array) -> tuple[Array, Array]:
        """The slope and the mass of each cell, one a row; the first and last have no end."""
        rates = self._matrix @ slopes
        for side, outer, past in self._outer:
            # A spline runs wild past its nodes, so there it may only go on bending downwards.
            fall = np.maximum(side * slopes[(side - 1) // 2], LEAST_FALL)
            limits = (fall + bend * past for bend in BENDS)
            rates[outer] = side * np.clip(side * rates[outer], *limits)
        # The offset keeps a flat cell's mass from being zero over zero.
        np.clip(rates, -STEEPEST, STEEPEST, out=rates)
        rates += 1e-7
        heights = np.zeros((CELLS + 3, slopes.shape[1]))
        inner = np.matmul(self._rises, rates[1:-1], out=heights[1:-1])
        inner -= inner.max(axis=0)
        np.exp(inner, out=inner)
        return rates, (heights[1:] - heights[:-1]) / rates

    @cached_property
    def _rises(self) -> Array:
        """From the inner cells' slopes to the log density at their edges."""
        return np.tri(CELLS + 1, CELLS, -1) * np.diff(self._edges)[1:-1]

    @cached_property
    def _outer(self) -> list[tuple[int, slice, Array]]:
        """For each side: the sign of its slopes, its cells past the nodes, and how far past."""
        count = int(self._edges[1:].searchsorted(self.nodes[0] + 1e-9))
        ends = self._edges[1 : count + 1]
        past = self.nodes[0] - (ends + np.append(ends[0], ends[:-1]))[:, None] / 2
        return [(1, slice(count), past), (-1, slice(-count, None), past[::-1])]

    @cached_property
    def _edges(self) -> Array:
        return np.array([-np.inf, *_spaced(CELLS + 1, max(self.nodes[-1], LEAST_REACH)), np.inf])

    @cached_property
    def _matrix(self) -> Array:
        """From the slopes at the nodes to their mean in each cell."""
        from scipy.interpolate import make_interp_spline

        degree = self.n_nodes - 1 if self.n_nodes <= 7 else 5
        spline = make_interp_spline(self.nodes, np.eye(self.n_nodes), degree)
        edges = self._edges[1:-1]
        inner = np.diff(spline.antiderivative()(edges), axis=0) / np.diff(edges)[:, None]
        return np.vstack([spline(edges[0]), inner, spline(edges[-1])])


def _spaced(count: int, reach: float) -> Array:
    """Points from ``-reach`` to ``reach``, which are closest in the middle."""
    return 2.5 * np.sinh(np.linspace(-1, 1, count) * np.arcsinh(reach / 2.5))


def _chunks(slopes: Array, values: Array) -> list[tuple[Array, Array]]:
    slopes, values = slopes.reshape(len(slopes), -1), values.ravel()
    starts = range(0, len(values), CHUNK)
    return [(slopes[:, k : k + CHUNK], values[k : k + CHUNK]) for k in starts]
