"""Find the exact symmetries of a posterior, at a few calls for each parameter.

They only shape q0. The estimate calls the model in every copy, so a false one could not bias it.
"""

from dataclasses import replace

import numpy as np

from nismo.adapt.peaks import CutShort
from nismo.adapt.symmetries import exchanges, flips
from nismo.adapt.symmetries.trials import Trials
from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.morph.copies import MOST_GROUPS, Copies
from nismo.morph.layered import Layers
from nismo.morph.symmetry import Symmetry
from nismo.parallel.pool import Pool

TESTED_DRAWS = 4


def find(
    pool: Pool, layers: Layers, draws: Candidates, with_flips: bool = True
) -> tuple[Symmetry | None, list[Candidates]]:
    """The symmetry, or None if a limit ended the trials; and the draws' images that were tried."""
    draws = draws[draws.log_psi > -np.inf]
    draws = draws[np.sort(np.unique(draws.points, axis=0, return_index=True)[1])[:TESTED_DRAWS]]
    if len(draws) < 2:
        return None, []
    trials = Trials(pool, _rounded(layers.bounds), layers.periodic, draws)
    try:
        symmetry = Symmetry.of(trials.bounds, trials.periodic, *exchanges.find(trials))
        if with_flips and (found := flips.find(trials)):
            whole = flips.joined(symmetry, found)
            symmetry = whole if _is_group(whole, draws.points) and trials.keeps(whole) else symmetry
    except CutShort:
        return None, trials.images
    return symmetry, trials.images


def _rounded(bounds: Array) -> Array:
    """Edges that bisection found differ in their last digits; give equal ones one value."""
    ends = np.sort(bounds[np.isfinite(bounds)])
    if not len(ends):
        return bounds
    kept = ends[np.append(True, ~np.isclose(ends[1:], ends[:-1], rtol=1e-11, atol=0))]
    return np.where(np.isfinite(bounds), kept[kept.searchsorted(bounds, "right") - 1], bounds)


def _is_group(symmetry: Symmetry, x: Array) -> bool:
    """Whether products of elements are elements, so that all images have one home."""
    small = tuple(e for e in symmetry.exchanges if len(e.groups) <= MOST_GROUPS)
    symmetry, rng = replace(symmetry, exchanges=small), np.random.default_rng(0)
    tile, x = Copies.around(symmetry, x), np.repeat(x, 8, axis=0)
    images = symmetry.scattered(symmetry.scattered(x, rng), rng)
    return bool((np.abs(tile.home(images) - tile.home(x)) < 1e-4 * tile.scale).all())
