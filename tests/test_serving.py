"""Registered versions as MLflow models."""

import json
import os
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import TINY

import radiocnn


@pytest.fixture
def served(tiny_model, home, tmp_path, monkeypatch):
    """The files of two fields, with the model registered as ``served`` and MLflow pointed at that store."""
    radiocnn.import_model(tiny_model, "served")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    rows = []
    for k in range(2):
        (folder := tmp_path / str(k)).mkdir()
        radiocnn.mock_field(TINY, k).write(folder)
        rows.append({"map": str(folder / "restored.fits"), "residual": str(folder / "residual.fits")})
    return rows


def test_mlflow_loads_a_version_that_holds_no_code(served, tiny_model, home):
    import mlflow.pyfunc

    model = mlflow.pyfunc.load_model("models:/served@champion")
    direct = radiocnn.infer(served[0]["map"], tiny_model, residual=served[0]["residual"], seed=3)
    np.testing.assert_array_equal(model.predict(served[0], {"seed": 3})["n"], direct.n)
    both = model.predict(pd.DataFrame([served[0], {"map": served[1]["map"]}]))
    assert both["area_deg2"][0] > 1.9 * direct.meta["area_deg2"] and not both["refused"][0]
    with pytest.raises(radiocnn.Refusal, match="may have only"):
        model.predict(served[0] | {"out": "somewhere"})
    assert {file.suffix for file in home.rglob("model/**/*") if file.is_file()} == {"", ".json", ".npz", ".h5"}


def test_mlflow_serves_it_on_loopback(served, tiny_model):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = f"-m mlflow models serve -m models:/served/1 --env-manager local --host 127.0.0.1 --port {port}".split()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    server = psutil.Popen([sys.executable, *words], env=os.environ | {"PATH": path}, stdout=subprocess.DEVNULL)
    try:
        connection, deadline = HTTPConnection("127.0.0.1", port, timeout=300), time.monotonic() + 300
        while connection.sock is None:
            assert server.poll() is None and time.monotonic() < deadline
            try:
                connection.connect()
            except ConnectionRefusedError:
                time.sleep(0.2)
        body = json.dumps({"dataframe_records": served[:1]})
        connection.request("POST", "/invocations", body, {"Content-Type": "application/json"})
        rows = json.load(connection.getresponse())["predictions"]
    finally:
        for process in (*server.children(recursive=True), server) if server.poll() is None else ():
            process.kill()
        server.wait()
    direct = radiocnn.infer(served[0]["map"], tiny_model, residual=served[0]["residual"])
    np.testing.assert_allclose([row["n"] for row in rows], direct.n, rtol=1e-4)  # its threads add in another order
