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
CELLS = 10_000  # of equal probability, over which a density is integrated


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
        self._check_structure()
        self._check_densities()
        self.bounds = np.array([self._support(key) for key in self.names], float)
        if priors.constraint_keys or any(_joint(priors[key]) for key in self.names):
            self.log_mass, self.log_mass_err = self._allowed_share()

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

    def _support(self, key: str) -> tuple[float, float]:
        law = self.priors[key]
        if _needs(law):  # its limits move
            return -np.inf, np.inf
        if not _joint(law):
            # SymmetricLogUniform's minimum and maximum are those of the absolute value.
            with np.errstate(all="ignore"):
                x = self._apply(key, "rescale", np.array([0, 1e-6, 1 - 1e-6, 1]), {})
            if x[1:3].min() < law.minimum or x[1:3].max() > law.maximum:
                return x.min(), x.max()
        return law.minimum, law.maximum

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

    def _check_structure(self) -> None:
        """Refuse priors for which bilby's density and its sampling part ways."""
        for key in self.names:
            if _needs(self.priors[key]) and key not in getattr(self.priors, "sorted_keys", ()):
                raise InputError(
                    f"The prior of {key!r} depends on {_needs(self.priors[key])}. Put it with "
                    "them in a ConditionalPriorDict; elsewhere bilby ignores the condition."
                )
            # For a mixture ln_prob ignores the weights, and for a sky map it is per solid angle.
            if (dist := _joint(self.priors[key])) and getattr(dist, "nmodes", None) != 1:
                raise InputError(
                    f"The prior of {key!r} is joint, and not a single Gaussian, so bilby's ln_prob "
                    "may not be its density. Write that prior as a nismo.CallableModel."
                )

    def _check_densities(self) -> None:
        """A nested sampler uses only ``rescale``, so a wrong density may never have shown."""
        u = np.random.default_rng(0).random((1000, len(self.names)))
        sample = self._columns(self.transform(u))
        for key in self.names:
            if not np.isfinite(sample[key]).all() or np.isnan(self._log_term(key, sample)).any():
                raise InputError(
                    f"The prior of {key!r} is improper, or its rescale or ln_prob gives NaN."
                )
            if np.unique(sample[key], return_counts=True)[1].max() > 3:
                raise InputError(
                    f"The prior of {key!r} is discrete or has a spike, so it has no density. "
                    "Find the evidence with each such value fixed, and combine them."
                )
            if not _joint(self.priors[key]) and abs((mass := self._mass(key, sample)) - 1) > 0.01:
                raise InputError(
                    f"The density of {key!r} integrates to {mass:.3g} over the values that its "
                    "rescale gives. Normalise its prob and ln_prob, or log Z will be off."
                )

    def _mass(self, key: str, sample: dict[str, Array]) -> float:
        """A density's integral, given the first of ``sample`` for the keys that it depends on."""
        u = np.linspace(0, 1, 2 * CELLS + 1)[2:-2]  # the end cells may be infinite
        given = {name: np.full(len(u), column[0]) for name, column in sample.items()}
        x = self._apply(key, "rescale", u, given)
        with np.errstate(all="ignore"):
            density = np.exp(self._apply(key, "ln_prob", x, given))
            cells = np.sort(CELLS * density[1::2] * np.abs(np.diff(x[::2])))
        return float(cells[20:-20].mean())  # a cell may span a pole, or a gap in the support

    def _count_allowed(self, rows: Array) -> float:
        rows = rows[((rows >= self.bounds[:, 0]) & (rows <= self.bounds[:, 1])).all(axis=1)]
        constrained = len(rows) and self.priors.constraint_keys
        return self._allowed(self._columns(rows)).sum() if constrained else len(rows)

    def _allowed_share(self) -> tuple[float, float]:
        """The log of the share of the transform's draws that the prior allows, and its error."""
        qmc = require("scipy.stats", "bilby").qmc
        engines = [qmc.Sobol(len(self.names), seed=seed) for seed in range(REPLICATES)]
        hits, n, size = np.zeros(REPLICATES), 0, 2**11
        while n * REPLICATES < MASS_POINTS:
            hits += [self._count_allowed(self.transform(e.random(size))) for e in engines]
            n, size = n + size, min(n + size, 2**15)
            # Replicates that happen to agree still leave a doubt of one hit in the total.
            error = np.sqrt(REPLICATES * hits.var(ddof=1) + 1) / max(hits.sum(), 1)
            if error < MASS_ERROR:
                break
        if hits.sum() < 100:
            raise InputError(
                f"Only {hits.sum():.0f} of {n * REPLICATES:,} prior draws meet the constraints. "
                "Narrow the priors to the region that they allow."
            )
        return float(np.log(hits.mean() / n)), float(error)


def own_copy(priors: Any) -> Any:
    """A ``PriorDict`` that can be changed freely."""
    prior_dict = require("bilby", "bilby").core.prior.PriorDict
    if not isinstance(priors, dict):
        raise InputError(f"priors must be a bilby PriorDict, not {type(priors).__name__}.")
    return deepcopy(priors) if isinstance(priors, prior_dict) else prior_dict(deepcopy(priors))


def _joint(prior: Any) -> Any:
    """The distribution that a ``JointPrior`` shares with others, or None."""
    dist = getattr(prior, "dist", None)
    return dist if hasattr(dist, "names") else None


def _needs(prior: Any) -> list[str]:
    return getattr(prior, "required_variables", [])
