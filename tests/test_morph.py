"""The Morph is normalised, draws from its own density, and finds the structure that is there."""

import numpy as np
import pytest
from cases import SHAPES, bananas, corner, gaussian, log_normal, rotation
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from nismo import MorphProposal

KINDS = [{}, {"groups": []}, {"groups": [[0, 1]]}, {"morph_type": "2_group"}]


def fit(case, **options):
    return case.morph(periodic=case.model.periodic, **options)


@pytest.mark.parametrize("options", KINDS, ids=str)
@pytest.mark.parametrize("shape", ["banana", "overlapping modes", "angle"])
def test_density_integrates_to_one_and_describes_the_draws(shape, options):
    case = SHAPES[shape]()
    q0 = fit(case, **options)
    x = q0.sample(40_000, 1)
    # Cells follow the draws' quantiles, so that each is small where the density is high.
    levels = stats.norm.cdf(np.linspace(-3.2, 3.2, 481))
    edges = [np.quantile(column, levels) for column in x.T]
    edges = [np.union1d(e, np.linspace(e[0], e[-1], 200)) for e in edges]
    centres = np.stack(np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij"), -1)
    mass = np.exp(q0.log_prob(centres.reshape(-1, 2))).reshape(centres.shape[:2])
    mass *= np.outer(*map(np.diff, edges))
    seen = np.histogram2d(*x.T, edges)[0] / len(x)
    assert mass.sum() == pytest.approx(seen.sum(), abs=0.003)
    assert np.abs((mass - seen).cumsum(0).cumsum(1)).max() < 0.012


@pytest.mark.parametrize("shape", SHAPES)
def test_the_default_fit_is_close_to_the_posterior(shape):
    case = SHAPES[shape]()
    x, model = case.draws(4000, seed=1), case.model
    log_posterior = model.log_likelihood_fn(x) + model.log_prior(x) - case.logz
    assert -0.01 < np.mean(log_posterior - fit(case).log_prob(x)) < 0.12


def test_a_product_along_oblique_axes_is_found():
    turn, law = rotation(4), stats.gumbel_r
    x = law.rvs(size=(8000, 4), random_state=0)
    q0 = MorphProposal.fit(x[:4000] @ turn)
    assert np.mean(law.logpdf(x[4000:]).sum(1) - q0.log_prob(x[4000:] @ turn)) < 0.04


def test_column_order_does_not_change_the_quality():
    x = bananas(2).draws(6000)
    scores = [
        MorphProposal.fit(x[:3000, order]).log_prob(x[3000:, order]).mean()
        for order in ([0, 1, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1])
    ]
    assert np.ptp(scores) < 0.03


def test_groups_are_chosen_by_total_correlation():
    x = np.random.default_rng(0).normal(size=(3000, 4))
    x[:, 3] = x[:, 0] ** 2 + 0.3 * x[:, 3]  # dependent, though uncorrelated
    x[:, 2] += x[:, 1]
    q0 = MorphProposal.fit(x, list("abcd"), morph_type="2_group")
    assert set(q0.groups) == {("a", "d"), ("b", "c")}
    assert MorphProposal.fit(x, list("abcd"), groups=[["d", "b"]]).groups == (("d", "b"),)


def test_weights_are_respected():
    x = np.random.default_rng(0).normal(0, 2, (6000, 2))
    weights = np.exp((log_normal(x, 1, 0.7) - log_normal(x, 0, 2)).sum(1))
    drawn = MorphProposal.fit(x, weights=weights).sample(20_000, 0)
    assert np.median(drawn, axis=0) == pytest.approx(1, abs=0.08)
    assert stats.iqr(drawn, axis=0, scale="normal") == pytest.approx(0.7, abs=0.08)


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_nothing_lies_outside_the_bounds(options):
    q0 = fit(corner(), **options)
    x = q0.sample(20_000, 0)
    assert ((x > 0) & (x < 1)).all()
    assert q0.log_prob([[-1e-9, 0.1, 0.1, 0.1], [0.1, np.inf, 0.1, 0.1]]).tolist() == [-np.inf] * 2


def test_a_fit_uses_a_bounded_number_of_draws():
    q0 = MorphProposal.fit(gaussian().draws(300_000))
    assert len(q0.held_out) <= 1000
    assert q0.sample(50_000, 0).std(0) == pytest.approx(gaussian().draws(50_000).std(0), rel=0.06)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    seed=st.integers(0, 10**6),
    n=st.sampled_from([6, 12, 40, 300]),
    ndim=st.integers(1, 6),
    exponent=st.integers(-22, 9),
    bounded=st.booleans(),
    options=st.sampled_from([{}, {"groups": []}, {"morph_type": "3_group"}]),
)
def test_any_draws_give_a_density_that_covers_them(seed, n, ndim, exponent, bounded, options):
    x = np.random.default_rng(seed).lognormal(size=(n, ndim)) * 10.0**exponent
    q0 = MorphProposal.fit(x, bounds=[(0, None)] * ndim if bounded else None, **options)
    assert np.isfinite(q0.log_prob(np.vstack([x, q0.sample(500, seed)]))).all()
    assert q0.log_prob(x[0]) == pytest.approx(q0.log_prob(x)[:1])
