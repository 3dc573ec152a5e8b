"""Draw each scalar hub evenly, far past the draws, with the other hubs as they are.

With its groups integrated out, a scale's density levels off towards zero. In the log of the scale
that is a shelf many deviations away, which no funnel among the hubs points to.
"""

from dataclasses import replace

import numpy as np

from nismo.adapt.archive import Archive, Batch
from nismo.adapt.peaks import Frame
from nismo.adapt.run import Run
from nismo.gradients.structure import alone
from nismo.morph.density import Density
from nismo.morph.marginals import Marginals

REACH = 14.0  # deviations
DRAWS = 40  # for each axis
MOST_AXES = 12


def scout(run: Run, archive: Archive, fit: Density) -> list[Batch]:
    frame, parts = Frame.of(fit.heaviest, run.rng), []
    scalars, every = alone(run.pool.model.parameter_names), np.arange(fit.ndim)
    for axis in (scalars if len(scalars) else every)[:MOST_AXES]:
        others, factor = np.delete(every, axis), np.zeros(frame.factor.shape)
        factor[axis, axis] = np.linalg.norm(frame.factor[axis])
        factor[np.ix_(others, others)] = np.linalg.qr(frame.factor[others].T)[1].T
        blocks = [replace(Marginals.uniform(-REACH, REACH), columns=every[[axis]])]
        blocks += [replace(Marginals.normal(len(others)), columns=others)] if len(others) else []
        parts.append(replace(replace(frame, factor=factor).component(), blocks=tuple(blocks)))
    shelves = Density(tuple(parts), np.full(len(parts), 1 / len(parts)), 0.0)
    return run.draw("shelves", shelves, run.afford(DRAWS * len(parts), 0.3))
