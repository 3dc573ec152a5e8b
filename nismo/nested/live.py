"""The live points, and the textbook quadrature over those that die."""

import heapq
import math

import numpy as np

from nismo.core.arrays import log_sum_exp
from nismo.core.candidates import Candidates
from nismo.nested.stopping import Step
from nismo.results import quadrature
from nismo.results.history import NestedRun


def _log_add(a: float, b: float) -> float:
    high, low = (a, b) if a > b else (b, a)
    return high if low == -math.inf else high + math.log1p(math.exp(low - high))


class LiveSet:
    """A heap of ``(log Psi, row of the record)``, with sums that make each step cost log N."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.heap: list[tuple[float, int]] = []
        self.top = -math.inf
        self.sum = self.sum_squares = 0.0  # of Psi / exp(top)
        self.log_x, self.logz_dead = 0.0, -math.inf
        self.dead: list[int] = []
        self.dead_log_x: list[float] = []
        self.threshold = -math.inf

    def add(self, log_psi: float, row: int) -> None:
        heapq.heappush(self.heap, (log_psi, row))
        if log_psi > self.top:
            shrink, self.top = math.exp(self.top - log_psi), log_psi
            self.sum, self.sum_squares = self.sum * shrink, self.sum_squares * shrink**2
        self._tally(log_psi, 1)

    def remove_lowest(self) -> list[int]:
        """Remove the lowest point and any tied with it, and add their shells to the evidence.

        The volume shrinks by ``exp(-1/n)`` for each, with ``n`` falling by one at each tie.
        """
        self.threshold, before, removed = self.heap[0][0], self.log_x, []
        while self.heap and self.heap[0][0] == self.threshold:
            self.log_x -= 1 / len(self.heap)
            self.dead_log_x.append(self.log_x)
            removed.append(heapq.heappop(self.heap)[1])
            self._tally(self.threshold, -1)
        self.dead += removed
        shell = before + math.log(-math.expm1(self.log_x - before))
        self.logz_dead = _log_add(self.logz_dead, self.threshold + shell)
        return removed

    @property
    def flat(self) -> bool:
        """Whether the live points tie to rounding, so that nothing is left to climb."""
        return self.top - self.heap[0][0] <= 1e-10 + 1e-14 * abs(self.top)

    def step(self, n_proposals: int, n_calls: int) -> Step:
        logz_live = self.log_x + self.top + math.log(self.sum / len(self.heap))
        logz = _log_add(self.logz_dead, logz_live)
        remaining = logz - self.logz_dead, math.exp(logz_live - logz)
        spread = self.sum**2 / self.sum_squares, self.top
        return Step(
            len(self.dead),
            self.threshold,
            self.log_x,
            logz,
            *remaining,
            *spread,
            n_proposals,
            n_calls,
        )

    def finish(self, record: Candidates) -> NestedRun:
        """Give the live points equal shares of the volume that is left, and normalise."""
        dead = record[np.array(self.dead, int)]
        live = record[np.array([row for _, row in sorted(self.heap)], int)]
        log_x = np.array(self.dead_log_x)
        before = np.concatenate([[0], log_x])[:-1]
        shells = before + np.log(-np.expm1(log_x - before))
        rest = np.full(len(live), self.log_x - math.log(max(len(live), 1)))
        log_psi = np.concatenate([dead.log_psi, live.log_psi])
        terms = log_psi + np.concatenate([shells, rest])
        if self.top == -math.inf:
            return NestedRun(-math.inf, math.inf, 0.0, self.size, dead, live, log_x, terms)
        logz = float(log_sum_exp(terms))
        h = quadrature.information(log_psi, terms - logz, logz)
        return NestedRun(
            logz, math.sqrt(h / self.size), h, self.size, dead, live, log_x, terms - logz
        )

    def _tally(self, log_psi: float, sign: int) -> None:
        if log_psi > -math.inf:
            psi = math.exp(log_psi - self.top)
            self.sum += sign * psi
            self.sum_squares += sign * psi * psi
