"""Hierarchical models with simulated data, each written once for NumPyro and for PyMC.

A model is a function of a library's words, `Words`, so both libraries get the same density.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize, special, stats


@dataclass(frozen=True)
class Case:
    name: str
    model: Callable  # of the words
    target: float
    reference: Callable | None = None  # gives log Z and its error
    n_draws: int = 2_000


class NumPyro:
    def __init__(self):
        import jax
        import numpyro

        self.xp, self.jax, self.numpyro = jax.numpy, jax, numpyro
        self.cholesky = jax.numpy.linalg.cholesky

    def __call__(self, name, law, *parameters, shape=(), observed=None):
        laws = self.numpyro.distributions
        if law == "MvNormal":
            law = laws.MultivariateNormal(*parameters)
        elif law == "Bernoulli":
            law = laws.Bernoulli(logits=parameters[0])
        else:
            law = getattr(laws, law)(*parameters)
        return self.numpyro.sample(name, law.expand(shape) if shape else law, obs=observed)

    def autoregression(self, name, phi, sigma, size, centred):
        """A stationary AR(1) path with mean zero."""
        laws, xp = self.numpyro.distributions, self.xp
        scales = sigma * xp.where(xp.arange(size) == 0, (1 - phi**2) ** -0.5, 1)

        def path(shocks):
            return self.jax.lax.scan(lambda x, e: (phi * x + e,) * 2, 0.0, shocks)[1]

        if not centred:
            return path(scales * self(name, "Normal", 0, 1, shape=(size,)))
        recursion = laws.transforms.RecursiveLinearTransform(phi * xp.ones((1, 1)))
        shocks = laws.Normal(0, scales[:, None]).to_event(2)
        return self.numpyro.sample(name, laws.TransformedDistribution(shocks, recursion))[:, 0]


class PyMC:
    def __init__(self):
        import pymc
        import pytensor

        self.xp, self.pm, self.scan = pytensor.tensor, pymc, pytensor.scan
        self.cholesky = pytensor.tensor.linalg.cholesky

    def __call__(self, name, law, *parameters, shape=None, observed=None):
        if law == "Bernoulli":
            return self.pm.Bernoulli(name, logit_p=parameters[0], observed=observed)
        return getattr(self.pm, law)(name, *parameters, shape=shape, observed=observed)

    def autoregression(self, name, phi, sigma, size, centred):
        first = sigma / self.xp.sqrt(1 - phi**2)
        if centred:
            start = self.pm.Normal.dist(0, first)
            return self.pm.AR(name, phi[None], sigma, init_dist=start, shape=size)
        shocks = self(name, "Normal", 0, 1, shape=size) * self.xp.where(
            np.arange(size), sigma, first
        )
        step = lambda e, x, phi: phi * x + e  # noqa: E731
        return self.scan(step, shocks, np.float64(0), phi)[0]


def groups(draw, name, mean, scale, shape, centred):
    if centred:
        return draw(name, "Normal", mean, scale, shape=shape)
    return mean + scale * draw(name, "Normal", 0, 1, shape=shape)


def by_hubs(log_density, start, size=2_048):
    """Log Z of a few axes, by Sobol draws from a Student-t about the mode."""
    found = optimize.minimize(lambda h: -log_density(h), start, method="Nelder-Mead", tol=1e-4)
    steps = 1e-3 * np.eye(len(start))
    hessian = [
        [sum(a * b * log_density(found.x + a * i + b * j) for a in (-1, 1) for b in (-1, 1)) / -4e-6
         for i in steps] for j in steps
    ]  # fmt: skip
    root, law = 1.1 * np.linalg.cholesky(np.linalg.inv(hessian)), stats.t(6)
    estimates = []
    for seed in range(8):
        t = law.ppf(stats.qmc.Sobol(len(start), seed=seed).random(size // 8))
        heights = [log_density(h) for h in found.x + t @ root.T] - law.logpdf(t).sum(axis=1)
        estimates.append(special.logsumexp(heights) + np.log(np.diag(root).prod() / len(t)))
    return float(np.mean(estimates)), float(stats.sem(estimates))


def poisson_groups(size):
    """Four counts a group, with a covariate."""
    rng = np.random.default_rng(size)
    x = rng.integers(2, size=(size, 4)) - 0.5
    y = rng.poisson(np.exp(0.3 + 0.5 * x + 0.7 * rng.normal(size=(size, 1))))

    def model(draw):
        mu, slope = draw("mu", "Normal", 0, 2), draw("slope", "Normal", 0, 2)
        level = groups(draw, "level", mu, draw("tau", "HalfNormal", 1), (size,), centred=True)
        draw("y", "Poisson", draw.xp.exp(level[:, None] + slope * x), observed=y)

    def reference():
        kinds = np.column_stack([y.sum(axis=1), (x > 0).sum(axis=1)])
        (total, raised), counts = (a.T for a in np.unique(kinds, axis=0, return_counts=True))
        grid, constant = np.linspace(-8, 6, 701), special.gammaln(y + 1).sum()

        def log_density(h):
            mu, slope, tau = h[0], h[1], np.exp(h[2])
            exposure = raised * np.exp(slope / 2) + (4 - raised) * np.exp(-slope / 2)
            terms = np.outer(total, grid) - np.outer(exposure, np.exp(grid))
            each = special.logsumexp(terms + stats.norm.logpdf(grid, mu, tau), axis=1)
            prior = stats.norm.logpdf(h[:2], 0, 2).sum() + stats.halfnorm.logpdf(tau) + h[2]
            return counts @ (each + np.log(0.02)) + slope * np.sum(x * y) - constant + prior

        return by_hubs(log_density, [0.3, 0.5, -0.35])

    return Case(f"poisson-{size}", model, 0.01, reference, 2_000 if size < 10_000 else 1_000)


def volatility(centred, size=1_000):
    rng, path = np.random.default_rng(1), np.zeros(size)
    for t in range(1, size):
        path[t] = 0.95 * path[t - 1] + 0.25 * rng.normal()
    y = np.exp((path - 1) / 2) * rng.normal(size=size)

    def model(draw):
        mu, phi = draw("mu", "Normal", 0, 3), draw("phi", "Uniform", -1, 1)
        h = mu + draw.autoregression("h", phi, draw("sigma", "HalfNormal", 1), size, centred)
        draw("y", "Normal", 0, draw.xp.exp(h / 2), observed=y)

    def log_density(h):
        """By a filter on a grid."""
        mu, phi, sigma = h[0], np.tanh(h[1]), np.exp(h[2])
        grid, step = np.linspace(-6, 4, 126, retstep=True)
        move = step * stats.norm.pdf(grid[:, None], mu + phi * (grid - mu), sigma)
        state = step * stats.norm.pdf(grid, mu, sigma * np.cosh(h[1]))
        total = stats.norm.logpdf(mu, 0, 3) + stats.halfnorm.logpdf(sigma) + h[2]
        for seen in np.exp(-0.5 * (grid + np.outer(y**2, np.exp(-grid)))) / np.sqrt(2 * np.pi):
            total += np.log(mass := state @ seen + 1e-300)
            state = move @ (state * seen / mass)
        return total - np.log(2 * np.cosh(h[1]) ** 2)

    return Case(
        f"volatility, {_form(centred)}", model, 0.03, partial(by_hubs, log_density, [-1, 1.8, -1.4])
    )


def horseshoe(form, size=100, n=200):
    """The coefficients are centred, non-centred, or integrated out."""
    rng = np.random.default_rng(2)
    spread = np.linalg.cholesky(0.7 ** np.abs(np.subtract.outer(*[np.arange(size)] * 2)))
    x = rng.normal(size=(n, size)) @ spread.T
    y = x[:, ::20] @ [1.0, -0.7, 0.5, 0.4, -0.3] + rng.normal(size=n)

    def model(draw):
        sigma, tau = draw("sigma", "HalfNormal", 2), draw("tau", "HalfCauchy", 0.05)
        scales = tau * draw("local", "HalfCauchy", 1, shape=(size,))
        if form == "integrated":
            covariance = (x * scales**2) @ x.T + sigma**2 * np.eye(n)
            draw("y", "MvNormal", np.zeros(n), covariance, observed=y)
        else:
            beta = groups(draw, "beta", 0, scales, (size,), form == "centred")
            draw("y", "Normal", x @ beta, sigma, observed=y)

    return Case(f"horseshoe, {form}", model, 0.05)


def gaussian_process(centred, size=100):
    """Counts whose log rate is a Matern 3/2 process."""
    rng = np.random.default_rng(3)
    t = np.sort(rng.uniform(0, 10, size))
    gaps, y = np.sqrt(3) * np.abs(t[:, None] - t), rng.poisson(np.exp(1 + np.sin(t) + 0.1 * t))

    def model(draw):
        mu, height = draw("mu", "Normal", 0, 2), draw("height", "HalfNormal", 1)
        r = gaps / draw("length", "LogNormal", 0.5, 0.5)
        covariance = height**2 * (1 + r) * draw.xp.exp(-r) + 1e-6 * np.eye(size)
        if centred:
            f = draw("f", "MvNormal", np.zeros(size), covariance)
        else:
            f = draw.cholesky(covariance) @ draw("f", "Normal", 0, 1, shape=(size,))
        draw("y", "Poisson", draw.xp.exp(mu + f), observed=y)

    return Case(f"latent GP, {_form(centred)}", model, 0.05)


def _form(centred):
    return "centred" if centred else "non-centred"


def cases():
    return [
        *map(poisson_groups, (300, 3_000, 30_000)),
        *map(volatility, (True, False)),
        *map(horseshoe, ("centred", "non-centred", "integrated")),
        *map(gaussian_process, (True, False)),
    ]
