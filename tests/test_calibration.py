"""Over many seeds there is no bias, and the error bar holds."""

import numpy as np
import pytest
from cases import SCHEMES, SHAPES, TRAPS, gaussian, heavy_tails, hierarchy

import nismo

pytestmark = pytest.mark.filterwarnings("ignore::nismo.NISMOWarning")


def check(case, results):
    sigma = np.array([case.sigma(result) for result in results])
    n = len(sigma)
    assert abs(sigma.mean()) < 0.15 + 3 / np.sqrt(n)
    assert np.mean(np.abs(sigma) < 2) > 0.954 - 3 * 0.21 / np.sqrt(n)
    assert np.abs(sigma).max() < 4.5
    assert 0.4 < sigma.std() < 1.4
    assert np.mean([result.reliable for result in results]) >= 0.9


@pytest.mark.parametrize("seeds", [30, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_schemes(scheme, seeds):
    case = gaussian()
    q0 = case.morph(groups=[])
    options = {"n_live": 100, "proposal_scheme": scheme}
    check(
        case,
        [nismo.NISMOSampler(case.model, q0, rng=s, **options).run(dlogz=0.1) for s in range(seeds)],
    )


def over_seeds(case, seeds):
    results = [nismo.evidence(case.model, case.draws(seed=s), rng=s) for s in range(seeds)]
    check(case, results)
    assert np.mean([result.success for result in results]) >= 0.8
    return results


@pytest.mark.parametrize("case", [heavy_tails(), hierarchy(5, 0.2)], ids=["heavy tails", "neck"])
def test_evidence_where_the_draws_hide_mass(case):
    assert np.median([result.n_likelihood_calls for result in over_seeds(case, 20)]) < 6_000


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES | TRAPS)
def test_evidence(shape):
    over_seeds((SHAPES | TRAPS)[shape](), 40)
