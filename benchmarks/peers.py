"""Run one peer on one problem, in the peers' own environment, and print the outcome as JSON.

python peers.py PROBLEMS_DIR PEER PROBLEM SEED [OPTION]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import unseen

# CPU seconds; a peer that is cut off has its cost so far reported.
TIME_LIMITS = {"incumbent": 150, "nautilus": 400, "dynesty": 60, "warp3": 150}


class OutOfTime(Exception):
    pass


class Counted:
    """A problem's likelihood, with a count of its calls and the time limit."""

    def __init__(self, problem, limit):
        self.problem, self.limit, self.calls, self.start = problem, limit, 0, time.process_time()

    def __call__(self, x):
        if time.process_time() - self.start > self.limit:
            raise OutOfTime
        self.calls += len(x)
        return self.problem.log_likelihood(x)

    def inside(self, x):
        """The likelihood for peers that also call it where the prior is zero."""
        values, rows = np.full(len(x), -np.inf), self.problem.log_prior(x) > -np.inf
        if rows.any():
            values[rows] = self(x[rows])
        return values


def incumbent(problem, likelihood, seed, scheme):
    import nismo

    names, draws = problem.parameter_names, problem.draws(4000, np.random.default_rng(seed))
    model = nismo.CallableModel(
        ndim=problem.ndim,
        parameter_names=names,
        log_likelihood_fn=likelihood.inside,
        log_prior_fn=problem.log_prior,
    )
    likelihood.start = time.process_time()
    q0 = nismo.MorphProposal.fit(draws, param_names=names, morph_type="2_group")
    result = nismo.NISMOSampler(
        model=model, importance_morph=q0, n_live=200, rng=seed, proposal_scheme=scheme
    ).run(dlogz=0.01)
    return result.logz, result.logzerr


def nautilus(problem, likelihood, seed):
    from nautilus import Sampler

    sampler = Sampler(
        problem.prior_transform, likelihood, n_dim=problem.ndim, vectorized=True, seed=seed
    )
    sampler.run(discard_exploration=True)
    return sampler.log_z, sampler.n_eff**-0.5


def dynesty(problem, likelihood, seed):
    from dynesty import NestedSampler

    sampler = NestedSampler(
        lambda x: likelihood(x[None])[0],
        lambda u: problem.prior_transform(u[None])[0],
        problem.ndim,
        periodic=list(problem.periodic) or None,
        rstate=np.random.default_rng(seed),
    )
    sampler.run_nested(print_progress=False)
    return sampler.results.logz[-1], sampler.results.logzerr[-1]


def warp3(problem, likelihood, seed, repetitions="4"):
    """R's bridgesampling asks for the log posterior through a pipe, a batch at a time."""
    with tempfile.TemporaryDirectory() as folder:
        draws = problem.draws(4000, np.random.default_rng(seed))
        np.savetxt(f"{folder}/draws", np.vstack([problem.bounds.T, draws]), fmt="%.17g")
        script = Path(__file__).with_name("warp3.R")
        command = ["Rscript", script, folder, str(seed), repetitions]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as r:
            while (line := r.stdout.readline().strip()) == "evaluate":
                x = np.fromfile(f"{folder}/points").reshape(-1, problem.ndim)
                (likelihood.inside(x) + problem.log_prior(x)).tofile(f"{folder}/values")
                print(file=r.stdin, flush=True)
    return float(line), float("nan")


def main(directory, peer, name, seed, *options):
    sys.path.insert(0, directory)
    import real
    import synthetic

    every = (p for module in (real, synthetic, unseen) for p in module.problems())
    problem = next(p for p in every if p.name == name)
    likelihood = Counted(problem, TIME_LIMITS[peer])
    try:
        logz, logzerr = PEERS[peer](problem, likelihood, int(seed), *options)
    except OutOfTime:
        logz = logzerr = float("nan")
    seconds = time.process_time() - likelihood.start
    outcome = {"miss": logz - problem.logz, "error": logzerr, "calls": likelihood.calls}
    print(json.dumps({**outcome, "seconds": seconds}))


PEERS = {f.__name__: f for f in (incumbent, nautilus, dynesty, warp3)}

if __name__ == "__main__":
    main(*sys.argv[1:])
