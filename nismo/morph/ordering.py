"""Choose the triangular map's coordinates, so that the ones that bend others come first."""

import numpy as np

from nismo.core.arrays import Array, moments, regularised
from nismo.morph.triangular import atom, evaluate_atoms

ROWS = 4_000
LEAST_BEND = 0.04  # nats
MOST_HUBS = 6
GROUP = 0.25  # the spread of its log scale from which an axis counts as one of a hub's groups


def whitening(y: Array, weights: Array) -> Array:
    """The matrix that takes standardised rows to uncorrelated ones: ``y @ matrix``."""
    return np.linalg.inv(np.linalg.cholesky(regularised(moments(y, weights)[1], weights.sum()))).T


def axis_order(y: Array, weights: Array) -> tuple[Array, Array]:
    """A permutation matrix, and whether each axis sets the scale of others.

    An axis ranks by how well it predicts the others' means and scales. One that scales several
    goes first and its effect is divided out, or those would seem to predict each other.
    """
    size, ndim, rows = weights.sum(), y.shape[1], slice(None, None, -(-len(y) // ROWS))
    y, weights = y[rows], weights[rows]
    share, noise = weights / weights.sum(), 8 / min(size, len(y))
    atoms = atom(np.arange(ndim)[:, None], np.array([0, 1, 3, 4]))
    curves = evaluate_atoms(y.T, atoms.ravel()).reshape(ndim, 4, -1)
    curves = curves - (curves @ share)[:, :, None]
    gram = (curves * share) @ curves.swapaxes(1, 2)
    curves = np.linalg.inv(np.linalg.cholesky(gram + (1e-9 * gram + 1e-9) * np.eye(4))) @ curves
    flat = curves.reshape(4 * ndim, -1) * share

    hubs: list[int] = []
    scaling, log_scales = np.zeros(ndim, bool), np.zeros(y.shape)
    while True:
        # Rows count by their precision, so that a funnel's mouth does not hide its neck's ties.
        sure = share * np.exp(-2 * np.clip(np.median(log_scales, axis=1), -1.5, 1.5))
        whiten = whitening(y, sure * (size / sure.sum()))
        precision = whiten @ whiten.T
        residuals = (y - sure @ y / sure.sum()) @ precision / np.exp(log_scales)
        residuals /= np.sqrt(share @ residuals**2) + 1e-300
        sizes = np.log(np.abs(residuals) + 0.05)
        bends, slopes = ((flat @ t).reshape(ndim, 4, ndim) for t in (residuals, sizes))
        spread, explained = (slopes**2).sum(axis=1), (bends**2).sum(axis=1)
        gain = np.maximum(spread - 0.5 * np.log(np.maximum(1 - explained, 1e-6)) - noise, 0)
        gain[hubs], gain[:, hubs], gain[np.diag_indices(ndim)] = 0, 0, 0
        gain[log_scales.std(axis=0) > GROUP] = 0  # a group only seems to lead, by its hub's doing
        scaled = (spread > 3 * noise + 0.005) & (gain > 0)
        score = gain.sum(axis=1) - 0.5 * gain.sum(axis=0)
        reach = (spread * scaled).sum(axis=1) - (spread * scaled).max(axis=1)
        if reach[hub := int(reach.argmax())] < LEAST_BEND / 2 or len(hubs) == MOST_HUBS:
            break
        hubs.append(hub)
        # A row of next to no weight may lie so far out that its scale would overflow.
        log_scales += np.clip(curves[hub].T @ (slopes[hub] * scaled[hub]), -20, 20)
    # Where nothing bends, an axis tied to many others goes first, which keeps the map sparse.
    ties = precision**2 / np.outer(np.diag(precision), np.diag(precision))
    ties = np.delete(ties, hubs, axis=1).sum(axis=1)
    score += (0.5 if hubs else 0.02) * ties
    order = [*hubs, *(i for i in np.argsort(-score, kind="stable") if i not in hubs)]
    scaling[order] = np.triu(scaled[np.ix_(order, order)]).any(axis=1)
    scaling[hubs] = True
    return np.eye(ndim)[order], scaling


def oblique_basis(y: Array, weights: Array) -> Array | None:
    """Coordinates for curves and funnels that follow no axis, by projection pursuit."""
    whiten = whitening(y, weights)
    w, share = y @ whiten, weights / weights.sum()
    ndim = y.shape[1]
    parents: list[Array] = []
    children: list[Array] = []
    least = LEAST_BEND + 5 * ndim / weights.sum()
    direction, gain = _funnel(w, share)
    # Curves also make the spread grow, so a funnel must explain more than the first of them.
    if gain > least and gain > 2 * _curve(w, share, np.eye(ndim))[2]:
        parents.append(direction)
    for _ in range(min((ndim - len(parents)) // 2, 10)):
        parent, child, gain = _curve(w, share, _complement(parents + children, ndim))
        if gain < least or np.abs(np.array([*parents, 0 * parent]) @ parent).max() > 0.9:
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
    change = np.log(share @ rest) - np.log(share @ (rest * np.exp(np.minimum(-w @ slope, 200))))
    return direction, float((w.shape[1] - 1) * change / 2)


def _curve(w: Array, share: Array, free: Array) -> tuple[Array, Array, float]:
    """A direction whose square predicts another, that other, and the nats that it explains."""
    z, ones = w @ free.T, np.ones(len(w))
    damped = share / (1 + (z * z).mean(axis=1) / 4)
    # The third moments along a child show the directions that bend it; the best gives a new child.
    skew = (z.T * damped) @ ((z * z).sum(axis=1) - len(free))
    for _ in range(5):
        across = z - np.outer(z @ skew, skew) / (skew @ skew + 1e-300)
        vectors = np.linalg.eigh((across.T * (damped * (z @ skew))) @ across)[1]
        t = z @ vectors
        squares = t * t - 1 - (share @ (t * t * t)) * t
        children = (squares.T * share) @ z
        best = np.argmax((children**2).sum(axis=1) / (share @ squares**2 + 1e-300))
        parent, skew = vectors[:, best], children[best]
    parent, gain = parent @ free, 0.0
    for _ in range(25):  # Gauss-Newton on child = a t**2, where t moves with its direction
        t = w @ parent
        square = t * t - 1 - (share @ t**3) * t
        child = (share * square) @ w
        previous, fraction = gain, child @ child / (share @ square**2 + 1e-300)
        gain, child = (
            -0.5 * np.log(max(1 - fraction, 1e-6)),
            child / (np.linalg.norm(child) + 1e-300),
        )
        if abs(gain - previous) < 2e-4:
            break
        tilt = _regress(np.column_stack([ones, t, t[:, None] * w]), w @ child, share)[2:]
        bend = tilt @ parent
        turn = (tilt - bend * parent) / (2 * bend + 1e-300)
        parent = parent + turn / max(1, 2 * float(np.linalg.norm(turn)))
        parent /= np.linalg.norm(parent)
    return parent, child, float(gain)


def independent_basis(y: Array, weights: Array) -> Array | None:
    """Coordinates in which skewed or heavy-tailed draws are a product, by FastICA."""
    whiten, rows = whitening(y, weights), slice(None, None, -(-len(y) // ROWS))
    w, share = (y @ whiten)[rows], weights[rows] / weights[rows].sum()
    ndim = w.shape[1]
    turn, least = np.eye(ndim), 4 / weights.sum() * (ndim + 4)
    for step in range(40):
        # Each source's score is approximated by one odd and one even bounded function.
        s = w @ turn.T
        odd, bell = np.tanh(s), np.exp(-0.25 * s * s)
        odd_slope, bell_slope = share @ (1 - odd * odd), share @ (-0.5 * s * bell)
        a, b = share @ (s * odd) - odd_slope, share @ (s * bell) - bell_slope
        a, b = a / 0.03, b / 0.075  # the variance of each function's nonlinear part
        score = a * (odd - odd_slope * s) + b * (bell - bell_slope * s)
        gain = 0.5 * (0.03 * a * a + 0.075 * b * b)
        if step == 6 and gain.max() < least:
            return None
        left, _, right = np.linalg.svd((score.T * share) @ w + 0.3 * least * turn)
        previous, turn = turn, left @ right
        if (1 - np.abs((turn * previous).sum(axis=1))) @ gain < 1e-4 * gain.sum():
            break
    basis = turn @ whiten.T
    oblique = np.abs(basis @ moments(y, weights)[1]).max(axis=1) < 0.99
    return basis[np.argsort(-gain)] if gain @ oblique > 2 * least else None
