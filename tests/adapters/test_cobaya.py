"""Cobaya's own chains, for supernova distances with a constant and an evolving dark energy."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("cobaya")

import cobaya
from references import assert_close, nodes
from scipy import special, stats

import nismo
from nismo.command import main

Z, NOISE = np.linspace(0.1, 1.5, 15), 0.05


def moduli(om, w, wa):
    om, w, wa = (np.asarray(value)[..., None] for value in (om, w, wa))
    z = Z - 0.05
    dark = (1 + z) ** (3 * (1 + w + wa)) * np.exp(-3 * wa * z / (1 + z))
    return 5 * np.log10(np.cumsum((om * (1 + z) ** 3 + (1 - om) * dark) ** -0.5, axis=-1))


DATA = np.random.default_rng(0).normal(moduli(0.3, -0.8, -0.6), NOISE)


def supernovae(om, w, wa):
    return -0.5 * (((moduli(om, w, wa) - DATA) / NOISE) ** 2).sum(axis=-1)


def info(evolving):
    params = {"om": {"prior": {"dist": "norm", "loc": 0.3, "scale": 0.02}}, "w": -1, "wa": 0}
    found = {"likelihood": {"supernovae": supernovae}, "params": params}
    if evolving:
        params["w"] = {"prior": {"min": -2, "max": 0}, "ref": -0.9, "proposal": 0.05}
        params["wa"] = {"prior": {"min": -3, "max": 2}, "ref": -0.3, "proposal": 0.3}
        params["early"] = {"derived": "lambda w, wa: w + wa"}
        found["prior"] = {"matter_era": "lambda w, wa: 0 if w + wa < 0 else -np.inf"}
    return found


def reference(evolving):
    laws = stats.norm(0.3, 0.02), stats.uniform(-2, 2), stats.uniform()
    (om, w, u), log_weights = nodes(*laws, n=60)
    if not evolving:
        return special.logsumexp(log_weights + supernovae(om, -1, 0))
    # wa runs from -3 to -w, and the cut leaves a mean width of 4.
    return special.logsumexp(log_weights + supernovae(om, w, u * (3 - w) - 3), b=(3 - w) / 4)


def run(evolving, output=None, **settings):
    mcmc = {"max_samples": 2000, "Rminus1_stop": 0, "seed": 1, **settings}
    return cobaya.run({**info(evolving), "sampler": {"mcmc": mcmc}, "output": output}, no_mpi=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    chains = tmp_path_factory.mktemp("chains")
    run(False, str(chains / "constant"))
    run(True, str(chains / "evolving"))
    return chains


def test_prefixes_give_a_bayes_factor_under_the_normalised_prior(folder):
    assert_close(nismo.evidence(folder / "constant", rng=0), reference(False))
    assert_close(result := nismo.evidence(str(folder / "evolving"), rng=0), reference(True))
    assert result.info["log_prior_mass"] == pytest.approx(np.log(0.8), abs=0.005)
    assert result.parameter_names == ("om", "w", "wa")


def test_a_model_or_an_info_takes_any_of_cobayas_samples():
    updated, sampler = run(False, temperature=3)
    sources = sampler, sampler.products(), sampler.samples()
    models = info(False), updated, cobaya.get_model(info(False))
    results = [nismo.evidence(*both, rng=0) for both in zip(models, sources, strict=True)]
    assert len({result.logz for result in results}) == 1
    assert_close(results[0], reference(False))
    fit = nismo.adapters.take(updated, sampler, None)
    assert len(fit.draws) == 1400
    spread = np.sqrt(np.cov(fit.draws[:, 0], aweights=fit.weights))
    assert spread == pytest.approx(results[0].samples.std(), rel=0.15)


def test_no_draws_are_needed():
    assert_close(nismo.evidence(info(True), rng=0), reference(True))


def test_a_model_that_was_not_the_sampled_one_is_refused(folder):
    wider = info(True)
    wider["params"]["wa"]["prior"]["min"] = -4
    with pytest.raises(nismo.InputError, match="other code, priors or data"):
        nismo.evidence(wider, folder / "evolving")
    frame = cobaya.load_samples(str(folder / "evolving"))[0].data
    assert nismo.evidence(wider, frame[["om", "w", "wa", "weight"]], rng=0).reliable


def test_bad_input(folder):
    cases = {
        "prefix is chains/run": (folder / "evolving.1.txt",),
        "no column for 'w', 'wa'": (info(True), folder / "constant"),
        "could not build": ({**info(True), "params": {}},),
    }
    for message, inputs in cases.items():
        with pytest.raises(nismo.InputError, match=message):
            nismo.evidence(*inputs)


def test_the_command_from_chains_to_a_comparison(folder, tmp_path, capsys):
    saved = [str(tmp_path / f"{name}.npz") for name in ("constant", "evolving")]
    options = "--seed", "0", "--workers", "2", "--checkpoint", str(tmp_path / "run"), "--json"
    command = [sys.executable, "-m", "nismo", "cobaya", folder / "evolving", "-o", saved[1]]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([*command, *options], capture_output=True, text=True, env=env, check=True)
    assert json.loads(done.stdout)["logz"] == nismo.evidence(folder / "evolving", rng=0).logz
    assert "calls" in done.stderr
    assert main(["cobaya", str(folder / "constant"), "-q", "--seed", "0", "-o", saved[0]]) == 0
    capsys.readouterr()
    assert main(["compare", *saved, "--json"]) == 0
    table = json.loads(capsys.readouterr().out)
    factor = table["models"]["evolving"]["logz"] - table["models"]["constant"]["logz"]
    assert factor == pytest.approx(reference(True) - reference(False), abs=0.04)
