"""The time of a density through each adapter, beside the library's own; see docs/other-packages.md.

It needs the `dev` extra, and BRIDGESTAN to be set.
"""

import os
import tempfile
import time
import timeit
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from harness import DOCS, table, write_in_place

from nismo import adapters

SIZES = {"small": (3, 30), "large": (50, 20_000)}  # slopes, observations
STAN = """
data { int K; int N; matrix[N, K] x; vector[N] y; }
parameters { vector[K] b; real<lower=0> sigma; }
model { b ~ std_normal(); sigma ~ exponential(1); y ~ normal(x * b, sigma); }
"""


def stan(x, y, draws, folder):
    import bridgestan

    if not (path := Path(folder) / "regression.stan").exists():
        path.write_text(STAN)
    model = bridgestan.StanModel(path, {"K": x.shape[1], "N": len(y), "x": x, "y": y}, warn=False)
    return model, draws, lambda row: row, lambda row: model.log_density(row, propto=False)


def pymc(x, y, draws, folder):
    import pymc as pm

    with pm.Model() as model:
        b = pm.Normal("b", shape=x.shape[1])
        pm.Normal("y", x @ b, pm.Exponential("sigma", 1), observed=y)
    own = model.compile_logp().f
    own.trust_input = True
    return model, draws, lambda row: (row[:-1], np.array(row[-1])), lambda point: own(*point)


def numpyro(x, y, draws, folder):
    import jax
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS, util

    def model():
        b = numpyro.sample("b", dist.Normal().expand([x.shape[1]]))
        numpyro.sample("y", dist.Normal(x @ b, numpyro.sample("sigma", dist.Exponential())), obs=y)

    jax.config.update("jax_enable_x64", True)
    mcmc = MCMC(NUTS(model, max_tree_depth=3), num_warmup=50, num_samples=256, progress_bar=False)
    mcmc.run(jax.random.key(0))
    own = jax.jit(lambda v: util.log_density(model, (), {}, {"b": v[:-1], "sigma": v[-1]})[0])
    return model, mcmc, lambda row: row, lambda row: float(own(row))


def cobaya(x, y, draws, folder):
    import cobaya

    names = [f"b{k}" for k in range(x.shape[1])]

    def likelihood(**p):
        residuals = (y - x @ [p[name] for name in names]) / p["sigma"]
        return -0.5 * residuals @ residuals - len(y) * np.log(p["sigma"])

    params = {name: {"prior": {"dist": "norm", "loc": 0, "scale": 1}} for name in names}
    params["sigma"] = {"prior": {"min": 0, "max": 5}}
    like = {"external": likelihood, "input_params": list(params)}
    model = cobaya.get_model({"params": params, "likelihood": {"like": like}})
    points = np.column_stack([draws["b"], draws["sigma"]])
    return model, points, lambda row: row, model.logpost


def microseconds(functions, n):
    for function in functions:
        function()
    times = [
        [timeit.timeit(f, number=3, timer=time.process_time) for f in functions] for _ in range(7)
    ]
    return 1e6 * np.min(times, axis=0) / (3 * n)


def measure(library, n_slopes, n_rows, folder):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(n_rows, n_slopes)), rng.normal(size=n_rows)
    draws = {"b": rng.normal(0, 0.1, (256, n_slopes)), "sigma": rng.uniform(0.8, 1.2, 256)}
    model, source, prepared, own = library(x, y, draws, folder)
    fit = adapters.take(model, source, None)
    points, zero = [prepared(row) for row in fit.draws], np.zeros(256)
    calls = lambda: [own(point) for point in points], lambda: fit.model.evaluate(fit.draws, zero)
    theirs, ours = microseconds(calls, 256)
    return f"{theirs:.1f}", f"{ours:.1f}", f"{ours / theirs:.2f}"


def main():
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            [name, f"{k}, {n:,}", *measure(library, k, n, folder)]
            for name, library in {
                "Stan": stan,
                "PyMC": pymc,
                "Cobaya": cobaya,
                "NumPyro": numpyro,
            }.items()
            for k, n in SIZES.values()
        ]
    header = ["Library", "Slopes, observations", "Its microseconds", "NISMO's", "Ratio"]
    write_in_place(DOCS / "other-packages.md", "adapters", table(header, rows))


if __name__ == "__main__":
    main()
