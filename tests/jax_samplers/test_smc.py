"""Tempered SMC on targets with known evidence."""

import numpy as np
import pytest

pytest.importorskip("blackjax")
pytest.importorskip("numpyro")

from jax_cases import MIXED_WIDTHS, assert_moments, assert_right, gaussian

import nismo
from nismo.jax import SmcInfo, TemperedSMC
from nismo.jax.smc import next_beta

kernels = pytest.mark.parametrize("kernel", ["mclmc", "hmc"])


@kernels
@pytest.mark.parametrize("width", [MIXED_WIDTHS, 1e-3], ids=["mixed", "narrow"])
def test_the_kernel_is_tuned_to_any_scale(kernel, width):
    case = gaussian(width=width)
    result = TemperedSMC(inner_kernel=kernel).run(0, case.target)
    assert_right(result, case, most_error=0.15)
    assert result.info.num_temperature_steps < 80


@kernels
def test_the_moves_leave_the_posterior_invariant(kernel):
    """Without the Hastings term of the local step, the spreads are several percent too small."""
    case = gaussian()
    runs = [TemperedSMC(inner_kernel=kernel).run(seed, case.target) for seed in range(6)]
    white = (np.concatenate([run.samples for run in runs]) - case.mean) / case.sd
    assert white.std() == pytest.approx(1, abs=0.015)


def test_the_info_describes_the_ladder():
    result = TemperedSMC().run(0, gaussian().target)
    info = result.info
    assert isinstance(info, SmcInfo)
    assert (info.log_evidence, info.log_evidence_err) == (result.logz, result.logzerr)
    assert info.final_tempering_param == info.tempering_params[-1] == 1
    assert info.num_temperature_steps == len(info.tempering_params) > 5
    assert (np.diff(info.tempering_params) > 0).all()
    assert result.samples.shape == (1000, 5)


def test_the_final_particles_have_equal_weights():
    """With two temperatures, particles that ignored the last weights would be far too wide."""
    case = gaussian(width=0.5)
    result = TemperedSMC(target_ess=0.2).run(0, case.target)
    assert result.info.num_temperature_steps <= 2
    assert np.ptp(result.posterior_weights) == 0
    assert_right(result, case)


def test_each_rise_keeps_the_target_share():
    values = -(np.random.default_rng(0).normal(size=1000) ** 2) * 1e9
    weights = np.exp(next_beta(values, 0.0, 0.7) * values)
    assert weights.sum() ** 2 / (weights @ weights) == pytest.approx(700, rel=0.01)


def test_an_explicit_step_and_mass_matrix_are_obeyed():
    case = gaussian(width=0.02)

    def run(**settings):
        return TemperedSMC(inner_step_size=0.05, **settings).run(0, case.target)

    with pytest.warns(nismo.NISMOWarning):
        timid = run(inner_inverse_mass_matrix=np.full(5, 1e-8))
    identity, full = run(), run(inner_inverse_mass_matrix=np.eye(5))
    assert (identity.info.step_sizes == 0.05).all()
    assert timid.info.acceptance_rates[-1] > 0.99 > identity.info.acceptance_rates[-1]
    assert full.logz == pytest.approx(identity.logz, abs=1e-6)
    assert_moments(identity.samples, case)


def test_a_fixed_step_that_cannot_mix_is_flagged():
    with pytest.warns(nismo.NISMOWarning):
        result = TemperedSMC(inner_step_size=0.1).run(0, gaussian(width=MIXED_WIDTHS).target)
    assert not result.checks["particles_mixed"]
    assert not result.checks["ancestors"]


def test_the_temperatures_are_capped():
    with pytest.warns(nismo.NISMOWarning) as caught:
        result = TemperedSMC(max_temperature_steps=3).run(0, gaussian(width=1e-3).target)
    assert any("max_temperature_steps" in str(warning.message) for warning in caught)
    assert result.info.num_temperature_steps == 3
    assert (result.success, result.reliable, result.logzerr) == (False, False, np.inf)


def test_an_odd_number_of_particles():
    case = gaussian()
    result = TemperedSMC(num_particles=999).run(0, case.target)
    assert result.samples.shape == (999, 5)
    assert_right(result, case)
