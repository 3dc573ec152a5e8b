"""A prior is a probability distribution, whatever constant was typed."""

import math

import numpy as np
import pytest
from cases import Case, Counted, Normal, boxed, gaussian, log_normal
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import nismo
from nismo.adapt.prior import surveyed
from nismo.parallel.pool import Pool
from nismo.results.checks import proper_prior

INF, GRID = np.inf, np.linspace(0, 10, 1000)


def peaked(log_prior, centre, logz, sd=0.01, **options):
    """A narrow likelihood whose integral is one, so that Z is the prior's density there."""
    model = nismo.CallableModel(
        len(centre), None, lambda x: log_normal(x, centre, sd).sum(1), log_prior, **options
    )
    return Case(model, lambda n, rng: rng.normal(centre, sd, (n, len(centre))), logz)


def mass(log_prior, centre, **options):
    case = peaked(log_prior, centre, None, **options)
    return surveyed(Pool(case.model), case.draws(16), 0.01, False)[0]


def cut_box(x):
    return np.where((np.abs(x) < [10, 5, 3]).all(1) & (x[:, 0] + x[:, 1] < 2), 0, -INF)


def ordered(x):
    return np.where((np.diff(x) > 0).all(1), log_normal(x, 0, 5).sum(1), -INF)


def dark_energy(x):
    return np.where(x.sum(1) < 0, -np.log(20), -INF)


ORDERED = [-3, 0, 3], log_normal(np.array([-3, 0, 3]), 0, 5).sum() + np.log(6)
AS_WRITTEN = {
    "zero in a cut box": peaked(cut_box, [0, 0, 1], -np.log(720)),
    "ordered": peaked(ordered, *ORDERED),
    "ordered, sorted": peaked(
        ordered, *ORDERED, prior_transform=lambda u: np.sort(5 * special.ndtri(u))
    ),
    "ordered, unsorted": peaked(ordered, *ORDERED, prior_transform=lambda u: 5 * special.ndtri(u)),
    "cut": peaked(
        dark_energy,
        [-1, 0],
        -np.log(15.5),
        bounds=[(-3, 1), (-3, 2)],
        prior_transform=lambda u: u * [4, 5] - 3,
    ),
    "no constant": peaked(lambda x: -(x * x).sum(1) / 2, [0, 0], -np.log(2 * np.pi)),
    "truncated": peaked(
        lambda x: log_normal(x[:, 0]), [1], log_normal(1) + np.log(2), bounds=[(0, None)]
    ),
}


@pytest.mark.parametrize("name", AS_WRITTEN)
def test_priors_as_people_write_them(name):
    case = AS_WRITTEN[name]
    counted = Counted(case.model.log_likelihood_fn)
    result = nismo.evidence(case.but(log_likelihood_fn=counted).model, case.draws(), rng=0)
    case.check(result)
    assert counted.n == result.n_likelihood_calls < 3_000
    assert "the prior was divided by it" in result.summary()
    record, log_mass = result.candidates, result.info["log_prior_mass"]
    assert record.log_prior == pytest.approx(case.model.log_prior(record.points) - log_mass)
    assert special.logsumexp(record.log_psi) - np.log(len(record)) == pytest.approx(result.logz)
    assert result.history.logz[-1] == pytest.approx(result.nested.logz)
    assert result.nested.logz == pytest.approx(case.logz, abs=0.2)


@pytest.mark.parametrize("name", ["cut", "ordered, sorted"])
def test_without_draws(name):
    AS_WRITTEN[name].check(nismo.evidence(AS_WRITTEN[name].model, rng=0))


def test_with_a_fixed_q0():
    case = AS_WRITTEN["cut"]
    case.check(nismo.NISMOSampler(case.model, case.morph(), rng=0).run(logzerr=0.01))
    case = peaked(lambda x: -(x * x).sum(1) / 2, [0, 0], -np.log(4 * np.pi), sd=1)
    walks = nismo.NISMOSampler(case.model, Normal(2, 1.0), rng=0, proposal_scheme="s-rwalk")
    case.check(result := walks.run(), 0.1)
    assert (np.nan_to_num(result.candidates.birth, nan=-INF) <= result.candidates.log_psi).all()


def test_merging_keeps_the_error_of_the_prior_s_mass():
    case = AS_WRITTEN["cut"]
    runs = [nismo.evidence(case.model, case.draws(), rng=seed) for seed in range(12)]
    shared = runs[0].info["log_prior_mass_err"]
    for merged in nismo.merge(runs), nismo.merge([nismo.merge(runs[:6]), nismo.merge(runs[6:])]):
        assert 1e-3 < shared < merged.logzerr < min(run.logzerr for run in runs)
        assert "the prior was divided by it" in merged.summary()
        case.check(merged)


def groups(x):
    return log_normal(x[:, 2:], x[:, :1], x[:, 1:2]).sum(1)


def hierarchical(hyperprior, size=6):
    bounds = [(None, None), (0, None)] + [(None, None)] * size
    return mass(lambda x: groups(x) + hyperprior(*x.T[:2]), np.r_[1, 2, 0:size], bounds=bounds)


@pytest.mark.parametrize(
    ("log_prior", "centre", "options"),
    [
        (lambda x: np.where((abs(x) < 5).all(1), -100 * np.log(10), -INF), [0] * 100, {}),
        (stats.gamma(0.001, scale=1000).logpdf, [3], {"bounds": [(0, None)]}),
        (stats.beta(0.07, 0.5).logpdf, [0.3], {"bounds": [(0, 1)]}),
        (stats.lognorm(10).logpdf, [4], {}),
        (stats.norm(100, 1).logpdf, [90], {}),
        (stats.norm(1126259642, 0.1).logpdf, [1126259642.2], {}),
        (stats.uniform(0, 1e9).logpdf, [3], {}),
        (stats.multivariate_normal([0, 0, 0], np.eye(3) / 10 + 0.9).logpdf, [1, 1, 1], {}),
        (lambda x: np.logaddexp(log_normal(x, 0, 1e-4), log_normal(x, 0, 5)) - np.log(2), [3], {}),
        (lambda x: np.array([math.log(stats.norm.pdf(v, 0, 3)) for v in x[:, 0]]), [3], {}),
        (lambda x: np.log(np.exp(x) / (1 + np.exp(x)) ** 2), [3], {}),
        (lambda x: np.log(stats.norm.pdf(x) + 1e-300), [3], {}),
        (lambda x: np.interp(x, GRID, log_normal(GRID, 5, 0.7)), [5], {}),
        (lambda x: np.where(abs(abs(x) - 3) < 1, -np.log(4), -INF), [3], {}),
        (log_normal, [1], {"prior_transform": lambda u: special.ndtri((1 + u) / 2)}),
        (lambda x: ordered(x) + np.log(2), [0, 1], {"prior_transform": np.sort}),
    ],
    ids=str.split(
        "box pole poles wide far late long joint spike raises overflows floor table gap half sorted"
    ),
)
def test_a_normalised_prior_is_left_exactly_as_it_is(log_prior, centre, options):
    found = mass(log_prior, centre, **options)
    assert (found.log_mass, found.error) == (0, 0)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from([stats.norm, stats.cauchy, stats.laplace, stats.expon, stats.uniform]),
    st.floats(-1e3, 1e3),
    st.floats(-4, 6),
    st.floats(0.05, 0.95),
    st.floats(0.1, 50),
)
def test_any_constant_is_measured(family, location, log_scale, place, constant):
    law = family(location, 10**log_scale)
    found = mass(lambda x: law.logpdf(x) + constant, [law.ppf(place)], sd=10**log_scale / 500)
    assert found.log_mass == pytest.approx(constant, abs=1e-3)


def test_a_hierarchical_prior_is_integrated_exactly():
    def normalised(mu, tau):
        return log_normal(mu, 0, 5) + stats.halfcauchy.logpdf(tau)

    assert hierarchical(normalised, 60).log_mass == 0
    dropped = hierarchical(lambda mu, tau: -((mu / 1e4) ** 2) / 2 - np.log1p(tau**2))
    assert dropped.log_mass == pytest.approx(np.log(1e4 * (2 * np.pi) ** 0.5 * np.pi / 2), abs=1e-3)


def either(first, second):
    return lambda x: (
        np.logaddexp(*(log_normal(x, *law).sum(1) for law in (first, second))) - np.log(2)
    )


def windows(x):
    return np.where((abs(x - 1.5) < 0.5) | (abs(x - 30.5) < 0.5), -np.log(2), -INF)


def asserts(x):
    assert (x < 1e6).all()
    return log_normal(x)


@pytest.mark.parametrize(
    ("log_prior", "centre", "options"),
    [
        (
            lambda x: np.where(x[:, 1] < 1 + x[:, 0], -np.log(1.5), -INF),
            [0.1, 0.5],
            {"bounds": [(0, 1), (0, 2)]},
        ),
        (either((0, 1), (6, 1)), [0, 0], {}),
        (either((0, 1), (5, 0.5)), [0.3, 0.1], {}),
        (either((1.4, 0.1), (8, 1)), [1.4, 1.3], {}),
        (either((0, 0.01), (0, 3)), [1, 2, 1], {}),
        (either((100, 1), (200, 1)), [100], {}),
        (either((10, 0.1), (20, 0.1)), [10], {"bounds": [(0, 50)]}),
        (
            lambda x: np.logaddexp(log_normal(x, 7, 0.01), -np.log(10)) - np.log(2),
            [2],
            {"bounds": [(0, 10)]},
        ),
        (windows, [1.5], {}),
        (windows, [1.5], {"prior_transform": lambda u: 1 + u}),
        (lambda x: -np.log(x * np.log(1e40)), [0.1], {"bounds": [(1e-40, 1)]}),
        (asserts, [1], {}),
    ],
    ids=str.split(
        "transit pair narrow populations spike far bounded line windows one-window deep asserts"
    ),
)
def test_mass_that_no_line_through_the_posterior_shows(log_prior, centre, options):
    assert mass(log_prior, centre, **options).log_mass == 0


def test_a_time_limit_that_leaves_a_cut_prior_unmeasured():
    case = AS_WRITTEN["ordered"]
    pool = Pool(case.model, max_wall_time=1e-9)
    assert not proper_prior(surveyed(pool, case.draws(16), 0.01, False)[0])


def test_a_cut_that_binds_only_far_from_the_posterior():
    found = mass(ordered, [-20, -19.5])
    assert abs(found.log_mass + np.log(2)) < 4 * found.error < 0.02


@pytest.mark.parametrize(
    "hyperprior",
    [
        lambda mu, tau: log_normal(mu),
        lambda mu, tau: stats.halfnorm.logpdf(tau),
        lambda mu, tau: log_normal(mu) - np.log(tau),
    ],
    ids=["no scale", "no mean", "Jeffreys"],
)
def test_a_hyperprior_that_was_left_out(hyperprior):
    assert hierarchical(hyperprior).log_mass == INF


@pytest.mark.parametrize(
    "log_prior",
    [lambda x: 0 * x[:, 0], lambda x: log_normal(x[:, 0] - x[:, 1])],
    ids=["flat", "ridge"],
)
def test_an_improper_prior_is_not_reliable(log_prior):
    case = peaked(log_prior, [3, 3], None)
    with pytest.warns(nismo.NISMOWarning, match="improper_prior=True"):
        result = nismo.evidence(case.model, case.draws(), rng=0)
    assert [name for name, check in result.checks.items() if not check] == ["prior_mass"]


def test_an_improper_prior_that_models_share():
    results = {}
    for centre in (2, 8):
        case = peaked(lambda x: -np.log(x[:, 0]), [centre], -np.log(centre), bounds=[(0, None)])
        results[str(centre)] = nismo.evidence(case.model, case.draws(), rng=0, improper_prior=True)
        case.check(results[str(centre)])
    assert "arbitrary constant" in results["2"].summary()
    assert (table := nismo.compare(results)).reliable
    assert "rest on an improper prior" in repr(table)
    proper = nismo.evidence(gaussian().model, gaussian().draws(), rng=0)
    assert not (table := nismo.compare({"a": proper, **results})).reliable
    assert "Only 2, 8 had an improper prior" in repr(table)
    with pytest.raises(nismo.InputError, match="True or False"):
        nismo.evidence(case.model, case.draws(), improper_prior="no")


@pytest.mark.parametrize("ndim", [1, 4, 30])
def test_the_posterior_passed_as_the_likelihood(ndim):
    def log_prior(x):
        return log_normal(x, 0, 3).sum(1)

    def log_likelihood(x):
        return log_normal(x, 3, 1).sum(1)

    draws = np.random.default_rng(0).normal(2.7, 0.9**0.5, (4000, ndim))
    model = nismo.CallableModel(ndim, None, log_likelihood, log_prior)
    assert nismo.evidence(model, draws, rng=0).checks["prior_counted_once"]
    model = nismo.CallableModel(ndim, None, lambda x: log_likelihood(x) + log_prior(x), log_prior)
    with pytest.warns(nismo.NISMOWarning, match="follow the likelihood alone"):
        result = nismo.evidence(model, draws, rng=0)
    assert [name for name, check in result.checks.items() if not check] == ["prior_counted_once"]


def test_what_could_not_be_checked_is_listed():
    case = gaussian()
    summary = nismo.evidence(case.model, case.draws(), rng=0).summary()
    assert "Not checked: whether the likelihood includes the prior" in summary
    assert "could have missed a peak whose basin is less than 2.8% of the prior" in summary
    whole = nismo.CallableModel.from_log_density(case.model.log_likelihood_fn, 3)
    unchecked = nismo.evidence(whole, case.draws(), rng=0).info["unchecked"]
    assert [text.split(",")[0] for text in unchecked] == [
        "modes far from the posterior",
        "the prior's normalisation",
    ]


def test_the_search_draws_from_a_prior_that_has_no_transform():
    def log_likelihood(x):
        return np.logaddexp(log_normal(x, [3, 1], 0.01).sum(1), log_normal(x, -600, 40).sum(1))

    box = [(-1000, 2000), (-1000, 1500)]
    case = boxed(log_likelihood, lambda n, rng: rng.normal([3, 1], 0.01, (n, 2)), box, np.log(2))
    case.check(nismo.evidence(case.but(prior_transform=None).model, case.draws(), rng=0))


@pytest.mark.slow
@pytest.mark.parametrize("proper", [True, False])
def test_heavy_tailed_groups_go_through_the_adaptive_loop(proper):
    def log_prior(x):
        groups = stats.t(4, x[:, :1], x[:, 1:2]).logpdf(x[:, 2:]).sum(1)
        return groups + log_normal(x[:, 0], 0, 5) + proper * stats.halfcauchy.logpdf(x[:, 1])

    bounds = [(None, None), (0, None)] + [(None, None)] * 4
    assert mass(log_prior, [1, 2, 0, 1, 2, 3], bounds=bounds).log_mass == (0 if proper else INF)
