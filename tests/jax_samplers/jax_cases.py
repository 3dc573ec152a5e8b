"""Targets whose evidence and posterior moments are known."""

from dataclasses import dataclass
from functools import cache

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.stats import norm
from scipy import stats

from nismo.jax import PosteriorTarget

MIXED_WIDTHS = np.logspace(-4, 0, 5)


@dataclass(frozen=True)
class Case:
    target: PosteriorTarget
    logz: float
    mean: np.ndarray
    sd: np.ndarray


def target_of(prior, log_likelihood, dim):
    return PosteriorTarget(
        log_prior=prior.log_prob, log_likelihood=log_likelihood, prior=prior, dim=dim
    )


def normal_prior(dim, sd=1.0):
    return dist.Normal(np.zeros(dim), np.full(dim, sd)).to_event(1)


class Gaussian:
    """A conjugate target whose data can be changed without a new compilation."""

    def __init__(self, dim):
        self.dim, self.prior = dim, normal_prior(dim)
        self.log_prior = self.prior.log_prob
        self.set()

    def set(self, width=0.2, offset=0.0, wall=-np.inf, beyond=-np.inf, hole=0.0):
        """The log likelihood is ``beyond`` where the first parameter is below ``wall``, and
        within ``hole`` of the peak. The answer allows for a wall of zero likelihood only."""
        self.width = np.broadcast_to(width, self.dim).astype(float)
        self.extra = np.array([offset, wall, beyond, hole])
        mean, sd = 0.5 / (1 + self.width**2), self.width / np.hypot(1, self.width)
        first = stats.truncnorm((wall - mean[0]) / sd[0], np.inf, mean[0], sd[0])
        logz = norm_logpdf(0.5, np.hypot(1, self.width)).sum() + offset
        logz += stats.norm.logsf(wall, mean[0], sd[0])
        mean[0], sd[0] = first.mean(), first.std()
        return Case(self, logz, mean, sd)

    def log_likelihood(self, x):
        offset, wall, beyond, hole = jnp.asarray(self.extra)
        outside = (x[0] < wall) | (jnp.abs(x - 0.5).max() < hole)
        return jnp.where(outside, beyond, norm.logpdf(x, 0.5, self.width).sum() + offset)


def norm_logpdf(x, sd):
    return stats.norm.logpdf(x, 0, sd)


@cache
def _gaussian(dim):
    return Gaussian(dim)


def gaussian(dim=5, **settings):
    """One target for each ``dim``, which holds the settings of the latest call."""
    return _gaussian(dim).set(**settings)


@cache
def two_modes(dim=10):
    """Modes of unequal weight and width, 10 widths apart along the diagonal."""
    share, centre, width = np.array([0.3, 0.7]), np.array([-0.5, 0.5]), np.array([0.25, 0.3])

    def log_likelihood(x):
        terms = norm.logpdf(x[:, None], centre, width).sum(0) + np.log(share)
        return jnp.logaddexp(*terms)

    mass = share * np.exp(dim * norm_logpdf(centre, np.hypot(1, width)))
    weight, means = mass / mass.sum(), centre / (1 + width**2)
    mean = weight @ means
    variance = weight @ (width**2 / (1 + width**2) + means**2) - mean**2
    target = target_of(normal_prior(dim), log_likelihood, dim)
    return Case(target, np.log(mass.sum()), np.full(dim, mean), np.full(dim, np.sqrt(variance)))


@cache
def funnel(dim=10):
    """Neal's funnel, with a log variance of spread 3, as the likelihood under a wide prior."""

    def log_likelihood(x):
        return norm.logpdf(x[0], 0, 3) + norm.logpdf(x[1:], 0, jnp.exp(x[0] / 2)).sum()

    v = np.linspace(-30, 30, 6001)
    log_mass = norm_logpdf(v, 3) + norm_logpdf(v, 5)
    mass = np.exp(log_mass + (dim - 1) * norm_logpdf(0, np.sqrt(25 + np.exp(v))))
    weight = mass / mass.sum()
    mean, sd = np.zeros(dim), np.full(dim, np.sqrt(weight @ (1 / (1 / 25 + np.exp(-v)))))
    mean[0] = weight @ v
    sd[0] = np.sqrt(weight @ v**2 - mean[0] ** 2)
    target = target_of(normal_prior(dim, 5.0), log_likelihood, dim)
    return Case(target, np.log(mass.sum() * (v[1] - v[0])), mean, sd)


@cache
def ridge(dim=10):
    """A Gaussian whose widths, from 1e-3 to 1, follow no axis."""
    turn = stats.special_ortho_group.rvs(dim, random_state=0)
    width = np.logspace(-3, 0, dim)
    target = target_of(normal_prior(dim), lambda x: norm.logpdf(turn @ x, 0, width).sum(), dim)
    sd = np.sqrt((width**2 / (1 + width**2)) @ turn**2)
    return Case(target, norm_logpdf(0, np.hypot(1, width)).sum(), np.zeros(dim), sd)


class UnitBox:
    """A prior that does not declare its support."""

    def __init__(self, dim):
        self.dim = dim

    def sample(self, key, shape):
        return dist.Uniform(0, 1).sample(key, (*shape, self.dim))

    def log_prob(self, x):
        return jnp.where(jnp.all((x >= 0) & (x <= 1)), 0.0, -jnp.inf)


@cache
def corner(dim=3, declared=True):
    """The mode lies at a corner of the unit box."""
    prior = dist.Uniform(np.zeros(dim), np.ones(dim)) if declared else UnitBox(dim)
    target = target_of(prior, lambda x: norm.logpdf(x, 0, 0.05).sum(), dim)
    half = stats.halfnorm(0, 0.05)
    return Case(target, dim * np.log(0.5), np.full(dim, half.mean()), np.full(dim, half.std()))


@cache
def plateau():
    """The likelihood is flat on 96% of the box, and flat and 1000 times higher on the rest."""
    target = target_of(
        dist.Uniform(-np.ones(2), np.ones(2)),
        lambda x: jnp.where(jnp.all(jnp.abs(x) < 0.2), np.log(1000.0), 0.0),
        2,
    )
    z = 1 + 999 * 0.04
    return Case(target, np.log(z), np.zeros(2), np.full(2, np.sqrt((1 + 999 * 0.04**2) / 3 / z)))


def moment_errors(samples, case):
    """The worst error of a mean, in posterior widths, and the worst relative error of a width."""
    means = np.abs(samples.mean(axis=0) - case.mean) / case.sd
    return means.max(), np.abs(samples.std(axis=0) / case.sd - 1).max()


def assert_moments(samples, case, tolerance=0.2):
    assert max(moment_errors(samples, case)) < tolerance


def assert_right(result, case, most_error=0.3):
    assert result.success
    assert result.reliable
    assert result.logzerr < most_error
    assert abs(result.logz - case.logz) < 3.5 * result.logzerr
    assert_moments(result.samples, case)
