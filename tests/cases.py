"""Models with a known evidence and exact posterior draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

import nismo
from nismo.core import storage


@dataclass(frozen=True)
class Case:
    model: nismo.CallableModel
    sampler: Callable
    logz: float

    def draws(self, n=2000, seed=0):
        return self.sampler(n, np.random.default_rng(seed))

    def morph(self, **options):
        names, bounds = self.model.parameter_names, self.model.bounds
        return nismo.MorphProposal.fit(self.draws(), names, bounds=bounds, **options)

    def but(self, **changes):
        return replace(self, model=nismo.CallableModel(**{**vars(self.model), **changes}))

    def sigma(self, result):
        return (result.logz - self.logz) / result.logzerr

    def check(self, result, error=0.0101):
        assert result.success
        assert result.reliable
        assert result.logzerr <= error
        assert abs(self.sigma(result)) < 4


def log_normal(x, mean=0.0, sd=1.0):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


def boxed(log_likelihood, sampler, bounds, log_integral=0.0, **options):
    """A likelihood whose integral over the box is known, under a uniform prior."""
    low, high = np.array(bounds, float).T
    log_volume = np.log(high - low).sum()
    model = nismo.CallableModel(
        ndim=len(low),
        log_likelihood_fn=log_likelihood,
        log_prior_fn=lambda x: np.where(((x >= low) & (x <= high)).all(-1), -log_volume, -np.inf),
        prior_transform=lambda u: low + u * (high - low),
        **{"bounds": bounds, **options},
    )
    return Case(model, sampler, log_integral - log_volume)


def rotation(ndim, seed=0):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(ndim, ndim)))[0]


def gaussian(ndim=3, narrowest=0.3):
    widths = np.geomspace(1, narrowest, ndim)
    turn = rotation(ndim)
    return boxed(
        lambda x: log_normal((x[..., None] * turn).sum(-2), 0, widths).sum(-1),
        lambda n, rng: rng.normal(0, widths, (n, ndim)) @ turn.T,
        [(-10, 10)] * ndim,
    )


def corner(ndim=4):
    """The peak is at a corner of the prior."""
    return boxed(
        lambda x: (np.log(30) - 30 * x).sum(-1),
        lambda n, rng: rng.exponential(1 / 30, (n, ndim)),
        [(0, 1)] * ndim,
    )


def bananas(pairs=1, turned=False):
    turn = rotation(2 * pairs) if turned else np.eye(2 * pairs)

    def log_likelihood(x):
        a, b = np.split(x @ turn, 2, axis=-1)
        return (log_normal(a) + log_normal(b, 0.5 * a * a, 0.2)).sum(-1)

    def sampler(n, rng):
        a = rng.normal(size=(n, pairs))
        return np.hstack([a, rng.normal(0.5 * a * a, 0.2)]) @ turn.T

    return boxed(log_likelihood, sampler, [(-25, 25)] * 2 * pairs)


def funnel(ndim=5):
    def sampler(n, rng):
        v = rng.normal(size=(n, 1))
        return np.hstack([np.exp(v / 2) * rng.normal(size=(n, ndim - 1)), v])

    return boxed(
        lambda x: log_normal(x[:, -1]) + log_normal(x[:, :-1], 0, np.exp(x[:, -1:] / 2)).sum(1),
        sampler,
        [(-40, 40)] * (ndim - 1) + [(-7, 7)],
    )


def modes(ndim=3, centres=(-4.0, 4.0), shares=(0.7, 0.3), sd=0.5):
    centres, shares = np.array(centres), np.array(shares)
    return boxed(
        lambda x: special.logsumexp(
            log_normal(x[..., None], centres, sd).sum(-2), b=shares, axis=-1
        ),
        lambda n, rng: rng.normal(rng.choice(centres, (n, 1), p=shares), sd, (n, ndim)),
        [(-10, 10)] * ndim,
    )


def student(ndim=4):
    law = stats.multivariate_t(np.zeros(ndim), df=4)
    return boxed(law.logpdf, lambda n, rng: law.rvs(n, random_state=rng), [(-300, 300)] * ndim)


def angle():
    """A peak that straddles the ends of a periodic axis."""
    return boxed(
        lambda x: stats.vonmises.logpdf(x[:, 0], 8) + log_normal(x[:, 1], np.sin(x[:, 0]), 0.3),
        lambda n, rng: np.column_stack(
            [(a := rng.vonmises(0, 8, n)) % (2 * np.pi), rng.normal(np.sin(a), 0.3)]
        ),
        [(0, 2 * np.pi), (-5, 5)],
        periodic=[0],
    )


@dataclass(frozen=True)
class Normal:
    """A q0 that is not a Morph."""

    ndim: int
    sd: float

    def sample(self, n, rng):
        return rng.normal(0, self.sd, (n, self.ndim))

    def log_prob(self, theta):
        return log_normal(theta, 0, self.sd).sum(axis=1)


class Counted:
    """Counts the points that a function is given, and can fail after some."""

    def __init__(self, function, fail_after=np.inf, error=KeyboardInterrupt):
        self.function, self.fail_after, self.error, self.n = function, fail_after, error, 0

    def __call__(self, x):
        if self.n >= self.fail_after:
            raise self.error
        self.n += len(np.atleast_2d(x))
        return self.function(x)


def fingerprint(result):
    """Everything in a result but the settings that it was asked for."""
    return storage.digest(replace(result, metadata={}))


SCHEMES = ("fixed_morph", "sobol_morph", "s-rwalk", "en-rwalk")
SHAPES = {
    "gaussian": gaussian,
    "corner": corner,
    "banana": bananas,
    "turned bananas": lambda: bananas(2, turned=True),
    "funnel": funnel,
    "modes": modes,
    "overlapping modes": lambda: modes(2, (-1.0, 1.0), (0.5, 0.5), 0.8),
    "student": student,
    "angle": angle,
}


def hierarchy(n_groups=8, least_scale=0.0, form="deviation"):
    """Normal groups about an unknown mean, centred. No draw has a scale below ``least_scale``.

    The scale comes last: as a deviation with a bound, or as the log of a precision.
    """
    y = np.random.default_rng(n_groups).normal(2, 1.1, n_groups)
    grid, law = np.linspace(-16, 6, 22_001), stats.halfnorm(0, 2)
    variance = 1 + np.exp(2 * grid)
    precision = n_groups / variance + 1 / 25
    mean = y.sum() / variance / precision
    log_mass = law.logpdf(np.exp(grid)) + grid - n_groups / 2 * np.log(2 * np.pi * variance)
    log_mass += (precision * mean**2 - y @ y / variance - np.log(25 * precision)) / 2
    bounded = form == "deviation"

    def log_prior(x):
        tau = np.maximum(x[:, -1], 1e-100) if bounded else np.exp(-x[:, -1].clip(-200, 200) / 2)
        groups = log_normal(x[:, :-2], x[:, -2:-1], tau[:, None]).sum(1)
        jacobian = 0 if bounded else np.log(tau / 2)
        return groups + log_normal(x[:, -2], 0, 5) + law.logpdf(tau) + jacobian

    def sampler(n, rng):
        reached = np.where(np.exp(grid) > least_scale, log_mass, -np.inf)
        k = rng.choice(len(grid), (n, 1), p=special.softmax(reached))
        mu, share = rng.normal(mean[k], precision[k] ** -0.5), 1 - 1 / variance[k]
        log_tau = grid[k] + rng.uniform(-5e-4, 5e-4, (n, 1))
        groups = rng.normal(share * y + (1 - share) * mu, share**0.5)
        return np.hstack([groups, mu, np.exp(log_tau) if bounded else -2 * log_tau])

    model = nismo.CallableModel(
        n_groups + 2,
        log_likelihood_fn=lambda x: log_normal(y, x[:, :-2]).sum(1),
        log_prior_fn=log_prior,
        bounds=[(None, None)] * (n_groups + 1) + [(0 if bounded else None, None)],
    )
    return Case(model, sampler, special.logsumexp(log_mass) + np.log(1e-3))


def heavy_tails(ndim=8):
    """Cauchy priors, of which the data constrain only the first."""
    model = nismo.CallableModel(
        ndim,
        log_likelihood_fn=lambda x: -np.log1p(x[:, 0] ** 2),
        log_prior_fn=lambda x: -np.log(np.pi * (1 + x * x)).sum(1),
    )

    def sampler(n, rng):
        return np.hstack([rng.standard_t(3, (n, 1)) / 3**0.5, rng.standard_cauchy((n, ndim - 1))])

    return Case(model, sampler, -np.log(2))


def spike_and_slab(y=(0.2, 2.8)):
    widths = np.array([[1e-3], [2.0]])
    masses = np.exp(log_normal(np.array(y), 0, np.hypot(1, widths))) / 2

    def sampler(n, rng):
        width = np.where(rng.random((n, len(y))) < masses[0] / masses.sum(0), *widths)
        shrink = width**2 / (1 + width**2)
        return rng.normal(y * shrink, shrink**0.5)

    model = nismo.CallableModel(
        len(y),
        log_likelihood_fn=lambda x: log_normal(x, y).sum(1),
        log_prior_fn=lambda x: (
            np.logaddexp(*(log_normal(x, 0, w) for w in widths)) - np.log(2)
        ).sum(1),
    )
    return Case(model, sampler, np.log(masses.sum(0)).sum())


TRAPS = {
    "neck": lambda: hierarchy(5, least_scale=0.2),
    "neck of a precision": lambda: hierarchy(12, least_scale=0.15, form="log precision"),
    "heavy tails": heavy_tails,
    "spike and slab": spike_and_slab,
}


def twins(ndim=2):
    """Two equal modes, which mirror each other; the draws are of one."""
    return replace(
        modes(ndim, shares=(0.5, 0.5), sd=0.05),
        sampler=lambda n, rng: rng.normal(4, 0.05, (n, ndim)),
    )
