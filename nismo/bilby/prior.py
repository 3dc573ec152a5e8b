"""A bilby ``PriorDict`` as a normalised density and a transform, both on batches.

bilby's ``ln_prob`` divides by a rounded, randomly estimated share of the prior that meets the
constraints, and its ``rescale`` ignores them. Here the share is estimated once, repeatably, and
with a known error.
"""

from copy import deepcopy
from typing import Any

import numpy as np

from nismo.bilby.keys import Key, Sample
from nismo.core.arrays import Array, open_unit
from nismo.core.errors import InputError
from nismo.core.extras import require
from nismo.model.prior_mass import allowed_share

MASS_ERROR = 3e-4  # the target for the error of the log of the constraints' share
MOST_MASS_ERROR = 0.1


class Prior:
    """The prior of the sampled keys, normalised over what the constraints allow."""

    def __init__(self, priors: Any) -> None:
        self.priors = priors
        self.names: list[str] = priors.non_fixed_keys
        self.fixed = {name: priors[name].peak for name in priors.fixed_keys}
        if not self.names:
            raise InputError("Every prior is fixed, so there is nothing to integrate.")
        keys = [Key(name, priors[name], self.fixed) for name in self.names]
        self.keys = _in_order(keys, getattr(priors, "sorted_keys", []))
        u = np.random.default_rng(0).random((1000, len(keys)))
        sample = self._columns(self.transform(u))
        for key in self.keys:
            key.check(sample)
        self.bounds = np.array([key.support() for key in keys], float)
        self.periodic = [
            key.name
            for key, ends in zip(keys, self.bounds, strict=True)
            if key.law.boundary == "periodic" and np.isfinite(ends).all()
        ]
        # A joint prior's bounds cut it as a constraint does.
        cut = priors.constraint_keys or any(key.joint is not None for key in keys)
        share = allowed_share(self._allows, len(keys), MASS_ERROR) if cut else (0.0, 0.0)
        self.log_mass, self.log_mass_err = share
        if self.log_mass_err > MOST_MASS_ERROR:
            raise InputError(
                f"Only a share of {np.exp(self.log_mass):.0e} of the prior draws meet the "
                "constraints. Narrow the priors to the region that they allow."
            )

    def transform(self, u: Array) -> Array:
        """Draws from the prior before its constraints."""
        cube, sample = self._columns(open_unit(u)), dict[str, Array]()
        for key in self.keys:
            if key.name not in sample:
                sample.update(key.draw(cube, sample))
        # bilby's joint priors use numpy.linalg.eig, whose output recent NumPy leaves complex.
        x = np.real_if_close(np.column_stack([sample[name] for name in self.names]))
        return x.reshape(u.shape)

    def log_prob(self, theta: Array) -> Array:
        rows = np.atleast_2d(theta)
        total = np.full(len(rows), -self.log_mass)
        for term in [*(key.log_prob for key in self.keys), self._log_constraints]:
            # Conditions and conversions may fail outside the support, so they never see it.
            if (inside := total > -np.inf).any():
                total[inside] += term(self._columns(rows[inside]))
        return total.reshape(theta.shape[:-1])

    def _columns(self, rows: Array) -> dict[str, Array]:
        return dict(zip(self.names, np.atleast_2d(rows).T.copy(), strict=True))

    def _log_constraints(self, sample: Sample) -> Array:
        """Zero where every constraint is met, and -inf elsewhere."""
        met = np.ones(len(sample[self.names[0]]), bool)
        if len(met) and (names := self.priors.constraint_keys):
            fixed = {name: np.full(len(met), value) for name, value in self.fixed.items()}
            converted = self.priors.conversion_function({**sample, **fixed})
            if missing := [name for name in names if name not in converted]:
                raise InputError(
                    f"The priors constrain {missing}, which their conversion_function does not "
                    "give. Priors read from a result file have lost it: pass the original ones. "
                    "If the constraints are not meant to apply, remove them."
                )
            for name in names:
                met &= np.asarray(self.priors[name].prob(converted[name]), bool)
        return np.where(met, 0.0, -np.inf)

    def _allows(self, u: Array) -> Array:
        rows = self.transform(u)
        inside: Any = ((rows >= self.bounds[:, 0]) & (rows <= self.bounds[:, 1])).all(axis=1)
        inside[inside] = self._log_constraints(self._columns(rows[inside])) == 0
        return inside


def own_copy(priors: Any) -> Any:
    """A ``PriorDict`` that can be changed freely; bilby's priors keep state."""
    prior_dict = require("bilby", "bilby").core.prior.PriorDict
    if not isinstance(priors, dict):
        raise InputError(f"priors must be a bilby PriorDict, not {type(priors).__name__}.")
    return deepcopy(priors) if isinstance(priors, prior_dict) else prior_dict(deepcopy(priors))


def _in_order(keys: list[Key], resolved: list[str]) -> list[Key]:
    """Each key after those that it depends on, as a ``ConditionalPriorDict`` has sorted them."""
    for key in keys:
        if key.needs and key.name not in resolved:
            raise InputError(
                f"The prior of {key.name!r} depends on {key.needs}. Put it with them in a "
                "ConditionalPriorDict; elsewhere bilby ignores the condition."
            )
    return sorted(keys, key=lambda key: resolved.index(key.name)) if resolved else keys
