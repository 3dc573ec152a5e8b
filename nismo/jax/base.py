"""What the JAX samplers share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import jax
import numpy as np

from nismo.core import validate
from nismo.core.errors import InputError
from nismo.jax.problem import VERSIONS, Problem
from nismo.model.factors import by_lines
from nismo.model.prior_mass import by_transform
from nismo.results import checks
from nismo.results.result import Check, NISMOResult


class Sampler(ABC):
    """A posterior sampler for a ``PosteriorTarget``."""

    @abstractmethod
    def run(self, key: Any, target: Any) -> NISMOResult:
        """Sample ``target``, which may be any object with a ``PosteriorTarget``'s attributes.

        ``key`` is a JAX random key, or an integer seed for one.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class BlackjaxSampler(Sampler):
    """A sampler whose fields are its settings, and which works in float64."""

    def run(self, key: Any, target: Any) -> NISMOResult:
        with jax.enable_x64(True):
            problem = Problem(key, target)
            result, found = self._sample(problem)
        # Walks would leak out of a prior whose log_prob lacks the edges that its draws have.
        has_evidence = result.success and np.isfinite(result.logz)
        if has_evidence:
            model, points = problem.model, result.resample_equal(0, 16)
            if mass := by_transform(model, 0.01) or by_lines(model, points):
                found = {**found, "prior_mass": checks.unit_prior(mass)}
        return checks.attach(result, found)

    @abstractmethod
    def _sample(self, problem: Problem) -> tuple[NISMOResult, Mapping[str, Check]]: ...

    def _result(self, problem: Problem, **content: Any) -> NISMOResult:
        metadata = {
            "sampler": type(self).__name__,
            "settings": {f.name: getattr(self, f.name) for f in fields(self)},
            "versions": VERSIONS,
            "initial_rng_state": problem.initial_rng_state,
            "final_rng_state": problem.rng.bit_generator.state,
        }
        return NISMOResult(
            parameter_names=problem.model.parameter_names,
            n_likelihood_calls=problem.n_calls,
            checks={},
            metadata=metadata,
            **content,
        )

    def _equal_result(self, problem: Problem, draws: Any, **content: Any) -> NISMOResult:
        """The result of a sampler whose candidates are its equal-weight draws."""
        log_weights = np.full(len(draws), -np.log(len(draws)))
        return self._result(
            problem, candidates=draws, log_weights=log_weights, equal_draws=draws.points, **content
        )

    def _integers(self, **least: int) -> None:
        """Check the named settings, each against its least value."""
        for name, low in least.items():
            self.__dict__[name] = validate.integer(name, getattr(self, name), low)


def check_size(name: str, rows: int, dim: int) -> None:
    if rows > (most := validate.max_candidates(dim)):
        raise InputError(f"{name} is {rows:,}, past the limit of {most:,} in {dim} dimensions.")
