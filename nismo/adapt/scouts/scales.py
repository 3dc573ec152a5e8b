"""Draw at every scale about the fit's centre, from far narrower than it to far wider.

A chain in a narrow peak does not see the broad one around it, nor the other way round.
"""

from dataclasses import replace

import numpy as np

from nismo.adapt.archive import Archive, Batch
from nismo.adapt.run import Run
from nismo.adapt.scouts.wider import gaussians
from nismo.morph.density import Density
from nismo.morph.marginals import Marginals
from nismo.morph.radial import Radial

NARROWEST, WIDEST = 0.01, 300.0  # times the fit's size; no centre is known well enough for less
HITS = 1.5  # draws for each deviation of a peak's log radius, which is 1 / sqrt(2 * ndim)
MOST_DRAWS = 200


def scout(run: Run, archive: Archive, fit: Density) -> list[Batch]:
    if sum(len(batch.points) for batch in archive.made_by("scales")) >= (wanted := _size(fit.ndim)):
        return []
    ends = np.log(np.array([NARROWEST, WIDEST]) * np.sqrt(fit.ndim))
    law = Radial(np.arange(fit.ndim), Marginals.uniform(*ends))
    parts = tuple(replace(c, blocks=(law,)) for c in gaussians(fit, 1.0, run.rng).components)
    return run.draw("scales", Density(parts, fit.weights, 0.0), run.afford(wanted, 0.3))


def _size(ndim: int) -> int:
    return int(min(HITS * np.log(WIDEST / NARROWEST) * np.sqrt(2 * ndim + 8), MOST_DRAWS))
