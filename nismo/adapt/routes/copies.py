"""Find the symmetries that make distinct copies of the posterior, for a route to count."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nismo.adapt import symmetries
from nismo.adapt.peaks import CutShort
from nismo.adapt.run import Run
from nismo.core.arrays import Array
from nismo.gradients.models import Slice
from nismo.gradients.structure import Structure, stems
from nismo.gradients.unbounded import Unbounded
from nismo.morph.copies import worth_fitting
from nismo.morph.layered import Layers
from nismo.morph.symmetry import IMPLIED, Exchange, Symmetry
from nismo.morph.training import Sample
from nismo.parallel.dispatch import Derive

LARGEST_BLOCK = 12  # whose members are told apart


@dataclass(frozen=True, eq=False)
class Found:
    symmetry: Symmetry  # of all the axes
    phrases: list[str]


def find(
    run: Run, coordinates: Unbounded, draws: Array, structure: Structure | None = None
) -> Found | None:
    """With a structure, the axes of one kind move together; without, every axis is searched."""
    labels, pattern = _kinds(run.pool.model.parameter_names, draws[0], structure)
    distinct = tuple(dict.fromkeys(labels))
    places = np.array([*map({label: k for k, label in enumerate(distinct)}.get, labels)])
    sizes = np.bincount(places, pattern**2) + 1e-300
    rows = np.array([np.bincount(places, draw * pattern) for draw in draws]) / sizes
    derive = partial(Slice, coordinates, places, pattern, distinct)
    if (symmetry := _distinct(run, f"slice {len(distinct)}", derive, rows)) is None:
        return None
    return Found(_lifted(symmetry, places), symmetry.described(distinct))


def log_count(run: Run, draws: Array) -> float:
    """Of the copies in the model's own coordinates, where a periodic axis has not been cut open."""
    symmetry = _distinct(run, "angles", lambda model: model, draws)
    return symmetry.log_order if symmetry else 0.0


def _distinct(run: Run, name: str, derive: Derive, rows: Array) -> Symmetry | None:
    with run.pool.section(name, derive, 1) as pool:
        tested = pool.evaluate(rows[: symmetries.TESTED_DRAWS])
        layers = Layers(pool.model.bounds, pool.model.periodic)
        if tested is None or (symmetry := symmetries.find(pool, layers, tested)[0]) is None:
            raise CutShort
    tile = worth_fitting(symmetry, Sample(rows, np.ones(len(rows)))) if symmetry else None
    return tile[0].symmetry if tile else None


def _kinds(
    names: tuple[str, ...], draw: Array, structure: Structure | None
) -> tuple[list[str], Array]:
    """Each axis's kind, and its multiple of that kind's coordinate, which a block shares."""
    labels, pattern = list(names), np.ones(len(names))
    if structure is not None:
        variables = stems(names)
        blocks = np.split(structure.coupled, np.flatnonzero(np.diff(structure.blocks)) + 1)
        for block in (*structure.singles[:, None], *map(np.sort, blocks)):
            small = len(block) <= LARGEST_BLOCK
            for k, axis in enumerate(block):
                labels[axis] = f"{variables[axis]}[*, {k * small}]"
                pattern[axis] = draw[block[0] if small else axis]
    return labels, pattern


def _lifted(symmetry: Symmetry, places: Array) -> Symmetry:
    """The same maps of all the axes. Groups of unequal sizes cannot be exchanged."""
    exchanges: list[Exchange] = []
    for exchange in symmetry.exchanges:
        members = [
            [np.flatnonzero(places == kind) if kind != IMPLIED else [kind] for kind in group]
            for group in exchange.groups
        ]
        if len(sizes := {tuple(map(len, group)) for group in members}) == 1:
            groups = np.array([np.concatenate(group) for group in members])
            flips = np.repeat(exchange.flips, sizes.pop(), axis=1)
            exchanges.append(replace(exchange, groups=groups, flips=flips))
    return Symmetry(symmetry.bounds[places], (), tuple(exchanges), symmetry.joint[:, places])
