"""Lay periodic axes out flat: where to cut each, and which to replace by a sum or a difference.

Often only the sum of two angles is measured, as in a nearly circular orbit. Its ridge winds round
both, so any cut would break it into pieces. With the sum as an axis it is one straight band.
"""

from itertools import permutations, product

import numpy as np

from nismo.core.arrays import Array

Shear = tuple[int, int, int]  # an axis, the one whose share of a turn is added to it, and the sign
LEAST_GAIN = 0.3  # nats
MOST_ANGLES = 24


def sheared(x: Array, shears: tuple[Shear, ...], bounds: Array, direction: int) -> Array:
    """A copy after the shears, which keep volume; -1 undoes them."""
    x = x.copy()
    for axis, other, sign in shears[::direction]:
        low, period = bounds[axis, 0], np.ptp(bounds[axis])
        added = (x[:, other] - bounds[other, 0]) * (period / np.ptp(bounds[other]))
        x[:, axis] = low + (x[:, axis] - low + direction * sign * added) % period
    return x


def fit_shears(
    x: Array, weights: Array, bounds: Array, periodic: tuple[int, ...]
) -> tuple[Shear, ...]:
    """Greedily, each time the one that most narrows an axis."""
    axes, shears = list(periodic[:MOST_ANGLES]), list[Shear]()
    turns = np.exp(
        2j * np.pi * (x[:, axes] - bounds[axes, 0]).T / np.ptp(bounds[axes], axis=1)[:, None]
    )

    def log_width(turn: Array) -> float:
        return 0.5 * float(np.log(1 + 1e-12 - abs(turn @ weights) / weights.sum()))

    for _ in range(len(axes) if len(axes) > 1 else 0):
        widths = [log_width(turn) for turn in turns]
        gain, i, j, sign = max(
            (widths[i] - log_width(turns[i] * turns[j] ** sign), i, j, sign)
            for (i, j), sign in product(permutations(range(len(axes)), 2), (1, -1))
        )
        if gain < LEAST_GAIN:
            break
        turns[i] *= turns[j] ** sign
        shears.append((axes[i], axes[j], sign))
    return tuple(shears)


def emptiest(x: Array, low: float, high: float) -> float:
    """The middle of the longest arc that holds a hundredth of the draws."""
    ordered, span = np.sort(x), max(1, len(x) // 100)
    ahead = np.concatenate([ordered[span:], ordered[:span] + high - low])
    start = np.argmax(ahead - ordered)
    return float(low + ((ordered[start] + ahead[start]) / 2 - low) % (high - low))
