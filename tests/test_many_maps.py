from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from astropy.table import Table
from helpers import held, part

import radiocnn
from radiocnn.simulation.skies import Family


def survey(pixels):
    recipe = radiocnn.load_model("emu").recipe.resized(pixels=pixels)
    return replace(recipe, simulator=replace(recipe.simulator, sky=Family(recipe.simulator.sky.centre.times(1.5))))


@pytest.fixture(scope="module")
def mock():
    return radiocnn.mock_field(survey(1024), 50)


def test_many_maps_carry_on_past_a_bad_one(mock, tmp_path):
    for i in range(2):
        radiocnn.write_map(part(mock.restored, slice(512 * i, 512 * i + 512), slice(None)), tmp_path / f"{i}.fits")
    (tmp_path / "fields.csv").write_text("map,residual\n0.fits,\nlost.fits,\n1.fits,\n")
    both = radiocnn.infer(field_list=tmp_path / "fields.csv", model="emu", out=tmp_path / "out")
    fields = Table.read(tmp_path / "out" / "fields.ecsv")
    assert [status == "ok" for status in fields["status"]] == [True, False, True]
    assert "lost.fits does not exist" in fields["status"][1]
    whole = radiocnn.infer(mock.restored, "emu")
    assert (np.abs(np.log(both.n / whole.n)) < 0.7 * whole.ln_sigma).all()
    assert both.table["n_std"][-1] < fields["n_std"][0, -1]


def test_many_maps_resume_and_read_only_changed_fields_again(mock, tmp_path, monkeypatch):
    paths, totals = [tmp_path / f"{i}.fits" for i in range(3)], []
    low, high = slice(300), slice(700, 1000)  # far apart, since a field is also read again when a neighbour changes
    for path, corner in zip(paths, [(low, low), (low, high), (high, low)], strict=True):
        radiocnn.write_map(part(mock.restored, *corner), path)
    with monkeypatch.context() as patch, pytest.raises(OSError):  # the disk fills at the very last step
        patch.setattr(radiocnn.Counts, "write", Mock(side_effect=OSError))
        radiocnn.infer(paths, "emu", out=tmp_path / "out")
    paths[2].unlink()
    radiocnn.write_map(part(mock.restored, high, slice(600, 1000)), paths[2])
    with radiocnn.progress(lambda step, done, total: (step, done) == ("Counting fields", 0) and totals.append(total)):
        resumed, unbroken = (radiocnn.infer(paths, "emu") for _ in range(2))
    assert totals == [1, 3]
    np.testing.assert_array_equal(resumed.draws, unbroken.draws)


def test_fields_with_their_own_noise_and_nuisances_combine():
    fields = [radiocnn.mock_field(survey(640), k) for k in range(6)]
    union = radiocnn.infer([field.restored for field in fields], "emu")
    assert not union.meta["refused"] and held(union, fields[0].expected).sum() >= 9
    assert not held(union, fields[0].expected / 1.5)[-1]  # which is where the prior is centred
