"""Integrate the prior, where that can be done without the likelihood."""

import numpy as np

from nismo.core.arrays import Array, log_sum_exp, normalise
from nismo.model.callable import CallableModel, no_prior

NODES = 128
WIDEST = 45.0  # the log of the distance, in posterior widths, to which an open axis is followed


def log_prior_mass(model: CallableModel, points: Array) -> tuple[float, float] | None:
    """The log of the prior's integral and its error, or None if it cannot be tested.

    ``points`` are a few posterior draws.
    """
    if model.log_prior_fn in (None, no_prior):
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
    try:
        return _probe_edges(model, points)
    except (ArithmeticError, ValueError):  # the probes go where no run would call the prior
        return model.bounds


def _probe_edges(model: CallableModel, points: Array) -> Array:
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
    ndim, step = model.ndim, 1e-4
    rng, share, count = np.random.default_rng(0), 1.0, 30
    u = rng.uniform(0.1, 0.9, (count, ndim))
    allowed = model.log_prior(model.transform(u)) > -np.inf
    if not allowed.any():
        return None
    if not allowed.all():  # a constraint, for which the density must make up
        count = 1_000
        x = model.transform(rng.random((count, ndim)))
        share = float(np.mean(model.log_prior(x) > -np.inf))
    u = u[allowed][:5]
    shifted = u[:, None, None] + step * np.array([1, -1])[:, None, None] * np.eye(ndim)
    x = model.transform(shifted.reshape(-1, ndim)).reshape(len(u), 2, ndim, ndim)
    jacobian = (x[:, 0] - x[:, 1]) / (2 * step)
    values = np.linalg.slogdet(jacobian)[1] + model.log_prior(model.transform(u)) + np.log(share)
    # A transform that sorts raises that product, so only a deficit is certain.
    if not np.isfinite(values).all() or np.ptp(values) > 1e-3 or values[0] > 0.01:
        return None
    rounding = np.spacing(np.abs(x)).max(axis=(1, 2)) / np.abs(x[:, 0] - x[:, 1]).max(axis=1)
    return float(values.mean()), float(
        rounding.sum(axis=1).max() + np.sqrt((1 / share - 1) / count)
    )


def _by_axes(model: CallableModel, points: Array) -> tuple[float, float] | None:
    """A prior that is a product over the axes is integrated along each."""
    centre, bounds, width = points[0], find_edges(model, points[:5]), np.ptp(points, axis=0)
    level, total, error = float(model.log_prior(centre[None])[0]), 0.0, 0.0
    hidden = False  # whether mass may lie where the nodes cannot see it
    # Points that mix nodes from every axis test that the prior, and its support, are products.
    n_mixed, rng = NODES + 12 * model.ndim, np.random.default_rng(0)
    mixed, expected = np.empty((n_mixed, model.ndim)), np.full(n_mixed, level)
    for i in range(model.ndim):
        line = np.tile(centre, (NODES, 1))
        line[:, i], log_dx = _nodes(centre[i], width[i], bounds[i])
        values = model.log_prior(line) - level
        halves = [log_sum_exp((values + log_dx)[k::2]) for k in (0, 1)]
        total += float(np.logaddexp(halves[0], halves[1]))
        error += float(abs(halves[0] - halves[1]))
        pole = max(values[0] - values[1], values[-1] - values[-2]) > 0.3
        zero = centre * (np.arange(model.ndim) != i)
        spike = model.log_prior(zero[None])[0] - level > values.max() + 0.1
        hidden |= bool(pole or spike)
        picks = rng.choice(NODES, n_mixed, p=normalise(values + log_dx))
        picks[i :: model.ndim] = rng.integers(NODES, size=len(picks[i :: model.ndim]))
        mixed[:, i], expected = line[picks, i], expected + values[picks]
    found = np.maximum(model.log_prior(mixed), -500 + level)
    if not np.allclose(found, np.maximum(expected, -500 + level), rtol=1e-6, atol=1e-4):
        return None
    return (
        (level + total, error)
        if np.isfinite(total + error) and not (hidden and level + total < 0)
        else None
    )


def _nodes(centre: float, width: float, bounds: Array) -> tuple[Array, Array]:
    """Nodes that spread geometrically from the centre and crowd to finite ends; their log steps."""
    t = (np.arange(NODES) + 0.5) / NODES
    warp = np.arcsinh(np.clip(np.arcsinh((bounds - centre) / width), -WIDEST, WIDEST) / 4)
    bent, slope = (t * t * (3 - 2 * t), 6 * t * (1 - t)) if np.isfinite(bounds).any() else (t, 1)
    w = warp[0] + np.ptp(warp) * bent
    steps = width * np.cosh(4 * np.sinh(w)) * 4 * np.cosh(w) * np.ptp(warp) * slope / NODES
    return centre + width * np.sinh(4 * np.sinh(w)), np.log(steps)
