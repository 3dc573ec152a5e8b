"""Turn checked draws into a bounded training set and a held-out set."""

from dataclasses import dataclass

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array, effective_size, moments, systematic
from nismo.core.errors import InputError
from nismo.core.storage import Record
from nismo.model.draws import Draws

SEGMENTS = 64  # the chain is cut into this many runs of rows, and every eighth is held out
MIN_DISTINCT = 5
COARSE = 1_000  # steps across a column, below which its rounding could show in a fit


@dataclass(frozen=True, eq=False)
class Sample(Record, tag="Sample"):
    """Points whose weights sum to the number of independent draws that they are worth."""

    x: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Array) -> "Sample":
        return Sample(self.x[rows], self.weights[rows])

    @property
    def size(self) -> float:
        return float(self.weights.sum())

    def equal(self, n: int, rng: np.random.Generator) -> Array:
        """At most ``n`` equally weighted points, in random order."""
        n = min(n, int(effective_size(self.weights) + 0.5))
        return self.x[rng.permutation(systematic(self.weights, max(n, 1), rng.random()))[:n]]


def prepare(draws: Draws, bounds: Array, periodic: tuple[int, ...]) -> Sample:
    """Thin the user's draws, and refuse those that no density can describe."""
    x, weights = _thin(draws.points, draws.weights)
    for i in periodic:
        x[:, i] = bounds[i, 0] + (x[:, i] - bounds[i, 0]) % (bounds[i, 1] - bounds[i, 0])
    # Draws that were stored in single precision may have been rounded across a bound.
    inside = np.clip(x, *bounds.T)
    x = np.where(np.abs(x - inside) <= 1e-7 * np.minimum(np.abs(x), 1e3 * x.std(axis=0)), inside, x)
    outside = (x < bounds[:, 0]) | (x > bounds[:, 1])
    if outside.any():
        row, column = np.argwhere(outside)[0]
        raise InputError(
            f"A draw has {draws.names[column]} = {float(x[row, column])!r}, outside the prior's "
            f"bounds {bounds[column].tolist()}. Check the bounds and the order of the columns."
        )
    sample = condense(_dequantised(x), weights)
    if len(sample) < MIN_DISTINCT or effective_size(sample.weights) < 2:
        raise InputError(
            f"The draws hold {len(sample)} distinct points, whose weights leave an effective "
            f"{effective_size(sample.weights):.1f}. At least {MIN_DISTINCT} are needed; run the "
            "chain for longer."
        )
    _check_rank(sample, draws.names)
    return sample


def refuse_too_many(ndim: int) -> None:
    if ndim > validate.MAX_DENSE:
        raise InputError(
            f"A Morph of {ndim:,} parameters is past the limit of {validate.MAX_DENSE:,}. "
            "nismo.evidence takes more, given posterior draws and a gradient_fn that works."
        )


def condense(x: Array, weights: Array, chain: bool = True) -> Sample:
    """Merge repeated rows, and scale the weights for their spread and a chain's autocorrelation."""
    x, weights = _thin(x, weights)
    rows = np.ascontiguousarray(x).view(np.dtype((np.void, 8 * x.shape[1]))).ravel()
    _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    order = np.argsort(first)
    x, weights = x[first[order]], np.bincount(inverse, weights)[order]
    # No few points may decide a fit (Ionides 2008), as one at which a chain stuck would.
    weights = np.minimum(weights, weights.sum() / min(4 * len(x) ** 0.5, len(x) / 3))
    size = effective_size(weights)
    if chain and size > 0.25 * len(x):  # rows with very uneven weights are not a chain
        size = min(size, max(len(x) / _autocorrelation_time(x), 20.0))
    return Sample(x, weights * (size / weights.sum()))


def split(sample: Sample) -> tuple[Sample, Sample]:
    """Hold out whole runs of rows, so that a chain's neighbours do not leak across."""
    middle = (np.cumsum(sample.weights) - sample.weights / 2) / sample.size
    held = (middle * SEGMENTS).astype(int) % 8 == 4
    if not held.any() or sample.weights[held].sum() > 0.4 * sample.size:
        held = np.arange(len(sample)) == np.argmin(sample.weights)
    return sample if held.all() else sample[~held], sample[held]


def _dequantised(x: Array) -> Array:
    """Spread each column of rounded values over its grid, or every value would be a mode."""
    rng = np.random.default_rng(0)
    for column in x.T:
        values = np.unique(column)
        if 1 < len(values) < len(x) / 4:
            cells = (values - values[0]) / (gap := np.diff(values).min())
            if cells[-1] < COARSE and np.allclose(cells, cells.round(), rtol=0, atol=1e-3):
                low, high = np.clip([column - gap / 2, column + gap / 2], values[0], values[-1])
                column[:] = rng.uniform(low, high)
    return x


def _thin(x: Array, weights: Array) -> tuple[Array, Array]:
    """A copy with no more rows than a fit can use, and none of negligible weight."""
    most = int(np.clip(200 * x.shape[1], 8_000, 40_000))
    rows = np.flatnonzero(weights > 1e-4 * weights.sum() / len(weights))
    if len(rows) <= most:
        return x[rows], weights[rows]
    # Jittered positions, since an even stride could pick out one chain of an interleaved set.
    rows, counts = np.unique(
        systematic(weights, most, np.random.default_rng(0).random(most)), return_counts=True
    )
    return x[rows], counts.astype(float)


def _autocorrelation_time(x: Array) -> float:
    """By batch means, for the median axis.

    Only neighbouring batches are compared, or chains in different modes would count as a few draws.
    """
    length = len(x) // 20 if len(x) < 1000 else len(x) // 50
    if length < 4:
        return 1.0
    batches = (x[: len(x) // length * length] - x[0]).reshape(-1, length, x.shape[1])
    # The median of a squared normal is 0.455, and a difference has twice the variance.
    between = np.median(np.diff(batches.mean(axis=1), axis=0) ** 2, axis=0) / 0.91
    within = np.median(batches.var(axis=1), axis=0)
    time = float(np.median(length * between / np.maximum(between + within, 1e-300)))
    return time if time > 1.6 else 1.0


def _check_rank(sample: Sample, names: tuple[str, ...]) -> None:
    x = sample.x - sample.x[0]
    span = np.abs(x).max(axis=0)
    if not span.all():
        constant = span == 0
        fixed = validate.describe(sample.x[0, constant], np.array(names)[constant].tolist())
        raise InputError(
            f"The draws are constant in {fixed}. A fixed value is not a parameter: remove it "
            "from the model and the draws."
        )
    if len(x) <= len(names) + 2 or len(names) > validate.MAX_DENSE:
        return
    covariance = moments(x / span, np.ones(len(x)))[1]
    spread = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(spread, spread))
    if values[0] < 1e-13:
        involved = [name for name, v in zip(names, vectors[:, 0], strict=True) if abs(v) > 1e-4]
        raise InputError(
            f"The columns {involved} are linearly dependent, so the draws have no density. "
            "Remove one of them from the model and the draws."
        )
