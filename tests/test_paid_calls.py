"""A checkpoint loses no likelihood value, whatever ends a run and however it is resumed."""

import gzip
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from cases import Counted, Normal, bananas, boxed, fingerprint, gaussian, log_normal, twins

import nismo
from nismo import NISMOSampler
from nismo.adapt import planning
from nismo.parallel.journal import Journal
from nismo.parallel.session import PROBE_CALLS, WITNESSES

pytestmark = pytest.mark.filterwarnings("ignore::nismo.NISMOWarning")
CASE = bananas()
GOOD = CASE.model.log_likelihood_fn


def leg(path, draws=None, likelihood=GOOD, case=CASE, **options):
    """A result, and the calls that it really made, less those that confirm the model."""
    counted, resumed = Counted(likelihood), path is not None and path.exists()
    model = case.but(log_likelihood_fn=counted).model
    result = nismo.evidence(model, draws, rng=0, checkpoint=path, **options)
    return result, max(counted.n - WITNESSES * resumed, 0)


def n_stored(path):
    with closing(Journal(path)) as journal:
        return journal.n_points


@pytest.mark.parametrize("draws", [None, CASE.draws()], ids=["prior", "draws"])
def test_a_nan_keeps_every_other_value(draws, tmp_path):
    path, good = tmp_path / "run.db", []
    leg(path, draws, lambda x: time.sleep(0.02) or GOOD(x), max_wall_time=0.03)

    def fails_later(x):
        failing = sum(good) > 300 and len(x) > 1
        good.append(len(x) - failing)
        return np.append(GOOD(x)[:-1], np.nan) if failing else GOOD(x)

    before = n_stored(path)
    with pytest.raises(nismo.ModelError, match="NaN"):
        leg(path, draws, fails_later)
    assert n_stored(path) >= before + sum(good) - WITNESSES - PROBE_CALLS > before + 200
    CASE.check(leg(path, draws)[0])


@pytest.mark.parametrize("draws", [None, CASE.draws()], ids=["prior", "draws"])
def test_a_resume_under_a_small_budget_costs_nothing_then_or_later(draws, tmp_path):
    whole = leg(path := tmp_path / "run.db", draws)[0]
    for options in ({"max_likelihood_calls": 500}, {}, {"logzerr": 0.1}, {}):
        result, made = leg(path, draws, **options)
        assert made == 0
        assert result.summary() == whole.summary()
        assert (result.log_weights == whole.log_weights).all()


@pytest.mark.parametrize("budget", [4_000, 9_000])
def test_a_raised_budget_goes_on_from_where_tempering_was(budget, tmp_path):
    case, path = gaussian(6, 0.01), tmp_path / "run.db"
    options = {"case": case, "likelihood": case.model.log_likelihood_fn}
    first, paid = leg(path, max_likelihood_calls=budget, **options)
    second, more = leg(path, **options)
    case.check(second)
    assert first.n_likelihood_calls == paid <= budget
    assert second.n_likelihood_calls == paid + more
    assert more < leg(None, **options)[1] - budget / 2


def test_an_interrupted_run_is_of_use_to_one_with_other_settings(tmp_path):
    whole, path = leg(None)[1], tmp_path / "run.db"
    with pytest.raises(KeyboardInterrupt):
        leg(path, likelihood=Counted(GOOD, 0.6 * whole))
    result, more = leg(path, logzerr=0.008)
    CASE.check(result)
    assert more < 0.5 * whole


@pytest.mark.parametrize("scheme", ["s-rwalk", "en-rwalk", "fixed_morph"])
def test_another_stopping_rule_gives_that_rule_s_own_result(scheme, tmp_path):
    def run(path, **rule):
        options = {"n_live": 60, "rng": 0, "proposal_scheme": scheme, "checkpoint": path}
        return fingerprint(NISMOSampler(gaussian().model, Normal(3, 1.5), **options).run(**rule))

    for rule in ({"logzerr": 0.08}, {"dlogz": 0.005}, {"dlogz": 0.02, "logzerr": 0.06}):
        assert run(tmp_path / "run.db", **rule) == run(None, **rule)


@pytest.mark.parametrize("lost", [1, 100, 4096, 50_000])
def test_a_truncated_checkpoint_is_refused_and_untouched(lost, tmp_path):
    leg(path := tmp_path / "run.db", CASE.draws())
    path.write_bytes(short := path.read_bytes()[:-lost])
    with pytest.raises(nismo.StorageError, match=r"truncated|malformed"):
        leg(path, CASE.draws())
    assert path.read_bytes() == short


# The files in checkpoints_1 are of this model: two finished runs, and one interrupted in tempering.
OLD = boxed(
    lambda x: log_normal(x, 0, 0.1).sum(1), lambda n, rng: rng.normal(0, 0.1, (n, 1)), [(-10, 10)]
)


def unpacked(version, name, folder):
    packed = Path(__file__).with_name(f"checkpoints_{version}") / f"{name}.db.gz"
    (path := folder / "run.db").write_bytes(gzip.decompress(packed.read_bytes()))
    return path


@pytest.mark.parametrize(("name", "draws"), [("draws", OLD.draws(500)), ("prior", None)])
def test_the_points_of_format_1_start_the_archive(name, draws, tmp_path):
    options = {"case": OLD, "likelihood": OLD.model.log_likelihood_fn}
    stored = n_stored(path := unpacked(1, name, tmp_path))
    result, made = leg(path, draws, **options)
    OLD.check(result)
    assert result.n_likelihood_calls > made + 0.9 * stored > made + 800
    with closing(Journal(path)) as journal:
        inherited = journal.get("archive").batches[:2]
    assert sum(len(batch.points) for batch in inherited) >= stored
    again, made = leg(path, draws, **options)
    assert (made, fingerprint(again)) == (0, fingerprint(result))


def test_a_finished_run_of_format_2_goes_on_to_the_copy_that_it_lacked(tmp_path):
    case = twins().but(prior_transform=None)
    options = {"case": case, "likelihood": case.model.log_likelihood_fn, "logzerr": 0.05}
    stored = n_stored(path := unpacked(2, "draws", tmp_path))
    result, made = leg(path, case.draws(300), **options)
    case.check(result, 0.05)
    assert result.n_likelihood_calls == pytest.approx(made + stored, abs=5)
    again, made = leg(path, case.draws(300), **options)
    assert (made, fingerprint(again)) == (0, fingerprint(result))


def test_the_walks_of_format_1_are_replayed(tmp_path):
    model = OLD.but(log_likelihood_fn=(counted := Counted(OLD.model.log_likelihood_fn))).model
    options = {"n_live": 50, "rng": 0, "proposal_scheme": "s-rwalk"}
    sampler = NISMOSampler(
        model, Normal(1, 0.3), checkpoint=unpacked(1, "walks", tmp_path), **options
    )
    result = sampler.run(dlogz=0.1)
    assert (result.logz, result.n_likelihood_calls) == (pytest.approx(-2.9692121087), 9108)
    assert counted.n <= WITNESSES


def test_a_leg_that_runs_out_of_time_loses_nothing_of_an_interrupted_one(tmp_path):
    whole, path = leg(None)[1], tmp_path / "run.db"
    with pytest.raises(KeyboardInterrupt):
        leg(path, likelihood=(first := Counted(GOOD, 0.6 * whole)))
    with suppress(nismo.ModelError):  # on a slow machine there is no time even to start
        leg(path, max_wall_time=0.05)
    stored = n_stored(path)
    result, more = leg(path)
    assert more < whole - 0.9 * first.n
    assert result.n_likelihood_calls == pytest.approx(stored + more, rel=0.02)


def test_a_finished_run_needs_no_time(tmp_path):
    whole = leg(path := tmp_path / "run.db", CASE.draws())[0]
    assert leg(path, CASE.draws(), max_wall_time=1e-6, logzerr=0.02)[0].logz == whole.logz


def test_walks_keep_to_a_budget_over_several_legs(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "HOPELESS", -1)
    path, made = tmp_path / "run.db", 0
    for budget in (45_000, 70_000):
        result, more = leg(path, CASE.draws(), logzerr=1e-3, max_likelihood_calls=budget)
        assert result.n_likelihood_calls == (made := made + more) <= budget
        assert abs(CASE.sigma(result)) < 4
    assert result.metadata["settings"]["proposal_scheme"] == "en-rwalk"
