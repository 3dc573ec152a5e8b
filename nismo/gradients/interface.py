"""What the routes need of the coordinates that they work in."""

from typing import Protocol

from nismo.core.arrays import Array
from nismo.core.candidates import Candidates
from nismo.model.callable import CallableModel


class Coordinates(Protocol):
    def straightened(self, y: Array, /) -> Array:
        """The coordinates of rows that have no bounds."""
        ...

    def evaluate(self, model: CallableModel, rows: Array, /) -> Candidates:
        """The model at the parameters, with Psi the density of the coordinates."""
        ...

    def gradient(self, model: CallableModel, rows: Array, /) -> Array:
        """Of the log of that density; always finite."""
        ...
