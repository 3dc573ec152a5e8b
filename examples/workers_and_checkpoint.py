"""A slow likelihood on two workers, stopped by a budget and then resumed from its checkpoint."""

import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import stats

import nismo


def log_likelihood(a, b):
    time.sleep(0.0005)  # stands for a simulation
    return -0.5 * ((a - 1) ** 2 + (b - a) ** 2) - np.log(2 * np.pi)


model = nismo.CallableModel.from_priors(
    {"a": stats.norm(0, 3), "b": stats.norm(0, 3)}, log_likelihood
)
draws = np.random.default_rng(0).multivariate_normal([0.8, 0.7], [[0.8, 0.7], [0.7, 1.6]], 2000)

# Workers need no `if __name__ == "__main__"` guard. On a cluster, keep the checkpoint somewhere
# that outlives the job, and submit the same script again.
with tempfile.TemporaryDirectory() as folder:
    options = {"logzerr": 0.0003, "rng": 1, "n_workers": 2, "checkpoint": Path(folder, "run.db")}
    stopped = nismo.evidence(model, draws, max_likelihood_calls=2500, **options)
    resumed = nismo.evidence(model, draws, **options)

exact = stats.multivariate_normal([0, 0], [[10, -9], [-9, 19]]).logpdf([1, 0])
print(stopped.summary(), resumed.summary(), f"Exact log Z = {exact:.5f}", sep="\n\n")
