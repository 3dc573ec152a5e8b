"""The parts of the ``nismo`` command that need no other package."""

import json

import pytest
from cases import gaussian

import nismo
from nismo.command import main

CASE = gaussian(2)


@pytest.fixture
def saved(tmp_path):
    nismo.evidence(CASE.model, CASE.draws(), rng=0).save(tmp_path / "good.npz")
    with pytest.warns(nismo.NISMOWarning):
        poor = nismo.evidence(CASE.model, CASE.draws(), rng=0, max_likelihood_calls=100)
    poor.save(tmp_path / "poor.npz")
    return str(tmp_path / "good.npz"), str(tmp_path / "poor.npz")


def test_the_status_says_whether_the_answer_is_reliable(saved, capsys):
    good, poor = saved
    assert main(["show", good]) == 0
    assert capsys.readouterr().out.strip() == nismo.load(good).summary()
    assert main(["show", poor, "--json"]) == 1
    shown = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (shown["logz"], shown["checks"]["searched"]["passed"]) == (nismo.load(poor).logz, False)
    assert main(["compare", good, poor]) == 1
    assert "NOT RELIABLE" in capsys.readouterr().out


def test_errors_are_one_message_and_status_two(saved, tmp_path, capsys):
    CASE.morph().save(morph := str(tmp_path / "morph.npz"))
    cases = {
        "Could not open": ["show", str(tmp_path / "nothing")],
        "holds a Morph": ["show", morph],
        "two or more different": ["compare", saved[0], saved[0]],
        "CSV files": ["stan", "model.stan", "data.json"],
        "no file model.stan": ["stan", "model.stan", "output.csv"],
    }
    for message, arguments in cases.items():
        assert main(arguments) == 2
        printed = capsys.readouterr()
        assert (message in printed.err, printed.out) == (True, "")


def test_a_missing_tool_chain_is_named(tmp_path, monkeypatch, capsys):
    pytest.importorskip("bridgestan")
    monkeypatch.setenv("BRIDGESTAN", str(tmp_path / "nowhere"))
    monkeypatch.chdir(tmp_path)
    for name in "model.stan", "output.csv":
        (tmp_path / name).touch()
    assert main(["stan", "model.stan", "output.csv"]) == 2
    assert "a C++ compiler" in capsys.readouterr().err


@pytest.mark.parametrize("command", [[], ["stan"], ["cobaya"], ["show"], ["compare"]])
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--help"])
    assert "exit status" in capsys.readouterr().out
