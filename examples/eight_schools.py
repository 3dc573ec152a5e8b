"""Does coaching help some schools more than others? A Bayes factor for the eight schools.

The data are from Rubin (1981), Journal of Educational Statistics 6, 377.
"""

import numpy as np
from scipy import stats

import nismo

EFFECT = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERROR = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def log_likelihood(true_effect):
    return np.sum(-0.5 * ((EFFECT - true_effect) / ERROR) ** 2 - np.log(ERROR * np.sqrt(2 * np.pi)))


models = {
    "one effect": nismo.CallableModel.from_priors(
        {"mu": stats.norm(0, 5)},
        lambda mu: log_likelihood(mu),
    ),
    "eight effects": nismo.CallableModel.from_priors(
        {"mu": stats.norm(0, 5), "tau": stats.halfcauchy(0, 5), "z": stats.norm(np.zeros(8), 1)},
        lambda mu, tau, z: log_likelihood(mu + tau * z),
    ),
}

# With no draws, each run starts from the prior. If you have a chain, pass it after the model.
table = nismo.compare({name: nismo.evidence(model, rng=1) for name, model in models.items()})
print(table)
