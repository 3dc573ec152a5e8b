"""A model and its draws as `evidence` takes them, with what another package knows of both."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.core.errors import InputError
from nismo.model.callable import CallableModel
from nismo.model.draws import Draws

LEAST_MISMATCH = 0.05  # nats; a Boltzmann code differs by less between machines
ROUNDING = 2e-5  # of a number that was written to six digits, with room to spare
# Shares of the draws: that rounding may put past a bound, and that stuck chains may put on one.
MOST_OUTSIDE, MOST_ON_BOUNDS = 0.05, 0.9


def too_many_lost(points: Array) -> bool:
    """Of unconstrained draws, in which NaN is outside the support and infinity on its edge."""
    outside, lost = (np.mean(bad.any(axis=1)) for bad in (np.isnan(points), ~np.isfinite(points)))
    return bool(outside > MOST_OUTSIDE or lost > MOST_ON_BOUNDS)


def prior_draws_wanted(ndim: int) -> int:
    """For the search; fewer where they would take more than 40 MB."""
    return min(1_000, 5_000_000 // ndim)


@dataclass(frozen=True, eq=False)
class Parameters:
    """The user's own parameters, as a function of rows of the model's coordinates."""

    names: tuple[str, ...]
    values: Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class DeclaredPrior:
    """A prior that is normalised by construction, but perhaps for one part.

    Attributes
    ----------
    doubtful, points
        A model whose prior is that part, and some points in it. The rest integrates to one
        whatever the part's values.
    draws
        Makes draws of the whole prior if it can, given those of the part if there are any.
    """

    doubtful: CallableModel | None = None
    points: Array = field(default_factory=lambda: np.empty((0, 0)))
    draws: Callable[[Array | None], Array | None] = lambda part: part


@dataclass(frozen=True, eq=False)
class Stored:
    """The log posterior that the sampler saved with each draw."""

    points: Array
    values: Array
    slack: float  # nats that the rounding of the draws may account for
    absolute: bool  # whether it has every constant

    @classmethod
    def of(cls, draws: Draws, points: Array, absolute: bool = False) -> "Stored | None":
        """``points`` are the draws in the model's coordinates."""
        values = draws.stats.get("log_posterior")
        if values is None or not np.isfinite(values).all() or not np.ptp(values):
            return None
        spread = draws.points.std(axis=0)
        sharpness = np.linalg.norm(draws.points[0, spread > 0] / spread[spread > 0])
        slack = ROUNDING * (np.median(np.abs(values)) + 5 * sharpness)
        return cls(points, values, float(slack), absolute)

    def confirm(self, tested: Candidates) -> None:
        """Refuse a model whose density at these draws is not the one that was saved."""
        saved = dict(zip(map(bytes, self.points), self.values, strict=True))
        theirs = np.array([saved.get(bytes(point), np.nan) for point in tested.points])
        known = ~np.isnan(theirs)
        if known.sum() < 3:
            return
        ours, theirs = np.maximum(tested.height[known], -1e300), theirs[known]
        # Some samplers save the potential energy under the name of the log density.
        gaps = [ours - theirs] if self.absolute else [ours - theirs, ours + theirs]
        mismatch = min(
            np.quantile(np.abs(gap - (0 if self.absolute else np.median(gap))), 0.75)
            for gap in gaps
        )
        if mismatch > LEAST_MISMATCH + self.slack:
            raise InputError(
                f"The model's log posterior differs from the one saved with the draws, by "
                f"{mismatch:.2g} or more at a quarter of them. They were made with other code, "
                "priors or data. Give the model that was sampled; or, to reuse the draws on "
                "purpose, give only the parameters' columns."
            )


@dataclass(frozen=True, eq=False)
class Fit:
    """What an adapter returns. ``remarks`` are sentences for the result's summary."""

    model: CallableModel
    draws: Any = None
    weights: Any = None
    parameters: Parameters | None = None
    prior: DeclaredPrior | None = None
    stored: Stored | None = None
    remarks: tuple[str, ...] = ()
    automatic_gradient: bool = True  # whether a library made it, and not the user
