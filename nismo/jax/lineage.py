"""The error of an SMC evidence, from the particles' ancestry."""

import numpy as np
from scipy import special

from nismo.core.arrays import Array, effective_size
from nismo.results import checks
from nismo.results.result import Check

FEWEST_ANCESTORS = 5


class Lineage:
    """To first order, the error of log Z is the sum of ``weight - 1/n`` over every particle at
    every temperature. Relatives are correlated when the moves mix slowly or cannot cross between
    modes, but families with different first ancestors are nearly independent. So the terms are
    summed within each family before they are squared.
    """

    def __init__(self, n: int, initial_variance: float) -> None:
        self.ancestor, self.influence = np.arange(n), np.zeros(n)
        self.initial_variance, self.independent_variance = initial_variance, 0.0

    @property
    def families(self) -> float:
        """The effective number of first ancestors that have descendants."""
        return effective_size(np.bincount(self.ancestor).astype(float))

    def record(self, weights: Array, parents: Array) -> None:
        """Note one temperature's normalised weights, and the resampling that followed."""
        n = len(weights)
        excess = weights - 1 / n
        # The terms are centred on their own mean, which hides one family's worth of variance.
        hidden = min(1 / self.families, 0.5)
        self.influence += np.bincount(self.ancestor, excess, n) / np.sqrt(1 - hidden)
        self.independent_variance += float(excess @ excess)
        self.ancestor = self.ancestor[parents]

    def error(self) -> float:
        squares = self.influence**2
        variance = max(squares.sum(), self.independent_variance)
        # Student's t widens an estimate from few families, so that two sigma covers 95.4%.
        freedom = 3 * effective_size(squares) if squares.max() > 1e-100 else np.inf
        widen = special.stdtrit(freedom, special.ndtr(2)) / 2
        return float(np.sqrt(widen**2 * variance + self.initial_variance))

    def check(self) -> Check:
        finding = f"The particles descend from an effective {self.families:.1f} prior draws."
        remedy = "That is too few for an error bar: raise num_particles."
        return checks.verdict(self.families >= FEWEST_ANCESTORS, self.families, finding, remedy)
