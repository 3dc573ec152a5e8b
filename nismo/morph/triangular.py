"""The triangular map: each axis's mean and log scale are linear in features of earlier axes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nismo.core.arrays import Array
from nismo.core.storage import Record

REACH = 8.0  # nonlinear atoms stop changing this many standard deviations out
MAX_LOG_SCALE = 15.0

# An atom is one function of one axis, numbered 1 + axis * KINDS + kind; atom 0 is the constant.
# A term is the product of two atoms. Saved Morphs depend on this order.
CURVES: tuple[Callable[[Array], Array], ...] = (
    lambda v: v * v,
    lambda v: v * v * v / np.sqrt(9 + v * v),
    lambda v: np.sqrt(1 + v * v),
    lambda v: np.tanh(v),
    lambda v: np.tanh(v - 1.2),
    lambda v: np.tanh(v + 1.2),
    lambda v: np.exp(0.5 * v),
    lambda v: np.exp(-0.5 * v),
)
KINDS = 1 + len(CURVES)  # kind 0 is the axis itself


def atom(axis: Array | int, kind: Array | int = 0) -> Array:
    return np.asarray(1 + axis * KINDS + kind)


def axis_of(atoms: Array) -> Array:
    """The axis that each atom reads; -1 for the constant."""
    return (atoms - 1) // KINDS


def evaluate_atoms(v: Array, atoms: Array) -> Array:
    """The values of some atoms, one a row, where ``v`` has one row an axis."""
    values, kinds = v[np.maximum(axis_of(atoms), 0)], np.where(atoms > 0, (atoms - 1) % KINDS, 0)
    for kind in set(kinds.tolist()) - {0}:
        rows = kinds == kind
        values[rows] = CURVES[kind - 1](np.clip(values[rows], -REACH, REACH))
    values[atoms == 0] = 1
    return values


def evaluate_terms(v: Array, terms: Array) -> Array:
    values, products = evaluate_atoms(v, terms[:, 0]), terms[:, 1] > 0
    if products.any():
        second = np.clip(evaluate_atoms(v, terms[products, 1]), -(REACH**2), REACH**2)
        values[products] *= second
    return values


@dataclass(frozen=True, eq=False)
class Triangular(Record, tag="Triangular"):
    """``r = (v - mean(v)) * exp(-log_scale(v))`` in the coordinates ``v = basis @ y``."""

    basis: Array
    terms: Array  # (count, 2) atoms, the larger first, in ascending order
    mean: Array  # (ndim, count)
    log_scale: Array  # (ndim, count)

    @classmethod
    def from_terms(
        cls, basis: Array, coefficients: dict[tuple[int, int, int, int], float]
    ) -> "Triangular":
        """Build from ``{(0 for mean or 1 for log scale, axis, atom, atom): coefficient}``."""
        keys = np.array(list(coefficients))
        terms, index = np.unique(keys[:, 2:], axis=0, return_inverse=True)
        matrices = np.zeros((2, len(basis), len(terms)))
        matrices[keys[:, 0], keys[:, 1], index.ravel()] = list(coefficients.values())
        return cls(basis, terms, *matrices)

    def coefficients(self) -> dict[tuple[int, int, int, int], float]:
        matrices, terms = np.array([self.mean, self.log_scale]), self.terms.tolist()
        return {
            (part, axis, terms[k][0], terms[k][1]): matrices[part, axis, k]
            for part, axis, k in np.argwhere(matrices).tolist()
        }

    def influence(self) -> Array:
        """For each axis, how many others' scales depend on it."""
        axes = axis_of(self.terms[:, 0])
        reads = axes[:, None] == np.arange(len(self.basis))
        return np.count_nonzero((self.log_scale != 0) @ reads, axis=0)

    def residuals(self, y: Array) -> tuple[Array, Array, Array]:
        """The coordinates, residuals and log scales, each with one row an axis."""
        v = self.basis @ y.T
        features = evaluate_terms(v, self.terms)
        log_scale = np.clip(self.log_scale @ features, -MAX_LOG_SCALE, MAX_LOG_SCALE)
        return v, (v - self.mean @ features) * np.exp(-log_scale), log_scale

    def forward(self, y: Array) -> tuple[Array, Array]:
        """The residuals, and the log Jacobian."""
        _, r, log_scale = self.residuals(y)
        return r.T, self._log_det - log_scale.sum(axis=0)

    def inverse(self, r: Array) -> Array:
        v, features = r.T.copy(), np.ones((len(self.terms), len(r)))
        for axes, known, solve in self._stages:
            new = slice(known.start, known.stop)
            features[new] = evaluate_terms(v, self.terms[new])
            log_scale = self.log_scale[axes, : known.stop] @ features[: known.stop]
            spread = v[axes] * np.exp(np.clip(log_scale, -MAX_LOG_SCALE, MAX_LOG_SCALE))
            v[axes] = solve @ (spread + self.mean[axes, : known.stop] @ features[: known.stop])
        return v.T @ self._unmix

    @cached_property
    def _stages(self) -> list[tuple[slice, range, Array]]:
        """Runs of axes that depend on each other only linearly, so that one solve serves each."""
        ndim, last = len(self.basis), axis_of(self.terms[:, 0])
        linear = (self.terms[:, 1] == 0) & (self.terms[:, 0] == atom(last)) & (last >= 0)
        coupling = np.zeros((ndim, ndim))
        coupling[:, last[linear]] = self.mean[:, linear]
        curved = (self.log_scale != 0) | ((self.mean != 0) & ~linear)
        needs = np.where(curved, last, -1).max(axis=1)
        starts = [0]
        for i in range(ndim):
            if needs[i] >= starts[-1]:
                starts.append(i)
        stages, done = [], 0
        for start, stop in zip(starts, [*starts[1:], ndim], strict=True):
            axes, known = slice(start, stop), int(last.searchsorted(start))
            solve = np.linalg.inv(np.eye(stop - start) - coupling[axes, axes])
            stages.append((axes, range(done, known), solve))
            done = known
        return stages

    @cached_property
    def _unmix(self) -> Array:
        return np.linalg.inv(self.basis).T

    @cached_property
    def _log_det(self) -> float:
        return float(np.linalg.slogdet(self.basis)[1])
