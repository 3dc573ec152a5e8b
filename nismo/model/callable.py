"""The user's model, and the one place where its functions are called and their output checked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.candidates import ATOM, SENTINEL, Candidates, blank, log_ratio
from nismo.core.errors import InputError, ModelError, NISMOError
from nismo.model.blobs import blob_array, split
from nismo.model.priors import ByName, product, takes_names

BATCH_SIZE = 256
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
    batch_size
        The most rows that any of these functions gets at once.
    gradient_fn
        The gradient of the log prior plus the log likelihood, with the shape of its argument. It
        is called only inside the bounds, and with their values counts as one call.
    """

    ndim: int
    parameter_names: tuple[str, ...]
    log_likelihood_fn: Callable[..., Any]
    log_prior_fn: Callable[..., Any] | None
    vectorized: bool
    bounds: Array
    periodic: tuple[int, ...]
    prior_transform: Callable[..., Any] | None
    batch_size: int
    gradient_fn: Callable[..., Any] | None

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
        batch_size: int = BATCH_SIZE,
        gradient_fn: Callable[..., Any] | None = None,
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
            "gradient_fn": gradient_fn,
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
        self.__dict__.update(batch_size=validate.integer("batch_size", batch_size))

    @classmethod
    def from_priors(
        cls,
        priors: Mapping[str, Any],
        log_likelihood_fn: Callable[..., Any],
        *,
        vectorized: bool | None = None,
        periodic: Sequence[str | int] = (),
        batch_size: int = BATCH_SIZE,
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
            Names or indices of parameters whose period is their prior's support. A von Mises
            parameter always is.
        batch_size
            The most rows that the likelihood gets at once.
        """
        prior, by_name = product(priors), takes_names(log_likelihood_fn, list(priors))
        declared = validate.support(prior.bounds, periodic, tuple(prior.names))[1]
        return BatchedPriorModel(
            parameter_names=prior.names,
            log_likelihood_fn=ByName(log_likelihood_fn, prior) if by_name else log_likelihood_fn,
            log_prior_fn=prior.log_prob,
            vectorized=not by_name if vectorized is None else vectorized,
            bounds=prior.bounds,
            periodic=sorted({*declared, *prior.angles}),
            prior_transform=prior.transform,
            batch_size=batch_size,
        )

    @classmethod
    def from_log_density(
        cls,
        log_density_fn: Callable[..., Any],
        ndim: int | None = None,
        parameter_names: Sequence[str] | None = None,
        *,
        vectorized: bool = True,
        bounds: Any = None,
        periodic: Sequence[str | int] = (),
        batch_size: int = BATCH_SIZE,
        gradient_fn: Callable[..., Any] | None = None,
    ) -> "CallableModel":
        """A model whose prior and likelihood come as one function; it needs posterior draws.

        Log Z is then the log of the density's integral, so keep every constant of both. The
        result's ``log_likelihood`` holds the whole density, and its ``log_prior`` is zero. The
        other arguments are as in ``CallableModel``.
        """
        return cls(
            ndim,
            parameter_names,
            log_density_fn,
            no_prior,
            vectorized,
            bounds,
            periodic,
            None,
            batch_size,
            gradient_fn,
        )

    def __repr__(self) -> str:
        return f"CallableModel(ndim={self.ndim}, vectorized={self.vectorized})"

    def log_prior(self, theta: Array) -> Array:
        """The log prior of each row."""
        values = np.concatenate([self._log_prior(rows) for rows in self._batches(theta)])
        if np.isnan(values).any():
            raise self._unusable("log_prior_fn", "NaN", theta[np.isnan(values)][0])
        return values

    def log_prior_far_out(self, theta: Array) -> Array:
        """The same where no run would call it, so that an overflow or an error counts as zero."""
        try:
            with np.errstate(all="ignore"):
                values = np.concatenate([self._log_prior(rows) for rows in self._batches(theta)])
        except Exception:  # whatever the user's code raises so far out
            if len(theta) == 1:
                return np.full(1, -np.inf)
            parts = np.array_split(theta, min(len(theta), 8))
            values = np.concatenate([self.log_prior_far_out(rows) for rows in parts])
        return np.fmax(values, -np.inf)

    def transform(self, u: Array) -> Array:
        """The prior draws for rows of the unit cube."""
        return np.vstack([self._transform(rows) for rows in self._batches(u)])

    def gradient(self, theta: Array) -> Array:
        """The gradient of the log posterior at each row."""
        return np.vstack([self._gradient(rows) for rows in self._batches(theta)])

    def evaluate(self, theta: Array, log_q0: Array) -> Candidates:
        """Evaluate the prior, then the likelihood wherever the prior is positive.

        Where either is NaN, Psi is zero; the caller decides whether that can stand.
        """
        batches = zip(self._batches(theta), self._batches(log_q0), strict=True)
        return Candidates.join([self._evaluate(*batch) for batch in batches])

    def refuse_nan(self, found: Candidates) -> None:
        for name in ("log_prior", "log_likelihood"):
            if (bad := np.isnan(getattr(found, name))).any():
                raise self._unusable(f"{name}_fn", "NaN", found.points[bad][0])

    def describe(self, point: Array) -> str:
        """A point as ``name=value`` pairs."""
        return validate.describe(point, self.parameter_names)

    def _batches(self, rows: Array) -> list[Array]:
        return [rows[i : i + self.batch_size] for i in range(0, len(rows) or 1, self.batch_size)]

    def _log_prior(self, theta: Array) -> Array:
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

    def _transform(self, u: Array) -> Array:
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

    def _gradient(self, theta: Array) -> Array:
        output = validate.floats("gradient_fn's output", self._call("gradient_fn", theta.copy()))
        if output.shape != theta.shape and not (self.ndim == 1 and output.size == theta.size):
            raise ModelError(
                f"gradient_fn returned shape {output.shape} for input of shape {theta.shape}. "
                "Like the likelihood, it takes a batch unless vectorized=False."
            )
        return output.reshape(theta.shape)

    def _evaluate(self, theta: Array, log_q0: Array) -> Candidates:
        n, log_prior = len(theta), self._log_prior(theta)
        called = (log_prior > -np.inf) & (log_q0 < ATOM)
        log_likelihood, blobs = np.full(n, -np.inf), None
        if called.any():
            # Indexing copies, so a function that changes its argument harms nothing.
            output, extra = split(self._call("log_likelihood_fn", theta[called]), self.vectorized)
            log_likelihood[called] = self._checked("log_likelihood_fn", output, theta, called)
            if extra is not None:
                extra = blob_array(extra, int(called.sum()))
                blobs = blank(extra, n)
                blobs[called] = extra
        densities = log_likelihood, log_prior, log_q0
        counts = called.astype(np.int32), np.zeros(n, np.int32)
        return Candidates(
            theta, *densities, log_ratio(*densities), np.full(n, np.nan), *counts, blobs
        )

    def _call(self, name: str, rows: Array) -> Any:
        function = getattr(self, name)
        if not self.vectorized and function is not no_prior:
            return [function(row) for row in rows]
        try:
            return function(rows)
        except NISMOError:
            raise
        except (IndexError, TypeError, ValueError) as error:
            raise ModelError(
                f"{name} raised {error!r} on an array of shape {rows.shape}. {BATCHED}"
            ) from error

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
        if (bad := values == np.inf).any():
            raise self._unusable(name, "+inf", theta[rows][bad][0])
        return values

    def _unusable(self, name: str, value: str, point: Array) -> ModelError:
        return ModelError(
            f"{name} returned {value} at {self.describe(point)}. Return -inf where "
            "the density is zero, or exclude such points with bounds or the prior."
        )


class BatchedPriorModel(CallableModel):
    """A model whose prior is batched even if its likelihood is not, and by default normalised."""

    prior_error = 0.0  # of the log of its mass

    def _call(self, name: str, rows: Array) -> Any:
        if name in ("log_likelihood_fn", "gradient_fn"):
            return super()._call(name, rows)
        return getattr(self, name)(rows)


def no_prior(theta: Array) -> Array:
    """Stands in for a prior that is part of the likelihood, and so cannot be checked."""
    return np.zeros(theta.shape[:-1])
