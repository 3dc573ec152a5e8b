"""Choose the law of one axis of the triangular map: plain, or with a gate."""

from typing import NamedTuple

import numpy as np

from nismo.core.arrays import Array
from nismo.morph.conditional import Conditional
from nismo.morph.conventions import Conventions
from nismo.morph.screening import Screen
from nismo.morph.triangular import (
    CONSTANT,
    LOG_SCALE,
    MEAN,
    Key,
    line,
)

# Nats that a gate is forgiven, at least and for each draw: one group without it blocks a neck.
GATE_CREDIT, GATE_CREDIT_PER_DRAW = 6.0, 0.005


class Fitted(NamedTuple):
    coefficients: dict[Key, float]
    merit: float  # the log likelihood, less the price of the terms


def fit_conditional(
    v: Array,
    weights: Array,
    axis: int,
    slopes: Array,
    variance: float,
    screen: Screen | None,
    conventions: Conventions | None,
) -> tuple[Fitted, Fitted]:
    """The law that an axis's draws favour, and the one to take if it may be a group in a neck.

    Both are linear if there is no screen to suggest other terms.
    """
    used = np.flatnonzero(slopes)
    start = {(MEAN, CONSTANT): 0.0, (LOG_SCALE, CONSTANT): 0.5 * np.log(variance)}
    start |= {(MEAN, line(j)): slopes[j] for j in used.tolist()}
    if screen is None:
        keyed = {(part, axis, *term): float(value) for (part, term), value in start.items()}
        return (linear := Fitted(keyed, 0.0)), linear
    plain = Conditional(v, weights, axis, start)
    if conventions is not None and conventions.has_neck(np.arange(axis)):
        plain.prune(MEAN, set())  # a group has few parents, and each costs time
    plain.grow(screen)
    favoured = Fitted(plain.keyed(), plain.merit())
    hubs, enough = plain.hubs(), weights.sum() > 100 + 6 * len(plain.keys)
    known = conventions is not None and conventions.has_neck(hubs)
    if not (len(hubs) and enough and (known or plain.keeps_narrowing())):
        return favoured, favoured
    credit = (1 + 2 * known) * (GATE_CREDIT + GATE_CREDIT_PER_DRAW * weights.sum())
    gated = plain.with_gate(conventions, credit / 2)
    gated.grow(screen)
    as_group = Fitted(gated.keyed(), gated.merit())
    if as_group.merit + credit < favoured.merit:
        return favoured, favoured
    if conventions:
        conventions.learn(axis, gated.coefficients())
    return max(favoured, as_group, key=lambda fitted: fitted.merit), as_group
