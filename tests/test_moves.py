"""Every move leaves q0 above a threshold as it is."""

import numpy as np
import pytest
from cases import Normal, boxed
from scipy import stats

import nismo
from nismo.nested.schemes import moves
from nismo.nested.schemes.walk import Walks

Q0 = Normal(3, 1.0)
# Psi exceeds the threshold on one side of a plane, which cuts q0 to a known shape.
MODEL = boxed(lambda x: Q0.log_prob(x) + x[:, 0], None, [(-50, 50)] * 3).model
EDGE = 0.5


def slide(others):
    curved = others * np.exp(0.4 * others[:, :1] * [0, 1, 1])
    return moves.Slide(nismo.MorphProposal.fit(curved).density.components[0], np.arange(3))


def unbalanced(others):
    return lambda x, rng: (moves.Stretch(others, 1.0)(x, rng)[0], np.zeros(len(x)))


MOVES = {
    "gaussian": lambda others: moves.Gaussian.like(others, 1.0),
    "differential evolution": lambda others: moves.DifferentialEvolution(others, 1.0),
    "stretch": lambda others: moves.Stretch(others, 1.0),
    "mixture": lambda others: nismo.EnsembleWalk().move(others, 1.0),
    "independent": lambda others: moves.Independent(Normal(3, 1.7)),
    "slide": slide,
}


def least_p_value(make_move, n_redraws=0):
    rng, first = np.random.default_rng(0), stats.truncnorm(EDGE, np.inf)
    x = np.column_stack([first.rvs(6000, random_state=rng), rng.normal(size=(6000, 2))])
    starts, threshold = MODEL.evaluate(x[1000:], Q0.log_prob(x[1000:])), EDGE - 3 * np.log(100)
    walks = Walks(starts, threshold, make_move(x[:1000]), 1.0, 30, n_redraws, 1, slice(None))
    ends = walks.run(MODEL, Q0)
    assert ends.n_accepted.mean() > 2
    radii = (ends.points[:, 1:] ** 2).sum(axis=1)
    tests = (ends.points[:, 0], first), (ends.points[:, 1], stats.norm), (radii, stats.chi2(2))
    return min(stats.kstest(values, law.cdf).pvalue for values, law in tests)


@pytest.mark.parametrize("n_redraws", [0, 3])
@pytest.mark.parametrize("name", MOVES)
def test_stationarity(name, n_redraws):
    assert least_p_value(MOVES[name], n_redraws) > 1e-3


def test_the_test_sees_a_missing_hastings_term():
    assert least_p_value(unbalanced) < 1e-9
