"""The triangular map: each axis's mean and log scale are linear in features of earlier axes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from nismo.core.arrays import Array
from nismo.core.storage import Record

REACH = 8.0  # nonlinear atoms stop changing this many standard deviations out
MAX_LOG_SCALE = 15.0
STEP = 1e-6  # of the difference that gives an atom's slope
MEAN, LOG_SCALE, GATE, GATED_MEAN = PARTS = range(4)  # of an axis's conditional law
Term = tuple[int, int]  # two atoms
CONSTANT: Term = (0, 0)
Key = tuple[int, int, int, int]  # part, axis, atom, atom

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


def line(axis: Array | int) -> Term:
    """The term that is an axis itself."""
    return int(atom(axis)), 0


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


def pooling(gate: Array, gated: Array | bool) -> tuple[Array, Array]:
    """The logistic function of the gate and its log; one and zero where there is no gate."""
    log_w = (np.minimum(gate, 0) - np.log1p(np.exp(-np.abs(gate)))) * gated
    return np.exp(log_w), log_w


def mean_and_log_scale(parts: Array, gated: Array | bool) -> tuple[Array, Array]:
    """An axis's law from the values of its ``PARTS``, the first two alone if it has no gate."""
    mean, log_scale = parts[MEAN], parts[LOG_SCALE]
    if np.any(gated):
        w, log_w = pooling(parts[GATE], gated)
        mean, log_scale = mean + w * parts[GATED_MEAN], log_scale + 0.5 * log_w
    return mean, np.clip(log_scale, -MAX_LOG_SCALE, MAX_LOG_SCALE)


def chain_rule(parts: Array, gated: Array | bool) -> tuple[Array, Array]:
    """The derivatives of the mean, and of the log scale, by each of the ``PARTS``."""
    w = pooling(parts[GATE], gated)[0]
    one, zero = np.ones(w.shape), np.zeros(w.shape)
    by_mean = [one, zero, parts[GATED_MEAN] * w * (1 - w), w * gated]
    return np.array(by_mean), np.array([zero, one, 0.5 * (1 - w), zero])


@dataclass(frozen=True, eq=False)
class Triangular(Record, tag="Triangular"):
    """``r = (v - mean(v)) * exp(-log_scale(v))`` in the coordinates ``v = basis @ y``.

    A group of a hierarchical model has the precision ``a + b / tau**2``, and a mean between the
    population's and its own data's. With ``w = expit(gate)`` and a gate that is linear in
    ``log(tau)``, that is a variance times ``w`` and a mean plus ``w * gated_mean``. The form holds
    down the whole neck of the funnel, where no draw may have gone. All else levels off there, so
    it is held as it is at the edge of the draws.
    """

    basis: Array
    terms: Array  # (count, 2) atoms, the larger first, in ascending order
    mean: Array  # (ndim, count), like the next three
    log_scale: Array
    gate: Array | None = None  # an axis whose row is zero has no gate
    gated_mean: Array | None = None
    limits: Array | None = None  # (2, ndim, 1): past these, only the gates follow an axis
    turn: Array | None = None  # a last linear map, to the directions in which r is a product

    @classmethod
    def from_terms(
        cls, basis: Array, coefficients: dict[Key, float], limits: Array | None = None
    ) -> "Triangular":
        keys = np.array(list(coefficients))
        terms, index = np.unique(keys[:, 2:], axis=0, return_inverse=True)
        matrices = np.zeros((len(PARTS), len(basis), len(terms)))
        matrices[keys[:, 0], keys[:, 1], index.ravel()] = list(coefficients.values())
        if not matrices[GATE].any():
            return cls(basis, terms, matrices[MEAN], matrices[LOG_SCALE])
        return cls(basis, terms, *matrices, limits)  # type: ignore[call-arg]

    def coefficients(self) -> dict[Key, float]:
        terms = self.terms.tolist()
        return {
            (part, axis, terms[k][0], terms[k][1]): self._matrices[part, axis, k]
            for part, axis, k in np.argwhere(self._matrices).tolist()
        }

    @cached_property
    def gated(self) -> Array:
        """Whether each axis has a gate, as a column."""
        return np.asarray(self._matrices[GATE : GATE + 1].any(axis=(0, 2)))[:, None]

    @property
    def is_affine(self) -> bool:
        return bool((self._lines | (self.terms[:, 0] == 0)).all()) and not self.influence().any()

    @property
    def is_hierarchy(self) -> bool:
        """Whether so many axes have gates that no other form is worth the time to try."""
        return bool(self.gated.sum() >= max(6, 0.4 * len(self.basis)))

    def influence(self) -> Array:
        """For each axis, how many others' scales depend on it."""
        reads = axis_of(self.terms[:, 0])[:, None] == np.arange(len(self.basis))
        return np.count_nonzero(self._matrices[LOG_SCALE : GATE + 1].any(axis=0) @ reads, axis=0)

    def parts(self, v: Array) -> Array:
        """The values of the ``PARTS`` that the map has, each with one row an axis."""
        return self._parts(slice(None), evaluate_terms(self.within(v), self.terms), v)

    def within(self, v: Array) -> Array:
        """The coordinates as every part but the gate sees them."""
        return v if self.limits is None else np.clip(v, *self.limits)

    def _parts(self, axes: slice, features: Array, v: Array) -> Array:
        parts = self._matrices[:, axes, : len(features)] @ features
        if self.limits is not None:
            parts[GATE] += self.gate_slopes[axes] @ (v - self.within(v))
        return parts

    @cached_property
    def gate_slopes(self) -> Array:
        """The slope of each axis's gate along each axis."""
        return self._slopes(self._matrices[GATE : GATE + 1].sum(axis=0))

    def _slopes(self, matrix: Array) -> Array:
        slopes = np.zeros((len(self.basis),) * 2)
        slopes[:, axis_of(self.terms[self._lines, 0])] = matrix[:, self._lines]
        return slopes

    @cached_property
    def _lines(self) -> Array:
        first = self.terms[:, 0]
        return (self.terms[:, 1] == 0) & (first == atom(axis_of(first))) & (first > 0)

    def forward(self, y: Array) -> tuple[Array, Array]:
        """The residuals, and the log Jacobian."""
        v = self.basis @ y.T
        mean, log_scale = mean_and_log_scale(self.parts(v), self.gated)
        r = ((v - mean) * np.exp(-log_scale)).T
        return r if self.turn is None else r @ self.turn.T, self._log_det - log_scale.sum(axis=0)

    def inverse(self, r: Array) -> Array:
        v = r.T.copy() if self.turn is None else np.linalg.solve(self.turn, r.T)
        features = np.ones((len(self.terms), len(r)))
        for axes, known, solve in self._stages:
            new = slice(known.start, known.stop)
            features[new] = evaluate_terms(self.within(v), self.terms[new])
            parts = self._parts(axes, features[: known.stop], v)
            mean, log_scale = mean_and_log_scale(parts, self.gated[axes])
            v[axes] = solve @ (v[axes] * np.exp(log_scale) + mean)
        return v.T @ self._unmix

    def pulled(self, y: Array, slopes: Array) -> Array:
        """A log density's gradient by ``y``, as that of the residuals' log density by them.

        It is for a map with no limits and no turn, and runs the stages of ``inverse`` backwards.
        """
        v, adjoint = self.basis @ y.T, self._unmix @ slopes.T
        parts = np.pad(self.parts(v), ((0, len(PARTS) - len(self._matrices)), (0, 0), (0, 0)))
        mean, log_scale = mean_and_log_scale(parts, self.gated)
        by_mean, by_scale = chain_rule(parts, self.gated)
        values = [evaluate_atoms(v, atoms) for atoms in self.terms.T]
        rates = [
            (evaluate_atoms(v + STEP, atoms) - own) / STEP * other
            for atoms, own, other in zip(self.terms.T, values, values[::-1], strict=True)
        ]
        of_terms, count = np.zeros(values[0].shape), len(self._matrices)
        for axes, known, solve in reversed(self._stages):
            own = adjoint[axes] = solve.T @ adjoint[axes]
            pulls = own * by_mean[:, axes] + (own * (v[axes] - mean[axes]) + 1) * by_scale[:, axes]
            of_terms[: known.stop] += np.tensordot(
                self._matrices[:, axes, : known.stop], pulls[:count], ((0, 1), (0, 1))
            )
            for atoms, rate in zip(self.terms.T, rates, strict=True):
                read, term = np.unique(axis_of(atoms[known]), return_inverse=True)
                adjoint[read] += np.eye(len(read))[:, term] @ (of_terms[known] * rate[known])
        return (adjoint * np.exp(log_scale)).T

    @cached_property
    def _matrices(self) -> Array:
        matrices = self.mean, self.log_scale, self.gate, self.gated_mean
        return np.array([matrix for matrix in matrices if matrix is not None])

    @cached_property
    def _stages(self) -> list[tuple[slice, range, Array]]:
        """Runs of axes that depend on each other only linearly, so that one solve serves each."""
        ndim, last = len(self.basis), axis_of(self.terms[:, 0])
        limited: Any = (
            np.zeros(ndim, bool)
            if self.limits is None
            else np.isfinite(self.limits).any(axis=(0, 2))
        )
        linear, coupling = self._lines & ~limited[last], self._slopes(self.mean)
        curved = self._matrices[LOG_SCALE:].any(axis=0) | ((self.mean != 0) & ~linear)
        needs = np.where(curved, last, -1).max(axis=1)
        starts = [0]
        for i in range(ndim):
            if needs[i] >= starts[-1]:
                starts.append(i)
        stages, done = [], 0
        for start, stop in zip(starts, [*starts[1:], ndim], strict=True):
            axes, known = slice(start, stop), int(last.searchsorted(start))
            # Forward substitution, which unlike a pivoted solve cannot meet a singular matrix.
            unit = np.eye(stop - start)
            solve = linalg.solve_triangular(unit - coupling[axes, axes], unit, lower=True)
            stages.append((axes, range(done, known), solve))
            done = known
        return stages

    @cached_property
    def _unmix(self) -> Array:
        return np.linalg.inv(self.basis).T

    @cached_property
    def _log_det(self) -> float:
        return float(sum(np.linalg.slogdet(m)[1] for m in (self.basis, self.turn) if m is not None))
