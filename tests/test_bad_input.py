"""Bad input gets an error that names the cause."""

import numpy as np
import pytest
from cases import Normal, gaussian

import nismo
from nismo import CallableModel, MorphProposal, NISMOError, NISMOSampler

CASE = gaussian().but(parameter_names=("mass", "spin", "tilt"))
X, Q0, GOOD = CASE.draws(), CASE.morph(), CASE.model.log_likelihood_fn
NOISE = np.random.default_rng(0)
ENTRANCES = {
    "sampler": lambda model: NISMOSampler(model, Q0, rng=0).run(),
    "draws": lambda model: nismo.evidence(model, X, rng=0),
    "prior": lambda model: nismo.evidence(model, rng=0),
}


def edited(row, column, value):
    x = X.copy()
    x[row, column] = value
    return x


@pytest.mark.parametrize("entrance", ENTRANCES)
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_likelihood_fn": lambda x: np.where(x[:, 0] > 0, np.nan, 0)}, "NaN at mass=.*spin="),
        ({"log_likelihood_fn": lambda x: np.where(x[:, 0] > 0, np.inf, 0)}, r"\+inf at mass="),
        ({"log_prior_fn": lambda x: np.full(len(x), np.nan)}, "log_prior_fn returned NaN"),
        ({"log_likelihood_fn": lambda x: -np.sum(x**2)}, "vectorized=False"),
        ({"log_likelihood_fn": lambda x: -(x[0] ** 2) - x[1] ** 2}, "vectorized=False"),
        ({"log_likelihood_fn": lambda x: float(x[0])}, "vectorized=False"),
        ({"log_likelihood_fn": lambda x: x, "vectorized": False}, "one number for each point"),
        ({"log_likelihood_fn": lambda x: None, "vectorized": False}, "log_likelihood_fn"),
        ({"log_likelihood_fn": lambda x: GOOD(x) + 0j}, "complex"),
        ({"log_likelihood_fn": lambda x: np.full(len(x), -np.inf)}, "likelihood is -inf at"),
        ({"log_likelihood_fn": lambda x: GOOD(x) + 0.01 * NOISE.random(len(x))}, "noisy"),
        ({"log_likelihood_fn": lambda x: (GOOD(x), np.zeros(len(x) + 1))}, "extra values"),
    ],
)
def test_a_bad_model(entrance, changes, message):
    with pytest.raises(nismo.ModelError, match=message):
        ENTRANCES[entrance](CASE.but(**changes).model)


@pytest.mark.parametrize(
    ("draws", "weights", "message"),
    [
        (edited(slice(None), 1, 0.5), None, "constant in spin"),
        (edited(slice(None), 2, X[:, 0] - X[:, 1]), None, "'spin', 'tilt'.*linearly dependent"),
        (edited(5, 1, np.nan), None, "Draw 5 has spin = nan"),
        (edited(5, 2, 11.0), None, "tilt = 11.0, outside"),
        (X[:, :2], None, "2 columns, but there are 3"),
        (X[:3], None, "3 distinct points"),
        (X, np.full(len(X), np.nan), "weights that are finite"),
        (X, -np.ones(len(X)), "log weights"),
        (X, np.ones(5), "weights must have shape"),
    ],
)
def test_bad_draws(draws, weights, message):
    with pytest.raises(nismo.InputError, match=message):
        nismo.evidence(CASE.model, draws, weights)


def sampler(**options):
    return NISMOSampler(CASE.model, Q0, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nismo.evidence(CASE.but(bounds=None).model, X + 10), "outside the prior"),
        (lambda: nismo.evidence(CASE.but(prior_transform=None).model), "prior_transform"),
        (lambda: nismo.evidence(CASE.but(log_prior_fn=None).model, X), "give log_prior_fn"),
        (lambda: nismo.evidence(GOOD, X), "must be a nismo.CallableModel"),
        (lambda: nismo.evidence(CASE.model, X, logzerr=0), "logzerr"),
        (lambda: nismo.evidence(CASE.model, X, progress="yes"), "progress"),
        (lambda: CallableModel(3, ("a", "a", "b"), GOOD, GOOD), "more than once"),
        (lambda: CallableModel(3, None, GOOD), "needs a prior"),
        (lambda: CallableModel(10**6, None, GOOD, GOOD), "past the limit"),
        (lambda: CallableModel(1, ["phi"], GOOD, GOOD, periodic=["phi"]), "'phi' is periodic"),
        (lambda: CallableModel(1, ["a"], GOOD, GOOD, bounds=[(1, 0)]), "low < high"),
        (lambda: NISMOSampler(CASE.model, Normal(2, 1.0)), "2 dimensions"),
        (lambda: NISMOSampler(CASE.model, X), "lacks sample"),
        (lambda: NISMOSampler(gaussian().model, Q0), "parameter names"),
        (lambda: sampler(n_live=1), "n_live"),
        (lambda: sampler(n_live=10**8), "past the limit"),
        (lambda: sampler(n_workers=0), "n_workers"),
        (lambda: sampler(rng="seed"), "rng"),
        (lambda: sampler(executor=4), "executor"),
        (lambda: sampler(checkpoint=True).run(), "checkpoint"),
        (lambda: sampler(proposal_scheme="slice"), "'en-rwalk'"),
        (lambda: sampler().run(dlogz=-1), "dlogz"),
        (lambda: sampler().run(dlogz=1, stopping=nismo.LiveESS(5)), "not both"),
        (lambda: nismo.EnsembleWalk(stretch=-1), "weights"),
        (lambda: MorphProposal.fit(X, groups=[[0, 1], [1, 2]]), "disjoint"),
        (lambda: MorphProposal.fit(X, groups=[["mass"]]), "not a parameter"),
        (lambda: MorphProposal.fit(X, morph_type="pairs"), "2_group"),
        (lambda: Q0.log_prob(X[:, :2]), "shape"),
        (lambda: Q0.sample(10**12), "past the limit"),
    ],
)
def test_a_bad_setting(call, message):
    with pytest.raises(NISMOError, match=message):
        call()


def test_a_run_stops_at_the_limit_on_stored_candidates(monkeypatch):
    monkeypatch.setattr(nismo.core.validate, "MAX_STORED_VALUES", 13 * 3000)
    result = sampler(rng=0).run(dlogz=1e-9)
    assert result.termination_reason == "max_stored_candidates"
    assert 2000 < len(result.all_points) <= 3000
