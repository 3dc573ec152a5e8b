"""The plugin behind ``bilby.run_sampler(..., sampler="nismo")``."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar

from nismo.bilby.analysis import evidence
from nismo.core.errors import StorageError
from nismo.core.extras import require
from nismo.results.result import NISMOResult

base = require("bilby.core.sampler.base_sampler", "bilby")
random = require("bilby.core.utils.random", "bilby")
SIGNALS = [getattr(signal, s) for s in ("SIGTERM", "SIGINT", "SIGALRM") if hasattr(signal, s)]


class Nismo(base.NestedSampler):  # type: ignore[name-defined]
    """NISMO, from the prior.

    Other Parameters
    ----------------
    logzerr
        The error of the log evidence at which to stop.
    max_likelihood_calls
        A hard limit on the cost.
    seed
        Makes the run repeatable, for any ``npool``. By default it comes from bilby's generator.
    resume
        Continue from the checkpoint in ``outdir``, if there is one. False starts afresh.
    progress
        As in ``nismo.evidence``.
    """

    sampler_name = "nismo"
    sampling_seed_key = "seed"
    default_kwargs: ClassVar[dict[str, Any]] = {
        "logzerr": 0.01,
        "max_likelihood_calls": None,
        "seed": None,
        "resume": True,
        "progress": True,
    }

    @classmethod
    def get_expected_outputs(
        cls, outdir: str = "outdir", label: str = "label"
    ) -> tuple[list[str], list[str]]:
        """The checkpoint and the full result, and no folders; bilby_pipe transfers these."""
        return [str(Path(outdir, f"{label}_nismo.{end}")) for end in ("checkpoint", "npz")], []

    def run_sampler(self) -> Any:
        checkpoint, saved = map(Path, self.get_expected_outputs(self.outdir, self.label)[0])
        if not self.kwargs["resume"]:
            checkpoint.unlink(missing_ok=True)
        try:
            with self._leaving_on_signals():
                found = self._evidence(checkpoint)
        except StorageError as error:
            raise StorageError(f"{error} In bilby, change label or pass resume=False.") from error
        found.save(saved)
        (base.logger.info if found.reliable else base.logger.warning)(found.summary())
        self._fill_result(found)
        return self.result

    def write_current_state_and_exit(self, signum: int | None = None, frame: Any = None) -> None:
        """Leave with bilby's exit code; unwinding closes the workers and the checkpoint."""
        self._log_interruption(signum=signum)
        sys.exit(self.exit_code)

    @contextmanager
    def _leaving_on_signals(self) -> Iterator[None]:
        """bilby's ``signal_wrapper`` would leave the handlers in place after an error."""
        with ExitStack() as stack:
            for number in SIGNALS if threading.current_thread() is threading.main_thread() else ():
                previous = signal.signal(number, self.write_current_state_and_exit)
                stack.callback(signal.signal, number, previous or signal.SIG_DFL)
            yield

    def _evidence(self, checkpoint: Path) -> NISMOResult:
        seed = self.kwargs["seed"]
        if seed is None and not checkpoint.exists():  # a checkpoint remembers its own
            seed = int(random.rng.integers(2**62))
        return evidence(
            None,
            self.likelihood,
            self.priors,
            use_ratio=bool(self.use_ratio),
            rng=seed,
            n_workers=self.npool or 1,
            checkpoint=checkpoint,
            **{key: self.kwargs[key] for key in ("logzerr", "max_likelihood_calls", "progress")},
        )

    def _fill_result(self, found: NISMOResult) -> None:
        """bilby adds the noise evidence and the sampling time itself."""
        result, draws = self.result, found.candidates[found.resample_indices(rng=0)]
        columns = [found.parameter_names.index(key) for key in self.search_parameter_keys]
        result.samples = draws.points[:, columns]
        result.log_likelihood_evaluations = draws.log_likelihood.copy()
        result.log_prior_evaluations = draws.log_prior.copy()
        result.log_evidence, result.log_evidence_err = found.logz, found.logzerr
        # bilby's information is from the prior to the posterior; a result's is from q0.
        weighed = found.posterior_weights > 0
        mean = found.posterior_weights[weighed] @ found.candidates.log_likelihood[weighed]
        result.information_gain = float(mean - found.logz)
        result.num_likelihood_evaluations = found.n_likelihood_calls
        result.meta_data = result.meta_data or {}
        result.meta_data["nismo"] = {
            "reliable": found.reliable,
            "success": found.success,
            "summary": found.summary(),
        }
