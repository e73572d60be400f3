"""Results say what shaped them, and what is shared does not say where its files lay."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from helpers import tiny, write_fits

import radiocnn
from bayes.models import PowerLaw
from radiocnn.histogram.settings import FitSettings
from radiocnn.sky.counttable import PRESETS
from radiocnn.workflows.delivery import Delivery

GOLDEN = Path(__file__).parent / "golden" / "format-1"


@pytest.fixture
def private(tmp_path):
    (tmp_path / "secret project").mkdir()
    return tmp_path / "secret project"


@pytest.fixture
def counts():
    return radiocnn.Counts.read(GOLDEN / "result")


def sha256(path):
    return f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


def assert_nothing_private(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files and not [path.name for path in files if b"secret project" in path.read_bytes()]


def test_a_result_records_its_options_and_files(counts, private, tmp_path):
    image, weights = write_fits(private / "map.fits"), write_fits(private / "weights.fits", BUNIT="")
    (private / "mask.reg").write_text("circle(1,1,1)")
    (private / "prior.csv").write_text("flux_uJy,n")
    options = {"weight_map": weights, "mask": str(private / "mask.reg"), "frequency": 944 * u.MHz, "unit": "Jy/beam"}
    settings = FitSettings(PowerLaw.table_2(1), prior_table=private / "prior.csv", widen=np.float32(2))
    shaping = {"maps": [image], "settings": settings, "where": "a /b/c > 1", "flux_range": ("1uJy", "1mJy")}
    delivery = Delivery.of({"out": tmp_path / "out"} | options | shaping)
    delivery.deliver(counts.noting(inputs={"image": str(image), "rms_map": str(weights)}))
    meta = Table.read(tmp_path / "out" / "counts.ecsv").meta
    inputs = {"image": "map.fits", "weight_map": "weights.fits", "mask": "mask.reg", "prior_table": "prior.csv"}
    assert meta["inputs"] == inputs and meta["digests"] == {name: sha256(private / name) for name in inputs.values()}
    noted = meta["options"]
    assert (noted["frequency"], noted["unit"], noted["where"]) == ("944.0 MHz", "Jy/beam", "a /b/c > 1")
    assert (noted["settings"]["widen"], noted["settings"]["model"]["type"]) == (2, "PowerLaw")
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert all(text in page for text in ("1uJy, 1mJy", "settings.widen", sha256(private / "mask.reg")))
    assert_nothing_private(tmp_path / "out")


def test_many_fields_and_a_model_folder_go_by_name(private, tmp_path, home):
    stored = radiocnn.DataSet.open(GOLDEN / "tiles.h5")
    made, beam = stored.get("test", 0), stored.recipe.simulator.survey.beam
    maps, residuals = ([private / field / name for field in "abc"] for name in ("map.fits", "residual.fits"))
    for i in (0, 2):
        for path, pixels in ((maps[i], made.restored), (residuals[i], made.residual)):
            image = radiocnn.RadioMap.from_array(np.roll(pixels, i, 0), 4, beam, 940e6)
            image.wcs.wcs.crval[1] += i
            radiocnn.write_map(image, path)
    model = shutil.copytree(GOLDEN / "paper", private / "mine")
    meta = radiocnn.infer(maps, model, residual=residuals, out=tmp_path / "out").meta
    assert (meta["model"], meta["inputs"]["image"]) == ("mine", ["a/map.fits", "c/map.fits"])
    assert meta["refused"]["b/map.fits"].startswith("b/map.fits does not exist")
    assert meta["digests"]["c/map.fits"] == sha256(maps[2])
    assert list(Table.read(tmp_path / "out" / "fields.ecsv")["map"]) == ["a/map.fits", "b/map.fits", "c/map.fits"]
    assert_nothing_private(tmp_path / "out")


def test_lists_of_files_follow_the_maps_that_were_used(counts, private):
    maps, masks = ([str(private / f"{name}{i}.fits") for i in range(3)] for name in ("map", "mask"))
    delivery = Delivery.of({"mask": [None, *masks[1:]], "maps": maps, "listed": masks})
    meta = delivery.deliver(counts.noting(inputs={"image": maps[::2]})).meta
    assert meta["inputs"] == {"image": ["map0.fits", "map2.fits"], "mask": [None, "mask2.fits"]}
    assert meta["options"]["maps"] == ["map0.fits", "map1.fits", "map2.fits"]


def test_data_in_memory_are_told_apart(counts):
    beam = radiocnn.Beam(9, 9)
    maps = [radiocnn.RadioMap.from_array(np.full((9, 9), value), 3, beam, 1e9) for value in (1.0, 2.0)]
    delivery = Delivery.of({"beam": beam, "maps": maps, "catalogue": Table({"ra": [1.0], "dec": [2.0]})})
    meta = json.loads(json.dumps(delivery.deliver(counts).meta))
    assert meta["options"]["maps"] == ["array", "array (2)"] and meta["options"]["beam"]["bmaj_arcsec"] == 9
    assert len({meta["digests"][name] for name in ("array", "array (2)", "table")}) == 3


def test_a_huge_files_digest_is_sampled(tmp_path):
    from radiocnn.runtime.naming import file_digest

    found = []
    with (tmp_path / "huge").open("wb", buffering=0) as file:
        for place in (2**36, 2000, 2**36 - 9, 2**36 + 1):  # its header, its end and its size; the rest is a hole
            file.seek(place)
            file.write(b"x")
            found.append(file_digest(tmp_path / "huge"))
    assert len(set(found)) == 4 and found[0].startswith("sampled-sha256:")


def test_a_comparison_leaves_out_the_paths_of_older_results(counts, private, tmp_path):
    lost = str(private / "lost.fits")
    meta = {"inputs": {"image": [str(private / "map.fits")]}, "refused": {lost: f"{lost} does not exist; check it."}}
    table = radiocnn.compare({"old": counts.noting(model=str(private / "mine"), **meta)}, out=tmp_path / "out")
    assert table.meta["results"]["old"]["refused"] == {"lost.fits": "lost.fits does not exist; check it."}
    assert_nothing_private(tmp_path / "out")


def test_evidences_compare_by_the_data_and_not_by_its_name(counts, tmp_path):
    fit = counts.noting(likelihood="covariance", ln_evidence=1.0, ln_evidence_error=0.1, inputs={"image": "map.fits"})
    results = {
        "first": fit.noting(digests={"map.fits": "sha256:1"}),
        "namesake": fit.noting(digests={"map.fits": "sha256:2"}),
        "renamed": fit.noting(digests={"b.fits": "sha256:1"}, inputs={"image": "b.fits", "prior_table": "p.csv"}),
    }
    radiocnn.compare(results, out=tmp_path / "out")
    assert (tmp_path / "out" / "report.html").read_text("utf-8").count("no rival") == 1


def test_data_sets_and_models_give_their_files_by_name(private, tmp_path, home):
    table = Path(shutil.copy(PRESETS / "skads.csv", private / "counts.csv"))
    recipe = tiny(sky={"table": str(table)}, maps={"train": 1, "validation": 0, "calibration": 0, "test": 0})
    text = json.loads(radiocnn.simulate(recipe, out=tmp_path / "shared" / "tiles.h5").recipe.text)
    assert (text["sky"]["table"], text["digests"]) == ("counts.csv", {"counts.csv": sha256(table)})
    model = radiocnn.load_model(shutil.copytree(GOLDEN / "paper", private / "mine"))
    older = replace(model.recipe, text=radiocnn.load_recipe(recipe).text)
    model = replace(model, recipe=older, parent=str(private / "parent"))
    radiocnn.export_model(model, tmp_path / "shared" / "model")
    assert radiocnn.import_model(model, "kept").parent == "parent"
    assert_nothing_private(tmp_path / "shared")
    assert_nothing_private(home)


def test_a_calibration_report_gives_its_model_by_name(private, tmp_path, home):
    radiocnn.calibrate(shutil.copytree(GOLDEN / "paper", private / "mine"), report_only=True, out=tmp_path / "out")
    assert Table.read(tmp_path / "out" / "calibration.ecsv").meta["model"] == "mine"
    assert_nothing_private(tmp_path / "out")
    assert_nothing_private(home)
