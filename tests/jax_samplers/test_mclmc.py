"""MCLMC on targets with known moments."""

import numpy as np
import pytest

pytest.importorskip("blackjax")
pytest.importorskip("numpyro")

from jax_cases import MIXED_WIDTHS, assert_moments, corner, funnel, gaussian, two_modes
from scipy import signal

import nismo
from nismo.jax import MCLMC, MclmcInfo, chains, diagnostics
from nismo.model.draws.mixing import split_r_hat

both = pytest.mark.parametrize("adjusted", [True, False])


@both
@pytest.mark.parametrize("seed", range(4))
def test_mixed_scales_under_a_huge_offset(adjusted, seed):
    case = gaussian(width=MIXED_WIDTHS, offset=-1e7)
    result = MCLMC(adjusted=adjusted).run(seed, case.target)
    assert result.reliable
    assert_moments(result.samples, case)


@pytest.mark.parametrize("seed", range(4))
def test_tuning_finds_scales_that_differ_ten_million_fold(seed):
    case = gaussian(width=np.logspace(-7, 0, 5))
    assert_moments(MCLMC().run(seed, case.target).samples, case)


@both
def test_a_mode_at_the_corner_of_a_box(adjusted):
    case = corner()
    result = MCLMC(adjusted=adjusted).run(0, case.target)
    assert result.reliable
    assert result.samples.min() > 0
    assert_moments(result.samples, case)


@both
def test_one_dimension(adjusted):
    case = gaussian(1)
    result = MCLMC(adjusted=adjusted).run(0, case.target)
    assert result.samples.shape == (1000, 1)
    assert_moments(result.samples, case)


@both
def test_long_chains_are_accurate(adjusted):
    case = gaussian()
    result = MCLMC(adjusted=adjusted, num_samples=40_000).run(1, case.target)
    assert_moments(result.samples, case, tolerance=0.03)
    assert np.isnan(result.info.acceptance_rate) == (not adjusted)


@both
def test_chains_stay_out_of_zero_likelihood(adjusted):
    case = gaussian(wall=0.3)
    result = MCLMC(adjusted=adjusted, num_samples=4000).run(0, case.target)
    assert result.samples[:, 0].min() >= 0.3
    assert_moments(result.samples, case)


def test_several_chains_and_their_info():
    case = gaussian()
    result = MCLMC(num_chains=4, num_samples=730).run(0, case.target)
    info = result.info
    assert isinstance(info, MclmcInfo)
    assert (info.num_chains, info.num_samples, result.samples.shape) == (4, 730, (2920, 5))
    assert 0 < info.step_size <= info.L
    assert info.r_hat.max() < 1.02
    one, other = result.samples.reshape(4, 730, 5)[:2, :, 0]
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.25
    assert_moments(result.samples, case, tolerance=0.1)


@pytest.mark.parametrize("aim", [0.65, 0.9])
def test_the_acceptance_rate_meets_its_target(aim):
    result = MCLMC(target_acceptance=aim).run(0, gaussian().target)
    assert result.info.acceptance_rate == pytest.approx(aim, abs=0.05)


def test_without_preconditioning_mixed_scales_are_flagged():
    sampler, case = MCLMC(diagonal_preconditioning=False), gaussian()
    assert_moments(sampler.run(0, case.target).samples, case)
    with pytest.warns(nismo.NISMOWarning):
        result = sampler.run(0, gaussian(width=MIXED_WIDTHS).target)
    assert not result.checks["effective_draws"]


def test_a_frozen_chain_passes_the_length_guard_and_fails_the_checks():
    with pytest.warns(nismo.NISMOWarning):
        result = MCLMC(num_tuning_steps=1).run(0, gaussian(width=1e-7).target)
    assert result.info.step_size <= result.info.L
    assert not result.checks["chains_moved"]
    assert not result.checks["r_hat"]


@pytest.mark.parametrize(("length", "step"), [(0.5, 1.0), (np.nan, 1.0), (1.0, 0.0)])
def test_a_trajectory_needs_a_step(length, step):
    with pytest.raises(nismo.ModelError, match="L / step_size"):
        chains.check_trajectory(np.array([2.0, length]), np.array([1.0, step]))


def test_r_hat_sees_location_spread_drift_and_stillness():
    draws = np.random.default_rng(0).normal(size=(2, 2000, 5))
    draws[0, :, 1] += 1
    draws[0, :, 2] *= 3
    draws[:, 1000:, 3] += 1
    draws[:, :, 4] = 7
    r_hat = split_r_hat(draws)
    assert r_hat[0] < 1.005
    assert (r_hat[1:] > 1.1).all()


def test_the_effective_size_of_autoregressive_chains():
    noise = np.random.default_rng(0).normal(size=(2, 20_001))
    series = [signal.lfilter([1], [1, -rho], noise) for rho in (0, 0.9)]
    sizes = diagnostics.effective_draws(np.stack([*series, 0 * noise], axis=-1))
    assert sizes == pytest.approx([40_002, 40_002 * 0.1 / 1.9, 1], rel=0.15)


@pytest.mark.slow
def test_chains_in_different_modes_fail_r_hat():
    with pytest.warns(nismo.NISMOWarning):
        result = MCLMC(num_chains=8).run(0, two_modes(30).target)
    assert not result.checks["r_hat"]


@pytest.mark.slow
def test_a_funnel():
    case = funnel()
    result = MCLMC(num_chains=4, num_samples=10_000).run(0, case.target)
    assert_moments(result.samples, case, tolerance=0.15)
