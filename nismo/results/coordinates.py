"""Move a result from the coordinates that it was found in to the user's parameters."""

from dataclasses import replace

import numpy as np

from nismo.core.candidates import Candidates
from nismo.model.fit import Parameters
from nismo.results.result import NISMOResult


def in_parameters(result: NISMOResult, shown: Parameters) -> NISMOResult:
    """Its densities still refer to the coordinates, and so would its q0."""

    def moved(record: Candidates) -> Candidates:
        points = shown.values(record.points) if len(record) else np.empty((0, len(shown.names)))
        # A point that overflows has no weight, and must not spoil a weighted sum.
        return replace(record, points=np.nan_to_num(points, nan=0, posinf=0, neginf=0))

    nested = result.nested and replace(
        result.nested, dead=moved(result.nested.dead), live=moved(result.nested.live)
    )
    candidates = moved(result.candidates)
    return replace(
        result, parameter_names=shown.names, candidates=candidates, nested=nested, q0=None
    )
