import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_tutorial_runs(tmp_path, home):
    script = "\n".join(blocks("tutorial.md", "sh")).replace("--quick", "--quick --training-maps 150 --workers 1")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "all" / "comparison.pdf").exists()


def test_the_bayes_example_runs():
    names = {}
    exec(blocks("api.md", "python")[-1], names)
    assert names["draws"].shape == (4000, 10)
