"""When pilots cannot mend q0, find the posterior again by tempering."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nismo.adapt.cube import Prior
from nismo.adapt.explore import Exploration, NothingFound
from nismo.adapt.peaks import Frame
from nismo.adapt.pilots import Pilots
from nismo.morph.interface import Proposal
from nismo.morph.training import Sample

LEAST_CALLS = 5_000
MOST_CALLS = 1_000_000
CURVED = 0.15  # nats by which q0 differs from linear components


def rescue(pilots: Pilots, doubted: bool) -> Exploration | None:
    """The exploration that gave a better q0, if one did."""
    pool = pilots.pool
    for reference in _references(pilots, doubted):
        if pool.calls_left < LEAST_CALLS or pool.out_of_time:
            pilots.unmended = doubted
            break
        with pool.limited(calls=min(0.7 * pool.calls_left, MOST_CALLS)), suppress(NothingFound):
            explored = Exploration(pool, reference, pilots.layers, pilots.rng, pilots.report)
            sample = explored.run()
            arrived = explored.beta == 1 and not pool.out_of_time
            pilots.unmended = doubted and not arrived
            if arrived and pilots.start_over(sample):
                pilots.repaired = True
                return explored
    return None


def is_curved(pilots: Pilots) -> bool:
    bulk = pilots.density.without_tails()
    x = bulk.sample(2_000 + 200 * bulk.ndim, pilots.rng)
    linear = pilots.layers.quick(Sample(x, np.ones(len(x))))
    return bool(np.mean(bulk.log_prob(x) - linear.log_prob(x)) > CURVED)


def _references(pilots: Pilots, doubted: bool) -> Iterator[Proposal]:
    """Doubted draws must not steer the start: take the prior, or else something far wider."""
    density, model = pilots.density, pilots.pool.model
    if doubted and model.prior_transform is not None:
        yield Prior(model)
    if doubted:
        frames = [Frame.of(component, pilots.rng) for component in density.components]
        wide = [replace(f, factor=3 * f.factor).density(pilots.layers, pilots.rng) for f in frames]
        density = replace(density, components=tuple(part.components[0] for part in wide))
    yield replace(density, tail=0.2)
