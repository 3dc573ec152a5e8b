from dataclasses import replace

import known
import numpy as np
import pytest

import nismo
from nismo import plots

pytest.importorskip("corner")
pytest.importorskip("matplotlib").use("Agg")
pyplot = pytest.importorskip("matplotlib.pyplot")
ODD_NAMES = (r"$\notacommand_$", "_<b>")


@pytest.fixture(autouse=True)
def _no_side_effects(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pyplot, "show", lambda: pytest.fail("A plot was shown."))
    yield
    pyplot.close("all")
    assert not list(tmp_path.iterdir())


def test_progress_plots_show_the_history():
    result = known.result()
    for plot, expected in (plots.run_progress, "logz"), (plots.live_progress, "live_max"):
        figure, axes = plot(result)
        figure.draw_without_rendering()
        np.testing.assert_array_equal(
            axes[0].lines[0].get_ydata(), getattr(result.history, expected)
        )
        with pytest.raises(nismo.InputError, match="no history"):
            plot(replace(result, history=None))


def test_weight_health():
    figure, axes = plots.weight_health(known.result())
    figure.draw_without_rendering()
    share = axes[1].lines[0].get_ydata()
    assert (share[0], share[-1]) == pytest.approx((known.result().posterior_weights.max(), 1))


def test_the_marginal_is_weighted():
    figure, ax = plots.marginal(known.result(ODD_NAMES), ODD_NAMES[0])
    figure.draw_without_rendering()
    assert ax.get_xlabel() == ODD_NAMES[0]
    marks = (np.array([line.get_xdata()[0] for line in ax.lines]) - known.MEAN[0]) / known.SD[0]
    np.testing.assert_allclose(marks, [-1, 0, 1], atol=0.1)
    assert ax.patches[0].get_data().values.max() == pytest.approx(0.4 / known.SD[0], rel=0.2)


@pytest.mark.parametrize(
    ("options", "size", "layers"), [({}, 2, 2), ({"parameters": [0], "q0": False}, 1, 1)]
)
def test_corner(options, size, layers):
    figure, axes = plots.corner(known.result(ODD_NAMES), **options)
    figure.draw_without_rendering()
    assert axes.shape == (size, size)
    assert [ax.get_xlabel() for ax in axes[-1]] == list(ODD_NAMES[:size])
    peaks = [patch.get_xy()[:, 1].max() for patch in axes[0, 0].patches]
    assert len(peaks) == layers
    assert max(peaks) == peaks[0] < axes[0, 0].get_ylim()[1]


def test_comparison_marks_an_unreliable_model():
    good = known.result()
    bad = replace(good, logz=good.logz - 2, checks={"tail": nismo.Check(False, 1.0, "Heavy.")})
    figure, ax = plots.comparison(dict(zip(ODD_NAMES, (good, bad), strict=True)))
    figure.draw_without_rendering()
    assert tuple(label.get_text() for label in ax.get_yticklabels()) == ODD_NAMES
    assert ax.containers[1].lines[0].get_xdata()[0] == pytest.approx(-2)
    notes = [label.get_text() for label in ax.child_axes[0].get_yticklabels()]
    assert ["NOT RELIABLE" in note for note in notes] == [False, True]


def test_a_run_of_one_iteration_is_visible():
    result, traced = known.result(), ("iteration", "logz", "remaining_dlogz", "n_likelihood_calls")
    history = replace(result.history, **{k: getattr(result.history, k)[:1] for k in traced})
    _, axes = plots.run_progress(replace(result, history=history))
    assert all(ax.lines[0].get_marker() == "o" for ax in axes)


def test_a_gps_time_keeps_its_digits():
    result = known.result()
    points = (result.all_points - known.MEAN) * 1e-3 + 1126259642.4
    _, ax = plots.marginal(replace(result, candidates=replace(result.candidates, points=points)))
    assert ax.get_xlabel() == "a - 1126259642.4"
    assert abs(ax.lines[1].get_xdata()[0]) < 1e-4


@pytest.mark.parametrize("plot", [plots.marginal, plots.corner, plots.weight_health])
def test_an_unreliable_result_is_marked(plot):
    bad = replace(known.result(), checks={"tail": nismo.Check(False, 1.0, "Heavy.")})
    for result in known.result(), bad:
        texts = [text.get_text() for text in plot(result)[0].findobj(pyplot.Text)]
        assert ("NOT RELIABLE" in texts) == (result is bad)


def test_corner_refuses_a_q0_of_other_parameters():
    with pytest.raises(nismo.InputError, match="q0 must be a density over"):
        plots.corner(known.result(), q0=known.result(("b", "a")).q0)
