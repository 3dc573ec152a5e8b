"""The prior's mass, and its measurement through the transform."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nismo.core.arrays import Array
from nismo.core.storage import Record
from nismo.model.callable import CallableModel
from nismo.model.edges import varied

SIGNIFICANT = 4.0  # errors
ROUNDING = 1e-3  # in the log of a mass, which constants typed to a few digits leave
MOST_COUNTED = 2**22
REPLICATES = 16
MIXED_POINTS = 512  # a cut that takes a hundredth of the mass is missed once in 170


@dataclass(frozen=True, eq=False)
class PriorMass(Record, tag="PriorMass"):
    """The log of a prior's integral: infinite if it is improper, and NaN if it is unknown."""

    log_mass: float
    error: float = 0.0
    doubt: str = ""  # why it is infinite or unknown
    suspect: bool = False  # whether, if it is unknown, there is a sign that it is not one

    @property
    def is_one(self) -> bool:
        return abs(self.log_mass) < SIGNIFICANT * self.error + ROUNDING


def by_transform(model: CallableModel, error: float) -> PriorMass | None:
    """If the transform draws from the prior, density times Jacobian is one number everywhere.

    That number, times the share of the draws that the density allows, is the mass. None if
    the transform is of another law, is many to one as a sort is, or seldom meets the constraints.
    """
    if model.prior_transform is None:
        return None
    rng = np.random.default_rng(0)

    def allowed(u: Array) -> Array:
        return model.log_prior_far_out(model.transform(u)) > -np.inf

    u = rng.uniform(0.1, 0.9, (64, model.ndim))
    if len(u := u[allowed(u)][: 14 if model.ndim < 100 else 4]) < 3:
        return None
    signs, values, rounding = np.array([_density_times_jacobian(model, row) for row in u]).T
    if not np.isfinite(values).all() or np.ptp(signs) or np.ptp(values) > ROUNDING + rounding.max():
        return None
    ratio = PriorMass(float(values.mean()), float(rounding.max()))
    # A deficit is also what a transform gives that draws from only one part of the prior.
    if not ratio.is_one and (ratio.log_mass < 0 or _falls_short(model, u[0])):
        return None
    if allowed(rng.random((MIXED_POINTS, model.ndim))).all():
        return ratio
    log_share, share_error = allowed_share(allowed, model.ndim, error)
    if share_error > 2 * error:
        return None
    return PriorMass(ratio.log_mass + log_share, float(np.hypot(ratio.error, share_error)))


def allowed_share(
    allowed: Callable[[Array], Array], ndim: int, error: float
) -> tuple[float, float]:
    """The log of the share of the unit cube that passes a test, and its error."""
    from scipy.stats import qmc

    engines = [qmc.Sobol(ndim, seed=seed) for seed in range(REPLICATES)]
    hits, n, size = np.zeros(REPLICATES), 0, 2**8
    while n * REPLICATES < MOST_COUNTED:
        hits += [np.count_nonzero(allowed(engine.random(size))) for engine in engines]
        n, size = n + size, min(n + size, 2**14)
        # Replicates that happen to agree still leave a doubt of one hit in the total.
        found = float(np.sqrt(REPLICATES * hits.var(ddof=1) + 1) / max(hits.sum(), 1))
        if found < error:
            break
    return float(np.log(max(hits.mean(), 1e-300) / n)), found


def _density_times_jacobian(model: CallableModel, u: Array) -> tuple[float, float, float]:
    """The Jacobian's sign, the log of the product, and what rounding may have added to it."""
    steps = 1e-4 * np.eye(model.ndim)
    up, down = model.transform(u + steps), model.transform(u - steps)
    sign, log_det = np.linalg.slogdet((up - down) / 2e-4)
    rounding = np.spacing(np.abs(up)).max(axis=0) / (np.abs(up - down).max(axis=0) + 1e-300)
    return sign, log_det + model.log_prior(model.transform(u[None]))[0], rounding.sum()


def _falls_short(model: CallableModel, u: Array) -> bool:
    """Whether the density goes on, undiminished, past the ends of the transform's range."""
    axes = np.repeat(np.arange(model.ndim), 2)
    inner, outer = (
        model.transform(varied(u, axes, np.tile([gap, 1 - gap], model.ndim)))
        for gap in (1e-3, 1e-9)
    )
    within, beyond = (model.log_prior_far_out(x) for x in (inner, outer + (outer - inner) / 10))
    return bool((beyond > within - 2).any())
