"""`evidence` from draws, good and bad."""

import numpy as np
import pytest
from cases import SHAPES, Counted, bananas, boxed, corner, funnel, gaussian, log_normal, modes

import nismo


@pytest.mark.parametrize("shape", SHAPES)
def test_known_evidence_in_few_calls(shape):
    case = SHAPES[shape]()
    counted = Counted(case.model.log_likelihood_fn)
    result = nismo.evidence(case.but(log_likelihood_fn=counted).model, case.draws(), rng=1)
    case.check(result)
    assert result.n_likelihood_calls == counted.n < 6000
    assert "Reliable" in result.summary()


FAULTS = {
    "narrow": lambda x: 0.3 * x,
    "shifted": lambda x: x + 2 * x.std(axis=0),
    "few": lambda x: x[:40],
    "sticky": lambda x: np.repeat(x[:60], 33, axis=0),
    "cut short": lambda x: x[x[:, 0] > np.quantile(x[:, 0], 0.1)],
}


@pytest.mark.parametrize("transform", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("case", [gaussian(8, 0.02), bananas()], ids=["gaussian", "banana"])
def test_poor_draws_are_repaired(case, fault, transform):
    case = case if transform else case.but(prior_transform=None)
    case.check(nismo.evidence(case.model, FAULTS[fault](case.draws()), rng=2))


def test_fewer_draws_than_dimensions():
    case = gaussian(45, 0.1)
    case.check(nismo.evidence(case.model, case.draws(40), rng=0))


@pytest.mark.parametrize("transform", [True, False])
def test_a_chain_that_never_entered_the_neck_of_a_funnel(transform):
    case = funnel() if transform else funnel().but(prior_transform=None)
    x = case.draws(4000)
    case.check(nismo.evidence(case.model, x[x[:, -1] > -1], rng=0))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ndim", [2, 10])
def test_a_mode_that_the_draws_missed_is_taken_in(ndim, seed):
    case = modes(ndim)
    x = case.draws()
    result = nismo.evidence(case.model, x[x[:, 0] > 0], rng=seed)
    case.check(result)
    assert result.posterior_weights @ (result.all_points[:, 0] < 0) == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize("width", [1.0, 0.3])
def test_extreme_scales_and_offsets(width):
    mean, sd = np.array([1e-22, 3e9, 1.1e9]), np.array([1e-23, 1e8, 1e-3])
    case = boxed(
        lambda x: 1e6 + log_normal(x, mean, sd).sum(1),
        lambda n, rng: rng.normal(mean, width * sd, (n, 3)),
        np.column_stack([mean - 9 * sd, mean + 80 * sd]),
        1e6,
    )
    case.check(nismo.evidence(case.model, case.draws(), rng=0))


def test_hard_edges_are_found_without_bounds():
    case = corner().but(bounds=None)
    result = nismo.evidence(case.model, case.draws(), rng=0)
    case.check(result)
    assert (result.all_points >= 0).all()


@pytest.mark.filterwarnings("ignore::nismo.NISMOWarning")
@pytest.mark.parametrize("budget", [50, 300, 2000, 20_000])
@pytest.mark.parametrize("draws", [2000, 40])
def test_every_call_counts_towards_the_budget(budget, draws):
    case = bananas()
    counted = Counted(case.model.log_likelihood_fn)
    model = case.but(log_likelihood_fn=counted).model
    x = case.draws(draws)
    result = nismo.evidence(model, x, logzerr=1e-9, max_likelihood_calls=budget, rng=0)
    assert (result.success, result.termination_reason) == (False, "max_likelihood_calls")
    assert result.n_likelihood_calls == counted.n == budget
    assert abs(case.sigma(result)) < 4 or not result.reliable


def test_an_unreachable_precision_ends_with_the_best_so_far():
    case = gaussian(2)
    result = nismo.evidence(case.model, case.draws(), logzerr=1e-12, rng=0)
    assert (result.success, result.termination_reason) == (False, "unreachable_precision")
    assert abs(result.logz - case.logz) < 4 * result.logzerr < 4e-4


def test_single_precision_draws_and_a_scalar_prior_of_mixed_shapes():
    model = nismo.CallableModel(
        ndim=1,
        log_likelihood_fn=lambda x: -x,
        log_prior_fn=lambda x: 0.7 - x if x >= 0.7 else -np.inf,
        vectorized=False,
        bounds=[(0.7, None)],
    )
    draws = np.append(0.7, 0.7 + np.random.default_rng(0).exponential(0.5, 2000)).astype("f4")
    result = nismo.evidence(model, draws[:, None], rng=0)
    assert abs(result.logz + 0.7 + np.log(2)) < 4 * result.logzerr
