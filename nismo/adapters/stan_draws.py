"""Stan's draws, from files or objects, in its unconstrained coordinates."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.core.extras import classes, require
from nismo.model.draws import Draws, read_draws
from nismo.model.draws.containers import LOG_WEIGHTS, WEIGHTS
from nismo.model.draws.libraries import is_shuffled_count
from nismo.model.draws.names import loosely, split_name
from nismo.model.fit import too_many_lost

END_OF_WARM_UP = "# Adaptation terminated"
ROUNDED = 1e-4  # of the size of a sum's terms; six digits leave less


def unconstrained(
    model: Any, names: tuple[str, ...], source: Any, weights: Any
) -> tuple[Draws, Array]:
    """The draws that are usable, and their coordinates."""
    if source is None:
        raise InputError("A Stan program needs its posterior draws: a fit, or CmdStan's CSV files.")
    items = source if isinstance(source, list | tuple) else [source]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        source = [_read_csv(Path(path)) for path in items]
    _refuse_shuffled_labels(source)
    computed = map(loosely, model.param_names(include_tp=True, include_gq=True))
    weighted = not {*WEIGHTS, *LOG_WEIGHTS} & set(computed)
    draws, failure = read_draws(source, names, weights, weighted), "It lies on a bound."
    points = np.full((len(draws.points), model.param_unc_num()), np.nan)
    for row, out in zip(_unrounded(draws.points, names), points, strict=True):
        try:
            model.param_unconstrain(row, out=out)
        except RuntimeError as error:
            out[:], failure = np.nan, f"Stan says: {str(error).strip()}"
    usable: Any = np.isfinite(points).all(axis=1)
    if too_many_lost(points):
        example = validate.describe(draws.points[~usable][-1, :8], names[:8])
        raise InputError(
            f"{1 - usable.mean():.0%} of the draws break the program's constraints, such as "
            f"{example}. {failure} Check that they come from this program and these data, and "
            "save them with more digits (CmdStan's sig_figs)."
        )
    return draws[usable], points[usable]


def _refuse_shuffled_labels(source: Any) -> None:
    """Stan's indices are positions, which ArviZ's labels may or may not follow."""
    if {"arviz.InferenceData", "xarray.DataTree", "xarray.Dataset"} & set(classes(source)):
        for dim, labels in source.get("posterior", source).coords.items():
            if dim not in ("chain", "draw") and is_shuffled_count(labels.values):
                raise InputError(
                    f"The coordinates of {dim!r} are {labels.values.tolist()}, so Stan's index 1 "
                    "could be the first of them or the one labelled 1. Label them in Stan's order."
                )


def _read_csv(path: Path) -> Any:
    pandas = require("pandas", "stan")
    try:
        before, _, after = path.read_text("utf-8-sig").partition(END_OF_WARM_UP)
        frame = pandas.read_csv(io.StringIO(before), comment="#", index_col=False)
        if after:
            rows = io.StringIO("#" + after)
            frame = pandas.read_csv(rows, comment="#", names=frame.columns, index_col=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Could not read {path} as Stan's CSV output: {error}") from error
    if frame.empty:
        raise InputError(f"{path} holds no draws. Did the sampler get past its warm-up?")
    return frame.dropna(how="all")


def _unrounded(points: Array, names: tuple[str, ...]) -> Array:
    """Restore the sums that Stan checks to eight digits: of simplexes, zero sums and unit rows."""
    variables: dict[str, dict[Any, int]] = {}
    for column, name in enumerate(names):
        stem, index = split_name(name)
        variables.setdefault(stem, {})[index] = column
    points = np.array(points, order="C")
    for elements in variables.values():
        indices = np.array(list(elements)) - 1
        columns = np.zeros(indices.max(axis=0).astype(int) + 1, int)
        columns[tuple(indices.T)] = list(elements.values()) if indices.size else elements[()]
        x = points[:, columns]
        for axis in range(1, x.ndim):
            total, square = x.sum(axis, keepdims=True), (x**2).sum(axis, keepdims=True)
            if (np.abs(total - 1) < ROUNDED).all():
                x = x / total
            elif (np.abs(total) <= ROUNDED * np.abs(x).sum(axis, keepdims=True)).all():
                x = x - total / x.shape[axis]
            elif (np.abs(square - 1) < ROUNDED).all():
                x = x / np.sqrt(square)
        points[:, columns] = x
    return points
