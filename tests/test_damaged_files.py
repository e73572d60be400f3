"""Seeded fuzzing of regions, lists of fields and our own formats. Maps, tables and recipes have theirs."""

import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from helpers import tiny, write_fits
from hypothesis import given
from hypothesis import strategies as st

import radiocnn
from radiocnn import Refusal
from radiocnn.preparation.field import MapOptions, open_field
from radiocnn.workflows.keeping import SHIPPED

REGIONS = 'fk5\ncircle(150.0,-0.2,40")\nbox(10:00:01,-0:12:00,30",20",10)\npolygon(150,0,150.1,0,150,-1)\n'
FIELDS = "map,residual\na.fits,b.fits\nc.fits,\n"


@contextmanager
def at_worst_refused():
    try:
        yield
    except Refusal as refusal:
        assert "\n" not in str(refusal)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damaged")
    write_fits(folder / "map.fits")
    maps = {"pixels": 128, "train": 1, "validation": 0, "calibration": 0, "test": 0}
    radiocnn.simulate(tiny(maps=maps), out=folder / "good.h5")
    return folder


@given(st.integers(0, len(REGIONS)), st.text('0159.,;:-e "#\n()', max_size=3))
def test_regions(folder, place, junk):
    (folder / "mask.reg").write_text(REGIONS[:place] + junk + REGIONS[place + 1 :])
    with at_worst_refused():
        assert open_field(folder / "map.fits", MapOptions(mask=folder / "mask.reg")).image.read().shape == (160, 200)


@given(st.integers(0, len(FIELDS)), st.text('a1.,;\t"#\n \0', max_size=3))
def test_lists_of_fields(folder, place, junk):
    (folder / "fields.csv").write_text(FIELDS[:place] + junk + FIELDS[place + 1 :])
    with pytest.raises(Refusal):  # at best, its maps do not exist
        radiocnn.infer(field_list=folder / "fields.csv", model="emu")


@given(st.floats(0, 0.999), st.integers(1, 255))
def test_data_sets(folder, place, flip):
    content = bytearray((folder / "good.h5").read_bytes())
    content[int(place * len(content))] ^= flip
    (folder / "bad.h5").write_bytes(content)
    with at_worst_refused():
        assert radiocnn.DataSet.open(folder / "bad.h5").get("train", 0).restored.shape == (128, 128)


def test_a_model_may_be_laid_out_anew_but_not_changed(tmp_path):
    folder = shutil.copytree(SHIPPED / "emu", tmp_path / "model")
    record = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(record, indent=4, sort_keys=True), newline="\r\n")
    assert radiocnn.load_model(folder).survey.noise_ujy == 30
    rng = np.random.default_rng(0)
    for file in [folder / "arrays.npz", folder / "network.weights.h5"] * 10:
        good = file.read_bytes()
        place = rng.integers(len(good))
        file.write_bytes(good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :])
        with pytest.raises(Refusal, match="damaged or edited"):
            radiocnn.load_model(folder)
        file.write_bytes(good)
    record["model"]["network"]["summaries"]["blocks"][-1]["network"]["width"] = 10**6
    (folder / "model.json").write_text(json.dumps(record))
    with pytest.raises(Refusal, match="damaged or edited"):
        radiocnn.load_model(folder)
