"""Find joint changes of sign, and shifts by half a period.

Two flips that give the same density make a symmetry together. That finds those of one or two
columns. For longer ones the columns start on their mirrors, where no flip changes anything, and
leave them one at a time while the flips that still hold are kept.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from nismo.adapt.symmetries.trials import Trials, equal, mirrors, ties
from nismo.core.arrays import Array
from nismo.morph.symmetry import IMPLIED, REFLECT, SHIFT, Exchange, Symmetry, flipped, span

MOST_OPEN = 12  # flips that are followed at once while columns leave their mirrors
MOST_LINKED = 5  # independent flips that share columns, whose products are all listed
MOST_ANGLES = 8  # whose shifts are tried in pairs, which finds those of three and four


def find(trials: Trials) -> list[Array]:
    """Independent flips that keep the density at the first two draws."""
    bounds, first, second = trials.bounds, trials.draws[:1], trials.draws[1:2]
    unit, middle = np.eye(len(bounds), dtype=np.int8), mirrors(bounds)
    reflections = list(REFLECT * unit[np.isfinite(middle)])
    singles = reflections + list(SHIFT * unit[np.isfinite(bounds).all(axis=1)])
    pairs = [SHIFT * (unit[i] + unit[j]) for i, j in combinations(trials.periodic[:MOST_ANGLES], 2)]
    if not singles:
        return []
    tried = np.array([*singles, *pairs, sum(reflections)])
    heights = trials.at_images(flipped(first.points, tried, bounds)).height
    found = _kept(tried, heights, first.height)
    alone = [flip.argmax() for flip in found if flip.sum() == REFLECT]
    columns = np.setdiff1d(np.flatnonzero(np.isfinite(middle)), alone)
    found = independent(found + (_longer(trials, columns) if len(columns) > 2 else []))
    if not found:
        return []
    heights = trials.at_images(flipped(second.points, np.array(found), bounds)).height
    return [flip for flip, kept in zip(found, equal(heights, second.height), strict=True) if kept]


def _kept(flips: Array, heights: Array, level: Array) -> list[Array]:
    same = equal(heights, level)
    products = (flips[~same][tie] for tie in ties(heights[~same]))
    return [*flips[same], *(first ^ other for first, *others in products for other in others)]


def _longer(trials: Trials, columns: Array) -> list[Array]:
    draw, unit = trials.draws.points[0], np.eye(len(trials.bounds), dtype=np.int8)
    point, flips = draw.copy(), list[Array]()
    point[columns] = mirrors(trials.bounds)[columns]
    for column in columns:
        point[column], flips = draw[column], [*flips, REFLECT * unit[column]]
        level, *heights = trials.heights(
            flipped(point, np.array([0 * unit[0], *flips]), trials.bounds)
        )
        if level > -np.inf:
            flips = _kept(np.array(flips), np.array(heights), level)
        if len(flips) > MOST_OPEN:
            return []
    return flips


def independent(flips: list[Array], last: Array | None = None) -> list[Array]:
    """A reduced basis, by Gaussian elimination; as many as can be lie in the ``last`` columns."""
    if not flips:
        return []
    rows, done = np.array(flips), 0
    used = np.flatnonzero(rows.any(axis=0))
    for column in used[np.argsort(np.isin(used, [] if last is None else last), kind="stable")]:
        for bit in (REFLECT, SHIFT):
            if len(having := done + np.flatnonzero(rows[done:, column] & bit)):
                rows[[done, having[0]]] = rows[[having[0], done]]
                pivot = rows[done].copy()
                rows[rows[:, column] & bit > 0] ^= pivot
                rows[done], done = pivot, done + 1
    return list(rows[:done])


def joined(symmetry: Symmetry, flips: list[Array]) -> Symmetry:
    """Exchanges and flips as one group: flips within a group, of other columns, and joint."""
    from scipy.sparse.csgraph import connected_components

    ndim, exchanges, inner = len(symmetry.bounds), [], list[Array]()
    for exchange in symmetry.exchanges:
        groups = exchange.groups
        own = groups[0][groups[-1] != IMPLIED]
        within = [f for f in independent(flips, own) if not np.delete(f, own).any()][:MOST_LINKED]
        exchanges.append(
            replace(exchange, flips=span([f[groups[0]] for f in within], len(groups.T)))
        )
        for flip, group in ((flip, group) for flip in within for group in groups):
            inner.append(np.zeros(ndim, np.int8))
            inner[-1][group[group != IMPLIED]] = flip[groups[0][group != IMPLIED]]
    rest = independent([_reduced(flip, independent(inner)) for flip in flips])
    if not rest:
        return replace(symmetry, exchanges=tuple(exchanges))
    taken, joint = [i for exchange in exchanges for i in exchange.columns], list[Array]()
    touches = np.array(rest) > 0
    count, labels = connected_components(touches.astype(float) @ touches.T)
    for linked in (np.array(rest)[labels == label][:MOST_LINKED] for label in range(count)):
        if np.isin(columns := np.flatnonzero(linked.any(axis=0)), taken).any():
            joint += list(linked)
        else:
            exchanges.append(Exchange(columns[None], span(list(linked[:, columns]), len(columns))))
    return replace(symmetry, exchanges=tuple(exchanges), joint=span(joint[:MOST_LINKED], ndim))


def _reduced(flip: Array, basis: list[Array]) -> Array:
    """What is left of a flip after the pivots of a reduced basis are taken out."""
    for row in basis:
        column = np.flatnonzero(row)[0]
        if flip[column] & (REFLECT if row[column] & REFLECT else SHIFT):
            flip = flip ^ row
    return flip
