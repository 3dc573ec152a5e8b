"""Integrate the prior, where that can be done without the likelihood."""

import numpy as np
from scipy import special

from nismo.arrays import Array, log_sum_exp
from nismo.model import CallableModel

NODES = 128
WIDEST = 45.0  # the log of the distance, in posterior widths, to which an open axis is followed


def log_prior_mass(model: CallableModel, points: Array) -> tuple[float, float] | None:
    """The log of the prior's integral and its error, or None if it cannot be tested.

    ``points`` are a few posterior draws.
    """
    if model.log_prior_fn is None:
        return None
    try:
        # The probes reach far past where the user's prior has ever been called.
        with np.errstate(all="ignore"):
            if model.prior_transform is not None and (found := _by_transform(model)):
                return found
            return _by_axes(model, points)
    except (ArithmeticError, ValueError):
        return None


def find_edges(model: CallableModel, points: Array) -> Array:
    """The model's bounds, tightened to the hard edges that the prior has along each axis.

    An edge counts only if it is at the same place when seen from each of ``points``.
    """
    bounds, ndim = model.bounds.copy(), model.ndim
    axes, signs = np.repeat(np.arange(ndim), 2), np.tile([-1.0, 1.0], ndim)
    centre, width = (
        points[0, axes],
        np.ptp(points, axis=0)[axes] + np.spacing(np.abs(points[0, axes])),
    )

    def inside(base: Array, which: Array, values: Array) -> Array:
        moved = np.tile(base, (len(which), 1))
        moved[np.arange(len(which)), axes[which]] = values
        with np.errstate(all="ignore"):
            return model.log_prior(moved) > -np.inf

    open_sides = np.flatnonzero(np.isinf(bounds.ravel()))
    near, far = centre.copy(), np.full(2 * ndim, np.nan)
    for distance in (0.5, 3, 30, 1e3, 1e5):
        which = open_sides[np.isnan(far[open_sides])]
        values = (centre + signs * distance * width)[which]
        ok = inside(points[0], which, values)
        near[which[ok]], far[which[~ok]] = values[ok], values[~ok]
    which = np.flatnonzero(~np.isnan(far))
    near, far = near[which], far[which]
    for _ in range(45 * bool(len(which))):
        middle = np.where(near * far < 0, 0, (near + far) / 2)  # zero is the commonest edge
        ok = inside(points[0], which, middle)
        near, far = np.where(ok, middle, near), np.where(ok, far, middle)
    fixed = np.ones(len(which), bool)
    for base in points[1:]:
        fixed &= ~inside(base, which, far) & inside(base, which, near)
    bounds.ravel()[which[fixed]] = np.where(near == 0, 0, far)[fixed]
    return bounds


def _by_transform(model: CallableModel) -> tuple[float, float] | None:
    """If the transform draws from the prior, density times Jacobian is its mass everywhere."""
    ndim, step = model.ndim, 1e-6
    u = np.random.default_rng(0).uniform(0.1, 0.9, (5, ndim))
    shifted = u[:, None, None] + step * np.array([1, -1])[:, None, None] * np.eye(ndim)
    x = model.transform(shifted.reshape(-1, ndim)).reshape(len(u), 2, ndim, ndim)
    jacobian = (x[:, 0] - x[:, 1]) / (2 * step)
    values = np.linalg.slogdet(jacobian)[1] + model.log_prior(model.transform(u))
    # Constraints and sorting transforms break that identity.
    separable = not np.any(jacobian * (1 - np.eye(ndim)))
    if (
        not np.isfinite(values).all()
        or np.ptp(values) > 1e-3
        or (values[0] > 0.01 and not separable)
    ):
        return None
    return (float(values.mean()), 0.0) if values[0] < 0.01 else None


def _by_axes(model: CallableModel, points: Array) -> tuple[float, float] | None:
    """A prior that is a product over the axes is integrated along each."""
    centre, bounds = points[0], find_edges(model, points[:5])
    width = np.ptp(points, axis=0)
    t = (np.arange(NODES) + 0.5) / NODES
    level, total, error = model.log_prior(centre[None])[0], 0.0, 0.0
    mixed, expected = np.tile(centre, (NODES, 1)), np.full(NODES, level)
    for i, (low, high) in enumerate(bounds):
        # Nodes spread geometrically from the centre, and crowd towards finite ends.
        ends = np.clip(np.arcsinh((bounds[i] - centre[i]) / width[i]), -WIDEST, WIDEST)
        warp = np.arcsinh(ends / 4)
        bent = special.betainc(2, 2, t) if np.isfinite([low, high]).any() else t
        slope = 6 * t * (1 - t) if np.isfinite([low, high]).any() else 1.0
        w = warp[0] + (warp[1] - warp[0]) * bent
        log_dx = np.log(
            width[i] * np.cosh(4 * np.sinh(w)) * 4 * np.cosh(w) * np.ptp(warp) * slope / NODES
        )
        line = np.tile(centre, (NODES, 1))
        line[:, i] = centre[i] + width[i] * np.sinh(4 * np.sinh(w))
        values = model.log_prior(line) - level
        halves = [log_sum_exp((values + log_dx)[k::2]) + np.log(2) for k in (0, 1)]
        total, error = total + np.logaddexp(*halves) - np.log(2), error + abs(halves[0] - halves[1])
        # Points that mix draws from every axis's line test that the prior is a product.
        mass = np.exp(values + log_dx - (values + log_dx).max())
        picks = np.random.default_rng(i).choice(NODES, NODES, p=mass / mass.sum())
        mixed[:, i], expected = line[picks, i], expected + values[picks]
    if not np.allclose(model.log_prior(mixed), expected, rtol=1e-6, atol=1e-4):
        return None
    return (float(level + total), float(error)) if np.isfinite(total + error) else None
