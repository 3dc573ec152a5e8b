"""Metropolis-Hastings walks on q0 above a threshold, advanced in lockstep."""

from dataclasses import dataclass, replace

import numpy as np

from nismo import proposal
from nismo.candidates import Candidates, blank
from nismo.model import CallableModel
from nismo.proposal import Proposal
from nismo.schemes.moves import Move


@dataclass(frozen=True, eq=False)
class Walks:
    """A batch of walks, or the run of them given by ``rows``.

    A part draws the whole batch's random numbers and works on arrays of the whole batch's
    shape, so that its rows come out the same to the last bit however the batch is divided.
    """

    starts: Candidates
    threshold: float
    move: Move
    scale: float
    cost: int  # the number of steps
    seed: int
    rows: slice
    needs_q0 = True

    @property
    def size(self) -> int:
        return len(self.starts)

    def part(self, start: int, stop: int) -> "Walks":
        return replace(self, rows=slice(start, stop))

    def run(self, model: CallableModel, q0: Proposal) -> Candidates:
        rng, n = np.random.default_rng(self.seed), self.size
        state = {name: column.copy() for name, column in self.starts.columns().items()}
        n_calls, n_accepted, mine = np.zeros(n, np.int32), np.zeros(n, np.int32), np.zeros(n, bool)
        mine[self.rows] = True
        nudge = 1 + 1000 * rng.random(n)
        for _ in range(self.cost):
            points, log_hastings = self.move(state["points"], rng)
            log_q0 = proposal.log_prob(q0, points)
            # The test on q0 comes first, since it is cheap and spares many likelihood calls.
            passed = log_q0 - state["log_q0"] + log_hastings > -rng.standard_exponential(n)
            tried = np.flatnonzero(passed & mine & (points != state["points"]).any(axis=1))
            if not len(tried):
                continue
            trial = model.evaluate(points[tried], log_q0[tried])
            above = trial.log_psi > self.threshold
            moved = tried[above]
            n_calls[tried] += trial.n_calls
            n_accepted[moved] += 1
            for name in ("points", "log_likelihood", "log_prior", "log_q0", "log_psi"):
                state[name][moved] = getattr(trial, name)[above]
            if trial.blobs is not None:
                state.setdefault("blobs", blank(trial.blobs, n))[moved] = trial.blobs[above]
        # A walk that never moved is a copy, and must not be taken for a plateau's tie.
        ulp = np.spacing(np.maximum(np.abs(state["log_psi"]), 1))
        state["log_psi"] += (n_accepted == 0) * nudge * ulp
        state.update(birth=np.full(n, self.threshold), n_calls=n_calls, n_accepted=n_accepted)
        return Candidates(**state)[self.rows]
