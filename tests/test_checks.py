"""Each check fails on the fault that it is for."""

import math

import numpy as np
import pytest
from cases import Normal, boxed, gaussian, log_normal, modes
from scipy import stats

import nismo
from nismo import MorphProposal, NISMOSampler
from nismo.results import checks


def failed(sampler, **options):
    with pytest.warns(nismo.NISMOWarning, match="not reliable"):
        result = sampler.run(**options)
    assert not result.reliable
    assert "NOT RELIABLE" in result.summary()
    return {name for name, check in result.checks.items() if not check}


@pytest.mark.parametrize("shape", [-0.3, 0.3, 0.9])
def test_pareto_k(shape):
    weights = stats.genpareto(shape).rvs(200_000, random_state=0)
    assert checks.pareto_k(weights) == pytest.approx(shape, abs=0.12)


def test_a_narrow_q0():
    sampler = NISMOSampler(gaussian(4, 0.9).model, Normal(4, 0.25), rng=0)
    assert "weight_tail" in failed(sampler, max_likelihood_calls=5000)


def test_held_out_draws_in_a_mode_that_q0_lacks():
    case = modes()
    x = case.draws()
    half = MorphProposal.fit(x[x[:, 0] < 0], groups=[])
    sampler = NISMOSampler(case.model, MorphProposal(half.density, None, x), rng=0)
    assert {"draws_reached", "bridge"} <= failed(sampler, dlogz=0.1)


def test_walks_that_are_too_short():
    short = nismo.MetropolisWalk(min_steps=1, max_steps=1, redraw=0)
    sampler = NISMOSampler(gaussian().model, Normal(3, 3.0), rng=0, proposal_scheme=short)
    assert "walks_moved" in failed(sampler, dlogz=0.1)


@pytest.mark.parametrize("transform", [True, False])
@pytest.mark.parametrize("offset", [-1.0, 2.0])
def test_an_unnormalised_prior(offset, transform):
    case = gaussian()
    case = case.but(log_prior_fn=lambda x, f=case.model.log_prior_fn: f(x) + offset)
    case = case if transform else case.but(prior_transform=None)
    with pytest.warns(nismo.NISMOWarning, match="normalising"):
        result = nismo.evidence(case.model, case.draws(), rng=0)
    assert result.checks["prior_mass"].value == pytest.approx(offset, abs=0.01)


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


def test_a_constraint_that_the_density_does_not_make_up_for():
    case = gaussian(2)
    flat, x = case.model.log_prior_fn, case.draws(4000)
    case = case.but(log_prior_fn=lambda x: np.where(x[:, 0] < x[:, 1], flat(x), -np.inf))
    with pytest.warns(nismo.NISMOWarning, match="normalising"):
        result = nismo.evidence(case.model, x[x[:, 0] < x[:, 1]], rng=0)
    assert result.checks["prior_mass"].value == pytest.approx(-np.log(2), abs=0.1)


@pytest.mark.parametrize(
    ("log_prior", "low"),
    [
        (stats.gamma(0.001, scale=1000).logpdf, 0),
        (lambda x: np.logaddexp(log_normal(x, 0, 1e-4), log_normal(x, 0, 5)) - np.log(2), None),
        (lambda x: np.array([math.log(stats.norm.pdf(v, 0, 3)) for v in x[:, 0]]), None),
        (lambda x: np.log(np.exp(x) / (1 + np.exp(x)) ** 2), None),
    ],
    ids=["pole", "spike", "raises far out", "overflows far out"],
)
def test_awkward_but_normalised_priors_pass(log_prior, low):
    model = nismo.CallableModel(
        1, None, lambda x: log_normal(x, 3, 0.1), log_prior, bounds=[(low, None)]
    )
    result = nismo.evidence(model, np.random.default_rng(0).normal(3, 0.1, (2000, 1)), rng=0)
    assert result.reliable
    assert result.logz == pytest.approx(log_prior(np.array([[3.0]])).item(), abs=0.03)


def test_draws_that_crowd_into_the_last_digits():
    model = nismo.CallableModel.from_priors(
        {"p": stats.beta(0.1, 0.1)}, lambda x: 20 * np.log(x[:, 0])
    )
    draws = np.random.default_rng(0).beta(20.1, 0.1, (4000, 1))
    with pytest.warns(nismo.NISMOWarning):
        result = nismo.evidence(model, draws[draws[:, 0] < 1], rng=0, max_likelihood_calls=20_000)
    assert not result.checks["resolution"]
