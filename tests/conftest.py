import os
from pathlib import Path

import pytest
from helpers import TINY, TINY_SETTINGS
from hypothesis import settings

import radiocnn

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
# Parallel test processes start after this and inherit it. Their libraries' threads would only fight for the cores.
os.environ.update(dict.fromkeys(["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"], "1"))


@pytest.fixture(scope="session", autouse=True)
def own_home(tmp_path_factory):
    """Keeps the tests out of the user's registry."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RADIOCNN_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        yield


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty registry and work folder."""
    monkeypatch.setenv("RADIOCNN_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def samples():
    folder = os.environ.get("RADIOCNN_SAMPLE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("RADIOCNN_SAMPLE_DATA names no folder")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_model(own_home):
    return radiocnn.train(TINY, name="tiny", settings=TINY_SETTINGS)
