"""The method in its parts: a model, a Morph fitted to draws, and the sampler.

One measurement x = 0 with unit noise, under a N(0, 2^2) prior, so Z = N(0 | 0, 5) exactly.
"""

import numpy as np
from scipy import stats

from nismo import CallableModel, MorphProposal, NISMOSampler

# Both functions take a batch, (n, ndim), and return n natural logs. The prior is normalised.
model = CallableModel(
    ndim=1,
    parameter_names=("x",),
    log_likelihood_fn=lambda theta: stats.norm.logpdf(0, theta[:, 0], 1),
    log_prior_fn=lambda theta: stats.norm.logpdf(theta[:, 0], 0, 2),
)

# These stand in for your chain. They shape q0, and never enter the estimate.
draws = np.random.default_rng(7).normal(0, np.sqrt(0.8), (2000, 1))
q0 = MorphProposal.fit(draws, param_names=model.parameter_names, groups=[])

sampler = NISMOSampler(
    model=model, importance_morph=q0, proposal_scheme="fixed_morph", n_live=200, rng=42
)
result = sampler.run(dlogz=1e-2)
print(result.summary())
print(f"Exact log Z = {stats.norm.logpdf(0, 0, np.sqrt(5)):.5f}")

# The posterior comes as weighted points; resample it for tools that want equal weights.
mean = np.average(result.all_points, axis=0, weights=result.posterior_weights)
samples = result.resample_equal(rng=43, n_samples=10_000)
print(f"x = {mean[0]:.3f} +/- {samples.std():.3f}; exactly, 0 +/- {np.sqrt(0.8):.3f}")
