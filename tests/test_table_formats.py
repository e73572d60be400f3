"""Catalogues as archives, journals and source finders write them: no row, unit or frame is lost."""

import bz2
import gzip
import lzma

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import FK5, SkyCoord
from astropy.io import fits
from astropy.table import MaskedColumn, Table

from radiocnn import Catalogue, Refusal, read_catalogue
from radiocnn.sky.tables import read_columns

SKY = SkyCoord([20.5, 20.75, 21.0], [-0.25, 10.5, -45.125], unit="deg")
ROWS = list(zip(SKY.ra.deg, SKY.dec.deg, strict=True))
FK4 = SKY.fk4
RULE = "-" * 80
DESCRIPTION = f"""Byte-by-byte Description of file: table1.dat
{RULE}
   Bytes Format Units   Label  Explanations
{RULE}
   1-  2 I2     h       RAh    Hour of right ascension (J2000)
   4-  5 I2     min     RAm    Minute of right ascension
   7- 10 F4.1   s       RAs    Second of right ascension
      12 A1     ---     DE-    Sign of declination
  13- 14 I2     deg     DEd    Degree of declination
  16- 17 I2     arcmin  DEm    Arcminute of declination
  19- 20 I2     arcsec  DEs    Arcsecond of declination
{RULE}
"""
SPLIT_ROWS = "01 22 00.0 -00 15 00\n01 23 00.0 +10 30 00\n01 24 00.0 -45 07 30\n"


def rows(form, sky=SKY):
    pairs = zip(sky.spherical.lon.deg, sky.spherical.lat.deg, strict=True)
    return "".join(form.format(i=i, ra=ra, dec=dec) + "\n" for i, (ra, dec) in enumerate(pairs, 1))


def plain(sky=SKY, names=("ra", "dec"), **options):
    return Table([sky.spherical.lon.deg, sky.spherical.lat.deg], names=names, **options)


def assert_read(source, kept=slice(None), **options):
    found = read_catalogue(source, **options)
    np.testing.assert_allclose(np.column_stack([found.ra_deg, found.dec_deg]), np.array(ROWS)[kept], rtol=0, atol=2e-6)


def saved(tmp_path, text, name="list.txt"):
    (tmp_path / name).write_text(text, "utf-8")
    return tmp_path / name


TEXTS = {
    "a sentence under the header": "# id ra dec z\n# RA and Dec are J2000\n" + rows("{i} {ra} {dec} 0.5"),
    "a sentence as long as a row": "# id ra dec z\n# RA Dec in degrees\n" + rows("{i} {ra} {dec} 0.5"),
    "a long preamble": "# note\n" * 700 + "ra,dec\n" + rows("{ra},{dec}"),
    "units after spaced names": "# id RA (deg) Dec (deg)\n" + rows("{i} {ra} {dec}"),
    "SExtractor": "#   1 NUMBER  Running number\n#   2 FLUX_APER  Flux [count]\n#   4 ALPHA_J2000  Right ascension "
    "[deg]\n#   5 DELTA_J2000  Declination [deg]\n" + rows("{i} 1 2 {ra} {dec}"),
    "IPAC": "\\fixlen = T\n|  ra    |  dec    |\n| double | double  |\n| deg    | deg     |\n"
    + rows(" {ra:8.3f} {dec:9.3f}"),
    "a journal's table": f"Title: Sources\n{'=' * 80}\n{DESCRIPTION}{SPLIT_ROWS}",
    "VizieR": "#Table\tx:\n_RAJ2000\t_DEJ2000\tRAJ2000\tDEJ2000\ndeg\tdeg\tdeg\tdeg\n---\t---\t---\t---\n"
    + rows("{ra}\t{dec}\t{ra}\t{dec}"),
    "VizieR in sexagesimal": 'RAJ2000;DEJ2000\n"h:m:s";"d:m:s"\n-----;-----\n01 22.0;-00 15\n01 23 00;+10 30 00\n'
    "01 24 00;-45 07.5\n",
    "Gaia's null": "# %ECSV 1.0\n# ---\n# delimiter: ','\n# datatype:\n# - {name: ra, datatype: float64}\n"
    "# - {name: dec, datatype: float64}\n# - {name: n, datatype: int16}\nra,dec,n\n" + rows("{ra},{dec},null"),
    "radians": "ra (Radians),dec (Radians)\n" + "".join(f"{ra},{dec}\n" for ra, dec in np.radians(ROWS)),
    "sexagesimal degrees": "ra [d:m:s],dec\n20:30:00,-0.25\n20:45:00,10.5\n21:00:00,-45.125\n",
    "a frame in brackets": "RA (B1950),Dec (B1950)\n" + rows("{ra},{dec}", FK4),
    "an equinox in a comment": "# Equinox : 1950.0\n# RA DEC\n" + rows("{ra} {dec}", FK4),
    "a quoted #": "name,ra,dec\n" + rows('"#{i}",{ra},{dec}'),
    "a note of two lines": "ra,dec,note\n" + rows('{ra},{dec},"seen\ntwice"'),
    "a row that is commented out": "ra,dec\n#1,2\n" + rows("{ra},{dec}"),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text(tmp_path, form):
    assert_read(saved(tmp_path, TEXTS[form]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,ra,dec\na,1,2\n#b,3,4\n", "row 3: a row that starts with #"),
        ("name ra dec\n#1 1 2\nb 3 4\n", "row 2: a row that starts with #"),
        ('note,ra,dec\n"a,1,2\nb",3,4\nc,5,6\n', "row 2: a quote is not closed"),
        ('ra,dec,note\n1,2,"a\n3,4,b\n5,6,c"\n', "row 2: a quote is not closed"),
        ("name,ra,dec\na,,\nb,3,4\n", "row 2: there is no position"),
        ("ra (furlong),dec\n1,2\n", "'furlong', which is no known unit"),
        ("ra [deg],dec\n10:00:00,2\n", "hours or degrees"),
        ("RA_1,DEC_1,RA_2,DEC_2\n1,2,3,4\n", "RA_1, DEC_1.*--columns"),
        ("# columns: ra dec z\n1 2 3\n", "differs from the 4 names"),
        ("# id ra dec\n# ra dec id\n1 2 3\n", "either could be the header"),
        ("# ra dec\n1 2\n# dec ra\n3 4\n", "row 3: another table"),
        ("# RADESYS = GAPPT\nra,dec\n1,2\n", "unknown frame 'GAPPT'"),
        ("id,ra,dec\n1,1,2\n2,3,4\nTotal,4,6\n", "row 4: the last row sums up"),
        ("r\0a\0,\0d\0e\0c\0", "not UTF-8"),
    ],
)
def test_text_that_could_be_misread(tmp_path, text, cause):
    with pytest.raises(Refusal, match=cause):
        read_catalogue(saved(tmp_path, text))


def test_a_table_from_cds_with_its_readme(tmp_path):
    saved(tmp_path, f"J/X/1  Sources\n{RULE}\n\n{DESCRIPTION}\nHistory:\n{RULE}\n(End)\n", "ReadMe")
    assert_read(saved(tmp_path, SPLIT_ROWS, "table1.dat"))


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
@pytest.mark.parametrize("form", ["ascii.csv", "ascii.ecsv", "fits", "votable", "parquet"])
def test_compressed_tables(tmp_path, codec, form):
    plain().write(tmp_path / "plain", format=form)
    (tmp_path / "packed").write_bytes(codec.compress((tmp_path / "plain").read_bytes()))
    assert_read(tmp_path / "packed")


def test_the_units_of_a_voparquet_file(tmp_path):
    table = Table({"ra": SKY.ra.to(u.rad), "dec": SKY.dec.to(u.rad)})
    described = {name: {"unit": "rad", "ucd": f"pos.eq.{name}", "utype": ""} for name in table.colnames}
    table.write(tmp_path / "list.parquet", format="parquet.votable", metadata=described)
    assert_read(tmp_path / "list.parquet")


def test_parquet_from_pandas(tmp_path):
    frame = plain().to_pandas().assign(name=["a", None, "c"], z=[0.1, None, 2], n=pd.array([1, None, 3]))
    frame.to_parquet(tmp_path / "list.parquet")
    assert_read(tmp_path / "list.parquet")
    assert_read(tmp_path / "list.parquet", [0], where="name != 'c' and z < 5 and n > 0")
    assert_read(tmp_path / "list.parquet", [0], where="name != 'c'")


@pytest.mark.parametrize("name", ["a.fits", "a.ecsv", "a.parquet", None])
@pytest.mark.parametrize("frame", ["icrs", "galactic", "fk4"])
def test_skycoord_columns(tmp_path, name, frame):
    table = Table({"z": [1, 2, 3], "where": SKY.transform_to(frame)})
    if name:
        table.write(tmp_path / name)
    assert_read(tmp_path / name if name else table)


@pytest.mark.parametrize(("unit", "per_degree"), [("radians", np.pi / 180), ("DEGREES", 1), ("arcsec", 3600)])
def test_units_in_fits(tmp_path, unit, per_degree):
    hdu = fits.table_to_hdu(Table({"ra": SKY.ra.deg * per_degree, "dec": SKY.dec.deg * per_degree}))
    hdu.header.update(TUNIT1=unit, TUNIT2=unit)
    hdu.writeto(tmp_path / "a.fits")
    assert_read(tmp_path / "a.fits")
    fits.setval(tmp_path / "a.fits", "TUNIT1", value="pixel", ext=1)
    with pytest.raises(Refusal, match="no known unit of angle"):
        read_catalogue(tmp_path / "a.fits")


@pytest.mark.parametrize(
    ("sky", "names", "meta"),
    [
        (SKY.galactic, ("GLON", "GLAT"), {}),
        (SKY.galactic, ("l", "b"), {"EQUINOX": 2000}),
        (SKY.barycentricmeanecliptic, ("ELON", "ELAT"), {}),
        (FK4, ("RAB1950", "DEB1950"), {}),
        (FK4, ("ra", "dec"), {"RADESYS": "FK4"}),
        (FK4, ("ra", "dec"), {"EPOCH": 1950.0}),
        (SKY.transform_to(FK5(equinox="J1975")), ("ra", "dec"), {"RADESYS": "FK5", "EQUINOX": 1975.0}),
        (SKY, ("RAJ2000", "DEJ2000"), {"EQUINOX": 1950.0}),
        (SKY, ("ra", "dec"), {"EPOCH": 51950.0, "EQUINOX": 0.0}),
        (SKY, ("RAJ2016", "DEJ2016"), {}),
        (SKY, ("ra", "dec"), {"RADESYS": "GALACTIC"}),
    ],
)
def test_frames_from_names_and_keywords(tmp_path, sky, names, meta):
    plain(sky, names, meta=meta).write(tmp_path / "a.fits")
    assert_read(tmp_path / "a.fits", columns=names)


@pytest.mark.parametrize("names", [("RA", "GLAT"), ("GLON", "DEC"), ("DEC", "RA")])
def test_columns_that_are_no_pair(names):
    with pytest.raises(Refusal, match="--columns"):
        read_catalogue(plain(names=names), columns=names)


@pytest.mark.parametrize("reference", [' ref="old"', ""])
def test_the_frame_of_a_votable(tmp_path, reference):
    plain(FK4).write(tmp_path / "a.vot", format="votable")
    text = (tmp_path / "a.vot").read_text().replace("<FIELD", "<FIELD" + reference)
    assert_read(saved(tmp_path, text.replace("<TABLE>", '<COOSYS ID="old" system="eq_FK4" equinox="B1950"/><TABLE>')))


def test_several_tables_in_one_file(tmp_path):
    def write(name, *tables):
        fits.HDUList([fits.PrimaryHDU(), *map(fits.table_to_hdu, tables)]).writeto(tmp_path / name)
        return tmp_path / name

    cards = Table({"Field Header Card": [["SIMPLE", "END"]]})
    assert_read(write("ldac.cat", cards, plain()[:1], cards, plain()[1:]))
    with pytest.raises(Refusal, match="2 tables whose columns differ"):
        read_catalogue(write("two.fits", plain(), plain(units=[u.rad, u.rad])))


@pytest.mark.parametrize("name", ["a.fits", "a.csv", "a.ecsv"])
@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("z <= 0.2", [0]),
        ("z == 0.4 / 2", [0]),
        ("not z >= 1", [0]),
        ("~(z >= 1)", [0]),
        ("not (z > 1 and small > 0)", [0]),
        ("z > 1 or small == 100", [1, 2]),
        ("id == 9007199254740993", [2]),
        ("id != 9007199254740993", [0]),
        ("small * 100 > 9000", [1]),
        ("small < 1000 and kind != 'AGN'", [0]),
        ("small == '100'", [1]),
        ("not (small - 1) / (small - 1) > 2", [1, 2]),
        ("good", [0, 2]),
        ("good == False", [1]),
    ],
)
def test_selections_keep_types_and_drop_missing_values(tmp_path, name, where, kept):
    table, gap = plain(), [False, True, False]
    table["z"] = np.array([0.2, np.nan, 1.5], "f8" if name == "a.csv" else "f4")
    table["id"] = MaskedColumn([2**53, 0, 2**53 + 1], mask=gap)
    table["kind"] = MaskedColumn(["SFG", "", "AGN"], mask=gap)
    table["small"], table["good"] = np.array([1, 100, 3], "u1"), [True, False, True]
    table.write(tmp_path / name)
    assert_read(tmp_path / name, kept, where=where)


def test_a_selection_on_a_vector_column():
    table = plain()
    table["FLUX_APER"] = np.ones((3, 5))
    with pytest.raises(Refusal, match="FLUX_APER, a vector column"):
        read_catalogue(table, "FLUX_APER > 0")


def test_repeated_positions_count_once(tmp_path):
    path = saved(tmp_path, "z,ra,dec\n" + rows("1,{ra},{dec}") + rows("2,{ra},{dec}"))
    assert_read(path)
    assert_read(path, where="z == 2")
    assert_read(Catalogue("twice", *np.tile(np.transpose(ROWS), 2)))
    assert read_catalogue(path).n_repeated == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("map\n007.fits\nmy map.fits\n", {"map": ["007.fits", "my map.fits"]}),
        ("# my map list\nmap,residuals\n#old,x\n007,NA\nmap,\n", {"map": ["007", "map"], "residuals": ["NA", ""]}),
    ],
)
def test_tables_of_file_names(tmp_path, text, expected):
    table = read_columns(saved(tmp_path, text), "list of fields", ("map", "residual"), numeric=False)
    assert table.frame.fillna("").to_dict("list") == expected
