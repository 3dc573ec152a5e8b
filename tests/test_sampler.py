"""`NISMOSampler.run` against known answers, and the shape of its result."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from cases import SCHEMES, Counted, Normal, boxed, corner, fingerprint, gaussian, log_normal

import nismo
from nismo import NISMOSampler

GENERAL = [scheme for scheme in SCHEMES if scheme != "sobol_morph"]  # these take any q0


def test_a_normal_model_with_independent_marginals():
    model = nismo.CallableModel(
        1, ("x",), lambda x: log_normal(x[:, 0]), lambda x: log_normal(x[:, 0], 0, 2)
    )
    draws = np.random.default_rng(7).normal(scale=np.sqrt(0.8), size=(2000, 1))
    q0 = nismo.MorphProposal.fit(draws, param_names=model.parameter_names, groups=[])
    result = NISMOSampler(model=model, importance_morph=q0, n_live=200, rng=42).run(dlogz=1e-2)
    assert abs(result.logz - log_normal(0, 0, np.sqrt(5))) < 0.003
    assert result.termination_reason == "dlogz"
    assert result.resample_equal(rng=43, n_samples=10_000).var() == pytest.approx(0.8, rel=0.04)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("case", [gaussian(), corner()], ids=["gaussian", "corner"])
def test_both_quadratures_give_the_evidence(case, scheme):
    sampler = NISMOSampler(case.model, case.morph(groups=[]), rng=1, proposal_scheme=scheme)
    result = sampler.run(dlogz=0.02)
    case.check(result, error=0.06)
    assert abs(case.sigma(result.nested)) < 4
    assert result.nested.log_x[-1] == pytest.approx(-result.nested.n_iterations / 200)
    assert result.posterior_weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("scheme", GENERAL)
@pytest.mark.parametrize("floor", [-np.inf, -1e300, -1.7976931348623157e308])
def test_regions_of_zero_likelihood(scheme, floor):
    case = boxed(
        lambda x: np.where((x > 0).all(1), log_normal(x).sum(1), floor), None, [(-9, 9)] * 2
    )
    result = NISMOSampler(case.model, Normal(2, 2.0), rng=0, proposal_scheme=scheme).run(dlogz=0.05)
    for run in (result, result.nested):
        assert abs(run.logz - case.logz - np.log(0.25)) < 4 * run.logzerr < 0.6


@pytest.mark.parametrize("scheme", GENERAL)
def test_plateaus(scheme):
    class Uniform:
        ndim = 2

        def sample(self, n, rng):
            return rng.random((n, 2))

        def log_prob(self, x):
            return np.where(((x > 0) & (x < 1)).all(1), 0.0, -np.inf)

    case = boxed(
        lambda x: np.floor(3 * x[:, 0]), None, [(0, 1)] * 2, np.log(np.exp([0, 1, 2]).mean())
    )
    result = NISMOSampler(case.model, Uniform(), n_live=500, rng=0, proposal_scheme=scheme).run()
    case.check(result, error=0.05)
    assert abs(case.sigma(result.nested)) < 4


@pytest.mark.parametrize("scheme", GENERAL)
def test_an_exact_q0_finishes_at_once(scheme):
    case = boxed(lambda x: log_normal(x).sum(1), None, [(-20, 20)] * 2)
    result = NISMOSampler(case.model, Normal(2, 1.0), rng=0, proposal_scheme=scheme).run()
    assert result.success
    assert result.logz == pytest.approx(case.logz, abs=1e-9)
    assert result.n_likelihood_calls < 220


@pytest.mark.parametrize("scheme", GENERAL)
def test_calls_are_counted_and_never_made_outside_the_prior(scheme):
    def likelihood(x):
        assert (x >= 0).all()
        return log_normal(x, 0, 0.5).sum(1)

    case = boxed(counted := Counted(likelihood), None, [(0, 9)] * 2, np.log(0.25)).but(bounds=None)
    result = NISMOSampler(case.model, Normal(2, 1.0), rng=0, proposal_scheme=scheme).run(dlogz=0.1)
    case.check(result, error=0.1)
    assert result.n_likelihood_calls == counted.n


def test_scalar_and_batched_functions_agree_and_may_change_their_argument():
    case, q0 = gaussian(), gaussian().morph()

    def vandal(x):
        value = case.model.log_likelihood_fn(x)
        x[...] = np.nan
        return value

    cases = [case, *(case.but(log_likelihood_fn=vandal, vectorized=v) for v in (True, False))]
    runs = [NISMOSampler(c.model, q0, n_live=30, rng=0).run(dlogz=0.1) for c in cases]
    assert len(set(map(fingerprint, runs))) == 1


def test_the_result_is_immutable_and_aligned():
    case = gaussian()
    sampler = NISMOSampler(case.model, q0 := case.morph(), rng=0, proposal_scheme="en-rwalk")
    result = sampler.run(dlogz=0.3)
    record, history = result.candidates, result.history
    assert record.log_likelihood == pytest.approx(case.model.log_likelihood_fn(record.points))
    assert record.log_psi == pytest.approx(record.log_posterior - q0.log_prob(record.points))
    assert (np.diff(result.nested.dead.log_psi) >= 0).all()
    assert history.threshold[-1] == result.nested.dead.log_psi[-1]
    assert history.logz[-1] == pytest.approx(result.nested.logz)
    assert history.batches.size.sum() == len(record)
    assert result.metadata["initial_rng_state"] != result.metadata["final_rng_state"]
    assert any("Goodman" in paper for paper in sampler.citations)
    assert len(repr(result)) < 120
    with pytest.raises(FrozenInstanceError):
        result.logz = 0
    for array in (result.all_points, result.posterior_weights, result.samples, history.log_x):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_progress_reaches_a_callback_and_a_log_file(capsys):
    case, seen = gaussian(), []
    sampler = NISMOSampler(case.model, case.morph(), rng=0)
    result = sampler.run(dlogz=0.1, progress=seen.append)
    assert (seen[-1].logz, seen[-1].n_likelihood_calls) == (result.logz, result.n_likelihood_calls)
    sampler.run(dlogz=0.1, progress=True)
    log = capsys.readouterr().err
    assert f"{result.logz:.4f}" in log
    assert "\r" not in log
