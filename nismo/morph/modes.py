"""Divide draws among modes: separate ones at valleys, overlapping ones by EM."""

from collections.abc import Callable, Iterator

import numpy as np

from nismo.core.arrays import LEAST_VARIANCE, Array, moments
from nismo.morph.gaussians import Gaussians
from nismo.morph.ordering import whitening

MAX_MODES = 64
MAX_OVERLAPPING = 16
BINS = 96


def separate(y: Array, weights: Array) -> list[Array]:
    """The rows of each mode that a valley cuts off from the rest."""
    waiting: list[Array] = [np.arange(len(y))]
    modes: list[Array] = []
    while waiting:
        rows = waiting.pop(0)
        full = len(waiting) + len(modes) + 1 >= MAX_MODES
        side = None if full or len(rows) < 16 else _cut(y[rows], weights[rows])
        if side is None:
            modes.append(rows)
        else:
            waiting += [rows[side], rows[~side]]
    return modes


def overlapping(y: Array, weights: Array, expired: Callable[[], bool]) -> Iterator[Array]:
    """Each row's shares in mixtures of 2, 4, 8, ... Gaussians, while the draws can support them."""
    ndim, shares = y.shape[1], np.ones((1, len(y)))
    price = (ndim + 1) * (ndim + 2) / 2
    score = Gaussians.from_shares(y, weights, shares, steps=1)[1]
    while 2 * len(shares) <= MAX_OVERLAPPING and weights.sum() > len(shares) * (40 + 8 * ndim):
        if expired():
            return
        halves = np.vstack([_best_halves(y, weights, share) for share in shares])
        _, new_score, halves = Gaussians.from_shares(y, weights, halves, steps=30)
        added = len(halves) - len(shares)
        if added <= 0 or new_score - score < 1.5 * price * added + 0.01 * weights.sum():
            return
        shares, score = halves, new_score
        yield shares


def _best_halves(y: Array, weights: Array, share: Array) -> Array:
    rows = share > 0.05
    centred = y - moments(y, weights * share)[0]
    starts = []
    for side in _directions(centred[rows], (weights * share)[rows])[[0, -3, -1]] @ centred.T > 0:
        halves = np.array([side, ~side]) * 1.0
        score = Gaussians.from_shares(y[rows], (weights * share)[rows], halves[:, rows], steps=3)[1]
        starts.append((score, halves * share))
    return max(starts, key=lambda start: start[0])[1]


def _directions(centred: Array, weights: Array) -> Array:
    """Where modes tend to lie apart: the widest, the flattest, and the most skewed directions."""
    covariance = moments(centred, weights)[1]
    spread = np.sqrt(np.maximum(np.diag(covariance), LEAST_VARIANCE))
    widest = np.linalg.eigh(covariance / np.outer(spread, spread))[1][:, ::-1][:, :3].T / spread
    whiten = whitening(centred / spread, weights) / spread[:, None]
    w = centred @ whiten
    size = weights * (w * w).sum(axis=1)
    flattest = np.linalg.eigh((w.T * size) @ w)[1][:, [0, min(1, w.shape[1] - 1)]].T
    return np.vstack([widest, flattest @ whiten.T, whiten @ (size @ w)])


def _cut(y: Array, weights: Array) -> Array | None:
    """One side of the deepest clear valley along any axis or likely direction."""
    centred = y - moments(y, weights)[0]
    lines = np.hstack([centred, centred @ _directions(centred, weights).T]).T
    low, span = lines.min(axis=1, keepdims=True), np.ptp(lines, axis=1, keepdims=True) + 1e-300
    cells = np.minimum(((lines - low) / span * BINS).astype(int), BINS - 1)
    flat = (cells + BINS * np.arange(len(lines))[:, None]).ravel()
    # A count's variance is the sum of its squared weights.
    counts, noise = (
        np.bincount(flat, np.tile(weights**power, len(lines)), len(lines) * BINS).reshape(-1, BINS)
        for power in (1, 2)
    )
    best, side = 0.0, None
    for width in (2, 6, 16):
        window = np.abs(np.subtract.outer(np.arange(BINS), np.arange(BINS)) + 0.5) < width / 2
        height, variance = counts @ window, noise @ window
        left = np.maximum.accumulate(height, axis=1)
        right = np.maximum.accumulate(height[:, ::-1], axis=1)[:, ::-1]
        peak = np.minimum(left, right)
        unit = np.maximum((weights @ weights) / weights.sum(), variance / (height + 1e-300))
        z = (peak - height) / np.sqrt((peak + height) * unit + 1e-300)
        depth = np.where((z > 4.5) & (height < 0.25 * peak), (peak + unit) / (height + unit), 0)
        if depth.max() > best:
            line, best = int(depth.argmax()) // BINS, depth.max()
            floor = np.flatnonzero(depth[line] == best)
            stretch = max(np.split(floor, np.flatnonzero(np.diff(floor) > 1) + 1), key=len)
            side = cells[line] < stretch[len(stretch) // 2]
    side = _gap(lines) if side is None else side
    return side if side is not None and 4 <= side.sum() <= len(side) - 4 else None


def _gap(lines: Array) -> Array | None:
    """A handful of draws far from the rest are a mode too, though too few to show a valley."""
    ordered = np.sort(lines, axis=1)
    below, above = ordered[:, 4:-5] - ordered[:, :1], ordered[:, -1:] - ordered[:, 5:-4]
    need = np.maximum(3 * np.minimum(below, above), 0.5 * np.maximum(below, above))
    ratio = np.diff(ordered)[:, 4:-4] / (need + LEAST_VARIANCE)
    line, place = np.unravel_index(ratio.argmax(), ratio.shape)
    return lines[line] <= ordered[line, place + 4] if ratio.max() > 1 else None
