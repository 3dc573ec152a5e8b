"""Find evaluated points by their coordinates."""

import numpy as np

from nismo.core.arrays import Array
from nismo.core.candidates import Candidates


class PointIndex:
    """A sorted hash of some points, which keep their order."""

    def __init__(self, pieces: list[Candidates]) -> None:
        self.rows = Candidates.join(pieces) if any(map(len, pieces)) else None
        hashes = np.empty(0, np.uint64) if self.rows is None else _hash(self.rows.points)
        self.order = np.argsort(hashes, kind="stable")
        self.hashes = hashes[self.order]

    def __len__(self) -> int:
        return len(self.order)

    def find(self, points: Array) -> Array:
        """The first row that holds each point, or -1."""
        if self.rows is None:
            return np.full(len(points), -1)
        rows = self.order[np.minimum(self.hashes.searchsorted(_hash(points)), len(self) - 1)]
        return np.where((self.rows.points[rows] == points).all(axis=1), rows, -1)

    def runs(self, points: Array) -> dict[int, Candidates]:
        """Each unbroken run of known points, by its place among ``points``."""
        if self.rows is None:
            return {}
        rows = self.find(points)
        edges = np.flatnonzero(np.diff(rows >= 0, prepend=False, append=False)).reshape(-1, 2)
        return {start: self.rows[rows[start:stop]] for start, stop in edges.tolist()}


def _hash(points: Array) -> Array:
    bits = np.ascontiguousarray(points, float).view(np.uint64)
    factors = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64)
    return (bits ^ (bits >> np.uint64(32))) @ (factors | np.uint64(1))
