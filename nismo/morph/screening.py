"""Rank every feature that could join the triangular map by its score statistic."""

import copy

import numpy as np

from nismo.core.arrays import Array
from nismo.morph.triangular import KINDS, atom, evaluate_atoms

ROWS = 4_000  # a feature that this many rows cannot show is not worth a place
MOST_SCREENED = 100  # axes, past which each is screened on a few, or time would grow as the cube
FIRST, TIED = 12, 8


class Screen:
    """The atoms of every axis, each curve freed of its axis's own constant and linear part."""

    def __init__(self, v: Array) -> None:
        self.rows = slice(None, None, -(-v.shape[1] // ROWS))
        v = np.clip(v[:, self.rows], -1e3, 1e3)  # so that fourth powers fit in single precision
        values = evaluate_atoms(v, atom(0) + np.arange(len(v) * KINDS)).reshape(len(v), KINDS, -1)
        values -= values.mean(axis=2, keepdims=True)
        line = values[:, :1] / (values[:, :1].std(axis=2, keepdims=True) + 1e-12)
        values[:, 1:] -= (values[:, 1:] * line).mean(axis=2, keepdims=True) * line
        self.atoms = values.reshape(len(v) * KINDS, -1).astype(np.float32)
        self.squares, self.axes = self.atoms**2, np.arange(len(v))

    def among(self, axes: Array) -> "Screen":
        """A screen that offers only these axes, in ascending order."""
        part, atoms = copy.copy(self), (axes[:, None] * KINDS + np.arange(KINDS)).ravel()
        part.axes, part.atoms, part.squares = axes, self.atoms[atoms], self.squares[atoms]
        return part

    def singles(self, pulls: Array, n_axes: int) -> Array:
        """``|z|`` of each atom of the first axes for each row of scores: (rows, axes, KINDS)."""
        pulls, axes = self._scaled(pulls), self.axes[self.axes < n_axes]
        stop, found = len(axes) * KINDS, np.zeros((len(pulls), n_axes, KINDS), np.float32)
        z = np.abs(pulls @ self.atoms[:stop].T) / np.sqrt(pulls**2 @ self.squares[:stop].T + 1e-30)
        found[:, axes] = z.reshape(len(pulls), len(axes), KINDS)
        return found

    def pairs(self, pull: Array, n_axes: int) -> Array:
        """``|z|`` of the product of each two of the first ``axes``, in the lower triangle."""
        pull, stop = self._scaled(pull), np.count_nonzero(self.axes < n_axes) * KINDS
        v, squares = self.atoms[:stop:KINDS], self.squares[:stop:KINDS]
        return np.tril(
            np.abs((v * pull) @ v.T) / np.sqrt((squares * pull**2) @ squares.T + 1e-30), -1
        )

    def _scaled(self, pulls: Array) -> Array:
        pulls = pulls[..., self.rows]
        scaled = pulls / (np.abs(pulls).max(axis=-1, keepdims=True) + 1e-300)
        return np.where(np.abs(scaled) > 1e-9, scaled, 0).astype(np.float32)  # no slow subnormals


def likely_parents(v: Array, residuals: Array) -> list[Array]:
    """For each axis, the earlier ones that are worth screening: the first few, which are the hubs,
    and those whose value or size best predicts its residual or the size of that."""

    def standard(rows: Array) -> Array:
        rows = rows[:, :: -(-rows.shape[1] // ROWS)].astype(np.float32)
        return (rows - rows.mean(axis=1, keepdims=True)) / (rows.std(axis=1, keepdims=True) + 1e-30)

    targets, features = ([standard(a), standard(np.abs(a))] for a in (residuals, v))
    ties = sum((target @ feature.T) ** 2 for target in targets for feature in features)
    return [
        np.union1d(np.arange(min(i, FIRST)), np.argsort(-row[:i])[:TIED])
        for i, row in enumerate(np.asarray(ties))
    ]
