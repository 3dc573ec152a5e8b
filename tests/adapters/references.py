"""Data for the models that every adapter is tested on, and their evidences by other means."""

from functools import cache

import numpy as np
from scipy import integrate, special, stats

_rng = np.random.default_rng(7)

# Rubin (1981).
EFFECT = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERROR = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
# Student's (1908) paired differences in hours of sleep; the Bayes factor is BayesFactor's.
SLEEP, SLEEP_FACTOR = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4]), 17.259
GROUP, X = np.repeat(np.arange(6), 5), _rng.normal(0.5, 1, 30)
Y = _rng.normal(_rng.normal(0.5, 0.8, 6)[GROUP] + _rng.normal(-1, 0.5, 6)[GROUP] * X, 0.7)
GRADE = np.digitize(X + _rng.logistic(size=30), [-0.7, 0.5, 1.6])
COUNTS = np.array([3, 17, 6, 0])
CLUSTER = np.repeat([0, 1, 2], [4, 12, 7])
CLUSTERED = _rng.normal(np.array([-14.0, 0, 15])[CLUSTER])


def assert_close(result, logz):
    assert result.reliable
    assert abs(result.logz - logz) < 4 * result.logzerr < 0.06


def nodes(*laws, n):
    """A Gauss-Legendre grid in the laws' quantiles, and its log weights."""
    u, w = np.polynomial.legendre.leggauss(n)
    grid = np.meshgrid(*(law.ppf((u + 1) / 2) for law in laws))
    return [axis.ravel() for axis in grid], sum(np.meshgrid(*[np.log(w / 2)] * len(laws))).ravel()


def log_mean_normal(y, covariances, log_weights):
    squares = np.linalg.solve(covariances, y[:, None])[..., 0] @ y
    return special.logsumexp(
        log_weights - (squares + np.linalg.slogdet(2 * np.pi * covariances)[1]) / 2
    )


@cache
def schools():
    """mu ~ N(0, 5), tau ~ half-Cauchy(5)."""

    def given(u):
        covariance = 25 + np.diag(ERROR**2 + stats.halfcauchy.ppf(u, 0, 5) ** 2)
        return stats.multivariate_normal(cov=covariance).pdf(EFFECT)

    return np.log(integrate.quad(given, 0, 1, epsabs=0)[0])


@cache
def slopes():
    """Intercepts and slopes with N(0, 1) means, Exp(1) deviations and LKJ(2); the noise is 0.7."""
    grid, log_weights = nodes(stats.expon(), stats.expon(), stats.beta(2, 2, -1, 2), n=24)
    a, b, rho = (axis[:, None, None] for axis in grid)
    within = a**2 + b**2 * np.outer(X, X) + rho * a * b * np.add.outer(X, X)
    shared = 1 + np.outer(X, X) + 0.49 * np.eye(30)
    return log_mean_normal(Y, shared + np.equal.outer(GROUP, GROUP) * within, log_weights)


@cache
def intercepts():
    """N(0, 2) for the centred intercept and the slope; half-N(1) for both deviations."""
    grid, log_weights = nodes(stats.halfnorm(), stats.halfnorm(), n=60)
    between, noise = (axis[:, None, None] ** 2 for axis in grid)
    shared = 4 + 4 * np.outer(X - X.mean(), X - X.mean())
    covariances = shared + between * np.equal.outer(GROUP, GROUP) + noise * np.eye(30)
    return log_mean_normal(Y, covariances, log_weights)


@cache
def ordinal():
    """A N(0, 1) slope, and three N(0, 2) cut points that are restricted to be in order."""
    u = stats.qmc.Sobol(4, seed=0).random(2**18)
    wide = stats.norm([1, -0.7, 0.5, 1.6], 0.9)
    x = wide.ppf(u)
    x = x[(np.diff(x[:, 1:]) > 0).all(axis=1)]
    edges = np.pad(x[:, 1:], ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    below, above = (special.expit(edges[:, GRADE + k] - x[:, :1] * X) for k in (0, 1))
    log_ratio = (stats.norm.logpdf(x, 0, [1, 2, 2, 2]) - wide.logpdf(x)).sum(axis=1)
    return special.logsumexp(np.log(above - below).sum(axis=1) + log_ratio) + np.log(6 / len(u))


def shares():
    return stats.dirichlet_multinomial.logpmf(COUNTS, np.full(4, 2), COUNTS.sum())


def mixture():
    """Dirichlet(2) weights, N(0, 10) means and unit noise. Only the 3! true labellings count."""
    sizes = np.bincount(CLUSTER)
    labels = special.gammaln(2 + sizes).sum() - special.gammaln(6 + sizes.sum()) + np.log(120)
    covariance = 100 * np.equal.outer(CLUSTER, CLUSTER) + np.eye(len(CLUSTER))
    return np.log(6) + labels + stats.multivariate_normal(cov=covariance).logpdf(CLUSTERED)


def assert_gradient(model, points):
    for point, found in zip(points, model.gradient(points), strict=True):
        steps = 1e-5 * np.eye(len(point))
        up, down = (model.evaluate(point + s * steps, 0 * point).height for s in (1, -1))
        np.testing.assert_allclose(found, (up - down) / 2e-5, rtol=1e-4, atol=1e-5)
