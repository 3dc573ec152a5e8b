"""A NaN far from the posterior's mass counts as zero density; any other is an error."""

import numpy as np

from nismo.adapt.archive import Archive
from nismo.core.candidates import Candidates
from nismo.model.callable import CallableModel

BEYOND = 3.0  # nats below the density of the posterior's outermost draws, from where it is far


def refuse_near_mass(model: CallableModel, archive: Archive, undefined: list[Candidates]) -> None:
    """Raise if any of the points lies where q0 is as dense as it is at some posterior draws."""
    if undefined:
        assert archive.draws is not None
        q0, rows = archive.rounds[-1].q0.without_tails(), Candidates.join(undefined)
        main = q0.weights.argmax()
        drawn = q0.sample(4_000, np.random.default_rng(0))
        own = q0.log_parts(drawn).argmax(axis=0) == main
        level = min(np.quantile(q0.log_prob(x), 0.002) for x in (drawn[own], archive.draws.x))
        model.refuse_nan(rows[q0.log_prob(rows.points) > level - BEYOND])
