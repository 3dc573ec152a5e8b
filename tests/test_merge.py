"""Joining independent runs."""

import numpy as np
import pytest
from cases import gaussian

import nismo

CASE = gaussian()
Q0 = CASE.morph(groups=[])


def run(seed, case=CASE, scheme="fixed_morph", dlogz=0.05):
    return nismo.NISMOSampler(case.model, Q0, rng=seed, proposal_scheme=scheme).run(dlogz=dlogz)


def test_the_error_falls_with_the_number_of_runs():
    runs = [run(seed) for seed in range(9)]
    merged = nismo.merge(runs)
    CASE.check(merged, error=np.mean([r.logzerr for r in runs]) / 2.7)
    assert merged.n_likelihood_calls == sum(r.n_likelihood_calls for r in runs)
    assert merged.samples.std(axis=0) == pytest.approx(CASE.draws(10**5).std(axis=0), rel=0.04)


def test_runs_of_different_kinds():
    runs = [run(0, scheme="s-rwalk"), nismo.evidence(CASE.model, CASE.draws(), rng=1)]
    CASE.check(nismo.merge(runs), error=min(r.logzerr for r in runs))


def test_a_run_is_not_counted_twice(tmp_path):
    first, second = run(0), run(1)
    first.save(tmp_path / "copy")
    for again in (nismo.load(tmp_path / "copy"), run(0, dlogz=0.02), nismo.merge([second, first])):
        with pytest.raises(nismo.InputError, match="share random draws"):
            nismo.merge([first, again])


def test_runs_of_different_models():
    other = CASE.but(log_likelihood_fn=lambda x: CASE.model.log_likelihood_fn(x) + 1)
    with pytest.warns(nismo.NISMOWarning, match="disagree"):
        assert not nismo.merge([run(0), run(1, other)]).reliable
    with pytest.raises(nismo.InputError, match="parameters"):
        nismo.merge([run(0), nismo.evidence(gaussian(2).model, rng=1)])
