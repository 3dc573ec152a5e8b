"""What SMC and nested sampling must both get right."""

import numpy as np
import pytest

pytest.importorskip("blackjax")
pytest.importorskip("numpyro")

from jax_cases import (
    assert_moments,
    assert_right,
    corner,
    funnel,
    gaussian,
    plateau,
    ridge,
    target_of,
    two_modes,
)

import nismo
from nismo.jax import NestedSampler, TemperedSMC

pytestmark = pytest.mark.parametrize(
    "sampler", [TemperedSMC(), NestedSampler()], ids=["smc", "nested"]
)


@pytest.mark.parametrize("wall", [0.0, 2.0], ids=["half", "most"])
def test_zero_likelihood_on_part_of_the_prior(sampler, wall):
    case = gaussian(wall=wall)
    result = sampler.run(0, case.target)
    assert_right(result, case)
    assert result.samples[:, 0].min() >= wall


def test_a_log_likelihood_of_minus_ten_million(sampler):
    case = gaussian(offset=-1e7)
    assert_right(sampler.run(0, case.target), case)


def test_a_plateau(sampler):
    case = plateau()
    result = sampler.run(0, case.target)
    assert result.reliable
    assert abs(result.logz - case.logz) < 3 * result.logzerr < 0.8
    assert np.mean(np.abs(result.samples).max(axis=1) < 0.2) == pytest.approx(0.977, abs=0.02)


def test_a_corner_of_a_box_that_the_prior_does_not_declare(sampler):
    case = corner(declared=False)
    assert_right(sampler.run(0, case.target), case)


@pytest.mark.slow
def test_one_dimension(sampler):
    case = gaussian(1)
    assert_right(sampler.run(0, case.target), case)


@pytest.mark.slow
def test_a_narrow_ridge(sampler):
    case = ridge()
    assert_right(sampler.run(0, case.target), case)


@pytest.mark.slow
def test_a_constant_likelihood(sampler):
    result = sampler.run(0, target_of(corner().target.prior, lambda x: 2.5, 3))
    assert result.reliable
    assert result.logz == pytest.approx(2.5, abs=1e-9)


@pytest.mark.slow
def test_a_prior_density_without_its_edges_is_flagged(sampler):
    class Leaky:
        sample = corner().target.prior.sample

        def log_prob(self, x):
            return 0.0

    with pytest.warns(nismo.NISMOWarning):
        result = sampler.run(0, target_of(Leaky(), corner().target.log_likelihood, 3))
    assert not result.checks["prior_mass"]


@pytest.mark.slow
@pytest.mark.parametrize("make", [gaussian, two_modes, funnel])
def test_the_error_bar_covers_the_truth(sampler, make):
    case = make(10)
    runs = [sampler.run(seed, case.target) for seed in range(20)]
    misses = np.array([(run.logz - case.logz) / run.logzerr for run in runs])
    assert np.sum(np.abs(misses) < 2) >= 18
    assert misses.std() > 0.5
    assert_moments(np.concatenate([run.samples for run in runs]), case, tolerance=0.1)
