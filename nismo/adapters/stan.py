"""A Stan program, through BridgeStan."""

import json
from collections.abc import Mapping
from threading import Lock
from typing import Any

import bridgestan
import numpy as np

from nismo.adapters import stan_draws
from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.model.callable import BatchedPriorModel, CallableModel
from nismo.model.draws.mixing import complaints
from nismo.model.draws.names import some, split_name
from nismo.model.fit import DeclaredPrior, Fit, Parameters, Stored
from nismo.model.simplexes import SUFFIX

# Unless it was built for threads, a library has one tape for its derivatives.
_TAPE = Lock()


class Program:
    """A compiled program with its data. A worker loads the same library again."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def __reduce__(self) -> tuple[Any, ...]:
        return _loaded, (self.model.lib_path, self.model.data, self.model.seed)

    def log_density(self, point: Array) -> float:
        """As in Stan's samplers, a rejection or a NaN is zero density."""
        try:
            value = self.model.log_density(point, propto=False)
        except RuntimeError:
            return -np.inf
        return value if value < np.inf else -np.inf

    def log_densities(self, rows: Array) -> Array:
        return np.array([self.log_density(row) for row in np.ascontiguousarray(rows)])

    def gradient(self, point: Array) -> Array:
        try:
            with _TAPE:
                return self.model.log_density_gradient(point)[1]
        except RuntimeError:
            return np.zeros(len(point))

    def constrained(self, rows: Array) -> Array:
        values = np.full((len(rows), self.model.param_num()), np.nan)
        for row, out in zip(np.ascontiguousarray(rows), values, strict=True):
            try:
                self.model.param_constrain(row, out=out)
            except RuntimeError:  # so far out that the point has no weight
                continue
        return values


def _loaded(library: str, data: str, seed: int) -> Program:
    return Program(bridgestan.StanModel(library, data or None, seed=seed, warn=False))


def take(model: Any, draws: Any, weights: Any, prior: Any = None) -> Fit:
    program, names = Program(model), _bracketed(model.param_names())
    if not names:
        raise InputError("The Stan program has no parameters; its log density is its evidence.")
    found, points = stan_draws.unconstrained(model, names, draws, weights)
    coordinates, cut = _coordinates(program, names)
    declared, remarks = None, complaints(found)
    if prior is None:
        working = CallableModel.from_log_density(
            program.log_density, None, coordinates, vectorized=False, gradient_fn=program.gradient
        )
        remarks += (_unnormalised(cut),)
    else:
        alone = _prior_program(model, prior)
        _check_prior(program, alone, points)
        working = BatchedPriorModel(
            parameter_names=coordinates,
            log_likelihood_fn=lambda point: program.log_density(point) - alone.log_density(point),
            log_prior_fn=alone.log_densities,
            vectorized=False,
            gradient_fn=program.gradient,
        )
        declared = DeclaredPrior(working, points)
    shown = Parameters(names, program.constrained)
    return Fit(working, points, found.weights, shown, declared, Stored.of(found, points), remarks)


def _bracketed(names: list[str]) -> tuple[str, ...]:
    """``m[1,2]`` for ``m.1.2``."""
    parts = map(split_name, filter(None, names))
    return tuple(f"{s}[{','.join(map(str, index))}]" if index else s for s, index in parts)


def _coordinates(program: Program, names: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Names for Stan's unconstrained axes, and the variables whose constraint may cut a prior.

    The usual priors of a simplex or a correlation matrix are normalised on it.
    """
    given = _bracketed(program.model.param_unc_names())
    stems, shown = (np.array([split_name(name)[0] for name in group]) for group in (given, names))
    coordinates, cut = list(given), []
    for stem in dict.fromkeys(stems.tolist()):
        axes = np.flatnonzero(stems == stem)
        rows = np.zeros((3, len(given)))
        rows[:, axes] = np.outer([0, 1, -1], np.linspace(0.3, 0.6, len(axes)))
        middle, up, down = program.constrained(rows)[:, shown == stem]
        same_size = len(up) == len(axes)
        if np.allclose(up + down, 2 * middle) != same_size:
            cut.append(stem)
        if not (same_size and np.allclose(up, rows[1, axes])):
            for k, axis in enumerate(axes, 1):
                coordinates[axis] = stem + SUFFIX + f"[{k}]" * (len(axes) > 1)
    return coordinates, cut


def _unnormalised(cut: list[str]) -> str:
    remark = "Log Z is the integral of the Stan program's density, so each prior must be proper."
    if cut:
        remark += (
            f" Stan does not renormalise a prior that a constraint cuts: check {some(cut, 8)}, or "
            "give the program without its likelihood as the prior."
        )
    return remark


def _prior_program(model: Any, prior: Any) -> Program:
    if isinstance(prior, Mapping):
        data = json.loads(model.data or "{}")
        if unknown := [key for key in prior if key not in data]:
            raise InputError(f"prior= changes the program's data, which have no {some(unknown)}.")
        try:
            prior = bridgestan.StanModel(model.lib_path, {**data, **prior}, warn=False)
        except RuntimeError as error:
            raise InputError(f"Stan refused the data that prior= gives: {error}") from error
    if not isinstance(prior, bridgestan.StanModel):
        raise InputError(
            "prior must be a bridgestan.StanModel, or the data that switch the likelihood off, "
            f"as in {{'prior_only': 1}}; not {type(prior).__name__}."
        )
    return Program(prior)


def _check_prior(program: Program, prior: Program, points: Array) -> None:
    rows = points[:: -(-len(points) // 4)]
    if prior.model.param_unc_names() != program.model.param_unc_names() or not np.allclose(
        prior.constrained(rows), program.constrained(rows)
    ):
        raise InputError(
            "The prior's program must declare the same parameters as the model's, in the same "
            "order and with the same constraints."
        )
    if (prior.model.lib_path, prior.model.data) == (program.model.lib_path, program.model.data):
        raise InputError("The prior's program and data are the model's: switch its likelihood off.")
