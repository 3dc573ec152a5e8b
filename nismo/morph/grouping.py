"""Choose disjoint blocks of axes greedily by total correlation (Zahraoui et al. 2026)."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nismo.core.arrays import Array, effective_size, moments, ranks

BINS = 6
ROWS = 8_000


@dataclass(frozen=True, eq=False)
class Dependence:
    """Total correlation, as that of a Gaussian copula plus what it leaves out of each pair."""

    correlation: Array  # of normal scores
    extra: Array  # further mutual information of each pair's ranks
    size: float

    @classmethod
    def of(cls, x: Array, weights: Array) -> "Dependence":
        rows = slice(None, None, -(-len(x) // ROWS))
        x, share = x[rows], weights[rows] / weights[rows].sum()
        rank = ranks(x, share)
        covariance = moments(special.ndtri(rank), share)[1]
        spread = np.sqrt(np.diag(covariance))
        correlation = covariance / np.outer(spread, spread)

        cells = ((rank * BINS).astype(int)[:, :, None] == np.arange(BINS)).reshape(len(x), -1)
        scaled = cells * np.sqrt(share, dtype=np.float32)[:, None]
        joint = (scaled.T @ scaled).reshape(x.shape[1], BINS, -1, BINS)
        entropy = special.entr(joint).sum(axis=(1, 3), dtype=float)
        information = np.add.outer(np.diag(entropy), np.diag(entropy)) - entropy
        size = min(effective_size(share), weights.sum())
        noise = (BINS - 1) ** 2 / size  # twice what independent axes would show
        return cls(correlation, np.maximum(information - noise - _nats(correlation**2), 0), size)

    def groups(self, size: int, least: float = -np.inf) -> list[list[int]]:
        """Blocks of up to ``size`` axes, each axis adding more than ``least`` nats to its block."""
        pair = self.extra + _nats(self.correlation**2)
        np.fill_diagonal(pair, -np.inf)
        groups, free = [], np.ones(len(pair), bool)
        while size > 1 and pair.max() > least:
            group = [int(i) for i in np.unravel_index(pair.argmax(), pair.shape)]
            free[group] = False
            while len(group) < size:
                links = self.correlation[group]
                explained = links * np.linalg.solve(
                    links[:, group] + 1e-9 * np.eye(len(group)), links
                )
                gain = np.where(
                    free, self.extra[group].sum(axis=0) + _nats(explained.sum(axis=0)), -np.inf
                )
                if gain.max() <= least:
                    break
                group.append(int(gain.argmax()))
                free[group] = False
            pair[group], pair[:, group] = -np.inf, -np.inf
            groups.append(sorted(group))
        return groups

    def between(self, groups: list[list[int]]) -> float:
        """The total correlation that a product over these blocks leaves out."""
        ndim = len(self.correlation)
        inside = np.eye(ndim, dtype=bool)
        for group in groups:
            inside[np.ix_(group, group)] = True
        kept, whole = (
            np.linalg.slogdet(self.correlation * mask + 1e-9 * np.eye(ndim))[1]
            for mask in (inside, True)
        )
        noise = np.count_nonzero(~inside) / self.size / 2
        return float(kept - whole + self.extra[~inside].sum() - noise) / 2


def _nats(explained: Array) -> Array:
    return -0.5 * np.log(np.maximum(1 - explained, 1e-12))
