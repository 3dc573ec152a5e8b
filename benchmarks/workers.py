"""Workers and checkpoints. These are wall times, so run them on an idle machine."""

import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import toy
from harness import table
from schemes import SCHEMES

import nismo
from nismo.parallel.dispatch import Remote
from nismo.parallel.journal import Journal


def busy(function):
    def likelihood(x):
        end = time.process_time() + 2e-3
        while time.process_time() < end:
            pass
        return function(x)

    return likelihood


def sleeping(varied):
    """Ten milliseconds; if varied, log-uniform from 2.6 to 26, which has the same mean."""

    def wrap(function):
        def likelihood(x):
            time.sleep(0.01 * (10 ** (1e6 * x[0] % 1) / 3.909 if varied else 1))
            return function(x)

        return likelihood

    return wrap


def timed(wrap, scheme, calls, vectorized=False, **options):
    """The result, its seconds, and the calls a second between the first batches and the last."""
    model, draws, _ = toy.gaussian(5, 3, wrap, vectorized)
    q0, marks = nismo.MorphProposal.fit(draws(4000), groups=[]), []
    sampler = nismo.NISMOSampler(model, q0, rng=0, proposal_scheme=scheme, **options)

    def mark(state):
        marks.append((time.perf_counter(), state.n_likelihood_calls))

    start = time.perf_counter()
    result = sampler.run(dlogz=1e-9, max_likelihood_calls=calls, progress=mark)
    seconds = time.perf_counter() - start
    steady = [m for m in marks if m[1] < 0.8 * calls]
    slope = np.polyfit(*np.transpose(steady[1:]), 1)[0] if len(steady) > 2 else np.nan
    return result, seconds, slope


def two_workers(bench):
    def measure(scheme):
        slow = [timed(busy, scheme, 12_000, n_workers=n)[1] for n in (1, 2)]
        fast = [timed(lambda f: f, scheme, 30_000, True, n_workers=n)[1] for n in (1, 2)]
        return [f"{s:.1f}" for s in slow] + [
            f"{slow[0] / slow[1]:.2f}",
            *(f"{s:.2f}" for s in fast),
        ]

    header = [
        "2 ms calls: 1 worker",
        "2 workers",
        "Ratio",
        "Microsecond calls: 1 worker",
        "2 workers",
    ]
    rows = [[s, *bench.kept(("ours", "two", s), lambda s=s: measure(s))] for s in SCHEMES]
    return table(["Scheme", *header], rows)


def many_workers(bench):
    def measure(scheme):
        rates = [timed(sleeping(v), scheme, 40_000, n_workers=32)[2] for v in (False, True)]
        return [f"{rate * 0.01 / 32:.0%}" for rate in rates]

    rows = [[s, *bench.kept(("ours", "many", s), lambda s=s: measure(s))] for s in SCHEMES]
    return table(["Scheme", "Equal call times", "Tenfold spread"], rows)


def overheads(bench):
    return table(["Cost", "Measured"], bench.kept(("ours", "overheads"), _overheads))


def _overheads():

    rows = []
    for scheme in ("fixed_morph", "en-rwalk"):
        with mock.patch.object(Remote, "submit", autospec=True, side_effect=Remote.submit) as jobs:
            start = time.process_time()
            timed(sleeping(False), scheme, 10_000, n_workers=16)
        cost = (time.process_time() - start) / jobs.call_count
        rows.append([f"The coordinator's CPU time for a job, {scheme}", f"{1e3 * cost:.2f} ms"])

    spent = [0.0]

    def clocked(method):
        def call(*args, **kwargs):
            start = time.perf_counter()
            method(*args, **kwargs)
            spent[0] += time.perf_counter() - start

        return call

    patches = {name: clocked(getattr(Journal, name)) for name in ("add", "commit")}
    with tempfile.TemporaryDirectory() as folder, mock.patch.multiple(Journal, **patches):
        for label, wrap, calls in (("2 ms", busy, 4_000), ("microsecond", lambda f: f, 10**6)):
            spent[0], path = 0.0, Path(folder, label)
            seconds = timed(wrap, "fixed_morph", calls, wrap is not busy, checkpoint=path)[1]
            rows.append(
                [f"Checkpoint writes, {label} calls", f"{spent[0] / seconds:.2%} of the run"]
            )
    return rows
