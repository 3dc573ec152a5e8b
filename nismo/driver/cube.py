"""Work from the prior's transform: draw from it, and use the unit cube if it has no density."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nismo.arrays import Array
from nismo.candidates import Candidates
from nismo.model import CallableModel
from nismo.result import NISMOResult


@dataclass(frozen=True, eq=False)
class Prior:
    """The prior as the reference, which makes Psi the likelihood."""

    model: CallableModel

    @property
    def ndim(self) -> int:
        return self.model.ndim

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Draws of the transform, less any that the prior's density rules out."""
        x = np.empty((0, self.ndim))
        while len(x) < n:
            new = self.model.transform(rng.random((n, self.ndim)))
            x = np.vstack([x, new[self.model.log_prior(new) > -np.inf]])
        return x[:n]

    def log_prob(self, theta: Array) -> Array:
        return self.model.log_prior(theta)


def cube_model(model: CallableModel) -> CallableModel:
    """The model as a function of the unit cube, where the prior is uniform."""
    transform, likelihood = model.transform, model.log_likelihood_fn

    def batched(u: Array) -> Any:
        return likelihood(transform(u))

    def single(u: Array) -> Any:
        return likelihood(transform(u[None])[0])

    return CallableModel(
        parameter_names=model.parameter_names,
        log_likelihood_fn=batched if model.vectorized else single,
        log_prior_fn=lambda u: np.where(((u > 0) & (u < 1)).all(axis=-1), 0.0, -np.inf),
        vectorized=model.vectorized,
        bounds=[(0, 1)] * model.ndim,
        periodic=model.periodic,
        prior_transform=lambda u: u,
    )


def prior_points(model: CallableModel, n: int) -> Array:
    return model.transform(np.random.default_rng(0).random((n, model.ndim)))


def to_parameters(result: NISMOResult, model: CallableModel) -> NISMOResult:
    """Move a result's points out of the cube. Its densities still refer to the cube."""

    def moved(record: Candidates) -> Candidates:
        inside = np.clip(record.points, 2.0**-1000, 1 - 2.0**-53)
        return replace(record, points=model.transform(inside)) if len(record) else record

    nested = result.nested and replace(
        result.nested, dead=moved(result.nested.dead), live=moved(result.nested.live)
    )
    return replace(result, candidates=moved(result.candidates), nested=nested, q0=None)
