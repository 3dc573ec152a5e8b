"""Divide the axes into hubs, which a Morph fits, and the rest, which are drawn given them."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from nismo.core.arrays import Array
from nismo.gradients.graph import MOST_TIED, Graph

FEW = 3  # elements, up to which a variable is not one of groups
LEAST_LATENT = 4
MOST_FLOPS = 5e7  # of one Cholesky factor, or of so many for each thousand axes
MOST_COLOURS = 300
AFFORDABLE = 50_000  # calls


@dataclass(frozen=True, eq=False)
class Structure:
    """Given the ``hubs``, each of the ``singles`` is independent of all else.

    The Hessian of the ``coupled`` axes is banded in their order, with entries at ``rows`` and
    ``columns`` on and below its diagonal. No two axes of one colour share a neighbour, so that
    one gradient gives all of their columns (Curtis, Powell & Reid 1974).
    """

    hubs: Array
    singles: Array
    coupled: Array
    rows: Array
    columns: Array
    colours: Array
    blocks: Array  # of the coupled axes, a label each, in ascending order
    is_hierarchy: bool = False  # whether most of the other axes are tied to a hub

    @property
    def latent(self) -> Array:
        return np.append(self.singles, self.coupled)

    @property
    def n_colours(self) -> int:
        return int(self.colours.max(initial=0)) + 1

    @property
    def bandwidth(self) -> int:
        return int((self.rows - self.columns).max(initial=0))

    @classmethod
    def none(cls, ndim: int) -> "Structure":
        nothing = np.empty(0, int)
        return cls(nothing, nothing, np.arange(ndim), nothing, nothing, nothing, nothing)

    @classmethod
    def options(cls, graph: Graph, names: tuple[str, ...]) -> list["Structure"]:
        """The cheapest comes last. One with no groups among its hubs comes first, if affordable,
        since a Morph follows their neck less surely."""
        found = (cls._without(graph, hubs) for hubs in _hubs(graph, _scalars(names)))
        return [structure for structure in found if structure]

    @classmethod
    def _without(cls, graph: Graph, hubs: Array) -> "Structure | None":
        """None if nothing worth the effort is left."""
        latent = np.delete(np.arange(ndim := graph.links.shape[0]), hubs)
        if len(latent) < max(LEAST_LATENT, len(hubs) / 2):
            return None
        single = graph.links[latent][:, latent].sum(axis=1) == 0
        coupled, blocks = _banded(graph.links, latent[~single])
        links = graph.links[coupled][:, coupled] + sparse.csr_array(
            sparse.identity(len(coupled), bool)
        )
        rows, columns = sparse.tril(links).nonzero()
        flops = len(coupled) * float((rows - columns).max(initial=0)) ** 2
        too_dense = links.sum(axis=1).max(initial=0) > MOST_COLOURS
        if too_dense or flops > MOST_FLOPS * max(ndim / 1_000, 1):
            return None
        tied = len(graph.central) > 0 or np.mean(graph.links[latent][:, hubs].sum(axis=1) > 0) > 0.5
        return cls(
            hubs, latent[single], coupled, rows, columns, _colours(links), blocks, bool(tied)
        )


def evaluations(n_hubs: int) -> int:
    """About how many points the adaptive loop takes to integrate so many axes."""
    return 1_500 + 50 * n_hubs + 3 * n_hubs**2


def stems(names: tuple[str, ...]) -> list[str]:
    """The names without their indices."""
    return [re.sub(r"\[.*|\d+", "", name) for name in names]


def alone(names: tuple[str, ...]) -> Array:
    """The axes of variables that are too small to be groups."""
    sizes = Counter(given := stems(names))
    return np.flatnonzero([sizes[stem] <= FEW for stem in given])


def _scalars(names: tuple[str, ...]) -> Array:
    """Those, if they stand among groups. They set scales, however few they are tied to."""
    found = alone(names)
    return found if len(found) <= min(len(names) / 2, MOST_TIED) else found[:0]


def _hubs(graph: Graph, scalars: Array) -> list[Array]:
    """Take out the axis with the most neighbours, for as long as that lowers the cost."""
    links, degrees = graph.links, graph.links.sum(axis=1).astype(float)
    first, taken, costs = np.union1d(graph.central, scalars).tolist(), list[int](), {}
    while len(taken) < min(max(MOST_TIED, len(first)), len(degrees)):
        taken.append(axis := first[len(taken)] if len(taken) < len(first) else degrees.argmax())
        degrees[links.indices[links.indptr[axis] : links.indptr[axis + 1]]] -= 1
        degrees[axis] = -np.inf
        if len(taken) >= len(first):
            # A draw takes a call for each colour, one where it starts, and one where it ends.
            costs[len(taken)] = (max(degrees.max(), 0) + 3) * evaluations(len(taken))
    counts = {min(costs, key=costs.__getitem__)}
    counts |= {len(first)} if costs.get(len(first), np.inf) < AFFORDABLE else set()
    return [np.sort(taken[:count]) for count in sorted(counts)]


def _banded(links: sparse.csr_array, axes: Array) -> tuple[Array, Array]:
    """The axes in an order that keeps neighbours close, and their blocks."""
    if not len(axes):
        return axes, axes
    among = sparse.csr_matrix(links[axes][:, axes])
    order = csgraph.reverse_cuthill_mckee(among, symmetric_mode=True)
    labels = csgraph.connected_components(among, directed=False)[1]
    order = order[np.argsort(labels[order], kind="stable")]
    return axes[order], labels[order]


def _colours(links: sparse.csr_array) -> Array:
    """A greedy colouring of the axes within two links of each other."""
    near, colours = links @ links, np.full(links.shape[0], -1)
    for axis in range(len(colours)):
        used = set(colours[near.indices[near.indptr[axis] : near.indptr[axis + 1]]].tolist())
        colours[axis] = min(set(range(len(used) + 1)) - used)
    return colours
