"""Look for mass that q0 lacks: climb from prior draws, and add each new peak that matters."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from nismo.adapt.peaks import MAX_NDIM, Frame, NoPeak, summit
from nismo.adapt.pilots import Pilots
from nismo.core.arrays import Array, log_sum_exp, normalise
from nismo.core.candidates import Candidates
from nismo.morph.density import Density

NEGLIGIBLE = -10.0  # the log of a share of Z
SLIGHT = -6.0  # and of one that the draws could not be expected to show
MOST_PEAKS = 64
MOST_CLIMBS = 150


def take_in_missed(pilots: Pilots, held_out: Candidates | None, explored: list[Candidates]) -> int:
    """Spend a small share of the calls; add peaks to q0, and count those with real weight."""
    pool, density, ndim = pilots.pool, pilots.density, pilots.density.ndim
    if pilots.logz == -np.inf or ndim > MAX_NDIM:
        return 0
    usual, most = 250 + 25 * ndim, 0.2 * pool.calls_left
    pilots.searched = most >= usual
    allowance = max(usual, 0.05 * min(pilots.calls_needed, 1e5))
    allowance = min(allowance + 0.05 * pool.n_calls * bool(explored), most, 2e4)
    seen = [*pilots.drawn[-1:], *([held_out] if held_out is not None else [])]
    if explored:
        seen += explored
    elif pool.model.prior_transform is not None and allowance > 20:
        prior = pool.evaluate(pool.model.transform(pilots.rng.random((int(allowance / 3), ndim))))
        seen += [prior] if prior is not None else []
        allowance *= 2 / 3
    else:
        near = Candidates.join(seen)
        seen = [near[near.log_posterior - density.log_prob(near.points) > pilots.logz + 6]]

    logz, found, known = pilots.logz, 0, _familiar(density, pilots.rng)
    end = pool.n_calls + allowance
    weighty = 0
    starts = _starts(Candidates.join(seen), density, logz, pilots.rng)
    for start, frame in islice(starts, MOST_CLIMBS):
        if pool.n_calls >= end or found >= MOST_PEAKS:
            break
        before = pool.n_calls
        try:
            with pool.limited(calls=0.3 * pool.calls_left):
                new, mass = _peak(pilots, frame, start, density, logz, known, allowance / 4)
        except NoPeak:
            continue
        weighty += mass > logz + SLIGHT
        masses = np.append(np.log(density.weights) + logz, mass)
        # The first guess at a peak's mass is rough, so no component is starved.
        weights = np.maximum(normalise(masses), 0.02 / len(masses))
        components = (*density.components, *new.components)
        density = Density(components, weights / weights.sum(), density.tail)
        logz, found = float(log_sum_exp(masses)), found + 1
        known = _familiar(density, pilots.rng)
        end += pool.n_calls - before + allowance  # where one was missed, so may others be
    pilots.searched &= not pool.out_of_time
    if found:
        pilots.repaired, pilots.drawn = True, []
        pilots.adopt(density)
    return int(weighty)


def _familiar(density: Density, rng: np.random.Generator) -> float:
    """The log q0 above which a climb is on known ground."""
    bulk = density.without_tails()
    return float(np.quantile(bulk.log_prob(bulk.sample(200, rng)), 0.02))


def _starts(
    seen: Candidates, density: Density, logz: float, rng: np.random.Generator
) -> Iterator[tuple[Array, Frame]]:
    """In turn, the points highest for their distance from q0, and those with the largest Psi."""
    frames = [Frame.of(component, rng) for component in density.components]
    log_q0 = density.log_prob(seen.points)
    usable = (seen.log_psi > -np.inf) & (log_q0 > -np.inf)
    x, height, log_q0 = seen.points[usable], seen.log_posterior[usable], log_q0[usable]
    distances = np.array([(frame.inward(x) ** 2).sum(axis=1) for frame in frames])
    nearest = distances.min(axis=0)
    far = np.flatnonzero((nearest > 3 * density.ndim + 12) | (height - log_q0 > logz + 6))
    drop = (height.max(initial=-np.inf) - height[far] + density.ndim) / nearest[far]
    turns = np.column_stack([far[np.argsort(drop)], far[np.argsort((log_q0 - height)[far])]])
    for row in dict.fromkeys(turns.ravel().tolist()):
        yield x[row], frames[distances[:, row].argmin()]


def _peak(
    pilots: Pilots,
    frame: Frame,
    start: Array,
    density: Density,
    logz: float,
    known: float,
    share: float,
) -> tuple[Density, float]:
    """A density for the peak above ``start``, and the log of the mass there that q0 lacks."""
    pool, rng, patience = pilots.pool, pilots.rng, pilots.pool.n_calls + share

    def heading_home(x: Array) -> bool:
        """Once its share of calls is spent, a climb goes on only behind a valley."""
        if density.log_prob(x)[0] > known:
            return True
        if pool.n_calls < patience:
            return False
        heights = frame.height(pool, np.linspace(0.05, 1, 8)[:, None] * frame.inward(x))
        inner, outer = np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
        return bool((heights >= np.minimum(inner, outer) - 1).all())

    top = summit(pool, frame, start, logz + NEGLIGIBLE, heading_home)
    new = top.density(pilots.layers, rng)
    if (trial := pool.evaluate(x := new.sample(64, rng), new.log_prob(x))) is None:
        raise NoPeak
    lacking = trial.log_posterior - density.log_prob(trial.points) > logz + 3
    mass = float(log_sum_exp(np.where(lacking, trial.log_psi, -np.inf)) - np.log(len(trial)))
    if mass < logz + NEGLIGIBLE:
        raise NoPeak
    return new, mass
