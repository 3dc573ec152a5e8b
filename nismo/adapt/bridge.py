"""A bridge between the user's draws and Morphs, for when draws of q0 cannot reach the posterior.

It needs only that the two overlap (Meng & Wong 1996). But it takes the draws for the whole
posterior, so its result is never called reliable.
"""

import math

import numpy as np
from scipy import special

from nismo.adapt.run import Run
from nismo.core.arrays import Array
from nismo.morph.training import SEGMENTS, Sample

FOLDS = 3  # each is weighed under a Morph that was fitted to the others
NEW_PER_DRAW = 10  # more add little, since the posterior's draws then limit the error
MOST_DRAWS = 6_000


def estimate(run: Run, draws: Sample) -> tuple[float, float] | None:
    """Log Z and its error; None if the limits leave too little for it."""
    fold, found = np.arange(len(draws)) * SEGMENTS // len(draws) % FOLDS, []
    for k in range(FOLDS):
        if run.pool.out_of_time:
            break
        train, held = draws[fold != k], draws[fold == k]
        q0, calls = run.layers.fit(train, held), run.pool.calls_left / (FOLDS - k)
        x = held.equal(int(min(MOST_DRAWS / FOLDS, calls / 3)), run.rng)
        old = run.pool.evaluate(x, q0.log_prob(x))
        new = run.draw("bridge", q0, int(min(NEW_PER_DRAW * len(x), max(calls - len(x), 0))))
        if old is not None and new and new[0].points.log_psi.max() > -np.inf:
            found.append(_bridged(old.log_psi, new[0].points.log_psi, min(held.size, len(old))))
    if not found:
        return None
    values, variances = np.transpose(found)
    return float(values.mean()), math.sqrt(variances.sum()) / len(found)


def _bridged(old: Array, new: Array, n_old: float) -> tuple[float, float]:
    """From log Psi at draws of the posterior, which are worth ``n_old``, and at draws of q0."""
    from scipy import optimize

    old, new = (np.maximum(log_psi, new.max() - 1e6) for log_psi in (old, new))
    odds = math.log(n_old / len(new))

    def log_terms(logz: float) -> tuple[Array, Array]:
        """The chance that each point would be taken for one of the other kind."""
        return special.log_expit(logz - old - odds), special.log_expit(new + odds - logz)

    def imbalance(logz: float) -> float:
        of_old, of_new = map(special.logsumexp, log_terms(logz))
        return float(of_old + math.log(n_old / len(old)) - of_new)

    both = np.append(old, new)
    logz = optimize.brentq(imbalance, both.min() - 50, both.max() + 50, maxiter=500)
    spreads = [np.var(len(terms) * special.softmax(terms)) for terms in log_terms(logz)]
    return logz, float(spreads[0] / n_old + spreads[1] / len(new))
