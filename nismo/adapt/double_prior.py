"""Tell whether the draws follow the likelihood alone, as they do if it is really the posterior.

The run has then counted the prior twice, and its posterior is that of the draws tilted by the
prior. Such a tilt raises the mean of any quantity by its covariance with the log prior.
"""

import numpy as np

from nismo.core.arrays import Array, moments
from nismo.core.candidates import Candidates
from nismo.model.callable import CallableModel
from nismo.morph.training import Sample
from nismo.nested.schemes.sobol import Stratified
from nismo.results import checks
from nismo.results.result import Check, NISMOResult

SIGNIFICANT = 4.5  # errors
MOST_DRAWS = 4_000
UNSEEN = "whether the likelihood includes the prior, which is too flat here to show it"
FLAT = 1e-9  # a variance of the log prior


def check(
    model: CallableModel, draws: Sample, tested: Candidates, result: NISMOResult
) -> Check | None:
    """None if the prior varies too little across the posterior to show it."""
    weighted = result.posterior_weights > 0
    rows, weights = result.candidates[weighted], result.posterior_weights[weighted]
    values = np.column_stack([rows.log_prior, rows.log_likelihood])
    if (own := moments(values, weights))[1][0, 0] < FLAT:
        return None
    size, draws = draws.size, draws[np.arange(0, len(draws), -(-len(draws) // MOST_DRAWS))]
    log_prior, seen = model.log_prior(draws.x), tested[tested.log_psi > -np.inf]
    mean, spread = moments(log_prior[log_prior > -np.inf, None], draws.weights[log_prior > -np.inf])
    theirs = moments(np.column_stack([seen.log_prior, seen.log_likelihood]), np.ones(len(seen)))
    rise = own[0] - [mean[0], theirs[0][1]]
    expected = (own[1][0] + [spread[0, 0], theirs[1][0, 1]]) / 2
    sizes = np.minimum([len(draws), len(seen)], size)
    of_draws = np.array([spread[0, 0], theirs[1][1, 1]]) / sizes
    error = np.sqrt(of_draws + _variance(values - own[0], weights, np.flatnonzero(weighted)))
    tilted = (np.abs(rise - expected) < 3 * error + 0.35 * np.abs(expected)).all()
    doubled = tilted and rise[0] > SIGNIFICANT * error[0]
    if not doubled and expected[0] < SIGNIFICANT * error[0]:
        return None
    return checks.prior_counted_once(bool(doubled), rise[0] / expected[0])


def _variance(offsets: Array, weights: Array, rows: Array) -> Array:
    """Of the run's means, from its replicates; stratified draws do far better than their number."""
    sums = [np.bincount(rows % Stratified.replicates, weights * column) for column in offsets.T]
    return np.square(sums).sum(axis=1)
