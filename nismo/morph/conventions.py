"""The exact values that a hierarchical model's neck has, if it was written as people write them.

Down a neck the groups close in on their population's mean, so a mean that is a hundredth of a
deviation off loses them. No sample is that precise. But the mean is nearly always zero, another
parameter, or a sum of them; and the variance is a scale parameter or its square. Where the draws
allow those values they are taken, and where they are wrong a fit to values moves them.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from nismo.core.arrays import Array
from nismo.morph.triangular import CONSTANT, GATE, MEAN, Term, line

POWERS = np.array([-2, -1, 1, 2])  # of a precision, variance or deviation that give a variance
Coefficient = tuple[int, Term]
Equation = tuple[dict[Coefficient, float], float]  # a sum of coefficients, and its value


@dataclass(frozen=True, eq=False)
class Conventions:
    """Each axis's zero and unit in the map's coordinates; NaN where it has none."""

    zero: Array
    unit: Array
    # One group says little of its population, so each learns from those before it.
    powers: dict[int, list[float]] = field(default_factory=dict)  # as fitted, by scale axis
    necks: Counter[int] = field(default_factory=Counter)  # the groups of each scale axis
    means: dict[int, float] = field(default_factory=dict)  # the last group's, by parent

    def has_neck(self, hubs: Array) -> bool:
        """Whether one of these axes has already proved to be the scale of a population."""
        return any(self.necks[j] >= 2 for j in hubs.tolist())

    def equations(self, axis: int, fitted: Mapping[Coefficient, float]) -> Iterator[Equation]:
        """What may hold for an axis with a gate, the likeliest first."""
        for j, slope in _slopes(GATE, axis, fitted).items():
            self.powers.setdefault(j, []).append(slope * self.unit[j])
            power = POWERS[np.abs(POWERS - np.median(self.powers[j])).argmin()]
            yield {(GATE, line(j)): 1.0}, power / self.unit[j]
        parents = _slopes(MEAN, axis, fitted)
        for j in sorted(parents, key=lambda j: abs(parents[j])):
            ratio = self.unit[axis] / self.unit[j]
            for whole in (
                *([self.means[j]] if j in self.means else []),
                np.round(parents[j] / ratio),
            ):
                yield {(MEAN, line(j)): 1.0}, whole * ratio
        offset = {(MEAN, CONSTANT): 1.0} | {(MEAN, line(j)): self.zero[j] for j in parents}
        yield offset, self.zero[axis]

    def learn(self, axis: int, fitted: Mapping[Coefficient, float]) -> None:
        self.necks.update(_slopes(GATE, axis, fitted).keys())
        slopes = _slopes(MEAN, axis, fitted).items()
        wholes = {j: np.round(slope * self.unit[j] / self.unit[axis]) for j, slope in slopes}
        self.means.clear()
        self.means.update({j: whole for j, whole in wholes.items() if abs(whole) > 0})


def _slopes(part: int, axis: int, fitted: Mapping[Coefficient, float]) -> dict[int, float]:
    return {j: fitted[part, line(j)] for j in range(axis) if (part, line(j)) in fitted}
