"""`evidence` from draws, good and bad."""

from types import SimpleNamespace

import numpy as np
import pytest
from cases import (
    SHAPES,
    TRAPS,
    Counted,
    bananas,
    boxed,
    corner,
    funnel,
    gaussian,
    hierarchy,
    log_normal,
    modes,
)

import nismo
from nismo.adapt import planning
from nismo.morph import conditional
from nismo.parallel import pool


@pytest.mark.parametrize("shape", SHAPES)
def test_known_evidence_in_few_calls(shape):
    case = SHAPES[shape]()
    counted = Counted(case.model.log_likelihood_fn)
    result = nismo.evidence(case.but(log_likelihood_fn=counted).model, case.draws(), rng=1)
    case.check(result)
    assert result.n_likelihood_calls == counted.n < 6000
    assert "Reliable" in result.summary()


FAULTS = {
    "narrow": lambda x: 0.3 * x,
    "shifted": lambda x: x + 2 * x.std(axis=0),
    "few": lambda x: x[:40],
    "sticky": lambda x: np.repeat(x[:60], 33, axis=0),
    "cut short": lambda x: x[x[:, 0] > np.quantile(x[:, 0], 0.1)],
}


@pytest.mark.parametrize("transform", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("case", [gaussian(8, 0.02), bananas()], ids=["gaussian", "banana"])
def test_poor_draws_are_repaired(case, fault, transform):
    case = case if transform else case.but(prior_transform=None)
    case.check(nismo.evidence(case.model, FAULTS[fault](case.draws()), rng=0))


def test_fewer_draws_than_dimensions():
    case = gaussian(45, 0.1)
    case.check(nismo.evidence(case.model, case.draws(40), rng=0))


@pytest.mark.parametrize("transform", [True, False])
def test_a_chain_that_never_entered_the_neck_of_a_funnel(transform):
    case = funnel() if transform else funnel().but(prior_transform=None)
    x = case.draws(4000)
    case.check(nismo.evidence(case.model, x[x[:, -1] > -1], rng=0))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ndim", [2, 10])
def test_a_mode_that_the_draws_missed_is_taken_in(ndim, seed):
    case = modes(ndim)
    x = case.draws()
    result = nismo.evidence(case.model, x[x[:, 0] > 0], rng=seed)
    case.check(result)
    assert result.posterior_weights @ (result.all_points[:, 0] < 0) == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize("width", [1.0, 0.3])
def test_extreme_scales_and_offsets(width):
    mean, sd = np.array([1e-22, 3e9, 1.1e9]), np.array([1e-23, 1e8, 1e-3])
    case = boxed(
        lambda x: 1e6 + log_normal(x, mean, sd).sum(1),
        lambda n, rng: rng.normal(mean, width * sd, (n, 3)),
        np.column_stack([mean - 9 * sd, mean + 80 * sd]),
        1e6,
    )
    case.check(nismo.evidence(case.model, case.draws(), rng=0))


def test_hard_edges_are_found_without_bounds():
    case = corner().but(bounds=None)
    result = nismo.evidence(case.model, case.draws(), rng=0)
    case.check(result)
    assert (result.all_points >= 0).all()


@pytest.mark.filterwarnings("ignore::nismo.NISMOWarning")
@pytest.mark.parametrize("budget", [50, 300, 2000, 20_000])
@pytest.mark.parametrize("draws", [2000, 40])
def test_every_call_counts_towards_the_budget(budget, draws):
    case = bananas()
    counted = Counted(case.model.log_likelihood_fn)
    model = case.but(log_likelihood_fn=counted).model
    x = case.draws(draws)
    result = nismo.evidence(model, x, logzerr=1e-9, max_likelihood_calls=budget, rng=0)
    assert (result.success, result.termination_reason) == (False, "max_likelihood_calls")
    assert result.n_likelihood_calls == counted.n == budget
    assert abs(case.sigma(result)) < 4 or not result.reliable


def test_an_unreachable_precision_ends_with_the_best_so_far():
    case = gaussian(2)
    result = nismo.evidence(case.model, case.draws(), logzerr=1e-12, rng=0)
    assert (result.success, result.termination_reason) == (False, "unreachable_precision")
    assert abs(result.logz - case.logz) < 4 * result.logzerr < 4e-4


def test_single_precision_draws_and_a_scalar_prior_of_mixed_shapes():
    model = nismo.CallableModel(
        ndim=1,
        log_likelihood_fn=lambda x: -x,
        log_prior_fn=lambda x: 0.7 - x if x >= 0.7 else -np.inf,
        vectorized=False,
        bounds=[(0.7, None)],
    )
    draws = np.append(0.7, 0.7 + np.random.default_rng(0).exponential(0.5, 2000)).astype("f4")
    result = nismo.evidence(model, draws[:, None], rng=0)
    assert abs(result.logz + 0.7 + np.log(2)) < 4 * result.logzerr


@pytest.mark.parametrize("trap", TRAPS)
def test_necks_tails_and_spikes(trap):
    case = TRAPS[trap]()
    case.check(result := nismo.evidence(case.model, case.draws(4000), rng=0))
    assert result.n_likelihood_calls < 10_000


def test_a_neck_whose_groups_close_in_on_an_unusual_mean():
    case, shift = hierarchy(6, least_scale=0.2), np.append(np.full(6, 0.02), [0, 0])
    moved = case.but(
        log_likelihood_fn=lambda x: case.model.log_likelihood_fn(x - shift),
        log_prior_fn=lambda x: case.model.log_prior_fn(x - shift),
    )
    moved.check(nismo.evidence(moved.model, case.draws(4000) + shift, logzerr=0.003, rng=0), 0.003)


def test_a_density_in_one_piece():
    case = hierarchy(5, least_scale=0.2, form="log precision")
    likelihood, prior = case.model.log_likelihood_fn, case.model.log_prior_fn
    model = nismo.CallableModel.from_log_density(lambda x: likelihood(x) + prior(x), 7)
    case.check(result := nismo.evidence(model, case.draws(), rng=0))
    assert "prior_mass" not in result.checks


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: np.vstack([x[:1500], 9 + 1e-4 * x[1500:]]),
        lambda x: np.vstack([x[:300] + np.linspace(8, 0, 300)[:, None], x[300:]]).clip(-9.9, 9.9),
        lambda x: np.vstack([x, np.repeat(x[:1], 1000, axis=0)]),
        lambda x: np.column_stack([x[:, 0].round(), x[:, 1:]]),
    ],
    ids=["a stuck chain", "burn-in", "one sticky point", "whole numbers"],
)
def test_draws_as_samplers_leave_them(spoil):
    case = gaussian(4, 0.1)
    case.check(result := nismo.evidence(case.model, spoil(case.draws()), rng=0))
    assert result.n_likelihood_calls < 8_000


def test_the_last_stage_has_one_size_however_it_turns_out():
    case, sizes = gaussian(), []
    first = nismo.evidence(case.model, case.draws(), rng=0)
    lucky = first.all_points[5]

    def with_a_large_weight(x):
        return case.model.log_likelihood_fn(x) + 4 * (x == lucky).all(axis=1)

    for likelihood in (case.model.log_likelihood_fn, with_a_large_weight):
        result = nismo.evidence(case.but(log_likelihood_fn=likelihood).model, case.draws(), rng=0)
        sizes.append(len(result.all_points))
    assert sizes[0] == sizes[1]
    assert result.logzerr > 0.05
    assert (result.success, result.termination_reason) == (False, "planned_size")


@pytest.mark.parametrize("batch_size", [None, 7])
@pytest.mark.parametrize("draws", [True, False])
def test_no_function_gets_more_than_a_batch(draws, batch_size):
    case, sizes = gaussian(2), []

    def watched(function):
        return lambda x: sizes.append(len(x)) or function(x)

    names = "log_likelihood_fn", "log_prior_fn", "prior_transform"
    changes = {name: watched(getattr(case.model, name)) for name in names}
    model = case.but(**changes, **({"batch_size": batch_size} if batch_size else {})).model
    case.check(nismo.evidence(model, case.draws() if draws else None, rng=0))
    assert max(sizes) == (batch_size or 256)


@pytest.mark.parametrize("draws", [True, False])
def test_a_nan_far_from_the_mass_counts_as_zero_and_is_reported(draws):
    case = gaussian()
    good = case.model.log_likelihood_fn
    case = case.but(log_likelihood_fn=lambda x: np.where(x[:, 0] > 8, np.nan, good(x)))
    case.check(result := nismo.evidence(case.model, case.draws() if draws else None, rng=0))
    assert result.info["n_undefined"] > 0
    assert "gave NaN" in result.summary()
    assert not np.isnan(result.candidates.log_likelihood).any()


@pytest.mark.parametrize("draws", [True, False])
def test_a_nan_beside_the_mass_is_an_error(draws):
    case = gaussian()
    good, x = case.model.log_likelihood_fn, case.draws()
    hole = case.but(log_likelihood_fn=lambda x: np.where(abs(x[:, 0] - 2) < 1, np.nan, good(x)))
    with pytest.raises(nismo.ModelError, match="NaN at x0="):
        nismo.evidence(hole.model, x[x[:, 0] < 1] if draws else None, rng=0)


@pytest.mark.filterwarnings("ignore::nismo.NISMOWarning")
def test_a_time_limit_ends_a_fit(monkeypatch):
    """The clock moves a second for each axis that is searched for curves."""
    clock, grow = [0.0], conditional.Conditional.grow
    monkeypatch.setattr(pool, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def slowly(*arguments):
        clock[0] += 1
        return grow(*arguments)

    monkeypatch.setattr(conditional.Conditional, "grow", slowly)
    case = gaussian(30, 0.5)
    result = nismo.evidence(case.model, case.draws(), logzerr=0.1, max_wall_time=10, rng=0)
    assert 3 <= clock[0] <= 5
    assert abs(case.sigma(result)) < 4


@pytest.mark.parametrize(("seen", "unseen"), [(0.01, 0.1), (0.1, 0.01)])
def test_a_peak_of_another_width_at_the_same_place(seen, unseen):
    case = boxed(
        lambda x: np.logaddexp(*(log_normal(x, 0, sd).sum(1) for sd in (seen, unseen))) - np.log(2),
        lambda n, rng: rng.normal(0, seen, (n, 6)),
        [(-1, 1)] * 6,
    ).but(prior_transform=None)
    case.check(nismo.evidence(case.model, case.draws(), rng=0))


@pytest.mark.parametrize("seed", range(3))
def test_a_nan_at_a_distant_bound_is_far_from_the_mass(seed):
    case = bananas()
    good = case.model.log_likelihood_fn
    case = case.but(log_likelihood_fn=lambda x: np.where(good(x) < -1000, np.nan, good(x)))
    case.check(nismo.evidence(case.model, case.draws(), rng=seed))


def test_walks_take_over_with_a_size_from_a_pilot_pass(monkeypatch):
    monkeypatch.setattr(planning, "HOPELESS", -1)
    case = funnel(3)
    case.check(result := nismo.evidence(case.model, case.draws(), rng=0))
    assert result.metadata["settings"]["proposal_scheme"] == "en-rwalk"
    assert result.nested.n_live > 200
