"""Stan programs, sampled by CmdStan. These run when BRIDGESTAN and CMDSTAN are set."""

import json
import os
import pickle
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import references as known
import xarray
from references import assert_close

import nismo
from nismo.command import main

if not {"BRIDGESTAN", "CMDSTAN"} <= set(os.environ):
    pytest.skip("needs the Stan tool chain", allow_module_level=True)

import bridgestan
import cmdstanpy

SCHOOLS = {"J": 8, "effect": known.EFFECT, "error": known.ERROR, "centred": 0, "prior_only": 0}
DATA = {
    "schools": SCHOOLS,
    "slopes": {"N": 30, "J": 6, "group": known.GROUP + 1, "x": known.X, "y": known.Y},
    "ordinal": {"N": 30, "x": known.X, "y": known.GRADE + 1, "prior_only": 0},
    "mixture": {"N": 0, "K": 4, "y": [], "counts": known.COUNTS},
    "t_test": {"N": 10, "d": known.SLEEP, "effect": 1},
    "constraints": {"least": 3.0},
}


def program(name):
    """A copy beside the tool chain, where it stays compiled."""
    source = Path(__file__).with_name("programs") / f"{name}.stan"
    copy = Path(os.environ["BRIDGESTAN"]) / "nismo_tests" / source.name
    copy.parent.mkdir(exist_ok=True)
    if not copy.exists() or copy.read_text() != source.read_text():
        shutil.copy(source, copy)
    return copy


def fitted(name, options=None, **changes):
    data = {**DATA[name], **changes}
    sampler = cmdstanpy.CmdStanModel(stan_file=program(name), cpp_options={"O": 1})
    options = {"chains": 2, "seed": 1, "sig_figs": 6, "show_progress": False, **(options or {})}
    return bridgestan.StanModel(program(name), data, warn=False), sampler.sample(data, **options)


@cache
def usual(name):
    return fitted(name)


@pytest.mark.parametrize("centred", [0, 1])
def test_a_hierarchy_with_and_without_its_prior(centred):
    model, fit = fitted("schools", centred=centred)
    result = nismo.evidence(model, fit, rng=0)
    assert_close(result, known.schools() - np.log(2))
    assert "check 'tau'," in result.summary()
    assert not centred or "divergences" in result.summary()
    assert_close(nismo.evidence(model, fit, rng=0, prior={"prior_only": 1}), known.schools())


def test_a_mixed_model_with_a_correlation():
    model, fit = usual("slopes")
    result = nismo.evidence(model, fit, rng=0)
    assert_close(result, known.slopes())
    frame = result.to_pandas()
    np.testing.assert_allclose(frame["L[2,1]"] ** 2 + frame["L[2,2]"] ** 2, 1)
    np.testing.assert_allclose(frame.mean(), fit.draws_pd()[frame.columns].mean(), atol=0.15)


def test_an_ordinal_regression():
    model, fit = usual("ordinal")
    prior = bridgestan.StanModel(model.lib_path, {**DATA["ordinal"], "prior_only": 1}, warn=False)
    assert_close(nismo.evidence(model, fit, rng=0, prior=prior), known.ordinal())
    assert "check 'cuts'," in nismo.evidence(model, fit, rng=0).summary()


def test_a_dirichlet_model():
    assert_close(nismo.evidence(*usual("mixture"), rng=0), known.shares())


def test_one_chain_of_a_mixture_gives_every_labelling():
    start = {"chains": 1, "inits": {"means": [-14, 0, 15]}}
    both = fitted("mixture", start, N=23, K=3, y=known.CLUSTERED, counts=[0, 0, 0])
    assert_close(result := nismo.evidence(*both, rng=0), known.mixture())
    assert "6 copies" in result.summary()


def test_the_t_test():
    results = {str(k): nismo.evidence(*fitted("t_test", effect=k), rng=0) for k in (0, 1)}
    factor, error = nismo.compare(results).log_bayes_factor("1", "0")
    assert abs(factor - np.log(known.SLEEP_FACTOR)) < 4 * error < 0.06


def test_constrained_types_survive_six_digits_and_a_rejection_is_zero_density():
    result = nismo.evidence(*usual("constraints"), rng=0)
    assert_close(result, -np.log(2))
    frame = result.to_pandas()
    assert ((frame["below"] > 3) & (frame["below"] < frame["top"]) & (frame["half"] > 0)).all()
    np.testing.assert_allclose(frame.filter(like="effects").sum(axis=1), 0, atol=1e-12)
    assert frame["rows[1,3]"].mean() == pytest.approx(9 / 14, abs=0.02)


def test_every_source_of_draws_gives_one_answer():
    arviz = pytest.importorskip("arviz")
    model, fit = usual("slopes")
    sources = fit, fit.csv_files, fit.stan_variables(), arviz.from_cmdstanpy(fit)
    first, *others = (nismo.evidence(model, source, logzerr=0.05, rng=0) for source in sources)
    assert [r.logz for r in others] == pytest.approx([first.logz] * 3, abs=1e-5)


def test_saved_warm_up_is_left_out():
    model, fit = fitted("ordinal", {"save_warmup": True})
    results = (nismo.evidence(model, draws, rng=0) for draws in (fit, fit.csv_files))
    assert next(results).logz == pytest.approx(next(results).logz, abs=1e-5)


def test_nutpie():
    nutpie = pytest.importorskip("nutpie")
    compiled = nutpie.compile_stan_model(filename=program("slopes")).with_data(**DATA["slopes"])
    trace = nutpie.sample(compiled, chains=2, seed=1, progress_bar=False)
    assert_close(nismo.evidence(usual("slopes")[0], trace, rng=0), known.slopes())


def test_workers_and_a_checkpoint(tmp_path):
    both = usual("mixture")
    alone = nismo.evidence(*both, rng=0)
    for n_workers in 2, 1:
        again = nismo.evidence(*both, rng=0, n_workers=n_workers, checkpoint=tmp_path / "run")
        assert again.logz == alone.logz


def test_the_gradient_is_passed_on():
    fit = nismo.adapters.take(*usual("mixture"), None)
    known.assert_gradient(pickle.loads(pickle.dumps(fit.model)), fit.draws[:3])


def test_draws_of_something_else_are_refused():
    model, fit = usual("schools")
    other = bridgestan.StanModel(model.lib_path, {**SCHOOLS, "effect": known.ERROR}, warn=False)
    cases = {
        "other code, priors or data": (other, fit),
        "no column for 'mu'": (model, usual("mixture")[1]),
        "break the program's constraints": (model, {**fit.stan_variables(), "tau": -fit.tau}),
        "needs its posterior draws": (model, None),
        "Could not read": (model, "nowhere.csv"),
    }
    shuffled = xarray.Dataset({"z": (("chain", "draw", "s"), np.zeros((1, 9, 2)))}, {"s": [2, 1]})
    cases["could be the first of them"] = model, shuffled
    for message, inputs in cases.items():
        with pytest.raises(nismo.InputError, match=message):
            nismo.evidence(*inputs)
    for message, prior in {
        "no 'x'": {"x": 1},
        "switch": model,
        "same": usual("mixture")[0],
    }.items():
        with pytest.raises(nismo.InputError, match=message):
            nismo.evidence(model, fit, prior=prior)


def test_the_command(tmp_path, capsys):
    cmdstanpy.write_stan_json(data := str(tmp_path / "data.json"), SCHOOLS)
    files = [str(program("schools")), data, *usual("schools")[1].csv_files]
    options = "--prior", "prior_only=1", "--seed", "0", "--json", "-o", str(tmp_path / "a.npz")
    assert main(["stan", *files, *options]) == 0
    assert_close(result := nismo.load(tmp_path / "a.npz"), known.schools())
    assert json.loads(capsys.readouterr().out)["logz"] == result.logz
    (broken := tmp_path / "broken.stan").write_text("parameters { real x; } model { y ~ f(); }")
    for first, message in ([str(broken)], "does not compile"), (files[:1], "with no data"):
        assert main(["stan", *first, *files[2:]]) == 2
        assert message in capsys.readouterr().err
