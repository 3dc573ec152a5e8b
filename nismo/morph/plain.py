"""The plain Morph: a product of blocks, with the outer layers off."""

import numpy as np

from nismo.morph.component import Component, fit_blocks
from nismo.morph.density import Density
from nismo.morph.grouping import Dependence
from nismo.morph.layered import Layers
from nismo.morph.training import Sample

GUARD = 0.05
TOLERATED = 0.5  # nats of dependence between blocks that a product can do without


def fit_plain(
    train: Sample, held: Sample, layers: Layers, blocks: list[list[int]] | int
) -> Density:
    """The product over the named blocks, or over chosen blocks of a given size.

    If chosen blocks leave much dependence out, Psi would be unbounded where the axes move
    together, and no run could reach that mass. A small share then goes to a layered component.
    """
    axes, y = layers.standardise(train)
    groups, left_out = blocks, 0.0
    if isinstance(groups, int):
        dependence = Dependence.of(y, train.weights)
        groups = dependence.groups(groups)
        left_out = dependence.between(groups) if blocks != 1 else 0.0
    product = Component(axes, None, fit_blocks(y, train.weights, groups))
    if left_out < TOLERATED:
        return Density((product,), np.ones(1), tail=0.0)
    return Density((product, layers.component(train, held)), np.array([1 - GUARD, GUARD]), tail=0.0)
