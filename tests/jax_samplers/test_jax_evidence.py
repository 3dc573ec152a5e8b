"""JAX targets and NumPyro models in ``nismo.evidence``."""

import numpy as np
import pytest

pytest.importorskip("blackjax")
pytest.importorskip("numpyro")

import pickle

import jax
import numpyro
import numpyro.distributions as dist
from jax_cases import corner, gaussian, normal_prior, target_of
from numpyro.infer import MCMC, NUTS
from scipy import special, stats

import nismo
from nismo.jax import MCLMC, convert

DATA, COUNTS = np.array([0.3, -1.2, 2.1, 0.8, 1.5]), np.array([3, 7, 2])


def assert_close(result, logz):
    assert result.reliable
    assert abs(result.logz - logz) < 4 * result.logzerr < 0.05


def conjugate(data, counts):
    precision = numpyro.sample("precision", dist.Gamma(3.0, 2.0))
    mean = numpyro.sample("mean", dist.Normal(0.0, precision**-0.5))
    numpyro.deterministic("twice", 2 * mean)
    with numpyro.plate("rows", len(data)):
        numpyro.sample("y", dist.Normal(mean, precision**-0.5), obs=data)
    shares = numpyro.sample("shares", dist.Dirichlet(np.ones(3)))
    numpyro.factor("counts", (counts * jax.numpy.log(shares)).sum())


def conjugate_logz():
    normal_gamma = stats.multivariate_t(np.zeros(5), (np.eye(5) + 1) * 2 / 3, df=6).logpdf(DATA)
    dirichlet = special.gammaln(COUNTS + 1).sum() - special.gammaln(COUNTS.sum() + 3) + np.log(2)
    return normal_gamma + dirichlet


def run_nuts(model, *args, **kwargs):
    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=1000, progress_bar=False)
    mcmc.run(jax.random.key(0), *args, **kwargs)
    return mcmc


@pytest.fixture(scope="module")
def mcmc():
    return run_nuts(conjugate, DATA, counts=COUNTS)


@pytest.mark.parametrize("n", [1, 17, 300])
def test_a_target_converts_to_a_float64_model_for_any_batch(n):
    model, _ = convert(gaussian(offset=-1e7).target)
    x = np.random.default_rng(0).normal(size=(n, 5))
    expected = stats.norm.logpdf(x, 0.5, 0.2).sum(axis=1) - 1e7
    np.testing.assert_allclose(model.log_likelihood_fn(x), expected, rtol=0, atol=1e-7)
    np.testing.assert_allclose(model.log_prior(x), stats.norm.logpdf(x).sum(axis=1))
    np.testing.assert_allclose(model.transform(stats.norm.cdf(x)), x, atol=1e-9)


@pytest.mark.parametrize("declared", [True, False])
def test_the_model_has_the_bounds_of_the_prior(declared):
    model, _ = convert(corner(declared=declared).target)
    np.testing.assert_allclose(model.bounds, [[0, 1]] * 3, atol=1e-12)


@pytest.mark.parametrize("make", [lambda: gaussian(offset=-1e7), corner], ids=["offset", "corner"])
def test_mclmc_draws_give_an_evidence(make):
    case = make()
    assert_close(nismo.evidence(case.target, MCLMC().run(0, case.target), rng=0), case.logz)


def test_a_target_needs_no_draws():
    case = gaussian()
    assert_close(nismo.evidence(case.target, rng=0), case.logz)


def test_workers_run_a_target_after_jax_has_run():
    case = gaussian(offset=-1e7)
    draws = MCLMC().run(0, case.target)
    alone, shared = (nismo.evidence(case.target, draws, rng=0, n_workers=n) for n in (1, 2))
    assert shared.logz == pytest.approx(alone.logz, abs=1e-7)
    assert_close(shared, case.logz)


def test_a_model_keeps_float64_arrays_on_its_way_to_a_worker():
    with jax.enable_x64(True):
        centre = jax.numpy.array([1 + 1e-12])
    model, _ = convert(target_of(normal_prior(1), lambda x: (centre - x).sum(), 1))
    copy = pickle.loads(pickle.dumps(model.log_likelihood_fn))
    assert copy(np.ones((1, 1))) == pytest.approx(1e-12, rel=1e-3, abs=0)


def test_a_numpyro_model_and_its_mcmc_give_an_evidence(mcmc):
    result = nismo.evidence(conjugate, mcmc, rng=0)
    assert result.parameter_names[:3] == ("precision", "mean", "shares[0]")
    assert_close(result, conjugate_logz())


def test_an_mcmc_object_knows_its_model(mcmc):
    model, draws = convert(mcmc)
    assert model.bounds[0].tolist() == [0, np.inf]
    assert (draws[:, 1] == np.asarray(mcmc.get_samples()["mean"])).all()


@pytest.mark.parametrize(
    ("site", "message"),
    [
        (("mean", dist.Bernoulli(0.5)), "discrete"),
        (("other", dist.Normal()), "another model"),
    ],
)
def test_a_numpyro_model_with_no_evidence_is_refused(mcmc, site, message):
    with pytest.raises(nismo.InputError, match=message):
        nismo.evidence(lambda data, counts: numpyro.sample(*site), mcmc)


def test_a_jeffreys_prior_needs_leave():
    def model():
        sd = numpyro.sample("sd", dist.ImproperUniform(dist.constraints.positive, (), ()))
        numpyro.factor("jeffreys", -jax.numpy.log(sd))
        numpyro.sample("y", dist.Normal(0.0, sd), obs=DATA)

    mcmc = run_nuts(model)
    with pytest.warns(nismo.NISMOWarning, match="improper_prior=True"):
        assert not nismo.evidence(model, mcmc, rng=0).reliable
    logz = special.gammaln(2.5) - 2.5 * np.log(np.pi * DATA @ DATA) - np.log(2)
    assert_close(nismo.evidence(model, mcmc, rng=0, improper_prior=True), logz)


def test_an_mcmc_that_has_not_run_is_refused():
    with pytest.raises(nismo.InputError, match=r"mcmc\.run"):
        nismo.evidence(conjugate, MCMC(NUTS(conjugate), num_warmup=1, num_samples=1))


@pytest.mark.slow
def test_a_numpyro_bound_that_depends_on_a_parameter():
    def model():
        top = numpyro.sample("top", dist.Uniform(1.0, 2.0))
        x = numpyro.sample("x", dist.Uniform(0.0, top))
        numpyro.factor("tilt", jax.numpy.log(x))

    assert_close(nismo.evidence(model, run_nuts(model), rng=0), np.log(0.75))
