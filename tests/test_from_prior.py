"""`evidence` with no draws."""

import numpy as np
import pytest
from cases import SHAPES, Counted, boxed, gaussian, log_normal, modes
from scipy import special, stats

import nismo
from nismo.adapt.cube import Prior


@pytest.mark.parametrize("shape", SHAPES)
def test_known_evidence(shape):
    case = SHAPES[shape]()
    counted = Counted(case.model.log_likelihood_fn)
    result = nismo.evidence(case.but(log_likelihood_fn=counted).model, rng=1)
    case.check(result)
    assert result.n_likelihood_calls == counted.n < 60_000


def test_a_light_mode_gets_its_weight():
    case = modes(6, shares=(0.97, 0.03))
    case.check(result := nismo.evidence(case.model, logzerr=0.001, rng=0))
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

    with pytest.warns(nismo.NISMOWarning, match="prior's integral"):
        assert (
            nismo.evidence(model(lambda x: -x[:, 0] / 50, [(150, None)]), rng=0).samples.min()
            >= 150
        )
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
