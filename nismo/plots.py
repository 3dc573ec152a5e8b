"""Matplotlib figures of results. Each function returns ``(figure, axes)``, and neither shows nor
writes anything."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nismo.core import validate
from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.core.extras import require
from nismo.morph.interface import Proposal, sample
from nismo.results.comparison import Comparison, compare
from nismo.results.exports import weighted_rows
from nismo.results.history import History
from nismo.results.pareto import ParetoTail
from nismo.results.result import NISMOResult
from nismo.results.summary import printable, with_error

POSTERIOR, Q0, DOUBT = "#0072B2", "#E69F00", "#D55E00"
LITERAL = {"parse_math": False, "usetex": False}
MAX_CORNER = 20
Q0_DRAWS = 20_000


def run_progress(result: NISMOResult) -> tuple[Any, Any]:
    """The textbook log Z, what the live points may still add, and the cost, by iteration."""
    history = _history(result)
    figure, axes = _panels(result, 3)
    _trace(axes[0], history, history.logz, "log Z", label="live set")
    axes[0].axhline(result.logz, color="0.3", ls="--", label="result, from every candidate")
    axes[0].legend()
    _trace(axes[1], history, history.remaining_dlogz, "remaining log Z")
    _trace(axes[2], history, history.n_likelihood_calls, "likelihood calls")
    axes[1].set_yscale("log")
    axes[2].set_xlabel("iteration")
    return figure, axes


def live_progress(result: NISMOResult) -> tuple[Any, Any]:
    """The live points' range of log Psi, their effective number, and the acceptance."""
    history = _history(result)
    figure, axes = _panels(result, 3)
    _trace(axes[0], history, history.live_max, r"$\log\Psi$", color=Q0, label="largest live")
    _trace(axes[0], history, history.threshold, r"$\log\Psi$", label="threshold")
    axes[0].legend()
    _trace(axes[1], history, history.live_ess, "effective live points")
    _trace(axes[2], history, history.acceptance, "acceptance so far")
    axes[2].set(xlabel="iteration", ylim=(0, 1.05))
    return figure, axes


def weight_health(result: NISMOResult) -> tuple[Any, Any]:
    """How the posterior mass is shared among the points, and how heavy the largest weights are."""
    weights = result.posterior_weights
    ranked = np.sort(weights[weighted_rows(result)])[::-1]
    rank = np.arange(1, len(ranked) + 1)
    figure, axes = _panels(result, 2)
    axes[0].loglog(rank, ranked * len(weights), color=POSTERIOR)
    axes[0].axhline(1, color="0.3", ls="--")
    axes[0].set(ylabel="weight / mean weight", ylim=(1e-2, 3 * ranked[0] * len(weights)))
    tail = f"; Pareto k {k:.2f}" if np.isfinite(k := ParetoTail.of(weights).k) else ""
    axes[0].set_title(f"effective size {result.ess:,.0f} of {len(weights):,}{tail}", size="medium")
    axes[1].plot(rank, np.cumsum(ranked), color=POSTERIOR, label="this run")
    axes[1].plot(rank, rank / len(weights), color="0.3", ls="--", label="equal weights")
    axes[1].set(xlabel="points, heaviest first", ylabel="share of the posterior")
    axes[1].legend()
    return figure, axes


def marginal(
    result: NISMOResult,
    parameter: str | int = 0,
    *,
    bins: int | None = None,
    label: str | None = None,
    ax: Any = None,
) -> tuple[Any, Any]:
    """One parameter's weighted histogram, with its median and central 68% interval.

    Parameters
    ----------
    parameter
        A name or an index.
    bins
        The number of bins; by default it suits the effective sample size.
    label
        An axis label, which may hold Matplotlib mathematics. By default the name, as it is.
    ax
        Axes to draw on.
    """
    view = _view(result, validate.axis(parameter, result.parameter_names), label)
    n_bins = _bins(result) if bins is None else validate.integer("bins", bins, high=100_000)
    ax = _axes(ax, (5, 3.5))
    mass, edges = np.histogram(view.x, n_bins, view.span, weights=view.weights)
    ax.stairs(mass / np.diff(edges), edges, fill=True, color=POSTERIOR, alpha=0.6)
    for level, style in (0.16, ":"), (0.5, "-"), (0.84, ":"):
        ax.axvline(_quantile(view.x, view.weights, level), color="0.2", ls=style, lw=1)
    ax.set_xlabel(view.label, **(LITERAL if label is None else {}))
    ax.set_ylabel("posterior density")
    _mark_doubt(result, ax.set_title)
    return ax.figure, ax


def corner(
    result: NISMOResult,
    parameters: Sequence[str | int] | None = None,
    *,
    q0: Proposal | bool = True,
    labels: Sequence[str] | None = None,
) -> tuple[Any, Any]:
    """The posterior's marginals and pairs, with q0 over them. Contours hold 68% and 95%.

    Parameters
    ----------
    parameters
        Names or indices, at most 20; all by default.
    q0
        True for the result's own, if it has one; False for none; or another density.
    labels
        Axis labels, which may hold Matplotlib mathematics. By default the names, as they are.
    """
    library, lines = require("corner", "plot"), require("matplotlib.lines", "plot")
    columns = _corner_columns(result, parameters, labels)
    texts = [None] * len(columns) if labels is None else labels
    views = [_view(result, i, text) for i, text in zip(columns, texts, strict=True)]
    layers = {"posterior": (np.column_stack([view.x for view in views]), views[0].weights)}
    density = result.q0 if q0 is True else q0
    if density is not None and density is not False:
        draws = _q0_draws(density, result.parameter_names)[:, columns]
        layers["q0"] = draws - [view.offset for view in views], np.full(Q0_DRAWS, 1 / Q0_DRAWS)
    options = {
        "range": [view.span for view in views],
        "labels": [view.label for view in views],
        "label_kwargs": dict(LITERAL) if labels is None else {},
        "levels": (0.68, 0.95),
        "smooth": 0.8,
        "bins": _bins(result),
        **dict.fromkeys(("plot_datapoints", "plot_density"), False),
        **dict.fromkeys(("no_fill_contours", "quiet"), True),
    }
    figure, handles = None, []
    for (name, (x, weights)), color in zip(layers.items(), (POSTERIOR, Q0), strict=False):
        fill = name == "posterior"
        figure = library.corner(
            x, weights=weights, color=color, fill_contours=fill, fig=figure, **options
        )
        handles.append(lines.Line2D([], [], color=color, label=name))
    assert figure is not None
    figure.legend(handles=handles, loc="upper right", frameon=False)
    _mark_doubt(result, figure.suptitle)
    axes = np.reshape(figure.axes, (len(columns), len(columns)))
    for ax in axes.diagonal():  # corner scales each histogram's axis to the last layer alone
        ax.set_ylim(0, 1.1 * ax.dataLim.y1)
    return figure, axes


def comparison(
    models: Comparison | Mapping[str, NISMOResult], *, ax: Any = None
) -> tuple[Any, Any]:
    """Each model's log Bayes factor and its error; an unreliable result is marked.

    Parameters
    ----------
    models
        What ``nismo.compare`` takes or returns.
    ax
        Axes to draw on.
    """
    table = models if isinstance(models, Comparison) else compare(models)
    ax = _axes(ax, (7, 1.2 + 0.5 * len(table.models)))
    notes = []
    for row, score in enumerate(table.models.values()):
        value, error = score.log_bayes_factor, score.log_bayes_factor_err
        color, marker = (POSTERIOR, "o") if score.reliable else (DOUBT, "X")
        ax.errorbar(value, row, xerr=error, color=color, marker=marker, capsize=3)
        notes.append(f"{with_error(value, error) if error else 'reference'}\n{score.note}".strip())
    ax.axvline(0, color="0.6", lw=1, zorder=0)
    ax.set_yticks(range(len(notes)), [printable(name) for name in table.models], **LITERAL)
    ax.secondary_yaxis("right").set_yticks(range(len(notes)), notes)
    ax.set_ylim(len(notes) - 0.5, -0.5)
    ax.set_xlabel(f"log Bayes factor against {printable(table.reference)}", **LITERAL)
    return ax.figure, ax


def _axes(ax: Any, size: tuple[float, float]) -> Any:
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]


def _panels(result: NISMOResult, n: int) -> tuple[Any, Any]:
    pyplot = require("matplotlib.pyplot", "plot")
    figure, axes = pyplot.subplots(n, sharex=True, figsize=(6, 2.2 * n + 0.5), layout="constrained")
    _mark_doubt(result, figure.suptitle)
    return figure, axes


def _mark_doubt(result: NISMOResult, title: Callable[..., Any]) -> None:
    if not result.reliable:
        title("NOT RELIABLE", color=DOUBT)


def _trace(ax: Any, history: History, values: Array, name: str, **style: str) -> None:
    """A good q0 may need a single iteration, which a line alone would not show."""
    marker = "o" if len(values) < 30 else ""
    ax.plot(history.iteration, values, marker=marker, **{"color": POSTERIOR, **style})
    ax.set(ylabel=name, xlim=(0, 1.03 * history.iteration[-1] + 1))


def _history(result: NISMOResult) -> History:
    if result.history is None or not len(result.history.iteration):
        raise InputError(
            "This result has no history: it is merged, from a JAX sampler, or ended before its "
            "first iteration. weight_health shows how it went."
        )
    return result.history


def _corner_columns(
    result: NISMOResult, parameters: Sequence[str | int] | None, labels: Sequence[str] | None
) -> list[int]:
    names = result.parameter_names
    keys = [parameters] if isinstance(parameters, str | int) else parameters
    columns = [validate.axis(key, names) for key in (names if keys is None else keys)]
    if not 0 < len(columns) <= MAX_CORNER:
        raise InputError(
            f"A corner plot shows 1 to {MAX_CORNER} parameters, not {len(columns)}. Choose them "
            "with parameters=[...]."
        )
    if labels is not None and len(labels) != len(columns):
        raise InputError(f"Give {len(columns)} labels, one a parameter, not {len(labels)}.")
    return columns


def _q0_draws(density: Proposal, names: tuple[str, ...]) -> Array:
    if density.ndim != len(names) or getattr(density, "param_names", None) not in (None, names):
        raise InputError(f"q0 must be a density over the result's parameters, {names}.")
    return sample(density, Q0_DRAWS, np.random.default_rng(0))


class _View(NamedTuple):
    """One parameter's weighted values less an offset, with the range and the label of its axis."""

    x: Array
    weights: Array
    offset: float
    span: tuple[float, float]
    label: str


def _view(result: NISMOResult, column: int, label: str | None) -> _View:
    rows = weighted_rows(result)
    x, weights = result.all_points[rows, column], result.posterior_weights[rows]
    # Points of tiny weight may lie far outside the posterior.
    low, high = _quantile(x, weights, 0.001), _quantile(x, weights, 0.999)
    margin = 0.1 * (high - low) or 1e-6 * abs(low) or 1.0
    offset, text = 0.0, printable(result.parameter_names[column]) if label is None else label
    if abs(low) > 1e4 * margin:  # Matplotlib's own offset keeps too few digits for a GPS time
        offset = round((low + high) / 2, -int(np.log10(margin) // 1) - 1)
        text += f" {'-' if offset > 0 else '+'} {abs(offset):.15g}"
    return _View(x - offset, weights, offset, (low - offset - margin, high - offset + margin), text)


def _bins(result: NISMOResult) -> int:
    return int(np.clip(2.5 * result.ess ** (1 / 3), 10, 50))


def _quantile(x: Array, weights: Array, level: float) -> float:
    order = np.argsort(x)
    return float(np.interp(level, np.cumsum(weights[order]) - weights[order] / 2, x[order]))
