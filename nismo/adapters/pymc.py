"""A PyMC model and its InferenceData or DataTree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from nismo.adapters import pymc_prior
from nismo.adapters.pymc_graphs import Density, Gradient, Vector, rowwise
from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.core.extras import classes
from nismo.model.callable import CallableModel
from nismo.model.draws import Draws, read_draws
from nismo.model.draws.libraries import arviz_stats
from nismo.model.draws.mixing import complaints
from nismo.model.draws.names import element_names, some
from nismo.model.draws.table import Table
from nismo.model.fit import Fit, Parameters, Stored, too_many_lost
from nismo.model.simplexes import SUFFIX


@dataclass(frozen=True)
class Shown:
    """What the draws hold for a free variable: it, or a function that is linear in each element."""

    name: str
    tensor: Any


def take(model: Any, draws: Any, weights: Any, shown: Mapping[Any, Shown] | None = None) -> Fit:
    _refuse_unusable(model, draws)
    shown = {rv: (shown or {}).get(rv, Shown(rv.name, rv)) for rv in model.free_RVs}
    variables = list(shown.values())
    shapes = {name: tuple(map(int, shape)) for name, shape in model.eval_rv_shapes().items()}
    values = [model.rvs_to_values[rv] for rv in shown]
    free, own = (Vector(v, [shapes[x.name] for x in v]) for v in (values, list(shown)))
    labels = [_labels(model, v.name, shapes[rv.name]) for rv, v in shown.items()]
    names = [element_names(v.name, axes) for v, axes in zip(variables, labels, strict=True)]
    found = _read(model, draws, weights, variables, labels, [n for part in names for n in part])

    to_free = _to_free(model, own, free)
    points = to_free(_to_own(shown, own)(found.points))
    usable: Any = np.isfinite(points).all(axis=1)
    if too_many_lost(points):
        outside = [v.name for v, s in zip(variables, free.slices, strict=True)
                   if not np.isfinite(points[:, s]).all()]  # fmt: skip
        raise InputError(
            f"{1 - usable.mean():.0%} of the draws are outside the support of {some(outside)}. "
            "Check that they come from this model."
        )
    found, points = found[usable], points[usable]

    cuts = pymc_prior.cuts(model, free, points)
    data = [*model.observed_RVs, *(p for p in model.potentials if p not in cuts)]
    prior = model.logp([*shown, *cuts]) + pymc_prior.dropped_constant(model.free_RVs)
    likelihood = model.logp(data) + pymc_prior.dropped_constant(data) if data else pt.zeros(())
    n_values = points.shape[1] + sum(model.rvs_to_values[rv].size.eval(mode="FAST_COMPILE")
                                     for rv in model.observed_RVs)  # fmt: skip
    circular = [isinstance(model.rvs_to_transforms[rv], type(pm.distributions.transforms.circular))
                for rv in shown]  # fmt: skip
    angles = np.repeat(circular, free.sizes)
    coordinates = [
        name
        for (rv, v), own_names, size in zip(shown.items(), names, free.sizes, strict=True)
        for name in (own_names if _is_plain(model, rv, v) else _numbered(v.name, size))
    ]
    working = CallableModel(
        parameter_names=coordinates,
        log_likelihood_fn=Density(likelihood, free, n_values),
        log_prior_fn=Density(prior, free, n_values),
        bounds=np.outer(np.where(angles, np.pi, np.inf), [-1, 1]),
        periodic=np.flatnonzero(angles).tolist(),
        gradient_fn=Gradient(prior + likelihood, free, n_values),
    )
    to_shown = rowwise(model.replace_rvs_by_values([v.tensor for v in variables]), free)
    return Fit(
        working,
        points,
        found.weights,
        Parameters(found.names, to_shown),
        pymc_prior.declared(model, cuts, working, free, points, to_free),
        Stored.of(found, points),
        (*complaints(found), *pymc_prior.remarks(cuts)),
    )


def _refuse_unusable(model: Any, draws: Any) -> None:
    if draws is None:
        raise InputError("A PyMC model needs its posterior draws: pass what pm.sample returned.")
    if not model.free_RVs:
        raise InputError("The model has no free variables; its log density is its evidence.")
    if discrete := [model.values_to_rvs[value].name for value in model.discrete_value_vars]:
        raise InputError(f"The variables {some(discrete)} are discrete. Sum them out of the model.")
    if any("Minibatch" in type(rv.owner.op).__name__ for rv in model.basic_RVs):
        raise InputError("The model uses minibatches; evidence needs all the data.")


def _is_plain(model: Any, rv: Any, shown: Shown) -> bool:
    return model.rvs_to_transforms[rv] is None and shown.tensor is rv


def _numbered(stem: str, size: int) -> list[str]:
    return element_names(stem + SUFFIX, [range(size)] * (size != 1))


def _labels(model: Any, name: str, shape: tuple[int, ...]) -> list[Any]:
    """Each axis's coordinates, or its positions if it has none that tell its elements apart."""
    dims = model.named_vars_to_dims.get(name) or [None] * len(shape)
    given = [model.coords.get(dim) or () for dim in dims]
    return [
        labels if len(set(map(str, labels))) == len(labels) == size else range(size)
        for labels, size in zip(given, shape, strict=True)
    ]


def _read(
    model: Any,
    draws: Any,
    weights: Any,
    variables: list[Shown],
    labels: list[list[Any]],
    names: list[str],
) -> Draws:
    """ArviZ's arrays are matched by dimension and coordinate, and any other draws by name."""
    if not {"arviz.InferenceData", "xarray.DataTree", "xarray.Dataset"} & set(classes(draws)):
        return read_draws(draws, names, weights)
    group = draws.get("posterior", draws)
    if missing := [v.name for v in variables if v.name not in group.data_vars]:
        raise InputError(
            f"The posterior has no draws of {some(missing)}; it has {some(list(group.data_vars))}. "
            "Check that it comes from this model, and sample without var_names."
        )
    axes, columns = [dim for dim in ("chain", "draw", "sample") if dim in group.dims], []
    for variable, wanted in zip(variables, labels, strict=True):
        dims = model.named_vars_to_dims.get(variable.name) or ()
        array = group[variable.name]
        array = array.transpose(*axes, *(dim for dim in dims if dim in array.dims), ...)
        if (shape := array.shape[len(axes) :]) != tuple(map(len, wanted)):
            raise InputError(
                f"The draws of {variable.name!r} have shape {shape}, but the model's variable has "
                f"{tuple(map(len, wanted))}. They are of another model or other data."
            )
        for dim, ours in zip(array.dims[len(axes) :], wanted, strict=True):
            places = {str(label): k for k, label in enumerate(array[dim].values)}
            if places.keys() == set(map(str, ours)):
                array = array.isel({dim: [places[str(label)] for label in ours]})
        columns.append(array.values.reshape(*array.shape[: len(axes)], -1))
    data = np.concatenate(columns, axis=-1)
    chain = np.arange(len(data))[:, None] if axes[1:] else None
    return read_draws(Table(data, chain=chain, stats=arviz_stats(draws)), names, weights)


def _to_own(shown: Mapping[Any, Shown], own: Vector) -> Callable[[Array], Array]:
    """From what the draws hold to the free variables' own values."""
    if all(variable.tensor is rv for rv, variable in shown.items()):
        return lambda rows: rows
    held = {rv: rv.type() for rv in shown}
    known = {rv: held[rv] for rv, variable in shown.items() if variable.tensor is rv}
    for rv, variable in shown.items():
        if rv not in known:
            zero, one = (
                graph_replace(
                    variable.tensor, {**known, rv: pt.zeros_like(held[rv]) + k}, strict=False
                )
                for k in (0.0, 1.0)
            )
            known[rv] = rv.type.filter_variable((held[rv] - zero) / (one - zero))
    return rowwise([known[rv] for rv in shown], Vector(list(held.values()), own.shapes))


def _to_free(model: Any, own: Vector, free: Vector) -> Callable[[Array], Array]:
    """A transform may depend on other variables, as an interval does on its ends."""
    transforms = [(rv, model.rvs_to_transforms[rv]) for rv in model.free_RVs]
    return rowwise([t.forward(rv, *rv.owner.inputs) if t else rv for rv, t in transforms], own)
