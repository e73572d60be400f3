"""A catalogue of positions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import astropy.units as u
import numpy as np
import pandas as pd
from astropy.coordinates import SkyCoord
from astropy.table import Table
from astropy.wcs import WCS

from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.columns import Columns
from radiocnn.sky.positions import POSITION_NAMES, positions
from radiocnn.sky.selection import select
from radiocnn.sky.tables import read_columns


@dataclass(frozen=True, eq=False)
class Catalogue:
    """ICRS positions, with any ``columns`` of numbers.

    ``kept`` marks them among the rows that were read. ``n_repeated`` rows were left out because they repeat an earlier
    row's position. ``excluded`` are the rows that a selection left out, which a stack still fits as neighbours.
    """

    name: str
    ra_deg: np.ndarray
    dec_deg: np.ndarray
    n_repeated: int = 0
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    kept: np.ndarray | None = None
    excluded: "Catalogue | None" = None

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
        kept = np.ones(len(first), bool) if self.kept is None else self.kept.copy()
        kept[np.flatnonzero(kept)[~first]] = False
        return replace(self[first], n_repeated=self.n_repeated + int((~first).sum()), kept=kept)

    def __getitem__(self, rows: np.ndarray) -> "Catalogue":
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, ra_deg=self.ra_deg[rows], dec_deg=self.dec_deg[rows], columns=columns, kept=None)

    def write(self, path: str | Path, flux_ujy: np.ndarray) -> None:
        places = {"ra": self.ra_deg * u.deg, "dec": self.dec_deg * u.deg}
        Table(places | self.columns | {"flux": flux_ujy * u.uJy}).write(path)


def read_catalogue(
    source: Catalogue | Table | str | Path,
    where: str | None = None,
    columns: tuple[str, str] | None = None,
    keep: Sequence[str] = (),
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
    keep : list of str
        Columns of numbers to read too.

    Returns
    -------
    Catalogue
        ICRS positions, in degrees.

    Examples
    --------
    >>> catalogue = radiocnn.read_catalogue("galaxies.fits", where="z > 1")
    """
    if isinstance(source, Catalogue):
        if not where and set(keep) <= set(source.columns):
            return source.distinct()
        places = {"ra": source.ra_deg, "dec": source.dec_deg}
        return replace(read_catalogue(Table(places | source.columns), where, None, keep), name=source.name)
    table = read_columns(source, "catalogue", columns or POSITION_NAMES)
    if table.frame.empty:
        raise Refusal(f"{table.name} has no rows; give a catalogue with positions to stack.")
    kept, excluded = None, None
    if where:
        kept = select(table, where)
        if not kept.any():
            raise Refusal(f"No row of {table.name} passes '{where}'; change --where.")
        excluded = _placed(replace(table, frame=table.frame[~kept]), columns)
        table = replace(table, frame=table.frame[kept])
    numbers = {name: _numbers(table, name) for name in keep}
    return Catalogue(table.name, *positions(table, columns), 0, numbers, kept, excluded).distinct()


def _placed(table: Columns, columns: tuple[str, str] | None) -> Catalogue | None:
    """None unless all have positions: a selection may be there to leave out the rows that have none."""
    try:
        return None if table.frame.empty else Catalogue(table.name, *positions(table, columns))
    except Refusal:
        return None


def _numbers(table: Columns, name: str) -> np.ndarray:
    """Single precision stays so, in order that a stored 0.7 equals an edge of 0.7."""
    if (title := table.find([name])) is None:
        raise Refusal(f"{table.name} has no column {name}; name one of {', '.join(list(table.frame)[:20])}.")
    kind = table.frame[title].dtype
    return table.numbers(title).astype(np.float32 if kind.kind == "f" and kind.itemsize <= 4 else float)
