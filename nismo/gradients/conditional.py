"""Draw the rest of a point given its hubs, and weigh it by the exact density.

The weight is an unbiased estimate of the hubs' marginal density, however poor the draw's law.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nismo.core.arrays import LOG_2PI, Array, moments, regularised
from nismo.core.candidates import Candidates
from nismo.gradients.annealing import Annealing
from nismo.gradients.banded import Banded
from nismo.gradients.ellipsoid import Ellipsoid
from nismo.gradients.interface import Coordinates
from nismo.gradients.shapes import Shapes
from nismo.gradients.structure import Structure
from nismo.model.callable import CallableModel

STEP = 0.02  # of the differences that give the coupled axes' curvatures, in their usual widths
RESOLUTION = 1e-12
FLATTEST = 1e-6  # of a single's usual curvature
Streams = Sequence[np.random.Generator]  # one a row, so that a row comes out the same in any batch


@dataclass(frozen=True)
class Plan:
    """How much is spent on a draw."""

    newton_steps: int = 1
    n_nodes: int = 0  # of the singles' shapes; with none they are Gaussian
    annealing: Annealing = Annealing()  # noqa: RUF009


@dataclass(frozen=True, eq=False)
class Regression:
    """Where the draws have the other axes, given the hubs."""

    intercept: Array
    slopes: Array
    spread: Array

    @classmethod
    def fit(cls, y: Array, weights: Array, hubs: Array) -> "Regression":
        share, (centre, covariance) = weights / weights.sum(), moments(y[:, hubs], weights)
        crossed = ((y[:, hubs] - centre).T * share) @ y
        slopes = np.linalg.solve(regularised(covariance, weights.sum()), crossed)
        intercept = share @ y - centre @ slopes
        residuals = y - intercept - y[:, hubs] @ slopes
        return cls(intercept, slopes, np.sqrt(share @ np.square(residuals, out=residuals)))


@dataclass(frozen=True, eq=False)
class Law:
    """The density of the other axes, for each row of hubs."""

    centre: Array  # whole rows
    widths: Array  # of the singles
    slopes: Array  # at their shapes' nodes
    coupled: Banded | Ellipsoid


@dataclass(frozen=True, eq=False)
class Recipe:
    """All but the model. With an ellipsoid for its ``start`` it has no hubs, and only anneals."""

    coordinates: Coordinates
    structure: Structure
    start: Regression | Ellipsoid
    plan: Plan
    has_copies: bool = False  # so that the last value is not where the last gradient was

    def cost(self, paths: int = 1) -> int:
        """The calls for one row's law, and for so many draws from it."""
        plan, probes = self.plan, self.structure.n_colours + 1
        path = plan.annealing.steps + 1 + (self.has_copies and plan.annealing.steps > 0)
        return plan.newton_steps * probes + plan.n_nodes + paths * path


class Conditional:
    def __init__(self, recipe: Recipe, model: CallableModel) -> None:
        self.structure, self.start, self.plan = recipe.structure, recipe.start, recipe.plan
        self.evaluate = partial(recipe.coordinates.evaluate, model)
        self.gradient = partial(recipe.coordinates.gradient, model)

    def law(self, hubs: Array) -> Law:
        singles, start = self.structure.singles, self.start
        if isinstance(start, Ellipsoid):
            none = np.empty((len(hubs), 0))
            return Law(np.tile(start.mean, (len(hubs), 1)), none, none, start)
        centre = start.intercept + hubs @ start.slopes
        centre[:, self.structure.hubs] = hubs
        widths = np.tile(start.spread[singles], (len(hubs), 1))
        for _ in range(self.plan.newton_steps):
            law = self._newton_step(centre, widths, start.spread)
            centre, widths = law.centre, law.widths
        if not self.plan.n_nodes:
            return law
        slopes = [
            self._slopes(centre, singles, node * widths)[:, singles] * widths
            for node in Shapes.of(self.plan.n_nodes).nodes
        ]
        return replace(law, slopes=np.array(slopes))

    def draw(self, law: Law, streams: Streams) -> Candidates:
        """Whole points, whose Psi is the weight."""
        y, singles = law.centre.copy(), self.structure.singles
        if self.plan.n_nodes:
            u = np.array([stream.random(len(singles)) for stream in streams])
            offsets, log_q = Shapes.of(self.plan.n_nodes).draw(law.slopes, u)
        else:
            log_q = _log_normal(offsets := _normal(streams, len(singles)))
        y[:, singles] += offsets * law.widths
        start = _normal(streams, len(self.structure.coupled))
        end, work = self._annealed(law, y, start, streams)
        y[:, self.structure.coupled] = law.coupled.outward(end)
        y[self._is_too_narrow(law)] = np.nan
        found = self.evaluate(y)
        return found.under(found.log_q0 + self._log_q(law, log_q, end) + work)

    def weigh(self, law: Law, y: Array, streams: Streams) -> Array:
        """The log weight of a path that ends at each of some points."""
        singles = self.structure.singles
        offsets = (y[:, singles] - law.centre[:, singles]) / law.widths
        if self.plan.n_nodes:
            log_q = Shapes.of(self.plan.n_nodes).log_prob(law.slopes, offsets)
        else:
            log_q = _log_normal(offsets)
        end = law.coupled.inward(y[:, self.structure.coupled])
        log_psi = self.evaluate(y).log_psi - self._log_q(law, log_q, end)
        return log_psi + self._annealed(law, y, end, streams, backward=True)[1]

    def moved(self, law: Law, y: Array, streams: Streams) -> Array:
        """Points of the posterior, after their coupled axes have wandered in it."""
        coupled, y = self.structure.coupled, y.copy()
        end = self._annealed(law, y, law.coupled.inward(y[:, coupled]), streams, settled=True)[0]
        y[:, coupled] = law.coupled.outward(end)
        return y

    def _is_too_narrow(self, law: Law) -> Array:
        """Far down a neck a draw rounds onto its mean, where the density would be far too high."""
        if isinstance(law.coupled, Ellipsoid):
            return np.zeros(len(law.centre), bool)
        assert isinstance(self.start, Regression)
        widths, latent = (
            np.hstack([law.widths, 1 / law.coupled.band[:, :, 0]]),
            self.structure.latent,
        )
        sizes = np.abs(law.centre[:, latent]) + self.start.spread[latent]
        return np.asarray((widths < RESOLUTION * sizes).any(axis=1))

    def _log_q(self, law: Law, of_singles: Array, unit: Array) -> Array:
        coupled = _log_normal(unit).sum(axis=1) - law.coupled.log_volume
        return (of_singles - np.log(law.widths)).sum(axis=1) + coupled

    def _annealed(
        self, law: Law, y: Array, unit: Array, streams: Streams, **kind: bool
    ) -> tuple[Array, Array]:
        coupled, points = self.structure.coupled, y.copy()

        def gradient(unit: Array) -> Array:
            points[:, coupled] = law.coupled.outward(unit)
            return law.coupled.pulled(self.gradient(points)[:, coupled])

        def normal() -> Array:
            return _normal(streams, len(coupled))

        return self.plan.annealing.run(unit, gradient, normal, **kind)

    def _newton_step(self, centre: Array, widths: Array, spread: Array) -> Law:
        """A single's curvature is taken across its whole width, where it is seldom negative."""
        s, steps = self.structure, STEP * spread[self.structure.coupled]
        below = self._slopes(centre, s.singles, -widths)
        band = np.zeros((len(centre), len(s.coupled), s.bandwidth + 1))
        for colour in range(s.n_colours):
            moved = centre.copy()
            moved[:, s.coupled] += steps * (s.colours == colour)
            change = below - self._slopes(moved, s.singles, widths)
            seen = s.colours[s.columns] == colour
            rows, columns = s.rows[seen], s.columns[seen]
            band[:, columns, rows - columns] = change[:, s.coupled[rows]] / steps[columns]
        usual = spread[s.coupled] ** -2
        coupled = Banded.of(centre[:, s.coupled], below[:, s.coupled], band, s.blocks, usual)

        curvature, usual = change[:, s.singles] / (2 * widths), spread[s.singles] ** -2
        curvature = np.where(curvature > FLATTEST * usual, curvature, usual)
        centre = centre.copy()
        centre[:, s.singles] += (below - change / 2)[:, s.singles] / curvature
        centre[:, s.coupled] = coupled.mean
        return Law(centre, curvature**-0.5, np.empty(0), coupled)

    def _slopes(self, centre: Array, axes: Array, offsets: Array) -> Array:
        points = centre.copy()
        points[:, axes] += offsets
        return self.gradient(points)


def _normal(streams: Streams, size: int) -> Array:
    return np.array([stream.standard_normal(size) for stream in streams])


def _log_normal(values: Array) -> Array:
    return -0.5 * (values**2 + LOG_2PI)
