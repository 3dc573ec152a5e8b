"""`evidence` with a gradient: groups given their hubs, and annealing."""

import hierarchies
import numpy as np
import pytest
from cases import Case, log_normal, rotation
from scipy import special

import nismo

NECK = hierarchies.normal_field(np.eye(30), signal=0.3)
CASES = {
    "a neck": NECK,
    "skewed groups": hierarchies.counts(400),
    "pairs": hierarchies.normal_field(np.kron(np.eye(40), [[2, 1], [1, 2]])),
    "a chain": hierarchies.chain(350),
}


def counted(case):
    """The case, and the rows that its gradient and its density were called on."""
    model, seen = case.model, set()

    def noting(function):
        return lambda x: (seen.update(map(bytes, x)), function(x))[1]

    functions = {
        name: noting(getattr(model, name)) for name in ("gradient_fn", "log_likelihood_fn")
    }
    return case.but(**functions), seen


@pytest.mark.parametrize("name", CASES)
def test_the_groups_are_drawn_given_their_hubs(name):
    case, seen = counted(CASES[name])
    case.check(result := nismo.evidence(case.model, draws := case.draws(), rng=0))
    assert result.info["hubs"] == ("tau",)
    assert len(seen) <= result.n_likelihood_calls < 30_000
    assert "given 1 hub" in result.summary()
    mean = result.posterior_weights @ result.all_points
    assert np.abs((mean - draws.mean(axis=0)) / draws.std(axis=0)).max() < 0.25
    rows = result.candidates[:50]
    np.testing.assert_allclose(case.model.evaluate(rows.points, rows.log_q0).log_psi, rows.log_psi)


def test_a_neck_that_the_draws_missed():
    draws = NECK.draws(4_000)
    NECK.check(
        nismo.evidence(NECK.model, draws[draws[:, 0] > np.quantile(draws[:, 0], 0.3)], rng=0)
    )


@pytest.mark.parametrize(("ndim", "shape", "error"), [(70, 4.0, 0.03), (260, 20.0, 0.05)])
def test_a_dense_model_is_annealed(ndim, shape, error):
    case = hierarchies.skewed(ndim, rotation(ndim) @ np.diag(np.geomspace(0.3, 3, ndim)), shape)
    result = nismo.evidence(case.model, case.draws(), logzerr=error, rng=0)
    case.check(result, error)
    assert result.info["annealing_steps"]


@pytest.mark.slow
def test_modes_of_independent_axes_are_still_sought():
    def log_density(x):
        return np.logaddexp(*(log_normal(x, mean, 0.1) for mean in (-1, 1))).sum(axis=1)

    model = nismo.CallableModel.from_log_density(
        log_density, 32, gradient_fn=lambda x: (np.tanh(100 * x) - x) * 100
    )
    case = Case(model, lambda n, rng: rng.normal(1, 0.1, (n, 32)), 32 * np.log(2))
    case.check(nismo.evidence(model, case.draws(500), logzerr=0.05, rng=0), 0.05)


@pytest.mark.parametrize("size", [40, 400])
def test_copies_of_the_hubs_are_counted(size):
    """One loading times a score for each row: both may change sign together."""
    y = np.random.default_rng(0).normal(0, 3, size)

    def log_density(x):
        scores = log_normal(x[:, 1:]) + log_normal(y, x[:, :1] * x[:, 1:])
        return log_normal(x[:, 0], 0, 3) + scores.sum(axis=1)

    def gradient(x):
        miss = y - x[:, :1] * x[:, 1:]
        return np.column_stack([(miss * x[:, 1:]).sum(1) - x[:, 0] / 9, miss * x[:, :1] - x[:, 1:]])

    grid = np.linspace(0.005, 12, 1_200)
    masses = log_normal(grid, 0, 3) + log_normal(y, 0, np.hypot(1, grid[:, None])).sum(axis=1)

    def sampler(n, rng):
        a = rng.choice(grid, (n, 1), p=special.softmax(masses)) + rng.uniform(-0.005, 0.005, (n, 1))
        return np.hstack([a, rng.normal(a * y / (1 + a**2), (1 + a**2) ** -0.5)])

    model = nismo.CallableModel.from_log_density(log_density, size + 1, gradient_fn=gradient)
    case = Case(model, sampler, special.logsumexp(masses) + np.log(2 * (grid[1] - grid[0])))
    case.check(result := nismo.evidence(model, case.draws(), rng=0))
    assert result.info["hubs"]
    assert "2 copies" in result.summary()
    assert 0.3 < np.mean(result.samples[:, 0] > 0) < 0.7


@pytest.mark.parametrize("axis", [0, 17, 400])
def test_a_wrong_gradient_is_named(axis):
    case = CASES["skewed groups"]
    wrong = case.but(
        gradient_fn=lambda x: case.model.gradient_fn(x) + 3.0 * (np.arange(401) == axis)
    )
    with pytest.raises(nismo.ModelError, match="finite differences") as error:
        nismo.evidence(wrong.model, case.draws(), rng=0)
    assert repr(case.model.parameter_names[axis]) in str(error.value)


def test_single_precision_passes_for_right():
    def rounded(function):
        return lambda x: function(x).astype("f4")

    names = "gradient_fn", "log_likelihood_fn"
    case = NECK.but(**{name: rounded(getattr(NECK.model, name)) for name in names})
    with np.errstate(over="ignore"):
        case.check(result := nismo.evidence(case.model, case.draws(), rng=0))
    assert result.info["hubs"]


@pytest.mark.filterwarnings("ignore::nismo.NISMOWarning")
@pytest.mark.parametrize("limit", [100, 700, 3_000, 9_000])
def test_a_limit_on_calls_holds(limit):
    case, seen = counted(NECK)
    result = nismo.evidence(
        case.model, case.draws(), logzerr=1e-6, max_likelihood_calls=limit, rng=0
    )
    assert len(seen) <= result.n_likelihood_calls <= limit
    assert abs(case.sigma(result)) < 4 or not result.reliable


def test_workers_a_checkpoint_and_a_saved_result(tmp_path):
    case, seen = counted(NECK)
    draws, path = case.draws(), tmp_path / "run"
    whole = nismo.evidence(case.model, draws, rng=0)
    assert nismo.evidence(NECK.model, draws, rng=0, n_workers=2).logz == pytest.approx(whole.logz)

    def interrupt(update):
        if update.stage == "sampling":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        nismo.evidence(case.model, draws, rng=0, checkpoint=path, progress=interrupt)
    for most in whole.candidates.n_calls.sum(), 15:
        seen.clear()
        again = nismo.evidence(case.model, draws, rng=0, checkpoint=path)
        assert (again.logz, again.n_likelihood_calls) == (whole.logz, whole.n_likelihood_calls)
        assert len(seen) < most
    again.save(tmp_path / "result")
    np.testing.assert_array_equal(nismo.load(tmp_path / "result").samples, whole.samples)


def test_blobs_come_back_with_their_points():
    case = NECK.but(log_likelihood_fn=lambda x: (NECK.model.log_likelihood_fn(x), {"z": x[:, 3]}))
    result = nismo.evidence(case.model, case.draws(), rng=0)
    rows = result.resample_indices(0)
    np.testing.assert_array_equal(result.blobs["z"][rows], result.all_points[rows, 3])


@pytest.mark.parametrize("gradient", [True, False])
def test_progress_announces_the_last_stage(gradient):
    case, updates = NECK if gradient else NECK.but(gradient_fn=None), []
    result = nismo.evidence(case.model, case.draws(), logzerr=0.03, rng=0, progress=updates.append)
    (plan,) = (update for update in updates if update.stage == "plan")
    assert plan.n_likelihood_calls == result.info["calls_before_freeze"]
    assert plan.expected_calls == pytest.approx(result.candidates.n_calls.sum(), rel=0.15)
    assert plan.expected_seconds > 0
    assert updates[-1].n_likelihood_calls == result.n_likelihood_calls


def test_the_limits_on_dimensions():
    with pytest.raises(nismo.InputError, match="50,000"):
        nismo.CallableModel.from_log_density(np.sum, 50_001)
    with pytest.raises(nismo.InputError, match="gradient_fn"):
        nismo.evidence(nismo.CallableModel.from_log_density(np.sum, 2_001), np.zeros((9, 2_001)))


def test_without_a_gradient_a_far_q0_gives_a_bridge_estimate():
    case = hierarchies.skewed(100, rotation(100), shape=2.0).but(gradient_fn=None)
    with pytest.warns(nismo.NISMOWarning):
        result = nismo.evidence(case.model, case.draws(), rng=0)
    assert not result.checks["bridge"]
    assert abs(case.sigma(result)) < 4
    assert result.logzerr < 0.15
    assert result.n_likelihood_calls < 40_000


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_error_bar_holds(name):
    case = CASES[name]
    runs = [nismo.evidence(case.model, case.draws(seed=seed), rng=seed) for seed in range(20)]
    sigmas = np.array([case.sigma(result) for result in runs])
    assert all(result.reliable for result in runs)
    assert abs(sigmas.mean()) < 0.7
    assert np.mean(np.abs(sigmas) < 2) >= 0.85


def test_a_shelf_far_below_the_draws_of_a_log_scale():
    """3% of the mass lies nine deviations below the draws of the scale."""
    size = 40

    def log_prior(t):
        return np.logaddexp(
            log_normal(t, 0, 0.3) + np.log(0.97), log_normal(t, -2.7, 0.5) + np.log(0.03)
        )

    def log_density(x):
        return log_prior(x[:, 0]) + log_normal(x[:, 1:], 0, np.exp(x[:, :1])).sum(axis=1)

    def gradient(x):
        t, pull = x[:, 0], x[:, 1:] * np.exp(-2 * x[:, :1])
        slope = (log_prior(t + 1e-6) - log_prior(t - 1e-6)) / 2e-6
        return np.column_stack([slope + (pull * x[:, 1:]).sum(axis=1) - size, -pull])

    def sampler(n, rng):
        t = rng.normal(0, 0.3, (n, 1))
        return np.hstack([t, np.exp(t) * rng.normal(size=(n, size))])

    model = nismo.CallableModel.from_log_density(log_density, size + 1, gradient_fn=gradient)
    case = Case(model, sampler, 0.0)
    for seed in range(3):
        case.check(nismo.evidence(model, case.draws(seed=seed), logzerr=0.005, rng=seed))


def around_a_mean(log_first, slope_first, first_draws, size=40):
    """Unit normals about their mean, which is the first axis; but the second has its own law."""

    def log_density(x):
        others = log_normal(x[:, 2:], x[:, :1]).sum(axis=1)
        return log_normal(x[:, 0]) + log_first(x[:, 1] - x[:, 0]) + others

    def gradient(x):
        pulls = np.column_stack([slope_first(x[:, 1] - x[:, 0]), x[:, :1] - x[:, 2:]])
        return np.column_stack([-x[:, 0] - pulls.sum(axis=1), pulls])

    def sampler(n, rng):
        offsets = np.column_stack(
            [np.zeros(n), first_draws(n, rng), rng.normal(size=(n, size - 1))]
        )
        return rng.normal(size=(n, 1)) + offsets

    model = nismo.CallableModel.from_log_density(log_density, size + 1, gradient_fn=gradient)
    return Case(model, sampler, 0.0)


@pytest.mark.parametrize("seed", range(2))
def test_a_minor_mode_of_one_group_that_the_draws_show(seed):
    def log_first(z):
        return np.logaddexp(log_normal(z) + np.log(0.992), log_normal(z, 12) + np.log(0.008))

    case = around_a_mean(
        log_first,
        lambda z: (log_first(z + 1e-6) - log_first(z - 1e-6)) / 2e-6,
        lambda n, rng: rng.normal(12 * (np.arange(n) % 125 == 0)),
    )
    result = nismo.evidence(case.model, case.draws(3_000, seed), logzerr=0.005, rng=seed)
    assert abs(case.sigma(result)) < 4
    assert result.posterior_weights @ (result.all_points[:, 1] > 7) > 0.004


@pytest.mark.parametrize("seed", range(4))
def test_a_hard_edge_within_a_group(seed):
    case = around_a_mean(
        lambda z: np.where(z < 0.7, log_normal(z) - special.log_ndtr(0.7), -np.inf),
        np.negative,
        lambda n, rng: special.ndtri(rng.random(n) * special.ndtr(0.7)),
    )
    case.check(nismo.evidence(case.model, case.draws(), logzerr=0.03, rng=seed), 0.03)


def test_a_run_that_used_up_its_limit_resumes(tmp_path):
    case, seen = counted(CASES["a chain"])

    def run(limit):
        options = {"max_likelihood_calls": limit, "checkpoint": tmp_path / "run"}
        return nismo.evidence(case.model, case.draws(1_000), logzerr=1e-4, rng=1, **options)

    first, again, more = run(20_000), run(20_000), run(22_000)
    assert (again.logz, again.n_likelihood_calls) == (first.logz, first.n_likelihood_calls)
    assert len(seen) - 20 <= more.n_likelihood_calls <= 22_000  # a resumed run tests the model
    assert more.reliable
    assert len(more.candidates) > len(first.candidates)


def test_the_mirror_image_of_an_angle_is_counted():
    def log_density(x):
        return log_normal(np.cos(x[:, 0]), 0.5, 0.02) + log_normal(x[:, 1:], np.cos(x[:, :1])).sum(
            1
        )

    def gradient(x):
        pulls = np.cos(x[:, :1]) - x[:, 1:]
        of_cosine = (0.5 - np.cos(x[:, 0])) / 0.02**2 - pulls.sum(axis=1)
        return np.column_stack([-np.sin(x[:, 0]) * of_cosine, pulls])

    def sampler(n, rng):
        cosine = rng.normal(0.5, 0.02, (n, 1))
        return np.hstack([np.arccos(cosine), rng.normal(cosine, 1, (n, 32))])

    bounds = [(-np.pi, np.pi)] + [(None, None)] * 32
    model = nismo.CallableModel.from_log_density(
        log_density, 33, bounds=bounds, periodic=[0], gradient_fn=gradient
    )
    case = Case(model, sampler, np.log(2 / 0.75**0.5))
    case.check(result := nismo.evidence(model, case.draws(), logzerr=0.03, rng=0), 0.03)
    assert result.info["symmetries"]
