import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
from helpers import TINY_TOML, tiny
from hypothesis import given
from hypothesis import strategies as st

import radiocnn
from radiocnn import Refusal
from radiocnn.data.recipe import preset_names
from radiocnn.sky.counttable import read_count_table

SMALL = tiny(maps={"train": 3, "validation": 1, "calibration": 0, "test": 1})


def arrays(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(
            lambda name, item: (
                found.update({name: np.asarray(item[()]).tobytes()}) if isinstance(item, h5py.Dataset) else None
            )
        )
    return found


def test_a_seed_fixes_every_byte(tmp_path):
    for name, seed in (("a", 5), ("b", 5), ("c", 6)):
        radiocnn.simulate(SMALL, out=tmp_path / f"{name}.h5", seed=seed)
    a, b, c = (arrays(tmp_path / f"{name}.h5") for name in "abc")
    assert a == b
    assert a["train/0/tiles"] != c["train/0/tiles"]
    assert len({a[f"{name}/tiles"] for name in ("train/0", "train/1", "validation/0", "test/0")}) == 4


def test_a_data_set_holds_its_maps_and_its_recipe(tmp_path):
    data = radiocnn.simulate(SMALL, out=tmp_path / "a.h5")
    stored, again = data.get("test", 0), data.recipe.get("test", 0)
    np.testing.assert_allclose(stored.restored, again.restored, rtol=1e-3, atol=1e-3)
    np.testing.assert_array_equal(stored.labels, again.labels)
    with h5py.File(data.path, "r+") as file:
        assert file["train/0/tiles"].shape == (4, 128, 128, 2)
        assert file["train/0/tiles"].compression == "gzip"
        assert (file.attrs["format_version"], file.attrs["seed"]) == (2, 1)
        file.attrs["format_version"] = 99
    with pytest.raises(Refusal, match="newer radiocnn"):
        radiocnn.DataSet.open(data.path)


def test_fits_maps_and_a_subpopulation(tmp_path):
    recipe = tiny(
        sky={"population": 0.25, "limits_ujy": [0.1, 3000]},
        maps={"train": 1, "validation": 0, "calibration": 0, "test": 0},
    )
    radiocnn.simulate(recipe, fits=tmp_path / "maps")
    folder, mock = tmp_path / "maps" / "train-0", radiocnn.mock_field(recipe, 0, "train")
    np.testing.assert_allclose(radiocnn.read_map(folder / "restored.fits").read(), mock.restored.read(), rtol=1e-5)
    assert len(radiocnn.read_catalogue(folder / "catalogue.fits").ra_deg) == len(mock.catalogue_flux_ujy)
    in_bins = (mock.catalogue_flux_ujy >= 1) & (mock.catalogue_flux_ujy < 100)
    assert in_bins.sum() / (mock.realised.sum() * (256 * 4 / 3600) ** 2) == pytest.approx(0.25, abs=0.03)
    assert (mock.catalogue_flux_ujy < 1).any()


@pytest.mark.parametrize("name", preset_names())
def test_presets_load(name):
    assert radiocnn.load_recipe(name).resized(pixels=128).get("train", 0).labels.sum() > 0


@pytest.mark.parametrize(
    "text",
    [
        "s_lo_uJy,s_hi_uJy,n\n1,10,2302.585\n10,100,230.2585\n",
        "flux (mJy);dnds\n0,001;1,03812e13\n0,1;1,03812e9\n",
        "# mine\n# flux s25_dnds\n# Jy -\n1e-6 0.0103812\n1e-4 0.103812\n",
    ],
)
def test_forms_of_a_count_table_agree(tmp_path, text):
    (tmp_path / "counts.txt").write_text(text)
    assert np.exp(read_count_table(tmp_path / "counts.txt").at(np.array(10.0))) == pytest.approx(316.23, rel=1e-3)


def test_skies_from_a_table_and_from_a_list(tmp_path):
    (tmp_path / "counts.csv").write_text("s_lo_uJy,s_hi_uJy,n\n1,10,23026\n10,100,2302.6\n")
    (tmp_path / "sources.csv").write_text("ra,dec,flux_mJy\n10.0,0.0,5\n10.02,0.02,3\n9.98,-0.02,0.05\n")
    for key, name in (("table", "counts.csv"), ("sources", "sources.csv")):
        (tmp_path / f"{key}.toml").write_text(
            TINY_TOML.format(train=1) + f'[sky]\ncounts = "fixed"\n{key} = "{name}"\n[nuisances]\npreset = "none"\n'
        )
    assert radiocnn.mock_field(tmp_path / "table.toml").realised.sum() == pytest.approx(31623 * 0.99, rel=0.06)
    image = radiocnn.mock_field(tmp_path / "sources.toml").restored.read()
    assert image[128, 128] == pytest.approx(5000, abs=100)
    assert image[128 + 18, 128 - 18] == pytest.approx(3000, abs=100)  # north-east is up and left


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"survey": {"noise_ujyy": 3}}, "unknown key survey.noise_ujyy; did you mean noise_ujy"),
        ({"maps": {"pixels": "big"}}, "maps.pixels is wrong"),
        ({"maps": {"pixels": 1_000_000}}, "GB of memory"),
        ({"survey": {"beam_arcsec": 5}}, "smaller pixels"),
        ({"survey": {"beam_arcsec": 5000}}, "larger pixels"),
        ({"survey": {"clean": {"threshold_ujy": 1}}}, "CLEAN the noise"),
    ],
)
def test_bad_recipes_are_refused(change, message):
    with pytest.raises(Refusal, match=message):
        radiocnn.load_recipe(tiny(**change))


def test_a_data_set_too_large_for_the_disk_is_refused(tmp_path):
    with pytest.raises(Refusal, match="GB of disk"):
        radiocnn.simulate(tiny(maps={"pixels": 5120, "train": 1_000_000}), out=tmp_path / "a.h5")


@given(
    st.sampled_from([(section, key) for section in ("survey", "sky", "nuisances", "maps") for key in tiny()[section]]),
    st.one_of(st.floats(), st.integers(), st.text(max_size=5), st.lists(st.floats(), max_size=3), st.booleans()),
)
def test_fuzzed_recipes_load_or_are_refused(place, value):
    try:
        assert radiocnn.load_recipe(tiny(**{place[0]: {place[1]: value}})).simulator.area_deg2 > 0
    except Refusal as refusal:
        assert "\n" not in str(refusal)


def test_maps_are_stored_safely_while_another_thread_frees_hdf5_objects(tmp_path, home):
    """A worker's profiler does that when it lets go of a frame. Unguarded, it fails or crashes the process."""
    script = """
import json, sys, threading, h5py, radiocnn
from radiocnn.data.recipe import Recipe
recipe = radiocnn.load_recipe(json.loads(sys.argv[1]))
made = recipe.get("train", 0)
Recipe.get = lambda *_: made
def free_objects():
    while not done.is_set():
        h5py.h5p.create(h5py.h5p.DATASET_XFER)
        h5py.h5s.create_simple((3,))
done, other = threading.Event(), threading.Thread(target=free_objects)
sys.setswitchinterval(1e-5)
other.start()
try:
    radiocnn.simulate(recipe, out="tiles.h5")
finally:
    done.set()
"""
    recipe = tiny(maps={"pixels": 1024, "train": 20, "validation": 0, "calibration": 0, "test": 0})
    subprocess.run([sys.executable, "-c", script, json.dumps(recipe)], cwd=tmp_path, check=True)
    stored = radiocnn.DataSet.open(tmp_path / "tiles.h5")
    np.testing.assert_array_equal(stored.get("train", 19).restored, stored.get("train", 0).restored)
