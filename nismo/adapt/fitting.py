"""Fit a Morph to the archive: to the weighted positions for its form, then to the values."""

from dataclasses import replace

import numpy as np

from nismo.adapt.archive import Archive
from nismo.adapt.run import Run
from nismo.adapt.weighing import Weighed, distinct
from nismo.core.arrays import effective_size, log_sum_exp, next_temperature
from nismo.core.candidates import ATOM, Candidates
from nismo.morph.density import Density
from nismo.morph.divergence import Values
from nismo.morph.layered import reshaped
from nismo.morph.refine import MAX_PARAMETERS, n_parameters, refine
from nismo.morph.training import Sample, condense, split

MOST_VALUES = 8_000  # that one fit to values uses
LACKING = 0.005  # nats from which a fit's form is in doubt
GROWTH = 2.5  # of the effective sample, which may then support a richer form
TAIL = 0.01  # of a refined fit; the mixture chooses its final share


def refit(run: Run, archive: Archive) -> tuple[Density, Archive]:
    """The next fit, and the archive with a note of what it was made from."""
    assert archive.draws is not None
    weighed = run.weigher.weigh(archive.batches)
    if archive.footprint is None:
        fit = run.layers.fit(*split(archive.draws))
        archive = replace(archive, footprint=fit, n_fitted=archive.draws.size)
        return fit if weighed is None else _refined(run, archive, weighed, fit), archive
    if weighed is None or not archive.rounds:
        return archive.footprint, archive
    q0 = archive.rounds[-1].q0
    fit, sample = _best_fit(archive, q0), _posterior_sample(archive, weighed, q0)
    if sample.size > _least_size(fit.ndim):
        if weighed.lacking(fit, q0) > LACKING:
            fit = reshaped(fit, sample)
        doubted = weighed.lacking(fit, q0) > 2 * LACKING or sample.size > GROWTH * archive.n_fitted
        if _stuck_in_neck(run, archive) and len(archive.rounds) % 2 == 0:  # values did not mend it
            fit, archive = run.layers.fit(*split(sample)), replace(archive, n_fitted=sample.size)
        elif doubted:
            fit, archive = run.layers.improved(fit, sample), replace(archive, n_fitted=sample.size)
    return _refined(run, archive, weighed, fit), archive


def _stuck_in_neck(run: Run, archive: Archive) -> bool:
    return any(r.forecast.unreached > max(run.target / 10, 1e-4) for r in archive.rounds[-1:])


def _least_size(ndim: int) -> int:
    """The effective draws below which a fit to positions is mostly noise."""
    return 50 + 15 * ndim


def _best_fit(archive: Archive, q0: Density) -> Density:
    """The fit that has most of q0, with the peaks that were found since."""
    share = {part.key: weight for part, weight in zip(q0.components, q0.weights, strict=True)}
    fits = {b: b.density for b in archive.made_by("pilot", "curvature") if b.density}
    if not fits:
        return q0
    best = max(fits, key=lambda b: sum(share.get(part.key, 0) for part in fits[b].components))
    later = archive.batches[archive.batches.index(best) :]
    parts = distinct([b.density for b in later if b.density and (b is best or b.source == "peak")])
    weights = np.array([share.get(part.key, 0) for part in parts])
    return Density.of(parts, np.outer(weights, [1 - TAIL, TAIL])) if weights.any() else q0


def _posterior_sample(archive: Archive, weighed: Weighed, q0: Density) -> Sample:
    """The archive's proposed points and the posterior draws, as one weighted sample.

    The draws count as one more batch, proposed by their footprint, so that they cannot outvote
    mass where they never went. Few have been evaluated, so q0 stands in for the posterior there.
    """
    draws, footprint, own = archive.draws, archive.footprint, weighed.proposed
    assert draws is not None
    assert footprint is not None
    weights = weighed.mass[own] / (1 + draws.size * weighed.mass_under(footprint)[own])
    x = draws.x
    rates = [np.log(len(b.points)) + b.density.log_prob(x) for b in weighed.batches if b.density]
    log_rate = log_sum_exp(np.array([*rates, np.log(draws.size) + footprint.log_prob(x)]))
    of_draws = draws.weights * np.exp(np.minimum(q0.log_prob(x) - log_rate, -np.log(draws.size)))
    weights = np.append(of_draws, weights)
    if effective_size(weights) < (least := 2 * _least_size(q0.ndim)):
        weights = weights ** next_temperature(np.log(weights + 1e-300), 1.0, least)
    return condense(np.vstack([x, weighed.points[own]]), weights, chain=False)


def _refined(run: Run, archive: Archive, weighed: Weighed, fit: Density) -> Density:
    if n_parameters(fit) > 3 * MAX_PARAMETERS:
        return fit
    # Points from wide scouts and from poorer fits may lie where little matters.
    matters = np.maximum(weighed.mass, weighed.mass_under(fit.without_tails()))
    weights = np.sqrt(np.minimum(matters * len(matters), 1))
    values = Values(weighed.points, weighed.log_posterior, weights)
    values = values[(weights > 0.02) & (weighed.log_rate < ATOM)]
    values = _with_unweighed(archive, fit, values)[-MOST_VALUES:]
    if len(values.x) < 50 or np.isfinite(values.log_posterior).mean() < 0.3:
        return fit
    logz = max([weighed.logz, *(r.forecast.logz for r in archive.rounds[-1:])])
    better = refine(fit, values, logz, run.layers.expired, _stuck_in_neck(run, archive))
    return replace(better, tail=TAIL)


def _with_unweighed(archive: Archive, fit: Density, values: Values) -> Values:
    """The values, after those of unknown origin that lie among the fit's bulk."""
    others = [batch.points for batch in archive.made_by("inherited", "population")]
    if not others or not len(values.x):
        return values
    known = Candidates.join(others)[-MOST_VALUES:]
    known = known[fit.log_prob(known.points) > np.quantile(fit.log_prob(values.x), 0.1)]
    return Values(
        np.vstack([known.points, values.x]),
        np.append(known.log_posterior, values.log_posterior),
        np.append(np.ones(len(known)), values.weights),
    )
