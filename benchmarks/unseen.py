"""Further problems, of kinds that the 19 lack. All but the last have exact draws."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

OPEN, POSITIVE = (-np.inf, np.inf), (0, np.inf)


@dataclass(frozen=True)
class Problem:
    name: str
    log_likelihood: Callable
    log_prior: Callable
    bounds: np.ndarray
    draws: Callable
    logz: float
    prior_transform: Callable | None = None
    periodic: tuple = ()
    logz_err: float = 0.0

    @property
    def ndim(self):
        return len(self.bounds)

    @property
    def parameter_names(self):
        return tuple(f"p{i}" for i in range(self.ndim))


def simplex():
    """Multinomial shares, some with few counts, under a flat prior on the simplex."""
    counts = np.array([40, 0, 7, 1, 15, 3, 0, 22, 2])

    def log_likelihood(x):
        return special.xlogy(counts, np.column_stack([x, 1 - x.sum(1)])).sum(1)

    def log_prior(x):
        return np.where((x > 0).all(1) & (x.sum(1) < 1), special.gammaln(9), -np.inf)

    def draws(n, rng):
        return rng.dirichlet(counts + 1, n)[:, :-1]

    logz = special.gammaln([9, *counts + 1]).sum() - special.gammaln(counts.sum() + 9)
    return Problem("simplex-8", log_likelihood, log_prior, np.tile([0.0, 1], (8, 1)), draws, logz)


def polynomial():
    """A collinear regression on 14 points with unknown variance; conjugate, with heavy tails."""
    t, k = np.linspace(0, 1, 14), 9
    design = t[:, None] ** np.arange(k)
    y = np.sin(5 * t) + 0.1 * np.random.default_rng(0).normal(size=14)
    variance, marginal = stats.invgamma(2, scale=0.05), np.eye(14) + 1e4 * design @ design.T
    covariance = np.linalg.inv(design.T @ design + np.eye(k) / 1e4)

    def log_likelihood(x):
        return stats.norm.logpdf(y, x[:, 1:] @ design.T, np.sqrt(x[:, :1])).sum(1)

    def log_prior(x):
        sd = 100 * np.sqrt(np.maximum(x[:, :1], 1e-100))
        return variance.logpdf(x[:, 0]) + stats.norm.logpdf(x[:, 1:], 0, sd).sum(1)

    def transform(u):
        v = variance.ppf(u[:, :1])
        return np.hstack([v, 100 * np.sqrt(v) * special.ndtri(u[:, 1:])])

    def draws(n, rng):
        v = (0.05 + y @ np.linalg.solve(marginal, y) / 2) / rng.gamma(9, size=(n, 1))
        noise = rng.multivariate_normal(np.zeros(k), covariance, n)
        return np.hstack([v, covariance @ design.T @ y + np.sqrt(v) * noise])

    logz = stats.multivariate_t(np.zeros(14), 0.025 * marginal, df=4).logpdf(y)
    bounds = np.array([POSITIVE] + [OPEN] * k)
    return Problem("polynomial-10", log_likelihood, log_prior, bounds, draws, logz, transform)


def ordered():
    """Ordered times, whose gaps are Poisson rates with small counts."""
    counts = np.random.default_rng(1).poisson(3, 16)

    def gaps(x):
        return np.diff(x, axis=1, prepend=0)

    return Problem(
        "ordered-16",
        lambda x: stats.poisson.logpmf(counts, gaps(x)).sum(1),
        lambda x: stats.gamma.logpdf(gaps(x), 2, scale=2).sum(1),
        np.array([POSITIVE] * 16),
        lambda n, rng: rng.gamma(2 + counts, 2 / 3, (n, 16)).cumsum(1),
        stats.nbinom.logpmf(counts, 2, 1 / 3).sum(),
        lambda u: stats.gamma.ppf(u, 2, scale=2).cumsum(1),
    )


def ring():
    """A thin ring, lying obliquely in six dimensions."""
    turn = np.linalg.qr(np.random.default_rng(2).normal(size=(6, 6)))[0]

    def log_likelihood(x):
        z = x @ turn
        radius = np.hypot(z[:, 0], z[:, 1])
        around = stats.norm.logpdf(radius, 3, 0.2) - np.log(2 * np.pi * radius)
        return around + stats.norm.logpdf(z[:, 2:], 0, 0.5).sum(1)

    def draws(n, rng):
        z = rng.normal(3, 0.2, n) * np.exp(2j * np.pi * rng.random(n))
        return np.column_stack([z.real, z.imag, rng.normal(0, 0.5, (n, 4))]) @ turn.T

    def log_prior(x):
        return np.where((np.abs(x) <= 8).all(1), -6 * np.log(16), -np.inf)

    bounds, logz = np.tile([-8.0, 8], (6, 1)), -6 * np.log(16)
    return Problem("ring-6", log_likelihood, log_prior, bounds, draws, logz, lambda u: 16 * u - 8)


def covariance():
    """The entries of a 3 x 3 covariance, from 12 observations; inverse-Wishart prior."""
    data = np.random.default_rng(3).normal(size=(12, 3)) @ [[1, 0.8, 0], [0, 0.6, -1], [0, 0, 2]]
    scatter, (i, j) = data.T @ data, np.triu_indices(3)

    def log_kernel(x, power, scale):
        matrices = np.empty((len(x), 3, 3))
        matrices[:, i, j] = matrices[:, j, i] = x
        values, vectors = np.linalg.eigh(matrices)
        safe = np.maximum(values, 1e-100)
        trace = (np.einsum("nik,ij,njk->nk", vectors, scale, vectors) / safe).sum(1)
        return np.where(values[:, 0] > 0, -(power * np.log(safe).sum(1) + trace) / 2, -np.inf)

    def log_norm(df, scale):
        return df / 2 * np.linalg.slogdet(scale / 2)[1] - special.multigammaln(df / 2, 3)

    return Problem(
        "covariance-6",
        lambda x: log_kernel(x, 12, scatter),
        lambda x: log_kernel(x, 9, np.eye(3)) + log_norm(5, np.eye(3)),
        np.array([POSITIVE if a == b else OPEN for a, b in zip(i, j, strict=True)]),
        lambda n, rng: stats.invwishart(17, scatter + np.eye(3)).rvs(n, rng)[:, i, j],
        log_norm(5, np.eye(3)) - log_norm(17, scatter + np.eye(3)),
    )


def smoother():
    """A hidden random walk of 39 steps with an unknown log step size, in centred form."""
    rng, steps = np.random.default_rng(4), np.arange(1, 40)
    y = rng.normal(0, 0.5, 39).cumsum() + rng.normal(size=39)
    spectrum, vectors = np.linalg.eigh(np.minimum.outer(steps, steps))
    grid = np.linspace(-6, 3, 90_001)
    signal = np.exp(2 * grid[:, None]) * spectrum
    log_mass = stats.norm.logpdf(y @ vectors, 0, np.sqrt(1 + signal)).sum(1)
    log_mass += stats.norm.logpdf(grid, -1, 1) + np.log(1e-4)

    def log_prior(x):
        walk = np.diff(x[:, :-1], axis=1, prepend=0)
        sd = np.exp(np.clip(x[:, -1:], -100, 100))
        return stats.norm.logpdf(walk, 0, sd).sum(1) + stats.norm.logpdf(x[:, -1], -1, 1)

    def draws(n, rng):
        k = rng.choice(len(grid), n, p=special.softmax(log_mass))
        share = signal[k] / (1 + signal[k])
        return np.column_stack([rng.normal(share * (y @ vectors), share**0.5) @ vectors.T, grid[k]])

    def transform(u):
        z = special.ndtri(u)
        return np.hstack([np.exp(z[:, -1:] - 1) * z[:, :-1].cumsum(1), z[:, -1:] - 1])

    return Problem(
        "smoother-40",
        lambda x: stats.norm.logpdf(y, x[:, :-1]).sum(1),
        log_prior,
        np.array([OPEN] * 40),
        draws,
        special.logsumexp(log_mass),
        transform,
    )


class Logistic:
    """30 predictors, each correlated 0.95 with the next, that nearly separate 150 cases."""

    sd = 5.0  # of the prior on each slope

    def __init__(self):
        rng, lag = np.random.default_rng(5), np.arange(30)
        root = np.linalg.cholesky(0.95 ** np.abs(lag[:, None] - lag))
        design = rng.normal(size=(150, 30)) @ root.T
        classes = rng.random(150) < special.expit(design @ rng.normal(0, 1.5, 30))
        self.signed, self.mode = design.T * (2 * classes - 1), np.zeros(30)
        for _ in range(50):  # Newton's method
            p = special.expit(self.mode @ self.signed)
            curvature = (self.signed * p * (1 - p)) @ self.signed.T + np.eye(30) / self.sd**2
            self.mode += np.linalg.solve(curvature, self.gradient(self.mode))
        self.root = np.linalg.cholesky(np.linalg.inv(curvature)).T

    def log_likelihood(self, x):
        margin = x @ self.signed
        return (np.minimum(margin, 0) - np.log1p(np.exp(-np.abs(margin)))).sum(1)

    def log_prior(self, x):
        return -0.5 * ((x / self.sd) ** 2 + np.log(2 * np.pi * self.sd**2)).sum(1)

    def gradient(self, x):
        return (1 - np.tanh(x @ self.signed / 2)) @ self.signed.T / 2 - x / self.sd**2

    def draws(self, n, rng):
        """The ends of ``n`` independent Hamiltonian chains."""

        def energy(x, momentum):
            return 0.5 * (momentum**2).sum(1) - self.log_likelihood(x) - self.log_prior(x)

        x = self.mode + rng.normal(size=(n, 30)) @ self.root
        for _ in range(25):
            step, start = rng.uniform(0.1, 0.35, (n, 1)), rng.normal(size=x.shape)
            y, momentum = x, start
            for _ in range(8):
                y = y + step / 2 * momentum @ self.root
                momentum = momentum + step * self.gradient(y) @ self.root.T
                y = y + step / 2 * momentum @ self.root
            accepted = energy(y, momentum) - energy(x, start) < rng.exponential(size=n)
            x = np.where(accepted[:, None], y, x)
        return x

    def reference(self, batches=2_000):
        """Log Z and its error, from 40 million draws of a Student-t."""
        x = self.draws(40_000, rng := np.random.default_rng(0))
        q = stats.multivariate_t(x.mean(0), np.cov(x.T), df=30, seed=rng)
        sums = np.empty(batches)
        for k in range(batches):
            x = q.rvs(20_000)
            sums[k] = np.exp(self.log_likelihood(x) + self.log_prior(x) - q.logpdf(x)).mean()
        return np.log(sums.mean()), sums.std() / sums.mean() / np.sqrt(batches)


def logistic():
    model = Logistic()
    functions = model.log_likelihood, model.log_prior, np.array([OPEN] * 30), model.draws
    logz, error = -60.5085, 0.0003  # Logistic().reference()
    return Problem(
        "logistic-30", *functions, logz, lambda u: model.sd * special.ndtri(u), logz_err=error
    )


def problems():
    return [simplex(), polynomial(), ordered(), ring(), covariance(), smoother(), logistic()]
