"""A real Dask scheduler with two workers, and a real MLflow server, all on loopback."""

import http.client
import os
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

import dask
import numpy as np
import pytest
from helpers import tiny
from test_data_sets import arrays

import radiocnn
from radiocnn.runtime.parallel import most_workers, parallel_map

RECIPE = tiny(maps={"train": 200, "test_pixels": 256})
SETTINGS = {"learned_filters": 0}
QUIET = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def service(folder, *arguments, port=None):
    environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with open(folder / f"{arguments[0]}.log", "a") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            cwd=folder,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 120
        while port:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None and time.monotonic() < deadline, (folder / f"{arguments[0]}.log").read_text()
            time.sleep(0.2)
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def dask_cluster(tmp_path):
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    worker = ["distributed.cli.dask_worker", address, "--nthreads", 1, "--no-nanny", "--memory-limit", 0, *QUIET]
    with (
        service(tmp_path, "distributed.cli.dask_scheduler", "--port", port, *QUIET, port=port) as scheduler,
        service(tmp_path, *worker) as first,
        service(tmp_path, *worker),
    ):
        yield address, scheduler, first


@pytest.fixture
def mlflow_server(tmp_path):
    port = free_port()
    options = ["--backend-store-uri", "sqlite:///server.db", "--artifacts-destination", "artifacts", "--workers", 1]
    with service(tmp_path, "mlflow", "server", "--host", "127.0.0.1", "--port", port, *options, port=port):
        yield f"http://127.0.0.1:{port}"


def test_a_cluster_and_a_server_give_what_one_process_does(dask_cluster, mlflow_server, tmp_path, home, monkeypatch):
    address, _, victim = dask_cluster
    maps = [radiocnn.mock_field(RECIPE, k).restored for k in (30, 31, 32)]
    (tmp_path / "mine").mkdir()
    monkeypatch.chdir(tmp_path / "mine")  # the workers started elsewhere
    radiocnn.write_map(maps[0], "first.fits")
    maps[0] = "first.fits"
    alone = radiocnn.simulate(RECIPE, out=tmp_path / "alone.h5")
    left = []

    def interrupt_once(step, done, total):
        if (step, done) == ("Simulating", 0):
            left.append(total)
        if (step, done, len(left)) == ("Simulating", 2, 1):
            raise KeyboardInterrupt

    with radiocnn.progress(interrupt_once):
        with pytest.raises(KeyboardInterrupt):
            radiocnn.train(alone, settings=SETTINGS)
        expected = radiocnn.infer(maps, radiocnn.train(alone, settings=SETTINGS))
    assert left == [2, 1]  # so the run that the cluster has to match is a resumed one

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server)
    with radiocnn.progress(lambda step, done, total: done == 150 and victim.kill()):
        shared = radiocnn.simulate(RECIPE, out=tmp_path / "shared.h5", scheduler=address)
    assert victim.poll() is not None
    assert arrays(shared.path) == arrays(alone.path)
    radiocnn.train(shared, name="remote", settings=SETTINGS, scheduler=address)
    assert list((tmp_path / "artifacts").rglob("model.json"))
    np.testing.assert_allclose(
        radiocnn.infer(maps, "remote@champion", scheduler=address).draws, expected.draws, rtol=1e-6
    )


def test_local_workers_give_what_one_process_does(tmp_path):
    recipe = tiny(maps={"train": 8, "validation": 0, "calibration": 0, "test": 0})
    paths = [radiocnn.simulate(recipe, out=tmp_path / f"{workers}.h5", workers=workers).path for workers in (1, 2)]
    assert arrays(paths[0]) == arrays(paths[1])


def test_workers_that_keep_dying_get_one_sentence():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        radiocnn.cluster(workers=2),
        pytest.raises(radiocnn.Refusal, match="keep dying"),
    ):
        list(parallel_map(os._exit, [1, 1]))


def test_a_lost_scheduler_gets_one_sentence(dask_cluster, tmp_path):
    address, scheduler, _ = dask_cluster
    with radiocnn.cluster(scheduler=address):
        with pytest.raises(FileNotFoundError):  # a task's own error is no loss
            list(parallel_map(os.stat, [tmp_path / "absent"] * 2))
        with pytest.raises(radiocnn.Refusal, match="has stopped"):
            for _ in parallel_map(time.sleep, [0.1] * 50):
                scheduler.kill()
                scheduler.wait()


@pytest.mark.parametrize(("memory", "task", "workers"), [(500e9, 1e9, 64), (16e9, 0, 9), (16e9, 5e9, 2), (2e9, 0, 1)])
def test_the_default_workers_fit_in_the_jobs_memory(monkeypatch, memory, task, workers):
    monkeypatch.setattr("dask.system.cpu_count", lambda: 64)
    monkeypatch.setattr("distributed.system.memory_limit", lambda: memory)
    assert most_workers(task) == workers


def where_a_worker_listens(_):
    from distributed import get_worker

    worker = get_worker()
    scratch_mode = os.stat(dask.config.get("temporary-directory") or tempfile.gettempdir()).st_mode
    return [worker.address, worker.nanny, worker.scheduler.address], worker.http_server.port, scratch_mode


def test_local_workers_answer_only_to_the_process_that_started_them():
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    with radiocnn.cluster(workers=2):
        (addresses, http_port, scratch_mode), _ = parallel_map(where_a_worker_listens, range(2))
        for address in map(urlsplit, addresses):
            assert (address.scheme, address.hostname) == ("tls", "127.0.0.1")
            with (
                socket.create_connection((address.hostname, address.port), 60) as plain,
                suppress(ssl.SSLError, ConnectionError),
                anonymous.wrap_socket(plain) as secured,
            ):
                assert secured.recv(1) == b""  # Dask greets a client that it accepts
        with closing(http.client.HTTPConnection("127.0.0.1", http_port)) as page:
            page.request("GET", "/health")
            assert page.getresponse().status == 404
    assert not scratch_mode & 0o077
