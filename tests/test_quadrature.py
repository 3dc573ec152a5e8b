"""The sum over births and deaths, on exact synthetic runs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nismo.core.arrays import systematic
from nismo.results import quadrature

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def exact_run(rng, n_live=20, depth=6.0):
    """Threads of volumes under Psi = exp(-10 X), whose integral is (1 - exp(-10)) / 10."""
    log_psi, birth = [], []
    for _ in range(n_live):
        x, born = 1.0, np.nan
        while x > np.exp(-depth):
            x *= rng.random()
            log_psi.append(-10 * x)
            birth.append(born)
            born = -10 * x
    return np.array(log_psi), np.array(birth)


def test_exact_runs_are_unbiased_and_calibrated():
    rng, truth = np.random.default_rng(0), np.log(-np.expm1(-10) / 10)
    runs = [quadrature.integrate(*exact_run(rng, 50)) for _ in range(600)]
    miss, error = np.array([(run.logz - truth, run.logzerr) for run in runs]).T
    assert abs(np.exp(miss).mean() - 1) < 3 * miss.std() / np.sqrt(len(runs))
    assert 0.93 < np.mean(np.abs(miss) < 2 * error) < 0.98


def test_born_unconstrained_differs_from_born_above_minus_infinity():
    log_psi = np.array([-np.inf, -np.inf, 0.0, 1.0, 2.0, 3.0])
    birth = np.array([np.nan] * 4 + [-np.inf] * 2)
    assert quadrature.live_counts(log_psi, birth).tolist() == [4, 3, 4, 3, 2, 1]
    assert quadrature.integrate(log_psi, birth).logz == pytest.approx(
        np.log(0.5 * np.exp([0, 1, 2, 3]).mean())
    )


@quick
@given(st.lists(st.sampled_from([-np.inf, -3.0, 0.0]) | st.floats(-30, 30), min_size=2))
def test_draws_born_below_everything_give_the_mean_of_psi(values):
    log_psi = np.array([*values, 1.0])
    mean = np.log(np.exp(log_psi).mean())
    assert quadrature.integrate(log_psi, np.full(len(log_psi), np.nan)).logz == pytest.approx(mean)
    finite = log_psi[log_psi > -np.inf]
    constrained = quadrature.integrate(finite, np.full(len(finite), -99.0))
    assert constrained.logz == pytest.approx(np.log(np.exp(finite).mean()))


@quick
@given(st.integers(0, 10**6), st.floats(-1e6, 1e6))
def test_order_does_not_matter_and_an_offset_only_shifts(seed, offset):
    rng = np.random.default_rng(seed)
    log_psi, birth = exact_run(rng, 5, 3.0)
    order, plain = rng.permutation(len(birth)), quadrature.integrate(log_psi, birth)
    moved = quadrature.integrate(log_psi[order] + offset, birth[order] + offset)
    assert moved.logz - offset == pytest.approx(plain.logz, abs=1e-6)
    assert moved.log_weights == pytest.approx(plain.log_weights[order], abs=1e-6)


@quick
@given(
    st.lists(st.just(0.0) | st.floats(1e-9, 1), min_size=1).filter(any),
    st.integers(1, 300),
    st.sampled_from([0.0, 0.4, 1 - 2**-53]),
)
def test_systematic_counts_are_within_one_of_their_expectation(weights, n, offset):
    weights = np.array(weights) / sum(weights)
    counts = np.bincount(systematic(weights, n, offset), minlength=len(weights))
    assert (np.abs(counts - n * weights) < 1 + 1e-9).all()
    assert not counts[weights == 0].any()
