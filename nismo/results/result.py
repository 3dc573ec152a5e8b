"""The immutable result that every sampler returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from platform import python_version
from typing import Any

import numpy as np

from nismo.core import storage, validate
from nismo.core.arrays import Array, effective_size, normalise, systematic
from nismo.core.candidates import Candidates
from nismo.core.errors import InputError
from nismo.core.storage import Record
from nismo.morph.proposal import MorphProposal
from nismo.results import exports
from nismo.results.history import History, NestedRun
from nismo.results.info import MclmcInfo
from nismo.results.summary import caveats, findings, with_error

__version__ = version("nismo")


@dataclass(frozen=True)
class Check(Record, tag="Check"):
    """One test of a result: its statistic, and on failure the cause and the remedy."""

    passed: bool
    value: float
    message: str

    def __bool__(self) -> bool:
        return self.passed


def versions(**others: str) -> dict[str, str]:
    import scipy

    core = {"python": python_version(), "numpy": np.__version__, "scipy": scipy.__version__}
    return {"nismo": __version__, **core, **others}


@dataclass(frozen=True, eq=False, repr=False)
class NISMOResult(Record, tag="NISMOResult"):
    """An evidence, its weighted posterior, and the record of the run.

    Attributes
    ----------
    logz, logzerr
        The natural log of the evidence, and its standard error. NaN if the sampler gives none.
    information
        The divergence from q0 (for the JAX samplers, the prior) to the posterior, in nats.
    n_likelihood_calls
        Every point at which the likelihood was evaluated, pilots and checks included.
    success, termination_reason
        Whether the run met its stopping rule, and what ended it.
    checks
        Named ``Check`` records; ``reliable`` is true when all passed.
    candidates, log_weights
        Every point that entered the estimate, and its normalised log posterior weight.
    nested, history
        The textbook nested-sampling run, and its course. None for other samplers.
    q0
        The Morph that was used, if q0 was one.
    info
        What is particular to the sampler.
    metadata
        ``sampler``, ``settings``, ``versions``, ``initial_rng_state`` and ``final_rng_state``.
    """

    parameter_names: tuple[str, ...]
    logz: float
    logzerr: float
    information: float
    n_likelihood_calls: int
    success: bool
    termination_reason: str
    checks: Mapping[str, Check]
    candidates: Candidates
    log_weights: Array
    metadata: Mapping[str, Any]
    nested: NestedRun | None = None
    history: History | None = None
    q0: MorphProposal | None = None
    info: Any = field(default_factory=dict)
    equal_draws: Array | None = None  # a sampler's own equal-weight draws, if it makes them

    @property
    def reliable(self) -> bool:
        """Whether every check passed."""
        return all(self.checks.values())

    @property
    def notes(self) -> Mapping[str, Any]:
        """``info`` if that is a dict, as it is but for the JAX samplers."""
        return self.info if isinstance(self.info, Mapping) else {}

    @property
    def all_points(self) -> Array:
        return self.candidates.points

    @property
    def blobs(self) -> Array | None:
        """The likelihood's extra values, aligned with ``all_points``."""
        return self.candidates.blobs

    @cached_property
    def posterior_weights(self) -> Array:
        """The weights of ``all_points``; they sum to one."""
        return storage.freeze(normalise(self.log_weights))

    @property
    def ess(self) -> float:
        """Kish's effective sample size of the weights."""
        return effective_size(self.posterior_weights)

    @cached_property
    def samples(self) -> Array:
        """Equal-weight posterior draws, the same on every access."""
        if self.equal_draws is not None:
            return self.equal_draws
        return storage.freeze(self.resample_equal(rng=0))

    def resample_indices(self, rng: validate.Seed = None, n_samples: int | None = None) -> Array:
        """Shuffled rows of a systematic resample; index ``all_points`` and ``blobs`` with them."""
        n = max(round(self.ess), 1) if n_samples is None else n_samples
        most = validate.MAX_STORED_VALUES // len(self.parameter_names)
        n, generator = validate.integer("n_samples", n, high=most), validate.generator(rng)
        if self.logz == -np.inf:
            raise InputError("The run ended before it found a point with posterior weight.")
        return generator.permutation(systematic(self.posterior_weights, n, generator.random()))

    def resample_equal(self, rng: validate.Seed = None, n_samples: int | None = None) -> Array:
        """Equal-weight draws, ``(n_samples, ndim)``; by default as many as ``ess``."""
        return self.all_points[self.resample_indices(rng, n_samples)]

    def summary(self) -> str:
        """The answer, whether to trust it, and what to do if not."""
        size = self.info.effective_draws.min() if isinstance(self.info, MclmcInfo) else self.ess
        ending = "Finished" if self.success else "Stopped before its target"
        lines = [
            self._headline(),
            f"{ending} ({self.termination_reason}) after {self.n_likelihood_calls:,} likelihood "
            f"calls; effective sample size {size:,.0f}.",
        ]
        lines += findings(self.notes)
        if self.reliable:
            lines.append(f"Reliable: all {len(self.checks)} checks passed.")
        else:
            lines.append("NOT RELIABLE:")
            lines += [f"- {check.message}" for check in self.checks.values() if not check]
        return "\n".join([*lines, *caveats(self.notes)])

    def save(self, path: storage.PathLike) -> None:
        """Write every field to one file, which ``nismo.load`` reads."""
        storage.save(self, path)

    def to_pandas(self, weighted: bool = False) -> Any:
        """A DataFrame of equal-weight draws.

        With ``weighted``, every point that has weight, and the further columns ``weight``,
        ``log_likelihood`` and ``log_prior``.
        """
        return exports.to_pandas(self, weighted)

    def to_arviz(self) -> Any:
        """An ArviZ ``DataTree`` of equal-weight draws, as one chain; ``attrs`` holds log Z."""
        return exports.to_arviz(self)

    def to_getdist(self, **options: Any) -> Any:
        """Weighted GetDist samples. ``options``, such as ``ranges``, go to ``MCSamples``."""
        return exports.to_getdist(self, options)

    def to_anesthetic(self) -> Any:
        """anesthetic's ``NestedSamples``, or its weighted ``Samples`` for an MCMC or SMC run.

        The contours ``logL`` and ``logL_birth`` hold log Psi, and anesthetic's "prior" is q0.
        Its ``logZ`` and posterior are the model's; its ``D_KL``, ``d_G``, ``logL_P`` and
        ``prior()`` refer to Psi and q0.
        """
        return exports.to_anesthetic(self)

    def __repr__(self) -> str:
        return (
            f"NISMOResult({self._headline()}, success={self.success}, reliable={self.reliable}, "
            f"n_likelihood_calls={self.n_likelihood_calls})"
        )

    def _headline(self) -> str:
        if np.isnan(self.logz):
            return "No evidence: this sampler gives draws only; pass them to nismo.evidence"
        return f"log Z = {with_error(self.logz, self.logzerr)}"
