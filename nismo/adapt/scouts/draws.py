"""Evaluate posterior draws: enough at random to vouch for the target, and the least typical.

They go where the posterior's mass is, whatever the fit thinks.
"""

import numpy as np

from nismo.adapt.archive import Archive, Batch
from nismo.adapt.run import Run
from nismo.core.candidates import Candidates
from nismo.morph.density import Density
from nismo.morph.training import Sample
from nismo.parallel.index import PointIndex

# A region with as much mass as the target error holds one of this many over that, 95 times in 100.
VOUCHING = 3.0
MOST_AT_FIRST = 1_000
LEAST_TYPICAL = 0.01  # the share of the draws that each fit is tested on for being far out


def scout(run: Run, archive: Archive, fit: Density) -> list[Batch]:
    draws, tested = archive.draws, archive.made_by("draws", "outliers")
    assert draws is not None
    if archive.population is not None:  # these draws came from densities that the archive has
        return []
    new = PointIndex([batch.points for batch in tested]).find(draws.x) < 0
    far = np.argsort(fit.log_typical(draws.x))[: int(LEAST_TYPICAL * len(draws)) + 4]
    far = far[new[far]][: run.afford(len(far), 0.1)]
    found = run.pool.evaluate(draws.x[far])
    if found is None:
        return []
    return [Batch("outliers", found, mass=draws.weights[far[: len(found)]] / draws.size)]


def at_random(run: Run, draws: Sample) -> Candidates | None:
    wanted = min(VOUCHING / run.target, MOST_AT_FIRST, len(draws))
    return run.pool.evaluate(draws.equal(run.afford(wanted, 0.12), run.rng))
