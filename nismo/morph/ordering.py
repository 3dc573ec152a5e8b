"""Choose the triangular map's coordinates, so that the ones that bend others come first."""

import numpy as np

from nismo.arrays import Array, moments
from nismo.morph.regression import regularised
from nismo.morph.triangular import atom, evaluate_atoms

ROWS = 4_000
LEAST_BEND = 0.04  # nats


def whitening(y: Array, weights: Array) -> Array:
    """The matrix that takes standardised rows to uncorrelated ones: ``y @ matrix``."""
    return np.linalg.inv(np.linalg.cholesky(regularised(moments(y, weights)[1], weights.sum()))).T


def axis_order(y: Array, weights: Array) -> Array:
    """A permutation matrix. An axis ranks by how well it predicts the others' means and scales."""
    whiten, rows = whitening(y, weights), slice(None, None, -(-len(y) // ROWS))
    precision = whiten @ whiten.T
    y, root = y[rows], np.sqrt(weights[rows] / weights[rows].sum())
    residuals = y @ precision / np.sqrt(np.diag(precision))
    sizes = np.log(np.abs(residuals) + 0.05)
    sizes -= root**2 @ sizes
    ndim = y.shape[1]
    atoms = atom(np.arange(ndim)[:, None], np.array([0, 1, 3, 4]))
    curves = evaluate_atoms(y.T, atoms.ravel()).reshape(ndim, 4, -1)
    curves = (curves - (curves @ root**2)[:, :, None]) * root
    gram = curves @ curves.swapaxes(1, 2) + 1e-9 * np.eye(4)
    curves = (np.linalg.inv(np.linalg.cholesky(gram)) @ curves).reshape(4 * ndim, -1) * root
    explained, spread = (
        ((curves @ t) ** 2).reshape(ndim, 4, ndim).sum(axis=1) for t in (residuals, sizes)
    )
    gain = np.maximum(
        spread - 0.5 * np.log(np.maximum(1 - explained, 1e-6)) - 8 * (root**4).sum(), 0
    )
    np.fill_diagonal(gain, 0)
    # Where nothing bends, an axis tied to many others goes first, which keeps the map sparse.
    ties = (precision**2 / np.outer(np.diag(precision), np.diag(precision))).sum(axis=1)
    score = gain.sum(axis=1) - 0.5 * gain.sum(axis=0) + 0.02 * ties
    return np.eye(ndim)[np.argsort(-score, kind="stable")]


def oblique_basis(y: Array, weights: Array) -> Array | None:
    """Coordinates for curves and funnels that follow no axis, by projection pursuit."""
    whiten = whitening(y, weights)
    w, share = y @ whiten, weights / weights.sum()
    ndim = y.shape[1]
    parents: list[Array] = []
    children: list[Array] = []
    least = LEAST_BEND + 5 * ndim / weights.sum()
    direction, gain = _funnel(w, share)
    if gain > least:
        parents.append(direction)
    for _ in range(min((ndim - len(parents)) // 2, 10)):
        parent, child, gain = _curve(w, share, _complement(parents + children, ndim))
        if gain < least:
            break
        parents.append(parent)
        children.append(child)
    along = np.abs(np.array(parents).reshape(-1, ndim) @ (w.T * share) @ y).max(axis=1, initial=0)
    if (along > 0.998).all():
        return None
    basis = np.vstack([*parents, *children, _complement(parents + children, ndim)])
    return basis @ whiten.T if np.linalg.cond(basis) < 1e3 else None


def _complement(directions: list[Array], ndim: int) -> Array:
    if not directions:
        return np.eye(ndim)
    return np.linalg.svd(np.array(directions))[2][len(directions) :]


def _regress(features: Array, target: Array, weights: Array) -> Array:
    gram = (features.T * weights) @ features
    return np.linalg.solve(
        gram + 1e-10 * np.trace(gram) * np.eye(len(gram)), (features.T * weights) @ target
    )


def _funnel(w: Array, share: Array) -> tuple[Array, float]:
    """The direction along which the spread of the others grows, and the nats that it explains."""
    squares, design = (w * w).sum(axis=1), np.column_stack([np.ones(len(w)), w])
    rest = squares + 1e-12
    for _ in range(4):
        slope = _regress(design, np.log(rest), share / (1 + rest / w.shape[1]))[1:]
        direction = slope / (np.linalg.norm(slope) + 1e-300)
        rest = np.maximum(squares - (w @ direction) ** 2, 1e-12)
    return direction, float((w.shape[1] - 1) * (slope @ slope) / 4)


def _curve(w: Array, share: Array, free: Array) -> tuple[Array, Array, float]:
    """A direction whose square predicts another, that other, and the nats that it explains."""
    z, ones = w @ free.T, np.ones(len(w))
    damped = share / (1 + (z * z).mean(axis=1) / 4)
    # Start from the third moments' strongest child, and the direction that bends it most.
    skew = (z.T * damped) @ ((z * z).sum(axis=1) - len(free))
    for _ in range(4):
        values, vectors = np.linalg.eigh((z.T * (damped * (z @ skew))) @ z)
        t = z @ (parent := vectors[:, np.abs(values).argmax()])
        skew = (z.T * damped) @ (t * t - 1)
        skew -= (skew @ parent) * parent
    parent, gain = parent @ free, 0.0
    for _ in range(12):  # Gauss-Newton on child = a t**2, where t moves with its direction
        t = w @ parent
        square = t * t - 1 - (share @ t**3) * t
        child = (share * square) @ w
        previous, fraction = gain, child @ child / (share @ square**2 + 1e-300)
        gain, child = (
            -0.5 * np.log(max(1 - fraction, 1e-6)),
            child / (np.linalg.norm(child) + 1e-300),
        )
        if abs(gain - previous) < 1e-3:
            break
        tilt = _regress(np.column_stack([ones, t, t[:, None] * w]), w @ child, share)[2:]
        bend = tilt @ parent
        turn = (tilt - bend * parent) / (2 * bend + 1e-300)
        parent = parent + turn / max(1, 2 * float(np.linalg.norm(turn)))
        parent /= np.linalg.norm(parent)
    return parent, child, float(gain)
