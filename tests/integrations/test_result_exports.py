import subprocess
import sys
from dataclasses import replace

import known
import numpy as np
import pytest
from pytest import importorskip  # noqa: PT013
from scipy import stats

import nismo

ODD_NAMES = ("cost $_ <a>#1 {50%}", r"x/y^2 \z*~&")
EXPORTS = {
    "pandas": "pandas",
    "arviz": "arviz_base",
    "getdist": "getdist",
    "anesthetic": "anesthetic",
}


def assert_posterior(mean, sd):
    np.testing.assert_array_less(np.abs(np.asarray(mean) - known.MEAN), 0.08 * known.SD)
    np.testing.assert_allclose(sd, known.SD, rtol=0.06)


def test_pandas():
    importorskip("pandas")
    equal, weighted = known.result().to_pandas(), known.result().to_pandas(weighted=True)
    assert_posterior(equal.mean(), equal.std())
    points = weighted[list(known.NAMES)].to_numpy()
    assert_posterior(
        weighted.weight @ points, np.cov(points.T, aweights=weighted.weight).diagonal() ** 0.5
    )
    np.testing.assert_allclose(weighted.log_likelihood, known.log_likelihood(points))
    equal.iloc[0, 0] = 99
    assert known.result().samples[0, 0] != 99


def test_arviz():
    importorskip("arviz_base")
    posterior = known.result().to_arviz()["posterior"]
    assert_posterior([posterior[n].mean() for n in "ab"], [posterior[n].std() for n in "ab"])
    assert posterior.attrs["log_evidence"] == known.result().logz


def test_getdist():
    importorskip("getdist")
    samples = known.result().to_getdist(ranges={"a": (-9, None)})
    assert_posterior(samples.getMeans(), samples.getVars() ** 0.5)
    assert samples.getLower("a") == -9
    assert (np.abs(samples.samples[samples.loglikes.argmin()] - known.MEAN) < 0.1 * known.SD).all()


@pytest.mark.parametrize("scheme", ["fixed_morph", "s-rwalk"])
def test_anesthetic_finds_the_same_evidence(scheme):
    importorskip("anesthetic")
    result = known.result(scheme=scheme)
    samples = result.to_anesthetic()
    assert samples.logZ() == pytest.approx(result.logz, abs=0.01)
    assert_posterior([samples[n].mean() for n in "ab"], [samples[n].std() for n in "ab"])
    assert samples.get_label("logL") == r"$\ln\Psi$"


@pytest.mark.parametrize("scheme", ["fixed_morph", "s-rwalk"])
def test_anesthetic_keeps_the_share_of_q0_where_psi_is_zero(scheme):
    importorskip("anesthetic")
    model = nismo.CallableModel.from_priors({"x": stats.halfnorm()}, lambda t: -t[:, 0])
    q0 = nismo.MorphProposal.fit(np.random.default_rng(0).normal(size=2000), groups=[])
    q0 = replace(q0, held_out=q0.held_out[:0])
    result = nismo.NISMOSampler(model, q0, rng=1, proposal_scheme=scheme).run(dlogz=0.1)
    assert result.to_anesthetic().logZ() == pytest.approx(result.logz, abs=0.01)


def test_anesthetic_gets_plain_weights_when_there_is_no_nested_run():
    anesthetic = importorskip("anesthetic")
    samples = replace(known.result(), logz=np.nan).to_anesthetic()
    assert not isinstance(samples, anesthetic.NestedSamples)
    assert_posterior([samples[n].mean() for n in "ab"], [samples[n].std() for n in "ab"])


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_can_be_read_back(name):
    importorskip(EXPORTS[name])
    exported = getattr(known.result(), f"to_{name}")()
    known.assert_evidence(nismo.evidence(known.model(), exported, rng=1))


def test_odd_names_survive():
    for module in EXPORTS.values():
        importorskip(module)
    figure = importorskip("matplotlib.figure").Figure()
    result = known.result(ODD_NAMES)
    assert tuple(result.to_pandas()) == ODD_NAMES
    assert len(result.to_arviz()["posterior"].data_vars) == 2
    labels = [p.latexLabel() for p in result.to_getdist().getParamNames().names]
    assert labels == [result.to_anesthetic().get_label(name) for name in ODD_NAMES]
    figure.text(0, 0, " ".join(labels))
    figure.draw_without_rendering()


def test_a_reserved_name_is_refused():
    importorskip("pandas")
    with pytest.raises(nismo.InputError, match="'weight'"):
        known.result(("weight", "b")).to_pandas(weighted=True)


@pytest.mark.parametrize(
    ("extra", "module", "feature"),
    [
        *(
            (name, module, getattr(nismo.NISMOResult, f"to_{name}"))
            for name, module in EXPORTS.items()
        ),
        ("plot", "matplotlib.pyplot", nismo.plots.run_progress),
        ("plot", "corner", nismo.plots.corner),
        ("bilby", "bilby", lambda result: nismo.bilby.evidence(result, None, {})),
    ],
)
def test_a_missing_library_names_its_extra(extra, module, feature, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(nismo.MissingExtraError, match=rf"\[{extra}\]"):
        feature(known.result())


def test_importing_the_package_loads_no_optional_library():
    script = "import sys, nismo; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {
        *EXPORTS.values(),
        "bilby",
        "corner",
        "emcee",
        "jax",
        "matplotlib",
        "scipy.stats",
        "tqdm",
    }
    assert not heavy & set(loaded)
