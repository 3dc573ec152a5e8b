"""Find the hard edges that a prior has where no bounds were declared."""

import numpy as np

from nismo.core.arrays import Array
from nismo.model.callable import CallableModel

DISTANCES = (0.5, 3, 30, 1e3, 1e5, 1e8, 1e12)  # in widths of the points
BISECTIONS = 55
FADED = 1e7  # nats of fall, past which the only edge is that of floating point


def find_edges(model: CallableModel, points: Array, scanned: int = 120) -> Array:
    """The model's bounds, tightened to the hard edges that the prior has along each axis.

    An edge counts only if it is at the same place when seen from each of ``points``, and
    none of so many ``scanned`` points beyond it is allowed.
    """
    bounds, ndim = model.bounds.copy(), model.ndim
    axes, signs = np.repeat(np.arange(ndim), 2), np.tile([-1.0, 1.0], ndim)
    centre = points[0, axes]
    width = np.ptp(points, axis=0)[axes] + np.spacing(np.abs(centre))

    def inside(base: Array, which: Array, values: Array) -> Array:
        return model.log_prior_far_out(varied(base, axes[which], values)) > -np.inf

    level = model.log_prior(points[:1])[0]
    open_sides = np.flatnonzero(np.isinf(bounds.ravel()))
    near, far = centre.copy(), np.full(2 * ndim, np.nan)
    for distance in DISTANCES:
        which = open_sides[np.isnan(far[open_sides])]
        values = (centre + signs * distance * width)[which]
        heights = model.log_prior_far_out(varied(points[0], axes[which], values))
        ok = heights > -np.inf
        near[which[ok]], far[which[~ok]] = values[ok], values[~ok]
        open_sides = np.setdiff1d(open_sides, which[ok & (heights < level - FADED)])
    which = np.flatnonzero(~np.isnan(far))
    near, far = near[which], far[which]
    for k, side in enumerate(which):  # the support may go on after a gap
        values = centre[side] + signs[side] * width[side] * np.geomspace(0.5, 1e7, scanned)
        allowed = np.flatnonzero(inside(points[0], np.full(len(values), side), values)[:-1])
        if len(allowed) and signs[side] * (values[allowed[-1]] - near[k]) > 0:
            near[k], far[k] = values[allowed[-1] : allowed[-1] + 2]
    for _ in range(BISECTIONS * bool(len(which))):
        middle = np.where(near * far < 0, 0, (near + far) / 2)  # zero is the commonest edge
        ok = inside(points[0], which, middle)
        near, far = np.where(ok, middle, near), np.where(ok, far, middle)
    fixed = np.ones(len(which), bool)
    for base in points[1:]:
        fixed &= ~inside(base, which, far) & inside(base, which, near)
    bounds.ravel()[which[fixed]] = np.where(near == 0, 0, far)[fixed]
    return bounds


def varied(base: Array, axes: Array, values: Array) -> Array:
    """Copies of a point, each with one value changed."""
    moved = np.tile(base, (len(axes), 1))
    moved[np.arange(len(axes)), axes] = values
    return moved
