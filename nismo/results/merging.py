"""Join independent runs of one model."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from nismo.core.arrays import Array, log_sum_exp, normalise
from nismo.core.candidates import Candidates
from nismo.core.errors import InputError
from nismo.core.storage import digest
from nismo.results import checks
from nismo.results.result import NISMOResult, versions


def merge(results: Iterable[NISMOResult]) -> NISMOResult:
    """One result from independent runs of one model, with a smaller error than any of them.

    The runs may differ in q0, scheme and sampler. Their evidences are averaged and their
    weighted points pooled. Runs that share random draws are refused, and a check fails if the
    runs disagree.
    """
    runs = list(results) if isinstance(results, Iterable) else []
    _check(runs)
    logz, error = np.array([[run.logz, run.logzerr + 1e-15] for run in runs]).T
    # Runs of one model find its prior's mass from the same random numbers.
    of_prior = np.array([run.notes.get("log_prior_mass_err", 0.0) for run in runs])
    own = np.sqrt(np.maximum(error**2 - of_prior**2, 1e-30))
    share = _shares(own, np.array([run.n_likelihood_calls for run in runs], float))
    total = float(log_sum_exp(np.log(share) + logz))
    mass = normalise(np.log(share) + logz)
    failed = {name: c for run in runs for name, c in run.checks.items() if not c}
    unfinished = [run.termination_reason for run in runs if not run.success]
    merged = NISMOResult(
        parameter_names=runs[0].parameter_names,
        logz=total,
        logzerr=float(np.hypot(np.linalg.norm(share * own), share @ of_prior)),
        information=float(share @ [run.information for run in runs]),
        n_likelihood_calls=sum(run.n_likelihood_calls for run in runs),
        success=not unfinished,
        termination_reason=unfinished[0] if unfinished else "merged",
        checks={**{name: c for run in runs for name, c in run.checks.items()}, **failed},
        candidates=Candidates.join([run.candidates for run in runs]),
        log_weights=np.concatenate(
            [run.log_weights + np.log(m + 1e-300) for run, m in zip(runs, mass, strict=True)]
        ),
        info={**_notes(runs, share), "logz": logz, "logzerr": error, "share": share},
        metadata={"sampler": "merge", "versions": versions(), "runs": [r.metadata for r in runs]},
    )
    z = max(
        (
            abs(logz[i] - logz[j]) / np.hypot(error[i], error[j])
            for i, j in combinations(range(len(runs)), 2)
        ),
        default=0.0,
    )
    finding = f"The two runs that disagree most are {z:.1f} sigma apart."
    remedy = "Check that they are of one model and one data set; otherwise one has missed mass."
    agree = checks.verdict(z < 4 + 0.5 * np.log(len(runs)), z, finding, remedy)
    return checks.attach(merged, {"runs_agree": agree})


def _notes(runs: list[NISMOResult], share: Array) -> dict[str, Any]:
    """What the runs found out about the model, and what some of them could not check."""
    notes = [run.notes for run in runs]
    fullest = max(notes, key=lambda note: note.get("log_copies", 0))
    prior = ("log_prior_mass", "log_prior_mass_err")
    basins = [note["smallest_basin"] for note in notes if note.get("smallest_basin")]
    return {
        **{key: float(share @ [note.get(key, 0.0) for note in notes]) for key in prior},
        **{key: fullest[key] for key in ("symmetries", "log_copies") if key in fullest},
        "improper_prior": any(note.get("improper_prior") for note in notes),
        "smallest_basin": min(basins, default=None),
        **{
            key: list(dict.fromkeys(text for note in notes for text in note.get(key, ())))
            for key in ("unchecked", "remarks")
        },
    }


def _shares(error: Array, calls: Array) -> Array:
    """Weights by cost, which are unbiased, unless some runs are far more efficient than others."""
    by_cost, by_variance = calls / calls.sum(), normalise(-2 * np.log(error))
    spread, least = np.linalg.norm(by_cost * error), np.linalg.norm(by_variance * error)
    return by_cost if spread < min(1.2 * least, error.min()) else by_variance


def _check(runs: list[NISMOResult]) -> None:
    if not runs or not all(isinstance(run, NISMOResult) for run in runs):
        raise InputError("merge takes a list of results; read saved ones with nismo.load.")
    seen: dict[str, int] = {}
    for k, run in enumerate(runs):
        if run.parameter_names != runs[0].parameter_names:
            raise InputError(
                f"Run {k} has parameters {run.parameter_names}, but run 0 has "
                f"{runs[0].parameter_names}. Merge runs of one model; use compare for two."
            )
        if not np.isfinite(run.logz + run.logzerr):
            raise InputError(f"Run {k} has no evidence to merge.")
        for mark in _seeds(run.metadata):
            if seen.setdefault(mark, k) != k:
                raise InputError(
                    f"Runs {seen[mark]} and {k} share random draws: they are the same run, or had "
                    "the same seed. Counting it twice would understate the error; give each run "
                    "its own rng."
                )


def _seeds(metadata: Mapping[str, Any]) -> list[str]:
    """The first state of each generator behind a result; a continued run keeps its own."""
    if metadata["sampler"] == "merge":
        return [seed for part in metadata["runs"] for seed in _seeds(part)]
    return [digest(metadata["initial_rng_state"])]
