"""Nested slice sampling on targets with known evidence."""

import numpy as np
import pytest

pytest.importorskip("blackjax")
pytest.importorskip("numpyro")

import jax
from blackjax.ns import utils
from jax_cases import MIXED_WIDTHS, assert_moments, assert_right, gaussian
from scipy import special

import nismo
from nismo.jax import NestedSampler, NestedSamplerInfo, slices


def test_mixed_scales():
    case = gaussian(width=MIXED_WIDTHS)
    assert_right(NestedSampler().run(0, case.target), case)


def test_the_info_holds_the_whole_run():
    result = NestedSampler(num_samples=321).run(0, gaussian().target)
    info, dead = result.info, result.info.dead.particles
    assert isinstance(info, NestedSamplerInfo)
    assert (info.log_evidence, info.log_evidence_err) == (result.logz, result.logzerr)
    assert info.ess == pytest.approx(result.ess)
    assert dead.position.shape == (info.num_dead, 5)
    assert result.samples.shape == (321, 5)
    born = ~np.isnan(dead.loglikelihood_birth)
    assert np.sum(~born) == 500
    assert (dead.loglikelihood[born] > dead.loglikelihood_birth[born]).all()


@pytest.mark.slow
def test_blackjax_integrates_the_dead_points_to_the_same_evidence():
    result = NestedSampler().run(0, gaussian().target)
    log_weights = utils.log_weights(jax.random.key(0), result.info.dead)
    theirs = special.logsumexp(np.asarray(log_weights), axis=0)
    assert result.logz == pytest.approx(theirs.mean(), abs=0.05)
    assert result.logzerr == pytest.approx(theirs.std(), rel=0.25)


def test_a_walk_that_never_moved_is_born_at_its_own_contour(monkeypatch):
    monkeypatch.setattr(slices, "MOST_SHRINKS", 0)
    # No other test has this num_delete, so the patch is compiled in here and nowhere else.
    sampler = NestedSampler(num_delete=37, num_inner_steps=1, max_iterations=8)
    with pytest.warns(nismo.NISMOWarning):
        record = sampler.run(0, gaussian().target).candidates
    born = ~np.isnan(record.birth)
    assert np.mean(record.n_accepted[born] == 0) > 0.3
    contours, counts = np.unique(record.birth[born], return_counts=True)
    assert counts.tolist() == [37] * 8
    assert (contours == record.log_likelihood[: 8 * 37].reshape(8, 37).max(axis=1)).all()


def test_short_walks_are_flagged():
    with pytest.warns(nismo.NISMOWarning, match="num_inner_steps"):
        result = NestedSampler(num_inner_steps=1).run(0, gaussian().target)
    assert not result.checks["walks_mixed"]


def test_the_default_walk_is_twice_dim():
    record = NestedSampler().run(0, gaussian().target).candidates
    assert set(record.n_accepted[~np.isnan(record.birth)]) == {10}


def test_dlogz_sets_the_share_left_in_the_live_points():
    for dlogz in (-3, -8):
        result = NestedSampler(dlogz=dlogz).run(0, gaussian().target)
        assert result.termination_reason == "dlogz"
        assert np.log(result.posterior_weights[-500:].sum()) == pytest.approx(dlogz, abs=0.3)


def test_the_iterations_are_capped():
    with pytest.warns(nismo.NISMOWarning, match="max_iterations"):
        result = NestedSampler(max_iterations=30).run(0, gaussian().target)
    assert (result.success, result.reliable) == (False, False)
    assert result.info.num_dead == 500 + 30 * 50


def test_rejuvenation_separates_repeated_draws():
    case = gaussian()
    plain, moved = (
        NestedSampler(num_samples=10_000, num_rejuvenation_steps=steps).run(0, case.target)
        for steps in (0, 10)
    )
    assert len(np.unique(plain.samples, axis=0)) < 5000
    assert len(np.unique(moved.samples, axis=0)) == 10_000
    assert moved.logz == plain.logz
    assert_moments(moved.samples, case, tolerance=0.04)
