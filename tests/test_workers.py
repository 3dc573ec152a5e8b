"""Workers and executors give the serial result, and their failures are reported."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import active_children, get_context
from pathlib import Path

import numpy as np
import pytest
from cases import SCHEMES, bananas, fingerprint, gaussian

import nismo
from nismo import NISMOSampler

CASE = gaussian().but(vectorized=False)
Q0 = CASE.morph(groups=[])


def run(model=CASE.model, scheme="fixed_morph", **options):
    return NISMOSampler(model, Q0, n_live=40, rng=0, proposal_scheme=scheme, **options).run(
        dlogz=0.1
    )


class Data:
    """Stands for a large data set, and leaves a mark whenever it is unpickled."""

    def __init__(self, log):
        self.log = str(log)

    def __setstate__(self, state):
        vars(self).update(state)
        with open(self.log, "a") as file:
            print(os.getpid(), file=file)

    def __call__(self, x):
        return CASE.model.log_likelihood_fn(x)


def check_executor(log, **options):
    model = CASE.but(log_likelihood_fn=Data(log)).model
    assert fingerprint(run(model, "en-rwalk", **options)) == fingerprint(run(scheme="en-rwalk"))
    arrivals = log.read_text().split()
    assert 1 <= len(arrivals) == len(set(arrivals)) <= 2


@pytest.mark.parametrize("queue_size", [None, 1, 50])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_number_of_workers_does_not_change_the_result(scheme, queue_size):
    serial = fingerprint(run(scheme=scheme, queue_size=queue_size))
    for n in (3, 64):
        with ThreadPoolExecutor(n) as threads:
            result = run(scheme=scheme, queue_size=queue_size, n_workers=n, executor=threads)
        assert fingerprint(result) == serial


@pytest.mark.filterwarnings("ignore::nismo.NISMOWarning")
@pytest.mark.parametrize("budget", [None, 1500])
@pytest.mark.parametrize("draws", [None, CASE.draws(100)], ids=["prior", "draws"])
def test_nor_does_it_change_evidence(draws, budget):
    options = {"rng": 0, "max_likelihood_calls": budget}
    serial = nismo.evidence(gaussian().model, draws, **options)
    with ThreadPoolExecutor(5) as threads:
        parallel = nismo.evidence(gaussian().model, draws, **options, executor=threads)
    assert fingerprint(parallel) == fingerprint(serial)


def test_jobs_stay_in_flight_while_the_loop_works():
    assert np.median(run().history.batches.n_queued) >= 64


def test_own_workers_get_the_model_once_and_leave_with_the_run(tmp_path):
    check_executor(tmp_path / "log", n_workers=2)
    assert not active_children()


def test_workers_do_not_oversubscribe_threads():
    threadpoolctl = pytest.importorskip("threadpoolctl")

    def likelihood(x):
        most = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        return bananas().model.log_likelihood_fn(x), np.full(len(x), most)

    model = bananas().but(log_likelihood_fn=likelihood).model
    result = nismo.evidence(model, bananas().draws(), rng=0, n_workers=2)
    assert 1 <= result.blobs.max() <= max(os.cpu_count() // 2, 1)


def test_a_process_pool(tmp_path):
    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        check_executor(tmp_path / "log", executor=executor)


def test_dask(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        check_executor(tmp_path / "log", executor=client.get_executor())


def test_mpi(tmp_path):
    pytest.importorskip("mpi4py")
    script = """
        import pathlib
        from mpi4py.futures import MPIPoolExecutor
        from test_workers import check_executor

        if __name__ == "__main__":
            with MPIPoolExecutor() as executor:
                check_executor(pathlib.Path("log"), executor=executor, n_workers=2)
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(script))
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec, "-n", "3", sys.executable, "-m", "mpi4py.futures", "job.py"]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=200)
    assert (tmp_path / "log").exists()


def test_a_worker_that_raises_shows_its_traceback():
    def faulty_likelihood(x):
        raise KeyError("no such detector")

    with pytest.raises(nismo.WorkerError, match=r"(?s)no such detector.*in faulty_likelihood"):
        run(CASE.but(log_likelihood_fn=faulty_likelihood).model, n_workers=2)


def test_a_worker_that_dies():
    with pytest.raises(nismo.WorkerError, match="died"):
        run(CASE.but(log_likelihood_fn=lambda x: os._exit(1)).model, n_workers=2)
    assert not active_children()


def test_a_model_that_cannot_travel():
    lock = threading.Lock()
    with pytest.raises(nismo.InputError, match="cannot be sent to workers"):
        run(CASE.but(log_likelihood_fn=lambda x: lock.locked()).model, n_workers=2)
