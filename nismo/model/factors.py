"""Split the prior into axes that are independent of the rest, and those that are coupled."""

from dataclasses import dataclass

import numpy as np

from nismo.core.arrays import Array
from nismo.model import lines
from nismo.model.callable import CallableModel
from nismo.model.edges import find_edges, varied
from nismo.model.prior_mass import MIXED_POINTS, PriorMass

CAREFUL_NODES = 20_000  # over all the axes
MOST_BLAMED = 24  # rows
UNDERFLOW = -760.0, -600.0  # where the log of a density that was not kept as a log goes astray


@dataclass(frozen=True, eq=False)
class Factors:
    """The prior along each axis through a point, and the axes that depend on others."""

    point: Array
    level: float
    bounds: Array
    lines: list[lines.Line]
    coupled: Array
    is_cut: bool  # whether the support is less than the box of the bounds
    tested: Array  # the points at which the lines were compared with the prior

    def mass(self, names: tuple[str, ...]) -> PriorMass:
        """Over the independent axes, with the others held at the point."""
        for name, line in zip(names, self.lines, strict=True):
            if line.log_integral == np.inf:
                return PriorMass(np.inf, doubt=f"its integral over {name} has no limit")
        alone = [line for i, line in enumerate(self.lines) if i not in self.coupled]
        total = self.level + sum(line.log_integral for line in alone)
        return PriorMass(total, sum(line.error for line in alone))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return np.column_stack([line.sample(n, rng) for line in self.lines])


def factorised(
    model: CallableModel, points: Array, careful: bool, reach: float = lines.REACH
) -> Factors:
    """``points`` are a few at which the prior is positive, such as posterior draws.

    A quick look can show that the mass is one. Any other answer needs a ``careful`` one, since
    the second component of a mixture may be narrow, or lie off every line through the point.
    """
    point, rng = points[0], np.random.default_rng(0)
    nodes = int(np.clip(CAREFUL_NODES / model.ndim, 200, 1_500)) if careful else lines.FIRST_NODES
    bounds = find_edges(model, points[:8], 2 * nodes)
    width = np.ptp(points, axis=0) + np.spacing(np.abs(point))
    found = [
        lines.along(model, point, i, width[i], bounds[i], reach, nodes) for i in range(len(point))
    ]
    # An edge that is not among the bounds moves with other axes, or is that of a hole.
    level, coupled = float(model.log_prior(point[None])[0]), np.array([f.has_edge for f in found])
    picks = [line.choose(MIXED_POINTS, rng) for line in found]
    x = np.column_stack([line.nodes[k] for line, k in zip(found, picks, strict=True)])
    terms = np.column_stack([line.heights[k] for line, k in zip(found, picks, strict=True)])
    is_cut = bool(coupled.any() or (model.log_prior_far_out(x) == -np.inf).any())
    if careful:
        wide, wide_terms = _widened(x, bounds, rng), terms.copy()
        rows, axes = np.nonzero(wide != x)
        for part in np.array_split(np.arange(len(rows)), len(rows) // MIXED_POINTS + 1):
            moved = varied(point, axes[part], wide[rows[part], axes[part]])
            wide_terms[rows[part], axes[part]] = model.log_prior_far_out(moved) - level
        x, terms = np.vstack([x, wide]), np.vstack([terms, wide_terms])
    while not coupled.all() and (more := _dependent(model, point, level, x, terms, coupled)).any():
        coupled |= more
    return Factors(point, level, bounds, found, np.flatnonzero(coupled), is_cut, x)


def by_lines(model: CallableModel, points: Array) -> PriorMass | None:
    """None unless the prior is a product over the axes."""
    for careful in (False, True):
        factors = factorised(model, points, careful)
        if len(factors.coupled) or (mass := factors.mass(model.parameter_names)).is_one:
            break
    return None if len(factors.coupled) else mass


def _widened(x: Array, bounds: Array, rng: np.random.Generator) -> Array:
    """The rows with a few values, or all, anywhere in the bounds or far out. The first is zero."""
    low, middle, high = np.quantile(x, [0.1, 0.5, 0.9], axis=0)
    far = middle + (high - low) * rng.choice([-1, 1], x.shape) * 10 ** rng.uniform(
        -0.5, 2.5, x.shape
    )
    boxed = np.isfinite(bounds).all(axis=1)
    far[:, boxed] = rng.uniform(bounds[boxed, 0], bounds[boxed, 1], (len(x), boxed.sum()))
    share = np.where(np.arange(len(x)) % 2, 2 / x.shape[1], 1)[:, None]
    far[0] = 0
    moves = (rng.random(x.shape) < share) & (far > bounds[:, 0]) & (far < bounds[:, 1])
    return np.where(moves, far, x)


def _dependent(
    model: CallableModel, point: Array, level: float, x: Array, terms: Array, coupled: Array
) -> Array:
    """Further axes that are to blame where the lines do not account for the prior."""

    def gaps(rows: Array, terms: Array) -> tuple[Array, Array]:
        rest = model.log_prior_far_out(np.where(coupled, rows, point)) if coupled.any() else level
        found, expected = model.log_prior_far_out(rows), rest + terms[:, ~coupled].sum(axis=1)
        astray = (found == -np.inf) | ((found > UNDERFLOW[0]) & (found < UNDERFLOW[1]))
        slack = 1e-4 + 1e-6 * np.abs(np.where(np.isfinite(expected), expected, 0))
        with np.errstate(invalid="ignore"):
            gap = found - expected
        agree = (np.abs(gap) < slack) | (astray & (expected < min(UNDERFLOW[1], level - 300)))
        return np.where(agree, 0, gap), slack

    (before, slack), axes = gaps(x, terms), np.arange(model.ndim)
    blamed = np.zeros(model.ndim, bool)
    for row in np.flatnonzero(before)[:MOST_BLAMED]:
        after = gaps(varied(x[row], axes, point), np.where(axes[:, None] == axes, 0, terms[row]))[0]
        # Under a cut the gap is infinite, and only its going away shows anything.
        blamed |= (
            np.abs(after - before[row]) > slack[row] if np.isfinite(before[row]) else after == 0
        )
    blamed &= ~coupled
    return blamed if blamed.any() or not before.any() else ~coupled
