"""What the pilots say of the last stage's error, for any number of draws."""

from dataclasses import dataclass

import numpy as np

from nismo.core.arrays import Array
from nismo.core.storage import Record

TAIL = 12.0  # a Psi / Z above this is met too seldom for a run's own scatter to show it
RARELY_MET = 0.2  # expected visits below which a region acts as a bias, and not as variance
BIAS_WEIGHT = 2.0  # so that such a bias is at most half of the error bar
LARGEST_RATIO = 1e4  # that counts when one q0 is compared with another


@dataclass(frozen=True, eq=False)
class Forecast(Record, tag="Forecast"):
    """The spread of Psi / Z under a q0: the variance of its bulk, and its tail point by point."""

    logz: float
    logzerr: float
    divergence: float  # Kullback-Leibler's, which is far less noisy than the variance
    bulk_variance: float
    tail_mass: Array  # the share of the posterior that each point stands for
    tail_ratio: Array  # its Psi / Z, in descending order
    unreached: float = 0.0  # a further share, down necks that q0 cannot follow
    lacking: float = 0.0  # nats that the latest fit would lose without the scouts' densities

    @property
    def variance(self) -> float:
        return self.bulk_variance + float(self.tail_mass @ self.tail_ratio.clip(0, LARGEST_RATIO))

    def tail_errors(self, n: float) -> tuple[float, float]:
        """For ``n`` draws: the scatter that the tail adds, and the allowance for what they miss."""
        missed = n * np.cumsum(self.tail_mass / self.tail_ratio) < RARELY_MET
        scatter = np.sqrt(self.tail_mass[~missed] @ self.tail_ratio[~missed] / n)
        return float(scatter), BIAS_WEIGHT * (float(self.tail_mass[missed].sum()) + self.unreached)

    def draws_for(self, error: float) -> float:
        """The fewest independent draws that reach an error, or come near the least possible."""
        error = max(error, 1.2 * BIAS_WEIGHT * self.unreached)
        sizes = max(self.bulk_variance / error**2, 1 / error) * 1.05 ** np.arange(400)
        for n in sizes:
            scatter, bias = self.tail_errors(n)
            # Stratified draws add the last term: they cannot resolve less than one draw.
            if self.bulk_variance / n + scatter**2 + bias**2 + n**-2 <= error**2 * (1 + 1e-9):
                return float(n)
        return float(sizes[-1])
