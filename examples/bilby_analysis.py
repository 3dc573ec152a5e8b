"""Two pulses under a constraint, in bilby: NISMO as the sampler, and NISMO after a sampler.

Needs the `bilby` extra. Writes bilby's results to ./outdir.
"""

import bilby
import numpy as np

import nismo


def pulses(time, first, second, height):
    return height * (np.exp(-((time - first) ** 2)) + np.exp(-((time - second) ** 2)))


def add_delay(sample):
    return {**sample, "delay": sample["second"] - sample["first"]}


time = np.linspace(0, 10, 60)
data = np.random.default_rng(0).normal(pulses(time, 3, 6, 2), 0.5)
likelihood = bilby.likelihood.GaussianLikelihood(time, data, pulses, sigma=0.5)
priors = bilby.prior.PriorDict(
    {
        "first": bilby.prior.Uniform(0, 10),
        "second": bilby.prior.Uniform(0, 10),
        "height": bilby.prior.LogUniform(0.1, 10),
        "delay": bilby.prior.Constraint(0, 10),
    },
    conversion_function=add_delay,
)

# From the prior. Add npool=4 for four workers; an interrupted run resumes by itself.
result = bilby.run_sampler(likelihood, priors, sampler="nismo", label="pulses", seed=1)
print(f"As the sampler: log Z = {result.log_evidence:.4f} +/- {result.log_evidence_err:.4f}")

# From the result of any of bilby's samplers, here to a smaller error.
refined = nismo.bilby.evidence(result, likelihood, priors, logzerr=0.003, rng=1)
print(refined.summary())
