import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from astropy.table import Table
from helpers import assert_refused, cli, held

from radiocnn import Counts
from radiocnn.simulation.nuisances import TABLE

DOCS = Path(__file__).parent.parent / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_tutorial_runs(tmp_path, home):
    script = "\n".join(blocks("tutorial.md", "sh")).replace("--quick", "--quick --training-maps 300 --workers 1")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "all" / "comparison.pdf").exists()
    slices, truth = Table.read(tmp_path / "slices/slices.ecsv"), Table.read(tmp_path / "deep/train-0/catalogue.fits")
    labels = Table.read(tmp_path / "slices/sources.fits")["slice"]
    means = np.bincount(labels, truth["flux"]) / np.bincount(labels)
    assert (np.abs(slices["mean_flux"] - means) < 3 * slices["mean_flux_std"]).all()
    assert not any((home / "work").glob("*/"))

    (tmp_path / "elsewhere").mkdir()
    files = [tmp_path / "restored.fits", "--residual", tmp_path / "residual.fits"]
    assert (
        cli("infer", *files, "--model", "practice@champion", "--out", "b", cwd=tmp_path / "elsewhere").returncode == 0
    )
    measured, inferred = (Counts.read(tmp_path / name) for name in ("network", "elsewhere/b"))
    np.testing.assert_array_equal(measured.draws, inferred.draws)
    assert held(measured, Table.read(tmp_path / "truth.ecsv")["n_expected"].value).sum() >= 8
    assert_refused(cli("measure", *files, "--out", tmp_path / "network"), "--overwrite")


def test_the_manual_lists_every_nuisance():
    page = (DOCS / "formats.md").read_text("utf-8")
    assert [name for name, row in TABLE.items() if f"| `{name}` | {row.meaning} |" not in page] == []


def test_the_bayes_example_runs():
    names = {}
    exec(blocks("api.md", "python")[-1], names)
    assert names["draws"].shape == (4000, 10)
