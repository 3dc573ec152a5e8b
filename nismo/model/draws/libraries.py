"""Readers for other libraries' objects, which use the objects' own methods."""

from dataclasses import replace
from typing import Any

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.model.draws.containers import elements, read_array, read_frame
from nismo.model.draws.names import element_names, loosely, split_name
from nismo.model.draws.table import Columns, Names, Table


def read_result(source: Any, names: Names) -> Table:
    if source.logz == -np.inf:
        raise InputError("That run ended before it found a point with posterior weight.")
    own = source.parameter_names
    unnamed = own == validate.names(None, len(own))
    return _labelled(source.all_points, own, unnamed, names, source.posterior_weights)


def read_dynesty(source: Any, names: Names) -> Table:
    results = getattr(source, "results", source)
    return Table(np.asarray(results["samples"]), results.importance_weights())


def read_getdist(source: Any, names: Names) -> Table:
    info = source.getParamNames().names
    kept = [i for i, p in enumerate(info) if not p.isDerived or p.name in (names or ())]
    own = tuple(info[i].name for i in kept)
    unnamed = own == tuple(f"param{i + 1}" for i in kept)
    return _labelled(source.samples[:, kept], own, unnamed, names, source.weights)


def read_anesthetic(source: Any, names: Names) -> Table:
    frame = source.drop_labels() if source.islabelled() else source
    return replace(read_frame(frame, names), weights=source.get_weights())


def read_cmdstan(source: Any, names: Names) -> Table:
    return read_frame(source.draws_pd(), names)


def read_bilby(source: Any, names: Names) -> Table:
    """The posterior is equally weighted, whatever other columns it has."""
    try:
        frame = source.posterior
    except ValueError as error:
        raise InputError("The bilby result has no posterior; its run did not finish.") from error
    return Table(read_frame(frame if names else frame[source.search_parameter_keys], names).data)


def read_arviz(source: Any, names: Names) -> Table:
    """A ``DataTree`` or ``InferenceData`` with a posterior group, or that group itself."""
    group = source.get("posterior", source)
    axes = [dim for dim in ("chain", "draw", "sample") if dim in getattr(group, "dims", ())]
    if not axes:
        raise InputError("The ArviZ data has no posterior group with chain and draw dimensions.")
    columns: Columns = []
    for key, variable in group.data_vars.items():
        if set(axes) <= set(variable.dims):
            ordered = variable.transpose(*axes, ...)
            labels = [ordered[dim].values for dim in ordered.dims[len(axes) :]]
            labels = _labels_in_use(str(key), labels, names)
            columns += elements(str(key), ordered.values, len(axes), labels)
    chain = np.arange(group.sizes[axes[0]])[:, None] if axes[1:] else None
    return Table(columns, chain=chain, stats=arviz_stats(source))


def arviz_stats(source: Any) -> dict[str, Array]:
    """What the sampler recorded of the posterior's draws, unless they have been cut since."""
    group, posterior = source.get("sample_stats"), source.get("posterior")
    if group is None or not all(
        dim in group.dims and dim in posterior.dims and np.array_equal(group[dim], posterior[dim])
        for dim in ("chain", "draw")
    ):
        return {}
    names = {"lp": "log_posterior", "logp": "log_posterior", "diverging": "divergent"}
    if {"accepted", "nstep_in"} & set(group.data_vars):  # other steps moved the point afterwards
        names = {"diverging": "divergent"}
    found = {ours: group[theirs] for theirs, ours in names.items() if theirs in group.data_vars}
    return {key: value.transpose("chain", "draw", ...).values for key, value in found.items()}


def _labels_in_use(stem: str, labels: list[Array], names: Names) -> list[Any]:
    """A variable's coordinates if the names go by them, and otherwise its positions."""
    parts = [split_name(name) for name in names or ()] if labels else []
    wanted = {index for other, index in parts if loosely(other) == loosely(stem)}
    if wanted <= {split_name(name)[1] for name in element_names(stem, labels)}:
        return labels
    for label in labels:
        if is_shuffled_count(label):
            raise InputError(
                f"The coordinates of {stem!r} are {label.tolist()}, so {stem}[0] could be the "
                f"first of them or the lowest. Name the parameters by coordinate, as {stem}[1]."
            )
    return [range(len(label)) for label in labels]


def is_shuffled_count(labels: Array) -> bool:
    """Whether they are 1, 2, 3, ... in another order."""
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        return False
    return sorted(labels) == list(range(1, len(labels) + 1)) != labels.tolist()


def read_data_array(source: Any, names: Names) -> Table:
    """One variable, or several along a dimension that is labelled with their names."""
    for dim in source.dims:
        labels = source[dim].values
        if labels.dtype.kind in "UO" and (source.name is None or set(names or ()) & set(labels)):
            return read_arviz(source.to_dataset(dim=dim), names)
    if source.name is None:
        return read_array(source, names)
    return read_arviz(source.to_dataset(), names)


def read_emcee(source: Any, names: Names) -> Table:
    """A sampler or a backend, less its burn-in."""
    try:
        chain, log_prob = source.get_chain(), source.get_log_prob()
    except (AttributeError, OSError) as error:
        raise InputError(f"The emcee chain is empty or cannot be read: {error}") from error
    start = _burn_in(chain, log_prob)
    chain, weights = chain[start:], log_prob[start:] > -np.inf
    walkers = np.arange(chain.shape[1])
    if not getattr(source, "params_are_named", False):
        return Table(chain, weights, walkers)
    columns: Columns = []
    for key, index in source.parameter_names.items():
        columns += elements(key, chain[..., index], 2, map(range, np.shape(index)))
    return Table(columns, weights, walkers)


def _burn_in(chain: Array, log_prob: Array) -> int:
    """Steps until the walkers reach their final level, plus three autocorrelation times.

    Walkers may climb to that level from afar, or sink to it from a ball around the peak.
    """
    from emcee.autocorr import integrated_time

    half = len(chain) // 2
    level = np.sort(log_prob, axis=1)[:, log_prob.shape[1] // 2]
    above = level > np.sort(level[half:])[(len(level) - half) // 2]
    settled = int(np.argmax(above != above[0])) if above.any() else half
    moving = np.ptp(chain[half:], axis=0).all(axis=1)
    if not moving.any():
        return half
    time = integrated_time(chain[half:, moving], tol=0).max()
    return min(settled + int(3 * max(time, 1)), len(chain) * 3 // 4)


def _labelled(
    points: Array, own: tuple[str, ...], unnamed: bool, names: Names, weights: Array
) -> Table:
    """Columns that have only a library's default names are taken in order."""
    if unnamed and not set(own) & set(names or ()):
        return Table(points, weights)
    return Table(list(zip(own, points.T, strict=True)), weights)
