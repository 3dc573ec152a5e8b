"""Draw from plain heavy-tailed ellipsoids, which cannot share the fit's mistakes of form."""

import numpy as np

from nismo.adapt import planning
from nismo.adapt.archive import Archive, Batch
from nismo.adapt.peaks import Frame
from nismo.adapt.run import Run
from nismo.morph.density import Density


def scout(run: Run, archive: Archive, fit: Density) -> list[Batch]:
    size = max(40, planning.round_size(run, archive) / 20)
    return run.draw("wider", gaussians(fit, 1.0, run.rng), run.afford(size, 0.2))


def gaussians(density: Density, factor: float, rng: np.random.Generator) -> Density:
    """Each component's mean and covariance, scaled; mostly as a Student-t."""
    frames = [Frame.of(component, rng) for component in density.components]
    return Density(tuple(frame.component(factor) for frame in frames), density.weights, 0.8)
