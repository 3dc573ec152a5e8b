"""The time and peak memory of everything that users call, at a usual size and at ten times that."""

import os
import tempfile
import time
import tracemalloc
from pathlib import Path

import matplotlib.pyplot as plt
import toy
from harness import table

import nismo
from nismo import MorphProposal, NISMOSampler
from nismo.model.draws import read_draws

FOLDER = tempfile.TemporaryDirectory()
MODEL, DRAWS, _ = toy.gaussian(10, 3)


def sampled(scheme="fixed_morph", n_live=500, seed=0, calls=None, **options):
    q0 = MorphProposal.fit(DRAWS(4000), morph_type="2_group")
    sampler = NISMOSampler(MODEL, q0, n_live=n_live, rng=seed, proposal_scheme=scheme, **options)
    limits = {"dlogz": 1e-9, "max_likelihood_calls": calls} if calls else {"dlogz": 0.05}
    return lambda: sampler.run(**limits)


def fitted(ndim, n, **options):
    draws = toy.gaussian(ndim)[1](n)
    return lambda: MorphProposal.fit(draws, **options)


def evidence(ndim, n=4000, vectorized=True, **options):
    model, draws, _ = toy.gaussian(ndim, vectorized=vectorized)
    x = draws(n) if n else None
    return lambda: nismo.evidence(model, x, rng=0, **options)


def on(make, use):
    """Time only ``use``."""
    value = make()
    return lambda: use(value)


def checkpointed(calls):
    path = Path(FOLDER.name, "checkpoint")
    run = sampled(calls=calls, checkpoint=path)
    return lambda: (run(), path.unlink())


def resumed(calls):
    run = sampled(calls=calls, checkpoint=Path(FOLDER.name, f"resumed{calls}"))
    run()
    return run


def loaded(calls):
    sampled(calls=calls)().save(path := Path(FOLDER.name, "result"))
    return lambda: nismo.load(path)


def merged(calls):
    runs = [sampled(seed=seed, calls=calls)() for seed in range(2)]
    return lambda: nismo.merge(runs)


def log_prob(ndim, n):
    q0 = fitted(ndim, 4000)()
    return on(lambda: q0.sample(n, 0), q0.log_prob)


def of_result(use):
    return lambda calls: on(sampled(calls=calls), use)


def drawn(plot):
    def draw(result):
        figure = plot(result)[0]
        figure.canvas.draw()
        plt.close(figure)

    return of_result(draw)


CALLS = "calls", 100_000
CASES = {
    "Take in draws": (
        "draws",
        10**5,
        lambda n: on(lambda: DRAWS(n), lambda x: read_draws(x, None)),
    ),
    "Fit, default": ("dimensions", 10, lambda d: fitted(d, 4000)),
    "Fit, default, 10 dimensions": ("draws", 10**5, lambda n: fitted(10, n)),
    "Fit, `groups=[]`": ("dimensions", 10, lambda d: fitted(d, 4000, groups=[])),
    "Fit, `2_group`": ("dimensions", 10, lambda d: fitted(d, 4000, morph_type="2_group")),
    "`sample`": ("rows", 10**5, lambda n: on(fitted(10, 4000), lambda q0: q0.sample(n, 0))),
    "`log_prob`": ("rows", 10**5, lambda n: log_prob(10, n)),
    "`log_prob`, one row": ("dimensions", 10, lambda d: log_prob(d, 1)),
    **{
        f"`{scheme}`": ("live points", 500, lambda n, s=scheme: sampled(s, n))
        for scheme in ("fixed_morph", "sobol_morph", "s-rwalk", "en-rwalk")
    },
    "`fixed_morph`, to a call limit": (*CALLS, lambda n: sampled(calls=n)),
    "The same with two workers": (*CALLS, lambda n: sampled(calls=n, n_workers=2)),
    "The same with a checkpoint": (*CALLS, checkpointed),
    "Resuming it": (*CALLS, resumed),
    "`evidence`": ("dimensions", 10, evidence),
    "`evidence`, scalar likelihood": ("dimensions", 10, lambda d: evidence(d, vectorized=False)),
    "`evidence`, to a call limit": (
        *CALLS,
        lambda n: evidence(10, logzerr=1e-9, max_likelihood_calls=n),
    ),
    "`evidence`, no draws": ("dimensions", 3, lambda d: evidence(d, 0)),
    "`save`": (*CALLS, of_result(lambda r: r.save(Path(FOLDER.name, "saved")))),
    "`load`": (*CALLS, loaded),
    "`merge`, two runs": (*CALLS, merged),
    "`resample_equal`": (*CALLS, of_result(lambda r: r.resample_equal(0))),
    **{
        f"`to_{name}`": (*CALLS, of_result(lambda r, name=name: getattr(r, f"to_{name}")()))
        for name in ("pandas", "arviz", "getdist", "anesthetic")
    },
    **{
        f"`plots.{name}`": (*CALLS, drawn(getattr(nismo.plots, name)))
        for name in ("run_progress", "live_progress", "weight_health", "corner")
    },
}


def cpu_time():
    return time.process_time() + os.times().children_user + os.times().children_system


def cost(call):
    """Seconds on a warm call, and the peak of what a call allocates."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    start = cpu_time()
    call()
    return [f"{float(f'{cpu_time() - start:.2g}'):g}", f"{peak / 1e6:.0f}"]


def everything(bench):
    rows = []
    for k, (label, (unit, size, make)) in enumerate(CASES.items()):
        cells = bench.kept(
            ("ours", "interface", k), lambda m=make, n=size: cost(m(n)) + cost(m(10 * n))
        )
        rows.append([label, f"{size:,} {unit}", *cells])
    return table(["Call", "Usual size", "s", "MB", "Ten times: s", "MB"], rows)


def large(bench):
    def measure(make):
        model, draws, logz = make(200)
        x, start = draws(20_000), time.process_time()
        result = nismo.evidence(model, x, logzerr=0.05, rng=0)
        miss = f"{result.logz - logz:+.3f} +/- {result.logzerr:.3f}"
        return [miss, f"{result.n_likelihood_calls:,}", f"{time.process_time() - start:.0f}"]

    models = {"Correlated Gaussian": toy.gaussian, "Hierarchical": toy.hierarchy}
    rows = [
        [k, *bench.kept(("ours", m.__name__), lambda m=m: measure(m))] for k, m in models.items()
    ]
    return table(["Model", "Miss", "Calls", "Seconds"], rows)
