"""Hand a result to pandas, ArviZ, GetDist or anesthetic."""

import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.core.extras import require
from nismo.results import quadrature

if TYPE_CHECKING:
    from nismo.results.result import NISMOResult


def to_pandas(result: "NISMOResult", weighted: bool) -> Any:
    pandas = require("pandas", "pandas")
    if not weighted:
        return pandas.DataFrame(result.samples, columns=list(result.parameter_names), copy=True)
    _refuse_reserved(result, ("weight", "log_likelihood", "log_prior"), "the weighted frame")
    rows = weighted_rows(result)
    points = result.candidates[rows]
    return pandas.DataFrame(points.points, columns=list(result.parameter_names)).assign(
        weight=result.posterior_weights[rows],
        log_likelihood=points.log_likelihood,
        log_prior=points.log_prior,
    )


def to_arviz(result: "NISMOResult") -> Any:
    arviz = require("arviz_base", "arviz")
    _refuse_reserved(result, ("chain", "draw"), "ArviZ")
    columns = zip(_legal_names(result, "/"), result.samples.T, strict=True)
    attrs = {
        "inference_library": "nismo",
        "log_evidence": result.logz,
        "log_evidence_err": result.logzerr,
        "reliable": int(result.reliable),  # netCDF has no booleans
    }
    posterior = {name: column[None].copy() for name, column in columns}
    tree = arviz.from_dict({"posterior": posterior}, sample_dims=("chain", "draw"))
    tree["posterior"].attrs.update(attrs)
    return tree


def to_getdist(result: "NISMOResult", options: dict[str, Any]) -> Any:
    getdist = require("getdist", "getdist")
    rows = weighted_rows(result)
    points = result.candidates[rows]
    defaults = {
        "names": _legal_names(result, r"[\s*?]"),
        "labels": [_as_latex(name) for name in result.parameter_names],
        "sampler": "mcmc" if np.isnan(result.logz) else "uncorrelated",
    }
    return getdist.MCSamples(
        samples=np.array(points.points),
        weights=result.posterior_weights[rows],
        loglikes=-(points.log_likelihood + points.log_prior),
        **{**defaults, **options},
    )


def to_anesthetic(result: "NISMOResult") -> Any:
    anesthetic = require("anesthetic", "anesthetic")
    _refuse_reserved(result, ("logL", "logL_birth", "nlive"), "anesthetic")
    record, names, rows = result.candidates, list(result.parameter_names), weighted_rows(result)
    options = {"columns": names, "labels": {name: f"${_as_latex(name)}$" for name in names}}
    if not _is_nested(result):
        weights, log_l = result.posterior_weights[rows], record.log_likelihood[rows]
        return anesthetic.Samples(record.points[rows], weights=weights, logL=log_l, **options)
    # anesthetic drops points at -inf, and with them the share of q0 that they stand for.
    floor = min(record.log_psi[record.log_psi > -np.inf].min(), result.logz - 1e3) - 1
    birth = np.where(np.isnan(record.birth), -np.inf, np.maximum(record.birth, floor))
    samples = anesthetic.NestedSamples(
        record.points.copy(), logL=np.maximum(record.log_psi, floor), logL_birth=birth, **options
    )
    samples.set_label("logL", r"$\ln\Psi$")
    samples.set_label("logL_birth", r"$\ln\Psi_\mathrm{birth}$")
    return samples


def weighted_rows(result: "NISMOResult") -> Array:
    """The rows of ``all_points`` that have any posterior weight."""
    if result.logz == -np.inf:
        raise InputError("The run ended before it found a point with posterior weight.")
    return np.flatnonzero(result.posterior_weights)


def _is_nested(result: "NISMOResult") -> bool:
    """Whether births and deaths give the result's evidence, as they do not for SMC or MCMC."""
    if np.isnan(result.logz):
        return False
    record = result.candidates
    return bool(abs(quadrature.integrate(record.log_psi, record.birth).logz - result.logz) < 1e-6)


def _refuse_reserved(result: "NISMOResult", reserved: Collection[str], user: str) -> None:
    if clash := [name for name in result.parameter_names if name in reserved]:
        raise InputError(f"The names {clash} have their own meaning in {user}; rename them.")


def _legal_names(result: "NISMOResult", illegal: str) -> list[str]:
    names = [re.sub(illegal, "_", name) for name in result.parameter_names]
    return list(validate.names(names, len(names)))


def _as_latex(name: str) -> str:
    """Maths-mode source that prints a name as it is; GetDist reads # and ! in labels itself."""
    special = {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", " ": r"\ "}
    special |= {c: f"\\{c}" for c in "_$%{}"} | dict.fromkeys("#!&'\"`", r"\_")
    return r"\mathrm{" + "".join(special.get(c, c) for c in name) + "}"
