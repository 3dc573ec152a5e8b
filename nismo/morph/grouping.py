"""Choose disjoint blocks of axes greedily by total correlation (Zahraoui et al. 2026)."""

import numpy as np
from scipy import special

from nismo.arrays import Array, effective_size, moments

BINS = 6


def select_groups(x: Array, weights: Array, size: int, least: float = -np.inf) -> list[list[int]]:
    """Blocks of up to ``size`` axes, each axis adding more than ``least`` nats to its block.

    Total correlation is estimated as that of a Gaussian copula, plus, for each pair, the
    mutual information of its ranks that the copula leaves out.
    """
    correlation, extra = _dependence(x, weights)
    pair = extra - 0.5 * np.log(np.maximum(1 - correlation**2, 1e-12))
    np.fill_diagonal(pair, -np.inf)
    groups: list[list[int]] = []
    free = np.ones(x.shape[1], bool)
    for flat in np.argsort(-pair, axis=None, kind="stable"):
        group = list(map(int, divmod(flat, len(pair))))
        if size < 2 or free.sum() < 2 or pair.flat[flat] <= least:
            break
        if not free[group].all():
            continue
        free[group] = False
        while len(group) < size and free.any():
            inner = correlation[np.ix_(group, group)] + 1e-9 * np.eye(len(group))
            explained = (correlation[group] * np.linalg.solve(inner, correlation[group])).sum(0)
            gain = extra[group].sum(axis=0) - 0.5 * np.log(np.maximum(1 - explained, 1e-12))
            best = int(np.argmax(np.where(free, gain, -np.inf)))
            if gain[best] <= least:
                break
            group.append(best)
            free[best] = False
        groups.append(sorted(group))
    return groups


def _dependence(x: Array, weights: Array) -> tuple[Array, Array]:
    """The correlation of normal scores, and each pair's further mutual information."""
    share = weights / weights.sum()
    order = np.argsort(x, axis=0)
    ranks = np.empty(x.shape)
    np.put_along_axis(ranks, order, np.cumsum(share[order], axis=0) - share[order] / 2, axis=0)
    ranks = np.clip(ranks, 1e-9, 1 - 1e-9)
    covariance = moments(special.ndtri(ranks), weights)[1]
    spread = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(spread, spread)

    cells = ((ranks * BINS).astype(int)[:, :, None] == np.arange(BINS)).reshape(len(x), -1)
    scaled = cells * np.sqrt(share, dtype=np.float32)[:, None]
    joint = (scaled.T @ scaled).reshape(x.shape[1], BINS, -1, BINS)
    entropy = special.entr(joint).sum(axis=(1, 3), dtype=float)
    information = np.add.outer(np.diag(entropy), np.diag(entropy)) - entropy
    noise = (BINS - 1) ** 2 / (2 * effective_size(weights))
    linear = -0.5 * np.log(np.maximum(1 - correlation**2, 1e-12))
    return correlation, np.maximum(information - noise - linear, 0)
