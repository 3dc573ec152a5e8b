"""Integrate a hierarchical prior's normal groups exactly, which leaves a prior of its hubs."""

from dataclasses import dataclass

import numpy as np

from nismo.core.arrays import LOG_2PI, Array
from nismo.model.callable import CallableModel
from nismo.model.edges import varied

MOST_AXES = 400  # since each value of the hubs takes two calls for each leaf
MOST_PASSES = 8
CHUNK_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class Leaves:
    """Axes that are normal and independent, given the others."""

    model: CallableModel
    point: Array  # whose leaves are at their means
    leaves: Array
    hubs: Array
    widths: Array
    slopes: Array  # of the leaves' means, by hub

    @classmethod
    def find(cls, model: CallableModel, points: Array) -> "Leaves | None":
        """None unless they are at least a third of the axes."""
        if model.ndim > MOST_AXES:
            return None
        steps = np.ptp(points, axis=0) + np.spacing(np.abs(points[0]))
        normal = np.all([_is_normal(model, point, steps) for point in points[:2]], axis=0)
        ties, leaves = _ties(model, points[0], steps, np.flatnonzero(normal)), list[int]()
        for axis in np.argsort(ties.sum(axis=1), kind="stable").tolist():
            if normal[axis] and not ties[axis, leaves].any() and len(leaves) + 1 < model.ndim:
                leaves.append(axis)
        if 3 * len(leaves) < model.ndim:
            return None
        hubs = np.setdiff1d(np.arange(model.ndim), leaves)
        slopes = np.zeros((len(hubs), len(leaves)))
        rough = cls(model, points[0], np.array(leaves), hubs, steps[leaves], slopes)
        moves = 0.1 * (points[1, hubs] - points[0, hubs]) + 1e-300
        x, widths, _ = rough.given(points[0, hubs] + np.vstack([0 * moves, np.diag(moves)]))
        slopes = (x[1:, leaves] - x[0, leaves]) / moves[:, None]
        slopes[np.abs(slopes * moves[:, None]) < 1e-7 * widths[0]] = 0
        return cls(model, x[0], rough.leaves, hubs, widths[0], np.nan_to_num(slopes))

    def log_marginal(self, values: Array) -> Array:
        return self.given(values)[2]

    def sample(self, values: Array, rng: np.random.Generator) -> Array:
        x, widths, _ = self.given(values)
        x[:, self.leaves] += widths * rng.normal(size=widths.shape)
        return x

    def account_for(self, rows: Array) -> bool:
        """Whether the prior at these points is what normal leaves would make it."""
        x, widths, total = self.given(rows[:, self.hubs])
        z = (rows - x)[:, self.leaves] / widths
        expected = total - np.sum((z * z + LOG_2PI) / 2 + np.log(widths), axis=1)
        found = self.model.log_prior_far_out(rows)
        return bool(np.isclose(found, expected, 1e-3, 1e-2)[np.isfinite(found + total)].all())

    def given(self, values: Array) -> tuple[Array, Array, Array]:
        """For values of the hubs: points with the leaves at their means, their deviations, and
        the log of the integral over them.
        """
        size = max(CHUNK_VALUES // (2 * len(self.leaves) * self.model.ndim), 1)
        parts = [self._given(values[i : i + size]) for i in range(0, len(values), size)]
        x, widths, total = map(np.concatenate, zip(*parts, strict=True))
        return x, widths, total

    def _given(self, values: Array) -> tuple[Array, Array, Array]:
        """A pass is exact but for rounding, which the next mends."""
        leaves, size = self.leaves, len(self.leaves)
        x, widths = np.tile(self.point, (len(values), 1)), np.tile(self.widths, (len(values), 1))
        x[:, self.hubs] = values
        x[:, leaves] += (values - self.point[self.hubs]) @ self.slopes
        total, rows = np.full(len(x), -np.inf), np.arange(len(x))
        for _ in range(MOST_PASSES):
            moved = np.repeat(x[rows, None], 2 * size + 1, axis=1)
            moved[:, np.arange(2 * size), np.tile(leaves, 2)] += np.hstack([widths, -widths])[rows]
            heights = self.model.log_prior_far_out(moved.reshape(-1, x.shape[1]))
            up, down, top = np.split(heights.reshape(len(rows), -1), [size, 2 * size], axis=1)
            with np.errstate(all="ignore"):
                bend = np.clip(np.nan_to_num(2 * top - up - down, nan=np.inf), 1e-8, 1e8)
                shift = np.where((bend > 1e-8) & (bend < 1e8), (up - down) / (2 * bend), 0)
                gain = 0.5 * np.sum(bend * shift**2, axis=1)
            x[np.ix_(rows, leaves)] += shift * widths[rows]
            widths[rows] /= np.sqrt(bend)
            done = (np.abs(np.log10(bend)) < 3).all(axis=1) & (gain < 1e3)
            found = top[:, 0] + gain + np.sum(np.log(widths[rows]) + LOG_2PI / 2, axis=1)
            total[rows[done]] = found[done]
            if not len(rows := rows[~done & np.isfinite(top[:, 0])]):
                break
        return x, widths, total


def _is_normal(model: CallableModel, point: Array, steps: Array) -> Array:
    """Whether the log prior is one parabola along each axis, near the point and far from it."""
    axes, level = np.arange(model.ndim), model.log_prior(point[None])[0]
    bends = []
    for size in (1, 7, 300):
        up, down = (
            model.log_prior_far_out(varied(point, axes, point + s * steps)) for s in (size, -size)
        )
        bends.append(np.minimum(2 * level - up - down, 1e300) / size**2)
    return (bends[0] > 0) & np.isclose(bends, bends[2], rtol=1e-4, atol=0).all(axis=0)


def _ties(model: CallableModel, point: Array, steps: Array, axes: Array) -> Array:
    """Whether each pair of these axes interacts."""
    ties, level = np.zeros((model.ndim, model.ndim), bool), model.log_prior(point[None])[0]
    alone = model.log_prior_far_out(varied(point, axes, (point + steps)[axes]))
    for k, base in enumerate(varied(point, axes, (point + steps)[axes])):
        both = model.log_prior_far_out(varied(base, axes[:k], (point + steps)[axes[:k]]))
        ties[axes[k], axes[:k]] = np.abs(both - alone[:k] - alone[k] + level) > 1e-9 * (
            1 + abs(level)
        )
    return ties | ties.T
