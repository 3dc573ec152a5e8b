"""Spherically symmetric densities: a fitted one, and the Student-t that guards the tails."""

from dataclasses import dataclass, replace
from math import lgamma, log, pi

import numpy as np
from scipy import special

from nismo.core.arrays import Array
from nismo.core.storage import Record
from nismo.morph.marginals import Marginals

TAIL_DF = 4.0


@dataclass(frozen=True, eq=False)
class Radial(Record, tag="Radial"):
    """A uniform direction times a fitted log radius: elliptical laws and shells."""

    columns: Array
    log_radius: Marginals

    @classmethod
    def fit(cls, r: Array, weights: Array, columns: Array) -> "Radial":
        return cls(columns, Marginals.fit(_log_norm(r[:, columns]), weights, np.arange(1)))

    def log_prob(self, r: Array) -> Array:
        ndim, log_norm = len(self.columns), _log_norm(r[:, self.columns])
        log_area = log(2) + ndim / 2 * log(pi) - lgamma(ndim / 2)
        return self.log_radius.log_prob(log_norm) - ndim * log_norm[:, 0] - log_area

    def transform(self, u: Array, spare: Array) -> Array:
        log_radius = self.log_radius.transform(spare[:, None], spare)
        return _direction(u) * np.exp(np.minimum(log_radius, 50))

    def gradient(self, r: Array) -> Array:
        x = r[:, self.columns]
        log_norm = _log_norm(x)
        return (self.log_radius.gradient(log_norm) - x.shape[1]) * x * np.exp(-2 * log_norm)

    def scores(self, r: Array, size: int) -> Array:
        return self.log_radius.scores(_log_norm(r[:, self.columns]), size)

    def tilted(self, change: Array) -> "Radial":
        return replace(self, log_radius=self.log_radius.tilted(change))

    def extended(self, shares: Array) -> "Radial":
        share = np.minimum(shares.sum(keepdims=True), 0.5)
        return replace(self, log_radius=self.log_radius.extended(share))


def student_log_prob(r: Array) -> Array:
    ndim = r.shape[1]
    height = lgamma((TAIL_DF + ndim) / 2) - lgamma(TAIL_DF / 2) - ndim / 2 * log(TAIL_DF * pi)
    return height - (TAIL_DF + ndim) / 2 * np.log1p(np.einsum("ni,ni->n", r, r) / TAIL_DF)


def student_transform(u: Array, spare: Array) -> Array:
    ndim = u.shape[1]
    return _direction(u) * np.sqrt(ndim * special.fdtri(ndim, TAIL_DF, spare))[:, None]


def _log_norm(x: Array) -> Array:
    return 0.5 * np.log(np.einsum("ni,ni->n", x, x) + 1e-300)[:, None]


def _direction(u: Array) -> Array:
    z = special.ndtri(u)
    return z * np.exp(-_log_norm(z))
