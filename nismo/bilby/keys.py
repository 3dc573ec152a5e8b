"""One sampled key of a bilby ``PriorDict``, evaluated on batches and checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nismo.core.arrays import Array
from nismo.core.errors import InputError

CELLS = 10_000  # of equal probability, over which a density is integrated
Sample = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Key:
    """A name, its bilby prior, and the fixed values that a condition may refer to."""

    name: str
    law: Any
    fixed: Mapping[str, float]

    @property
    def needs(self) -> list[str]:
        """The keys that a conditional prior depends on."""
        return getattr(self.law, "required_variables", [])

    @property
    def joint(self) -> Any:
        """The distribution that a ``JointPrior`` shares with others, or None."""
        dist = getattr(self.law, "dist", None)
        return dist if hasattr(dist, "names") else None

    def draw(self, cube: Sample, earlier: Sample) -> Sample:
        """Its values at points of the unit cube, with those of the keys that it is joint with."""
        if (dist := self.joint) is None:
            return {self.name: self._apply("rescale", cube[self.name], earlier)}
        block = np.column_stack([cube[name] for name in dist.names])
        return dict(zip(dist.names, dist.rescale(block).reshape(block.shape).T, strict=True))

    def log_prob(self, sample: Sample) -> Array | float:
        """Its term of the log prior; a joint density belongs to the first of its keys."""
        if (dist := self.joint) is None:
            values = self._apply("ln_prob", sample[self.name], sample)
            return np.where(values == np.inf, -np.inf, values)  # a pole holds no mass
        if self.name != dist.names[0]:
            return 0.0
        return dist.ln_prob(np.column_stack([sample[name] for name in dist.names]))

    def support(self) -> tuple[float, float]:
        if self.needs:  # its limits move
            return -np.inf, np.inf
        if self.joint is None:
            # SymmetricLogUniform's minimum and maximum are those of the absolute value.
            x = self._apply("rescale", np.array([0, 1e-6, 1 - 1e-6, 1]), {})
            if x[1:3].min() < self.law.minimum or x[1:3].max() > self.law.maximum:
                return x.min(), x.max()
        return self.law.minimum, self.law.maximum

    def check(self, sample: Sample) -> None:
        """Test it on prior draws. Nested samplers use only ``rescale``, so hide a wrong density."""
        # For a mixture ln_prob ignores the weights, and for a sky map it is per solid angle.
        if self.joint is not None and getattr(self.joint, "nmodes", None) != 1:
            raise InputError(
                f"The prior of {self.name!r} is joint, and not a single Gaussian, so bilby's "
                "ln_prob may not be its density. Write that prior as a nismo.CallableModel."
            )
        if not np.isfinite(sample[self.name]).all() or np.isnan(self.log_prob(sample)).any():
            raise InputError(
                f"The prior of {self.name!r} is improper, or its rescale or ln_prob gives NaN."
            )
        if np.unique(sample[self.name], return_counts=True)[1].max() > 3:
            raise InputError(
                f"The prior of {self.name!r} is discrete or has a spike, so it has no density. "
                "Find the evidence with each such value fixed, and combine them."
            )
        if self.joint is None and abs((mass := self._mass(sample)) - 1) > 0.01:
            raise InputError(
                f"The density of {self.name!r} integrates to {mass:.3g} over the values that its "
                "rescale gives. Normalise its prob and ln_prob, or log Z will be off."
            )

    def _mass(self, sample: Sample) -> float:
        """The density's integral, given the first of ``sample`` for the keys that it needs."""
        u = np.linspace(0, 1, 2 * CELLS + 1)[2:-2]  # the end cells may be infinite
        given = {name: np.full(len(u), column[0]) for name, column in sample.items()}
        x = self._apply("rescale", u, given)
        with np.errstate(all="ignore"):
            density = np.exp(self._apply("ln_prob", x, given))
            cells = np.sort(CELLS * density[1::2] * np.abs(np.diff(x[::2])))
        return float(cells[20:-20].mean())  # a cell may span a pole, or a gap in the support

    def _apply(self, method: str, values: Array, sample: Sample) -> Array:
        function, known = getattr(self.law, method), {**self.fixed, **sample}
        given: dict[str, Any] = {name: known[name] for name in self.needs}
        with np.errstate(all="ignore"):
            try:
                return np.broadcast_to(np.asarray(function(values, **given), float), values.shape)
            except (TypeError, ValueError):  # written for one point at a time
                rows = np.broadcast(values, *given.values(), 0)
                found = [function(x, **dict(zip(given, rest, strict=False))) for x, *rest in rows]
                return np.array(found, float).reshape(values.shape)
