"""A model's prior from named SciPy distributions."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nismo.core.arrays import Array, open_unit
from nismo.core.errors import InputError, ModelError
from nismo.model.draws.names import element_names


@dataclass(frozen=True, eq=False)
class Variable:
    """A named distribution, and the columns that its elements fill."""

    name: str
    law: Any
    shape: tuple[int, ...]
    columns: slice

    def take(self, theta: Array) -> Any:
        """Its values in a point or a batch; one scalar comes back as a number."""
        return theta[..., self.columns].reshape((*theta.shape[:-1], *self.shape))[()]


@dataclass(frozen=True, eq=False)
class Product:
    """Independent variables."""

    variables: tuple[Variable, ...]

    @property
    def names(self) -> list[str]:
        return [name for v in self.variables for name in element_names(v.name, map(range, v.shape))]

    @property
    def angles(self) -> list[int]:
        """The columns whose law is von Mises's; SciPy draws those within one turn of zero."""
        circular = (v for v in self.variables if _family(v.law) == "vonmises_line")
        return [i for v in circular for i in range(v.columns.start, v.columns.stop)]

    @property
    def bounds(self) -> Array:
        ends = [
            [np.broadcast_to(x, v.shape).ravel() for x in v.law.support()] for v in self.variables
        ]
        return np.hstack(ends).T

    def log_prob(self, theta: Array) -> Array:
        terms = self._apply(theta, lambda law, x: law.logpdf(x))
        # A pole at an end of the support, as in beta(0.5, 0.5), holds no mass.
        return np.where(terms == np.inf, -np.inf, terms).sum(axis=-1)

    def transform(self, u: Array) -> Array:
        return self._apply(open_unit(u), _quantile)

    def _apply(self, rows: Array, function: Callable[[Any, Array], Array]) -> Array:
        parts = [np.ravel(function(v.law, v.take(rows))) for v in self.variables]
        sizes = [v.columns.stop - v.columns.start for v in self.variables]
        shaped = [p.reshape(*rows.shape[:-1], n) for p, n in zip(parts, sizes, strict=True)]
        return np.concatenate(shaped, axis=-1)


@dataclass(frozen=True, eq=False)
class ByName:
    """Calls a likelihood with one keyword a variable."""

    function: Callable[..., Any]
    prior: Product

    def __call__(self, theta: Array) -> Any:
        try:
            return self.function(**{v.name: v.take(theta) for v in self.prior.variables})
        except IndexError as error:
            given = "one value" if theta.ndim == 1 else "a batch of values"
            raise ModelError(
                f"The likelihood raised {error!r}. Its arguments are named after the priors, so "
                f"each was given {given} of that parameter. vectorized= chooses between the two; "
                "a single argument with another name gets all the parameters as one array."
            ) from error


def _quantile(law: Any, u: Any) -> Array:
    return law.icdf(u) if hasattr(law, "icdf") else law.ppf(u)


def product(priors: Mapping[str, Any]) -> Product:
    if not isinstance(priors, Mapping) or not priors or not all(isinstance(k, str) for k in priors):
        raise InputError("priors must be a dict of names and SciPy distributions, and not empty.")
    variables, start = [], 0
    for name, given in priors.items():
        law = _on_the_line(given)
        shape = _checked_shape(name, law)
        variables.append(Variable(name, law, shape, slice(start, start + int(np.prod(shape)))))
        start = variables[-1].columns.stop
    return Product(tuple(variables))


def _family(law: Any) -> str | None:
    return getattr(getattr(law, "dist", None), "name", None)


def _on_the_line(law: Any) -> Any:
    """SciPy's von Mises density repeats for ever; its twin covers one turn."""
    if _family(law) != "vonmises":
        return law
    from scipy import stats

    return stats.vonmises_line(*law.args, **law.kwds)


def _checked_shape(name: str, law: Any) -> tuple[int, ...]:
    try:
        with np.errstate(all="ignore"):
            law.support()
            # A very diffuse law overflows at most of its quantiles.
            points = np.array([_quantile(law, u) for u in (0.6180339887, 0.0618034, 0.9618034)])
            usable = np.isfinite(points) & np.isfinite([law.logpdf(point) for point in points])
    except (AttributeError, TypeError) as error:
        raise InputError(
            f"The prior of {name!r} must be a continuous univariate SciPy distribution with its "
            f"parameters set, such as stats.norm(0, 1), not {law!r}. Fix a constant inside the "
            "likelihood; for a joint prior, give CallableModel a log_prior_fn."
        ) from error
    if not usable.any(axis=0).all():
        raise InputError(
            f"The prior of {name!r} has no density: it is discrete, or its parameters are invalid."
        )
    return points.shape[1:]


def takes_names(function: Callable[..., Any], names: list[str]) -> bool:
    """Whether the likelihood takes a keyword for each prior, rather than one array."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # compiled, or not a function, which the model reports
        return False
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError as error:
        required = [p.name for p in signature.parameters.values() if p.default is p.empty]
        if _takes_one(signature) and (len(names) == 1 or not set(required) & set(names)):
            return False
        raise InputError(
            f"The likelihood's arguments {signature} do not match the priors {names}: {error}. "
            "It must take one argument for each prior, or one array under another name."
        ) from error
    # A bare (*args, **kwargs), as a decorator leaves, says nothing: it gets the array.
    return set(names) <= set(signature.parameters) or not _takes_one(signature)


def _takes_one(signature: inspect.Signature) -> bool:
    try:
        signature.bind(None)
    except TypeError:
        return False
    return True
