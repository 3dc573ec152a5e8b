"""Tell whether a symmetry makes distinct copies of the posterior, which a route would not count."""

from functools import partial

import numpy as np

from nismo.adapt import symmetries
from nismo.adapt.peaks import CutShort
from nismo.adapt.run import Run
from nismo.core.arrays import Array
from nismo.gradients.conditional import Recipe
from nismo.gradients.models import Slice
from nismo.gradients.structure import stems
from nismo.morph.copies import worth_fitting
from nismo.morph.layered import Layers
from nismo.morph.training import Sample

LARGEST_BLOCK = 12  # whose members are told apart


def exist(run: Run, recipe: Recipe, draws: Array) -> bool:
    """Without hubs every axis is searched; with them, the axes of one kind move together."""
    names, structure = run.pool.model.parameter_names, recipe.structure
    kept = structure.hubs if len(structure.hubs) else np.arange(len(names))
    labels, pattern = list(names), np.ones(len(names))
    if len(structure.hubs):
        kinds = stems(names)
        blocks = np.split(structure.coupled, np.flatnonzero(np.diff(structure.blocks)) + 1)
        for block in (*structure.singles[:, None], *map(np.sort, blocks)):
            small = len(block) <= LARGEST_BLOCK
            for k, axis in enumerate(block):
                labels[axis] = f"{kinds[axis]}[*, {k * small}]"
                pattern[axis] = draws[0, block[0] if small else axis]
    distinct = list(dict.fromkeys([*(names[axis] for axis in kept), *labels]))
    places = {label: k for k, label in enumerate(distinct)}
    derive = partial(Slice, recipe, np.array([places[k] for k in labels]), pattern, distinct)
    # The factors of the pattern are no draws, and must not look as if they kept to one copy.
    factors = np.random.default_rng(0).normal(size=(len(draws), len(distinct) - len(kept)))
    rows = np.hstack([draws[:, kept], factors])
    with run.pool.section(f"slice {len(distinct)}", derive, 1) as pool:
        tested = pool.evaluate(rows[: symmetries.TESTED_DRAWS])
        layers = Layers(pool.model.bounds, ())
        if tested is None or (symmetry := symmetries.find(pool, layers, tested)[0]) is None:
            raise CutShort
    return bool(symmetry and worth_fitting(symmetry, Sample(rows, np.ones(len(rows)))))
