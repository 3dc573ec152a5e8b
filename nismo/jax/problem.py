"""One run's view of its target: where it starts, and how its points become a result."""

from dataclasses import replace
from importlib.metadata import version
from typing import Any, cast

import jax
import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.core.errors import InputError, ModelError
from nismo.jax import priors
from nismo.jax.batched import Batched
from nismo.jax.conversion import target_model
from nismo.jax.density import FAULT, Density, constrain, unconstrain
from nismo.jax.target import as_target
from nismo.results.result import versions

MOST_DRAWS = 1000  # prior draws for each starting point that is needed
VERSIONS = versions(jax=jax.__version__, blackjax=version("blackjax"))


class Problem:
    """A checked target, the run's generator, and its count of likelihood calls."""

    def __init__(self, key: Any, target: Any) -> None:
        target = as_target(target)
        self.rng, self.dim, self.n_calls = _generator(key), target.dim, 0
        self.initial_rng_state = self.rng.bit_generator.state
        self.sample_prior = priors.sampler(target.prior, target.dim)
        self.model = model = target_model(target, self.sample_prior(self.rng))
        functions = (cast(Batched, f).traced for f in (model.log_prior_fn, model.log_likelihood_fn))
        log_prior, log_likelihood = functions
        bounded = bool(np.isfinite(model.bounds).any())
        self.density = Density(log_prior, log_likelihood, model.bounds, bounded)

    def start(self, n: int, at_least: int | None = None) -> Candidates:
        """Prior draws, up to the ``n``-th at which the likelihood is not zero."""
        parts: list[Candidates] = []
        found = 0
        most = min(MOST_DRAWS * n, max(validate.max_candidates(self.dim) // 10, 2 * n))
        while found < n and len(parts) * priors.BATCH < most:
            parts.append(self.evaluate(self.sample_prior(self.rng)))
            found += int(np.sum(parts[-1].log_psi > -np.inf))
        draws = Candidates.join(parts)
        if found < (at_least or n):
            raise ModelError(
                f"The likelihood is zero at all but {found} of {len(draws):,} prior draws, and the "
                f"sampler needs {at_least or n}. Put the constraint in the prior."
            )
        return draws[: np.flatnonzero(draws.log_psi > -np.inf)[:n][-1] + 1]

    def evaluate(self, points: Array) -> Candidates:
        """The record of points, with the prior as q0."""
        self.model.refuse_nan(found := self.model.evaluate(points, np.zeros(len(points))))
        self.n_calls += int(found.n_calls.sum())
        log_psi = np.where(found.log_psi > -np.inf, found.log_likelihood, -np.inf)
        return replace(found, log_q0=found.log_prior, log_psi=log_psi)

    def positions(self, points: Array) -> Array:
        """Parameters in the samplers' coordinates."""
        u = unconstrain(points, self.model.bounds)
        return np.column_stack([u, self.rng.normal(size=len(u))]) if self.dim == 1 else u

    def points(self, positions: Array) -> Array:
        return constrain(positions[..., : self.dim], self.model.bounds)[0]

    def refuse_faults(self, positions: Array, log_density: Array) -> None:
        """Raise if compiled code met a likelihood of NaN or +inf."""
        if (faulty := log_density >= FAULT).any():
            where = validate.describe(self.points(positions[faulty][0]), self.model.parameter_names)
            raise ModelError(
                f"log_likelihood returned NaN or +inf at {where}. Return -inf where the density "
                "is zero, or exclude such points with the prior."
            )


def _generator(key: Any) -> np.random.Generator:
    if isinstance(key, int | np.integer) and not isinstance(key, bool) and 0 <= key < 2**63:
        key = jax.random.key(key)
    try:
        words = np.asarray(jax.random.key_data(key))
    except (TypeError, ValueError, AttributeError):
        words = None
    if words is None or words.ndim != 1:
        raise InputError(f"key must be one JAX random key or a non-negative integer, not {key!r}.")
    return np.random.default_rng(words)
