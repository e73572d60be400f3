"""A catalogue of positions."""

import re
from dataclasses import dataclass
from pathlib import Path

import astropy.units as u
import numpy as np
import pandas as pd
from astropy.coordinates import SkyCoord
from astropy.table import Table
from astropy.wcs import WCS

from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.selection import select
from radiocnn.sky.tables import Columns, read_columns

RA_NAMES = (
    "ra",
    "ra_deg",
    "ra_deg_cont",
    "raj2000",
    "ra_icrs",
    "alpha_j2000",
    "right_ascension",
    "ra_hms",
    "ra_hms_cont",
)
DEC_NAMES = (
    *("dec", "dec_deg", "dec_deg_cont", "dej2000", "decj2000", "de_icrs", "dec_icrs", "delta_j2000", "declination"),
    *("de", "de_deg", "dec_dms", "dec_dms_cont"),
)
_PART = r"[\s:hdms°'\"\u2032\u2033]"
_SEXAGESIMAL = re.compile(
    rf"^([-+]?)(\d{{1,3}})(?:{_PART}+|\.(?=\d+\.))(\d{{1,2}})(?:{_PART}+|\.)(\d{{1,2}}(?:\.\d*)?){_PART}*$"
)


@dataclass(frozen=True, eq=False)
class Catalogue:
    """ICRS positions."""

    name: str
    ra_deg: np.ndarray
    dec_deg: np.ndarray

    @classmethod
    def from_pixels(cls, x: np.ndarray, y: np.ndarray, wcs: WCS, name: str = "array") -> "Catalogue":
        positions = wcs.pixel_to_world(x, y).icrs
        return cls(name, positions.ra.deg, positions.dec.deg)

    def pixels(self, wcs: WCS) -> tuple[np.ndarray, np.ndarray]:
        """x and y; NaN for positions that the projection cannot show."""
        return wcs.world_to_pixel(SkyCoord(self.ra_deg, self.dec_deg, unit="deg"))

    def write(self, path: str | Path, flux_ujy: np.ndarray) -> None:
        Table({"ra": self.ra_deg * u.deg, "dec": self.dec_deg * u.deg, "flux": flux_ujy * u.uJy}).write(path)


def read_catalogue(
    source: Catalogue | Table | str | Path, where: str | None = None, columns: tuple[str, str] | None = None
) -> Catalogue:
    """Read positions in degrees or sexagesimal. ``columns`` names the two to use."""
    if isinstance(source, Catalogue):
        return source
    table = read_columns(source, "catalogue", columns or (*RA_NAMES, *DEC_NAMES))
    if table.frame.empty:
        raise Refusal(f"{table.name} has no rows; give a catalogue with positions to stack.")
    ra_deg, dec_deg = positions(table, columns)
    chosen = select(table, where) if where else np.ones(len(ra_deg), bool)
    if not chosen.any():
        raise Refusal(f"No row of {table.name} passes '{where}'; change --where.")
    if (lost := chosen & np.isnan(ra_deg + dec_deg)).any():  # dropping them would lower every count
        raise Refusal(f"{table.name}, row {table.frame.index[lost][0]}: there is no position; mend or remove that row.")
    return Catalogue(table.name, ra_deg[chosen], dec_deg[chosen])


def positions(table: Columns, columns: tuple[str, str] | None = None) -> tuple[np.ndarray, np.ndarray]:
    ra, dec = table.find(columns[:1] if columns else RA_NAMES), table.find(columns[1:] if columns else DEC_NAMES)
    if ra is None or dec is None:
        known = ", ".join(list(table.frame)[:8])
        raise Refusal(f"{table.name} has no RA and Dec among its columns ({known}); name them with --columns RA DEC.")
    ra_deg, dec_deg = _degrees(table, ra, 15), _degrees(table, dec, 1)
    table.require(ra, ~(np.abs(ra_deg) > 360), "is outside 360 degrees")
    table.require(dec, ~(np.abs(dec_deg) > 90), "is outside 90 degrees")
    return ra_deg % 360, dec_deg


def _degrees(table: Columns, title: str, sexagesimal_deg: float) -> np.ndarray:
    """Vectorised, since astropy parses a million sexagesimal strings in minutes."""
    unit = u.Unit(
        table.units.get(title, "").lower().replace("hours", "h").replace("degrees", "deg"), parse_strict="silent"
    )
    scale = 15.0 if unit == u.hour else unit.to(u.deg) if unit.is_equivalent(u.deg) else 1.0
    if pd.api.types.is_numeric_dtype(table.frame[title]):
        return table.numbers(title) * scale
    text = table.text(title)
    decimal = pd.to_numeric(text.str.removesuffix("°"), errors="coerce").to_numpy(float, na_value=np.nan) * scale
    parts = text.str.extract(_SEXAGESIMAL)
    whole, minutes, seconds = (parts[i].astype("Float64").to_numpy(float, na_value=np.nan) for i in (1, 2, 3))
    sign = np.where(parts[0].fillna("") == "-", -1, 1)
    per_unit = np.where(text.fillna("").str.contains("[d°]"), 1, sexagesimal_deg)
    values = np.where(np.isnan(decimal), sign * per_unit * (whole + minutes / 60 + seconds / 3600), decimal)
    good = (np.isfinite(values) & ~(minutes >= 60) & ~(seconds > 60)) | text.isna().to_numpy()
    table.require(title, good, "is no angle in degrees or sexagesimal")
    return values
