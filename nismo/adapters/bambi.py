"""A bambi model, whose draws are not those of the PyMC model that it samples."""

from typing import Any

import pytensor.tensor as pt

from nismo.adapters import pymc
from nismo.adapters.pymc import Shown
from nismo.model.fit import Fit


def take(model: Any, draws: Any, weights: Any) -> Fit:
    if model.backend is None:
        model.build()
    inner, shown = model.backend.model, {}
    for rv in inner.free_RVs:  # it keeps each group's effect, and drops the standard normal behind
        name = rv.name.removesuffix("_offset")
        if name != rv.name and name in inner.named_vars and inner[name] in inner.deterministics:
            shown[rv] = Shown(name, inner[name])
    for built in model.backend.distributional_components.values():
        # It samples the intercept of centred predictors, and keeps that of the raw ones.
        if (predictors := built.design_matrix_without_intercept) is not None:
            intercept = inner[_name(built.component.intercept_term)]
            slopes = [inner[_name(term)] for term in built.component.common_terms.values()]
            stacked = pt.concatenate([s[None] if s.ndim == intercept.ndim else s for s in slopes])
            shift = pt.dot(predictors.mean(axis=0), stacked)
            shown[intercept] = Shown(intercept.name, intercept - shift)
    return pymc.take(inner, draws, weights, shown)


def _name(term: Any) -> str:
    return term.alias or term.name
