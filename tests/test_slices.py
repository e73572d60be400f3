"""Slices of simulated galaxies, whose fluxes are known."""

from dataclasses import replace
from types import SimpleNamespace

import astropy.units as u
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.table import MaskedColumn, Table, vstack
from helpers import assert_refused, cli
from scipy import fft, ndimage

import radiocnn
from radiocnn import Catalogue, Refusal
from radiocnn.simulation.galaxies import Galaxies
from radiocnn.simulation.skies import Sources, clustering_power, density_field, scatter
from radiocnn.simulation.spectra import variance, wave_vectors
from radiocnn.sky.beam import gaussian_transform
from radiocnn.sky.distances import luminosity_per_ujy
from radiocnn.stacking.hosts import Hosts
from radiocnn.stacking.photometry import Bright
from radiocnn.stacking.slices import Slices

RECIPE = {
    "base": "mightee",
    "sky": {"counts": "fixed", "galaxies": {"grouped": 0.5}},
    "nuisances": {"preset": "none"},
    "maps": {"pixels": 640},
}
GRID = {"z": [0.1, 1, 4], "log_mass": [9.5, 10.2, 12]}
FLAT = FlatLambdaCDM(70, 0.3)


@pytest.fixture(scope="module")
def mock():
    return radiocnn.mock_field(RECIPE)


@pytest.fixture(scope="module")
def table(mock):
    return Table({"ra": mock.catalogue.ra_deg, "dec": mock.catalogue.dec_deg, **mock.catalogue.columns})


def stack(mock, catalogue=None, image=None, **options):
    catalogue = mock.catalogue if catalogue is None else catalogue
    return radiocnn.stack(image or mock.restored, catalogue, noise_map=mock.noise_map, **options)


@pytest.fixture(scope="module")
def sliced(mock):
    return stack(mock, slice=GRID, redshift="z", cosmology="70,0.3")


@pytest.fixture(scope="module")
def members(mock):
    return Slices.parse(GRID).of(mock.catalogue) == np.arange(4)[:, None]


def pulls(result, name, truth):
    return np.abs(np.array(result.slices[name]) - truth) / np.array(result.slices[f"{name}_std"])


def test_means_and_medians_hold_where_a_slice_alone_counts_its_neighbours(mock, sliced, members):
    flux = mock.catalogue_flux_ujy
    assert list(sliced.slices["n_sources"]) == list(members.sum(axis=1))
    assert pulls(sliced, "mean_flux", [flux[one].mean() for one in members]).max() < 2.5
    assert pulls(sliced, "median_flux", [np.median(flux[one]) for one in members]).max() < 2.5
    assert (sliced.slices["mean_flux_std"] < 0.15 * sliced.slices["mean_flux"]).all()
    alone, together = stack(mock, mock.catalogue[members[2]]).slices[0], sliced.slices[2]
    assert alone["mean_flux"] > flux[members[2]].mean() + 2 * together["mean_flux_std"]


def test_rows_that_where_excludes_are_still_neighbours(mock, table, members):
    found = stack(mock, table, where="z >= 1 and log_mass < 10.2")
    assert pulls(found, "mean_flux", mock.catalogue_flux_ujy[members[2]].mean()) < 2.5
    assert found.meta["n_positions"] == members[2].sum()
    np.testing.assert_array_equal(np.isfinite(found.sources["flux"]), members[2])


def test_each_galaxys_interval_holds_its_flux(mock, sliced):
    def held(flux, level):
        return ((sliced.sources[f"flux_lo{level}"] < flux) & (flux < sliced.sources[f"flux_hi{level}"])).mean()

    assert 0.62 < held(mock.catalogue_flux_ujy, 68) < 0.76 and held(mock.catalogue_flux_ujy, 95) > 0.91
    assert held(np.roll(mock.catalogue_flux_ujy, 1), 68) < 0.5


def test_a_bright_source_counts_only_if_the_catalogue_has_it(mock, sliced, members):
    """Both are far above the automatic mask's limit, and from other bright sources.

    The second lies a third of a beam from a galaxy.
    """
    x, y = np.array(mock.catalogue.pixels(mock.restored.wcs))
    central = np.maximum(np.abs(x - 320), np.abs(y - 320)) < 280
    central &= ndimage.maximum_filter(mock.restored.read(), 17)[*np.rint([y, x]).astype(int).clip(0, 639)] < 25
    host, bystander = (np.flatnonzero(one & central)[0] for one in members[[0, 2]])
    offsets, pixels = 2.0 * np.arange(640), mock.restored.read()
    for across, up in ((x[host], y[host]), (x[bystander] + 1.3, y[bystander])):
        pixels += 5000 * mock.restored.beam.response(offsets - 2 * across, offsets[:, None] - 2 * up)
    found = stack(mock, image=mock.restored.with_pixels(pixels), slice=GRID)
    added = (found.slices["mean_flux"] - sliced.slices["mean_flux"]) * sliced.slices["n_sources"]
    np.testing.assert_allclose(added, [5000, 0, 0, 0], atol=400)
    assert found.sources["flux"][host] == pytest.approx(5000 + mock.catalogue_flux_ujy[host], rel=0.01)
    assert found.sources["flux"][bystander] < 40


def test_clustering_with_bright_sources_is_not_taken_for_hosting_them():
    """Of 1,000 sources, 200 have a host. Round each, the other galaxies have w = 0.3 (theta / beam)^-0.8."""
    rng, side, w = np.random.default_rng(0), 300, 0.3
    sources = rng.uniform(0, side, (1000, 2))
    near = sources.repeat(rng.poisson(2 * np.pi * w / 1.2, len(sources)), axis=0)  # within a beam
    offsets = rng.random(len(near)) ** (1 / 1.2) * np.exp(2j * np.pi * rng.random(len(near)))
    near += np.column_stack([offsets.real, offsets.imag])
    places = rng.normal(np.vstack([sources[:200], near, rng.uniform(0, side, (side**2, 2))]), 0.04)
    bright = Bright(sources, *np.outer([90, 100, 1], np.ones(len(sources))))
    photometry = SimpleNamespace(bright=bright, galaxies=SimpleNamespace(places=places), cap_ujy=10)
    allowed, ignored = (
        Hosts.of(photometry, np.zeros(len(places), int), side**2, 1, 0.05, np.array([one])).chances.sum()
        for one in (w, 0)
    )
    assert allowed == pytest.approx(200, abs=45) and ignored > 290


def test_simulated_galaxies_have_the_stated_clustering_within_a_beam():
    """The control offsets each member from its group's home whatever the density there, which flattens w(theta)."""
    survey, shape, rng = radiocnn.load_recipe("mightee").simulator.survey, (512, 512), np.random.default_rng(0)
    density = density_field(shape, survey.pixel_arcsec, 3e-4, rng)
    k2 = np.hypot(*wave_vectors(shape)) ** 2
    band = gaussian_transform(k2 * survey.fwhm_px**2) - gaussian_transform(k2 * (3 * survey.fwhm_px) ** 2)
    seen = fft.irfft2(fft.rfft2(density.repeat(2, axis=0).repeat(2, axis=1)) * band, shape)
    expected = variance(clustering_power(k2, survey.pixel_arcsec, 3e-4) * band, shape)
    galaxies = Galaxies(grouped=0.6).draw(survey, 3, rng)
    homes = scatter(galaxies.flux_ujy, density, rng)[galaxies.home]
    flattened = Sources(*(np.array([homes.x, homes.y]) + galaxies.offsets_px), galaxies.flux_ujy)
    placed, control = (
        ndimage.map_coordinates(seen, [one.y, one.x], mode="grid-wrap").mean() / expected
        for one in (galaxies.place(density, rng), flattened)
    )
    assert placed == pytest.approx(1, abs=0.1) and control < 0.75


def test_extended_emission_of_one_slice_leaves_the_others_alone(mock, table, sliced):
    """A hundred more rows lie at the centres of faint rings, over a beam in radius."""
    x, y = np.random.default_rng(0).uniform(20, 620, (2, 100))
    radii = np.hypot(np.arange(640) - x[:, None, None], np.arange(640)[:, None] - y[:, None, None]).min(axis=0)
    image = mock.restored.with_pixels(mock.restored.read() + np.float32(15 * np.exp(-0.5 * ((radii - 5) / 2) ** 2)))
    rings = Catalogue.from_pixels(x, y, image.wcs)
    more = vstack([table, Table({"ra": rings.ra_deg, "dec": rings.dec_deg})])
    assert pulls(stack(mock, more, image, slice=GRID), "mean_flux", sliced.slices["mean_flux"]).max() < 1.5


def test_luminosities_follow_the_k_correction():
    z = np.array([0.2, 1.0, 3.0])
    rest_ujy = (1.4 / (0.15 * (1 + z))) ** -0.8 * u.uJy  # of a source that gives 1 uJy at 150 MHz
    expected = (4 * np.pi * FLAT.luminosity_distance(z) ** 2 * rest_ujy / (1 + z)).to_value("W/Hz")
    np.testing.assert_allclose(luminosity_per_ujy(z, 150e6, -0.8, FLAT), expected, rtol=1e-3)


def true_phi(mock, result, members, weights):
    power = mock.catalogue_flux_ujy * luminosity_per_ujy(mock.catalogue.columns["z"], 1284e6, -0.7, FLAT)
    bins, share = result.luminosity[~result.luminosity["mostly_prior"]], (640 * 2 / 3600) ** 2 / 41253
    truth = [
        (weights * members[row["slice"]] * (np.abs(np.log10(power) - row["log_l_lo"] - 0.2) < 0.2)).sum()
        / (0.4 * share * np.diff(FLAT.comoving_volume([row["z_lo"], row["z_hi"]]).value)[0])
        for row in bins
    ]
    return bins, np.array(truth), power


def test_the_luminosity_function_is_that_of_the_true_fluxes(mock, sliced, members):
    bins, truth, power = true_phi(mock, sliced, members, 1)
    for factor, holds in ((1, True), (2, False)):
        assert (((bins["phi_lo95"] < factor * truth) & (factor * truth < bins["phi_hi95"])).mean() > 0.8) == holds
    assert len(bins) >= 12 and np.isnan(sliced.luminosity["phi"][sliced.luminosity["upper_limit"]]).all()
    assert pulls(sliced, "mean_luminosity", [power[one].mean() for one in members]).max() < 2.5
    np.testing.assert_allclose(sliced.slices["mean_sfr"], 6.35e-22 * np.array(sliced.slices["mean_luminosity"]))


def test_weights_and_volumes_restore_an_incomplete_sample(mock, table, members):
    """Three quarters of the lighter, and so fainter, galaxies are not selected."""
    light = table["log_mass"] < 10.2
    table = Table(table, copy=True)
    table["w"], table["seen"] = np.where(light, 4.0, 1.0), ~light | (np.arange(len(table)) % 4 == 0)
    options = {"where": "seen", "slice": "z=0.1,1", "redshift": "z", "cosmology": FLAT}
    weighted = stack(mock, table, weights="w", **options)
    bins, truth, _ = true_phi(mock, weighted, members[:2].sum(axis=0, keepdims=True), 1)
    assert (np.abs(bins["phi"] - truth) < 3 * bins["phi_std"]).all()
    assert bins["phi"][0] > 1.5 * true_phi(mock, weighted, members[:2].sum(axis=0, keepdims=True), table["seen"])[1][0]
    table["v"] = weighted.slices["volume"][0] / table["w"]
    np.testing.assert_allclose(
        stack(mock, table, max_volume="v", **options).luminosity["phi_hi68"], weighted.luminosity["phi_hi68"], rtol=0.2
    )


def test_a_catalogue_as_people_save_it(mock, table, tmp_path):
    """Missing values, a repeated row, a row off the map, an empty slice and a slice of one galaxy."""
    table = Table(table[[0, *range(len(table))]], copy=True)
    table["z"][5:10], table["dec"][10] = -99, 10
    table["z"][11] = 5.5
    table["M$"] = MaskedColumn(table["log_mass"], mask=np.arange(len(table)) // 10 == 2)
    table.write(tmp_path / "galaxies.csv")
    mock.write(tmp_path)
    words = ["stack", "restored.fits", "galaxies.csv", "--slice", "Z=0,4,5,6", "--slice", "M$=9,inf", "--redshift", "z"]
    result = cli(
        *words,
        "--luminosity-model",
        "saunders",
        "--to-frequency",
        "3GHz",
        "--bin-edges",
        "1,3,30uJy",
        "--out",
        "out",
        cwd=tmp_path,
    )
    assert result.returncode == 0 and "Z 0 to 4, M$ 9 to inf" in result.stdout and not result.stderr, result.stderr
    slices, sources = Table.read(tmp_path / "out" / "slices.ecsv"), Table.read(tmp_path / "out" / "sources.fits")
    assert list(slices["n_sources"]) == [len(table) - 18, 0, 1] and slices.meta["format_version"] == 1
    expected = table["flux"][sources["slice"] == 0].mean() * (3 / 1.284) ** -0.7
    assert slices["mean_flux"][0] == pytest.approx(expected, abs=3 * slices["mean_flux_std"][0])
    assert np.isnan(slices["mean_flux"][1]) and slices["mean_flux_std"][2] > 5 * slices["mean_flux_std"][0]
    assert list(np.flatnonzero(sources["flux"].mask)) == [1, 10] and (sources["slice"][5:11] == -1).all()
    assert list(Table.read(tmp_path / "out" / "luminosity_models.ecsv")["model"][:3]) == [
        "free",
        "double-power-law",
        "saunders",
    ]
    assert "Luminosity functions" in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert_refused(cli(*words[:3], "--slice", "z=1,0", "--out", "other", cwd=tmp_path), "rising edges")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"slice": "mass=1,2"}, "has no column mass"),
        ({"slice": "kind=1,2"}, "kind 'AGN' is not a number"),
        ({"slice": "z=8,9"}, "lies in any slice"),
        ({"slice": ["z=0,1", "Z=1,2"]}, "names Z twice"),
        ({"slice": {"z": range(400)}}, "399 slices"),
        ({"weights": "z"}, "add --redshift"),
        ({"redshift": "dec"}, "no redshift in dec"),
        ({"redshift": "z", "max_volume": "dec"}, "dec is missing or not positive"),
        ({"redshift": "z", "cosmology": "Planck19"}, "Planck18"),
        ({"method": "simultaneous", "model": "B"}, "use --method exact"),
    ],
)
def test_a_mistake_is_refused_by_its_cause(mock, table, options, words):
    with pytest.raises(Refusal, match=words):
        stack(mock, Table({**table.columns, "kind": ["AGN"] * len(table)}), **options)


def test_a_single_precision_value_on_an_edge_is_in_the_slice_above_it():
    catalogue = replace(Catalogue("", np.zeros(4), np.zeros(4)), columns={"z": np.float32([0.1, 0.7, 1, np.nan])})
    assert list(Slices.parse("z=0.1,0.7,1").of(catalogue)) == [0, 1, 1, 2]


def test_every_source_of_a_simulated_catalogue_is_in_the_map():
    """The simulator images the sky's sources below the lowest bin as noise, but not those that are listed."""
    survey = {"noise_ujy": 4, "noise_colour": "white"}
    sky = {"counts": "fixed", "population": 0.5, "bins_ujy": [1, 10], "limits_ujy": [0.1, 0.7]}
    mock = radiocnn.mock_field(RECIPE | {"survey": survey, "sky": sky, "maps": {"pixels": 1024}})
    found = radiocnn.stack(mock.restored, mock.catalogue, nuisances=radiocnn.Nuisances())
    assert pulls(found, "mean_flux", mock.catalogue_flux_ujy.mean()) < 3 and pulls(found, "mean_flux", 0) > 8


def test_uneven_noise_blanks_and_a_map_without_sources():
    mock = radiocnn.mock_field(RECIPE | {"survey": {"noise_contrast": 2.5}})
    pixels, flux = mock.restored.read() - 3, mock.catalogue_flux_ujy
    pixels[:150] = np.nan
    found = radiocnn.stack(mock.restored.with_pixels(pixels), mock.catalogue, rms_map=mock.rms_map)
    on = np.isfinite(found.sources["flux"])
    assert found.meta["noise_zones"] == 3 and on.mean() == pytest.approx(490 / 640, abs=0.02)
    assert pulls(found, "mean_flux", flux[on].mean()) < 2.5 and pulls(found, "median_flux", np.median(flux)) < 2.5
    empty = radiocnn.stack(mock.noise_map, mock.catalogue, rms_map=mock.rms_map)
    assert pulls(empty, "mean_flux", 0) < 3 and empty.table["upper_limit"].all() and " < " in str(empty)
