"""A bilby ``PriorDict`` as a normalised density and a transform, both on batches.

bilby's ``ln_prob`` divides by a rounded, randomly estimated share of the prior that meets the
constraints, and its ``rescale`` ignores them. Here the share is estimated once, repeatably, and
with a known error.
"""

from copy import deepcopy
from typing import Any

import numpy as np

from nismo.arrays import Array, open_unit
from nismo.errors import InputError
from nismo.extras import require

MASS_ERROR = 3e-4  # the target for the error of the log of the constraints' share
MASS_POINTS = 2**22  # the most prior draws spent on it
REPLICATES = 8


class Prior:
    """The sampled keys' prior. It holds its own copy, since bilby's priors keep state."""

    def __init__(self, priors: Any) -> None:
        self.priors = priors
        self.names: list[str] = priors.non_fixed_keys
        self.fixed = {key: priors[key].peak for key in priors.fixed_keys}
        if not self.names:
            raise InputError("Every prior is fixed, so there is nothing to integrate.")
        self.order = [k for k in getattr(priors, "sorted_keys", self.names) if k in self.names]
        self.log_mass, self.log_mass_err = 0.0, 0.0
        self._check()
        if priors.constraint_keys or any(_joint(priors[key]) for key in self.names):
            self.log_mass, self.log_mass_err = self._allowed_share()

    @property
    def bounds(self) -> list[tuple[float, float]]:
        """A conditional prior's limits move, so it is left open."""
        laws = [self.priors[key] for key in self.names]
        return [(-np.inf, np.inf) if _needs(p) else (p.minimum, p.maximum) for p in laws]

    @property
    def periodic(self) -> list[str]:
        return [
            key
            for key, ends in zip(self.names, self.bounds, strict=True)
            if self.priors[key].boundary == "periodic" and np.isfinite(ends).all()
        ]

    def transform(self, u: Array) -> Array:
        """Draws from the prior before its constraints."""
        cube, sample = self._columns(open_unit(u)), dict[str, Array]()
        for key in self.order:
            if (dist := _joint(self.priors[key])) is None:
                sample[key] = self._apply(key, "rescale", cube[key], sample)
            elif key not in sample:
                block = np.column_stack([cube[name] for name in dist.names])
                sample.update(
                    zip(dist.names, dist.rescale(block).reshape(block.shape).T, strict=True)
                )
        return np.column_stack([sample[key] for key in self.names]).reshape(u.shape)

    def log_prob(self, theta: Array) -> Array:
        rows = np.atleast_2d(theta)
        total = np.full(len(rows), -self.log_mass)
        for term in [*self.order, None]:
            # Conditions and conversions may fail outside the support, so they never see it.
            if (inside := total > -np.inf).any():
                with np.errstate(divide="ignore"):
                    total[inside] += self._log_term(term, self._columns(rows[inside]))
        return total.reshape(theta.shape[:-1])

    def _columns(self, rows: Array) -> dict[str, Array]:
        return dict(zip(self.names, np.atleast_2d(rows).T.copy(), strict=True))

    def _log_term(self, key: str | None, sample: dict[str, Array]) -> Array | float:
        """One key's log density, or with no key the constraints'."""
        if key is None:
            return np.log(self._allowed(sample)) if self.priors.constraint_keys else 0.0
        if (dist := _joint(self.priors[key])) is None:
            values = self._apply(key, "ln_prob", sample[key], sample)
            return np.where(values == np.inf, -np.inf, values)  # a pole holds no mass
        if key != dist.names[0]:
            return 0.0
        return dist.ln_prob(np.column_stack([sample[name] for name in dist.names]))

    def _allowed(self, sample: dict[str, Array]) -> Array:
        fixed = {key: np.full(len(sample[self.names[0]]), v) for key, v in self.fixed.items()}
        converted = self.priors.conversion_function({**sample, **fixed})
        if unmet := [key for key in self.priors.constraint_keys if key not in converted]:
            raise InputError(
                f"The priors constrain {unmet}, which their conversion_function does not give. "
                "Priors read from a result file have lost it: pass the original ones. If the "
                "constraints are not meant to apply, remove them."
            )
        met = [self.priors[key].prob(converted[key]) for key in self.priors.constraint_keys]
        return np.prod(np.broadcast_arrays(*met), axis=0, dtype=float)

    def _apply(self, key: str, method: str, values: Array, sample: dict[str, Array]) -> Array:
        function, known = getattr(self.priors[key], method), {**self.fixed, **sample}
        given = {name: known[name] for name in _needs(self.priors[key])}
        try:
            return np.broadcast_to(np.asarray(function(values, **given), float), values.shape)
        except (TypeError, ValueError):  # written for one point at a time
            rows = np.broadcast(values, *given.values(), 0)
            found = [function(x, **dict(zip(given, rest, strict=False))) for x, *rest in rows]
            return np.array(found, float).reshape(values.shape)

    def _check(self) -> None:
        """Refuse priors that have no density, or whose density is not what bilby samples."""
        for key in self.names:
            if getattr(_joint(self.priors[key]), "nmodes", 1) > 1:
                raise InputError(
                    f"The prior of {key!r} is a joint mixture, for which bilby's ln_prob ignores "
                    "the modes' weights. Write that prior as a nismo.CallableModel."
                )
        sample = self._columns(
            self.transform(np.random.default_rng(0).random((1000, len(self.names))))
        )
        for key in self.names:
            if np.unique(sample[key], return_counts=True)[1].max() > 3:
                raise InputError(
                    f"The prior of {key!r} is discrete or has a spike, so it has no density. "
                    "Find the evidence with each such value fixed, and combine them."
                )
            if np.isnan(self._log_term(key, sample)).any():
                raise InputError(f"The prior of {key!r} gives NaN from rescale or ln_prob.")

    def _allowed_share(self) -> tuple[float, float]:
        """The log of the share of the transform's draws that the prior allows, and its error."""
        qmc = require("scipy.stats", "bilby").qmc
        engines = [qmc.Sobol(len(self.names), seed=seed) for seed in range(REPLICATES)]
        hits, n, size = np.zeros(REPLICATES), 0, 2**11
        while n * REPLICATES < MASS_POINTS:
            hits += [
                np.sum(self.log_prob(self.transform(e.random(size))) > -np.inf) for e in engines
            ]
            n, size = n + size, min(n + size, 2**15)
            error = np.sqrt(hits.var(ddof=1) / REPLICATES + 1 / REPLICATES**2) / max(
                hits.mean(), 1e-9
            )
            if error < MASS_ERROR:
                break
        if hits.sum() < 100:
            raise InputError(
                f"Only {hits.sum():.0f} of {n * REPLICATES:,} prior draws meet the constraints. "
                "Narrow the priors to the region that they allow."
            )
        return float(np.log(hits.mean() / n)), float(error)


def own_copy(priors: Any) -> Any:
    """A ``PriorDict`` that can be changed freely, with numbers as fixed priors."""
    prior_dict = require("bilby", "bilby").core.prior.PriorDict
    if not isinstance(priors, dict):
        raise InputError(f"priors must be a bilby PriorDict, not {type(priors).__name__}.")
    copy = deepcopy(priors) if isinstance(priors, prior_dict) else prior_dict(deepcopy(priors))
    copy.convert_floats_to_delta_functions()
    return copy


def _joint(prior: Any) -> Any:
    """The distribution that a ``JointPrior`` shares with others, or None."""
    dist = getattr(prior, "dist", None)
    return dist if hasattr(dist, "names") else None


def _needs(prior: Any) -> list[str]:
    return getattr(prior, "required_variables", [])
