"""Each experiment's small setting. They share a folder, as they share models."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from radiocnn import Coverage

EXPERIMENTS = Path(__file__).parent.parent / "experiments"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


@pytest.fixture
def run(out, home, monkeypatch, capsys):
    """Runs a script, and gives the rows of its tables by their first cell."""

    def run(line):
        script, *words = line.split()
        monkeypatch.setattr(sys, "argv", [script, *words, "--small", "--out", str(out)])
        runpy.run_path(str(EXPERIMENTS / script), run_name="__main__")
        rows = [text[2:-2].split(" | ") for text in capsys.readouterr().out.splitlines() if text.startswith("|")]
        return {first: rest for first, *rest in rows}

    return run


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ("networks.py free", "pofd-known-noise"),
        ("cnn_paper.py claims --methods tuned,pooled", "slope of ln(estimate) on ln(truth)"),
        ("shipped_models.py --methods emu", "diffuse emission"),
        ("histogram_coverage.py", "stack, half uncatalogued"),
        ("mosaics.py --methods pofd", "pofd, alone"),
        ("dense.py gain --methods mightee", "ratio"),
        ("pretraining.py", "5"),
        ("stacking_paper.py", "H, our default"),
        ("combining.py --methods network", "network, combined"),
        ("slices.py skies catalogues speed", "one slice"),
        ("benchmark.py one-map likelihood commands", "inspect"),
    ],
)
def test_a_script_prints_its_figures(run, line, row):
    assert np.isfinite(float(run(line)[row][-1]))


def test_sources_injected_into_a_real_map_are_recovered(run, samples):
    *_, refused, real, simulated, _ = run("injections.py --methods pofd")["askap_SB9602_stokesI"]
    shares = np.array([real, simulated], float)  # each of only two injections
    assert refused == "0" and shares.min() > 0 and 0.2 < shares.mean() < 2


def test_the_real_surveys_are_counted(run, samples):
    rows = run("real_surveys.py nvss bright speed --methods pofd")
    assert 0.5 < float(rows["pofd, all"][-1].split()[0]) < 2 and float(rows["seconds"][-1]) > 0


@pytest.mark.skipif(not shutil.which("wsclean"), reason="WSClean is not installed")
def test_both_methods_hold_the_truth_of_a_field_that_wsclean_imaged(run, out):
    pytest.importorskip("casacore")
    run("wsclean.py fields bright faults --methods network,pofd")
    folder = out / "small" / "wsclean" / "tapered-11000"
    truth = np.array([json.loads((folder / "truth.json").read_text())["expected"]])
    for method in ("network", "pofd"):
        draws = np.array([json.loads((folder / f"{method}.json").read_text())["draws"]])
        assert Coverage(draws, truth).in_hdi(0.95).sum() >= 8 and Coverage(draws, truth).ln_sigma[0, -1] < 0.25
        assert not Coverage(draws, 2 * truth).in_hdi(0.95)[0, -1]


def test_the_results_page_gets_an_experiments_table_from_its_finished_cases(run, out, tmp_path):
    draws = np.random.default_rng(0).lognormal(0, 0.1, (200, 10))
    case = {name: {"draws": (draws**power).tolist()} for name, power in (("one fit", 1), ("combined", 1.5))}
    case |= {"one field": case["combined"], "--independent": case["combined"], "truth": [1.0] * 10}
    (out / "small" / "combining").mkdir(parents=True, exist_ok=True)
    (out / "small" / "combining" / "pofd-100.json").write_text(json.dumps(case))
    page, block = tmp_path / "results.md", "<!-- run: combining.py --methods pofd | rows: combined|fit -->"
    page.write_text(f"Before.\n\n{block}\nstale\n<!-- end -->\n\nAfter.\n")
    run(f"write_results.py --page {page}")
    before, marker, header, _, fit, combined, end, after = filter(None, page.read_text().splitlines())
    assert (before, marker, end, after) == ("Before.", block, "<!-- end -->", "After.")
    assert "68%" in header and fit.endswith("| 1 |") and combined.endswith("| 1.5 |")
    page.write_text(block)
    with pytest.raises(SystemExit, match="lacks its"):
        run(f"write_results.py --page {page}")
