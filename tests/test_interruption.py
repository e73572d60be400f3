"""Killed processes, full disks and rival runs."""

import gzip
import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import TINY_TOML, assert_refused, cli, command, tiny, write_fits
from test_data_sets import arrays

import radiocnn
from radiocnn import Refusal
from radiocnn.registry.connection import connected, experiment_id
from radiocnn.registry.runs import recording
from radiocnn.registry.versions import register
from radiocnn.runtime.output import whole
from radiocnn.workflows.keeping import SHIPPED


def test_an_output_appears_whole_or_not_at_all(tmp_path):
    with pytest.raises(ZeroDivisionError), whole(tmp_path / "new" / "out") as draft:
        draft.write_text("half")
        raise ZeroDivisionError
    assert not any(tmp_path.iterdir())


def test_results_are_replaced_only_when_asked_and_other_files_never(tmp_path):
    def write(text, overwrite):
        with whole(tmp_path / "out", overwrite) as draft:
            draft.mkdir()
            (draft / "counts").write_text(text)

    write("first", False)
    with pytest.raises(Refusal, match="--overwrite"):
        write("second", False)
    write("third", True)
    (tmp_path / "out" / "notes").write_text("mine")
    with pytest.raises(Refusal, match="notes"):
        write("fourth", True)
    assert (tmp_path / "out" / "counts").read_text() == "third"


def test_a_data_set_killed_twenty_times_equals_an_unbroken_one(tmp_path, home):
    (tmp_path / "recipe.toml").write_text(TINY_TOML.format(train=150))
    script = """
import os, random, signal, time, radiocnn
radiocnn.simulate("recipe.toml", out="unbroken.h5")
random.seed(0)
start = time.monotonic(); radiocnn.simulate("recipe.toml", out="timed.h5"); whole = time.monotonic() - start
for _ in range(20):
    if not (child := os.fork()):
        radiocnn.simulate("recipe.toml", out="killed.h5", overwrite=True)
        os._exit(0)
    time.sleep(random.uniform(0, whole / 5))
    os.kill(child, signal.SIGKILL); os.waitpid(child, 0)
    if os.path.exists("killed.h5"):
        radiocnn.DataSet.open("killed.h5").get("validation", 1)
radiocnn.simulate("recipe.toml", out="killed.h5", overwrite=True)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert arrays(tmp_path / "killed.h5") == arrays(tmp_path / "unbroken.h5")
    assert not list(tmp_path.glob(".partial*"))


def test_a_rerun_reuses_its_own_pieces_and_no_others(tmp_path, home):
    recipe, totals = tiny(maps={"train": 6, "validation": 0, "calibration": 0, "test": 0}), []

    def interrupt(step, done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), radiocnn.progress(interrupt):
        radiocnn.simulate(recipe, out=tmp_path / "a.h5")
    with radiocnn.progress(lambda step, done, total: done or totals.append(total)):
        radiocnn.simulate(recipe, out=tmp_path / "b.h5", seed=2)
        radiocnn.simulate(recipe, out=tmp_path / "a.h5")
    assert totals == [6, 2]


def fill_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))


def test_a_full_disk_leaves_no_data_set(tmp_path, home):
    (tmp_path / "recipe.toml").write_text(TINY_TOML.format(train=8))
    arguments = ["simulate", "recipe.toml", "--out", "a.h5", "--workers", 1]
    assert_refused(cli(*arguments, cwd=tmp_path, preexec_fn=fill_disk), "too large")
    assert {path.name for path in tmp_path.iterdir()} == {"recipe.toml", "home"}
    assert cli(*arguments, cwd=tmp_path).returncode == 0


def test_a_full_disk_leaves_no_result(tmp_path, home):
    write_fits(tmp_path / "map.fits")
    assert_refused(cli("pofd", "map.fits", "--out", "counts", cwd=tmp_path, preexec_fn=fill_disk), "too large")
    assert {path.name for path in tmp_path.iterdir()} <= {"map.fits", "home"}


def test_a_full_disk_leaves_no_map(tmp_path):
    write_fits(tmp_path / "map.fits", np.random.default_rng(0).normal(0, 2e-5, (500, 500)).astype("f4"))
    script = [sys.executable, "-c", "import radiocnn as r; r.write_map(r.read_map('map.fits'), 'copy.fits.gz')"]
    assert subprocess.run(script, cwd=tmp_path, preexec_fn=fill_disk, check=False).returncode == 1
    assert [path.name for path in tmp_path.iterdir()] == ["map.fits"]
    subprocess.run(script, cwd=tmp_path, check=True)
    assert gzip.decompress((tmp_path / "copy.fits.gz").read_bytes()).startswith(b"SIMPLE")


def test_a_disk_that_fills_under_the_weights_leaves_no_model(tmp_path):
    script = """
import dataclasses, os, resource, pytest, radiocnn
from radiocnn.model.folder import save_model
from radiocnn.network.paper import PaperNetwork
network = PaperNetwork(filters=(32,) * 5, kernel_size=3)  # small arrays, which HDF5 buffers
model = dataclasses.replace(radiocnn.load_model("emu-paper"), network=network, calibration=None)
save_model(model, "whole")
rooms = range(os.path.getsize("whole/network.weights.h5") - 1, os.path.getsize("whole/arrays.npz"), -2_000)
assert len(rooms) > 10
for room in rooms:
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    with pytest.raises(OSError, match="too large"):
        save_model(model, "model")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert [path.name for path in tmp_path.iterdir()] == ["whole"]


def test_a_registry_whose_creation_is_cut_short_is_made_again(tmp_path, home):
    arguments = ["models", "import", "emu", "--name", "mine"]
    assert_refused(cli(*arguments, cwd=tmp_path, preexec_fn=fill_disk), "disk")
    assert cli(*arguments, cwd=tmp_path).returncode == 0
    assert radiocnn.load_model("mine").label == "mine/1"


def test_a_damaged_registry_is_refused_and_left_as_it_is(home):
    store = home / "mlflow.db"
    home.mkdir()
    store.write_text("notes" * 100)
    with pytest.raises(Refusal, match=r"mlflow\.db.*not a database"):
        radiocnn.import_model("emu", "mine")
    assert store.read_text() == "notes" * 100


def test_a_resumed_job_goes_on_in_its_run_unless_that_holds_a_registered_model(home, tmp_path):
    ids = []
    for name in ("first.toml", "renamed.toml", "third.toml"):
        with recording("job", memo=tmp_path / "memo") as run:
            run.log_parameters({"data": name})
            if name == "renamed.toml":
                register(run, SHIPPED / "emu", "kept", {})
        ids.append(run.id)
    assert ids[0] == ids[1] != ids[2]


def test_rival_and_killed_runs_leave_only_models_that_load(home):
    script = "import radiocnn\nwhile True: print(radiocnn.import_model('emu-paper', 'shared').label, flush=True)"
    rivals = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    labels = [rival.stdout.readline().strip() for rival in rivals for _ in range(2)]
    for rival, delay in zip(rivals, np.random.default_rng(0).uniform(0, 0.3, 2), strict=True):
        time.sleep(delay)
        rival.kill()
        rival.communicate()
    registered = list(radiocnn.models("shared")["model"])
    assert len(set(labels)) == 4 and set(labels) <= set(registered)
    assert all(radiocnn.load_model(label).calibration is not None for label in registered)
    assert subprocess.run(command("models", "promote", labels[-1]), check=False).returncode == 0


def test_sigterm_closes_staging_folders_workers_and_runs(tmp_path, home):
    script = """
import os, signal, time, radiocnn
from radiocnn.registry.runs import recording
from radiocnn.runtime.output import whole
from radiocnn.runtime.parallel import parallel_map
from radiocnn.runtime.termination import unwind_on_termination
unwind_on_termination()
with radiocnn.cluster(workers=2), recording("job"), whole("out") as draft:
    draft.write_text("half")
    for _ in parallel_map(time.sleep, [0.1] * 1000):
        try:
            os.kill(os.getpid(), signal.SIGTERM)
        finally:
            os.kill(os.getpid(), signal.SIGTERM)
"""
    (tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    # The pipes close only when every worker has gone.
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    assert result.returncode == 143 and b"Traceback" not in result.stderr, result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"home", "tmp"} and not any((tmp_path / "tmp").iterdir())
    with connected() as client:
        assert [run.info.status for run in client.search_runs([experiment_id(client)])] == ["KILLED"]


def test_sigterm_ends_a_job_even_where_no_exception_can_leave():
    script = """
import signal
from radiocnn.runtime.termination import unwind_on_termination
unwind_on_termination()
class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
Finalised()
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGTERM
