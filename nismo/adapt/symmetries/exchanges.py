"""Find groups of parameters that can be exchanged: by their names, and then without them.

At a point where all the columns of one kind are equal, any exchange among them changes nothing.
A step along one column then changes the density as much as a step along any that it can be
exchanged with, and two steps interact otherwise when they are in one group.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import numpy as np

from nismo.adapt.symmetries.trials import Trials, equal, mirrors, ties
from nismo.core.arrays import Array, effective_size, normalise
from nismo.morph.copies import MOST_GROUPS
from nismo.morph.symmetry import IMPLIED, Exchange, Symmetry

INDEX = re.compile(r"\d+|(?<=_)[a-z]$")  # as in mu[0], P1, amplitude_2 and period_b
MOST_COMPLETIONS = 16
LEAST_EVENNESS = 0.6  # the effective share of copies, which one of two alone must not reach
MOST_PAIRINGS = 3_000  # calls


def find(trials: Trials) -> list[Exchange]:
    found: list[Exchange] = []

    def is_free(columns: Array | int) -> bool:
        return not any(np.isin(columns, exchange.columns).any() for exchange in found)

    def offer(groups: Array, families: list[Array]) -> bool:
        if is_free(groups) and len(np.unique(groups)) == groups.size:
            others = [f for f in families if is_free(f) and not np.isin(f, groups).any()]
            for exchange in islice(_completions(trials, groups, others), MOST_COMPLETIONS):
                if _holds(trials, exchange):
                    found.append(exchange)
                    return True
        return False

    families = _families(trials.pool.model.parameter_names)
    singles = list(np.arange(len(trials.bounds))[:, None])
    for indices in dict.fromkeys(indices for indices, _ in families):
        groups = np.column_stack([columns for known, columns in families if known == indices])
        offer(groups, [columns for _, columns in families] + singles)
    unexplained = False  # whether columns tied, as some do by chance, and no exchange came of it
    for base, steps, is_new in _level_points(trials):
        if not (steps.any() and (is_new or unexplained)):
            continue
        columns = np.flatnonzero([step != 0 and is_free(i) for i, step in enumerate(steps)])
        heights = trials.heights(base + np.diag(steps)[columns])
        orbits = [columns[tie] for tie in ties(heights)]
        orbits = [orbit[kind] for orbit in orbits for kind in _alike(trials.bounds[orbit])]
        for orbit in sorted(orbits, key=len, reverse=True):
            if len(orbit) > 1 and is_free(orbit) and not offer(orbit[:, None], []):
                others = [i for o in orbits if len(o) % len(orbit) == 0 for i in o]
                others = [i for i in others if i not in orbit and is_free(i)]
                offer(_paired(trials, base, steps, orbit, others), orbits + singles)
                unexplained |= is_free(orbit)
    return found


def _holds(trials: Trials, exchange: Exchange) -> bool:
    """One swap and one rotation make every order."""
    groups, bounds, first = exchange.groups, trials.bounds, trials.draws[:1]
    kinds = np.where(groups == IMPLIED, groups[0], groups)
    if (bounds[kinds] != bounds[kinds[0]]).any():
        return False

    def at_images(orders: list[Array]) -> Array:
        x, flips = np.repeat(first.points, len(orders), axis=0), np.zeros((1, 1), int)
        return exchange.moved(x, np.array(orders), flips, bounds)

    places = np.arange(len(groups))
    swaps = [np.r_[places[:k], k + 1, k, places[k + 2 :]] for k in places[:-1][:MOST_GROUPS]]
    exact = True
    for order in [swaps[0], np.roll(places, 1)][: len(swaps)]:
        image = trials.at_images(at_images([order]))
        exact &= bool(equal(image.height, first.height).all())
        if not (exact or equal(image.log_likelihood, first.log_likelihood).all()):
            return False
    symmetry = Symmetry.of(bounds, trials.periodic, exchange)
    if exact:
        return trials.keeps(symmetry)
    if not _matters(trials, exchange.columns):
        return False
    # Only the priors differ. Copies of much the same mass can share a q0; others need climbs.
    images = symmetry.scattered(np.repeat(first.points, 200, axis=0), np.random.default_rng(0))
    log_priors = np.append(trials.pool.model.log_prior_far_out(images), first.log_prior)
    if effective_size(normalise(log_priors)) > LEAST_EVENNESS * len(log_priors):
        return True
    trials.at_images(at_images(swaps))
    return False


def _matters(trials: Trials, columns: Array) -> bool:
    """Whether the likelihood depends on these columns at all, as it does not on hyperparameters."""
    point = trials.draws.points[:1].copy()
    point[:, columns] = trials.draws.points[1, columns]
    return not equal(trials.at_images(point).log_likelihood, trials.draws.log_likelihood[0]).all()


def _completions(trials: Trials, groups: Array, families: list[Array]) -> Iterator[Exchange]:
    """The groups as they are, and then with weights or effects whose last one is implied."""
    yield Exchange.of(groups)
    families = [family for family in families if len(family) == len(groups) - 1]
    # Weights come first.
    for family in sorted(families, key=lambda family: trials.bounds[family[0], 0] != 0):
        low, mirror = trials.bounds[family[0], 0], mirrors(trials.bounds)[family[0]]
        total = 2 * mirror if len(groups) == 2 else float(low >= 0)
        whole = np.column_stack([groups, [*family, IMPLIED]])
        if np.isfinite(total):
            yield Exchange.of(whole, float(total))
        if len(groups) > 2 and np.isinf(trials.bounds[family]).all():
            yield Exchange.of(whole, np.nan)


def _families(names: tuple[str, ...]) -> list[tuple[tuple[str, ...], Array]]:
    """The indices and the columns of each set of names that differ only in an index."""
    found: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for column, name in enumerate(names):
        for match in INDEX.finditer(name):
            found[name[: match.start()], name[match.end() :]][match[0]] = column
    families = []
    for members in found.values():
        indices = tuple(sorted(members, key=lambda index: (len(index), index)))
        families.append((indices, np.array([members[index] for index in indices])))
    return [family for family in families if len(family[0]) > 1]


def _level_points(trials: Trials) -> Iterator[tuple[Array, Array, bool]]:
    """Points that are level within each kind of column, a step for each column that is not alone,
    and whether the kinds are new.

    At first the kinds are those with equal priors, and a lone column is where a reflection
    leaves it. Then bounds alone tell kinds apart, as they must if the prior is not separate.
    """
    x, by_bounds = trials.draws.points, _alike(trials.bounds)
    by_priors = [kind[alike] for kind in by_bounds for alike in _alike(_prior_slopes(trials, kind))]
    middle = np.where(np.isnan(middle := mirrors(trials.bounds)), x[0], middle)
    differ = len(by_priors) > len(by_bounds) or any(len(kind) == 1 for kind in by_bounds)
    attempts = (by_priors, middle, [0.4, 0.7], True), (by_bounds, x[0], [0.55, 0.15], differ)
    for kinds, lone, levels, is_new in attempts:
        base, steps = lone.copy(), np.zeros(len(lone))
        for kind in (kind for kind in kinds if len(kind) > 1):
            level, other = np.quantile(x[:, kind], levels)
            shares = x[:, kind]  # which may be weights, less the last
            if (shares > 0).all() and (shares.sum(axis=1) < 1).all():
                level, other = np.array([1, levels[1]]) / (len(kind) + 1)
            base[kind], steps[kind] = level, other - level
        yield base, steps, is_new


def _prior_slopes(trials: Trials, kind: Array) -> Array:
    """For each column, how the prior changes between the same two values."""
    x, values = trials.draws.points, []
    for value in np.quantile(x[:, kind], [0.4, 0.7]):
        points = np.tile(x[0], (len(kind), 1))
        points[np.arange(len(kind)), kind] = value
        values.append(np.maximum(trials.pool.model.log_prior(points), -1e9))
    return np.round(values[1] - values[0], 5)[:, None]


def _alike(rows: Array) -> list[Array]:
    labels = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
    return [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]


def _paired(trials: Trials, base: Array, steps: Array, orbit: Array, others: list[int]) -> Array:
    """The orbit's columns, each with those of the others that interact with it alone."""
    size, moves = len(orbit), np.diag(steps)
    if not 0 < size * len(others) <= MOST_PAIRINGS:
        return orbit[:, None]
    points = base + moves[others][:, None] + moves[orbit]
    table = np.maximum(trials.heights(np.vstack(list(points))), -1e300).reshape(-1, size)
    odd = np.abs(table - table.mean(axis=1, keepdims=True)) if size > 2 else table
    partner = odd.argmax(axis=1)
    together = table[np.arange(len(table)), partner]
    together[equal(table.max(axis=1), table.min(axis=1))] = np.nan
    members = [tie for tie in ties(together) if sorted(partner[tie]) == list(range(size))]
    return np.column_stack([orbit, *(np.array(others)[t[partner[t].argsort()]] for t in members)])
