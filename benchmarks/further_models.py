"""Hierarchical models of other kinds than those that the method was developed on."""

from functools import partial

import numpy as np
from latent_models import Case, by_hubs, groups
from scipy import special, stats


def log_half_normal(log_scales):
    """Of scales that are half normal, as a density of their logs."""
    return np.sum(stats.halfnorm.logpdf(np.exp(log_scales)) + log_scales)


def crossed(subjects=60, items=25):
    rng = np.random.default_rng(11)
    y = (
        rng.normal(0, 0.6, (subjects, 1))
        + rng.normal(0, 0.3, items)
        + rng.normal(1, 1, (subjects, items))
    )

    def model(draw):
        a = groups(draw, "subject", 0, draw("tau_a", "HalfNormal", 1), (subjects,), centred=False)
        b = groups(draw, "item", 0, draw("tau_b", "HalfNormal", 1), (items,), centred=False)
        mean = draw("mu", "Normal", 0, 2) + a[:, None] + b
        draw("y", "Normal", mean, draw("sigma", "HalfNormal", 1), observed=y)

    def log_density(h):
        """The analysis of variance splits the data into four independent parts."""
        a, b, noise = np.exp(2 * h) * [items, subjects, 1]
        rows, columns = y.mean(1, keepdims=True) - y.mean(), y.mean(0) - y.mean()
        parts = [0 * y + y.mean(), 0 * y + rows, 0 * y + columns, y - y.mean() - rows - columns]
        sizes = np.array([1, subjects - 1, items - 1, (subjects - 1) * (items - 1)])
        variances = noise + np.array([a + b + 4 * y.size, a, b, 0])
        terms = sizes * np.log(2 * np.pi * variances) + np.square(parts).sum((1, 2)) / variances
        return log_half_normal(h) - terms.sum() / 2

    return Case("crossed effects", model, 0.01, partial(by_hubs, log_density, [-0.5, -1.2, 0]))


def logistic_slopes(size=80, trials=20):
    rng, x = np.random.default_rng(12), np.linspace(-1.5, 1.5, trials)
    logits = rng.normal(0.3, 0.8, (size, 1)) + rng.normal(0.7, 0.6, (size, 1)) * x
    y = 1 * (rng.random(logits.shape) < special.expit(logits))

    def model(draw):
        mu, tau = draw("mu", "Normal", 0, 2, shape=(2,)), draw("tau", "HalfNormal", 1, shape=(2,))
        effects = groups(draw, "effects", mu, tau, (size, 2), centred=False)
        draw("y", "Bernoulli", effects[:, :1] + effects[:, 1:] * x, observed=y)

    nodes, weights = special.roots_hermitenorm(40)

    def log_density(h):
        a, b = (h[k] + np.exp(h[2 + k]) * nodes for k in (0, 1))
        logits = (a[:, None, None] + b[:, None] * x).reshape(-1, trials)
        seen = np.exp(y @ logits.T - np.logaddexp(0, logits).sum(axis=1))
        each = np.log(seen @ np.outer(weights, weights).ravel() / (2 * np.pi))
        return each.sum() + stats.norm.logpdf(h[:2], 0, 2).sum() + log_half_normal(h[2:])

    return Case(
        "logistic slopes", model, 0.02, partial(by_hubs, log_density, [0.3, 0.7, -0.2, -0.5])
    )


def factor(size=300, tests=6):
    rng = np.random.default_rng(13)
    y = rng.normal(size=(size, 1)) * rng.normal(0, 1, tests) + rng.normal(0, 0.8, (size, tests))

    def model(draw):
        loadings = draw("loadings", "Normal", 0, 1, shape=(tests,))
        mean = draw("scores", "Normal", 0, 1, shape=(size,))[:, None] * loadings
        draw("y", "Normal", mean, draw("sigma", "HalfNormal", 1), observed=y)

    def log_density(h):
        """Twice one of the two modes."""
        law = stats.multivariate_normal(
            cov=np.outer(h[1:], h[1:]) + np.exp(2 * h[0]) * np.eye(tests)
        )
        return (
            law.logpdf(y).sum() + stats.norm.logpdf(h[1:]).sum() + log_half_normal(h[0]) + np.log(2)
        )

    values, vectors = np.linalg.eigh(np.cov(y.T))
    start = [np.log(values[:-1].mean()) / 2, *(vectors[:, -1] * (values[-1] - values[0]) ** 0.5)]
    return Case("one factor", model, 0.01, partial(by_hubs, log_density, start))


def robust_meta_analysis(size=150):
    rng = np.random.default_rng(14)
    errors = rng.uniform(0.3, 1, size)
    y = rng.normal(0.2 + 0.7 * rng.standard_t(4, size), errors)

    def model(draw):
        mu, tau = draw("mu", "Normal", 0, 2), draw("tau", "HalfNormal", 1)
        draw(
            "y",
            "Normal",
            draw("effects", "StudentT", 4, mu, tau, shape=(size,)),
            errors,
            observed=y,
        )

    grid, step = np.linspace(-12, 12, 961, retstep=True)
    seen = step * stats.norm.pdf(y[:, None], grid, errors[:, None])

    def log_density(h):
        each = np.log(seen @ stats.t.pdf(grid, 4, h[0], np.exp(h[1])))
        return each.sum() + stats.norm.logpdf(h[0], 0, 2) + log_half_normal(h[1])

    return Case("Student-t effects", model, 0.01, partial(by_hubs, log_density, [0.2, -0.3]))


def beta_binomial(size=500):
    rng = np.random.default_rng(15)
    trials = rng.integers(3, 30, size)
    y = rng.binomial(trials, rng.beta(1.5, 6, size))

    def model(draw):
        shapes = draw("shapes", "LogNormal", 1, 1, shape=(2,))
        rates = draw("rates", "Beta", shapes[0], shapes[1], shape=(size,))
        draw("y", "Binomial", trials, rates, observed=y)

    def log_density(h):
        return stats.betabinom.logpmf(y, trials, *np.exp(h)).sum() + stats.norm.logpdf(h, 1).sum()

    return Case("beta-binomial", model, 0.01, partial(by_hubs, log_density, [0.4, 1.8]))


def lattice(centred, side=14):
    """Counts on a map, whose log rates are a proper conditional autoregression."""
    path, size = np.eye(side, k=1) + np.eye(side, k=-1), side**2
    links = np.kron(path, np.eye(side)) + np.kron(np.eye(side), path)
    covariance = np.linalg.inv(np.diag(links.sum(axis=0)) - 0.95 * links)
    rng, root = np.random.default_rng(16), np.linalg.cholesky(covariance)
    y = rng.poisson(np.exp(1.5 + 0.8 * root @ rng.normal(size=size)))

    def model(draw):
        mu, tau = draw("mu", "Normal", 0, 2), draw("tau", "HalfNormal", 1)
        if centred:
            law = draw.numpyro.distributions.MultivariateNormal(scale_tril=tau * root)
            field = draw.numpyro.sample("field", law)
        else:
            field = tau * root @ draw("field", "Normal", 0, 1, shape=(size,))
        draw("y", "Poisson", draw.xp.exp(mu + field), observed=y)

    return Case(f"lattice, {'' if centred else 'non-'}centred", model, 0.02)


def cases():
    others = crossed, logistic_slopes, factor, robust_meta_analysis, beta_binomial
    return [*(make() for make in others), lattice(True), lattice(False)]
