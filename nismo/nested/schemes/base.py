"""What the loop needs of a replacement scheme."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nismo.core.candidates import Candidates
from nismo.morph import interface
from nismo.morph.interface import Proposal
from nismo.parallel.tasks import Evaluate, Task


class Scheme(ABC):
    """Plans batches of candidates for one run, and learns from those that come back."""

    independent: ClassVar[bool]  # whether candidates are unconstrained draws from q0
    replicates: ClassVar[int] = 0  # stratified sequences that the draws belong to in turn

    def __init__(self, q0: Proposal, rng: np.random.Generator) -> None:
        self.q0, self.rng = q0, rng

    def draw(self, size: int) -> Task:
        """Unconstrained draws from q0."""
        points = interface.sample(self.q0, size, self.rng)
        return Evaluate(points, interface.log_prob(self.q0, points, own_draws=True))

    @abstractmethod
    def batch_size(self, n_live: int, n_planned: int) -> int:
        """The default size of the next batch; it must not depend on timing or on the workers."""

    def plan(self, size: int, live: Candidates, threshold: float, log_x: float) -> Task:
        """A batch of replacements. ``live`` holds the points at and above the threshold."""
        return self.draw(size)

    def learn(self, task: Task, batch: Candidates) -> dict[str, float]:
        """Adapt to a finished batch, and return its entries for the history."""
        return {}


@dataclass(frozen=True)
class SchemeSettings(ABC):
    """A scheme's frozen settings."""

    name: ClassVar[str]
    citations: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def start(self, q0: Proposal, n_live: int, rng: np.random.Generator) -> Scheme: ...
