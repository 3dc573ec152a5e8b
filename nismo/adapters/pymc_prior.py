"""Which parts of a PyMC model's prior may not integrate to one."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.transforms import _default_transform
from pytensor.graph import ancestors

from nismo.adapters.pymc_graphs import Density, Vector, rowwise
from nismo.core.arrays import Array
from nismo.model.callable import CallableModel, no_prior
from nismo.model.cuts import are_cuts
from nismo.model.draws.names import some
from nismo.model.fit import DeclaredPrior, prior_draws_wanted

# Improper, or the user's own. The constant of PyMC 5's LKJ densities has the wrong sign.
UNTRUSTED = re.compile("Flat|ICAR|Custom|LKJ|Wishart")


def cuts(model: Any, free: Vector, points: Array) -> list[Any]:
    """The Potentials that only rule values out."""
    if not model.potentials:
        return []
    terms = [term.sum() for term in model.logp(list(model.potentials), sum=False)]
    return [
        potential
        for potential, is_cut in zip(
            model.potentials, are_cuts(rowwise(terms, free), points), strict=True
        )
        if is_cut and not set(model.observed_RVs) & set(ancestors([potential]))
    ]


def dropped_constant(variables: list[Any]) -> float:
    """What PyMC leaves out of the densities of those that are conditional autoregressions."""
    total = 0.0
    for rv in (rv for rv in variables if rv.owner and type(rv.owner.op).__name__ == "CARRV"):
        given = rv.owner.op.dist_params(rv.owner)[1].eval()
        links = np.squeeze(given.toarray() if hasattr(given, "toarray") else given)
        zeros = np.zeros(len(links))
        theirs = pm.logp(pm.CAR.dist(zeros, links, 0.0, 1.0), zeros).eval(mode="FAST_COMPILE")
        missing = 0.5 * np.log(links.sum(axis=0) / (2 * np.pi)).sum() - theirs.sum()
        total += missing * rv.size.eval(mode="FAST_COMPILE") / len(links)
    return float(total)


def remarks(found: list[Any]) -> list[str]:
    names = some([cut.name for cut in found])
    return [f"Potentials that only rule values out are part of the prior: {names}."] * bool(found)


def declared(
    model: Any,
    found: list[Any],
    working: CallableModel,
    free: Vector,
    points: Array,
    to_free: Callable[[Array], Array],
) -> DeclaredPrior:
    """The doubtful part holds the variables in doubt, the cuts, and all that they depend on."""
    above = set(ancestors([*found, *(rv for rv in model.free_RVs if _in_doubt(model, rv))]))
    is_above = [rv in above for rv in model.free_RVs]
    axes, size = np.repeat(is_above, free.sizes), prior_draws_wanted(working.ndim)

    def draws(part: Array | None) -> Array | None:
        if axes.all():
            return part
        try:
            with np.errstate(all="ignore"):
                values = pm.draw(model.free_RVs, size, random_seed=0, mode="FAST_COMPILE")
        except (NotImplementedError, ValueError, np.linalg.LinAlgError):
            return None
        rows = to_free(np.hstack([np.reshape(value, (size, -1)) for value in values]))
        if part is not None:
            rows[:, axes] = np.resize(part, (size, axes.sum()))
        return rows[np.isfinite(rows).all(axis=1)]

    if not axes.any():
        return DeclaredPrior(draws=draws)
    kept = np.flatnonzero(is_above).tolist()
    inputs = Vector([free.variables[k] for k in kept], [free.shapes[k] for k in kept])
    variables = [model.free_RVs[k] for k in kept]
    graph = model.logp([*variables, *found]) + dropped_constant(variables)
    density = Density(graph, inputs, axes.sum())
    names = np.array(working.parameter_names)[axes].tolist()
    part = CallableModel(None, names, no_prior, density, bounds=working.bounds[axes])
    return DeclaredPrior(part, points[:, axes], draws)


def _in_doubt(model: Any, rv: Any) -> bool:
    """Whether its law is untrusted, or a transform of the user's may cut it short."""
    own = ancestors([rv], blockers=[other for other in model.free_RVs if other is not rv])
    laws = (v.owner.op for v in own if v.owner and (v is rv or v not in model.free_RVs))
    if any(UNTRUSTED.search(type(law).__name__) for law in laws):
        return True
    used, usual = model.rvs_to_transforms[rv], _default_transform(rv.owner.op, rv)
    return used is not None and _kind(used) != _kind(usual)


def _kind(transform: Any) -> tuple[type, str | None]:
    """An interval is known by the function that gives its ends."""
    return type(transform), getattr(getattr(transform, "args_fn", None), "__qualname__", None)
