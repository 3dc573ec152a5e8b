"""Does a car's stopping distance grow with the square of its speed? A Bayes factor from emcee.

The data are 50 stops recorded in the 1920s: Ezekiel (1930), Methods of Correlation Analysis.
Needs emcee and the `plot` extra. Writes two figures to the working directory.
"""

import emcee
import numpy as np
from scipy import stats

import nismo

# fmt: off
SPEED = np.array([  # miles an hour
    4, 4, 7, 7, 8, 9, 10, 10, 10, 11, 11, 12, 12, 12, 12, 13, 13, 13, 13, 14, 14, 14, 14, 15, 15,
    15, 16, 16, 17, 17, 17, 18, 18, 18, 18, 19, 19, 19, 20, 20, 20, 20, 20, 22, 23, 24, 24, 24, 24,
    25,
])
DISTANCE = np.array([  # feet
    2, 10, 4, 22, 16, 10, 18, 26, 34, 17, 28, 14, 20, 24, 28, 26, 34, 34, 46, 26, 36, 60, 80, 20,
    26, 54, 32, 40, 32, 40, 50, 42, 56, 76, 84, 36, 46, 68, 32, 48, 52, 56, 64, 66, 54, 70, 92, 93,
    120, 85,
])
# fmt: on


def log_likelihood(reaction, scatter, braking=0.0):
    """Each argument is a batch of values. The errors grow in proportion to the speed."""
    mean = np.outer(reaction, SPEED) + np.outer(braking, SPEED**2)
    return stats.norm.logpdf(DISTANCE, mean, np.outer(scatter, SPEED)).sum(axis=1)


def run_emcee(model):
    """This stands for the chain that you already have."""

    def log_posterior(theta):
        values = model.log_prior(theta)
        allowed = values > -np.inf
        values[allowed] += log_likelihood(*theta[allowed].T)
        return values

    sampler = emcee.EnsembleSampler(32, model.ndim, log_posterior, vectorize=True)
    random = np.random.RandomState(1)
    start = model.transform(random.uniform(0.4, 0.6, (32, model.ndim)))
    sampler.run_mcmc(emcee.State(start, random_state=random.get_state()), 600)
    return sampler


shared = {"reaction": stats.uniform(0, 5), "scatter": stats.loguniform(0.1, 10)}
priors = {"linear": shared, "quadratic": {**shared, "braking": stats.uniform(0, 0.3)}}

results = {}
for name, prior in priors.items():
    model = nismo.CallableModel.from_priors(prior, log_likelihood, vectorized=True)
    # Burn-in is dropped for you. A smaller logzerr also gives more points for the corner plot.
    results[name] = nismo.evidence(model, run_emcee(model), logzerr=0.001, rng=1)

table = nismo.compare(results)
print(table)
nismo.plots.comparison(table)[0].savefig("comparison.png")
nismo.plots.corner(results["quadratic"])[0].savefig("corner.png")
