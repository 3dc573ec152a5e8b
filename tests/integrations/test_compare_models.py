from dataclasses import replace

import known
import numpy as np
import pytest
from scipy import special

import nismo


def with_evidence(logz, logzerr=0.03, **fields):
    return replace(known.result(), logz=logz, logzerr=logzerr, **fields)


def test_bayes_factors_and_probabilities():
    results = {"low": with_evidence(-5000.0), "high": with_evidence(-5000 + np.log(3), 0.04)}
    table = nismo.compare(results)
    assert (table.best, table.reference, list(table.models)) == ("high", "high", ["high", "low"])
    assert table.log_bayes_factor("high", "low") == pytest.approx((np.log(3), 0.05))
    assert table["high"].log_bayes_factor == table["high"].log_bayes_factor_err == 0
    assert table["low"].probability == pytest.approx(0.25)
    assert "-1.099 +/- 0.050" in str(table)

    table = nismo.compare(results, reference="low", prior_odds={"low": 9, "high": 1})
    assert table["high"].log_bayes_factor == pytest.approx(np.log(3))
    assert table["low"].probability == pytest.approx(0.75)


def test_probability_errors_match_simulation():
    logz, errors = np.array([0.0, -0.5, -2.0]), np.array([0.01, 0.05, 0.02])
    table = nismo.compare({n: with_evidence(*v) for n, *v in zip("abc", logz, errors, strict=True)})
    simulated = special.softmax(np.random.default_rng(0).normal(logz, errors, (100_000, 3)), axis=1)
    found = [table[name].probability_err for name in "abc"]
    np.testing.assert_allclose(found, simulated.std(axis=0), rtol=0.02)


def test_doubtful_results_are_marked():
    failed = {"tail": nismo.Check(False, 1.0, "Heavy.")}
    results = {"a": with_evidence(0.0), "b": with_evidence(-1.0, checks=failed)}
    table = nismo.compare({**results, "c": with_evidence(-2.0, success=False)})
    assert not table.reliable
    _, a, b, c, _ = str(table).splitlines()
    assert "RELIABLE" not in a
    assert b.endswith("NOT RELIABLE")
    assert c.endswith("stopped early")
    assert "<td>NOT RELIABLE</td>" in table._repr_html_()


def test_names_stay_text():
    table = nismo.compare({"<b>$x_1$ & y": with_evidence(0.0), "two\nlines": with_evidence(-1.0)})
    assert "<b>" not in table._repr_html_()
    assert "<td>&lt;b&gt;$x_1$ &amp; y</td>" in table._repr_html_()
    assert len(str(table).splitlines()) == 4


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (lambda: with_evidence(np.nan, np.nan), {}, "'b' has no evidence"),
        (lambda: with_evidence(-np.inf, np.inf), {}, "'b' has no usable evidence"),
        (lambda: -3.0, {}, "'b' must be a NISMOResult"),
        (known.result, {"reference": "c"}, "reference must be one of"),
        (known.result, {"prior_odds": {"a": 1}}, "one number for each"),
        (known.result, {"prior_odds": {"a": 1, "b": 0}}, "odds of 'b'"),
    ],
)
def test_refusals(other, options, message):
    with pytest.raises(nismo.InputError, match=message):
        nismo.compare({"a": known.result(), "b": other()}, **options)


@pytest.mark.parametrize(
    ("gap", "shown"),
    [(-4, ["0.982014 +/- 0.000025"]), (-20, ["> 0.9999", "2.1e-09"]), (-900, ["< 1e-300"])],
)
def test_no_probability_is_shown_as_certain(gap, shown):
    table = nismo.compare({"a": with_evidence(0.0, 0.001), "b": with_evidence(gap, 0.001)})
    assert all(text in str(table) for text in shown)
