"""The Morph is normalised, draws from its own density, and finds the structure that is there."""

from dataclasses import replace

import numpy as np
import pytest
from cases import SHAPES, TRAPS, bananas, corner, gaussian, hierarchy, log_normal, rotation
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from nismo import MorphProposal
from nismo.morph.layered import Layers
from nismo.morph.training import condense, split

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


COLUMNS = {
    "plain": lambda x, other, rng: x,
    "whole numbers": lambda x, other, rng: np.round(2 * x),
    "two values": lambda x, other, rng: np.sign(x),
    "nearly a copy": lambda x, other, rng: other + 1e-5 * x,
    "a curve": lambda x, other, rng: other**2,
    "a deep funnel": lambda x, other, rng: x * np.exp(np.clip(4 * other, -50, 50)),
    "wild": lambda x, other, rng: rng.standard_cauchy(len(x)) ** 3,
    "mostly zero": lambda x, other, rng: x * (rng.random(len(x)) < 0.1),
    "two needles": lambda x, other, rng: 1e-8 * x + 50 * (rng.random(len(x)) < 0.3),
}
WEIGHTS = {
    "equal": lambda n, rng: np.ones(n),
    "very uneven": lambda n, rng: rng.lognormal(0, 6, n),
    "mostly nil": lambda n, rng: (rng.random(n) < 0.3) + 1e-30,
    "a few rows": lambda n, rng: np.exp(-np.arange(n) / 3),
}


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(
    seed=st.integers(0, 10**6),
    n=st.sampled_from([8, 30, 200, 800]),
    columns=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=5),
    weights=st.sampled_from(list(WEIGHTS)),
    bounded=st.booleans(),
)
def test_a_degenerate_weighted_sample_still_gives_a_density(seed, n, columns, weights, bounded):
    """The loop fits whatever its weights leave, with none of the checks on a user's draws."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, len(columns)))
    for k, kind in enumerate(columns):
        x[:, k] = COLUMNS[kind](x[:, k], x[:, k - 1].copy(), rng)
    bounds = np.column_stack([np.where(bounded, x.min(0), -np.inf), np.full(len(columns), np.inf)])
    sample, layers = condense(x, WEIGHTS[weights](n, rng)), Layers(bounds, ())
    for density in (layers.quick(sample), layers.fit(*split(sample))):
        assert np.isfinite(density.log_prob(density.sample(200, rng))).all()


@pytest.mark.parametrize("form", ["deviation", "log precision"])
def test_groups_follow_their_scale_far_past_the_draws(form):
    case, whole = hierarchy(6, 0.25, form), hierarchy(6, 0, form).draws(400_000)
    deep = whole[(whole[:, -1] < 0.005) if form == "deviation" else (whole[:, -1] > 10.6)]
    (component,) = case.morph().density.components
    assert len(deep) > 100
    assert component.forward(deep)[0][:, 1:].std(axis=0) == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize("trap", TRAPS)
def test_draws_of_a_trap_have_the_density_that_is_stated(trap):
    """For any two densities, each one's draws give the other's share of their overlap."""
    fit, rng = TRAPS[trap]().morph().density, np.random.default_rng(0)
    wide = replace(fit, components=tuple(part.extended(0.8) for part in fit.components))
    overlaps = []
    for first, second in ((fit, wide), (wide, fit)):
        x = first.sample(30_000, rng)
        overlaps.append(special.expit(second.log_prob(x) - first.log_prob(x)).mean())
    assert overlaps[0] == pytest.approx(overlaps[1], abs=0.006)
    assert overlaps[0] < 0.45


def test_a_ridge_that_winds_round_two_angles_is_one_band():
    rng, turn = np.random.default_rng(0), 2 * np.pi
    first = rng.uniform(0, turn, 4000)
    x = np.column_stack([first, rng.normal(1 - first, 0.02) % turn / turn])
    q0 = MorphProposal.fit(x, bounds=[(0, turn), (0, 1)], periodic=[0, 1])
    draws = q0.sample(20_000, 0)
    exact = stats.norm.logpdf(
        (draws[:, 0] + turn * draws[:, 1] - 1 + np.pi) % turn - np.pi, 0, 0.02
    )
    weights = np.exp(exact - q0.log_prob(draws))
    assert weights.mean() == pytest.approx(1, abs=0.01)
    assert weights.var() < 0.1
