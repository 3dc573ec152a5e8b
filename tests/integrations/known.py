"""One model with a known evidence and exact draws, shared by the integration tests."""

from functools import cache

import numpy as np
from scipy import stats

import nismo

# Scales differ, so that swapped columns cannot go unnoticed.
NAMES = ("a", "b")
DATA, NOISE, WIDTH = np.array([1.0, -20.0]), np.array([0.5, 4.0]), np.array([2.0, 15.0])
SD = (NOISE**-2 + WIDTH**-2) ** -0.5
MEAN = DATA * (SD / NOISE) ** 2
LOGZ = stats.norm(0, np.hypot(NOISE, WIDTH)).logpdf(DATA).sum()


def log_normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


def log_likelihood(x):
    return log_normal(x, DATA, NOISE).sum(axis=-1)


def log_prior(x):
    return log_normal(x, 0, WIDTH).sum(axis=-1)


def model(names=NAMES):
    return nismo.CallableModel(2, names, log_likelihood, log_prior)


def draws(*shape):
    return np.random.default_rng(0).normal(MEAN, SD, (*shape, 2))


@cache
def result(names=NAMES, scheme="fixed_morph"):
    """A run with a q0 that is wider than the posterior, so that the weights matter."""
    q0 = nismo.MorphProposal.fit(MEAN + 1.7 * (draws(2000) - MEAN), names, groups=[])
    q0 = nismo.MorphProposal(q0.density, q0.param_names, draws(100))
    return nismo.NISMOSampler(model(names), q0, rng=1, proposal_scheme=scheme).run(dlogz=0.03)


def assert_evidence(found, logz=LOGZ):
    assert found.reliable
    assert found.logzerr <= 0.011
    assert abs(found.logz - logz) < 4 * found.logzerr
