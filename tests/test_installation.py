"""An installation in which nothing can be written, as in a container."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bayes
import radiocnn


@pytest.fixture
def run_read_only(tmp_path):
    """A file stands where each cache folder would go, which stops root too."""
    for package in (bayes, radiocnn):
        source = Path(package.__file__).parent
        shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__", "models"))
    for module in list(tmp_path.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "tmp").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp"), "PYTHONPATH": str(tmp_path)}
    return lambda script: subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize(
    "script",
    [
        "import numba, sys, bayes.total; assert 'radiocnn' not in sys.modules",
        "import numpy, radiocnn.simulation.clean, bayes.hdi; bayes.hdi.hdi(numpy.arange(99.0), 0.68)",
    ],
)
def test_caches_go_to_a_private_temporary_folder(run_read_only, tmp_path, script):
    run_read_only(script)
    (cache,) = (tmp_path / "tmp").glob("radiocnn-cache-*")
    assert (cache / "numba").is_dir() and not cache.stat().st_mode & 0o077


def test_a_cache_folder_that_others_can_write_is_not_used(run_read_only, tmp_path):
    shared = tmp_path / "tmp" / f"radiocnn-cache-{os.getuid()}"
    shared.mkdir()
    shared.chmod(0o777)
    run_read_only("import bayes.total")
    assert list((tmp_path / "tmp").rglob("*")) == [shared]
