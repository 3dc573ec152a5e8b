"""Hold the best point, and redraw one of its exchangeable groups from the prior.

A planet or a component that has settled on noise hides a better place from every proposal that
was fitted to the posterior. With the other groups held, a draw near that place stands out.
"""

import numpy as np

from nismo.adapt.archive import Archive, Batch
from nismo.adapt.run import Run
from nismo.core.arrays import Array, ranks
from nismo.core.candidates import Candidates
from nismo.morph.density import Density
from nismo.morph.symmetry import IMPLIED, Symmetry

SHARE = 0.08  # of the calls so far
LEAST_CALLS, MOST_CALLS = 600, 12_000
MOST_GROUPS = 12
FIRST_SHARE = 0.15  # of those, which show the group that can best be spared, and its likely values
ELITE, BINS, OFFERED = 0.15, 6, 8
NEW_PEAK = 10.0  # nats by which the best point must have risen for another try
KEPT = 8


def scout(run: Run, archive: Archive, fit: Density) -> list[Batch]:
    if not archive.symmetry:
        return []
    # Each batch begins with the point that was held.
    best, held = archive.best, [batch.points.height[0] for batch in archive.made_by("groups")]
    if best.height[0] < max(held, default=-np.inf) + NEW_PEAK:
        return []
    found = _redrawn(run, archive.symmetry, best.points)
    return [Batch("groups", Candidates.join([best, found]))] if found else []


def _redrawn(run: Run, symmetry: Symmetry, held: Array) -> Candidates | None:
    """The highest of the points that differ from the held one in one group."""
    exchanges = [exchange for exchange in symmetry.exchanges if min(exchange.groups.shape) > 1]
    groups = [group[group != IMPLIED] for e in exchanges for group in e.groups][:MOST_GROUPS]
    if not groups:
        return None

    def tried(group: Array, prior: Array) -> Candidates | None:
        points = np.tile(held, (len(prior), 1))
        points[:, group] = prior[:, group]
        return run.pool.evaluate(points)

    size = run.afford(np.clip(SHARE * run.pool.n_calls, LEAST_CALLS, MOST_CALLS), 0.3)
    prior = run.from_prior(int(FIRST_SHARE * size / len(groups)))
    first = [(group, rows) for group in groups if (rows := tried(group, prior))]
    if not first:
        return None
    group, rows = max(
        first, key=lambda pair: np.quantile(pair[1].height, 1 - ELITE, method="lower")
    )
    elite = rows.points[np.argsort(-rows.height)[: int(ELITE * len(rows)) + 1]]
    prior = run.from_prior(OFFERED * (size := int((1 - FIRST_SHARE) * size)))
    order = np.argsort(
        -_log_likeness(prior[:, group], elite[:, group]) - run.rng.gumbel(size=len(prior))
    )
    more = tried(group, prior[order[:size]])
    found = Candidates.join([rows for _, rows in first] + ([more] if more else []))
    return found[np.argsort(-found.height)[:KEPT]]


def _log_likeness(values: Array, elite: Array) -> Array:
    """Column by column, how often the elite fall into the same part of the prior."""
    both = np.vstack([values, elite])
    cells = (ranks(both, np.ones(len(both))) * BINS).astype(int).T
    counts = [np.bincount(column[len(values) :], minlength=BINS) for column in cells]
    shares = np.array(counts) / len(elite) + 0.3 / BINS
    return np.log(np.take_along_axis(shares, cells[:, : len(values)], axis=1)).sum(axis=0)
