"""A posterior with nine modes of unequal weight, by each replacement scheme and from the prior."""

import numpy as np
from scipy import special, stats

import nismo

CENTRES = np.array([(x, y) for x in (-6, 0, 6) for y in (-6, 0, 6)])
SHARES, WIDTH = np.arange(1, 10) / 45, 0.3


def log_likelihood(theta):
    squares = np.sum((theta[:, None] - CENTRES) ** 2, axis=2) / WIDTH**2
    return special.logsumexp(-squares / 2, b=SHARES / (2 * np.pi * WIDTH**2), axis=1)


box = stats.uniform(-10, 20)
model = nismo.CallableModel.from_priors({"x": box, "y": box}, log_likelihood)

rng = np.random.default_rng(0)
draws = rng.normal(rng.choice(CENTRES, 4000, p=SHARES), WIDTH)
q0 = nismo.MorphProposal.fit(draws, model.parameter_names, bounds=model.bounds)

results = {
    scheme: nismo.NISMOSampler(model, q0, proposal_scheme=scheme, rng=1).run(logzerr=0.004)
    for scheme in ("fixed_morph", "s-rwalk", "en-rwalk")
}
results["no draws"] = nismo.evidence(model, rng=1)

print(f"{'exact':12} log Z = {-np.log(400):.4f}{'':11} lightest mode {SHARES[0]:.3f}")
for name, result in results.items():
    lightest = result.posterior_weights @ (result.all_points < -3).all(axis=1)
    print(
        f"{name:12} log Z = {result.logz:.4f} +/- {result.logzerr:.4f} "
        f"lightest mode {lightest:.3f}, {result.n_likelihood_calls:,} calls"
    )
