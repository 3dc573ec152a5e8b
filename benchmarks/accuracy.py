"""`evidence` from draws: its error beside Warp-III's, and whether its error bar holds."""

import matplotlib.pyplot as plt
import numpy as np
from harness import DOCS, geometric_mean, rms, table
from scipy import special

import nismo

TRUST = "Within 2 sigma", "Mean sigma", "Worst reliable", "Reliable"
REPETITION = 4_000  # the calls of one Warp-III repetition, on top of 4,000 that they share


def default(bench, problem, seeds=20):
    return bench.ours("default", problem, seeds, lambda m, x, s: nismo.evidence(m, x, rng=s))


def budgeted(bench, problem, calls=20_000, seeds=20):
    def run(model, draws, seed):
        return nismo.evidence(model, draws, logzerr=1e-9, max_likelihood_calls=calls, rng=seed)

    return bench.ours(calls, problem, seeds, run)


def warp3(bench, problem, calls=20_000, seeds=20):
    runs = [bench.peer("warp3", problem.name, s, calls // REPETITION - 1) for s in range(seeds)]
    assert all(run["calls"] <= calls for run in runs)
    return rms([run["miss"] for run in runs])


def equal_calls(bench, problems=None, further=(), seeds=10):
    """The ``further`` problems are listed after the geometric mean, and are not in it."""

    def row(problem):
        ours, theirs = budgeted(bench, problem, seeds=seeds), warp3(bench, problem)
        ratios.append(theirs / rms(ours["miss"]))
        errors = f"{theirs:.2g}", f"{rms(ours['miss']):.2g}", f"{ratios[-1]:.1f}"
        return [problem.name, *errors, f"{np.mean(np.abs(ours['sigma']) < 2):.0%}"]

    ratios = []
    rows = [row(problem) for problem in problems or bench.given]
    rows.append(["**geometric mean**", "", "", f"**{geometric_mean(ratios):.1f}**", ""])
    rows += map(row, further)
    return table(["Problem", "Warp-III", "NISMO", "Ratio", "Within 2 sigma"], rows)


def calibration(bench, problems=None):
    return trust_table({p.name: default(bench, p) for p in problems or bench.given})


def trust_table(runs):
    first = next(iter(runs.values()))
    runs["**all**"] = {key: np.concatenate([r[key] for r in runs.values()]) for key in first}
    return table(
        ["Problem", *TRUST, "On target", "Median calls", "Own seconds"],
        [[name, *trust(r), f"{r['success'].mean():.0%}", *cost(r)] for name, r in runs.items()],
    )


def cost(runs):
    return f"{np.median(runs['calls']):,.0f}", f"{np.median(runs['own_seconds']):.2f}"


def trust(runs):
    sigma = runs["sigma"]
    return [
        f"{np.mean(np.abs(sigma) < 2):.1%}",
        f"{sigma.mean():+.2f}",
        f"{np.abs(sigma[runs['reliable']]).max(initial=0):.1f}",
        f"{runs['reliable'].mean():.1%}",
    ]


def unseen(bench):
    first_six, added = bench.unseen[:6], bench.unseen[6:]
    return equal_calls(bench, first_six, added, 20) + "\n\n" + calibration(bench, bench.unseen)


def calibration_plot(bench):
    figure, axes = plt.subplots(figsize=(5.5, 4), layout="constrained")
    grid = np.linspace(0, 4, 200)
    runs = [np.abs(default(bench, problem)["sigma"]) for problem in bench.given]
    for sigma in runs:
        (each,) = axes.plot(grid, (sigma[:, None] < grid).mean(axis=0), color="0.8", lw=0.7)
    each.set_label("each problem, 20 runs")
    axes.plot(grid, (np.concatenate(runs)[:, None] < grid).mean(axis=0), lw=2, label="all runs")
    axes.plot(grid, special.erf(grid / np.sqrt(2)), "k--", label="a normal error")
    axes.set(xlabel="miss in log Z / logzerr", ylabel="share of runs within it")
    axes.legend()
    figure.savefig(DOCS / "calibration.png", dpi=110)
    return "![The share of runs within a given number of error bars](calibration.png)"


def calls_plot(bench):
    figure, panels = plt.subplots(
        1, 3, figsize=(10, 3.5), layout="constrained", sharex=True, sharey=True
    )
    for axes, name in zip(panels, ("pima_2", "eight_schools", "bananas-10"), strict=True):
        problem, budgets = bench.problems[name], (2_000, 8_000, 20_000, 40_000)
        ours = [rms(budgeted(bench, problem, calls, 8)["miss"]) for calls in budgets]
        axes.loglog(budgets, ours, "o-", label="NISMO, from draws")
        theirs = [warp3(bench, problem, calls, 8) for calls in budgets[1:]]
        axes.loglog(budgets[1:], theirs, "s-", label="Warp-III, from draws")
        for peer, style in (("nautilus", "C2^"), ("dynesty", "C3v")):
            run = bench.peer(peer, name, 0)
            axes.loglog(run["calls"], run["error"], style, label=f"{peer}, quoted, from the prior")
        axes.set(title=name, xlabel="likelihood calls")
    panels[0].set_ylabel("RMS error of log Z")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(DOCS / "error_against_calls.png", dpi=100)
    return "![Error against likelihood calls, beside the peers](error_against_calls.png)"
