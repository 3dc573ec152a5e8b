"""Measure everything in docs/benchmarks.md, and write its tables and plots in place.

    python benchmarks/run.py --problems DIR [SECTION ...]

It needs the `dev` extra, uv, and R with the bridgesampling package. Outcomes are kept in `--out`;
delete the files there that start with `ours` after a change to the package.
"""

import argparse
import os
import warnings

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import accuracy
import from_prior
import gradients
import hidden
import interfaces
import necks
import schemes
import workers
from harness import DOCS, HERE, Bench, write_in_place

import nismo

SECTIONS = {
    "equal-calls": accuracy.equal_calls,
    "calls-plot": accuracy.calls_plot,
    "calibration": accuracy.calibration,
    "calibration-plot": accuracy.calibration_plot,
    "necks": necks.table,
    "hidden-draws": hidden.from_draws,
    "hidden-prior": hidden.from_prior,
    "planets": hidden.planets,
    "stan": gradients.stan,
    "stan-without": gradients.stan_without,
    "latent": gradients.models,
    "further": gradients.further,
    "unseen": accuracy.unseen,
    "large": interfaces.large,
    "prior-peers": from_prior.against_peers,
    "prior-coverage": from_prior.coverage,
    "sinusoid": from_prior.sinusoid,
    "scheme-coverage": schemes.coverage,
    "incumbent": schemes.against_incumbent,
    "two-workers": workers.two_workers,
    "many-workers": workers.many_workers,
    "overheads": workers.overheads,
    "interfaces": interfaces.everything,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", required=True, help="the folder of real.py and synthetic.py")
    parser.add_argument("--out", default=HERE / "out")
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    options = parser.parse_args()
    warnings.simplefilter("ignore", nismo.NISMOWarning)  # the tables count unreliable runs
    bench, page = Bench(options.problems, options.out), DOCS / "benchmarks.md"
    for name in options.sections or SECTIONS:
        write_in_place(page, name, SECTIONS[name](bench))


if __name__ == "__main__":
    main()
