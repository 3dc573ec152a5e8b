"""A resumed run ends exactly as an unbroken one does."""

import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cases import SCHEMES, Counted, fingerprint, gaussian, modes

import nismo
from nismo import NISMOSampler
from nismo.parallel import journal

CASE = gaussian()
X, Q0 = CASE.draws(), CASE.morph(groups=[])
KINDS = (*SCHEMES, "draws", "prior")


def with_blobs(x):
    return CASE.model.log_likelihood_fn(x), 2 * x[..., 0]


def run(kind, likelihood=with_blobs, target=0.03, vectorized=True, rng=0, limit=None, **options):
    model = CASE.but(log_likelihood_fn=likelihood, vectorized=vectorized).model
    if kind in SCHEMES:
        sampler = NISMOSampler(model, Q0, n_live=60, rng=rng, proposal_scheme=kind, **options)
        return sampler.run(dlogz=target, max_likelihood_calls=limit)
    options.update(logzerr=target / 10, rng=rng, max_likelihood_calls=limit)
    return nismo.evidence(model, X if kind == "draws" else None, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_resuming_after_interruptions(kind, tmp_path):
    whole, path, made = run(kind), tmp_path / "run.db", 0
    for error in (KeyboardInterrupt, ZeroDivisionError):
        with pytest.raises(error):
            run(
                kind,
                counted := Counted(with_blobs, whole.n_likelihood_calls // 4, error),
                checkpoint=path,
            )
        made += counted.n
    with ThreadPoolExecutor(3) as threads:
        assert fingerprint(run(kind, checkpoint=path, executor=threads)) == fingerprint(whole)
    assert fingerprint(run(kind, again := Counted(with_blobs), checkpoint=path)) == fingerprint(
        whole
    )
    assert again.n <= 10
    assert made >= whole.n_likelihood_calls // 2 - 1


@pytest.mark.filterwarnings("ignore::nismo.NISMOWarning")
@pytest.mark.parametrize("first", [{"target": 0.1}, {"limit": 1500}], ids=str)
@pytest.mark.parametrize("kind", ["fixed_morph", "s-rwalk", "draws"])
def test_a_run_continues_without_repeating_calls(kind, first, tmp_path):
    counted = Counted(with_blobs)
    loose = run(kind, counted, checkpoint=tmp_path / "run.db", **{"target": 0.01, **first})
    tight = run(kind, counted, target=0.01, checkpoint=tmp_path / "run.db")
    assert tight.success
    assert loose.n_likelihood_calls < tight.n_likelihood_calls >= counted.n - 10


def test_an_unseeded_run_resumes(tmp_path):
    first, second = (run("draws", rng=None, checkpoint=tmp_path / "run.db") for _ in range(2))
    assert fingerprint(first) == fingerprint(second)


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("draws", {"likelihood": lambda x: with_blobs(x)[0] + 1e-3}, "likelihood, prior or data"),
        ("draws", {"kind": "prior"}, "draws"),
        ("draws", {"rng": 1}, "rng"),
        ("fixed_morph", {"kind": "s-rwalk"}, "proposal_scheme"),
        ("fixed_morph", {"kind": "draws"}, "draws"),
        ("fixed_morph", {"queue_size": 30}, "queue_size"),
    ],
)
def test_another_run_is_refused_and_the_file_untouched(kind, change, message, tmp_path):
    run(kind, checkpoint=(path := tmp_path / "run.db"))
    before = path.read_bytes()
    with pytest.raises(nismo.StorageError, match=f"different.*{message}"):
        run(**{"kind": kind, **change}, checkpoint=path)
    assert path.read_bytes() == before


def test_a_foreign_file_is_refused_and_untouched(tmp_path):
    (path := tmp_path / "thesis.tex").write_text("Chapter one")
    with pytest.raises(nismo.StorageError, match="checkpoint"):
        run("draws", checkpoint=path)
    assert path.read_text() == "Chapter one"


def test_a_full_disk_keeps_the_checkpoint_and_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "INTERVAL", 0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(nismo.NISMOWarning, match="Could not write"):  # noqa: PT031
        resource.setrlimit(resource.RLIMIT_FSIZE, (80_000, limits[1]))
        try:
            squeezed = run("fixed_morph", checkpoint=tmp_path / "run.db")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    resumed = run("fixed_morph", counted := Counted(with_blobs), checkpoint=tmp_path / "run.db")
    assert fingerprint(squeezed) == fingerprint(resumed) == fingerprint(run("fixed_morph"))
    assert 100 < counted.n < resumed.n_likelihood_calls - 100


def victim(kind, n_workers, path):
    """A run slow enough to be killed at any stage, which commits often."""
    journal.INTERVAL, pause = 0.02, 2 * int(n_workers) / run(kind).n_likelihood_calls
    print(flush=True)
    options = {"vectorized": False, "n_workers": int(n_workers), "checkpoint": path}
    run(
        kind,
        lambda x, f=CASE.model.log_likelihood_fn: time.sleep(pause) or (f(x), 2 * x[0]),
        **options,
    )


def kill_and_resume(kind, n_workers, sent, delay, path):
    psutil = pytest.importorskip("psutil")
    code = "import sys, test_checkpoints; test_checkpoints.victim(*sys.argv[1:])"
    command = [sys.executable, "-c", code, kind, str(n_workers), path]
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(delay)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(sent)
    assert process.returncode != 0
    left = psutil.wait_procs(family, timeout=20)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in left)
    assert fingerprint(run(kind, checkpoint=path)) == fingerprint(run(kind))


@pytest.mark.parametrize(("sent", "n_workers"), [(signal.SIGKILL, 2), (signal.SIGTERM, 1)])
def test_a_killed_run(sent, n_workers, tmp_path):
    kill_and_resume("en-rwalk", n_workers, sent, 1.5, tmp_path / "run.db")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(50))
def test_kills_at_random_moments(seed, tmp_path):
    n_workers = 1 + seed // len(KINDS) % 2
    delay = np.random.default_rng(seed).uniform(0, 1.9)
    kill_and_resume(KINDS[seed % len(KINDS)], n_workers, signal.SIGKILL, delay, tmp_path / "run.db")


@pytest.mark.parametrize(
    "other",
    [
        lambda x: (np.where(x[:, 0] < -1, -np.inf, with_blobs(x)[0]), 2 * x[:, 0]),
        lambda x: (np.logaddexp(with_blobs(x)[0], with_blobs(x - 6)[0]), 2 * x[:, 0]),
        lambda x: with_blobs(x)[0],
    ],
    ids=["a cut", "a second mode", "no blobs"],
)
def test_a_change_away_from_the_peak_is_seen(other, tmp_path):
    run("draws", checkpoint=tmp_path / "run.db")
    with pytest.raises(nismo.StorageError, match="different likelihood"):
        run("draws", other, checkpoint=tmp_path / "run.db")


@pytest.mark.parametrize("kind", ["draws", "fixed_morph"])
def test_a_model_that_never_worked_leaves_nothing_behind(kind, tmp_path):
    with pytest.raises(nismo.ModelError):
        run(kind, lambda x: np.full(len(x), -np.inf), checkpoint=tmp_path / "run.db")
    assert fingerprint(run(kind, checkpoint=tmp_path / "run.db")) == fingerprint(run(kind))


def test_a_search_that_a_limit_cut_short_is_made_up(tmp_path):
    case = modes(2)
    x = case.draws()
    arguments, options = (case.model, x[x[:, 0] > 0]), {"rng": 0, "checkpoint": tmp_path / "db"}
    with pytest.warns(nismo.NISMOWarning, match="not reliable"):
        assert not nismo.evidence(*arguments, max_likelihood_calls=200, **options).checks[
            "searched"
        ]
    case.check(nismo.evidence(*arguments, **options))
