"""Coordinates in which a Morph's triangular map has straightened curves and funnels."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from nismo.core.arrays import Array, quantiles
from nismo.core.candidates import Candidates
from nismo.gradients.interface import Coordinates
from nismo.model.callable import CallableModel
from nismo.morph import ordering
from nismo.morph.regression import fit_curved
from nismo.morph.training import Sample
from nismo.morph.triangular import Triangular

SCORES = np.linspace(-2.4, 2.4, 13)  # normal scores of the quantiles that a skew is fitted to
MOST_SKEW = 0.6


@dataclass(frozen=True, eq=False)
class Bent:
    """Each residual is ``centre + width * (e + skew * hypot(1, e))`` of its coordinate ``e``.

    Unlike the Morph's own tables, that is smooth enough for dynamics.
    """

    inner: Coordinates
    mean: Array
    scale: Array
    map_: Triangular
    centre: Array
    width: Array
    skew: Array

    @classmethod
    def fit(cls, inner: Coordinates, draws: Sample, expired: Callable[[], bool]) -> "Bent":
        y, weights = inner.straightened(draws.x), draws.weights
        y = (y - (mean := y.mean(axis=0))) / (scale := y.std(axis=0))
        order, natural = ordering.axis_order(y, weights)[0], np.array([-mean, 0 * mean + 1]) / scale
        map_ = replace(fit_curved(y, weights, order, expired, natural), limits=None)
        design = np.column_stack([0 * SCORES + 1, SCORES, np.hypot(1, SCORES)])
        seen = quantiles(map_.forward(y)[0], weights, special.ndtr(SCORES))
        centre, width, bend = np.linalg.lstsq(design, seen, rcond=None)[0]
        return cls(
            inner, mean, scale, map_, centre, width, (bend / width).clip(-MOST_SKEW, MOST_SKEW)
        )

    def straightened(self, y: Array) -> Array:
        y = self.inner.straightened(y)
        t = (self.map_.forward((y - self.mean) / self.scale)[0] - self.centre) / self.width
        return (t - self.skew * np.sqrt(t**2 + 1 - self.skew**2)) / (1 - self.skew**2)

    def evaluate(self, model: CallableModel, e: Array) -> Candidates:
        y, rate = self._standard(e), self.width * (1 + self.skew * e / np.hypot(1, e))
        log_jacobian = np.log(rate * self.scale).sum(axis=1) - self.map_.forward(y)[1]
        found = self.inner.evaluate(model, self.mean + self.scale * y)
        return found.under(found.log_q0 - np.nan_to_num(log_jacobian))

    def gradient(self, model: CallableModel, e: Array) -> Array:
        y, root = self._standard(e), np.hypot(1, e)
        slopes = self.scale * self.inner.gradient(model, self.mean + self.scale * y)
        rate = 1 + self.skew * e / root
        found = self.map_.pulled(y, slopes) * self.width * rate + self.skew / (root**3 * rate)
        return np.where(np.isfinite(found), found, 0)

    def _standard(self, e: Array) -> Array:
        return self.map_.inverse(self.centre + self.width * (e + self.skew * np.hypot(1, e)))
