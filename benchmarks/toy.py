"""Models of adjustable size or difficulty, with a known evidence."""

import numpy as np
from scipy import special, stats

import nismo


def gaussian(ndim, condition=30.0, wrap=lambda f: f, vectorized=True):
    """A model, a source of its draws, and its log evidence."""
    turn = np.linalg.qr(np.random.default_rng(ndim).normal(size=(ndim, ndim)))[0]
    widths = np.geomspace(1 / condition, 1, ndim)
    model = nismo.CallableModel(
        ndim=ndim,
        log_likelihood_fn=wrap(lambda x: -0.5 * ((x @ turn / widths) ** 2).sum(-1)),
        log_prior_fn=lambda x: np.full(x.shape[:-1], -ndim * np.log(20)),
        bounds=[(-10, 10)] * ndim,
        prior_transform=lambda u: 20 * u - 10,
        vectorized=vectorized,
    )
    logz = np.log(np.sqrt(2 * np.pi) * widths / 20).sum()
    return model, lambda n: np.random.default_rng(0).normal(0, widths, (n, ndim)) @ turn.T, logz


def hierarchy(ndim):
    """Normal group means about an unknown mean, with an unknown log spread; centred."""
    n, rng = ndim - 2, np.random.default_rng(0)
    y, grid = rng.normal(1, np.sqrt(2), n), np.linspace(-4, 3, 70_001)
    variance = 1 + np.exp(2 * grid)
    precision = n / variance + 1 / 25
    mean = y.sum() / variance / precision
    log_mass = _log_normal(grid, 0, 1) + np.log(1e-4) - n / 2 * np.log(2 * np.pi * variance)
    log_mass += (precision * mean**2 - y @ y / variance - np.log(25 * precision)) / 2

    def log_prior(x):
        groups = _log_normal(x[:, :n], x[:, n : n + 1], np.exp(x[:, -1:])).sum(1)
        return groups + _log_normal(x[:, n], 0, 5) + _log_normal(x[:, -1], 0, 1)

    def draws(size):
        k = rng.choice(len(grid), (size, 1), p=special.softmax(log_mass))
        mu, share = rng.normal(mean[k], precision[k] ** -0.5), 1 - 1 / variance[k]
        return np.hstack([rng.normal(share * y + (1 - share) * mu, share**0.5), mu, grid[k]])

    model = nismo.CallableModel(ndim, None, lambda x: _log_normal(y, x[:, :n], 1).sum(1), log_prior)
    return model, draws, special.logsumexp(log_mass)


def _log_normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


def sinusoid(amplitude):
    """Sixty uneven samples in unit noise, with a prior a thousand resolution elements wide."""
    rng = np.random.default_rng(1)
    t = np.sort(rng.uniform(0, 100, 60))
    y = amplitude * np.sin(2 * np.pi * 1.7 * t + 1) + rng.normal(size=60)

    def log_likelihood(x):
        phase = 2 * np.pi * x[:, :1] * t
        return -0.5 * ((y - x[:, 1:2] * np.sin(phase) - x[:, 2:] * np.cos(phase)) ** 2).sum(1)

    priors = {"frequency": stats.uniform(0, 10), "a": stats.norm(0, 3), "b": stats.norm(0, 3)}
    # The amplitudes are integrated exactly, and the frequency on a grid.
    phase = 2 * np.pi * np.linspace(0, 10, 200_001)[1:, None] * t
    design = np.stack([np.sin(phase), np.cos(phase)], axis=1)
    precision, pull = design @ design.swapaxes(1, 2) + np.eye(2) / 9, design @ y
    fit = (pull * np.linalg.solve(precision, pull[..., None])[..., 0]).sum(1)
    logz = special.logsumexp(
        (fit - y @ y - np.linalg.slogdet(9 * precision)[1]) / 2, b=1 / len(fit)
    )
    return nismo.CallableModel.from_priors(priors, log_likelihood), logz
