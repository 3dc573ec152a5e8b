"""Each check has a case in which it alone catches a wrong answer, at default settings."""

from functools import partial

import numpy as np
import pytest
from cases import Normal, boxed, gaussian, hierarchy, log_normal, modes
from scipy import special, stats

import nismo
from nismo import MorphProposal, NISMOSampler
from nismo.results.pareto import ParetoTail


def caught_alone(name, logz, run):
    with pytest.warns(nismo.NISMOWarning, match="not reliable"):
        result = run()
    assert [key for key, check in result.checks.items() if not check] == [name]
    assert abs(result.logz - logz) > 4.5 * result.logzerr
    assert "NOT RELIABLE" in result.summary()
    return result


def in_a_box(log_likelihood, ndim):
    return boxed(log_likelihood, None, [(-30, 30)] * ndim)


@pytest.mark.parametrize("shape", [-0.3, 0.3, 0.9])
def test_pareto_k(shape):
    weights = stats.genpareto(shape).rvs(200_000, random_state=0)
    assert ParetoTail.of(weights / weights.sum()).k == pytest.approx(shape, abs=0.12)


@pytest.mark.parametrize("shape", [0.5, 0.7])
def test_the_mass_beyond_the_largest_weight(shape):
    samples = stats.pareto(1 / shape).rvs((40, 20_000), random_state=0)
    unseen = [ParetoTail.of(weights / weights.sum()).unseen for weights in samples]
    # Of the mass above the level that one draw in n exceeds, this is the part in excess of it.
    assert np.median(unseen) == pytest.approx(shape * 20_000 ** (shape - 1), rel=0.4)


def test_effective_size_catches_a_peak_that_no_draw_hit():
    case = in_a_box(lambda x: log_normal(x, 0, 1e-6).sum(1), 3)
    caught_alone("effective_size", case.logz, NISMOSampler(case.model, Normal(3, 1.0), rng=0).run)


def test_weight_tail_catches_a_narrow_q0():
    case = in_a_box(lambda x: log_normal(x).sum(1), 1)
    caught_alone("weight_tail", case.logz, NISMOSampler(case.model, Normal(1, 0.15), rng=0).run)


@pytest.mark.filterwarnings("ignore::nismo.NISMOWarning")
def test_a_heavy_tail_blocks_a_stop_on_the_error():
    case = in_a_box(lambda x: log_normal(x).sum(1), 1)
    for seed in range(12):
        sampler = NISMOSampler(case.model, Normal(1, 0.45), rng=seed)
        assert not sampler.run(logzerr=0.014, max_likelihood_calls=150_000).success
    case.check(NISMOSampler(case.model, Normal(1, 0.8), rng=0).run(logzerr=0.01))


def test_draws_reached_catches_a_mode_that_q0_lacks():
    case = modes(shares=(0.95, 0.05))
    x = case.draws()
    most = MorphProposal.fit(x[x[:, 0] < 0], groups=[])
    sampler = NISMOSampler(case.model, MorphProposal(most.density, None, x), rng=0)
    caught_alone("draws_reached", case.logz, sampler.run)


def test_insertion_ranks_catches_walks_that_lag_along_a_valley():
    case = in_a_box(
        lambda x: log_normal(x[:, 0], 6, 0.1) + log_normal(x[:, 1], np.sin(5 * x[:, 0]), 0.003), 2
    )
    sampler = NISMOSampler(case.model, Normal(2, 1.0), rng=0, proposal_scheme="s-rwalk")
    caught_alone("insertion_ranks", case.logz, sampler.run)


def test_walks_moved_catches_walks_that_stay_in_their_own_peaks():
    def comb(x):
        teeth = 1e4 * (np.cos(50 * x) - 1) - np.log(special.i0e(1e4))
        return (log_normal(x, 3, 0.3) + teeth).sum(1)

    case = in_a_box(comb, 3)
    sampler = NISMOSampler(case.model, Normal(3, 1.0), rng=0, proposal_scheme="s-rwalk")
    caught_alone("walks_moved", case.logz, sampler.run)


def test_walks_of_one_step_do_not_move():
    short = nismo.MetropolisWalk(min_steps=1, max_steps=1, redraw=0)
    sampler = NISMOSampler(gaussian().model, Normal(3, 3.0), rng=0, proposal_scheme=short)
    with pytest.warns(nismo.NISMOWarning, match="never moved"):
        assert not sampler.run(dlogz=0.1).checks["walks_moved"]


def test_explored_catches_a_limit_that_leaves_too_few_particles():
    case = in_a_box(
        lambda x: np.logaddexp(log_normal(x, 5, 3).sum(1) - 3, log_normal(x, -9, 0.25).sum(1)), 2
    )
    with pytest.warns(nismo.NISMOWarning, match="not reliable"):
        runs = [nismo.evidence(case.model, max_likelihood_calls=1500, rng=s) for s in range(6)]
    assert not any(run.checks["explored"] for run in runs)
    assert "too few particles" in runs[0].summary()
    # Whether a run loses the main mode, and fits the other well, is a matter of luck.
    alone = [run for run in runs if sum(not check for check in run.checks.values()) == 1]
    assert any(run.logz < case.logz - 4.5 * run.logzerr - 1 for run in alone)


def test_repair_catches_a_limit_that_leaves_a_neck_unprobed():
    case = hierarchy(5, least_scale=1.2)
    run = partial(nismo.evidence, case.model, case.draws(), max_likelihood_calls=150, rng=0)
    with pytest.warns(nismo.NISMOWarning):
        result = run()
    assert not result.checks["repair"]
    assert result.logz < case.logz - 0.3


def test_repair_fails_while_a_fit_is_still_taking_in_mass():
    case = gaussian(10, 0.1)
    with pytest.warns(nismo.NISMOWarning, match="improvement of q0"):
        result = nismo.evidence(case.model, case.draws(30) * 0.3, max_likelihood_calls=3500, rng=0)
    assert [name for name, check in result.checks.items() if not check] == ["repair"]


def test_searched_catches_a_limit_that_leaves_no_calls_for_climbs():
    case = modes(2)
    x = case.draws()
    run = partial(nismo.evidence, case.model, x[x[:, 0] > 0], max_likelihood_calls=200, rng=0)
    assert "nismo.evidence" not in caught_alone("searched", case.logz, run).summary()


def test_a_remedy_does_not_name_the_function_that_was_called():
    case = hierarchy(5, least_scale=1.2)
    with pytest.warns(nismo.NISMOWarning):
        result = nismo.evidence(case.model, case.draws()[:12], max_likelihood_calls=50, rng=0)
    assert not result.checks["effective_size"]
    assert "nismo.evidence" not in result.summary()


def test_runs_agree_catches_a_run_that_missed_a_mode():
    case = modes(shares=(0.4, 0.6))
    x = case.draws()
    samplers = (
        NISMOSampler(case.model, MorphProposal.fit(draws, groups=[[0, 1, 2]]), rng=seed)
        for seed, draws in enumerate([x, x[x[:, 0] < 0]])
    )
    runs = [sampler.run(logzerr=0.01) for sampler in samplers]
    caught_alone("runs_agree", case.logz, partial(nismo.merge, runs))


def test_a_normalised_prior_with_a_constraint_passes():
    model = nismo.CallableModel(
        ndim=2,
        log_likelihood_fn=lambda x: log_normal(x, 5, 0.5).sum(1),
        log_prior_fn=lambda x: np.where(x[:, 0] > x[:, 1], -np.log(350), -np.inf),
        bounds=[(0, 20), (-10, 10)],
    )
    draws = np.sort(np.random.default_rng(0).normal(5, 0.5, (2000, 2)))[:, ::-1]
    result = nismo.evidence(model, draws, rng=1)
    assert result.reliable
    assert abs(result.logz + np.log(700)) < 4 * result.logzerr


def test_rounding_in_a_large_offset_is_not_taken_for_missing_prior_mass():
    start = 1126259642.0
    case = boxed(lambda t: log_normal(t[:, 0], start + 0.4, 1e-3), None, [(start, start + 1)])
    case.check(nismo.evidence(case.model, rng=1))


def test_resolution_catches_mass_that_crowds_into_the_last_digits():
    model = nismo.CallableModel.from_priors(
        {"p": stats.beta(0.07, 0.07)}, lambda x: 20 * np.log(x[:, 0])
    )
    draws = np.random.default_rng(0).beta(20.07, 0.07, (4000, 1))
    run = partial(nismo.evidence, model, draws[draws[:, 0] < 1], rng=0)
    caught_alone("resolution", stats.betabinom.logpmf(20, 20, 0.07, 0.07), run)
