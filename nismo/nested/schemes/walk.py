"""Metropolis-Hastings walks on q0 above a threshold, advanced in lockstep."""

from dataclasses import dataclass, replace

import numpy as np

from nismo.core.arrays import Array
from nismo.core.candidates import Candidates, blank
from nismo.core.storage import digest
from nismo.model.callable import CallableModel
from nismo.morph import interface
from nismo.morph.interface import Proposal
from nismo.nested.schemes.moves import Move
from nismo.parallel.journal import Journal


@dataclass(frozen=True, eq=False)
class Walks:
    """A batch of walks, or the run of them given by ``rows``.

    Each walk first tries up to ``n_redraws`` fresh draws from q0, and takes the first that is
    above the threshold. It then makes ``n_steps`` moves.

    A part draws the whole batch's random numbers and works on arrays of the whole batch's
    shape, so that its rows come out the same to the last bit however the batch is divided.
    """

    starts: Candidates
    threshold: float
    move: Move
    scale: float
    n_steps: int
    n_redraws: int
    seed: int
    rows: slice
    needs_q0 = True

    @property
    def size(self) -> int:
        return len(self.starts)

    @property
    def cost(self) -> int:
        return self.n_steps + self.n_redraws

    @property
    def key(self) -> str:
        return digest((self.starts.points, self.threshold, self.scale, self.cost, self.seed))[:32]

    def recall(self, journal: Journal, label: str) -> dict[int, Candidates]:
        # Format 1 filed walks under their place in the run, so theirs must prove to be the same.
        placed = journal.pieces(label).items()
        same = {start: piece for start, piece in placed if piece.birth[0] == self.threshold}
        return same | journal.pieces(self.key)

    def part(self, start: int, stop: int) -> "Walks":
        return replace(self, rows=slice(start, stop))

    def run(self, model: CallableModel, q0: Proposal) -> Candidates:
        rng, n = np.random.default_rng(self.seed), self.size
        state, mine = _State(self.starts, model, self.threshold), np.zeros(n, bool)
        mine[self.rows] = True
        n_accepted = np.zeros(n, np.int32)
        if self.n_redraws:
            fresh = interface.sample(q0, n * self.n_redraws, rng)
            log_fresh = interface.log_prob(q0, fresh, own_draws=True)
            for k in range(0, len(fresh), n):
                waiting = mine & (n_accepted == 0)
                n_accepted[state.attempt(fresh[k : k + n], log_fresh[k : k + n], waiting)] += 1
        for allowance in rng.standard_exponential((self.n_steps, n)):
            points, log_hastings = self.move(state.columns["points"], rng)
            log_q0 = interface.log_prob(q0, points)
            # The test on q0 comes first, since it is cheap and spares many likelihood calls.
            passed = log_q0 - state.columns["log_q0"] + log_hastings > -allowance
            new = (points != state.columns["points"]).any(axis=1)
            n_accepted[state.attempt(points, log_q0, passed & mine & new)] += 1
        # A walk that never moved is a copy, and must not be taken for a plateau's tie.
        log_psi = state.columns["log_psi"]
        ulp = np.spacing(np.maximum(np.abs(log_psi), 1))
        log_psi += (n_accepted == 0) * (1 + 1000 * rng.random(n)) * ulp
        state.columns.update(birth=np.full(n, self.threshold), n_accepted=n_accepted)
        return Candidates(**state.columns)[self.rows]


class _State:
    """Where the walks are."""

    def __init__(self, starts: Candidates, model: CallableModel, threshold: float) -> None:
        self.model, self.threshold = model, threshold
        self.columns = {name: column.copy() for name, column in starts.columns().items()}
        self.columns["n_calls"][:] = 0

    def attempt(self, points: Array, log_q0: Array, wanted: Array) -> Array:
        """Move each wanted walk to its point if that is above the threshold; return those moved."""
        tried = wanted.nonzero()[0]
        if not len(tried):
            return tried
        trial = self.model.evaluate(points[tried], log_q0[tried])
        self.model.refuse_nan(trial)
        above = (trial.log_psi > self.threshold).nonzero()[0]
        moved = tried[above]
        self.columns["n_calls"][tried] += trial.n_calls
        for name in ("points", "log_likelihood", "log_prior", "log_q0", "log_psi"):
            self.columns[name][moved] = getattr(trial, name)[above]
        if trial.blobs is not None:
            blobs = self.columns.setdefault("blobs", blank(trial.blobs, len(points)))
            blobs[moved] = trial.blobs[above]
        return moved
