"""Nested importance sampling from a fixed q0, and the result that it makes."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any

import numpy as np

from nismo.core import storage, validate
from nismo.core.candidates import Candidates
from nismo.core.errors import InputError
from nismo.core.progress import Progress, Reporter
from nismo.model.callable import CallableModel
from nismo.morph.interface import Proposal
from nismo.morph.proposal import MorphProposal
from nismo.nested import schemes
from nismo.nested.loop import Limits, Loop
from nismo.nested.queue import Queue
from nismo.nested.schemes.base import SchemeSettings
from nismo.nested.stopping import Step, StoppingPolicy
from nismo.parallel.pool import Pool, check_workers
from nismo.results import quadrature
from nismo.results.history import History
from nismo.results.result import NISMOResult, versions

CITATIONS = (
    "Skilling (2006), Bayesian Anal. 1, 833: nested sampling",
    "Chopin & Robert (2010), Biometrika 97, 741: nested importance sampling",
    "Walter (2017), Stat. Comput. 27, 219: unbiased shrinkage",
    "Fowlie, Handley & Su (2021), MNRAS 503, 1199: plateaus",
)
MORPH_CITATION = "Zahraoui et al. (2026), Phys. Rev. D 113, 083014: the Morph approximation"


@dataclass(frozen=True, eq=False)
class Sampler:
    """The settings of `NISMOSampler`, and its loop on a pool that is already open."""

    model: CallableModel
    importance_morph: Proposal
    _: KW_ONLY
    n_live: int = 200
    rng: validate.Seed = None
    proposal_scheme: str | SchemeSettings = "fixed_morph"
    n_workers: int = 1
    queue_size: int | None = None
    executor: Executor | None = None
    checkpoint: storage.PathLike | None = None

    def __post_init__(self) -> None:
        _check_pair(self.model, self.importance_morph)
        most = min(validate.MAX_LIVE, validate.max_candidates(self.model.ndim) // 10)
        self.__dict__["n_live"] = validate.integer("n_live", self.n_live, 2, most)
        self.__dict__["n_workers"] = check_workers(self.n_workers, self.executor)
        if self.queue_size is not None:
            self.__dict__["queue_size"] = validate.integer("queue_size", self.queue_size, 1, most)
        validate.generator(self.rng)
        schemes.resolve(self.proposal_scheme)

    @property
    def citations(self) -> tuple[str, ...]:
        """The papers behind the methods that this sampler uses."""
        morph = (MORPH_CITATION,) * isinstance(self.importance_morph, MorphProposal)
        return CITATIONS + morph + schemes.resolve(self.proposal_scheme).citations

    def run_in(
        self,
        pool: Pool,
        rng: np.random.Generator,
        policy: StoppingPolicy,
        report: Reporter,
        limits: Limits = Limits(),  # noqa: B008, RUF100
    ) -> NISMOResult:
        """Run the loop, with no checks."""
        q0, first_state = self.importance_morph, rng.bit_generator.state

        def update() -> Progress:
            now = queue.integral()
            return Progress("sampling", loop.n_iterations, pool.total_calls, now.logz, now.logzerr)

        scheme = schemes.resolve(self.proposal_scheme).start(q0, self.n_live, rng)
        queue = Queue(pool, scheme, self.queue_size, limits.candidates, lambda: report(update))
        loop = Loop(queue, self.n_live, policy, limits)
        success, reason = loop.run()
        queue.drain()

        nothing = np.empty((0, q0.ndim)), np.empty(0)
        record = Candidates.join(queue.batches or [pool.model.evaluate(*nothing)])
        integral = queue.integral()
        steps = np.array(loop.steps, list(Step.__annotations__.items()))
        columns = {name: steps[name].copy() for name in Step._fields}
        return NISMOResult(
            parameter_names=self.model.parameter_names,
            logz=integral.logz,
            logzerr=integral.logzerr,
            information=quadrature.information(record.log_psi, integral.log_weights, integral.logz),
            n_likelihood_calls=pool.n_calls,
            success=success,
            termination_reason=reason,
            checks={},
            candidates=record,
            log_weights=integral.log_weights,
            nested=loop.live.finish(record),
            history=History(**columns, batches=queue.history()),
            q0=q0 if isinstance(q0, MorphProposal) else None,
            metadata={
                "sampler": "NISMOSampler",
                "settings": {**self._settings(), "stopping": repr(policy)},
                "versions": versions(),
                "citations": self.citations,
                "initial_rng_state": first_state,
                "final_rng_state": rng.bit_generator.state,
            },
        )

    def _settings(self) -> Mapping[str, Any]:
        scheme = schemes.resolve(self.proposal_scheme)
        sizes = {"n_live": self.n_live, "queue_size": self.queue_size}
        return {**sizes, "proposal_scheme": scheme.name, "scheme_settings": asdict(scheme)}


def _check_pair(model: CallableModel, q0: Proposal) -> None:
    if not isinstance(model, CallableModel):
        raise InputError(f"model must be a nismo.CallableModel, not {type(model).__name__}.")
    if lacking := [name for name in ("ndim", "sample", "log_prob") if not hasattr(q0, name)]:
        raise InputError(
            f"importance_morph lacks {', '.join(lacking)}. Fit one with MorphProposal.fit(draws)."
        )
    if q0.ndim != model.ndim:
        raise InputError(
            f"q0 has {q0.ndim} dimensions, but the model has {model.ndim}. Fit q0 to draws of "
            "exactly the model's parameters."
        )
    names = getattr(q0, "param_names", None)
    if names is not None and tuple(names) != model.parameter_names:
        raise InputError(
            f"q0's parameter names {tuple(names)} differ from the model's {model.parameter_names}. "
            "Fit it with param_names=model.parameter_names."
        )
