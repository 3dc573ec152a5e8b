"""Hierarchical models with a gradient, exact draws, and an evidence by quadrature."""

import numpy as np
from cases import Case, log_normal
from scipy import special

import nismo

SCALES = np.exp(np.linspace(-9, 2.5, 500))  # a grid of tau
LOG_MASSES = np.log(2) + log_normal(SCALES) + np.log(SCALES * np.log(SCALES[1] / SCALES[0]))


def _case(log_density, gradient, size, sampler, log_masses):
    """The first axis is tau, which is half normal."""
    model = nismo.CallableModel.from_log_density(
        lambda x: np.log(2) + log_normal(x[:, 0]) + log_density(x[:, :1], x[:, 1:]),
        parameter_names=["tau", *(f"z[{k}]" for k in range(size))],
        bounds=[(0, None)] + [(None, None)] * size,
        gradient_fn=lambda x: gradient(x[:, :1], x[:, 1:]) - x * (np.arange(size + 1) == 0),
    )

    def draws(n, rng):
        cells = rng.choice(len(SCALES), n, p=special.softmax(log_masses))
        tau = SCALES[cells] * np.exp(rng.uniform(-0.01, 0.01, n))
        return np.column_stack([tau, sampler(tau[:, None], cells, rng)])

    return Case(model, draws, special.logsumexp(log_masses))


def normal_field(precision, signal=1.0, seed=0):
    """``z`` is normal with this precision over ``tau**2``, and is seen through unit noise."""
    size, (values, vectors) = len(precision), np.linalg.eigh(precision)
    turned = np.random.default_rng(seed).normal(size=size) * np.sqrt(1 + signal**2 / values)
    y = vectors @ turned

    def log_density(tau, z):
        prior = -0.5 * (z @ precision * z / tau**2 + np.log(2 * np.pi * tau**2 / values))
        return (prior + log_normal(y, z)).sum(axis=1)

    def gradient(tau, z):
        pull = z @ precision / tau**2
        return np.hstack([((pull * z).sum(axis=1, keepdims=True) - size) / tau, y - z - pull])

    def sampler(tau, cells, rng):
        share = tau**2 / (tau**2 + values)
        return rng.normal(share * turned, np.sqrt(share)) @ vectors.T

    seen = log_normal(turned, 0, np.sqrt(1 + SCALES[:, None] ** 2 / values)).sum(axis=1)
    return _case(log_density, gradient, size, sampler, LOG_MASSES + seen)


def chain(size):
    return normal_field(2.2 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1))


def counts(size):
    """One Poisson count a group, which leaves each group's posterior skewed."""
    rng, grid = np.random.default_rng(0), np.linspace(-7, 7, 561)
    y = rng.poisson(np.exp(rng.normal(size=size)))
    kinds, which = np.unique(y, return_inverse=True)

    def seen(y, z):
        return y * z - np.exp(np.minimum(z, 200)) - special.gammaln(y + 1)

    def gradient(tau, z):
        of_tau = ((z**2 / tau**2).sum(axis=1, keepdims=True) - size) / tau
        return np.hstack([of_tau, y - np.exp(np.minimum(z, 200)) - z / tau**2])

    terms = seen(kinds[:, None, None], SCALES[:, None] * grid) + log_normal(grid)

    def sampler(tau, cells, rng):
        below, u = np.cumsum(special.softmax(terms, axis=2), axis=2), rng.random((len(tau), size))
        places = np.empty(u.shape)
        for kind, cell in np.ndindex(len(kinds), len(SCALES)):
            if (cells == cell).any():
                part = np.ix_(cells == cell, which == kind)
                places[part] = np.interp(u[part], below[kind, cell], grid + 0.0125)
        return tau * places

    each = special.logsumexp(terms, axis=2) + np.log(grid[1] - grid[0])
    return _case(
        lambda tau, z: (seen(y, z) + log_normal(z, 0, tau)).sum(axis=1),
        gradient,
        size,
        sampler,
        LOG_MASSES + each[which].sum(axis=0),
    )


def skewed(ndim, mixing, shape=12.0):
    """Logs of gamma variables under a linear map. Its integral is one, and it has no hubs."""
    back = np.linalg.inv(mixing)

    def log_density(x):
        u = np.minimum(x @ back, 200)
        terms = shape * u - np.exp(u) - special.gammaln(shape)
        return terms.sum(axis=1) + np.linalg.slogdet(back)[1]

    model = nismo.CallableModel.from_log_density(
        log_density,
        ndim,
        gradient_fn=lambda x: (shape - np.exp(np.minimum(x @ back, 200))) @ back.T,
    )
    return Case(model, lambda n, rng: np.log(rng.gamma(shape, size=(n, ndim))) @ mixing, 0.0)
