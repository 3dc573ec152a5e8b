"""Work from the prior's transform: draw from it, and use the unit cube if it has no density."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nismo.core.arrays import Array
from nismo.core.errors import ModelError
from nismo.model.callable import CallableModel
from nismo.model.fit import Parameters

LEAST_ALLOWED = 1e-3  # the share of the transform's draws that a constraint may leave


@dataclass(frozen=True, eq=False)
class Prior:
    """The prior as the reference, which makes Psi the likelihood."""

    model: CallableModel

    @property
    def ndim(self) -> int:
        return self.model.ndim

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Draws of the transform, less any that the prior's density rules out."""
        x, drawn = np.empty((0, self.ndim)), 0
        while len(x) < n:
            new = self.model.transform(rng.random((max(n, 1_000), self.ndim)))
            x, drawn = np.vstack([x, new[self.model.log_prior(new) > -np.inf]]), drawn + len(new)
            if len(x) + 10 < LEAST_ALLOWED * drawn:
                raise ModelError(
                    f"The prior's density is zero at all but {len(x)} of {drawn:,} draws of "
                    f"prior_transform, such as {self.model.describe(new[0])}. They must describe "
                    "one prior: check the transform, the bounds and the order of the parameters."
                )
        return x[:n]

    def log_prob(self, theta: Array) -> Array:
        return self.model.log_prior(theta)


class CubeModel(CallableModel):
    """A model as a function of the unit cube, where the prior is uniform."""

    physical: CallableModel

    def __init__(self, model: CallableModel) -> None:
        transform, likelihood, (low, high) = (
            model.transform,
            model.log_likelihood_fn,
            model.bounds.T,
        )
        bounded = np.isfinite(model.bounds).any()

        def log_likelihood(u: Array) -> Any:
            return likelihood(transform(u) if u.ndim == 2 else transform(u[None])[0])

        def log_prior(u: Array) -> Array:
            rows = np.atleast_2d(u)
            inside: Any = ((rows > 0) & (rows < 1)).all(axis=1)
            if bounded and inside.any():
                x = transform(rows[inside])
                inside[inside] = ((x >= low) & (x <= high)).all(axis=1)
            return np.where(inside, 0.0, -np.inf).reshape(u.shape[:-1])

        super().__init__(
            parameter_names=model.parameter_names,
            log_likelihood_fn=log_likelihood,
            log_prior_fn=log_prior,
            vectorized=model.vectorized,
            bounds=[(0, 1)] * model.ndim,
            periodic=model.periodic,
            prior_transform=lambda u: u,
            batch_size=model.batch_size,
        )
        self.__dict__["physical"] = model

    def describe(self, point: Array) -> str:
        return self.physical.describe(self.physical.transform(point[None])[0])


def needs_cube(model: CallableModel) -> bool:
    """Whether there is no density, or a pole whose mass rounds onto a bound, beyond its reach."""
    if model.log_prior_fn is None:
        return True
    x = prior_points(model, 500)
    rounded = (x[:, :, None] == model.bounds).any(axis=(1, 2))
    return bool(rounded.any() and (model.log_prior(x[~rounded]) > -np.inf).all())


def prior_points(model: CallableModel, n: int) -> Array:
    return model.transform(np.random.default_rng(0).random((n, model.ndim)))


def parameters(model: CallableModel) -> Parameters:
    return Parameters(
        model.parameter_names, lambda u: model.transform(np.clip(u, 2.0**-1000, 1 - 2.0**-53))
    )
