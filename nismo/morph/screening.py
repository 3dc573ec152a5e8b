"""Rank every feature that could join the triangular map by its score statistic."""

import numpy as np

from nismo.core.arrays import Array
from nismo.morph.triangular import KINDS, atom, evaluate_atoms

ROWS = 4_000  # a feature that this many rows cannot show is not worth a place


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
        self.squares = self.atoms**2

    def singles(self, pulls: Array, n_axes: int) -> Array:
        """``|z|`` of each atom of the first axes for each row of scores: (rows, axes, KINDS)."""
        pulls, stop = self._scaled(pulls), n_axes * KINDS
        z = np.abs(pulls @ self.atoms[:stop].T) / np.sqrt(pulls**2 @ self.squares[:stop].T + 1e-30)
        return z.reshape(len(pulls), n_axes, KINDS)

    def pairs(self, pull: Array, n_axes: int) -> Array:
        """``|z|`` of the product of each two of the first axes, in the lower triangle."""
        pull, stop = self._scaled(pull), n_axes * KINDS
        v, squares = self.atoms[:stop:KINDS], self.squares[:stop:KINDS]
        return np.tril(
            np.abs((v * pull) @ v.T) / np.sqrt((squares * pull**2) @ squares.T + 1e-30), -1
        )

    def _scaled(self, pulls: Array) -> Array:
        pulls = pulls[..., self.rows]
        scaled = pulls / (np.abs(pulls).max(axis=-1, keepdims=True) + 1e-300)
        return np.where(np.abs(scaled) > 1e-9, scaled, 0).astype(np.float32)  # no slow subnormals
