"""Every file of the sample data's ``awkward`` folder, but for the list of fields."""

import numpy as np
import pytest

import radiocnn
from bayes.curve import ln_n_from_euclidean
from radiocnn import Refusal, read_catalogue
from radiocnn.sky.counttable import read_count_table
from radiocnn.sky.radiomap import Window
from radiocnn.sky.region import read_region

RA, DEC = np.array([150.1, 150.2, 150.3]), np.array([-30.1, -30.2, -30.3])
READ = [
    *("commented.txt", "two_tables.fits", "radians.fits", "b1950.vot", "plain.csv.gz", "sources.parquet", "gaia.csv"),
    *("gaia.ecsv", "ldac.cat", "vizier.tsv", "vizier.vot", "table.mrt", "skycoord.fits"),
]


@pytest.fixture
def awkward(samples):
    return samples / "awkward"


@pytest.mark.parametrize(
    ("name", "options", "rows"),
    [
        *((name, {}, [0, 1, 2]) for name in READ),
        ("galactic.fits", {"columns": ("GLON", "GLAT")}, [0, 1, 2]),
        ("match.csv", {"columns": ("RA_2", "DEC_2")}, [0, 1, 2]),
        ("selection.fits", {"where": "z<=0.2"}, [0]),
        ("selection.fits", {"where": "not z>=1"}, [0]),
        ("selection.fits", {"where": "id == 5853498713190525697"}, [1]),
    ],
)
def test_positions(awkward, name, options, rows):
    found = read_catalogue(awkward / name, **options)
    np.testing.assert_allclose([found.ra_deg, found.dec_deg], [RA[rows], DEC[rows]], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("hash_ids.csv", {}, "row 3: a row that starts with #"),
        ("stray_quotes.csv", {}, "row 2: a quote is not closed"),
        ("match.csv", {}, "RA_1.*--columns"),
        ("vector.fits", {"where": "FLUX_APER > 0"}, "FLUX_APER, a vector column"),
    ],
)
def test_refused_catalogues(awkward, name, options, cause):
    with pytest.raises(Refusal, match=cause):
        read_catalogue(awkward / name, **options)


def test_count_tables(awkward):
    with pytest.raises(Refusal, match="'26,827' may mark thousands"):
        read_count_table(awkward / "counts.tsv")
    expected = ln_n_from_euclidean(np.array([10, 30, 100]), np.array([2.63, 3.94, 5.25]))
    np.testing.assert_allclose(read_count_table(awkward / "counts_per_deg2.csv").ln_n, expected, atol=2e-3)


@pytest.mark.parametrize("name", ["convl.fits", "cleanbmj.fits", "speclnmf.fits"])
def test_maps(awkward, name):
    found = radiocnn.inspect(awkward / name)
    keys = ("bmaj_arcsec", "bmin_arcsec", "bpa_deg", "frequency_hz")
    assert [found[key] for key in keys] == pytest.approx([32, 28, 40, 940e6])


def test_regions(awkward):
    wcs, window = radiocnn.read_map(awkward / "convl.fits").wcs, Window(0, 0, 200, 200)
    assert read_region(awkward / "hole.reg").covers(wcs, window).sum() == 940
    radius_arcsec = 7 * np.hypot(*np.mgrid[-100:100, -100:100])
    circle = read_region(awkward / "mask.crtf").covers(wcs, window)
    assert circle[radius_arcsec < 279.9].all() and not circle[radius_arcsec > 280.1].any()
