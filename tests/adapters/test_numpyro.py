"""NumPyro models as people write them, sampled by its NUTS."""

import numpy as np
import pytest

pytest.importorskip("numpyro")

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import references as known
from numpyro import sample
from numpyro.infer import MCMC, NUTS
from references import assert_close
from scipy import stats

import nismo


def sampled(model, *args):
    mcmc = MCMC(NUTS(model), num_warmup=400, num_samples=1500, progress_bar=False)
    mcmc.run(jax.random.key(0), *args)
    return model, mcmc


def test_imputation_and_the_real_support_of_a_transformed_distribution():
    def model():
        mean = sample("mean", dist.Normal(0, 2))
        missing = sample("missing", dist.Normal(mean, 1).expand([2]).mask(False))
        sample("x", dist.Normal(mean, 1), obs=jnp.append(missing, 1.5))
        shift = dist.transforms.AffineTransform(1.0, 2.0)
        base = dist.HalfNormal(validate_args=False)
        above = sample("above", dist.TransformedDistribution(base, shift, validate_args=False))
        sample("y", dist.Normal(above, 2), obs=1.0)

    result = nismo.evidence(*sampled(model), rng=0)
    assert_close(result, stats.norm.logpdf([1.5, 0], 0, [5**0.5, 8**0.5]).sum())
    assert result.samples[:, -1].min() > 1
    assert "outside their prior's support" in result.summary()


def mixture():
    shares = sample("shares", dist.Dirichlet(np.full(3, 2.0)))
    means = sample("means", dist.Normal(0, 10).expand([3]))
    law = dist.MixtureSameFamily(dist.Categorical(shares), dist.Normal(means))
    sample("y", law, obs=known.CLUSTERED)


def test_one_chain_of_a_mixture_gives_every_labelling_and_its_gradient():
    both = sampled(mixture)
    assert_close(result := nismo.evidence(*both, rng=0), known.mixture())
    np.testing.assert_allclose(result.to_pandas().filter(like="shares[").sum(axis=1), 1)
    fit = nismo.adapters.take(*both, None)
    known.assert_gradient(fit.model, fit.draws[:2])


def schools(centred):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    z = sample("z", (dist.Normal(mu, tau) if centred else dist.Normal()).expand([8]))
    sample("y", dist.Normal(z if centred else mu + tau * z, known.ERROR), obs=known.EFFECT)


def slopes():
    beta, sd = sample("beta", dist.Normal().expand([2])), sample("sd", dist.Exponential(np.ones(2)))
    factor = sd[:, None] * sample("L", dist.LKJCholesky(2, 2.0))
    u = beta[:, None] + factor @ sample("z", dist.Normal().expand([2, 6]))
    sample("y", dist.Normal(u[0, known.GROUP] + u[1, known.GROUP] * known.X, 0.7), obs=known.Y)


def ordinal():
    """A factor keeps the cut points in order."""
    cuts = sample("cuts", dist.Normal(0, 2).expand([3]))
    numpyro.factor("order", jnp.where((jnp.diff(cuts) > 0).all(), 0, -jnp.inf))
    law = dist.OrderedLogistic(sample("slope", dist.Normal()) * known.X, jnp.sort(cuts))
    sample("y", law, obs=known.GRADE)


def shares():
    law = dist.Multinomial(known.COUNTS.sum(), sample("shares", dist.Dirichlet(np.full(4, 2.0))))
    sample("y", law, obs=known.COUNTS)


def matrices():
    sample("corr", dist.LKJ(3, 3.0))
    sample("cov", dist.Wishart(8.0, np.eye(2)))
    sample("effects", dist.ZeroSumNormal(2.0, (4,)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "logz"),
    [
        ((schools, True), known.schools),
        ((schools, False), known.schools),
        ((slopes,), known.slopes),
        ((ordinal,), known.ordinal),
        ((shares,), known.shares),
        ((matrices,), lambda: 0),
    ],
)
def test_a_known_evidence(call, logz):
    assert_close(nismo.evidence(*sampled(*call), rng=0), logz())


@pytest.mark.slow
def test_the_t_test():
    def model(effect):
        sigma = jnp.exp(sample("log_sigma", dist.ImproperUniform(dist.constraints.real, (), ())))
        delta = sample("delta", dist.Cauchy(0, 0.5**0.5)) if effect else 0
        sample("d", dist.Normal(delta * sigma, sigma), obs=known.SLEEP)

    runs = {str(k): nismo.evidence(*sampled(model, k), rng=0, improper_prior=True) for k in (0, 1)}
    factor, error = nismo.compare(runs).log_bayes_factor("1", "0")
    assert abs(factor - np.log(known.SLEEP_FACTOR)) < 4 * error < 0.06


def test_another_function_than_the_sampled_one_is_remarked_on():
    def model(scale=1.0):
        sample("y", dist.Normal(sample("x", dist.Normal(0, scale)), 1), obs=0.5)

    result = nismo.evidence(model, sampled(lambda: model(0.9))[1], rng=0)
    assert_close(result, stats.norm.logpdf(0.5, 0, 2**0.5))
    assert "not the sampled one" in result.summary()


def test_an_observation_mask_is_refused():
    def model():
        sample("y", dist.Normal().expand([2]), obs=jnp.ones(2), obs_mask=jnp.array([True, False]))

    with pytest.raises(nismo.InputError, match="obs_mask"):
        nismo.evidence(*sampled(model))
