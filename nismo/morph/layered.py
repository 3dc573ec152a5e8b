"""Assemble the default Morph, choosing each piece of structure on held-out draws."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from nismo.core.arrays import Array, log_sum_exp
from nismo.morph import modes, ordering
from nismo.morph.axes import Axes
from nismo.morph.component import Component, fit_blocks
from nismo.morph.copies import worth_fitting
from nismo.morph.density import Density
from nismo.morph.grouping import Dependence
from nismo.morph.radial import Radial
from nismo.morph.regression import fit_curved, fit_linear, linear_map
from nismo.morph.screening import MOST_SCREENED
from nismo.morph.symmetry import Symmetry
from nismo.morph.training import Sample, split
from nismo.morph.triangular import Triangular

LEAST_BLOCK = 0.02  # nats of total correlation that make a block of residuals worth trying
Option = TypeVar("Option", bound=Component | Density)


@dataclass(frozen=True, eq=False)
class Layers:
    """Fits densities on a given support. Once time has ``expired``, it takes the best so far."""

    bounds: Array
    periodic: tuple[int, ...]
    expired: Callable[[], bool] = lambda: False
    symmetry: Symmetry | None = None  # of the posterior, whose draws may then be of any copies

    def fit(self, train: Sample, held: Sample) -> Density:
        return self._symmetric(self._layered, train, held)

    def quick(self, sample: Sample) -> Density:
        """One linear component a separate mode, with nothing held out."""
        return self._symmetric(self._linear, sample)

    def _symmetric(self, fit: Callable[..., Density], *samples: Sample) -> Density:
        """Fit one copy, or all of them together if they overlap and that does better."""
        if not self.symmetry:
            return fit(*samples)
        rng, symmetry = np.random.default_rng(0), self.symmetry
        samples = tuple(Sample(symmetry.scattered(s.x, rng), s.weights) for s in samples)
        if (found := worth_fitting(symmetry, samples[0])) is None:
            return fit(*samples)
        copies, apart = found
        one = fit(*(Sample(copies.home(s.x), s.weights) for s in samples))
        one = replace(one, components=tuple(replace(c, copies=copies) for c in one.components))
        return one if apart else _best([one, fit(*samples)], samples[-1])

    def _layered(self, train: Sample, held: Sample) -> Density:
        """The best of: one component a separate mode, one for all, and overlapping mixtures."""
        both = Sample(np.vstack([train.x, held.x]), np.append(train.weights, held.weights))
        is_held = np.arange(len(both)) >= len(train)
        groups = modes.separate(self.standardise(both)[1], both.weights)
        parts = [self._mode(both[rows], is_held[rows]) for rows in groups]
        shares = [both.weights[rows].sum() / both.size for rows in groups]
        density = Density(
            tuple(component for part in parts for component in part.components),
            np.concatenate(
                [share * part.weights for share, part in zip(shares, parts, strict=True)]
            ),
        )
        if len(groups) > 1:
            # One component suits modes that repeat along each axis, and covers faint ones between.
            whole = self.component(train, held, curved=False)
            density = _best([density, density.plus([whole], [0.05]), _single(whole)], held)
        # Few draws leave more of the posterior unseen.
        unseen = 5 * len(self.bounds) * len(groups) / train.size
        return replace(density, tail=float(np.clip(unseen, 0.01, 0.2)))

    def improved(self, density: Density, sample: Sample) -> Density:
        """A fit from scratch, unless the density that there already is has as good a form."""
        train, held = split(sample)
        new = self.fit(train, held)
        # A fit to values will remove the noise of the new one's coefficients.
        count = sum(len(c.triangular.coefficients()) for c in new.components if c.triangular)
        return _best([density, new], held, credit=count / (2 * train.size))

    def _linear(self, sample: Sample) -> Density:
        groups = modes.separate(self.standardise(sample)[1], sample.weights)
        sizes = np.array([sample.weights[rows].sum() for rows in groups])
        parts = tuple(self.component(sample[rows], None, curved=False) for rows in groups)
        return Density(parts, sizes / sizes.sum())

    def component(self, train: Sample, held: Sample | None, curved: bool = True) -> Component:
        options = self._components(train, curved and train.size > 60 + 2 * len(self.bounds))
        return next(options) if held is None else _best(self._in_time(options), held)

    def _components(self, train: Sample, curved: bool) -> Iterator[Component]:
        """Candidates, the simplest first."""
        (axes, y), weights = self.standardise(train), train.weights
        ndim, (order, scaling) = y.shape[1], ordering.axis_order(y, weights)
        yield from _over(axes, fit_linear(y, weights, order), train)
        if ndim == 1:
            return
        yield Component(axes, linear_map(order), fit_blocks(y @ order.T, weights, []))
        if not curved:
            return
        logarithmic, z = self.standardise(train, scaling)
        if not np.array_equal(z, y):
            order = ordering.axis_order(z, weights)[0]
        bent = fit_curved(z, weights, order, self.expired, logarithmic.natural())
        yield from _over(logarithmic, bent, train, joint=ndim <= 2 * MOST_SCREENED)
        if bent.is_hierarchy:
            return
        if train.size > 30 * ndim and (basis := ordering.oblique_basis(y, weights)) is not None:
            yield from _over(axes, fit_curved(y, weights, basis, self.expired), train)
        if train.size > 30 * ndim and (basis := ordering.independent_basis(y, weights)) is not None:
            yield from _over(axes, fit_linear(y, weights, basis), train)

    def _mode(self, sample: Sample, is_held: Array) -> Density:
        """One component, or several that overlap if the held-out draws prefer them."""
        if is_held.sum() < 8 or (~is_held).sum() < 8:
            return _single(self.component(sample, None, curved=False))
        train, held = sample[~is_held], sample[is_held]
        best = _single(whole := self.component(train, held))
        if whole.triangular is not None and whole.triangular.is_hierarchy:
            return best
        for shares in modes.overlapping(self.standardise(train)[1], train.weights, self.expired):
            # Linear pieces are cheap, and show whether curved ones could win.
            trial = self._mixture(train, held, shares, None)
            gain = _gain(trial, best, held)[0]
            if gain < -0.5:
                continue
            bent = self._mixture(train, held, _shares(trial, train), _shares(trial, held))
            previous, best = best, _best([best, trial, bent], held)
            if best is previous and (len(best.components) > 1 or len(shares) > 2 or gain > -0.1):
                break
        return best

    def _mixture(
        self, train: Sample, held: Sample, shares: Array, held_shares: Array | None
    ) -> Density:
        components, sizes = [], []
        for k, share in enumerate(shares):
            part = Sample(train.x, train.weights * share)[share > 0.01]
            if part.size >= 8:
                check = None
                if held_shares is not None:
                    check = Sample(held.x, held.weights * held_shares[k])[held_shares[k] > 0.01]
                components.append(self.component(part, check, curved=check is not None))
                sizes.append(part.size)
        return Density(tuple(components), np.array(sizes) / sum(sizes))

    def _in_time(self, options: Iterator[Component]) -> Iterator[Component]:
        for option in options:
            yield option
            if self.expired():
                return

    def standardise(self, sample: Sample, scaling: Array | bool = False) -> tuple[Axes, Array]:
        axes = Axes.fit(sample.x, sample.weights, self.bounds, self.periodic, scaling)
        return axes, axes.forward(sample.x)[0]


def reshaped(density: Density, sample: Sample) -> Density:
    """The same maps, with the weights and the marginals of their residuals fitted afresh."""
    shares = _shares(density, sample) * sample.weights
    sizes, components = shares.sum(axis=1), list(density.components)
    for k in np.flatnonzero(sizes > 60):
        rows, old = shares[k] > 0.01 * sample.weights, components[k]
        r, weights = old.forward(sample.x[rows])[0], shares[k, rows]
        blocks = tuple(type(block).fit(r, weights, block.columns) for block in old.blocks)
        components[k] = replace(old, blocks=blocks)
    return replace(
        density, components=tuple(components), weights=(sizes + 0.5) / (sizes + 0.5).sum()
    )


def _over(axes: Axes, map_: Triangular, train: Sample, joint: bool = False) -> Iterator[Component]:
    """Components with each kind of law for a map's residuals."""
    r, weights = map_.forward(axes.forward(train.x)[0])[0], train.weights
    yield Component(axes, map_, fit_blocks(r, weights, []))
    if r.shape[1] > 1 and train.size > 60:
        yield Component(axes, map_, (Radial.fit(r, weights, np.arange(r.shape[1])),))
    if joint and (groups := Dependence.of(r, weights).groups(3, LEAST_BLOCK + 20 / train.size)):
        yield Component(axes, map_, fit_blocks(r, weights, groups))


def _single(component: Component) -> Density:
    return Density((component,), np.ones(1))


def _shares(density: Density, sample: Sample) -> Array:
    parts = density.log_parts(sample.x)
    return np.exp(parts - log_sum_exp(parts))


def _gain(new: Component | Density, old: Component | Density, held: Sample) -> tuple[float, float]:
    """The mean rise in held-out log density, and its standard error."""
    values = [(_single(o) if isinstance(o, Component) else o).log_prob(held.x) for o in (new, old)]
    rise, share = values[0] - values[1], held.weights / held.size
    return float(share @ rise), float(np.sqrt(share @ (rise - share @ rise) ** 2 / held.size))


def _best(options: Iterable[Option], held: Sample, credit: float = 0.0) -> Option:
    """A later option wins only by more than half its standard error."""
    best, *others = options
    for option in others if held.size > 4 else ():
        gain, error = _gain(option, best, held)
        # A radial law is harder to refine than marginals, and only a gate extrapolates down a neck.
        doubted = _is_radial(option) or _has_gate(best)
        if gain + credit > (0.03 + 1.5 * error if doubted else 0.5 * error):
            best = option
    return best


def _is_radial(option: Component | Density) -> bool:
    return isinstance(option, Component) and isinstance(option.blocks[0], Radial)


def _has_gate(option: Component | Density) -> bool:
    parts = option.components if isinstance(option, Density) else (option,)
    return all(part.has_gate for part in parts)
