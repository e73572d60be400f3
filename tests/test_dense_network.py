from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from helpers import part, tiny
from scipy import ndimage, signal
from test_golden import GOLDEN

import radiocnn
from radiocnn.model.prediction import observe
from radiocnn.preparation import prepare
from radiocnn.preparation.field import Field
from radiocnn.simulation.sizes import Sizes


@pytest.fixture(scope="module")
def made():
    return radiocnn.load_recipe(tiny(sky={"counts": "fixed"}, maps={"pixels": 384})).simulator.simulate("test", 0)


@pytest.fixture(scope="module")
def image(made):
    return radiocnn.RadioMap.from_array(made.images.restored, 4, radiocnn.Beam(15, 15), 940e6)


def source_map(model, image, out):
    radiocnn.infer(image, model, source_map=True, out=out)
    return fits.getdata(out / "source_map.fits") * 1e6


def test_the_source_map_follows_the_true_sources_on_the_maps_grid(tiny_model, made, image, tmp_path):
    found = source_map(tiny_model, image, tmp_path / "out")
    assert radiocnn.read_map(tmp_path / "out" / "source_map.fits", flux=False).shares_grid(image)
    truth = np.histogram2d(made.sources.y, made.sources.x, [np.arange(385) - 0.5] * 2, weights=made.sources.flux_ujy)[0]
    found, truth = (ndimage.gaussian_filter(one, 2)[40:-40, 40:-40] for one in (found, truth))
    known = np.isfinite(found)
    slope = np.polyfit(found[known], truth[known], 1)[0]
    assert known.mean() > 0.8 and slope == pytest.approx(1, abs=0.2)
    assert np.corrcoef(found[known], truth[known])[0, 1] > 0.9 > 0.2 > np.corrcoef(found[known], truth.T[known])[0, 1]
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert all(title in page for title in ("What the network sees", "Observed and predicted features", "Nuisances"))


def test_finer_pixels_blanks_and_many_windows_keep_the_flux_in_its_place(tiny_model, image, tmp_path, monkeypatch):
    coarse = source_map(tiny_model, image, tmp_path / "coarse")
    pixels = signal.resample(signal.resample(image.read(), 768), 768, axis=1)
    pixels[:256] = np.nan
    finer = radiocnn.RadioMap.from_array(pixels[:-1, :-3], 2, image.beam, 940e6)
    monkeypatch.setattr(prepare, "WINDOW_SIDE", 128)
    fine = source_map(tiny_model, finer, tmp_path / "fine")
    assert fine.shape == (767, 765) and np.isnan(fine[:256]).all()
    ours, theirs = 4 * fine[340:700:2, 60:700:2], coarse[170:350, 30:350]
    assert np.nanstd(ours - theirs) < 0.15 * np.nanstd(theirs)


def test_each_of_several_fields_gets_its_own(tiny_model, image, tmp_path):
    halves = [
        replace(part(image, slice(None), columns), name=f"{columns.start}")
        for columns in (slice(0, 190), slice(194, 384))
    ]
    radiocnn.infer(halves, tiny_model, source_map=True, out=tmp_path / "out")
    assert [fits.getdata(tmp_path / "out" / f"source_map_{i}.fits").shape for i in (1, 2)] == [(384, 190)] * 2


def test_a_model_without_the_dense_network_is_refused(image, tmp_path):
    with pytest.raises(radiocnn.Refusal, match="no dense network"):
        radiocnn.infer(image, GOLDEN / "pooled", source_map=True, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_learned_features_that_misfit_are_left_out_and_the_answer_stands(tiny_model, image):
    tiles, summaries = observe(tiny_model, Field(image)).tiles, tiny_model.network.summaries
    sums = tiles.sums.copy()
    sums[:, summaries.sums_of(summaries.learned)][:, :14] *= 1.05
    plain, spoiled = (
        tiny_model.checked_estimate("map", one, False, 200, np.random.default_rng(0), False)
        for one in (tiles, replace(tiles, sums=sums))
    )
    assert plain.fit.used_learned and not spoiled.fit.used_learned
    assert (
        np.abs(np.log(spoiled.draws).mean(0) - np.log(plain.draws).mean(0)) < 1.5 * np.log(spoiled.draws).std(0)
    ).all()
    resolved = replace(tiny_model.zoning.nuisances, size_scale=0.6, sizes=Sizes(median_arcsec=15))
    assert tiny_model.zoning.familiar and not replace(tiny_model.zoning, nuisances=resolved).familiar
