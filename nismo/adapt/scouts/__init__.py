"""Scouts look for mass that a fit lacks. Each takes the archive and the fit, and returns points.

A new one is one file and one line here.
"""

from collections.abc import Callable

from nismo.adapt.archive import Archive, Batch
from nismo.adapt.run import Run
from nismo.adapt.scouts import (
    curvature,
    draws,
    edges,
    groups,
    harmonics,
    necks,
    scales,
    search,
    shelves,
    wider,
)
from nismo.morph.density import Density

Scouts = dict[str, Callable[[Run, Archive, Density], list[Batch]]]
SCOUTS: Scouts = {
    "draws": draws.scout,
    "edges": edges.scout,
    "necks": necks.scout,
    "wider": wider.scout,
    "scales": scales.scout,
    "curvature": curvature.scout,
    "groups": groups.scout,
    "harmonics": harmonics.scout,
    "search": search.scout,
}
FOR_HUBS: Scouts = {"shelves": shelves.scout, **SCOUTS}
