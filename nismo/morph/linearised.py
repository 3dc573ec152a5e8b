"""The derivatives of a component's log density by its parameters, and steps in them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from nismo.core.arrays import Array
from nismo.morph.component import Component
from nismo.morph.screening import Screen
from nismo.morph.triangular import (
    GATE,
    GATED_MEAN,
    LOG_SCALE,
    MEAN,
    PARTS,
    Key,
    Triangular,
    atom,
    chain_rule,
    evaluate_terms,
    mean_and_log_scale,
)

AMPLE = 12  # values for each coefficient


@dataclass(frozen=True, eq=False)
class Linearised:
    """A component's log density to first order in its parameters, some of them new."""

    component: Component
    map_: Triangular
    coefficients: dict[Key, float]
    block_sizes: list[int]
    jacobian: Array  # one row a parameter

    @classmethod
    def at(
        cls, component: Component, x: Array, share: Array, pull: Array, room: float, necks: bool
    ) -> "Linearised":
        map_ = component.triangular
        assert map_ is not None
        rows = np.flatnonzero(share > 1e-4) if share.max() > 1e-4 else np.arange(1)
        v, gated = map_.basis @ component.axes.forward(component.home(x[rows]))[0].T, map_.gated
        parts = map_.parts(v)
        parts = np.pad(parts, ((0, len(PARTS) - len(parts)), (0, 0), (0, 0)))
        mean, log_scale = mean_and_log_scale(parts, gated)
        r = (v - mean) * np.exp(-log_scale)
        turn = np.eye(len(r)) if map_.turn is None else map_.turn
        turned, outer = turn @ r, np.empty(r.shape)
        for block in component.blocks:
            outer[block.columns] = block.gradient(turned.T).T
        slope = turn.T @ outer
        by_mean, by_scale = chain_rule(parts, gated)
        sensitivity = -(slope * np.exp(-log_scale) * by_mean + (slope * r + 1) * by_scale)
        sensitivity *= share[rows]

        ndim = len(v)
        size = 7 if room > 30 * ndim else 4
        shapes = [block.scores(turned.T, size).T * share[rows] for block in component.blocks]
        i, j = np.triu_indices(ndim, 1)  # the planes in which the residuals may turn
        if component.has_gate or 3 * len(i) > room:
            i = j = i[:0]
        shapes.insert(0, (outer[i] * turned[j] - outer[j] * turned[i]) * share[rows])
        coefficients = {(part, i, 0, 0): 0.0 for part in (MEAN, LOG_SCALE) for i in range(ndim)}
        coefficients |= map_.coefficients()
        spare = int(room) - len(coefficients) - sum(map(len, shapes))
        for key in _new_terms(
            map_.within(v), sensitivity * pull[rows], gated[:, 0], coefficients, spare
        ):
            coefficients[key] = 0.0
        keys = np.array(list(coefficients))
        terms, index = np.unique(keys[:, 2:], axis=0, return_inverse=True)
        slopes, gates = evaluate_terms(map_.within(v), terms)[index.ravel()], keys[:, 0] == GATE
        slopes[gates] = evaluate_terms(v, keys[gates, 2:])
        slopes *= sensitivity[keys[:, 0], keys[:, 1]]
        if not necks:
            slopes[gated[keys[:, 1], 0] & ((keys[:, 0] == MEAN) | (gates & (keys[:, 2] > 0)))] = 0
        jacobian = np.zeros((len(keys) + sum(map(len, shapes)), len(x)))
        jacobian[:, rows] = np.vstack([slopes, *shapes])
        return cls(component, map_, coefficients, list(map(len, shapes)), jacobian)

    def moved(self, change: Array) -> Component:
        steps, angles, *tilts = np.split(
            change, np.cumsum([len(self.coefficients), *self.block_sizes[:-1]])
        )
        pairs = zip(self.coefficients.items(), steps, strict=True)
        triangular = Triangular.from_terms(
            self.map_.basis, {key: value + step for (key, value), step in pairs}, self.map_.limits
        )
        turn = self.map_.turn
        if len(angles):
            spin = np.zeros(self.map_.basis.shape)
            spin[np.triu_indices(len(spin), 1)] = angles
            turn = linalg.expm(spin - spin.T) @ (np.eye(len(spin)) if turn is None else turn)
        blocks = tuple(
            block.tilted(tilt) for block, tilt in zip(self.component.blocks, tilts, strict=True)
        )
        return replace(self.component, triangular=replace(triangular, turn=turn), blocks=blocks)


def _new_terms(
    v: Array, pulls: Array, gated: Array, present: dict[Key, float], room: int
) -> list[Key]:
    """Every missing slope if they all fit, then the terms that the errors point to most.

    A group behind a gate has few parents, and new ones go behind it too, to shrink with its scale.
    """
    ndim, means = len(v), np.where(gated, GATED_MEAN, MEAN).tolist()
    lines = [
        key
        for i in range(ndim if ndim * (ndim - 1) / 2 <= room + len(present) else 0)
        for j in range(i)
        if not gated[i] and (key := (MEAN, i, int(atom(j)), 0)) not in present
    ]
    certain = lines if len(lines) <= room else []
    if room <= len(certain) or v.shape[1] < 30:
        return certain
    screen, found = Screen(v), []
    # With many values for each coefficient a useless term costs little, and the screen is rough.
    least = 1.0 if v.shape[1] > AMPLE * (len(present) + len(certain)) else 2.0 + 0.3 * np.log(ndim)
    for i in range(1, ndim):
        z = screen.singles(pulls[: len(PARTS) if gated[i] else GATE, i], i)
        if gated[i]:  # what is left down the neck stays linear, and gains only certain terms
            z[[MEAN, GATE], :, 1:] = 0
            z[[MEAN, GATE]] -= 5 - least
        for part, j in np.argwhere(z.max(axis=2) > least).tolist():
            # An axis's curves resemble each other, so only the best new one is offered.
            keys = [(z[part, j, k], (part, i, int(atom(j, k)), 0)) for k in range(z.shape[2])]
            found += [keys[0], *sorted(key for key in keys[1:] if key[1] not in present)[-1:]]
        for part in (means[i], LOG_SCALE) if ndim <= 12 else (means[i],):
            pairs = screen.pairs(pulls[part, i], i)
            found += [
                (pairs[j, k] - 0.3, (part, i, int(atom(j)), int(atom(k))))
                for j, k in np.argwhere(pairs > least).tolist()
            ]
    ranked = [key for z, key in sorted(found, reverse=True) if z > least and key not in present]
    return list(dict.fromkeys(certain + ranked))[: len(certain) + min(room - len(certain), 150)]
