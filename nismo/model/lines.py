"""Integrate the prior along one axis, with the others held still.

The axis is cut at the point, at zero and at its ends, where priors have their spikes, kinks and
poles. Each piece is mapped so that distances from its ends are resolved on a log scale, and
the trapezoid rule is refined there. Past the last nodes the density is taken as a power law.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import special

from nismo.core.arrays import Array, log_sum_exp, normalise
from nismo.model.callable import CallableModel
from nismo.model.edges import varied

REACH = 80.0  # the log of the furthest and of the nearest distance, in the piece's own unit
RESOLVED = 1e6  # floats between an end and its nearest node, so that their distance is precise
FIRST_NODES, MOST_HALVINGS = 41, 7
TOLERANCE = 2e-4  # of a halving's change, which is far more than the error that it leaves
NEGLIGIBLE = 25.0  # nats below the largest node
DIED_AWAY = 10.0  # nats
LEAST_DECAY = 2e-5  # the power at which the mass must fall off towards an end
STRETCH = 3.0


@dataclass(frozen=True, eq=False)
class Line:
    """Nodes, with the log density and the log mass at each, both relative to the point's."""

    nodes: Array
    heights: Array
    log_masses: Array
    log_integral: float  # infinite if the mass does not fall off
    error: float

    def choose(self, n: int, rng: np.random.Generator) -> Array:
        """The indices of nodes, drawn by their mass."""
        return rng.choice(len(self.nodes), n, p=normalise(self.log_masses))

    @property
    def has_edge(self) -> bool:
        """Whether the density drops to zero from where it matters."""
        matters, zero = self.log_masses > self.log_masses.max() - 15, self.heights == -np.inf
        return bool((matters[1:] & zero[:-1]).any() or (matters[:-1] & zero[1:]).any())

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        masses = normalise(self.log_masses)
        return np.interp(rng.random(n), np.cumsum(masses) - masses / 2, self.nodes)


def along(
    model: CallableModel,
    point: Array,
    axis: int,
    width: float,
    ends: Array,
    reach: float,
    size: int,
) -> Line:
    level = model.log_prior(point[None])[0]

    def heights(values: Array) -> Array:
        return model.log_prior_far_out(varied(point, np.full(len(values), axis), values)) - level

    if np.isfinite(ends).all():
        nodes = ends[0] + np.ptp(ends) * np.sort(np.r_[1e-9, np.arange(0.5, size) / size, 1 - 1e-9])
        if not (flat := heights(nodes)).any():
            masses = np.log(np.gradient(nodes))
            return Line(nodes, flat, masses, float(np.log(np.ptp(ends))), 0.0)
    cuts = np.unique(np.clip([*ends, 0, point[axis]], *ends))
    pieces = [_piece(heights, low, high, width, reach, size) for low, high in pairwise(cuts)]
    total = float(log_sum_exp(np.array([min(piece.log_integral, 1e300) for piece in pieces])))
    error = sum(piece.error * np.exp(min(piece.log_integral - total, 0)) for piece in pieces)
    nodes, values, masses = np.hstack([[p.nodes, p.heights, p.log_masses] for p in pieces])
    return Line(nodes, values, masses, np.inf if total > 1e299 else total, float(error))


def _piece(
    heights: Callable[[Array], Array],
    low: float,
    high: float,
    width: float,
    reach: float,
    size: int,
) -> Line:
    finite = np.isfinite(high - low)
    unit = high - low if finite else width
    limits = -_reach(low, unit, width, reach), _reach(high, unit, width, reach)

    def at(t: Array) -> tuple[Array, Array, Array]:
        """The nodes, their heights, and the log mass for each unit of the log distance."""
        s = STRETCH * np.sinh(t / STRETCH)
        if finite:
            gap = unit * special.expit(-np.abs(s))
            x, slope = np.where(s < 0, low + gap, high - gap), gap * special.expit(np.abs(s))
        else:
            slope = unit * np.exp(s if high == np.inf else -s)
            x = low + slope if high == np.inf else high - slope
        found = heights(x)
        return x, found, found + np.log(slope)

    t = STRETCH * np.linspace(
        np.arcsinh(limits[0] / STRETCH), np.arcsinh(limits[1] / STRETCH), size
    )
    rows, total = np.array([t, *at(t)]), np.nan
    if not finite:
        _drop_floor(*rows[2:, :: 1 if high == np.inf else -1])
    if rows[3].max() == -np.inf:
        return Line(rows[1], rows[2], rows[3], -np.inf, 0.0)
    s = STRETCH * np.sinh(rows[0] / STRETCH)
    tails = [_tail(s[k], rows[3, k]) for k in ([0, 1, 2], [-1, -2, -3])]
    for halvings in range(MOST_HALVINGS + 1):
        t = rows[0]
        masses = rows[3] + np.log(np.cosh(t / STRETCH) * np.gradient(t))
        masses[[0, -1]] -= np.log(2)
        before, total = total, float(log_sum_exp(np.r_[masses, [min(m, 1e300) for m, _ in tails]]))
        if abs(total - before) < TOLERANCE or total > 1e299 or halvings == MOST_HALVINGS:
            break
        matters = np.maximum(masses[1:], masses[:-1]) > masses.max() - NEGLIGIBLE
        middle = ((t[1:] + t[:-1]) / 2)[matters]
        rows = np.hstack([rows, [middle, *at(middle)]])
        rows = rows[:, rows[0].argsort()]
    error = abs(total - before) + sum(doubt * np.exp(min(m - total, 0)) for m, doubt in tails)
    return Line(rows[1], rows[2], masses, np.inf if total > 1e299 else total, float(error))


def _reach(end: float, unit: float, width: float, most: float) -> float:
    """How far towards an end the nodes go, as the log of a distance."""
    if end == 0 or not np.isfinite(end):
        return most
    nearest = min(RESOLVED * np.spacing(abs(end)), 1e-3 * width)
    return float(np.clip(np.log(unit) - np.log(nearest), 3, 8 * most))


def _drop_floor(heights: Array, masses: Array) -> None:
    """Give no mass to nodes, in outward order, where a density that has died away stays level.

    That is what ``log(pdf + 1e-300)`` does, a table that is read past its end, and a clip.
    """
    if -np.inf < heights[-1] < -DIED_AWAY and heights[-1] > heights[-len(heights) // 10] - 0.1:
        masses[heights < heights[-1] + 0.1] = -np.inf


def _tail(s: Array, log_mass: Array) -> tuple[float, float]:
    """The log mass beyond the outermost of three nodes, and its relative error."""
    if not np.isfinite(log_mass).all():
        return -np.inf, 0.0
    outer, inner = np.diff(log_mass) / np.abs(np.diff(s))
    if outer < LEAST_DECAY:
        return np.inf, 0.0
    return float(log_mass[0] - np.log(outer)), float(min(abs(inner / outer - 1), 1))
