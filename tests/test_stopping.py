"""Scientific stopping rules, and hard limits."""

import time

import numpy as np
import pytest
from cases import SCHEMES, Counted, gaussian

import nismo
from nismo import NISMOSampler, StoppingPolicy

pytestmark = pytest.mark.filterwarnings("ignore::nismo.NISMOWarning")
CASE = gaussian()
Q0 = CASE.morph(groups=[])


def run(scheme="fixed_morph", case=CASE, **options):
    return NISMOSampler(case.model, Q0, n_live=60, rng=0, proposal_scheme=scheme).run(**options)


@pytest.mark.parametrize(
    ("criterion", "holds"),
    [
        (nismo.RemainingLogZ(0.2), lambda h: h.remaining_dlogz < 0.2),
        (nismo.RemainingFraction(0.3), lambda h: h.remaining_fraction < 0.3),
        (nismo.LiveESS(45), lambda h: h.live_ess >= 45),
    ],
)
def test_a_criterion_stops_at_the_first_step_where_it_holds(criterion, holds):
    result = run(stopping=criterion)
    assert (result.success, result.termination_reason) == (True, criterion.name)
    assert np.flatnonzero(holds(result.history)).tolist() == [len(result.history.logz) - 1]


def test_stability():
    logz = run(stopping=nismo.StableLogZ(0.03, window=20)).history.logz
    assert np.ptp(logz[-21:]) <= 0.03 < np.ptp(logz[-22:-1])


def test_policies_combine():
    def length(*criteria, **options):
        return run(stopping=StoppingPolicy(criteria, **options)).nested.n_iterations

    early, late = nismo.RemainingLogZ(0.5), nismo.RemainingLogZ(0.1)
    assert length(early, late, mode="any") == length(early) < length(late) == length(early, late)
    assert length(late, consecutive=5) == length(late) + 4
    assert length(early, min_iterations=300) == 300


@pytest.mark.parametrize("scheme", SCHEMES)
def test_an_error_target_is_met_even_below_what_one_pass_gives(scheme):
    result = run(scheme, logzerr=0.025)
    assert result.success
    assert 0.01 < result.logzerr <= 0.025
    assert abs(CASE.sigma(result)) < 4


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("budget", [1, 7, 59, 100, 777, 3000])
def test_the_call_limit_is_never_exceeded(scheme, budget):
    counted = Counted(CASE.model.log_likelihood_fn)
    case = CASE.but(log_likelihood_fn=counted)
    result = run(scheme, case, dlogz=1e-9, max_likelihood_calls=budget)
    assert (result.success, result.termination_reason) == (False, "max_likelihood_calls")
    assert budget - 60 <= result.n_likelihood_calls == counted.n <= budget
    assert result.posterior_weights.sum() == pytest.approx(1)
    assert "Stopped before" in result.summary()


@pytest.mark.parametrize("limit", ["max_iterations", "max_proposals_per_replacement"])
def test_other_limits_leave_a_coherent_result(limit):
    result = run(dlogz=1e-9, **{limit: 100})
    assert (result.success, result.termination_reason) == (False, limit)
    assert abs(CASE.sigma(result)) < 4
    assert np.exp(result.nested.log_weights).sum() == pytest.approx(1)


def test_the_time_limit():
    counted = Counted(lambda x: time.sleep(1e-3) or CASE.model.log_likelihood_fn(x))
    case = CASE.but(log_likelihood_fn=counted, vectorized=False)
    result = run(case=case, dlogz=1e-9, max_wall_time=0.5)
    assert (result.success, result.termination_reason) == (False, "max_wall_time")
    assert result.n_likelihood_calls == counted.n
