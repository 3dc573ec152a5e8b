"""Gaussian mixtures: the density of a block of several axes, and the means of finding modes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from nismo.core.arrays import LOG_2PI, Array, choose, log_sum_exp, moments
from nismo.core.storage import Record

MAX_COMPONENTS = 32
WIDE = 0.02


@dataclass(frozen=True, eq=False)
class Gaussians(Record, tag="Gaussians"):
    """A mixture of full-covariance Gaussians over some columns."""

    columns: Array
    weights: Array
    means: Array
    factors: Array  # lower Cholesky factors of the covariances

    @classmethod
    def fit(cls, r: Array, weights: Array, columns: Array) -> "Gaussians":
        """Split components in two for as long as the information criterion improves."""
        x, total = r[:, columns], weights.sum()
        cost = 0.25 * np.log(max(total, 8)) * (len(columns) + 1) * (len(columns) + 2) / 2
        best, score, shares = cls.from_shares(x, weights, np.ones((1, len(x))), steps=1)
        whole = best
        while 2 * len(best.weights) <= MAX_COMPONENTS and total > 20 * len(shares) * len(columns):
            halves = np.vstack([_halve(x, weights, share) for share in shares])
            trial, trial_score, shares = cls.from_shares(x, weights, halves, steps=12)
            gain = trial_score - score - cost * (len(trial.weights) - len(best.weights))
            if gain <= 0 or len(trial.weights) <= len(best.weights):
                break
            best, score = trial, trial_score
        # One wide component keeps the tails from being thinner than the posterior's.
        means, factors = (
            np.vstack([best.means, whole.means]),
            np.vstack([best.factors, 2 * whole.factors]),
        )
        return cls(columns, np.append((1 - WIDE) * best.weights, WIDE), means, factors)

    @classmethod
    def from_shares(
        cls, x: Array, weights: Array, shares: Array, steps: int
    ) -> tuple["Gaussians", float, Array]:
        """Run EM from each component's share of each row; also return the fit and new shares."""
        ndim, rows = x.shape[1], np.ascontiguousarray(x.T)
        score = -np.inf
        for _ in range(steps):
            mass = shares * weights
            sizes = mass.sum(axis=1)
            keep = sizes >= min(2.0, sizes.max())
            mass, sizes = mass[keep], sizes[keep]
            means = mass @ x / sizes[:, None]
            centred = rows - means[:, :, None]
            scatter = (centred * mass[:, None]) @ centred.swapaxes(1, 2)
            # Shrink towards the diagonal by one draw, so that few draws still give full rank.
            variances = np.einsum("kii->ki", scatter) / sizes[:, None]
            shrink = np.where(sizes > 4 * ndim, 1e-6, ndim / 4)[:, None]
            scatter += (shrink * variances + 1e-12 * sizes[:, None])[:, None] * np.eye(ndim)
            factors = np.linalg.cholesky(scatter / sizes[:, None, None])
            mixture = cls(np.arange(ndim), sizes / sizes.sum(), means, factors)
            parts = mixture._log_parts(centred)
            log_density = log_sum_exp(parts)
            shares = np.exp(parts - log_density)
            previous, score = score, float(weights @ log_density)
            if score - previous < 2e-4 * weights.sum():
                break
        return mixture, score, shares

    def log_prob(self, r: Array) -> Array:
        return log_sum_exp(self._log_parts(r.T[self.columns] - self.means[:, :, None]))

    def transform(self, u: Array, spare: Array) -> Array:
        index, rest = choose(self.weights, u[:, 0])
        z = special.ndtri(np.column_stack([rest, u[:, 1:]]))
        for k, (mean, factor) in enumerate(zip(self.means, self.factors, strict=True)):
            rows = index == k
            z[rows] = mean + z[rows] @ factor.T
        return z

    def gradient(self, r: Array) -> Array:
        centred = r.T[self.columns] - self.means[:, :, None]
        parts, whiten = self._log_parts(centred), self._whitening[0]
        pull = whiten.swapaxes(1, 2) @ whiten @ centred
        return -(np.exp(parts - log_sum_exp(parts))[:, None] * pull).sum(axis=0).T

    def scores(self, r: Array, size: int) -> Array:
        """A block's own shape stays as the draws' positions gave it."""
        return np.empty((len(r), 0))

    def tilted(self, change: Array) -> "Gaussians":
        return self

    def extended(self, shares: Array) -> "Gaussians":
        """The same with more weight on the last component, which is the wide one."""
        share = min(shares.sum(), 0.5)
        last = np.arange(len(self.weights)) == len(self.weights) - 1
        return replace(self, weights=(1 - share) * self.weights + share * last)

    def _log_parts(self, centred: Array) -> Array:
        whiten, log_height = self._whitening
        z = whiten @ centred
        return log_height - 0.5 * np.einsum("kin,kin->kn", z, z)

    @cached_property
    def _whitening(self) -> tuple[Array, Array]:
        log_volume = np.log(np.einsum("kii->ki", self.factors)).sum(axis=1)
        log_height = np.log(self.weights) - log_volume - 0.5 * len(self.columns) * LOG_2PI
        return np.linalg.inv(self.factors), log_height[:, None]


def _halve(x: Array, weights: Array, share: Array) -> Array:
    """Divide a component across its widest direction."""
    mean, covariance = moments(x, weights * share)
    side = (x - mean) @ np.linalg.eigh(covariance)[1][:, -1] > 0
    return np.array([share * side, share * ~side])
