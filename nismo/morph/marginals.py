"""Independent one-dimensional densities: log-splines, compressed to tables."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from nismo.core.arrays import Array, log_sum_exp, quantiles
from nismo.core.storage import Record

NODES = 256
GUIDE = 2_048
MIN_DECAY = 1.5  # the heaviest tail: the chance of exceeding r falls as r ** -MIN_DECAY
SPIKE = 0.3  # a slice this much narrower than a normal's is too sharp for an even table
EDGE = 0.002  # the share of a column that lies past each of its edges
STRIDE = 0.7  # the scale of the mass that `extended` adds there, in standard deviations
FURTHEST = 12  # strides to which that is tabulated
# Normal scores of the spline's knots, coarse to fine, and the basis sizes that are tried.
KNOTS = (0, -1.2, 1.2, -0.5, 0.5, -2.1, 2.1, -0.22, 0.22, -0.82, 0.82, -1.6, 1.6, -2.6, 2.6)
LEVELS = (2, 4, 7, 11, 19)


@dataclass(frozen=True, eq=False)
class Marginals(Record, tag="Marginals"):
    """A product of densities whose logs are piecewise linear in ``s = asinh(standardised r)``.

    Each piece has an exact integral and an exact inverse, so ``transform`` and ``log_prob``
    describe the same normalised law. Past the table the last slope continues, which is a
    power law in ``r``.
    """

    columns: Array
    centre: Array
    width: Array
    start: Array
    step: Array
    table: Array  # (columns, NODES): the log density of s, up to a constant

    @classmethod
    def fit(cls, r: Array, weights: Array, columns: Array) -> "Marginals":
        """Fit each column by maximum likelihood, with as many knots as its draws support."""
        x = r[:, columns]
        centre, width = _centre_and_width(x, weights)
        s = np.arcsinh((x - centre) / width)
        # Past the draws the fit is an extrapolation, so it is kept short.
        start, end = s.min(axis=0) - 0.1, s.max(axis=0) + 0.1
        empty = cls(columns, centre, width, start, (end - start) / (NODES - 1), np.empty(0))
        cell, part = empty._locate(s)
        counts: Array = np.zeros(len(columns) * NODES)
        for shift, share in ((0, 1 - part), (1, part)):
            counts += np.bincount(
                (cell + shift).ravel(), (weights[:, None] * share).ravel(), len(counts)
            )
        counts = counts.reshape(-1, NODES)
        offset = np.log(np.cosh(empty._nodes))
        return replace(empty, table=_log_spline(counts, offset, empty.basis(counts)))

    @classmethod
    def normal(cls, ndim: int) -> "Marginals":
        """Unit normals, tabulated to six deviations."""
        s, ones = np.linspace(-2.5, 2.5, NODES), np.ones(ndim)
        table = np.tile(np.log(np.cosh(s)) - 0.5 * np.sinh(s) ** 2, (ndim, 1))
        return cls(np.arange(ndim), 0 * ones, ones, s[0] * ones, (s[1] - s[0]) * ones, table)

    @classmethod
    def uniform(cls, low: float, high: float) -> "Marginals":
        """One column that is even between two ends, and falls steeply at them."""
        s = np.linspace(-1, 1, NODES) * np.arcsinh(1)
        table = np.log(np.cosh(s))
        table[[0, -1]] -= 5
        place = np.array([[(low + high) / 2], [(high - low) / 2], [s[0]], [s[1] - s[0]]])
        return cls(np.arange(1), place[0], place[1], place[2], place[3], table[None])

    def basis(self, mass: Array) -> Array:
        """Nested spline functions at the nodes, ``(columns, NODES, size)``, orthonormal in mass."""
        s, r = self._nodes, np.sinh(self._nodes)
        mass = mass / mass.sum(axis=1, keepdims=True)
        below = np.cumsum(mass, axis=1)[:, :, None] < special.ndtr(KNOTS)
        knots = self.start[:, None] + self.step[:, None] * below.sum(axis=1)
        hinges = np.maximum((s[:, :, None] - knots[:, None]) * np.copysign(1, KNOTS), 0)
        smooth = np.stack([r, r * r, s * s * s, s * s], axis=2)
        raw = np.concatenate([smooth, hinges * hinges * hinges], axis=2)
        mass = 0.999 * mass + 0.001 / NODES
        raw -= mass[:, None] @ raw
        gram = (raw * mass[:, :, None]).swapaxes(1, 2) @ raw
        gram += (1e-10 * gram + 1e-14) * np.eye(raw.shape[2])
        return raw @ np.linalg.inv(np.linalg.cholesky(gram)).swapaxes(1, 2)

    def log_prob(self, r: Array) -> Array:
        return self._log_densities(r[:, self.columns]).sum(axis=1) - self._log_unit

    def transform(self, u: Array, spare: Array) -> Array:
        """The quantile function of each column."""
        _, slope, cumulative = self._pieces
        guide, starts, heights = self._guide
        rows = np.arange(len(self.columns))
        # Most uniforms fall in a bin of the guide that lies inside one piece, and need no search.
        cell = guide.take((u * GUIDE).astype(int) + GUIDE * rows)
        for k in np.flatnonzero((unsure := cell < 0).any(axis=0)):
            cell[unsure[:, k], k] = cumulative[k].searchsorted(u[unsure[:, k], k])
        flat = cell + (NODES + 1) * rows
        b, density = slope.take(flat), heights.take(flat)
        with np.errstate(divide="ignore", invalid="ignore"):
            rise = np.maximum((u - starts.take(flat)) * b / density, 1e-16 - 1)
            part = np.minimum(np.log1p(rise) / b, 1)
            out = np.nonzero((cell == 0) | (cell == NODES))
            beyond = np.where(cell[out] == 0, u[out], 1 - u[out])
            part[out] = np.log(beyond * np.abs(b[out]) / density[out]) / b[out]
        s = self.start + self.step * (np.maximum(cell - 1, 0) + part)
        return self.centre + self.width * np.sinh(s)

    def gradient(self, r: Array) -> Array:
        x = (r[:, self.columns] - self.centre) / self.width
        slope = self._pieces[1].take(self._locate(np.arcsinh(x), tails=True)[0]) / self.step
        return (slope / np.hypot(1, x) - x / (1 + x * x)) / self.width

    def scores(self, r: Array, size: int) -> Array:
        """Derivatives of ``log_prob`` along the shapes that ``tilted`` adds, ``(n, count)``."""
        s = np.arcsinh((r[:, self.columns] - self.centre) / self.width)
        cell, part = self._locate(s)
        shapes = self._shapes[:, :, :size].reshape(-1, size)
        part = np.clip(part, 0, 1)[:, :, None]
        return (shapes[cell] * (1 - part) + shapes[cell + 1] * part).reshape(len(r), -1)

    def tilted(self, change: Array) -> "Marginals":
        change = change.reshape(len(self.columns), -1, 1)
        return replace(
            self, table=self.table + (self._shapes[:, :, : change.shape[1]] @ change)[..., 0]
        )

    def extended(self, shares: Array) -> "Marginals":
        """The same with a share of each column's mass moved past its two edges."""
        levels = np.repeat([[EDGE], [0.16], [0.84], [1 - EDGE]], len(self.columns), axis=1)
        low, below, above, high = self.transform(levels, levels[:, 0])
        stride = STRIDE * np.maximum(above - below, (high - low) / 3) / 2
        ends = np.array([low - FURTHEST * stride, high + FURTHEST * stride])
        start, end = np.arcsinh((ends - self.centre) / self.width)
        wider = replace(self, start=start, step=(end - start) / (NODES - 1))
        r = self.centre + self.width * np.sinh(wider._nodes.T)
        past = np.maximum(low - r, r - high) / stride
        added = np.where(past > 0, shares / (2 * stride) * (1 + np.abs(past) / 3) ** -4, 0)
        kept = (1 - shares) * np.exp(self._log_densities(r)) / (self.width * self.step)
        return replace(wider, table=np.log((kept + added).T * np.cosh(wider._nodes) + 1e-300))

    def _log_densities(self, x: Array) -> Array:
        """Each column's log density, in units of its width times its step."""
        x = (x - self.centre) / self.width
        cell, part = self._locate(np.arcsinh(x), tails=True)
        level, slope = self._pieces[:2]
        return level.take(cell) + slope.take(cell) * part - 0.5 * np.log1p(x * x)

    def _locate(self, s: Array, tails: bool = False) -> tuple[Array, Array]:
        """The flat index of each value's piece, and its offset there in steps."""
        position = (s - self.start) / self.step
        first, last = (-1, NODES - 1) if tails else (0, NODES - 2)
        cell = np.minimum(np.maximum(np.floor(position), first), last)
        rows = np.arange(len(self.columns)) * (NODES + tails) + tails
        return cell.astype(int) + rows, position - np.maximum(cell, 0)

    @cached_property
    def _nodes(self) -> Array:
        return self.start[:, None] + self.step[:, None] * np.arange(NODES)

    @cached_property
    def _guide(self) -> tuple[Array, Array, Array]:
        """The piece for each bin of u, or -1; the mass before each piece; its starting density."""
        level, _, cumulative = self._pieces
        cells = np.array([c.searchsorted(np.arange(GUIDE + 1) / GUIDE) for c in cumulative])
        guide = np.where(cells[:, 1:] == cells[:, :-1], cells[:, 1:], -1).astype(np.int16)
        return guide, np.pad(cumulative, ((0, 0), (1, 0))), np.exp(level)

    @cached_property
    def _shapes(self) -> Array:
        return self.basis(np.exp(self.table - self.table.max(axis=1, keepdims=True)))

    @cached_property
    def _log_unit(self) -> float:
        return float(np.log(self.width * self.step).sum())

    @cached_property
    def _pieces(self) -> tuple[Array, Array, Array]:
        """For each piece, tails included: its starting level, its slope and the mass up to it."""
        table = np.maximum(self.table - self.table.max(axis=1, keepdims=True), -25)
        rise, least = np.diff(table), MIN_DECAY * self.step[:, None]
        rise[rise == 0] = 1e-30
        slope = np.hstack([np.maximum(rise[:, :1], least), rise, np.minimum(rise[:, -1:], -least)])
        level = np.hstack([table[:, :1], table])
        mass = np.exp(level) / np.abs(slope)
        mass[:, 1:-1] *= np.abs(np.expm1(rise))
        total = mass.sum(axis=1, keepdims=True)
        return level - np.log(total), slope, np.cumsum(mass / total, axis=1)[:, :-1]


def _centre_and_width(x: Array, weights: Array) -> tuple[Array, Array]:
    """Each column's mean and deviation; or its spike's, so that the table resolves that too."""
    centre = weights @ x / weights.sum()
    width = np.sqrt(weights @ (x - centre) ** 2 / weights.sum()) + 1e-12
    count = int(min(weights.sum() / 25, 100))  # of equal slices, each of 25 draws or more
    if count < 8:
        return centre, width
    cuts = quantiles(x, weights, np.arange(1, count) / count)
    gaps = np.diff(cuts, axis=0)
    # A normal law's narrowest slice is 2.5 / count deviations wide.
    spike = gaps.min(axis=0) < SPIKE * 2.5 / count * width
    for k in np.flatnonzero(spike):
        inside = np.flatnonzero(gaps[:, k] <= 3 * gaps[:, k].min())
        middle = inside[len(inside) // 2]
        centre[k] = cuts[middle : middle + 2, k].mean()
        width[k] = max(gaps[inside, k].sum() / 2, 1e-9 * width[k])
    return centre, width


def _log_spline(counts: Array, offset: Array, basis: Array) -> Array:
    """The log density at the nodes for the basis size that each row's counts favour."""
    total = counts[0].sum()
    # Half a draw spread over the table keeps empty stretches from being dug without limit.
    target = (counts + 0.5 / NODES) / (total + 0.5)
    table = offset - 0.5 * np.expm1(2 * offset)  # the standard normal
    table -= log_sum_exp(table, axis=1)[:, None]
    best, best_score = table.copy(), np.full(len(counts), -np.inf)
    rows = np.arange(len(counts))
    for size in LEVELS:
        if size > max(2, total / 10) or not len(rows):
            break
        table[rows] = _newton(table[rows], target[rows], basis[rows, :, :size])
        score = (counts * table).sum(axis=1) - 1.5 * size
        better = score > best_score
        best[better], best_score[better] = table[better], score[better]
        # A score test on the finer knots says which rows could still gain.
        miss = ((target - np.exp(table))[:, None] @ basis)[:, 0, size:]
        could_gain = np.cumsum(0.5 * total * miss**2 - 1.5, axis=1)
        rows = np.flatnonzero(could_gain.max(axis=1, initial=0) > 0)
    return best


def _newton(table: Array, target: Array, basis: Array) -> Array:
    """Maximise ``target @ table`` along the basis, for all rows at once."""
    length = np.ones((len(table), 1))
    ridge = 1e-8 * np.eye(basis.shape[2])
    for _ in range(40):
        mass = np.exp(table)
        centred = basis - mass[:, None] @ basis
        gradient = (target[:, None] @ centred).swapaxes(1, 2)
        step = np.linalg.solve(
            (centred * mass[:, :, None]).swapaxes(1, 2) @ centred + ridge, gradient
        )
        if (gradient * step).sum(axis=(1, 2)).max() < 2e-5:
            break
        trial = table + length * (centred @ step)[..., 0]
        trial -= log_sum_exp(trial, axis=1)[:, None]
        better = (target * (trial - table)).sum(axis=1, keepdims=True) > 0
        table = np.where(better, trial, table)
        length = np.where(better, np.minimum(3 * length, 1), length / 5)
    return table
