"""What every JAX sampler shares: precision, compilation, keys, errors and results."""

import numpy as np
import pytest

pytest.importorskip("blackjax")
pytest.importorskip("numpyro")

import subprocess
import sys
from dataclasses import fields, is_dataclass, replace

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax_cases import assert_moments, gaussian, normal_prior, target_of

import nismo
from nismo.jax import MCLMC, NestedSampler, PosteriorTarget, Sampler, TemperedSMC, convert

SAMPLERS = {
    "mclmc": MCLMC(),
    "unadjusted": MCLMC(adjusted=False),
    "smc": TemperedSMC(),
    "nested": NestedSampler(),
}
each = pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)


def assert_same(a, b):
    if is_dataclass(a):
        assert type(a) is type(b)
        for field in fields(a):
            assert_same(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, dict):
        assert a.keys() == b.keys()
        for key in a:
            assert_same(a[key], b[key])
    else:
        np.testing.assert_equal(a, b)


@each
def test_a_second_run_compiles_nothing_and_sees_new_data(sampler, caplog):
    sampler.run(0, gaussian().target)
    case = gaussian(width=0.05)
    with jax.log_compiles():
        result = sampler.run(1, case.target)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0.0)
        assert "Compiling" in caplog.text
    assert_moments(result.samples, case)


@each
def test_the_key_decides_the_run_whatever_the_global_precision(sampler):
    target = gaussian().target
    result = sampler.run(jax.random.PRNGKey(3), target)
    assert jnp.zeros(1).dtype == np.float32
    assert type(result.samples) is np.ndarray
    assert (result.samples != result.samples.astype(np.float32)).all()
    with jax.enable_x64(True):
        assert_same(result, sampler.run(jax.random.key(3), target))
    assert not np.isin(sampler.run(4, target).samples, result.samples).any()


@pytest.mark.parametrize("ours_first", [True, False])
def test_float32_calls_of_a_jitted_model_and_our_float64_ones_coexist(ours_first):
    data = np.array([1 + 1e-12, 2.0])
    log_likelihood = jax.jit(lambda x: (data * x).sum())

    def ours():
        model, _ = convert(target_of(GOOD.prior, log_likelihood, 2))
        assert model.log_likelihood_fn(np.ones((1, 2))) == pytest.approx(3 + 1e-12, abs=1e-14)

    def theirs():
        assert log_likelihood(jnp.ones(2)).dtype == np.float32

    for call in (ours, theirs) if ours_first else (theirs, ours):
        call()


@each
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_that_only_the_posterior_reaches_raises(sampler, value):
    target = gaussian(width=0.01, beyond=value, hole=0.02).target
    with pytest.raises(nismo.ModelError, match=r"NaN or \+inf at x0=0\.[45]"):
        sampler.run(0, target)


@each
def test_nan_in_the_prior_draws_raises(sampler):
    with pytest.raises(nismo.ModelError, match="NaN at x0=-"):
        sampler.run(0, gaussian(wall=-1.0, beyond=np.nan).target)


def test_a_likelihood_that_is_zero_everywhere_raises():
    with pytest.raises(nismo.ModelError, match="zero at all but 0"):
        MCLMC().run(0, gaussian(wall=20.0).target)


@each
def test_a_saved_result_keeps_every_field(sampler, tmp_path):
    result = sampler.run(0, gaussian().target)
    result.save(tmp_path / "run")
    assert_same(result, nismo.load(tmp_path / "run"))


def test_the_core_loads_a_result_without_importing_jax(tmp_path):
    sampler = TemperedSMC(inner_inverse_mass_matrix=jnp.full(5, 0.1))
    (result := sampler.run(0, gaussian().target)).save(tmp_path / "run")
    code = (
        "import nismo, sys; print(nismo.load(sys.argv[1]).info.log_evidence, 'jax' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "run"], text=True)
    assert output.split() == [str(result.logz), "False"]


def test_results_merge_and_compare():
    case = gaussian()
    runs = [TemperedSMC().run(0, case.target), NestedSampler().run(1, case.target)]
    merged = nismo.merge(runs)
    assert abs(merged.logz - case.logz) < 3 * merged.logzerr
    assert merged.logzerr < min(run.logzerr for run in runs)
    assert_moments(merged.resample_equal(rng=0, n_samples=2000), case)
    with pytest.raises(nismo.InputError, match="same seed"):
        nismo.merge([runs[0], NestedSampler().run(0, case.target)])
    worse = NestedSampler().run(2, gaussian(offset=-5.0).target)
    text = str(nismo.compare({"worse": worse, "better": runs[0]}))
    assert text.index("better") < text.index("worse")


def test_mclmc_says_that_it_has_no_evidence():
    target = gaussian().target
    draws, other = MCLMC().run(0, target), TemperedSMC().run(1, target)
    assert np.isnan(draws.logz)
    assert "No evidence" in draws.summary()
    with pytest.raises(nismo.InputError, match="no evidence"):
        nismo.compare({"draws": draws, "other": other})
    with pytest.raises(nismo.InputError, match="no evidence"):
        nismo.merge([draws, other])


@pytest.mark.parametrize("name", ["mclmc", "smc", "nested"])
def test_plots_draw_the_result(name):
    pytest.importorskip("corner")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    result = SAMPLERS[name].run(0, gaussian().target)
    nismo.plots.weight_health(result)
    _, axes = nismo.plots.marginal(result, "x0")
    low, high = axes.get_xlim()
    assert -1 < low < 0.2 < 0.8 < high < 2
    pyplot.close("all")


def test_the_target_derives_its_posterior():
    target = target_of(dist.Normal(np.zeros(2), 1.0), lambda x: -x.sum(), 2)
    assert target.log_posterior(np.ones(2)) == pytest.approx(-3 - np.log(2 * np.pi))
    with pytest.raises(TypeError, match="abstract"):
        Sampler()


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (MCLMC, "num_samples", 0),
        (MCLMC, "num_chains", 1.5),
        (MCLMC, "num_tuning_steps", -1),
        (MCLMC, "target_acceptance", 1.0),
        (MCLMC, "adjusted", "yes"),
        (TemperedSMC, "num_particles", 1),
        (TemperedSMC, "target_ess", 0),
        (TemperedSMC, "inner_kernel", "nuts"),
        (TemperedSMC, "inner_step_size", np.nan),
        (TemperedSMC, "inner_inverse_mass_matrix", [1.0, -1.0]),
        (TemperedSMC, "inner_inverse_mass_matrix", [[1.0, 2.0], [2.0, 1.0]]),
        (TemperedSMC, "inner_inverse_mass_matrix", [1.0, 1.0]),
        (TemperedSMC, "num_particles", 10**9),
        (NestedSampler, "num_live", 10**9),
        (NestedSampler, "num_delete", 500),
        (NestedSampler, "num_inner_steps", 0),
        (NestedSampler, "num_rejuvenation_steps", -1),
        (NestedSampler, "dlogz", np.nan),
    ],
)
def test_a_bad_setting_is_named(kind, name, value):
    with pytest.raises(nismo.InputError, match=name):
        kind(**{name: value}).run(0, gaussian().target)


@pytest.mark.parametrize("key", [None, -1, 2**70, 0.5, "a", np.zeros((3, 2), "u4")])
def test_a_bad_key_is_named(key):
    with pytest.raises(nismo.InputError, match="key must be"):
        MCLMC().run(key, gaussian().target)


def looping(x):
    return -jax.lax.while_loop(lambda total: total < 1, lambda total: total + 1, x @ x)


GOOD = target_of(normal_prior(2), lambda x: -x @ x, 2)
DIRICHLET, POISSON = dist.Dirichlet(np.ones(2)), dist.Poisson(np.ones(2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dim": 3}, "dim is 3"),
        ({"dim": 0}, "dim must be"),
        ({"prior": None}, "prior must have sample"),
        ({"log_likelihood": 1.0}, "must be a function"),
        ({"log_likelihood": lambda x: x}, "one real number"),
        ({"log_likelihood": lambda x: np.asarray(x).sum()}, "could not trace log_likelihood"),
        ({"log_likelihood": looping}, "could not differentiate"),
        ({"log_prior": lambda x: -x @ x / 2}, "same normalised density"),
        ({"log_prior": lambda x: jnp.log(x[0])}, "NaN"),
        ({"prior": DIRICHLET, "log_prior": DIRICHLET.log_prob}, "simplex"),
        ({"prior": POISSON, "log_prior": POISSON.log_prob}, "continuous"),
    ],
)
def test_a_bad_target_is_named(change, message):
    with pytest.raises(nismo.NISMOError, match=message):
        MCLMC().run(0, replace(GOOD, parameter_names=None, **change))


def test_an_object_that_is_no_target_is_named():
    with pytest.raises(nismo.InputError, match=f"{PosteriorTarget.__name__}.*lacks log_prior"):
        MCLMC().run(0, object())
