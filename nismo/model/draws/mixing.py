"""How well a sampler's chains have mixed."""

import numpy as np
from scipy import special

from nismo.core.arrays import Array, systematic
from nismo.model.draws.intake import Draws

MOST_R_HAT = 1.05
MOST_RANKED = 2_000_000  # values, past which the chains are thinned
FEWEST_RANKED = 400  # draws in all, at which chance seldom gives such an R-hat


def split_r_hat(chains: Array) -> Array:
    """Rank-normalised split R-hat of ``(chains, draws, dim)``, for location and for spread.

    After Vehtari et al. (2021). It is infinite for a parameter that never changed.
    """
    from scipy import stats

    n, dim = chains.shape[1] // 2, chains.shape[2]
    halves = np.concatenate([chains[:, :n], chains[:, -n:]]).reshape(-1, dim)
    values = []
    for series in (halves, np.abs(halves - np.median(halves, axis=0))):
        ranks = stats.rankdata(series, axis=0)
        z = special.ndtri((ranks - 3 / 8) / (len(series) + 1 / 4)).reshape(-1, n, dim)
        within, between = z.var(axis=1, ddof=1).mean(axis=0), z.mean(axis=1).var(axis=0, ddof=1)
        ratio = np.divide(between, within, out=np.full(dim, np.inf), where=within > 1e-20)
        values.append(np.sqrt((n - 1) / n + ratio))
    return np.maximum(*values)


def complaints(draws: Draws) -> tuple[str, ...]:
    """A sentence for divergences, and one for R-hat, where they are poor."""
    found = []
    if n_divergent := np.count_nonzero(draws.stats.get("divergent", 0)):
        found.append(f"The sampler had {n_divergent:,} divergences in {len(draws.points):,} draws.")
    if (chains := _equal_chains(draws)) is not None:
        # A Cholesky factor has constant elements.
        r_hat = np.where(np.ptp(draws.points, axis=0) > 0, split_r_hat(chains), 1)
        if r_hat.max() > MOST_R_HAT:
            found.append(
                f"The chains have not mixed: R-hat is {r_hat.max():.2f} for "
                f"{draws.names[r_hat.argmax()]}. Mass that none of them visited may be missed."
            )
    return tuple(found)


def _equal_chains(draws: Draws) -> Array | None:
    """Each chain as equally many equally weighted steps; None if they are not chains."""
    if (labels := draws.stats.get("chain")) is None:
        return None
    rows = [np.flatnonzero((labels == label) & (draws.weights > 0)) for label in np.unique(labels)]
    most = max(MOST_RANKED // len(draws.names), FEWEST_RANKED) // len(rows)
    if (n := min(most, *map(len, rows))) < 20:
        return None
    return np.stack([draws.points[r[systematic(draws.weights[r], n, 0.5)]] for r in rows])
