import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from radiocnn import Refusal, read_catalogue
from radiocnn.sky.counttable import read_count_table

RA, DEC = [150.25, 359.5], [-0.169722222, 2.5]
CSV = "id,ra,dec,z,kind\n1,150.25,-0.169722222,0.7,SFG\n2,359.5,2.5,,AGN\n"


def read(tmp_path, text, **options):
    (tmp_path / "list.txt").write_text(text, "utf-8")
    return read_catalogue(tmp_path / "list.txt", **options)


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        "My sources, with RA and Dec\n\n" + CSV + ",,,,\n",
        "RA;DEC\n150,25;-0,169722222\n359,5;2,5\n",
        "RA\tDec\ndeg\tdeg\n150.25\t-0.169722222\n-0.5\t2.5\n",
        '"RA (deg)","Dec (deg)"\n"150.25","\u22120.169722222"\n,\n"359.5","+2.5"\n',
        "RAJ2000,DEJ2000\n10:01:00,-00:10:11\n23:58:00.0,+02:30:00\n",
        "ra|dec\n10 01 00|-00 10 11\n23h58m00s|2d30m00s\n",
        "ra [h],dec\n10.0166666667,-0.169722222\n23.9666666667,2.5\n",
        "# Source list\n\n# Source_id RA E_RA DEC\n  0 150.25 0.1 -0.169722222\n  1 359.5 0.1 2.5\n",
        "#  name ra_deg_cont dec_deg_cont  flux comment\n#    --       [deg]        [deg] [mJy]\n a 150.25 "
        "-0.169722222 1\n b 359.5 2.5 1\n",
    ],
)
def test_text_forms(tmp_path, text):
    found = read(tmp_path, text)
    np.testing.assert_allclose([found.ra_deg, found.dec_deg], [RA, DEC], atol=1e-7)


@pytest.mark.parametrize(
    ("name", "kind"), [("a.fits", "fits"), ("a.FITS", "fits"), ("a.xml", "votable"), ("a.ecsv", "ascii.ecsv")]
)
def test_binary_forms(tmp_path, name, kind):
    Table({"RA": np.radians(RA), "DEC": np.radians(DEC)}, units=["rad", "rad"]).write(tmp_path / name, format=kind)
    if kind == "votable":  # with IDs that differ from the names
        (tmp_path / name).write_text((tmp_path / name).read_text().replace('ID="', 'ID="col_'))
    found = read_catalogue(tmp_path / name)
    np.testing.assert_allclose([found.ra_deg, found.dec_deg], [RA, DEC])


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("0.5 < z < 1", [0]),
        ("z != 3", [0]),
        ("kind == 'AGN' or z > 9", [1]),
        ("(id > 0) & (Dec * 2 > 1)", [1]),
        ("not id == 1", [1]),
    ],
)
def test_row_selections(tmp_path, where, kept):
    np.testing.assert_array_equal(read(tmp_path, CSV, where=where).ra_deg, np.array(RA)[kept])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("ra,dec\n", {}, "no rows"),
        ("1,2\n3,4\n", {}, "no header line"),
        ("ra,y\n1,2\n", {}, "--columns"),
        ("ra,dec\n1,2\n3,north\n", {}, "row 3: dec 'north'"),
        ("ra,dec\n1,2\n#REF!,3\n", {}, "row 3: ra '#REF!'"),
        ("ra,dec\n1,2\n,3\n", {}, "row 3: there is no position"),
        ("ra,dec\n1,95\n", {}, "outside 90"),
        ("ra,dec\n150,25,2,5\n", {}, "more values"),
        ("id ra dec\n1 2 3\n4 5\n6 7 8\n", {}, "row 3"),
        (CSV, {"where": "z > 5"}, "change --where"),
        (CSV, {"where": "redshift > 5"}, "no column redshift"),
        (CSV, {"where": "z > 0 & id < 2"}, "needs a condition"),
        (CSV, {"where": "len(z) > 0"}, "needs a condition"),
    ],
)
def test_refusals(tmp_path, text, options, message):
    with pytest.raises(Refusal, match=message):
        read(tmp_path, text, **options)


@given(
    st.integers(0, len(CSV)), st.text('0159.,;:-+e "#\n\tradec\0é', max_size=6), st.text("z<>=&()1 .'and", max_size=9)
)
def test_fuzzed_tables_are_read_or_refused(tmp_path_factory, place, junk, where):
    path = tmp_path_factory.mktemp("fuzz") / "table.csv"
    counts = "flux_uJy,s25_dnds\n1,0.1\n10,1\n100,4\n"
    for text, values in (
        (CSV, lambda: read_catalogue(path, where or None).dec_deg),
        (counts, lambda: read_count_table(path).ln_n),
    ):
        path.write_text(text[:place] + junk + text[place + 1 :], "utf-8")
        try:
            assert np.isfinite(values()).all()
        except Refusal as refusal:
            assert "\n" not in str(refusal)
