"""Matplotlib figures of results. Each function returns ``(figure, axes)``, and neither shows nor
writes anything."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nismo import validate
from nismo.arrays import Array, normalise
from nismo.checks import pareto_k
from nismo.comparison import Comparison, compare, printable
from nismo.errors import InputError
from nismo.exports import weighted_rows
from nismo.extras import require
from nismo.history import History
from nismo.proposal import Proposal, sample
from nismo.result import NISMOResult, with_error

POSTERIOR, Q0, DOUBT = "#0072B2", "#E69F00", "#D55E00"
LITERAL = {"parse_math": False, "usetex": False}
MAX_CORNER = 20
Q0_DRAWS = 20_000


def run_progress(result: NISMOResult) -> tuple[Any, Any]:
    """The textbook log Z, what the live points may still add, and the cost, by iteration."""
    history = _history(result)
    figure, axes = _panels(result, 3)
    axes[0].plot(history.iteration, history.logz, color=POSTERIOR, label="live set")
    axes[0].axhline(result.logz, color="0.3", ls="--", label="result, from every candidate")
    axes[0].set_ylabel("log Z")
    axes[0].legend()
    axes[1].semilogy(history.iteration, history.remaining_dlogz, color=POSTERIOR)
    axes[1].set_ylabel("remaining log Z")
    axes[2].plot(history.iteration, history.n_likelihood_calls, color=POSTERIOR)
    axes[2].set(xlabel="iteration", ylabel="likelihood calls")
    return figure, axes


def live_progress(result: NISMOResult) -> tuple[Any, Any]:
    """The live points' range of log Psi, their effective number, and the acceptance."""
    history = _history(result)
    figure, axes = _panels(result, 3)
    axes[0].plot(history.iteration, history.live_max, color=Q0, label="largest live")
    axes[0].plot(history.iteration, history.threshold, color=POSTERIOR, label="threshold")
    axes[0].set_ylabel(r"$\log\Psi$")
    axes[0].legend()
    axes[1].plot(history.iteration, history.live_ess, color=POSTERIOR)
    axes[1].set_ylabel("effective live points")
    axes[2].plot(history.iteration, history.acceptance, color=POSTERIOR)
    axes[2].set(xlabel="iteration", ylabel="acceptance so far", ylim=(0, 1.05))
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
    tail = f"; Pareto k {k:.2f}" if np.isfinite(k := pareto_k(weights)) else ""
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
    bins: int = 40,
    label: str | None = None,
    ax: Any = None,
) -> tuple[Any, Any]:
    """One parameter's weighted histogram, with its median and central 68% interval.

    Parameters
    ----------
    parameter
        A name or an index.
    bins
        The number of bins.
    label
        An axis label, which may hold Matplotlib mathematics. By default the name, as it is.
    ax
        Axes to draw on.
    """
    column = validate.axis(parameter, result.parameter_names)
    rows, bins = weighted_rows(result), validate.integer("bins", bins, high=100_000)
    x, weights = result.all_points[rows, column], result.posterior_weights[rows]
    ax = _axes(ax, (5, 3.5))
    mass, edges = np.histogram(x, bins, _span(x, weights), weights=weights)
    ax.stairs(mass / np.diff(edges), edges, fill=True, color=POSTERIOR, alpha=0.6)
    for value, style in zip(
        _quantiles(x, weights, [0.16, 0.5, 0.84]), (":", "-", ":"), strict=True
    ):
        ax.axvline(value, color="0.2", ls=style, lw=1)
    text, font = (result.parameter_names[column], LITERAL) if label is None else (label, {})
    ax.set_xlabel(text, **font)
    ax.set_ylabel("posterior density")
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
    columns, rows = _corner_columns(result, parameters, labels), weighted_rows(result)
    layers = {"posterior": (result.all_points[rows][:, columns], result.posterior_weights[rows])}
    density = result.q0 if q0 is True else q0
    if density is not None and density is not False:
        draws = sample(density, Q0_DRAWS, np.random.default_rng(0))
        layers["q0"] = draws[:, columns], normalise(np.zeros(Q0_DRAWS))
    x, weights = layers["posterior"]
    options = {
        "range": [_span(values, weights) for values in x.T],
        "labels": labels or [result.parameter_names[i] for i in columns],
        "label_kwargs": {} if labels else dict(LITERAL),
        "levels": (0.68, 0.95),
        "smooth": 0.8,
        "bins": 30,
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
    if not result.reliable:
        figure.suptitle("NOT RELIABLE: see result.summary()", color=DOUBT)
    return figure, axes


def _history(result: NISMOResult) -> History:
    if result.history is None:
        raise InputError("This result has no history: it is merged, or not from a nested run.")
    return result.history


def _corner_columns(
    result: NISMOResult, parameters: Sequence[str | int] | None, labels: Sequence[str] | None
) -> list[int]:
    names = result.parameter_names
    keys = (
        names if parameters is None else [parameters] if isinstance(parameters, str) else parameters
    )
    columns = [validate.axis(key, names) for key in keys]
    if not 0 < len(columns) <= MAX_CORNER:
        raise InputError(
            f"A corner plot shows 1 to {MAX_CORNER} parameters, not {len(columns)}. Choose them "
            "with parameters=[...]."
        )
    if labels is not None and len(labels) != len(columns):
        raise InputError(f"Give {len(columns)} labels, one a parameter, not {len(labels)}.")
    return columns


def _quantiles(x: Array, weights: Array, levels: Sequence[float]) -> Array:
    order = np.argsort(x)
    return np.interp(levels, np.cumsum(weights[order]) - weights[order] / 2, x[order])


def _span(x: Array, weights: Array) -> tuple[float, float]:
    """Where the posterior is; points of tiny weight may lie far outside it."""
    low, high = _quantiles(x, weights, [0.001, 0.999])
    margin = 0.1 * (high - low) or 1e-6 * abs(low) or 1.0
    return low - margin, high + margin
