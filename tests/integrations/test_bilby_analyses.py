import pickle
import signal
from pathlib import Path

import known
import numpy as np
import pytest
from scipy import special, stats

import nismo

bilby = pytest.importorskip("bilby")
P = bilby.core.prior
NOISE = -40.0
# With a > b, two parameters of equal posterior keep half of it, and the prior keeps 7/8.
CONSTRAINED_LOGZ = np.log(0.5 / (7 / 8) / 20**2)


class Likelihood(bilby.Likelihood):
    def log_likelihood(self, parameters=None):
        return known.log_likelihood(np.array([parameters["a"], parameters["b"]])) + parameters["c"]

    def noise_log_likelihood(self):
        return NOISE


class Peak(Likelihood):
    calls, interrupt_at = 0, None

    def log_likelihood(self, parameters=None):
        self.calls += 1
        if self.calls == self.interrupt_at:
            signal.raise_signal(signal.SIGTERM)
        return known.log_normal(np.array([parameters["a"], parameters["b"]]), 5, 0.5).sum()


class Unnormalised(P.Uniform):
    def ln_prob(self, val):
        return 0 * val


def below_a(reference, a):
    return {"minimum": 0, "maximum": float(a)}


def plain_priors():
    return {"b": P.Gaussian(0, 15), "c": 0.0, "a": P.Gaussian(0, 2)}


def add_gap(sample):
    return {**sample, "gap": sample["a"] - sample["b"]}


def constrained_priors():
    priors = {"a": P.Uniform(0, 20), "b": P.Uniform(-10, 10), "gap": P.Constraint(0, np.inf)}
    return P.PriorDict(priors, conversion_function=add_gap)


def run_sampler(likelihood, priors, folder, sampler="nismo", **options):
    return bilby.run_sampler(likelihood, priors, outdir=str(folder), sampler=sampler, **options)


def test_from_a_saved_result_that_stores_ratios(tmp_path):
    pytest.importorskip("emcee")
    bilby.core.utils.random.seed(1)
    settings = {"nwalkers": 16, "nsteps": 200, "nburn": 60, "verbose": False}
    settings["rstate0"] = np.random.RandomState(0).get_state()
    run_sampler(Likelihood(), plain_priors(), tmp_path, "emcee", use_ratio=True, **settings)
    result = bilby.read_in_result(outdir=str(tmp_path), label="label")
    found = nismo.bilby.evidence(result, Likelihood(), plain_priors(), rng=1)
    known.assert_evidence(found)
    known.assert_evidence(nismo.evidence(Likelihood(), result, rng=1))
    assert result.posterior.log_likelihood.min() > 0
    array = result.posterior[["b", "a"]].to_numpy()
    assert nismo.bilby.evidence(array, Likelihood(), plain_priors(), rng=1).logz == found.logz
    ratio = nismo.bilby.evidence(result, Likelihood(), plain_priors(), use_ratio=True, rng=1)
    known.assert_evidence(ratio, known.LOGZ - NOISE)


def test_constraints_are_normalised_once():
    draws = np.sort(np.random.default_rng(0).normal(5, 0.5, (2000, 2)))[:, ::-1]
    known.assert_evidence(
        nismo.bilby.evidence(draws, Peak(), constrained_priors(), rng=1), CONSTRAINED_LOGZ
    )
    model = nismo.bilby.to_model(Peak(), constrained_priors())
    found = model.log_prior(np.array([[2.0, 1.0], [1.0, 2.0]]))
    np.testing.assert_allclose(found, [-np.log(350), -np.inf], atol=1e-3)


def test_the_rejected_value_is_zero_likelihood():
    class Rejecting(Likelihood):
        def log_likelihood(self, parameters=None):
            rejected = parameters["a"] < known.MEAN[0]
            return np.nan_to_num(-np.inf) if rejected else super().log_likelihood(parameters)

    draws = known.draws(4000)
    draws = dict(zip("ab", draws[draws[:, 0] > known.MEAN[0]].T, strict=True))
    found = nismo.bilby.evidence(draws, Rejecting(), plain_priors(), rng=1)
    known.assert_evidence(found, known.LOGZ - np.log(2))


def test_a_periodic_posterior_across_the_seam():
    class Angle(bilby.Likelihood):
        def log_likelihood(self, parameters=None):
            return 8 * np.cos(parameters["phi"])

    priors = {"phi": P.Uniform(0, 2 * np.pi, boundary="periodic")}
    assert nismo.bilby.to_model(Angle(), priors).periodic == (0,)
    draws = np.random.default_rng(0).vonmises(0, 8, 2000) % (2 * np.pi)
    known.assert_evidence(
        nismo.bilby.evidence(draws, Angle(), priors, rng=1), np.log(special.i0(8))
    )


@pytest.mark.skipif(not hasattr(bilby.Likelihood, "parameters"), reason="bilby has dropped these")
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("use_ratio", [False, True])
def test_a_likelihood_that_keeps_its_parameters(use_ratio):
    class Older(Likelihood):
        def log_likelihood(self):
            return super().log_likelihood(self.parameters)

    model, x = nismo.bilby.to_model(Older(), plain_priors(), use_ratio=use_ratio), known.draws(5)
    found = model.evaluate(x[:, ::-1], np.zeros(5)).log_likelihood
    np.testing.assert_allclose(found, known.log_likelihood(x) - NOISE * use_ratio)


def test_a_conditional_prior():
    conditional = P.ConditionalUniform(condition_func=below_a, minimum=0, maximum=1)
    model = nismo.bilby.to_model(
        Peak(), P.ConditionalPriorDict({"b": conditional, "a": P.Uniform(0, 10)})
    )
    np.testing.assert_allclose(
        model.transform(np.array([[0.5, 0.8], [0.1, 0.2]])), [[4, 8], [0.2, 2]]
    )
    found = model.log_prior(np.array([[4.0, 8], [3, 2], [1, 2], [1, -1]]))
    np.testing.assert_allclose(found, [-np.log(80), -np.inf, -np.log(20), -np.inf])
    # The peak at (5, 5) is cut in half by b < a, and the prior's density is 1 / (10 a).
    x = np.linspace(1, 9, 2001)
    exact = np.log(np.mean(8 * stats.norm.pdf(x, 5, 0.5) * stats.norm.cdf(x, 5, 0.5) / (10 * x)))
    known.assert_evidence(nismo.evidence(model, rng=1), exact)


def test_a_bounded_joint_prior_is_normalised():
    covariance = np.array([[1.0, 1.2], [1.2, 4.0]])
    bounds = [(0.5, np.inf), (-np.inf, np.inf)]
    dist = P.MultivariateGaussianDist(["a", "b"], mus=[0, 1], covs=covariance, bounds=bounds)
    model = nismo.bilby.to_model(Peak(), {key: P.MultivariateGaussian(dist, key) for key in "ba"})
    expected = stats.multivariate_normal([0, 1], covariance).logpdf([1, 3]) - stats.norm.logsf(0.5)
    assert model.log_prior(np.array([[3.0, 1.0]]))[0] == pytest.approx(expected, abs=2e-3)
    draws = model.transform(np.random.default_rng(0).random((20_000, 2)))
    np.testing.assert_allclose(np.cov(draws[:, ::-1].T), covariance, rtol=0.06)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gap": P.Constraint(0, 1)}, r"constrain \['gap'\]"),
        ({"a": P.Categorical(3)}, "'a' is discrete"),
        ({"a": P.SlabSpikePrior(P.Uniform(0, 1), 0.5, 0.2)}, "'a' is discrete or has a spike"),
        ({"a": P.Uniform(0, np.inf)}, "'a' is improper"),
        ({"a": Unnormalised(0, 3)}, "'a' integrates to 3 "),
        ({"b": P.ConditionalUniform(below_a, minimum=0, maximum=1)}, "ConditionalPriorDict"),
        ({"a": 1.0, "b": 2.0}, "Every prior is fixed"),
    ],
)
def test_unusable_priors_name_the_cause(change, message):
    with pytest.raises(nismo.InputError, match=message):
        nismo.bilby.to_model(Likelihood(), {**plain_priors(), **change})


@pytest.mark.parametrize(
    "prior",
    [
        P.Uniform(1126259642, 1126259642.002),
        P.PowerLaw(-0.99, 0, 1),
        P.SymmetricLogUniform(1e-3, 10),
        P.Beta(0.3, 0.3),
        P.Cauchy(0, 1),
        P.Interped([0, 1, 2], [0, 1, 0]),
    ],
)
def test_awkward_priors_are_taken_as_they_are(prior):
    model, x = nismo.bilby.to_model(Peak(), {"a": prior}), prior.rescale(np.array([0.2, 0.7]))
    np.testing.assert_allclose(model.log_prior(x[:, None]), prior.ln_prob(x))


def test_both_signs_of_a_symmetric_prior_count():
    class Mirrored(bilby.Likelihood):
        def log_likelihood(self, parameters=None):
            return known.log_normal(np.log(abs(parameters["a"])), np.log(5), 0.1)

    found = nismo.bilby.evidence(None, Mirrored(), {"a": P.SymmetricLogUniform(1, 10)}, rng=1)
    known.assert_evidence(found, -np.log(np.log(10)))


def test_a_joint_mixture_is_refused():
    dist = P.MultivariateGaussianDist(["a", "b"], nmodes=2, mus=[[0, 0], [5, 5]], weights=[1, 3])
    with pytest.raises(nismo.InputError, match="not a single Gaussian"):
        nismo.bilby.to_model(Peak(), {key: P.MultivariateGaussian(dist, key) for key in "ab"})


def test_a_worker_gets_bilbys_cosmology():
    pytest.importorskip("astropy")
    cosmology = pytest.importorskip("bilby.gw.cosmology")
    usual = cosmology.get_cosmology()
    try:
        cosmology.set_cosmology("WMAP9")
        parcel = pickle.dumps(nismo.bilby.to_model(Peak(), plain_priors()))
        cosmology.set_cosmology(usual)
        pickle.loads(parcel)
        assert cosmology.get_cosmology().name == "WMAP9"
    finally:
        cosmology.set_cosmology(usual)


def test_a_result_with_no_posterior_is_refused():
    with pytest.raises(nismo.InputError, match="no posterior"):
        nismo.bilby.evidence(bilby.result.Result(), Likelihood(), plain_priors())


def test_a_marginalised_parameter_is_not_sampled():
    likelihood = Likelihood()
    likelihood._marginalized_parameters = ["a"]
    with pytest.raises(nismo.InputError, match="marginalises 'a'"):
        nismo.bilby.to_model(likelihood, plain_priors())


def test_marginalised_priors_that_a_run_put_back_are_held_fixed():
    pytest.importorskip("lal")
    start = 1126259642.0
    detectors = bilby.gw.detector.InterferometerList(["H1"])
    detectors.set_strain_data_from_zero_noise(64, 1, start)
    waveform = bilby.gw.WaveformGenerator(1, 64, start, bilby.gw.source.sinegaussian)
    put_back = {"phase": P.Uniform(0, 2 * np.pi), "geocent_time": P.Uniform(start, start + 1)}
    priors = P.PriorDict({**put_back, "hrss": P.Uniform(0, 1e-21)})
    likelihood = bilby.gw.GravitationalWaveTransient(
        detectors, waveform, priors=priors, phase_marginalization=True, time_marginalization=True
    )
    model = nismo.bilby.to_model(likelihood, {**priors, **put_back})
    assert model.parameter_names == ("hrss", "time_jitter")
    assert model.log_likelihood_fn.fixed == {key: priors[key] for key in put_back}


@pytest.mark.parametrize("use_ratio", [False, True])
def test_as_a_sampler(use_ratio, tmp_path):
    run_sampler(Peak(), constrained_priors(), tmp_path, use_ratio=use_ratio, seed=1)
    result = bilby.read_in_result(outdir=str(tmp_path), label="label")
    assert abs(result.log_evidence - CONSTRAINED_LOGZ) < 4 * result.log_evidence_err < 0.045
    assert result.log_bayes_factor == pytest.approx(result.log_evidence - NOISE)
    assert result.meta_data["nismo"]["reliable"]
    assert np.asarray(result.sampling_time, "m8[s]").astype(float) < 3600
    assert result.information_gain == pytest.approx(
        -np.log(np.pi / 2) - 1 - CONSTRAINED_LOGZ, abs=0.15
    )
    posterior = result.posterior
    assert (posterior.a > posterior.b).all()
    assert posterior.a.mean() == pytest.approx(5 + 0.5 / np.sqrt(np.pi), abs=0.05)
    stored = Peak().log_likelihood(posterior.iloc[0]) - NOISE * use_ratio
    assert posterior.log_likelihood[0] == pytest.approx(stored)
    files = bilby.core.sampler.get_sampler_class("nismo").get_expected_outputs(tmp_path, "label")[0]
    assert all(Path(file).is_file() for file in files)


def test_the_sampler_resumes_after_a_signal(tmp_path):
    whole, stopped, resumed, afresh = Peak(), Peak(), Peak(), Peak()
    options = {"save": False}
    bilby.core.utils.random.seed(1)
    expected = run_sampler(whole, constrained_priors(), tmp_path / "whole", **options)
    stopped.interrupt_at, handler = whole.calls * 3 // 4, signal.getsignal(signal.SIGTERM)
    bilby.core.utils.random.seed(1)
    with pytest.raises(SystemExit, match="77"):
        run_sampler(stopped, constrained_priors(), tmp_path, exit_code=77, **options)
    assert signal.getsignal(signal.SIGTERM) == handler
    found = run_sampler(resumed, constrained_priors(), tmp_path, **options)
    assert found.log_evidence == expected.log_evidence
    assert resumed.calls < whole.calls * 0.6
    with pytest.raises(nismo.StorageError, match="resume=False"):
        run_sampler(Likelihood(), plain_priors(), tmp_path, **options)
    bilby.core.utils.random.seed(1)
    run_sampler(afresh, constrained_priors(), tmp_path, resume=False, **options)
    assert afresh.calls == whole.calls


@pytest.mark.slow
def test_npool_does_not_change_the_answer(tmp_path):
    one, two = (
        run_sampler(Peak(), constrained_priors(), tmp_path / str(n), npool=n, seed=1)
        for n in (1, 2)
    )
    assert one.log_evidence == two.log_evidence


@pytest.mark.slow
def test_error_bars_hold_under_a_constraint_through_the_peak():
    runs = [nismo.bilby.evidence(None, Peak(), constrained_priors(), rng=s) for s in range(30)]
    misses = np.array([(run.logz - CONSTRAINED_LOGZ) / run.logzerr for run in runs])
    assert np.mean(np.abs(misses) < 2) >= 0.85
    assert abs(misses.mean()) < 4 / np.sqrt(len(runs))
