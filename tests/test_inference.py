import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from helpers import held, part, tiny
from scipy import ndimage

import radiocnn
from radiocnn import RadioMap, Refusal
from radiocnn.calibration.discrepancy import Discrepancy
from radiocnn.emulation.zones import Zone
from radiocnn.model.evaluation import calibrated
from radiocnn.simulation.skies import Family


@pytest.fixture(scope="module")
def mock():
    return radiocnn.mock_field(tiny(maps={"test_pixels": 1024}), 50)


def test_counts_hold_the_truth_and_errors_shrink_with_area(tiny_model, mock, tmp_path):
    whole = radiocnn.infer(mock.restored, tiny_model, residual=mock.residual)
    corner = radiocnn.infer(part(mock.restored, slice(150), slice(170)), tiny_model)
    large = radiocnn.load_recipe(tiny(maps={"test_pixels": 1024, "calibration": 40}))
    model = calibrated(tiny_model, large, tmp_path)  # at the maps' own area, as measure does
    fields = [radiocnn.mock_field(large, k) for k in range(50, 70)]
    answers = [radiocnn.infer(field.restored, model, residual=field.residual) for field in fields]
    assert np.mean([held(counts, field.expected) for counts, field in zip(answers, fields, strict=True)]) >= 0.9
    assert whole.ln_sigma[-1] < 0.4 * corner.ln_sigma[-1]
    assert whole.table["mostly_prior"][0] and not whole.table["mostly_prior"][-1]
    assert (corner.draws > 0).all()


def test_intervals_cover_on_unseen_maps(tiny_model):
    table = radiocnn.calibrate(tiny_model, maps=60, report_only=True).table
    assert 0.6 < table["hdi68"].mean() < 0.82 and table["hdi95"].mean() > 0.9


def test_the_answer_follows_the_sky(tiny_model):
    for alpha in (-0.7, 0.4):
        field = radiocnn.mock_field(
            tiny(sky={"counts": "family", "alpha": [alpha, alpha], "s0_ujy": [50]}, maps={"test_pixels": 1024})
        )
        np.testing.assert_allclose(radiocnn.infer(field.restored, tiny_model).n[-3:], field.expected[-3:], rtol=0.25)


def test_blanks_and_finer_pixels_change_only_the_area(tiny_model, mock):
    pixels = mock.restored.read()
    plain = radiocnn.infer(mock.restored, tiny_model)
    fine = RadioMap.from_array(signal_zoom(pixels), 2, mock.restored.beam, 940e6)
    np.testing.assert_allclose(radiocnn.infer(fine, tiny_model).n, plain.n, rtol=0.01)
    pixels[np.hypot(*np.mgrid[:1024, :1024]) < 620] = np.nan
    blanked = radiocnn.infer(mock.restored.with_pixels(pixels), tiny_model)
    assert blanked.meta["area_deg2"] / plain.meta["area_deg2"] == pytest.approx(0.71, abs=0.025)
    assert (np.abs(np.log(blanked.n / plain.n)) < 2 * blanked.ln_sigma).all()


def test_sources_that_an_edge_cuts_leave_no_trace(tiny_model, mock):
    pixels, beam = mock.restored.read(), mock.restored.beam
    cut = pixels.copy()
    for y in range(20, 1000, 40):
        cut[y - 9 : y + 10, :9] += 3000 * beam.stamp(4, 9)[:, 10:]
    plain, marred = (radiocnn.infer(mock.restored.with_pixels(image), tiny_model) for image in (pixels, cut))
    assert abs(marred.meta["misfit"] - plain.meta["misfit"]) < 5


def signal_zoom(pixels):
    return ndimage.map_coordinates(pixels, np.mgrid[: 2 * len(pixels), : 2 * len(pixels)] / 2, mode="grid-wrap")


def test_maps_that_are_not_the_models_are_refused(tiny_model, mock):
    pixels, beam = mock.restored.read(), mock.restored.beam
    wide = radiocnn.mock_field(tiny(survey={"beam_arcsec": 18}, maps={"test_pixels": 1024})).restored
    clouds = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=pixels.shape), 8)
    cases = {
        "a beam of 18": wide,
        "unlike the simulations|uJy/beam of noise": replace(wide, beam=beam),
        "arcsec pixels": RadioMap.from_array(pixels, 3, beam, 940e6),
        "1400 MHz": replace(mock.restored, frequency_hz=1.4e9),
        "uJy/beam of noise": mock.restored.with_pixels(pixels + 3**0.5 * mock.noise_map.read()),
        "stripes about 4[0-9]": mock.restored.with_pixels(pixels + 16 * np.sin(2 * np.pi * np.arange(1024) / 11)),
        "the power on large scales|diffuse emission": mock.restored.with_pixels(pixels + 11.5 * clouds / clouds.std()),
        "usable": part(mock.restored, slice(40), slice(40)),
    }
    for message, image in cases.items():
        with pytest.raises(Refusal, match=message):
            radiocnn.infer(image, tiny_model)


def test_diffuse_emission_does_not_pass_for_clustering():
    mock = radiocnn.mock_field({"base": "emu-paper", "sky": {"counts": "fixed"}, "maps": {"pixels": 1792}})
    clouds = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1792, 1792)), 8)
    assert held(radiocnn.infer(mock.restored, "emu-paper"), mock.expected).sum() >= 8
    with pytest.raises(Refusal, match=r"diffuse emission about [35] beams"):
        radiocnn.infer(mock.restored.with_pixels(mock.restored.read() + 15 * clouds / clouds.std()), "emu-paper")


@pytest.mark.parametrize(("name", "noise_ujy"), [("emu-paper", 20), ("emu", 21), ("emu", 48)])
def test_shipped_models_find_the_noise_level_under_a_bright_sky(name, noise_ujy):
    recipe = radiocnn.load_recipe({"base": name, "nuisances": {"noise": 0, "noise_shape": 0}}).resized(pixels=1024)
    simulator = recipe.simulator
    level, sky = noise_ujy / simulator.survey.noise_ujy, Family(simulator.sky.centre.times(1.8))
    mock = radiocnn.mock_field(replace(recipe, simulator=replace(simulator, sky=sky, levels=(level, level))))
    counts = radiocnn.infer(mock.restored, name)
    assert counts.meta["noise_ujy"] == pytest.approx(noise_ujy, rel=0.12)
    assert held(counts, mock.expected)[5:].all()


def test_the_discrepancy_absorbs_small_flaws_in_a_huge_map_but_not_large_ones():
    model, rng = radiocnn.load_model("emu"), np.random.default_rng(0)
    exact = model.network.mean_features(model.prior.centre)
    one_tile = np.linalg.solve(model.network.emulator.whitening.T, rng.standard_normal(len(exact)))

    def misfit(model, flaw):
        return model.fit([Zone(exact + flaw * one_tile, 1e5, np.ones(1), model.zoning.loose())], False, 0, rng).misfit

    largest, allowing = (
        model.calibration.largest_misfit(1e5, len(exact)),
        replace(model, discrepancy=Discrepancy(beams=2e5)),
    )
    assert misfit(allowing, 0.07) < largest < misfit(replace(model, discrepancy=None), 0.07)
    assert misfit(allowing, 0.3) > largest


def test_threads_do_not_share_a_networks_weights(tiny_model):
    network = tiny_model.network
    mine, weights = network.model, network.summaries.learned.network.weights
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: network.with_weights(tuple(0 * w for w in weights)).model).result()
    np.testing.assert_array_equal(mine.get_weights()[0], weights[0])


def test_a_forecast_gives_the_errors_that_a_map_reaches(tiny_model):
    field = radiocnn.mock_field(tiny(sky={"counts": "fixed"}, maps={"test_pixels": 1024}))
    real = radiocnn.infer(field.restored, tiny_model)
    expected = radiocnn.forecast(tiny_model, f"{real.meta['area_deg2']}deg2")
    np.testing.assert_allclose(expected.ln_sigma, real.ln_sigma, rtol=0.25)
    np.testing.assert_allclose(expected.meta["fisher_ln_sigma"], real.ln_sigma, rtol=0.3)
    assert radiocnn.forecast(tiny_model, 0.1).ln_sigma[-1] > 2 * expected.ln_sigma[-1]


def test_versions_aliases_export_and_import(tiny_model, mock, home, tmp_path):
    radiocnn.export_model(tiny_model, tmp_path / "folder")
    assert [radiocnn.import_model(tmp_path / "folder", "copy").label for _ in range(2)] == ["copy/1", "copy/2"]
    assert [radiocnn.load_model(name).label for name in ("copy", "copy@champion", "copy/1")] == [
        "copy/2",
        "copy/1",
        "copy/1",
    ]
    radiocnn.promote_model("copy/2")
    assert list(radiocnn.models("copy")["aliases"]) == ["", "champion"]
    np.testing.assert_array_equal(
        radiocnn.infer(mock.restored, "copy@champion").draws, radiocnn.infer(mock.restored, tiny_model).draws
    )
    with pytest.raises(Refusal, match="try copy@champion"):
        radiocnn.load_model("copy@best")


def test_a_model_folder_that_carries_code_is_refused(tiny_model, tmp_path):
    radiocnn.export_model(tiny_model, tmp_path / "good")
    for name in ("script", "pickled", "type"):
        shutil.copytree(tmp_path / "good", tmp_path / name)
    (tmp_path / "script" / "model.py").write_text("print()")
    np.savez(tmp_path / "pickled" / "arrays.npz", anything=np.array([print], object))
    record = json.loads((tmp_path / "good" / "model.json").read_text())
    del record["sha256"]  # as whoever planted the code could
    (tmp_path / "pickled" / "model.json").write_text(json.dumps(record))
    record["model"]["network"]["type"] = "Popen"
    (tmp_path / "type" / "model.json").write_text(json.dumps(record))
    for name in ("script", "pickled", "type"):
        with pytest.raises(Refusal, match=r"may carry code|cannot be read"):
            radiocnn.load_model(tmp_path / name)


def test_the_demo_recovers_its_truth(tmp_path):
    counts = radiocnn.demo(tmp_path / "demo")
    assert held(counts, np.array(counts.meta["truth"])).sum() >= 8
    assert {"restored.fits", "residual.fits", "counts.ecsv", "report.html"} <= {
        path.name for path in (tmp_path / "demo").iterdir()
    }


def test_calibrating_again_makes_a_new_version_and_a_report(tiny_model, tmp_path):
    assessment = radiocnn.calibrate("tiny/1", out=tmp_path / "report", seed=9)
    assert (assessment.model.label, assessment.model.parent) == ("tiny/2", "tiny/1")
    assert assessment.bump_response[9, 9] > 0.3 > abs(assessment.bump_response[0, 9])
    assert (tmp_path / "report" / "report.html").read_text("utf-8").count("<img") >= 8
