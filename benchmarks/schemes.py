"""The schemes with a `2_group` Morph: their calibration, and their speed beside PyPI's nismo."""

import numpy as np
from harness import rms, table

import nismo

SCHEMES = ("fixed_morph", "s-rwalk", "en-rwalk")
PROBLEMS = ("radiata_1", "pima_2", "corner-10", "eight_schools", "lotka_volterra")
MOST_CALLS = 500_000  # `dlogz` has a long tail under `fixed_morph` when Psi has one


def ours(bench, name, scheme, seeds=30):
    def run(model, draws, seed):
        names, bounds = model.parameter_names, model.bounds
        q0 = nismo.MorphProposal.fit(draws, names, morph_type="2_group", bounds=bounds)
        sampler = nismo.NISMOSampler(model, q0, n_live=200, rng=seed, proposal_scheme=scheme)
        return sampler.run(dlogz=0.01, max_likelihood_calls=MOST_CALLS)

    return bench.ours(scheme, bench.problems[name], seeds, run)


def coverage(bench):
    rows = []
    for name in PROBLEMS:
        for scheme in SCHEMES:
            runs = ours(bench, name, scheme)
            miss = runs["miss"]
            bias = f"{miss.mean():+.4f} +/- {miss.std() / np.sqrt(len(miss)):.4f}"
            shares = [np.abs(runs["sigma"]) < 2, runs["reliable"], runs["success"]]
            cells = bias, f"{rms(miss):.2g}", *(f"{share.mean():.0%}" for share in shares)
            rows.append([name, scheme, *cells])
    header = ["Problem", "Scheme", "Bias", "RMS error", "Within 2 sigma", "Reliable", "Converged"]
    return table(header, rows)


def against_incumbent(bench):
    rows = []
    for name in PROBLEMS[:2]:
        for scheme in SCHEMES:
            runs, peer = ours(bench, name, scheme), bench.peer("incumbent", name, 0, scheme)
            mark, seconds = "> " * bool(np.isnan(peer["miss"])), np.median(runs["seconds"])
            theirs = (
                f"{mark}{peer['seconds']:.0f}",
                "unfinished" if mark else f"{peer['error']:.2g}",
            )
            own = f"{seconds:.2f}", f"{np.median(runs['error']):.2g}"
            rows.append([name, scheme, *theirs, *own, f"{mark}{peer['seconds'] / seconds:.0f}"])
    header = ["Problem", "Scheme", "PyPI nismo s", "Its error", "NISMO s", "Its error", "Ratio"]
    return table(header, rows)
