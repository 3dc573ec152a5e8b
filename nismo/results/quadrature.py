"""The evidence from births and deaths alone."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nismo.core.arrays import Array, log_sum_exp


@dataclass(frozen=True, eq=False)
class Integral:
    logz: float
    logzerr: float
    log_weights: Array  # normalised, in the order of the input


def live_counts(log_psi: Array, birth: Array) -> Array:
    """The number of live points at each death, for points in ascending ``log_psi``.

    Tied points die one by one before any point born at their level joins (Fowlie, Handley &
    Su 2021). A NaN birth is unconstrained, and is alive even when the -inf points die.
    """
    constrained = np.sort(birth[~np.isnan(birth)])
    born = len(birth) - len(constrained) + constrained.searchsorted(log_psi, "left")
    return np.maximum(born - np.arange(len(log_psi)), 1)


def integrate(log_psi: Array, birth: Array, replicates: int = 0) -> Integral:
    """Sum over every point, the volume shrinking by ``1 - 1/n`` at each death (Walter 2017).

    If ``replicates`` is positive, the rows belong in turn to that many independent stratified
    sequences, and the error comes from their scatter.
    """
    size = len(log_psi)
    if not size or log_psi.max() == -np.inf:
        return Integral(-np.inf, np.inf, np.full(size, -np.log(max(size, 1))))
    if np.isnan(birth).all():
        return _integrate_draws(log_psi, replicates)
    order = np.argsort(log_psi, kind="stable")
    n = live_counts(log_psi[order], birth[order]).astype(float)
    with np.errstate(divide="ignore"):
        log_x = np.concatenate([[0], np.cumsum(np.log1p(-1 / n[:-1]))])
    terms = log_psi[order] + log_x - np.log(n)
    logz = float(log_sum_exp(terms))
    weights = np.exp(terms - logz)
    leverage = 1 - np.cumsum(weights) - (n - 1) * weights
    variance = np.sum(leverage[n > 1] ** 2 / (n * (n - 1))[n > 1])
    log_weights = np.empty(size)
    log_weights[order] = terms - logz
    return Integral(logz, float(np.sqrt(variance)), log_weights)


def _integrate_draws(log_psi: Array, replicates: int) -> Integral:
    """With no constrained point the sum is the mean of Psi, which needs no sorting."""
    size, total = len(log_psi), float(log_sum_exp(log_psi))
    log_weights = log_psi - total
    weights = np.exp(log_weights)
    variance = size * weights.var() * size / (size - 1) if size > 1 else np.inf
    if replicates and size >= 8 * replicates:
        label = np.arange(size) % replicates
        means = np.bincount(label, weights) / np.bincount(label) * size
        # Student's t widens the scatter of few replicates so that two sigma covers 95.4%.
        widen = special.stdtrit(replicates - 1, special.ndtr(2)) / 2
        # Stratification cannot resolve a region that holds less than one draw.
        variance = widen**2 * means.var(ddof=1) / replicates + size**-2.0
    return Integral(total - float(np.log(size)), float(np.sqrt(variance)), log_weights)


def information(log_psi: Array, log_weights: Array, logz: float) -> float:
    """H, the Kullback-Leibler divergence from q0 to the posterior, in nats."""
    weights = np.exp(log_weights)
    real = (weights > 0) & (log_psi > -np.inf)
    return max(float(weights[real] @ (log_psi[real] - logz)), 0.0)
