"""Tell whether a symmetry makes distinct copies of the posterior, which a route would not count."""

from functools import partial

import numpy as np

from nismo.adapt import symmetries
from nismo.adapt.peaks import CutShort
from nismo.adapt.run import Run
from nismo.core.arrays import Array
from nismo.gradients.models import Slice
from nismo.gradients.structure import Structure, stems
from nismo.gradients.unbounded import Unbounded
from nismo.morph.copies import worth_fitting
from nismo.morph.layered import Layers
from nismo.morph.training import Sample

LARGEST_BLOCK = 12  # whose members are told apart


def exist(
    run: Run, coordinates: Unbounded, draws: Array, structure: Structure | None = None
) -> bool:
    """With a structure, the axes of one kind move together; without, every axis is searched."""
    names = run.pool.model.parameter_names
    labels, pattern = (list(names), np.ones(len(names)))
    if structure is not None:
        kinds = stems(names)
        blocks = np.split(structure.coupled, np.flatnonzero(np.diff(structure.blocks)) + 1)
        for block in (*structure.singles[:, None], *map(np.sort, blocks)):
            small = len(block) <= LARGEST_BLOCK
            for k, axis in enumerate(block):
                labels[axis] = f"{kinds[axis]}[*, {k * small}]"
                pattern[axis] = draws[0, block[0] if small else axis]
    distinct, places = np.unique(labels, return_inverse=True)
    derive = partial(Slice, coordinates, places, pattern, distinct.tolist())
    sizes = np.bincount(places, pattern**2) + 1e-300
    rows = np.array([np.bincount(places, draw * pattern) for draw in draws]) / sizes
    with run.pool.section(f"slice {len(distinct)}", derive, 1) as pool:
        tested = pool.evaluate(rows[: symmetries.TESTED_DRAWS])
        layers = Layers(pool.model.bounds, ())
        if tested is None or (symmetry := symmetries.find(pool, layers, tested)[0]) is None:
            raise CutShort
    return bool(symmetry and worth_fitting(symmetry, Sample(rows, np.ones(len(rows)))))
