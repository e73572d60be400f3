"""Tables of counts and of antennas: their units and frequency, and the priors that they centre."""

import numpy as np
import pytest
from astropy.table import Table
from helpers import tiny

import radiocnn
from bayes.curve import DEG2_PER_SR, ln_n_from_euclidean
from radiocnn import Refusal
from radiocnn.data.ingredients import build_simulator
from radiocnn.data.schema import RecipeFile
from radiocnn.histogram.settings import FitSettings
from radiocnn.simulation.survey import Survey
from radiocnn.sky.beam import Beam
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.counttable import read_count_table

FLUX_UJY, EUCLIDEAN = np.array([10.0, 30, 100]), np.array([2.5, 4, 5.25])
LN_N = ln_n_from_euclidean(FLUX_UJY, EUCLIDEAN)
DIFFERENTIAL = EUCLIDEAN / (FLUX_UJY * 1e-6) ** 2.5


def saved(tmp_path, title="s25_dnds", values=EUCLIDEAN, before=""):
    lines = [f"{before}flux_uJy,{title}", *(f"{flux},{value}" for flux, value in zip(FLUX_UJY, values, strict=True))]
    (tmp_path / "counts.csv").write_text("\n".join(lines), "utf-8")
    return tmp_path / "counts.csv"


@pytest.mark.parametrize(
    ("title", "values"),
    [
        ("s25_dnds (Jy^1.5/deg2)", EUCLIDEAN / DEG2_PER_SR),
        ("s25_dnds [mJy1.5 deg-2]", EUCLIDEAN * 1e3**1.5 / DEG2_PER_SR),
        ("s25_dnds (Jy(3/2) / sr)", EUCLIDEAN),
        ("s25_dnds [Jy^{3/2} sr^{-1}]", EUCLIDEAN),
        ("dnds (per mJy per square degree)", DIFFERENTIAL / 1e3 / DEG2_PER_SR),
        ("dnds\nuJy,/Jy/deg2", DIFFERENTIAL / DEG2_PER_SR),
    ],
)
def test_the_unit_of_the_counts(tmp_path, title, values):
    np.testing.assert_allclose(read_count_table(saved(tmp_path, title, values)).ln_n, LN_N)


def test_numbers_per_steradian():
    bins = {"s_lo_uJy": [1, 10], "s_hi_uJy": [10, 100]}
    per_sr = Table(bins | {"n": np.array([900, 100]) * DEG2_PER_SR}, units={"n": "1/sr"})
    np.testing.assert_allclose(read_count_table(per_sr).ln_n, read_count_table(Table(bins | {"n": [900, 100]})).ln_n)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("flux_uJy,s25_dnds (K)\n1,2\n3,4\n", "'K', which is no unit like"),
        ("flux_uJy (mJy),s25_dnds\n1,2\n3,4\n", "against its name"),
        ("s_lo_uJy\ts_hi_uJy\tn\n1\t2.5\t12,345\n2.5\t6\t950\n", "row 2: n '12,345' may mark thousands"),
        ("s_lo_uJy;s_hi_uJy;n\n1;2,5;12.345\n2,5;6;950\n", "row 2: n '12.345' may mark thousands"),
        ("s_lo_uJy,s_hi_uJy,n\n2,1,5\n3,4,5\n", "not above s_lo"),
        ("# frequency: 1.4\nflux_uJy,s25_dnds\n1,2\n3,4\n", "with its unit"),
        ("flux_uJy,s25_dnds,freq_MHz\n1,2,150\n3,4,1400\n", "several frequencies"),
    ],
)
def test_counts_that_could_be_misread(tmp_path, text, cause):
    (tmp_path / "counts.txt").write_text(text)
    with pytest.raises(Refusal, match=cause):
        read_count_table(tmp_path / "counts.txt", 1e9)


@pytest.mark.parametrize("name", ["counts.ecsv", "counts.fits", "counts.csv"])
def test_a_prior_table_is_brought_to_the_maps_frequency(tmp_path, name):
    if name.endswith(".csv"):
        saved(tmp_path, before="# frequency = 150 MHz\n")
    else:
        Table({"flux_uJy": FLUX_UJY, "s25_dnds": EUCLIDEAN}, meta={"frequency_hz": 150e6}).write(tmp_path / name)
    moved_ujy = FLUX_UJY * (940 / 150) ** -0.7
    centre = FitSettings(prior_table=tmp_path / name).centre(
        Survey.gaussian(940e6, 4, Beam(15, 15, 0), 23), FluxBins(1, 100), 1e3
    )
    np.testing.assert_allclose(centre.at(moved_ujy), LN_N, atol=0.02)
    recipe = RecipeFile.model_validate(tiny(sky={"table": str(tmp_path / name), "counts": "fixed"}))
    np.testing.assert_allclose(build_simulator(recipe, "r").sky.centre.at(moved_ujy[1]), LN_N[1], atol=0.02)
    np.testing.assert_allclose(read_count_table(tmp_path / name).ln_s, np.log(FLUX_UJY))


def test_a_table_without_a_frequency_stays_as_it_is(tmp_path):
    np.testing.assert_allclose(read_count_table(saved(tmp_path), 150e6).ln_s, np.log(FLUX_UJY))


@pytest.mark.parametrize("model", ["A", "nodes", "polynomial", "free"])
@pytest.mark.parametrize("widen", [0, -1, float("nan")])
def test_a_prior_needs_a_width(model, widen):
    with pytest.raises(Refusal, match="--widen"):
        radiocnn.pofd("never opened.fits", model=model, widen=widen)


def test_antennas_in_kilometres(tmp_path):
    def beam(unit, scale):
        offsets = np.random.default_rng(0).normal(0, 800, (12, 3)) * [1, 1, 0] * scale
        Table(offsets, names=("east_m", "north_m", "up_m"), units=[unit] * 3).write(tmp_path / f"{unit}.ecsv")
        array = {"antennas": str(tmp_path / f"{unit}.ecsv"), "latitude_deg": -30, "declination_deg": -45}
        array |= {"hour_angles_h": [-3, 3], "bandwidth_mhz": 100}
        recipe = RecipeFile.model_validate(tiny(survey={"array": array, "beam_arcsec": None}))
        return build_simulator(recipe, "r").survey.beam.bmaj_arcsec

    assert beam("km", 1e-3) == pytest.approx(beam("m", 1))


def test_a_source_list_loses_no_row(tmp_path):
    (tmp_path / "sources.csv").write_text("ra,dec,flux_uJy\n10,0,50\n,,60\n10.01,0,70\n")
    with pytest.raises(Refusal, match="row 3: there is no position"):
        build_simulator(RecipeFile.model_validate(tiny(sky={"sources": str(tmp_path / "sources.csv")})), "r")
