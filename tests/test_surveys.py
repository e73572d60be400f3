"""Surveys of many fields."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from helpers import assert_refused, cli, held, part, tiny, write_fits

import radiocnn
from bayes.curve import trecs_like
from radiocnn import Refusal
from radiocnn.preparation.field import MapOptions
from radiocnn.preparation.fields import listed_jobs, open_fields
from radiocnn.preparation.matching import match_survey

QUICK = {"live_points": 100}
POPULATION = trecs_like(940e6, 3, 300).times(0.1)
REGION = 'fk5\ncircle({},{},{}")\n'


@pytest.fixture(scope="module")
def mock():
    return radiocnn.mock_field(tiny(sky={"counts": "fixed"}, maps={"test_pixels": 768}), population=POPULATION)


def pieces(image, side, stride=None):
    starts = range(0, image.shape[0] - side + 1, stride or side)
    return [part(image, slice(y, y + side), slice(x, x + side)) for y in starts for x in starts]


def opened(maps, field_list=None, **options):
    return open_fields(listed_jobs(maps, field_list, MapOptions(**options)), field_list is not None)


def test_fields_of_one_tile_with_their_own_noise_and_zero_give_the_whole_maps_counts(mock):
    rng, extra = np.random.default_rng(0), np.linspace(0, 1.2, 36)
    fields = [
        image.with_pixels(image.read() + share * noise.read() + rng.normal(0, 20))
        for image, noise, share in zip(pieces(mock.restored, 128), pieces(mock.noise_map, 128), extra, strict=True)
    ]
    counts, whole = radiocnn.pofd(fields, **QUICK), radiocnn.pofd(mock.restored, **QUICK)
    assert (np.abs(np.log(counts.n / whole.n)) < np.hypot(counts.ln_sigma, whole.ln_sigma))[5:].all()
    assert counts.meta["area_deg2"] == pytest.approx(whole.meta["area_deg2"], rel=0.01)
    noise_ujy = counts.diagnostics["fields"]["table"]["noise_ujy"]
    assert np.log(noise_ujy / np.hypot(1, extra)).std() < 0.4 * np.log(np.hypot(1, extra)).std()


def test_the_network_pools_fields_of_one_tile():
    recipe = radiocnn.load_recipe({"base": "emu", "sky": {"counts": "fixed"}}).resized(pixels=900)
    image = radiocnn.mock_field(recipe, 3).restored
    pooled, whole = radiocnn.infer(pieces(image, 150), "emu"), radiocnn.infer(image, "emu")
    assert not pooled.meta["refused"] and len(pooled.diagnostics["fields"]["table"]) == 36
    assert (np.abs(np.log(pooled.n / whole.n)) < pooled.ln_sigma).all() and pooled.ln_sigma[-1] < 0.2


def test_a_stack_over_fields_is_that_over_the_whole_map(mock):
    counts, whole = (
        radiocnn.stack(maps, mock.catalogue, **QUICK) for maps in (pieces(mock.restored, 256), mock.restored)
    )
    assert counts.meta["n_positions"] == pytest.approx(whole.meta["n_positions"], rel=0.01)
    assert counts.diagnostics["fields"]["table"]["n_positions"].sum() == counts.meta["n_positions"]
    assert (np.abs(np.log(counts.n / whole.n)) < 0.5 * whole.ln_sigma)[5:].all()


@pytest.mark.parametrize("stride", [128, 256])
def test_overlapping_sky_is_counted_once(mock, stride):
    fields = pieces(mock.restored, 512, stride)
    n_pixels = sum(np.isfinite(field.image.read()).sum() for field in opened(fields).used.values())
    assert n_pixels == pytest.approx(768**2, rel=0.005) and len(fields) * 512**2 > 1.5 * 768**2


def test_a_second_map_of_the_same_sky_is_left_out_as_an_overlap(mock):
    fields = opened([mock.restored, replace(mock.restored, name="again")])
    assert list(match_survey(fields).parts) == [0] and "overlap" in fields.refused[1]


def test_a_field_unlike_the_others_is_left_out_by_name(mock):
    fields = pieces(mock.restored, 256)
    fields[1] = replace(fields[1], beam=radiocnn.Beam(20, 20))
    fields[2] = replace(fields[2], frequency_hz=1.4e9)
    fields[3] = fields[3].with_pixels(4 * fields[3].read())
    fields[4] = replace(fields[4], beam=radiocnn.Beam(15.5, 15.5))
    match = match_survey(fields := opened(fields))
    assert sorted(fields.refused) == [1, 2, 3] and 0.02 < match.survey.spread < 0.04
    assert all(word in fields.refused[i] for i, word in enumerate(("a beam of 20", "1400 MHz", "median noise"), 1))


def test_the_commands_take_a_list_with_psfs_and_noise_maps(mock, tmp_path):
    psf = replace(radiocnn.RadioMap.from_array(mock.restored.beam.stamp(4, 60), 4, None, 1e9), zeros_are_blank=False)
    radiocnn.write_map(psf, tmp_path / "psf.fits")
    for i, pair in enumerate(zip(pieces(mock.restored, 384), pieces(mock.noise_map, 384), strict=True)):
        for name, image in zip("mv", pair, strict=True):
            radiocnn.write_map(image, tmp_path / f"{name}{i}.fits")
    rows = "".join(f"m{i}.fits,v{i}.fits,psf.fits,field {i}\n" for i in range(5))
    (tmp_path / "fields.csv").write_text("map,noise_map,psf,name\n" + rows)
    mock.catalogue.write(tmp_path / "catalogue.fits", mock.catalogue_flux_ujy)
    for words in (["pofd"], ["stack", "catalogue.fits"]):
        result = cli(*words, "--field-list", "fields.csv", "--live-points", 100, "--out", words[0], cwd=tmp_path)
        assert result.returncode == 0 and "Left out: m4.fits does not exist" in result.stderr, result.stderr
        assert list(Table.read(tmp_path / words[0] / "fields.ecsv")["status"] == "ok") == [True] * 4 + [False]
    counts = radiocnn.Counts.read(tmp_path / "pofd")
    assert counts.meta["inputs"]["noise_map"] == [f"v{i}.fits" for i in range(4)]
    assert held(counts, mock.expected + POPULATION.integrate(mock.bins.edges_ujy)).sum() >= 9
    assert_refused(cli("pofd", "m0.fits", "m0.fits", "--out", "twice", cwd=tmp_path), "overlap")


def test_a_misspelt_column_of_files_is_refused(tmp_path):
    (tmp_path / "fields.csv").write_text("map,residul\na.fits,b.fits\n")
    with pytest.raises(Refusal, match="unknown column residul"):
        radiocnn.pofd(field_list=tmp_path / "fields.csv")


def test_a_lists_masks_add_to_the_one_for_all(tmp_path):
    for i in range(2):
        write_fits(tmp_path / f"{i}.fits", CRVAL1=150.0 + i)
    (tmp_path / "all.reg").write_text(REGION.format(150, -0.2, 40) + REGION.format(151, -0.2, 40))
    (tmp_path / "own.reg").write_text(REGION.format(151, -0.175, 40))
    (tmp_path / "fields.csv").write_text("map,mask\n0.fits,\n1.fits,own.reg\n")
    fields = opened((), tmp_path / "fields.csv", mask=tmp_path / "all.reg").used
    masked = [np.isnan(field.image.read()).sum() for field in fields.values()]
    assert masked == pytest.approx([np.pi * 400, 2 * np.pi * 400], rel=0.02)


def test_a_mask_that_touches_no_map_is_refused_but_an_empty_one_on_it_is_not(tmp_path):
    image = write_fits(tmp_path / "map.fits")
    (tmp_path / "far.reg").write_text(REGION.format(10, 5, 40))
    nothing = np.zeros((160, 200), "f4")
    for mask in (tmp_path / "far.reg", write_fits(tmp_path / "far.fits", nothing + 1, CRVAL1=152.0)):
        with pytest.raises(Refusal, match="does not touch"):
            opened(image, mask=mask)
    assert np.isfinite(opened(image, mask=write_fits(tmp_path / "none.fits", nothing)).first.image.read()).all()
