"""Each example runs, and gives an answer that is known by other means."""

import numpy as np
import pytest
from scipy import integrate, special, stats
from test_docs import ROOT, run_script


@pytest.fixture
def run(tmp_path):
    return lambda name: run_script(ROOT / "examples" / f"{name}.py", tmp_path)


def assert_close(found, exact):
    assert found.reliable
    assert abs(found.logz - exact) < 4 * found.logzerr < 0.05


def log_mean_over_grid(log_likelihood, quantiles, n):
    """The evidence by the midpoint rule in each prior's quantiles."""
    u = (np.arange(n) + 0.5) / n
    values = log_likelihood(*(x.ravel() for x in np.meshgrid(*(q(u) for q in quantiles))))
    return special.logsumexp(values) - np.log(len(values))


def test_gaussian(run):
    assert_close(run("gaussian")["result"], -0.5 * np.log(10 * np.pi))


def test_eight_schools(run):
    example = run("eight_schools")

    def given(tau):
        covariance = 25 + np.diag(example["ERROR"] ** 2 + tau**2)
        return stats.multivariate_normal(cov=covariance).pdf(example["EFFECT"])

    mixed = integrate.quad(lambda u: given(stats.halfcauchy.ppf(u, 0, 5)), 0, 1, epsabs=0)[0]
    assert_close(example["table"]["one effect"], np.log(given(0)))
    assert_close(example["table"]["eight effects"], np.log(mixed))


def test_emcee_bayes_factor(run, tmp_path):
    example = run("emcee_bayes_factor")
    for name, prior in example["priors"].items():
        quantiles = [law.ppf for law in prior.values()]
        exact = log_mean_over_grid(example["log_likelihood"], quantiles, 60)
        assert_close(example["table"][name], exact)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["comparison.png", "corner.png"]


def test_many_modes(run):
    results = run("many_modes")["results"]
    assert len(results) == 4
    for result in results.values():
        assert_close(result, -np.log(400))


def test_workers_and_checkpoint(run):
    example = run("workers_and_checkpoint")
    assert (example["stopped"].success, example["resumed"].success) == (False, True)
    assert_close(example["resumed"], example["exact"])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_bilby_analysis(run):
    example = run("bilby_analysis")

    def log_likelihood(*columns):
        mean = example["pulses"](example["time"], *(column[:, None] for column in columns))
        return stats.norm.logpdf(example["data"], mean, 0.5).sum(axis=1)

    # Swapping the pulses changes nothing, so the normalised constraint leaves Z as it was. The
    # grid covers one of the two equal peaks, which takes up 0.2 x 0.2 x 0.25 of the prior.
    box = stats.uniform(2, 2).ppf, stats.uniform(5, 2).ppf, stats.loguniform(1, 10**0.5).ppf
    exact = log_mean_over_grid(log_likelihood, box, 30) + np.log(2 * 0.2 * 0.2 * 0.25)
    assert_close(example["refined"], exact)
    assert abs(example["result"].log_evidence - exact) < 4 * example["result"].log_evidence_err


@pytest.mark.slow
def test_jax_samplers(run, capsys):
    run("jax_samplers")
    assert "+/-" in capsys.readouterr().out
