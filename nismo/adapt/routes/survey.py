"""Find a model's structure and its copies, which every route starts from."""

from dataclasses import dataclass

from nismo.adapt.peaks import MAX_NDIM
from nismo.adapt.routes import copies
from nismo.adapt.routes.probes import probing
from nismo.adapt.run import Run
from nismo.core import validate
from nismo.core.arrays import Array
from nismo.gradients.folded import Folded
from nismo.gradients.graph import Prober
from nismo.gradients.interface import Coordinates
from nismo.gradients.structure import Structure
from nismo.gradients.unbounded import Unbounded
from nismo.morph.copies import Copies


@dataclass(frozen=True, eq=False)
class Survey:
    coordinates: Coordinates
    structures: list[Structure]
    phrases: tuple[str, ...] = ()  # for the symmetries
    log_copies: float = 0.0


def surveyed(run: Run, coordinates: Unbounded, draws: Array, widths: Array) -> Survey | None:
    """None if there are copies that only a Morph of all the axes can count."""
    names = run.pool.model.parameter_names
    with probing(run.pool, "graph", coordinates) as probes:
        graph = Prober(probes.gradient, draws[0], widths).graph()
    structures = Structure.options(graph, names) if graph else []
    found = [copies.find(run, coordinates, draws, structure) for structure in structures[-1:]]
    # A search of every axis takes about four calls for each.
    if len(names) <= (MAX_NDIM if structures else validate.MAX_DENSE):
        found.append(copies.find(run, coordinates, draws))
    best = max(filter(None, found), key=lambda one: one.symmetry.log_order, default=None)
    counted = best.symmetry.log_order if best else 0.0
    sought = coordinates.periodic and len(names) <= validate.MAX_DENSE
    if sought and copies.log_count(run, coordinates.own(draws)) > counted + 1e-9:
        return None
    if best is None or not best.symmetry:
        return Survey(coordinates, structures)
    folded = Folded(coordinates, Copies.fit(best.symmetry, draws))
    return Survey(folded, structures, tuple(best.phrases), best.symmetry.log_order)
