"""PyMC and bambi. The quick tests use exact draws, and the slow ones the real samplers."""

import pickle

import cloudpickle
import numpy as np
import pytest

pytest.importorskip("pymc")

import pymc as pm
import pytensor
import pytensor.tensor as pt
import references as known
import xarray
from references import assert_close
from scipy import special, stats

import nismo

N = 1500


@pytest.fixture
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def posterior(coords=None, **variables):
    """One chain. A variable with axes of its own is given as (dims, values)."""
    pairs = {k: v if isinstance(v, tuple) else ([], v) for k, v in variables.items()}
    arrays = {k: (["chain", "draw", *dims], x[None]) for k, (dims, x) in pairs.items()}
    return xarray.Dataset(arrays, coords)


def sampled(model, **options):
    options = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False, **options}
    return model, pm.sample(model=model, compute_convergence_checks=False, **options)


def yearly():
    rng, y = np.random.default_rng(0), np.array([3, 40])
    with pm.Model(coords={"year": [2020, 2019]}) as model:
        rate = pm.Gamma("rate", 2, 0.1, dims="year")
        pm.Poisson("y", rate, observed=pm.Data("counts", y))
    draws = posterior({"year": [2020, 2019]}, rate=(["year"], rng.gamma(2 + y, 1 / 1.1, (N, 2))))
    return model, draws, stats.nbinom.logpmf(y, 2, 1 / 11).sum()


def with_stats(draws, **values):
    steps = {"chain": [0], "draw": np.arange(N)}
    groups = {"posterior": draws, "sample_stats": posterior(**values)}
    return xarray.DataTree.from_dict({k: v.assign_coords(steps) for k, v in groups.items()})


def test_jacobians_coordinates_and_workers(tmp_path):
    model, draws, logz = yearly()
    assert_close(result := nismo.evidence(model, draws, rng=0), logz)
    assert result.parameter_names == ("rate[2020]", "rate[2019]")
    np.testing.assert_allclose(result.samples.mean(axis=0), [5 / 1.1, 42 / 1.1], rtol=0.05)
    options = {"rng": 0, "n_workers": 2, "checkpoint": tmp_path / "run"}
    assert nismo.evidence(model, draws.sortby("year"), **options).logz == result.logz


def test_a_result_serves_as_draws(uncompiled):
    model, draws, logz = yearly()
    frame = nismo.evidence(model, draws, rng=0).to_pandas()
    assert_close(nismo.evidence(model, frame[frame.columns[::-1]], rng=0), logz)


def test_the_stored_density_shows_changed_data_and_divergences_are_reported(uncompiled):
    model, draws, logz = yearly()
    rate = draws["rate"].values[0]
    lp = (stats.gamma.logpdf(rate, [5, 42], 0, 1 / 1.1) + np.log(rate)).sum(axis=1)
    tree = with_stats(draws, lp=lp, diverging=np.arange(N) < 7)
    assert_close(result := nismo.evidence(model, tree, rng=0), logz)
    assert "7 divergences" in result.summary()
    pm.set_data({"counts": [3, 42]}, model)
    with pytest.raises(nismo.InputError, match="other code, priors or data"):
        nismo.evidence(model, tree)


def test_chains_that_disagree_are_reported(uncompiled):
    model, draws, _ = yearly()
    assert "R-hat" not in nismo.evidence(model, xarray.concat([draws] * 2, "chain")).summary()
    apart = xarray.concat([draws, draws * xarray.DataArray([1, 1.2], dims="year")], "chain")
    assert " for rate[2019]" in nismo.evidence(model, apart, rng=0).summary()


def test_a_bound_that_depends_on_a_variable_and_a_potential_as_the_likelihood(uncompiled):
    with pm.Model() as model:
        x = pm.Uniform("x", 0, pm.Uniform("top", 1, 2))
        pm.Potential("tilt", pt.log(x))
    u, v = np.random.default_rng(0).random((2, N))
    top = np.sqrt(1 + 3 * u)
    assert_close(nismo.evidence(model, posterior(x=top * v**0.5, top=top), rng=0), np.log(0.75))


@pytest.mark.parametrize("how", ["transform", "potential"])
def test_an_ordered_prior_is_normalised(uncompiled, how):
    y, ordered = np.array([-4.0, 4.0]), pm.distributions.transforms.ordered
    with pm.Model() as model:
        x = pm.Normal("x", 0, 3, shape=2, **({how: ordered} if how == "transform" else {}))
        if how == "potential":
            pm.Potential("order", pt.switch(x[0] < x[1], 0, -np.inf))
        pm.Normal("y", x, 0.5, observed=y)
    draws = np.random.default_rng(0).normal(y * 36 / 37, 3 / 37**0.5, (N, 2))
    result = nismo.evidence(model, posterior(x=(["k"], draws)), rng=0)
    assert_close(result, stats.norm.logpdf(y, 0, 9.25**0.5).sum() + np.log(2))


def test_an_angle_is_counted_once(uncompiled):
    with pm.Model() as model:
        pm.Potential("tilt", 2 * pt.cos(pm.VonMises("angle", 3, 1) - 3))
    draws = posterior(angle=np.random.default_rng(0).vonmises(3, 3, N))
    assert_close(nismo.evidence(model, draws, rng=0), np.log(special.i0(3) / special.i0(1)))


def test_a_flat_prior_is_not_reliable(uncompiled):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mean"), observed=1)
    draws = posterior(mean=np.random.default_rng(0).normal(1, 1, N))
    with pytest.warns(nismo.NISMOWarning, match="improper"):
        nismo.evidence(model, draws, rng=0)
    assert_close(nismo.evidence(model, draws, rng=0, improper_prior=True), 0)


def mixture():
    with pm.Model() as model:
        shares, means = pm.Dirichlet("shares", np.full(3, 2)), pm.Normal("means", 0, 10, shape=3)
        pm.NormalMixture("y", shares, means, 1, observed=known.CLUSTERED)
    rng, sizes = np.random.default_rng(0), np.bincount(known.CLUSTER)
    centres = np.bincount(known.CLUSTER, known.CLUSTERED) / sizes
    means, shares = rng.normal(centres, sizes**-0.5, (N, 3)), rng.dirichlet(2 + sizes, N)
    return model, posterior(means=(["k"], means), shares=(["k"], shares))


def test_one_labelling_of_a_mixture_gives_them_all(uncompiled):
    assert_close(result := nismo.evidence(*mixture(), rng=0), known.mixture())
    np.testing.assert_allclose(result.samples[:, :3].sum(axis=1), 1)


def test_the_gradient_is_passed_on(uncompiled):
    fit = nismo.adapters.take(*mixture(), None)
    known.assert_gradient(pickle.loads(cloudpickle.dumps(fit.model)), fit.draws[:2])


def test_one_bad_row_does_not_spoil_its_batch(uncompiled):
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Normal("sd", 1, 1), observed=0.0)
    fit = nismo.adapters.take(model, posterior(sd=np.linspace(0.5, 2, 50)), None)
    found = fit.model.log_likelihood_fn(np.array([[1.0], [-1.0]]))
    np.testing.assert_allclose(found, [stats.norm.logpdf(0), -np.inf], rtol=1e-6)


def test_bad_input(uncompiled):
    model, draws, _ = yearly()
    with pm.Model() as discrete:
        pm.Poisson("n", 3)
    cases = {
        "needs its posterior draws": (model, None),
        "no draws of 'rate'": (model, draws.rename(rate="other")),
        r"have shape \(1,\)": (model, draws.isel(year=[0])),
        "outside the support of 'rate'": (model, -draws),
        "'n' are discrete": (discrete, draws),
    }
    for message, inputs in cases.items():
        with pytest.raises(nismo.InputError, match=message):
            nismo.evidence(*inputs)
    with pytest.raises(nismo.InputError, match="for Stan"):
        nismo.evidence(model, draws, prior={"prior_only": 1})


def schools(centred):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        z = pm.Normal("z", *((mu, tau) if centred else (0, 1)), shape=8)
        pm.Normal("y", z if centred else mu + tau * z, known.ERROR, observed=known.EFFECT)
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("centred", "sampler"), [(1, "pymc"), (0, "pymc"), (0, "nutpie"), (0, "numpyro")]
)
def test_a_hierarchy(centred, sampler):
    pytest.importorskip(sampler)
    both = sampled(schools(centred), nuts_sampler=sampler)
    assert_close(nismo.evidence(*both, rng=0), known.schools())


@pytest.mark.slow
def test_a_mixed_model_with_a_correlation():
    with pm.Model() as model:
        beta, sd = pm.Normal("beta", shape=2), pm.Exponential.dist(1, shape=2)
        factor, _, _ = pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=sd)
        u = beta[:, None] + factor @ pm.Normal("z", shape=(2, 6))
        pm.Normal("y", u[0, known.GROUP] + u[1, known.GROUP] * known.X, 0.7, observed=known.Y)
    assert_close(nismo.evidence(*sampled(model), rng=0), known.slopes())


@pytest.mark.slow
def test_an_ordinal_regression():
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", 0, 2, shape=3, transform=ordered, initval=[-1, 0, 1])
        pm.OrderedLogistic("y", pm.Normal("slope") * known.X, cuts, observed=known.GRADE)
    assert_close(nismo.evidence(*sampled(model), rng=0), known.ordinal())


@pytest.mark.slow
def test_a_dirichlet_model():
    with pm.Model() as model:
        shares = pm.Dirichlet("shares", np.full(4, 2))
        pm.Multinomial("y", known.COUNTS.sum(), shares, observed=known.COUNTS)
    assert_close(nismo.evidence(*sampled(model), rng=0), known.shares())


@pytest.mark.slow
def test_the_t_test():
    results = {}
    for name in "null", "effect":
        with pm.Model() as model:
            sigma = pt.exp(pm.Flat("log_sigma"))
            delta = pm.Cauchy("delta", 0, 0.5**0.5) if name == "effect" else 0
            pm.Normal("d", delta * sigma, sigma, observed=known.SLEEP)
        results[name] = nismo.evidence(*sampled(model), rng=0, improper_prior=True)
    factor, error = nismo.compare(results).log_bayes_factor("effect", "null")
    assert abs(factor - np.log(known.SLEEP_FACTOR)) < 4 * error < 0.06


def bambi_model():
    bambi, pandas = pytest.importorskip("bambi"), pytest.importorskip("pandas")
    data = pandas.DataFrame({"y": known.Y, "x": known.X, "year": 2015 + known.GROUP})
    normal, half = bambi.Prior("Normal", mu=0, sigma=2), bambi.Prior("HalfNormal", sigma=1)
    years = bambi.Prior("Normal", mu=0, sigma=half)
    priors = {"Intercept": normal, "x": normal, "1|year": years, "sigma": half}
    return bambi.Model("y ~ x + (1|year)", data, priors=priors)


def test_bambi_draws_go_to_the_sampled_variables_and_back(uncompiled):
    a, b, sigma, spread, *z = np.random.default_rng(0).uniform(0.5, 2, (10, 20))
    held = {"Intercept": a, "x": b, "sigma": sigma, "1|year_sigma": spread}
    draws = posterior(**held, **{"1|year": (["year__factor_dim"], (z * spread).T)})
    fit = nismo.adapters.take(bambi_model(), draws, None)
    sampled = dict(zip(fit.model.parameter_names, fit.draws.T, strict=True))
    shown = dict(zip(fit.parameters.names, fit.parameters.values(fit.draws).T, strict=True))
    np.testing.assert_allclose(sampled["Intercept_unconstrained"], a + b * known.X.mean())
    np.testing.assert_allclose(sampled["1|year_unconstrained[2]"], z[2])
    np.testing.assert_allclose([shown["Intercept"], shown["1|year[2017]"]], [a, z[2] * spread])


@pytest.mark.slow
def test_a_bambi_mixed_model():
    model = bambi_model()
    idata = model.fit(chains=2, cores=1, random_seed=1, progressbar=False)
    assert_close(nismo.evidence(model, idata, rng=0), known.intercepts())


def resampled(points, log_likelihood):
    """Posterior draws and log Z, from draws of the prior."""
    rows = np.random.default_rng(0).choice(len(points), N, p=special.softmax(log_likelihood))
    return points[rows], special.logsumexp(log_likelihood) - np.log(len(points))


def test_an_ordered_prior_that_loses_little_is_normalised(uncompiled):
    with pm.Model() as model:
        cuts = pm.Normal("cuts", [-1, 1], 1.2, transform=pm.distributions.transforms.ordered)
        pm.Normal("y", cuts, 1, observed=[0, 0.5])
    prior = np.random.default_rng(0).normal([-1, 1], 1.2, (400_000, 2))
    prior = prior[prior[:, 0] < prior[:, 1]]
    draws, logz = resampled(prior, stats.norm.logpdf([0, 0.5], prior).sum(axis=1))
    assert_close(nismo.evidence(model, {"cuts": draws}, rng=0), logz)


def test_a_conditional_autoregression_gets_its_constant(uncompiled):
    links = np.roll(np.eye(3), 1, 0) + np.roll(np.eye(3), -1, 0)
    covariance, y = np.linalg.inv(2 * np.eye(3) - 0.8 * links), np.array([1, -0.5, 2])
    with pm.Model() as model:
        pm.Normal("y", pm.CAR("x", np.zeros(3), links, 0.8, 1.0), 1, observed=y)
        pm.CAR("seen", np.zeros(3), links, 0.8, 1.0, observed=y)
    spread = np.linalg.inv(np.linalg.inv(covariance) + np.eye(3))
    draws = np.random.default_rng(0).multivariate_normal(spread @ y, spread, N)
    logz = sum(stats.multivariate_normal(cov=covariance + k * np.eye(3)).logpdf(y) for k in (0, 1))
    assert_close(nismo.evidence(model, {"x": draws}, rng=0), logz)


def test_a_censored_point_that_rounds_to_zero_is_still_data(uncompiled):
    with pm.Model() as model:
        pm.Normal("y", a := pm.Normal("a", 0, 100), 1, observed=100.0)
        pm.Potential("censored", pm.logcdf(pm.Normal.dist(50.0, 1.0), a))
    draws = {"a": np.random.default_rng(0).normal(100, 1, N)}
    assert_close(nismo.evidence(model, draws, rng=0), stats.norm.logpdf(100, 0, 10_001**0.5))


@pytest.mark.slow
def test_a_graph_that_cannot_be_batched():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        pm.Potential("y", pt.log(pt.linalg.det(pt.diag(pt.exp(x)))))
    draws = {"x": np.random.default_rng(0).normal(1, 1, (N, 2))}
    assert_close(nismo.evidence(model, draws, rng=0), 1.0)


def test_a_chain_that_stuck_on_a_bound_is_dropped(uncompiled):
    model, draws, logz = yearly()
    draws["rate"][0, : N // 2, 0] = 0
    assert_close(nismo.evidence(model, draws, rng=0), logz)
