"""A NaN far from the posterior's mass counts as zero density; any other is an error."""

from dataclasses import dataclass

import numpy as np

from nismo.adapt.archive import Archive
from nismo.core.candidates import Candidates
from nismo.model.callable import CallableModel

OUTERMOST = 0.002  # the share of the fit's draws that are its least typical
BEYOND = 3.0  # nats less typical than those, from where a point is far


def refuse_near_mass(model: CallableModel, archive: Archive, undefined: list[Candidates]) -> None:
    """Raise if any of the points could be a draw of the latest fit, or of a peak found since."""
    if not undefined:
        return
    rows, latest = Candidates.join(undefined), archive.made_by("pilot", "curvature", "peak")
    last = max((k for k, batch in enumerate(latest) if batch.source == "pilot"), default=0)
    for fit in [batch.density for batch in latest[last:]] or [archive.rounds[-1].q0]:
        assert fit is not None
        drawn = fit.without_tails().sample(4_000, np.random.default_rng(0))
        level = np.quantile(fit.log_typical(drawn), OUTERMOST) - BEYOND
        model.refuse_nan(rows[fit.log_typical(rows.points) > level])


@dataclass(eq=False)
class Tolerance:
    """Counts the last stage's NaNs. With no archive to say where the mass is, it allows none."""

    model: CallableModel
    archive: Archive | None
    count: int = 0

    def __call__(self, rows: Candidates) -> None:
        if self.archive is None:
            self.model.refuse_nan(rows)
        else:
            refuse_near_mass(self.model, self.archive, [rows])
        self.count += len(rows)
