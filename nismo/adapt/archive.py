"""The whole state of the adaptive loop: what it has evaluated, and what it has made of that."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from nismo.adapt.forecast import Forecast
from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.core.storage import Record
from nismo.morph.density import Density
from nismo.morph.symmetry import Symmetry
from nismo.morph.training import Sample


@dataclass(frozen=True, eq=False)
class Batch(Record, tag="Batch"):
    """Evaluated points, and how they were chosen.

    They are draws from ``density``; or posterior draws, each of which stands for the share
    ``mass`` of the posterior; or, with neither, only places where the posterior's value is known.
    """

    source: str
    points: Candidates
    density: Density | None = None
    mass: Array | None = None


@dataclass(frozen=True, eq=False)
class Population(Record, tag="Population"):
    """How far tempering has come."""

    reference: Density | None  # None stands for the prior
    particles: Candidates | None = None
    beta: float = 0.0
    logz: float = 0.0
    finished: bool = False
    sparse: bool = False  # whether a limit left too few particles to trust
    n_prior_draws: int = 0  # that it started from


@dataclass(frozen=True, eq=False)
class Round(Record, tag="Round"):
    """The q0 that a round ended with, and how it would do in the last stage."""

    q0: Density
    forecast: Forecast
    n_batches: int  # in the archive by then
    limit: float  # on calls, if that cut the round short; zero if time did, and otherwise infinite


@dataclass(frozen=True, eq=False)
class Archive(Record, tag="Archive"):
    """The checkpoint holds one of these for the last round that was finished."""

    draws: Sample | None = None  # of the posterior: the user's, or those that tempering gave
    footprint: Density | None = None  # the first fit to them, which shows where they go
    n_fitted: float = 0.0  # effective draws behind the latest fit to positions
    first_round: int = 0  # that had these draws
    population: Population | None = None
    batches: tuple[Batch, ...] = ()
    rounds: tuple[Round, ...] = ()
    spent: Mapping[str, int] = field(default_factory=dict)  # calls, by scout
    n_calls: int = 0
    n_points: int = 0  # in the checkpoint by then
    n_undefined: int = 0  # NaNs that counted as zero
    symmetry: Symmetry | None = None  # None until it has been looked for at posterior draws

    def plus(self, batches: Iterable[Batch]) -> "Archive":
        return replace(self, batches=(*self.batches, *batches))

    def made_by(self, *sources: str) -> list[Batch]:
        return [batch for batch in self.batches if batch.source in sources]

    @property
    def best(self) -> Candidates:
        """The highest point."""
        tops = [b.points[[b.points.height.argmax()]] for b in self.batches if len(b.points)]
        return max(tops, key=lambda top: top.height[0])

    @property
    def recent(self) -> tuple[Batch, ...]:
        """The batches of the round in progress."""
        return self.batches[self.rounds[-1].n_batches if self.rounds else 0 :]
