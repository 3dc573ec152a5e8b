"""One JAX model, and three routes to its evidence.

A quadratic is fitted to noisy points. The model is linear with a normal prior, so Z is known.
"""

import jax
import numpy as np
import numpyro.distributions as dist
from jax.scipy.stats import norm
from scipy import stats

import nismo
from nismo.jax import MCLMC, NestedSampler, PosteriorTarget, TemperedSMC

NOISE, PRIOR_WIDTH = 0.3, 2.0
design = np.vander(np.linspace(-1, 1, 40), 3, increasing=True)
data = np.random.default_rng(0).normal(design @ [0.5, -1.0, 2.0], NOISE)

# Each function takes one point. The samplers vectorise them, and work in float64.
prior = dist.Normal(np.zeros(3), PRIOR_WIDTH).to_event(1)
target = PosteriorTarget(
    log_prior=prior.log_prob,
    log_likelihood=lambda theta: norm.logpdf(data, design @ theta, NOISE).sum(),
    prior=prior,
    dim=3,
    parameter_names=("constant", "slope", "curvature"),
)
keys = jax.random.split(jax.random.key(0), 3)

# MCLMC gives draws but no evidence; nismo.evidence adds that.
draws = MCLMC(num_chains=4).run(keys[0], target)
print(draws.summary())
for name, column in zip(draws.parameter_names, draws.samples.T, strict=True):
    print(f"{name} = {column.mean():.2f} +/- {column.std():.2f}")

results = {
    "MCLMC, then evidence": nismo.evidence(target, draws, rng=0),
    "Tempered SMC": TemperedSMC().run(keys[1], target),
    "Nested sampling": NestedSampler().run(keys[2], target),
}
covariance = PRIOR_WIDTH**2 * design @ design.T + NOISE**2 * np.eye(len(data))
exact = stats.multivariate_normal(cov=covariance).logpdf(data)
print(f"\n{'Exact':>20}: log Z = {exact:.3f}")
for name, result in results.items():
    print(f"{name:>20}: log Z = {result.logz:.3f} +/- {result.logzerr:.3f}")
