"""Refit a Morph to the posterior's values, by Gauss-Newton on its divergence from them.

A fit to positions alone is off by about ``parameters / (2 * draws)`` nats even when its form is
right. A fit to values has no such floor, and does not need points that follow the posterior.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from nismo.core.arrays import log_sum_exp, normalise
from nismo.morph.density import Density
from nismo.morph.divergence import Divergence, Values
from nismo.morph.linearised import Linearised

MAX_PARAMETERS = 1_700
MAX_STEPS = 8
CAUTIOUS_STEPS = ((0.005, 0.9), (0.04, 0.7), (0.5, 0.3), (3, 0.05))  # damping, and length
FAINT_TAIL = 1e-4


def n_parameters(density: Density) -> int:
    """About how many values it takes to pin the density's means and covariances down."""
    return len(density.components) * (density.ndim * (density.ndim + 11) // 2 + 1)


def refine(
    density: Density, values: Values, logz: float, expired: Callable[[], bool], necks: bool
) -> Density:
    """A better density if there is one. ``logz`` is the most that log Z is likely to be.

    What groups tend to down a neck is changed only if ``necks``: it may be exact as it is, and
    the values would not reach deep enough to keep it so.
    """
    best = current = replace(density, tail=FAINT_TAIL)
    with np.errstate(all="ignore"):
        whole, check = Divergence.of(values, best, logz), np.arange(len(values.x)) % 7 == 0
        train, held = whole[~check], whole[check]
        held = replace(held, highest=np.inf)
        best_loss, misses = held.loss(best), 0
        for _ in range(MAX_STEPS):
            if expired() or (stepped := _step(current, train, necks)) is None:
                break
            current, loss = stepped, held.loss(stepped)
            misses += loss > 0.9 * best_loss
            if loss < best_loss:
                best, best_loss = current, loss
            if misses == 3 or best_loss < 1e-5:
                break
    return replace(best, tail=density.tail)


def _step(density: Density, target: Divergence, necks: bool) -> Density | None:
    x, (pulls, weights), parts = target.x, target.slopes(density), density.log_parts(target.x)
    shares, loss = np.exp(parts - log_sum_exp(parts)), target.loss(density)
    room = min(len(x) / 1.5 if loss < 0.3 else len(x) / 2.5, MAX_PARAMETERS)
    models = [
        Linearised.at(component, x, share, pulls, room * share.mean(), necks)
        for component, share in zip(density.components, shares, strict=True)
    ]
    jacobian = np.vstack([shares, *(model.jacobian for model in models)])
    if len(jacobian) > min(len(x), 2 * MAX_PARAMETERS):
        return None
    # A point of little weight still limits the step: far down a neck, a small one changes much.
    diagonal = np.einsum("kn,kn->k", jacobian, jacobian) + 1e-3 * weights.sum() / len(models)
    gradient = jacobian @ pulls
    jacobian *= np.sqrt(weights)
    gram = jacobian @ jacobian.T
    for damping, length in ((1e-5 + 0.01 * min(loss, 1), 1.0), *CAUTIOUS_STEPS):
        try:
            factor = linalg.cho_factor(gram + np.diag(damping * diagonal), check_finite=False)
        except linalg.LinAlgError:  # a point so far out that its derivatives overflow
            return None
        change = length * linalg.cho_solve(factor, gradient, check_finite=False)
        lift, *moves = np.split(
            change, np.cumsum([len(models), *(len(m.jacobian) for m in models[:-1])])
        )
        trial = Density(
            tuple(model.moved(move) for model, move in zip(models, moves, strict=True)),
            normalise(np.log(density.weights) + np.clip(lift - np.median(lift), -3, 3)),
            density.tail,
        )
        if target.loss(trial) < loss:
            return trial
    return None
