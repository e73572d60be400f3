"""The positions in a table: which columns hold them, in which unit and in which frame."""

import re

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord

from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.columns import Columns, decimals, name_key
from radiocnn.sky.units import table_unit

_RA_NAMES = (
    *("ra", "ra_deg", "ra_deg_cont", "raj2000", "ra_icrs", "alpha_j2000", "right_ascension"),
    *("ra_hms", "ra_hms_cont", "ra2000", "alphawin_j2000"),
)
_DEC_NAMES = (
    *("dec", "dec_deg", "dec_deg_cont", "dej2000", "decj2000", "de_icrs", "dec_icrs", "delta_j2000", "declination"),
    *("de", "de_deg", "dec_dms", "dec_dms_cont", "de2000", "dec2000", "deltawin_j2000"),
)
_SPLIT_NAMES = ("RAh", "RAm", "RAs", "DE-", "DEd", "DEm", "DEs")  # as journals print them
POSITION_NAMES = (*_RA_NAMES, *_DEC_NAMES)

_PART = r"[\s:hdms°'\"\u2032\u2033]"
_SEXAGESIMAL = re.compile(
    rf"^([-+]?)(\d{{1,3}})(?:{_PART}+|\.(?=\d+\.))(\d{{1,2}}(?:\.\d+(?={_PART}*$))??)"
    rf"(?:(?:{_PART}+|(?<=\.\d\d)\.|(?<=\.\d)\.)(\d{{1,2}}(?:\.\d*)?))?{_PART}*$"
)
_SEXAGESIMAL_UNIT = re.compile(r"(?i)\W*([hd])+\W*m+\W*s+(\.s+)?\W*|(sexagesimal)")
_FRAME_WORD = re.compile(r"(?i)\b([JB]?(19|20)\d\d(\.\d)?|ICRS|FK[45])\b")
_FRAMES = {
    **{key: key for key in ("icrs", "fk5", "fk4", "fk4noeterms", "galactic", "supergalactic")},
    **{"eqfk5": "fk5", "eqfk4": "fk4", "fk4noe": "fk4noeterms", "equatorial": "icrs", "j2000": "fk5", "b1950": "fk4"},
    **dict.fromkeys(("eclfk5", "ecliptic"), "barycentricmeanecliptic"),
}
_EQUATORIAL = ("icrs", "fk5", "fk4", "fk4noeterms")
# A system, and the column names (as keys) and descriptions that show it.
_SYSTEM_CLUES = (
    ("supergalactic", r"sg(l|b|lon|lat)|supergal.*", r"supergalactic[ .]l"),
    (
        "galactic",
        r"g(lon|lat|l|b).{0,4}|(l|b)(ii)?(deg|rad)?|gal(actic)?(l|b|lon|lat).*|(l|b|lon|lat)gal",
        r"galactic[ .]l",
    ),
    ("ecliptic", r"e(lon|lat).{0,4}|ecl.*", r"ecliptic[ .]l"),
)


def has_positions(table: Columns) -> bool:
    return _is_split(table) or bool(table.find(_RA_NAMES) or _skycoords(table))


def positions(table: Columns, columns: tuple[str, str] | None = None) -> tuple[np.ndarray, np.ndarray]:
    """ICRS RA and Dec in degrees, of every row. ``columns`` names the longitude and the latitude."""
    split = not columns and _is_split(table) and not table.find(_RA_NAMES)
    lon, lat = ("RAh", "DEd") if split else _find(table, columns)
    frame, equinox = _frame(table, lon)
    other = _frame(table, lat)[0]
    if other != frame and not (frame in _EQUATORIAL and other in ("icrs", "fk5")):  # Dec is often not described
        raise Refusal(f"{table.name} has {lon} and {lat} in different frames; name a pair with --columns RA DEC.")
    if split:
        lon_deg, lat_deg = _split_degrees(table)
    else:
        lon_deg, lat_deg = _degrees(table, lon, hours=frame in _EQUATORIAL), _degrees(table, lat, hours=False)
    if (lost := np.isnan(lon_deg + lat_deg)).any():  # dropping them would lower every count
        raise Refusal(f"{table.name}, row {table.frame.index[lost][0]}: there is no position; mend or remove that row.")
    table.require(lon, np.abs(lon_deg) <= 360, "is outside 360 degrees")
    table.require(lat, np.abs(lat_deg) <= 90, "is outside 90 degrees")
    if frame == "icrs":
        return lon_deg % 360, lat_deg
    icrs = SkyCoord(lon_deg, lat_deg, unit="deg", frame=frame, **({"equinox": equinox} if equinox else {})).icrs
    return icrs.ra.deg, icrs.dec.deg


def _is_split(table: Columns) -> bool:
    return set(_SPLIT_NAMES) - {"RAs", "DEs"} <= set(table.frame)


def _skycoords(table: Columns) -> list[tuple[str, str]]:
    """astropy stores a SkyCoord column NAME as NAME.ra and NAME.dec."""
    pairs = ((title, title.removesuffix("ra") + "dec") for title in table.frame if title.endswith(".ra"))
    return [pair for pair in pairs if pair[1] in table.frame]


def _find(table: Columns, columns: tuple[str, str] | None) -> tuple[str, str]:
    lon, lat = table.find(columns[:1] if columns else _RA_NAMES), table.find(columns[1:] if columns else _DEC_NAMES)
    if lon is not None and lat is not None:
        if lon == lat or name_key(lon) in map(name_key, (*_DEC_NAMES, "glat")):
            raise Refusal(f"{lon} and {lat} of {table.name} are not RA and Dec in that order; change --columns.")
        return lon, lat
    if not columns and len(pairs := _skycoords(table)) == 1:
        return pairs[0]
    likely = sorted(table.frame, key=lambda title: not re.search(r"(?i)(^|[\W_])(ra|de|alpha|delta|gl[oa])", title))
    known, sought = ", ".join(likely[:8]), " and ".join(columns or ("RA", "Dec"))
    raise Refusal(f"{table.name} has no {sought} among its columns ({known}); name them with --columns RA DEC.")


def _frame(table: Columns, title: str) -> tuple[str, str]:
    """astropy's name for a column's frame, and its equinox."""
    system, equinox = table.systems.get(title) or _system_from_words(table, title)
    year = re.search(r"(?i)\b([JB]?)(\d{4}(?:\.\d+)?)\b", equinox)
    if not system and year:  # the FITS standard's rule; J2000 alone is taken as ICRS, which is within 0.03" of it
        besselian = year[1].upper() == "B" or (not year[1] and float(year[2]) < 1984)
        system = "fk4" if besselian else "icrs" if float(year[2]) == 2000 else "fk5"
    frame = _FRAMES.get(name_key(system or "icrs"))
    if frame in ("icrs", "galactic", "supergalactic") and (system or not equinox):
        return frame, ""
    if frame is None or (equinox and not year):
        unknown = f"{system} {equinox}".strip()
        raise Refusal(f"{table.name} gives {title} in the unknown frame '{unknown}'; convert the positions to ICRS.")
    return frame, f"{'B' if frame.startswith('fk4') else 'J'}{year[2]}" if year else ""


def _system_from_words(table: Columns, title: str) -> tuple[str, str]:
    """From the column's name, else its unit or description, else the table's keywords."""
    key, note = name_key(title.split(".")[-1]), table.notes.get(title, "").lower()
    equatorial = key in map(name_key, POSITION_NAMES)
    for system, name, description in () if equatorial else _SYSTEM_CLUES:
        if re.fullmatch(name, key) or re.search(description, note):
            return system, ""
    for words in (key, table.units.get(title, "").lower(), re.sub(r"\bep(och)?\W*j?[\d.]+", "", note)):
        if "icrs" in words:
            return "icrs", ""
        if found := re.search(r"(?<!\d)(b1[89]\d\d|1950|2000)(?!\d)", words):  # but J2016 is a date, as in Gaia's
            return "", found[1]
        if "fk4" in words:
            return "fk4", ""
    system, equinox = table.stated(["radesys", "radecsys"]), table.stated(["equinox"])
    if equatorial and _FRAMES.get(name_key(system), "icrs") not in _EQUATORIAL:  # it is that of other columns
        return "icrs", ""
    if not re.search("[1-9]", equinox):  # EPOCH is the old name of EQUINOX, and now the date of the positions
        equinox = "1950" if re.fullmatch(r"B?1950(\.0*)?", table.stated(["epoch"])) else ""
    return system, equinox


def _split_degrees(table: Columns) -> tuple[np.ndarray, np.ndarray]:
    def total(whole: str, minutes: str, seconds: str) -> np.ndarray:
        finest = np.nan_to_num(table.numbers(seconds)) if seconds in table.frame else 0
        return np.abs(table.numbers(whole)) + table.numbers(minutes) / 60 + finest / 3600

    south = table.frame["DE-"].astype("string").fillna("").str.strip().isin(["-", "\u2212"]).to_numpy()
    return 15 * total("RAh", "RAm", "RAs"), np.where(south, -1, 1) * total("DEd", "DEm", "DEs")


def _unit(table: Columns, title: str) -> tuple[float | None, bool]:
    """The degrees in a column's unit, if it states one, and whether that unit is sexagesimal."""
    stated = _FRAME_WORD.sub("", table.units.get(title, "")).strip(" ,;")
    if not stated:
        suffix = re.search(r"(?i)(?:[\W_]|^ra|^dec?)(rad|radians?|h|hrs?|hours?)$", title)
        stated = suffix[1] if suffix else ""
    if found := _SEXAGESIMAL_UNIT.fullmatch(stated):
        return {"h": 15.0, "d": 1.0}.get((found[1] or "").lower()), True
    if not stated:
        return None, False
    unit = table_unit(re.sub(r"(?i)^dec(imal|\.)\s*", "", stated))
    if unit is None or not unit.is_equivalent(u.deg):
        raise Refusal(f"{table.name} gives {title} in '{stated}', which is no known unit of angle; write deg or rad.")
    return float(unit.to(u.deg)), False


def _degrees(table: Columns, title: str, hours: bool) -> np.ndarray:
    """Sexagesimal values are in ``hours`` unless they say otherwise. astropy would parse a million in minutes."""
    unit_deg, sexagesimal = _unit(table, title)
    if table.is_numeric(title) and not sexagesimal:
        return table.frame[title].to_numpy(float, na_value=np.nan) * (unit_deg or 1)
    text = table.text(title)
    decimal = decimals(text.str.removesuffix("°")) * (unit_deg or 1)
    if sexagesimal:
        table.require(title, np.isnan(decimal), "is not sexagesimal, as its unit says", "mend the unit")
    parts = text.str.replace(",", ".").str.extract(_SEXAGESIMAL)
    whole, minutes, seconds = (parts[i].astype("Float64").to_numpy(float, na_value=np.nan) for i in (1, 2, 3))
    in_degrees, in_hours = (text.fillna("").str.contains(mark).to_numpy(bool) for mark in ("[d°]", "h"))
    unmarked = np.isnan(decimal) & ~np.isnan(whole) & ~in_degrees & ~in_hours
    if hours and unit_deg == 1 and not sexagesimal and not (whole > 24).any():
        table.require(title, ~unmarked, "may be hours or degrees", "give the column the unit h:m:s or d:m:s")
    per_unit = np.select([in_degrees, in_hours], [1, 15], unit_deg or (15 if hours else 1))
    per_unit = per_unit * np.where(parts[0].fillna("") == "-", -1, 1)
    values = np.where(np.isnan(decimal), per_unit * (whole + minutes / 60 + np.nan_to_num(seconds) / 3600), decimal)
    good = (np.isfinite(values) & ~(minutes >= 60) & ~(seconds > 60)) | text.isna().to_numpy()
    table.require(title, good, "is no angle in degrees or sexagesimal")
    return values
