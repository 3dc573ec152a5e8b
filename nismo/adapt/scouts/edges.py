"""Go past the edge of the fit along each axis, and furthest along those that scale others.

A chain that never entered a funnel's neck, or a long tail, looks perfect from inside.
"""

from dataclasses import replace

from nismo.adapt import planning
from nismo.adapt.archive import Archive, Batch
from nismo.adapt.run import Run
from nismo.morph.density import Density

PAST_AN_EDGE = 0.8  # edges that a probe is past, on average; with more it would seldom find mass


def scout(run: Run, archive: Archive, fit: Density) -> list[Batch]:
    extended = replace(fit, components=tuple(c.extended(PAST_AN_EDGE) for c in fit.components))
    size = max(80 + 6 * fit.ndim, planning.round_size(run, archive) / 10)
    return run.draw("edges", extended, run.afford(size, 0.3))
