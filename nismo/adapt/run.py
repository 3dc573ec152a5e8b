"""What every step of the adaptive loop works with, and the one place that spends its budget."""

from dataclasses import dataclass, field

import numpy as np

from nismo.adapt.archive import Batch
from nismo.adapt.weighing import Weigher
from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.core.progress import Reporter
from nismo.morph.density import Density
from nismo.morph.layered import Layers
from nismo.parallel.pool import Pool


@dataclass(eq=False)
class Run:
    pool: Pool
    layers: Layers
    target: float  # for the error of log Z
    seed: int
    report: Reporter
    limit: float  # on all calls; each stage gives the pool a part of it
    prior_draws: Array | None = None  # for a model that has no transform
    of_hubs: bool = False  # whether its model is the marginal density of some of the axes
    cut_short: bool = False  # whether a limit has refused calls to the present round
    undefined: list[Candidates] = field(default_factory=list)  # its points that gave NaN
    weigher: Weigher = field(default_factory=Weigher)
    rng: np.random.Generator = field(init=False)

    def begin(self, stage: int) -> None:
        """Each stage has its own random stream, so that a resumed run can start at any."""
        self.rng, self.cut_short = np.random.default_rng([self.seed, stage]), False
        self.undefined = []

    def afford(self, wanted: float, share: float) -> int:
        """As many of the wanted calls as a share of those that are left allows."""
        most = 0 if self.pool.out_of_time else max(share * self.pool.calls_left, 0)
        self.cut_short |= bool(most < int(wanted))
        return int(min(wanted, most))

    def from_prior(self, size: int) -> Array:
        """At most so many draws of the prior; none if there is no way to make any."""
        model, kept = self.pool.model, self.prior_draws
        if model.prior_transform is not None and size:
            return model.transform(self.rng.random((size, model.ndim)))
        return np.empty((0, model.ndim)) if kept is None else self.rng.permutation(kept)[:size]

    def draw(self, source: str, density: Density, size: int) -> list[Batch]:
        """Evaluated draws from a density; no batch if there are no calls for any."""
        points = density.sample(size, self.rng)
        found = self.pool.evaluate(points, density.log_prob(points)) if size else None
        return [] if found is None else [Batch(source, found, density)]
