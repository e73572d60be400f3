"""The registry: moved homes, namesakes, the champion, and addresses that hold passwords."""

import importlib.util
import shutil
import socket
import traceback
from pathlib import Path

import pytest

import radiocnn
from radiocnn import Refusal
from radiocnn.registry import versions
from radiocnn.registry.connection import connected
from radiocnn.registry.runs import recording

GOLDEN = Path(__file__).parent / "golden" / "format-1"


@pytest.fixture
def released(home):
    """A registry that was made in another place, with kept/1 and kept/2."""
    shutil.unpack_archive(GOLDEN / "registry.zip", home)
    return home


def test_a_released_registry_works_in_any_home(released):
    assert radiocnn.load_model("kept@second").label == "kept/2"
    radiocnn.import_model("kept/1", "kept")
    assert len(list((released / "artifacts").rglob("model.json"))) == 3


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_home_can_be_moved_or_copied(released, tmp_path, monkeypatch, carry):
    radiocnn.import_model(GOLDEN / "paper", "mine")
    new = carry(released, tmp_path / "new 100% home")
    monkeypatch.setenv("RADIOCNN_HOME", str(new))
    assert radiocnn.import_model("mine", "mine").label == "mine/2"
    assert len(list(Path(new).rglob("model.json"))) == 4
    assert len(list(released.rglob("model.json"))) == (3 if released.exists() else 0)


def test_a_folder_does_not_pass_for_its_namesake(released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("kept", "emu"):
        shutil.copytree(GOLDEN / "pooled", name)
        with pytest.raises(Refusal, match=rf"write \./{name} for the folder"):
            radiocnn.load_model(name)
    networks = [radiocnn.load_model(name).network.name for name in ("./kept", Path("kept"), "models:/kept/2")]
    assert networks == ["pooled", "pooled", "paper"]
    shutil.rmtree("kept")
    radiocnn.export_model("kept", "kept")
    assert radiocnn.load_model("kept").network.name == "paper"


def add(**options):
    with recording("job") as run:
        versions.register(run, GOLDEN / "paper", "mine", {}, **options)
    return versions.find("mine@champion").version


def test_the_first_full_model_takes_champion_from_a_quick_one(released):
    assert [add(provisional=True), add(provisional=True), add(), add(), add(provisional=True)] == [1, 1, 3, 3, 3]
    with connected() as client:  # as MLflow's own pages would
        client.set_registered_model_alias("mine", "champion", "1")
    assert add() == 1


def test_a_quick_model_that_was_promoted_stays(released):
    add(provisional=True)
    radiocnn.promote_model("mine/1")
    assert add() == 1


def test_a_copy_of_a_quick_model_is_no_full_one(released):
    add(provisional=True)
    radiocnn.import_model("mine", "mine")
    assert add() == 3


@pytest.mark.parametrize(("quick", "champion"), [(True, 2), (False, 1)])
def test_a_version_without_the_tag_is_judged_by_its_run(released, quick, champion):
    with recording("measure mine") as run, connected() as client:
        run.log_parameters({"quick": quick})
        client.create_registered_model("mine")
        client.create_model_version("mine", client.get_run(run.id).info.artifact_uri, run.id)
        client.set_registered_model_alias("mine", "champion", "1")
    assert add() == champion


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize(
    ("uri", "words"),
    [
        ("http://{0}@{1}", "store at http://127.0.0.1"),
        ("http://{0}/sesame@{1}", "percent-encode"),
        ("http://{0}#sesame@{1}", "percent-encode"),
        ("http://{0}?sesame@{1}", "percent-encode"),
        ("{0}@{1}", "no scheme"),
        ("unknown://{0}/sesame@{1}", "store at unknown://127.0.0.1"),
        ("unknown://{1}/runs?password=hunter@sesame", "store failed"),
        ("postgresql+pg8000://{0}/sesame@{1}/runs", "Python package pg8000"),
    ],
)
def test_a_bad_address_is_refused_without_its_password(home, monkeypatch, closed_port, uri, words):
    if "pg8000" in uri and importlib.util.find_spec("pg8000"):
        pytest.skip("the driver is installed")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format("localhost:hunter", closed_port))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(Refusal, match=words) as refusal:
        radiocnn.models()
    shown = "".join(traceback.format_exception(refusal.value))
    assert "hunter" not in shown and "sesame" not in shown
