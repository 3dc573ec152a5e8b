"""Give each simplex one coordinate for each of its elements.

A mixture's components can be exchanged, but in the K - 1 coordinates that Stan or PyMC give its
weights that is not an exchange of axes, and the K! copies would not be found. The weights' centred
logs, plus a common normal offset that integrates to one, make it one.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nismo.core.arrays import LOG_2PI, Array
from nismo.model.callable import CallableModel, no_prior
from nismo.model.draws.names import split_name
from nismo.model.fit import Fit

SUFFIX = "_unconstrained"
TESTED = 20  # draws


@dataclass(frozen=True, eq=False)
class Simplex:
    names: list[str]
    old: Array  # its K - 1 axes
    new: Array  # the same, and one past the model's own
    matrix: Array  # from the centred logs to the old axes
    spread: float  # of the offset


@dataclass(frozen=True, eq=False)
class Lift:
    ndim: int  # of the model as it was
    simplexes: tuple[Simplex, ...]

    def lowered(self, x: Array) -> Array:
        y = x[:, : self.ndim].copy()
        for s in self.simplexes:
            y[:, s.old] = x[:, s.new] @ s.matrix
        return y

    def raised(self, y: Array) -> Array:
        offsets = np.random.default_rng(0).normal(size=(len(y), len(self.simplexes)))
        x = np.hstack([y, offsets])
        for s, offset in zip(self.simplexes, offsets.T, strict=True):
            x[:, s.new] = y[:, s.old] @ np.linalg.pinv(s.matrix) + s.spread * offset[:, None]
        return x

    def log_offsets(self, x: Array) -> Array:
        """The offsets' log density, and the log Jacobian."""
        total = np.zeros(len(x))
        for s in self.simplexes:
            mean = np.full((len(s.new), 1), 1 / (len(s.new) * s.spread))
            total += np.linalg.slogdet(np.hstack([s.matrix, mean]))[1]
            total -= 0.5 * ((x[:, s.new] @ mean[:, 0]) ** 2 + LOG_2PI)
        return total

    def gradient(self, x: Array, lowered: Array) -> Array:
        found = np.hstack([lowered, np.zeros((len(x), len(self.simplexes)))])
        for s in self.simplexes:
            pull = x[:, s.new].mean(axis=1, keepdims=True) / (len(s.new) * s.spread**2)
            found[:, s.new] = lowered[:, s.old] @ s.matrix.T - pull
        return found


class Lifted(CallableModel):
    """The inner model's functions are called on lowered rows, a batch at a time."""

    inner: CallableModel
    lift: Lift

    def __init__(self, inner: CallableModel, lift: Lift) -> None:
        added = len(lift.simplexes)
        names = np.array([*inner.parameter_names, *[""] * added], object)
        for s in lift.simplexes:
            names[s.new] = s.names
        bounds = np.vstack([inner.bounds, [(-np.inf, np.inf)] * added])
        self.__dict__.update(vars(inner), inner=inner, lift=lift, prior_transform=None)
        self.__dict__.update(ndim=len(names), parameter_names=tuple(names), bounds=bounds)

    def _call(self, name: str, rows: Array) -> Any:
        output = self.inner._call(name, self.lift.lowered(rows))
        if name == "gradient_fn":
            return self.lift.gradient(rows, np.asarray(output))
        with_offsets = "log_likelihood_fn" if self.log_prior_fn is no_prior else "log_prior_fn"
        return output + self.lift.log_offsets(rows) if name == with_offsets else output


def lifted(fit: Fit) -> Fit:
    """The same fit, if it has no simplex. Its draws must be an array of the model's coordinates."""
    shown, prior, stored = fit.parameters, fit.prior, fit.stored
    if shown is None or not (simplexes := _simplexes(fit)):
        return fit
    lift = Lift(fit.model.ndim, simplexes)
    points = lift.raised(fit.draws)

    def prior_draws(part: Array | None) -> Array | None:
        draws = prior.draws(part) if prior else None
        return None if draws is None else lift.raised(draws)

    return replace(
        fit,
        model=Lifted(fit.model, lift),
        draws=points,
        parameters=replace(shown, values=lambda x: shown.values(lift.lowered(x))),
        prior=prior and replace(prior, draws=prior_draws),
        stored=stored
        and replace(stored, points=points, values=stored.values + lift.log_offsets(points)),
    )


def _simplexes(fit: Fit) -> tuple[Simplex, ...]:
    """The vectors that sum to one, and whose coordinates are linear in their centred logs."""
    assert fit.parameters is not None
    theirs, ours = _by_stem(fit.parameters.names), _by_stem(fit.model.parameter_names)
    found: list[Simplex] = []
    for stem, columns in theirs.items():
        old = ours.get(stem + SUFFIX, np.empty(0, int))
        if len(old) != len(columns) - 1 or not len(old):
            continue
        y = np.tile(fit.draws[0], (len(old) + TESTED, 1))
        y[:, old] = np.random.default_rng(0).normal(size=(len(y), len(old)))
        shares = fit.parameters.values(y)[:, columns]
        if (shares <= 0).any() or not np.allclose(shares.sum(axis=1), 1):
            continue
        logs = np.log(shares) - np.log(shares).mean(axis=1, keepdims=True)
        matrix = np.linalg.lstsq(logs, y[:, old], rcond=1e-9)[0]
        if np.allclose(logs @ matrix, y[:, old], atol=1e-6):
            spread = (fit.draws[:, old] @ np.linalg.pinv(matrix)).std(axis=0).mean()
            names = [fit.parameters.names[k].replace(stem, stem + SUFFIX, 1) for k in columns]
            new = np.append(old, fit.model.ndim + len(found))
            found.append(Simplex(names, old, new, matrix - matrix.mean(axis=0), spread or 1.0))
    return tuple(found)


def _by_stem(names: tuple[str, ...]) -> dict[str, Array]:
    found: dict[str, list[int]] = {}
    for column, name in enumerate(names):
        found.setdefault(split_name(name)[0], []).append(column)
    return {stem: np.array(columns) for stem, columns in found.items()}
