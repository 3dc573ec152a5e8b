"""`evidence` with no draws, beside nautilus and dynesty."""

from functools import partial

import numpy as np
import toy
from accuracy import TRUST, trust, trust_table
from harness import columns, geometric_mean, rms, table

import nismo


def ours(bench, problem, seeds=4):
    return bench.ours("prior", problem, seeds, lambda m, x, s: nismo.evidence(m, rng=s))


def coverage(bench):
    return trust_table({problem.name: ours(bench, problem) for problem in bench.given})


def against_peers(bench):
    rows, finished, every = [], [], []
    for problem in (problem for problem in bench.given if problem.ndim <= 10):
        cost = {key: np.median(ours(bench, problem)[key]) for key in ("calls", "seconds")}
        nautilus, dynesty = (bench.peer(peer, problem.name, 0) for peer in ("nautilus", "dynesty"))
        every.append([nautilus[key] / cost[key] for key in cost])
        finished += every[-1:] * (not np.isnan(nautilus["miss"]))
        ratios = [_mark(nautilus) + f"{ratio:.1f}" for ratio in every[-1]]
        cells = f"{cost['calls']:,.0f}", f"{cost['seconds']:.1f}", *_cost(nautilus), *ratios
        rows.append(
            [problem.name, *cells, *_cost(dynesty), f"{dynesty['error']:.2f}".replace("nan", "")]
        )
    for label, mark, ratios in (("where nautilus finished", "", finished), ("all", "> ", every)):
        means = [f"**{mark}{geometric_mean(column):.1f}**" for column in np.transpose(ratios)]
        rows.append([f"**geometric mean, {label}**", *[""] * 4, *means, *[""] * 3])
    header = ["Problem", "NISMO calls", "s", "nautilus calls", "s", "Call ratio", "Time ratio"]
    return table([*header, "dynesty calls", "s", "dynesty's error"], rows)


def sinusoid(bench):
    rows = []
    for amplitude in (3, 1):
        model, logz = toy.sinusoid(amplitude)

        def measure(seed, model=model, logz=logz):
            result = nismo.evidence(model, rng=seed)
            miss, calls = result.logz - logz, result.n_likelihood_calls
            return {
                "miss": miss,
                "sigma": miss / result.logzerr,
                "reliable": result.reliable,
                "calls": calls,
            }

        runs = columns(
            [bench.kept(("ours", "sinusoid", amplitude, s), partial(measure, s)) for s in range(20)]
        )
        rows.append(
            [
                amplitude,
                f"{rms(runs['miss']):.2g}",
                *trust(runs),
                f"{np.median(runs['calls']):,.0f}",
            ]
        )
    return table(["Amplitude / noise", "RMS error", *TRUST, "Median calls"], rows)


def _mark(run):
    return "> " if np.isnan(run["miss"]) else ""


def _cost(run):
    return f"{_mark(run)}{run['calls']:,}", f"{_mark(run)}{run['seconds']:.0f}"
