"""The user's model, and the one place where its functions are called and their output checked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.candidates import Candidates, blank
from nismo.core.errors import InputError, ModelError, NISMOError
from nismo.model.priors import ByName, product, takes_names

# Below this a float cannot resolve a tenth of a nat: the value is a stand-in for -inf.
SENTINEL = -1e15
BATCHED = (
    "With vectorized=True it takes an (n, ndim) array and returns n values. If it takes one "
    "point at a time, pass vectorized=False."
)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class CallableModel:
    """A likelihood and a normalised prior.

    Parameters
    ----------
    ndim
        The number of parameters; optional when ``parameter_names`` is given.
    parameter_names
        One name a parameter; ``x0, x1, ...`` by default.
    log_likelihood_fn
        The natural log of the likelihood, never called where the prior is zero. It may return
        ``(log_likelihood, blobs)``, where the blobs are numbers, or a dict of them, for each
        point.
    log_prior_fn
        The log of the prior density, with every normalising constant; -inf outside its
        support. ``evidence(model)`` without draws can do with ``prior_transform`` alone.
    vectorized
        True: each function takes an ``(n, ndim)`` array. False: one ``(ndim,)`` point.
    bounds
        ``(ndim, 2)``, infinite or None where open. Outside them the prior counts as zero.
    periodic
        Names or indices of parameters whose period is their bounds.
    prior_transform
        Maps the unit cube to the prior. It lets ``evidence`` look for mass that the draws
        missed, or start with no draws.
    """

    ndim: int
    parameter_names: tuple[str, ...]
    log_likelihood_fn: Callable[..., Any]
    log_prior_fn: Callable[..., Any] | None
    vectorized: bool
    bounds: Array
    periodic: tuple[int, ...]
    prior_transform: Callable[..., Any] | None

    def __init__(
        self,
        ndim: int | None = None,
        parameter_names: Sequence[str] | None = None,
        log_likelihood_fn: Callable[..., Any] | None = None,
        log_prior_fn: Callable[..., Any] | None = None,
        vectorized: bool = True,
        bounds: Any = None,
        periodic: Sequence[str | int] = (),
        prior_transform: Callable[..., Any] | None = None,
    ) -> None:
        if ndim is None and parameter_names is not None:
            ndim = 1 if isinstance(parameter_names, str) else len(parameter_names)
        ndim = validate.integer("ndim", ndim, high=validate.MAX_NDIM)
        names = validate.names(parameter_names, ndim)
        box, columns = validate.support(bounds, periodic, names)
        functions = {
            "log_likelihood_fn": log_likelihood_fn,
            "log_prior_fn": log_prior_fn,
            "prior_transform": prior_transform,
        }
        for name, function in functions.items():
            if not callable(function) and (function is not None or name == "log_likelihood_fn"):
                raise InputError(f"{name} must be a function, not {function!r}.")
        if log_prior_fn is None and prior_transform is None:
            raise InputError("The model needs a prior: give log_prior_fn or prior_transform.")
        if vectorized not in (True, False):
            raise InputError(f"vectorized must be True or False, not {vectorized!r}.")
        self.__dict__.update(functions, ndim=ndim, parameter_names=names, bounds=box)
        self.__dict__.update(vectorized=bool(vectorized), periodic=columns)

    @classmethod
    def from_priors(
        cls,
        priors: Mapping[str, Any],
        log_likelihood_fn: Callable[..., Any],
        *,
        vectorized: bool | None = None,
        periodic: Sequence[str | int] = (),
    ) -> "CallableModel":
        """A model whose prior density, bounds and transform come from SciPy distributions.

        Parameters
        ----------
        priors
            A continuous distribution for each name: frozen, as ``stats.norm(0, 5)``, or of the
            newer kind, as ``stats.Normal(mu=0, sigma=5)``. One with array parameters is a
            vector, whose elements are named ``b[0]``, ``b[1]``, ...
        log_likelihood_fn
            Takes one argument for each name, or one array in the order of ``priors``.
        vectorized
            Whether it takes batches. By default a function of named arguments gets one point at
            a time, and a function of one array gets ``(n, ndim)``.
        periodic
            Names or indices of parameters whose period is their prior's support.
        """
        prior, by_name = product(priors), takes_names(log_likelihood_fn, list(priors))
        return BatchedPriorModel(
            parameter_names=prior.names,
            log_likelihood_fn=ByName(log_likelihood_fn, prior) if by_name else log_likelihood_fn,
            log_prior_fn=prior.log_prob,
            vectorized=not by_name if vectorized is None else vectorized,
            bounds=prior.bounds,
            periodic=periodic,
            prior_transform=prior.transform,
        )

    def __repr__(self) -> str:
        return f"CallableModel(ndim={self.ndim}, vectorized={self.vectorized})"

    def log_prior(self, theta: Array) -> Array:
        """The log prior of each row."""
        if self.log_prior_fn is None:
            raise InputError(
                "Working from draws or a q0 needs the prior's density: give log_prior_fn. With "
                "prior_transform alone, call nismo.evidence(model) without draws."
            )
        inside: Any = ((theta >= self.bounds[:, 0]) & (theta <= self.bounds[:, 1])).all(axis=1)
        values = np.full(len(theta), -np.inf)
        if inside.any():
            output = self._call("log_prior_fn", theta[inside])
            values[inside] = self._checked("log_prior_fn", output, theta, inside)
        values[values < SENTINEL] = -np.inf
        return values

    def transform(self, u: Array) -> Array:
        """The prior draws for rows of the unit cube."""
        output = validate.floats(
            "prior_transform's output", self._call("prior_transform", u.copy())
        )
        if output.shape != u.shape and not (self.ndim == 1 and output.size == u.size):
            raise ModelError(
                f"prior_transform returned shape {output.shape} for input of shape {u.shape}. "
                "Like the likelihood, it takes a batch unless vectorized=False."
            )
        if len(bad := np.flatnonzero(np.isnan(output := output.reshape(u.shape)).any(axis=1))):
            raise ModelError(f"prior_transform returned NaN for the unit-cube point {u[bad[0]]}.")
        return output

    def evaluate(self, theta: Array, log_q0: Array) -> Candidates:
        """Evaluate the prior, then the likelihood wherever the prior is positive."""
        n, log_prior = len(theta), self.log_prior(theta)
        called = log_prior > -np.inf
        log_likelihood, log_psi, blobs = np.full(n, -np.inf), np.full(n, -np.inf), None
        if called.any():
            # Indexing copies, so a function that changes its argument harms nothing.
            output, extra = self._split(self._call("log_likelihood_fn", theta[called]))
            log_likelihood[called] = self._checked("log_likelihood_fn", output, theta, called)
            if extra is not None:
                extra = _blob_array(extra, int(called.sum()))
                blobs = blank(extra, n)
                blobs[called] = extra
            real = log_likelihood > SENTINEL
            log_psi[real] = log_likelihood[real] + log_prior[real] - log_q0[real]
        counts = called.astype(np.int32), np.zeros(n, np.int32)
        birth = np.full(n, np.nan)
        return Candidates(theta, log_likelihood, log_prior, log_q0, log_psi, birth, *counts, blobs)

    def describe(self, point: Array) -> str:
        """A point as ``name=value`` pairs."""
        return validate.describe(point, self.parameter_names)

    def _call(self, name: str, rows: Array) -> Any:
        function = getattr(self, name)
        if not self.vectorized:
            return [function(row) for row in rows]
        try:
            return function(rows)
        except NISMOError:
            raise
        except (IndexError, TypeError, ValueError) as error:
            raise ModelError(
                f"{name} raised {error!r} on an array of shape {rows.shape}. {BATCHED}"
            ) from error

    def _split(self, output: Any) -> tuple[Any, Any]:
        """Separate the log likelihoods from any blobs."""
        if self.vectorized:
            if isinstance(output, tuple) and len(output) > 1 and np.ndim(output[0]) > 0:
                return output[0], output[1] if len(output) == 2 else np.column_stack(output[1:])
            return output, None
        rich = [row[1:] if isinstance(row, tuple) else () for row in output]
        values = [row[0] if isinstance(row, tuple) else row for row in output]
        extras: list[Any] = [row[0] if len(row) == 1 else row for row in rich if row]
        if not extras:
            return values, None
        # A bare value, such as an early `return -np.inf`, stands for a point with no blobs.
        present = np.array([bool(row) for row in rich])
        if isinstance(extras[0], Mapping):
            stacked = _blob_array({k: [e.get(k) for e in extras] for k in extras[0]}, len(extras))
        else:
            stacked = _blob_array(extras, len(extras))
        blobs = blank(stacked, len(output))
        blobs[present] = stacked
        return values, blobs

    def _checked(self, name: str, output: Any, theta: Array, rows: Array) -> Array:
        n = np.count_nonzero(rows)
        if isinstance(output, list):  # some points may give a number, and others an array of one
            output = [v.item() if isinstance(v, np.ndarray) and v.size == 1 else v for v in output]
        try:
            values = validate.floats(f"The output of {name}", output)
        except InputError as error:
            raise ModelError(str(error)) from error
        if values.shape not in ((n,), (n, 1)) and not (n == 1 and values.shape == ()):
            advice = BATCHED if self.vectorized else "It must return one number for each point."
            raise ModelError(f"{name} returned shape {values.shape} for {n} points. {advice}")
        values = values.reshape(n)
        if not (values < np.inf).all():
            bad = np.flatnonzero(~(values < np.inf))[0]
            raise ModelError(
                f"{name} returned {'NaN' if np.isnan(values[bad]) else '+inf'} at "
                f"{self.describe(theta[rows][bad])}. Return -inf where "
                "the density is zero, or exclude such points with bounds or the prior."
            )
        return values


class BatchedPriorModel(CallableModel):
    """A model whose prior takes batches even when its likelihood takes one point at a time."""

    def _call(self, name: str, rows: Array) -> Any:
        if name == "log_likelihood_fn":
            return super()._call(name, rows)
        return getattr(self, name)(rows)


def _blob_array(extra: Any, n: int) -> Array:
    """Blobs as floats, one a row; a dict becomes a structured array."""
    if isinstance(extra, Mapping):
        columns = {str(key): _blob_array(value, n) for key, value in extra.items()}
        array = np.zeros(n, [(key, float, value.shape[1:]) for key, value in columns.items()])
        for key, value in columns.items():
            array[key] = value
        return array
    if not (isinstance(extra, np.ndarray) and extra.dtype.names and not extra.dtype.hasobject):
        extra = validate.floats("The likelihood's extra values", extra)
    if extra.shape[:1] != (n,):
        raise ModelError(
            f"The likelihood's extra values have shape {extra.shape}; they need one row for "
            f"each of the {n} points."
        )
    return extra
