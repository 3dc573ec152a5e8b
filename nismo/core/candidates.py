"""The record of aligned arrays in which points travel."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from nismo.core.arrays import Array
from nismo.core.errors import ModelError
from nismo.core.storage import Record

# Below this a float cannot resolve a tenth of a nat, and a point has no weight.
SENTINEL = -1e15
LOWEST = -1e150  # the lowest height whose slope is followed; its square is still finite
# A log q0 from which a point is an atom: draws pile up on it, so its Psi is nil and needs no call.
ATOM = 1e7


@dataclass(frozen=True, eq=False, repr=False)
class Candidates(Record, tag="Candidates"):
    """Evaluated points, one a row.

    Attributes
    ----------
    points, log_likelihood, log_prior, log_q0, log_psi
        ``log_psi = log_likelihood + log_prior - log_q0``. Where the prior is zero the
        likelihood was not called, and is recorded as -inf.
    birth
        The log Psi that the point had to exceed. NaN means unconstrained, which differs from
        -inf: an unconstrained point could have had zero Psi.
    n_calls, n_accepted
        The likelihood calls spent on the point, and the moves that its walk accepted.
    blobs
        The likelihood's extra values, or None. Zero where the likelihood was not called.
    """

    points: Array
    log_likelihood: Array
    log_prior: Array
    log_q0: Array
    log_psi: Array
    birth: Array
    n_calls: Array
    n_accepted: Array
    blobs: Array | None = None

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Any) -> "Candidates":
        return Candidates(**{name: column[rows] for name, column in self.columns().items()})

    def __repr__(self) -> str:
        return f"Candidates({len(self)} points in {self.points.shape[1]} dimensions)"

    @property
    def log_posterior(self) -> Array:
        """The unnormalised log posterior; -inf wherever Psi is zero."""
        return np.where(self.log_psi > -np.inf, self.log_likelihood + self.log_prior, -np.inf)

    @property
    def height(self) -> Array:
        """The same, but finite below ``SENTINEL``, where it may still slope towards the mass."""
        return self.log_likelihood + self.log_prior

    def under(self, log_q0: Array) -> "Candidates":
        """The same points with Psi for another q0."""
        log_psi = log_ratio(self.log_likelihood, self.log_prior, log_q0)
        return replace(self, log_q0=log_q0, log_psi=log_psi)

    def columns(self) -> dict[str, Array]:
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}

    def table(self) -> Array:
        """One structured array."""
        columns = self.columns()
        table = np.empty(len(self), [(k, v.dtype, v.shape[1:]) for k, v in columns.items()])
        for name, column in columns.items():
            table[name] = column
        return table

    @staticmethod
    def from_table(table: Array) -> "Candidates":
        return Candidates(**{name: table[name].copy() for name in table.dtype.names or ()})

    @staticmethod
    def join(parts: Sequence["Candidates"]) -> "Candidates":
        if len(parts) == 1:
            return parts[0]
        names = [f.name for f in fields(Candidates) if f.name != "blobs"]
        joined = {name: np.concatenate([getattr(p, name) for p in parts]) for name in names}
        like = next((p.blobs for p in parts if p.blobs is not None), None)
        if like is not None:
            blobs = [p.blobs if p.blobs is not None else blank(like, len(p)) for p in parts]
            try:
                joined["blobs"] = np.concatenate(blobs)
            except (TypeError, ValueError) as error:
                raise ModelError(
                    f"The likelihood's extra values must have one shape at every point: {error}"
                ) from error
        return Candidates(**joined)


def log_ratio(log_likelihood: Array, log_prior: Array, log_q0: Array) -> Array:
    """Log Psi."""
    log_psi, real = np.full(len(log_q0), -np.inf), log_likelihood > SENTINEL
    log_psi[real] = log_likelihood[real] + log_prior[real] - log_q0[real]
    return log_psi


def blank(like: Array, n: int) -> Array:
    """Blobs for ``n`` rows at which the likelihood was not called."""
    return np.zeros((n, *like.shape[1:]), like.dtype)
