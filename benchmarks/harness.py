"""What the benchmarks share: the problems, the peers' environment, and a store of outcomes."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import unseen

import nismo

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
PEER_PACKAGES = ["nismo==0.1.4", "morphZ==0.4.4", "nautilus-sampler==1.0.6", "dynesty==3.2.0"]


class Bench:
    """Each outcome is kept in ``out``, so that an interrupted benchmark goes on where it was."""

    def __init__(self, directory, out):
        self.directory, self.out = str(directory), Path(out)
        self.out.mkdir(parents=True, exist_ok=True)
        sys.path.insert(0, self.directory)
        import real
        import synthetic

        self.given, self.unseen = synthetic.problems() + real.problems(), unseen.problems()
        self.problems = {problem.name: problem for problem in self.given + self.unseen}

    def kept(self, key, measure):
        path = self.out / ("_".join(map(str, key)) + ".json")
        if not path.exists():
            path.write_text(json.dumps(measure()))
        return json.loads(path.read_text())

    def peer(self, *key):
        """Other people's packages, one of them also named nismo, never share our environment."""

        def measure():
            python = self.out / "peers" / "bin" / "python"
            if not python.exists():
                subprocess.run(["uv", "venv", "-q", self.out / "peers"], check=True)
                install = ["uv", "pip", "install", "-q", "--no-config", "-p", python]
                subprocess.run([*install, *PEER_PACKAGES], check=True)
            command = [python, "-B", HERE / "peers.py", self.directory, *map(str, key)]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
            return json.loads(output.splitlines()[-1])

        return self.kept(key, measure)

    def ours(self, label, problem, seeds, run):
        """Columns of outcomes over seeds, for ``run(model, draws, seed)``."""
        key = "ours", label, problem.name
        return columns(
            [self.kept((*key, s), lambda s=s: outcome(problem, s, run)) for s in range(seeds)]
        )


def outcome(problem, seed, run):
    inside = 0.0

    def likelihood(x):
        nonlocal inside
        start = time.process_time()
        values = problem.log_likelihood(x)
        inside += time.process_time() - start
        return values

    if problem.log_prior is None:
        model = nismo.CallableModel.from_log_density(likelihood, problem.ndim)
    else:
        model = nismo.CallableModel(
            parameter_names=problem.parameter_names,
            log_likelihood_fn=likelihood,
            log_prior_fn=problem.log_prior,
            bounds=problem.bounds,
            periodic=problem.periodic,
            prior_transform=problem.prior_transform,
        )
    draws, start = problem.draws(4000, np.random.default_rng(seed)), time.process_time()
    result = run(model, draws, seed)
    seconds = time.process_time() - start
    return {
        "miss": result.logz - problem.logz,
        "error": result.logzerr,
        "sigma": (result.logz - problem.logz) / np.hypot(result.logzerr, problem.logz_err),
        "calls": result.n_likelihood_calls,
        "seconds": seconds,
        "own_seconds": seconds - inside,
        "reliable": result.reliable,
        "success": result.success,
        "failed": ",".join(name for name, check in result.checks.items() if not check),
    }


def columns(rows):
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def write_in_place(page, name, text):
    """Print a section, and put it between its marks in a page of the manual."""
    print(text, end="\n\n", flush=True)
    place = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(place.sub(lambda _: f"\n{text}\n\n", page.read_text(), 1))
