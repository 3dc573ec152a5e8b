"""`evidence` with no draws."""

import numpy as np
import pytest
from cases import SHAPES, Counted, boxed, gaussian, log_normal, modes
from scipy import special, stats

import nismo
from nismo.adapt.archive import Archive, Batch, Population
from nismo.adapt.cube import Prior
from nismo.adapt.run import Run
from nismo.adapt.scouts import search
from nismo.adapt.tempering import Tempering
from nismo.core.progress import silent
from nismo.morph.layered import Layers
from nismo.morph.training import condense
from nismo.parallel.pool import Pool


@pytest.mark.parametrize("shape", SHAPES)
def test_known_evidence(shape):
    case = SHAPES[shape]()
    counted = Counted(case.model.log_likelihood_fn)
    result = nismo.evidence(case.but(log_likelihood_fn=counted).model, rng=1)
    case.check(result)
    assert result.n_likelihood_calls == counted.n < 60_000


def test_a_light_mode_gets_its_weight():
    case = modes(6, shares=(0.97, 0.03))
    case.check(result := nismo.evidence(case.model, logzerr=0.001, rng=1))
    assert result.posterior_weights @ (result.all_points[:, 0] > 0) == pytest.approx(0.03, rel=0.1)


@pytest.mark.parametrize("vectorized", [True, False])
def test_a_transform_alone_gives_physical_parameters(vectorized):
    model = nismo.CallableModel(
        ndim=2,
        log_likelihood_fn=lambda x: log_normal(x, [3.0, -40.0], [0.5, 2.0]).sum(-1),
        prior_transform=lambda u: special.ndtri(u) * [4.0, 30.0],
        vectorized=vectorized,
    )
    result = nismo.evidence(model, rng=0)
    truth = log_normal(np.array([3.0, -40.0]), 0, np.hypot([0.5, 2], [4, 30])).sum()
    assert abs(result.logz - truth) < 4 * result.logzerr
    assert result.samples.mean(axis=0) == pytest.approx([2.954, -39.82], abs=0.15)
    assert len(result.samples) > 1000


def test_most_of_the_prior_may_have_no_likelihood():
    case = boxed(
        lambda x: np.where((x * x).sum(1) < 1, 0.0, -np.inf), None, [(-10, 10)] * 2, np.log(np.pi)
    )
    case.check(nismo.evidence(case.model, rng=0))


def test_an_exploration_cut_short_is_not_reliable():
    with pytest.warns(nismo.NISMOWarning):
        result = nismo.evidence(gaussian(10, 1e-3).model, max_likelihood_calls=600, rng=0)
    assert not result.checks["explored"]
    assert result.n_likelihood_calls <= 600


@pytest.mark.parametrize("seed", [3, 5])
@pytest.mark.parametrize("floor", [-1e10, -1e30])
def test_a_large_constant_stands_for_zero(floor, seed):
    case = boxed(
        lambda x: np.where((x * x).sum(1) < 0.04, 0, floor),
        None,
        [(-10, 10)] * 2,
        np.log(0.04 * np.pi),
    )
    case.check(nismo.evidence(case.model, rng=seed))


def test_mass_that_rounds_onto_the_pole_of_a_prior():
    model = nismo.CallableModel.from_priors(
        {"p": stats.beta(0.05, 0.05)}, lambda x: special.xlogy(20, x[:, 0])
    )
    result = nismo.evidence(model, rng=0)
    assert abs(result.logz - stats.betabinom.logpmf(20, 20, 0.05, 0.05)) < 4 * result.logzerr


def test_a_transform_alone_keeps_to_the_bounds_and_names_physical_points():
    def model(likelihood, bounds=None):
        return nismo.CallableModel(
            1, ["m"], likelihood, None, True, bounds, (), lambda u: 100 + 100 * u
        )

    result = nismo.evidence(model(lambda x: -x[:, 0] / 50, [(150, None)]), rng=0)
    assert result.samples.min() >= 150
    assert abs(result.logz - np.log(np.exp(-3) - np.exp(-4))) < 4 * result.logzerr
    with pytest.raises(nismo.ModelError, match=r"m=19\d"):
        nismo.evidence(model(lambda x: np.where(x[:, 0] > 190, np.nan, 0)), rng=0)


def test_a_likelihood_far_below_the_precision_of_floats_still_slopes():
    case = boxed(lambda x: log_normal(x, 0.3, 1e-11).sum(1), None, [(-10, 10)] * 2)
    assert case.model.log_likelihood_fn(np.array([[0.301, 0.3]])) < -1e15
    case.check(nismo.evidence(case.model, rng=0))


def test_a_transform_that_leaves_the_prior_is_refused():
    case = gaussian(2).but(prior_transform=lambda u: 20 * u + 100)
    with pytest.raises(nismo.InputError, match="outside the prior"):
        nismo.evidence(case.model, rng=0)
    # With draws the transform is first needed when the run falls back on tempering.
    with pytest.raises(nismo.ModelError, match="must describe one prior"):
        Prior(case.model).sample(100, np.random.default_rng(0))


def test_a_climb_is_not_given_up_where_a_broad_q0_covers_a_narrow_peak():
    """The draws are of the floor, and one of the scouts' points is on the peak's flank."""

    def log_likelihood(x):
        flank = log_normal(x, [1.5, -1], 0.1).sum(1) - 3
        return np.logaddexp(log_normal(x, 0, 3).sum(1), flank + 23)

    case = boxed(log_likelihood, lambda n, rng: rng.normal(0, 3, (n, 2)), [(-30, 30)] * 2, 20)
    case.check(nismo.evidence(case.model, case.draws(), rng=0))


def test_draws_at_twice_the_period_lead_to_the_period():
    times = np.linspace(0, 60, 900)

    def dips(period, phase):
        return np.exp(-0.5 * (((times / period - phase + 0.5) % 1 - 0.5) * period / 0.04) ** 2)

    data = 3 * dips(2.9, 0.4)

    def log_likelihood(x):
        signal = 3 * dips(x[:, :1], x[:, 1:])
        return signal @ data - 0.5 * (signal**2).sum(1)

    def near(centre):
        cells = np.mgrid[-40:41, -40:41].reshape(2, -1).T * [1e-4, 4e-4] + centre
        return cells, log_likelihood(cells) + np.log(4e-8)

    def sampler(n, rng):
        cells, log_masses = near([5.8, 0.2])
        return rng.normal(rng.choice(cells, n, p=special.softmax(log_masses)), [3e-5, 1e-4])

    case = boxed(log_likelihood, sampler, [(1, 10), (0, 1)], special.logsumexp(near([2.9, 0.4])[1]))
    case.check(nismo.evidence(case.model, case.draws(), rng=0))


def test_copies_of_one_point_in_a_narrow_peak_are_spread():
    case = gaussian(2, narrowest=1e-3)
    rng, layers = np.random.default_rng(0), Layers(case.model.bounds, ())
    run = Run(Pool(case.model), layers, 0.01, 0, silent, np.inf)
    run.begin(stage=1)
    points = np.vstack([np.zeros((400, 2)), rng.uniform(-10, 10, (400, 2))])
    tempering = Tempering(run, Population(None, beta=1.0))
    tempering.morph = layers.quick(condense(points[400:], np.ones(400)))
    spread = tempering._spread(tempering._evaluate(points))
    assert np.unique(spread.points, axis=0, return_counts=True)[1].max() < 5


def test_a_peak_that_one_particle_visited_is_climbed():
    def log_likelihood(x):
        return np.logaddexp(log_normal(x, 0, 0.1).sum(1), log_normal(x, 7, 0.003).sum(1) - 2)

    case = boxed(log_likelihood, lambda n, rng: rng.normal(0, 0.1, (n, 2)), [(-10, 10)] * 2)
    layers = Layers(case.model.bounds, ())
    run = Run(Pool(case.model), layers, 0.01, 0, silent, np.inf)
    run.begin(stage=1)
    fit = layers.quick(condense(case.draws(), np.ones(2_000)))
    strays = run.pool.evaluate(np.vstack([case.draws(200), [7.01, 7.0]]))
    batches = search.scout(
        run, Archive().plus([*run.draw("pilot", fit, 200), Batch("strays", strays)]), fit
    )
    (peak,) = (batch for batch in batches if batch.source == "peak")
    np.testing.assert_allclose(np.median(peak.points.points, axis=0), 7, atol=0.003)
