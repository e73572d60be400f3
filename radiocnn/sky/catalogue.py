"""A catalogue of positions."""

from dataclasses import dataclass, replace
from pathlib import Path

import astropy.units as u
import numpy as np
import pandas as pd
from astropy.coordinates import SkyCoord
from astropy.table import Table
from astropy.wcs import WCS

from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.positions import POSITION_NAMES, positions
from radiocnn.sky.selection import select
from radiocnn.sky.tables import read_columns


@dataclass(frozen=True, eq=False)
class Catalogue:
    """ICRS positions. ``n_repeated`` rows were left out because they repeat an earlier row's position."""

    name: str
    ra_deg: np.ndarray
    dec_deg: np.ndarray
    n_repeated: int = 0

    @classmethod
    def from_pixels(cls, x: np.ndarray, y: np.ndarray, wcs: WCS, name: str = "array") -> "Catalogue":
        positions = wcs.pixel_to_world(x, y).icrs
        return cls(name, positions.ra.deg, positions.dec.deg)

    def pixels(self, wcs: WCS) -> tuple[np.ndarray, np.ndarray]:
        """x and y; NaN for positions that the projection cannot show."""
        return wcs.world_to_pixel(SkyCoord(self.ra_deg, self.dec_deg, unit="deg"))

    def distinct(self) -> "Catalogue":
        """Each position once. A repeat would count as another source, and as another measurement of the noise."""
        first = ~pd.DataFrame(np.column_stack([self.ra_deg, self.dec_deg]).astype(float)).duplicated().to_numpy()
        if first.all():
            return self
        n_repeated = self.n_repeated + int((~first).sum())
        return replace(self, ra_deg=self.ra_deg[first], dec_deg=self.dec_deg[first], n_repeated=n_repeated)

    def write(self, path: str | Path, flux_ujy: np.ndarray) -> None:
        Table({"ra": self.ra_deg * u.deg, "dec": self.dec_deg * u.deg, "flux": flux_ujy * u.uJy}).write(path)


def read_catalogue(
    source: Catalogue | Table | str | Path, where: str | None = None, columns: tuple[str, str] | None = None
) -> Catalogue:
    """Read a catalogue's distinct positions.

    Parameters
    ----------
    source : path, Table, table HDU, SkyCoord or Catalogue
        The catalogue.
    where : str
        A selection of rows, such as '0.5 < z < 1 and K < 24'.
    columns : pair of str
        The names of the RA and Dec columns.

    Returns
    -------
    Catalogue
        ICRS positions, in degrees.

    Examples
    --------
    >>> catalogue = radiocnn.read_catalogue("galaxies.fits", where="z > 1")
    """
    if isinstance(source, Catalogue):
        return source.distinct()
    table = read_columns(source, "catalogue", columns or POSITION_NAMES)
    if table.frame.empty:
        raise Refusal(f"{table.name} has no rows; give a catalogue with positions to stack.")
    if where:
        table = replace(table, frame=table.frame[select(table, where)])
        if table.frame.empty:
            raise Refusal(f"No row of {table.name} passes '{where}'; change --where.")
    return Catalogue(table.name, *positions(table, columns)).distinct()
