import pickle

import known
import numpy as np
import pytest
from scipy import integrate, stats

import nismo

from_priors = nismo.CallableModel.from_priors
PRIORS = {"a": stats.norm(0, 2), "b": stats.norm(0, 15)}
newer = pytest.mark.skipif(not hasattr(stats, "Normal"), reason="needs SciPy 1.15")


def named(b, a):
    return known.log_likelihood(np.stack([a, b], axis=-1))


def keywords(**p):
    return named(p["b"], p["a"])


@pytest.mark.parametrize(
    ("likelihood", "vectorized"),
    [
        (known.log_likelihood, None),
        (known.log_likelihood, False),
        (named, None),
        (named, True),
        (keywords, None),
    ],
)
def test_every_kind_of_likelihood_gives_the_known_evidence(likelihood, vectorized):
    model = pickle.loads(pickle.dumps(from_priors(PRIORS, likelihood, vectorized=vectorized)))
    x = known.draws(2000)
    np.testing.assert_allclose(
        model.evaluate(x, np.zeros(len(x))).log_psi, known.log_likelihood(x) + known.log_prior(x)
    )
    known.assert_evidence(nismo.evidence(model, x, rng=1))


def test_from_the_prior_alone():
    known.assert_evidence(nismo.evidence(from_priors(PRIORS, named), rng=1))


def test_named_arguments_get_numbers_by_default():
    data = np.array([0.1, 0.7, -0.4])
    model = from_priors({"mu": stats.norm()}, lambda mu: (-np.sum((data - mu) ** 2), 2 * mu))
    found = model.evaluate(np.zeros((3, 1)) + [[0], [1], [2]], np.zeros(3))  # noqa: RUF005
    np.testing.assert_allclose(found.log_likelihood, [-0.66, -2.86, -11.06])
    np.testing.assert_allclose(found.blobs, [0, 2, 4])


def test_array_parameters_make_a_vector():
    priors = {"s": stats.expon(), "x": stats.gamma([2, 3], loc=[0, 1])}
    model = from_priors(priors, lambda x, s: s + 10 * x[0] + 100 * x[1])
    assert model.parameter_names == ("s", "x[0]", "x[1]")
    assert model.bounds[:, 0].tolist() == [0, 0, 1]
    found = model.evaluate(np.array([[1.0, 2, 3]]), np.zeros(1))
    assert found.log_likelihood[0] == 321
    assert found.log_prior[0] == pytest.approx(-1 + (np.log(2) - 2) + (np.log(2) - 2))


@pytest.mark.parametrize(
    "make",
    [
        lambda: stats.uniform(2, 3),
        lambda: stats.loguniform(0.1, 10),
        lambda: stats.beta(0.5, 0.5),
        lambda: stats.vonmises(1.0, loc=2),
        pytest.param(lambda: stats.Normal(mu=1, sigma=2), marks=newer),
        pytest.param(lambda: stats.truncate(stats.Normal(), lb=0.5) * 2, marks=newer),
        pytest.param(lambda: stats.Mixture([stats.Normal(), stats.Normal(mu=3)]), marks=newer),
    ],
)
def test_density_bounds_and_transform_agree(make):
    model = from_priors({"x": make()}, lambda x: 0.0)
    (low, high), quantile = model.bounds[0], model.transform(np.array([[0.3]]))[0, 0]

    def density(x):
        return np.exp(model.log_prior(np.array([[x]]))[0])

    assert integrate.quad(density, low, quantile)[0] == pytest.approx(0.3, abs=1e-6)
    assert integrate.quad(density, quantile, high)[0] == pytest.approx(0.7, abs=1e-6)
    assert (model.log_prior(model.transform(np.array([[0.0], [1.0]]))) < np.inf).all()


@pytest.mark.parametrize(
    "law",
    [
        3.0,
        (0, 1),
        stats.poisson(2),
        stats.gamma,
        stats.norm(0, -1),
        stats.multivariate_normal([0, 0]),
    ],
)
def test_unusable_priors_are_named(law):
    with pytest.raises(nismo.InputError, match="prior of 'b'"):
        from_priors({**PRIORS, "b": law}, named)


@pytest.mark.parametrize("likelihood", [lambda a, c: 0.0, lambda a: 0.0, lambda x, y: 0.0])
def test_mismatched_arguments_are_refused(likelihood):
    with pytest.raises(nismo.InputError, match="do not match the priors"):
        from_priors(PRIORS, likelihood)


def test_indexing_a_named_argument_is_explained():
    model = from_priors({"theta": stats.norm()}, lambda theta: theta[:, 0])
    with pytest.raises(nismo.ModelError, match="named after the priors"):
        model.evaluate(np.zeros((2, 1)), np.zeros(2))
