"""Bayes factors and posterior model probabilities."""

import html
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nismo.core import validate
from nismo.core.arrays import normalise
from nismo.core.errors import InputError
from nismo.core.storage import FrozenDict
from nismo.results.result import NISMOResult
from nismo.results.summary import printable, with_error


@dataclass(frozen=True)
class ModelScore:
    """One model's row of a comparison.

    Attributes
    ----------
    logz, logzerr
        Its own evidence.
    log_bayes_factor, log_bayes_factor_err
        The natural log of its evidence over the reference model's.
    probability, probability_err
        Its posterior probability among the models compared; the error is to first order.
    reliable
        Whether its result passed every check.
    success
        Whether its run met its stopping rule.
    improper_prior
        Whether it was run with ``improper_prior=True``.
    """

    logz: float
    logzerr: float
    log_bayes_factor: float
    log_bayes_factor_err: float
    probability: float
    probability_err: float
    reliable: bool
    success: bool
    improper_prior: bool = False

    @property
    def note(self) -> str:
        return "NOT RELIABLE" if not self.reliable else "" if self.success else "stopped early"


@dataclass(frozen=True, repr=False)
class Comparison:
    """What ``compare`` returns. It shows as a table, and ``comparison[name]`` is one row.

    Attributes
    ----------
    models
        A ``ModelScore`` for each name, the most probable first.
    reference
        The model that the Bayes factors are against.
    """

    models: Mapping[str, ModelScore]
    reference: str

    def __getitem__(self, name: str) -> ModelScore:
        return self.models[validate.one_of("The model", name, self.models)]

    @property
    def best(self) -> str:
        """The most probable model."""
        return next(iter(self.models))

    @property
    def reliable(self) -> bool:
        """Whether every result is reliable, and all or none have an improper prior."""
        scores = self.models.values()
        return all(s.reliable for s in scores) and len({s.improper_prior for s in scores}) == 1

    def log_bayes_factor(self, model: str, against: str) -> tuple[float, float]:
        """The natural log of the Bayes factor for ``model``, and its standard error."""
        return _ratio(self[model], self[against])

    def __repr__(self) -> str:
        rows = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), note]).rstrip()
            for name, *numbers, note in rows
        ]
        return "\n".join([*lines, self._caption()])

    def _repr_html_(self) -> str:
        head, *body = [[html.escape(cell) for cell in row] for row in self._cells()]
        rows = ["".join(f"<th>{cell}</th>" for cell in head)]
        rows += ["".join(f"<td>{cell}</td>" for cell in row) for row in body]
        # These classes keep MathJax 2 and 3 from reading a name's dollar signs as mathematics.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f'<caption style="caption-side: bottom">{html.escape(self._caption())}</caption>'
            + "".join(f"<tr>{row}</tr>" for row in rows)
            + "</table>"
        )

    def _cells(self) -> list[list[str]]:
        rows = [["model", "log Z", "log Bayes factor", "probability", ""]]
        for name, score in self.models.items():
            factor = with_error(score.log_bayes_factor, score.log_bayes_factor_err)
            rows.append(
                [
                    printable(name),
                    with_error(score.logz, score.logzerr),
                    "0" if name == self.reference else factor,
                    _chance(score),
                    score.note,
                ]
            )
        return rows

    def _caption(self) -> str:
        caption = f"Natural logs; Bayes factors are against {printable(self.reference)}."
        improper = [printable(name) for name, score in self.models.items() if score.improper_prior]
        if len(improper) == len(self.models):
            caption += " They rest on an improper prior, which must be the same in every model."
        elif improper:
            caption += f" Only {', '.join(improper)} had an improper prior, so they are arbitrary."
        if all(score.reliable for score in self.models.values()):
            return caption
        return f"{caption} A result that is not reliable puts every probability in doubt."


def compare(
    results: Mapping[str, NISMOResult],
    *,
    reference: str | None = None,
    prior_odds: Mapping[str, float] | None = None,
) -> Comparison:
    """Compare models of the same data.

    Parameters
    ----------
    results
        A result for each model's name. The errors of different runs are taken as independent.
    reference
        The model that Bayes factors are against; by default the most probable.
    prior_odds
        A positive number for each model, in proportion to its prior probability; equal by
        default. They change the probabilities, not the Bayes factors.
    """
    _check_results(results)
    names = list(results)
    log_mass = np.array([r.logz for r in results.values()]) + _log_odds(prior_odds, names)
    p, errors = normalise(log_mass), np.array([r.logzerr for r in results.values()])
    # d p_i / d log Z_j = p_i (delta_ij - p_j)
    p_err = p * np.sqrt((np.eye(len(p)) - p) ** 2 @ errors**2)
    order = np.argsort(-log_mass, kind="stable")
    base = names[order[0]] if reference is None else validate.one_of("reference", reference, names)
    scores = {}
    for i in order:
        r = results[names[i]]
        factor, chance = _ratio(r, results[base]), (float(p[i]), float(p_err[i]))
        flags = r.reliable, r.success, r.notes.get("improper_prior", False)
        scores[names[i]] = ModelScore(r.logz, r.logzerr, *factor, *chance, *flags)
    return Comparison(FrozenDict(scores), base)


def _chance(score: ModelScore) -> str:
    if score.probability < 1e-4:
        return f"{score.probability:.1e}" if score.probability > 1e-300 else "< 1e-300"
    if score.probability > 0.9999:
        return "> 0.9999"
    return with_error(score.probability, score.probability_err)


def _ratio(a: NISMOResult | ModelScore, b: NISMOResult | ModelScore) -> tuple[float, float]:
    return a.logz - b.logz, 0.0 if a is b else float(np.hypot(a.logzerr, b.logzerr))


def _check_results(results: Mapping[str, NISMOResult]) -> None:
    if not isinstance(results, Mapping) or len(results) < 2:
        raise InputError("compare takes a dict of two or more results: {'a': first, 'b': second}.")
    for name, result in results.items():
        if not isinstance(name, str):
            raise InputError(f"The models' names must be strings, not {name!r}.")
        if not isinstance(result, NISMOResult):
            raise InputError(f"{name!r} must be a NISMOResult, not {type(result).__name__}.")
        if np.isnan(result.logz):
            raise InputError(
                f"{name!r} has no evidence: its sampler gives draws only. Pass it to "
                "nismo.evidence as the draws, and compare what that returns."
            )
        if not np.isfinite([result.logz, result.logzerr]).all():
            raise InputError(
                f"{name!r} has no usable evidence: its run ended ({result.termination_reason}) "
                "before it had an estimate and an error. Give it more likelihood calls."
            )


def _log_odds(prior_odds: Mapping[str, float] | None, names: list[str]) -> list[float]:
    if prior_odds is None:
        return [0.0] * len(names)
    if not isinstance(prior_odds, Mapping) or set(prior_odds) != set(names):
        raise InputError(f"prior_odds must be a dict with one number for each of {names}.")
    return [np.log(validate.positive(f"The prior odds of {n!r}", prior_odds[n])) for n in names]
