"""Let a density of one copy of a mode stand for every copy.

Of a point's images under a symmetry, the one nearest to a centre is its home. Homes tile the
space, so a density among them, divided by the number of images, is a density everywhere. Draws
that fall outside the tile are put on the centre, where they have no weight and cost no call.
The count is therefore exact however much the copies overlap, and takes an assignment problem
for each point in place of a sum over all orders.
"""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from nismo.core.arrays import Array, moments, quantiles, regularised
from nismo.core.storage import Record
from nismo.morph.symmetry import IMPLIED, Exchange, Symmetry, flipped
from nismo.morph.training import Sample

MOST_GROUPS = 40  # past which an assignment for each point costs more than it could save
FEW_GROUPS = 8
FARTHEST = 1e7  # in scales; the squares of smaller distances still tell images apart
RELABELLED = 400  # draws, which is plenty for a centre
STARTS, ROBUST_STEPS, LAST_STEPS = 3, 4, 3
LEAST_GAIN = 0.1  # nats, for which one copy is fitted in place of all


@dataclass(frozen=True, eq=False)
class Copies(Record, tag="Copies"):
    symmetry: Symmetry
    centre: Array
    scale: Array

    @classmethod
    def around(cls, symmetry: Symmetry, x: Array, robust: bool = False) -> "Copies":
        """The tile that is centred on these points, which are all of one copy."""
        offsets = _offsets(symmetry, x, origin := _direction(symmetry, x))
        if robust:
            low, middle, high = quantiles(offsets, np.ones(len(x)), np.array([0.25, 0.5, 0.75]))
            scale = high - low
        else:
            middle, scale = offsets.mean(axis=0), offsets.std(axis=0)
        centre = origin + middle
        scale = np.maximum(scale, np.maximum(np.spacing(np.abs(centre)), 1e-100))
        # A centre on a mirror would be equally near to two images.
        jitter = 1e-3 * scale * np.random.default_rng(0).normal(size=len(scale))
        return cls(symmetry, centre + jitter, scale)

    @classmethod
    def fit(cls, symmetry: Symmetry, x: Array) -> "Copies":
        """Relabel draws of any copies, by turns with their centre (Stephens 2000)."""
        tiles = []
        for start in x[:STARTS]:
            tile = replace(cls.around(symmetry, x, robust=True), centre=start)
            for step in range(ROBUST_STEPS + LAST_STEPS):
                tile = cls.around(symmetry, tile.home(x), robust=step < ROBUST_STEPS)
            tiles.append(tile)
        return min(tiles, key=lambda tile: np.log(tile.scale).sum())

    def home(self, x: Array) -> Array:
        """The image of each row that is nearest to the centre."""
        symmetry, images = self.symmetry, []
        for flip in symmetry.joint:
            images.append(flipped(x, flip, symmetry.bounds))
            for exchange in symmetry.exchanges:
                images[-1] = self._assigned(exchange, images[-1])
        if len(images) == 1:
            return images[0]
        moved = np.unique([*np.flatnonzero(symmetry.joint.any(axis=0)), *_columns(symmetry)])
        costs = [self._squares(image[:, moved], moved).sum(axis=1) for image in images]
        return np.array(images)[np.argmin(costs, axis=0), np.arange(len(x))]

    def strays(self, x: Array) -> Array:
        """The rows that lie outside the tile."""
        return (self.home(x) != x).any(axis=1)

    def spread(self, x: Array, u: Array) -> Array:
        """Send draws of one copy to any copy. The uniforms that made them seed the choice."""
        images = self.symmetry.scattered(x, np.random.default_rng(zlib.crc32(u.tobytes())))
        return np.where(self.strays(x)[:, None], self.centre, images)

    def _assigned(self, exchange: Exchange, x: Array) -> Array:
        from scipy.optimize import linear_sum_assignment

        groups, bounds, rows = exchange.groups, self.symmetry.bounds, np.arange(len(x))[:, None]
        values = flipped(exchange.take(x)[:, :, None], exchange.flips, bounds[groups[0]])
        # Members that are measured from the last one change with the order, and have no say.
        counts = groups != IMPLIED
        counts &= counts[-1] | np.isfinite(exchange.total)
        places = [(members, group[members]) for members, group in zip(counts, groups, strict=True)]
        # By row, place, group and flip.
        costs = np.stack([self._squares(values[..., m], at).sum(axis=-1) for m, at in places], 1)
        order = (least := costs.min(axis=3)).argmin(axis=2)
        for row in np.flatnonzero((np.sort(order) != np.arange(len(groups))).any(axis=1)):
            order[row] = linear_sum_assignment(least[row])[1]
        flips = costs[rows, np.arange(len(groups)), order].argmin(axis=2)
        return exchange.moved(x, order, flips, bounds)

    def _squares(self, values: Array, columns: Array) -> Array:
        offsets = _offsets(self.symmetry, values, self.centre[columns], columns)
        return np.fmin(np.abs(offsets) / self.scale[columns], FARTHEST) ** 2


def worth_fitting(symmetry: Symmetry, sample: Sample) -> tuple[Copies, bool] | None:
    """The tile of those parts of a symmetry whose copies are distinct; and whether they are apart.

    A Gaussian judges: where copies overlap, all of them together are a simpler shape than one.
    """
    rng, none = np.random.default_rng(0), Symmetry.of(symmetry.bounds, symmetry.periodic)
    x = symmetry.scattered(sample.equal(RELABELLED, rng), rng)
    if len(x) < 16:
        return None

    def gain(part: Symmetry, columns: Array) -> float:
        before, after = (_entropy(part, rows, columns) for rows in (x, Copies.fit(part, x).home(x)))
        return before - after - part.log_order

    exchanges = tuple(
        exchange
        for exchange in symmetry.exchanges
        if len(exchange.groups) <= MOST_GROUPS
        and _may_be_distinct(exchange, x)
        and gain(replace(none, exchanges=(exchange,)), exchange.columns) > LEAST_GAIN
    )
    chosen = replace(none, exchanges=exchanges)
    if len(symmetry.joint) > 1:
        every, both = np.arange(x.shape[1]), replace(chosen, joint=symmetry.joint)
        chosen = both if gain(both, every) > gain(chosen, every) + LEAST_GAIN else chosen
    if not chosen:
        return None
    tile = Copies.fit(chosen, x)
    mean, covariance = moments(_offsets(chosen, tile.home(x), tile.centre), np.ones(len(x)))
    factor = np.linalg.cholesky(regularised(covariance, len(x)))
    trial = tile.centre + mean + rng.normal(size=x.shape) @ factor.T
    return tile, bool(tile.strays(trial).mean() < 0.02)


def _may_be_distinct(exchange: Exchange, x: Array) -> bool:
    """Groups that keep to their own places make a sum over them vary less than chance would.

    That spares many groups the cost of relabelling when they are plainly all alike.
    """
    if len(exchange.groups) <= FEW_GROUPS or len(exchange.flips) > 1:
        return True
    values = exchange.take(x)
    features = np.dstack([values, np.abs(values - values.mean(axis=1, keepdims=True))])
    by_chance = features.var(axis=0).sum(axis=0)
    return bool((features.sum(axis=1).var(axis=0) < 0.7 * by_chance).any())


def _entropy(symmetry: Symmetry, x: Array, columns: Array) -> float:
    offsets = _offsets(symmetry, x, _direction(symmetry, x))[:, columns]
    return np.linalg.slogdet(regularised(moments(offsets, np.ones(len(x)))[1], len(x)))[1] / 2


def _columns(symmetry: Symmetry) -> list[int]:
    return [column for exchange in symmetry.exchanges for column in exchange.columns]


def _direction(symmetry: Symmetry, x: Array) -> Array:
    """The circular mean on periodic axes, and the first row on others."""
    centre, axes = x[0].copy(), list(symmetry.periodic)
    turn = 2 * np.pi / np.ptp(symmetry.bounds[axes], axis=1)
    centre[axes] = np.angle(np.exp(1j * turn * x[:, axes]).sum(axis=0)) / turn
    return centre


def _offsets(
    symmetry: Symmetry, values: Array, centre: Array, columns: Array | None = None
) -> Array:
    """From the centre, the shorter way round on periodic axes."""
    offsets = values - centre
    for k, column in enumerate(range(len(centre)) if columns is None else columns.tolist()):
        if column in symmetry.periodic:
            period = np.ptp(symmetry.bounds[column])
            offsets[..., k] -= period * np.round(offsets[..., k] / period)
    return offsets
