"""The result of a stack: the catalogue's counts, with tables of its slices and galaxies."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, cast

import astropy.units as u
import numpy as np
from astropy.table import Table

from bayes.hdi import narrowest
from radiocnn.sky.counts import Counts
from radiocnn.sky.units import Amount

FORMAT_VERSION = 1
_LEAST_RESPONSE = 0.5
_UPPER_LIMIT_FRACTION = 0.1
_NOTED = ("frequency_hz", "area_deg2", "spectral_index", "seed", "inputs", "options")


@dataclass(frozen=True, eq=False, repr=False)
class Stacked(Counts):
    """Each table is written as the file of its name. ``labels`` describe the slices in words.

    ``sources`` has a row for each row of the catalogue. The luminosity tables are there if redshifts were given.
    """

    labels: Sequence[str] = ()
    slices: Table = field(default_factory=Table)
    slice_counts: Table = field(default_factory=Table)
    sources: Table = field(default_factory=Table)
    luminosity: Table | None = None
    luminosity_models: Table | None = None

    @classmethod
    def of(cls, counts: Counts, labels: Sequence[str], **tables: Table) -> "Stacked":
        return cls(**{one.name: getattr(counts, one.name) for one in fields(Counts)}, labels=labels, **tables)

    @property
    def tables(self) -> dict[str, Table]:
        return {one.name: table for one in fields(self) if isinstance(table := getattr(self, one.name), Table)}

    def at_frequency(self, frequency: Amount | float, spectral_index: float | None = None) -> "Stacked":
        """Fluxes move; luminosities are at a rest frequency, and stay."""
        moved = cast(Stacked, super().at_frequency(frequency, spectral_index))
        scale = moved.bins.s_lo_ujy / self.bins.s_lo_ujy
        tables = {name: table.copy() for name, table in self.tables.items()}
        for table in tables.values():
            for column in table.itercols():
                if column.unit == u.uJy:
                    column *= scale
        return replace(moved, **tables)

    def write(self, folder: str | Path) -> None:
        """The files of ``Counts``, ``sources.fits``, and each other table as ECSV."""
        super().write(folder)
        noted = {name: self.table.meta[name] for name in _NOTED if name in self.meta}
        for name, table in self.tables.items():
            table = Table(table, copy=False)
            if name == "sources":
                table.meta = {"FORMAT": FORMAT_VERSION, "FREQ": self.meta["frequency_hz"]}
                table.write(Path(folder) / "sources.fits")
            else:
                table.meta = {"format_version": FORMAT_VERSION, **noted}
                table.write(Path(folder) / f"{name}.ecsv", format="ascii.ecsv")

    @property
    def summary(self) -> list[list[str]]:
        """A header, then the main figures of each slice."""
        names = {"mean_flux": "mean (uJy)", "median_flux": "median (uJy)"}
        if self.luminosity is not None:
            names |= {"mean_luminosity": "mean L (W/Hz)", "mean_sfr": "SFR (Msun/yr)"}
        rows = [
            [label, f"{row['n_sources']:,}", *(_with_error(row, name) for name in names)]
            for label, row in zip(self.labels, self.slices, strict=True)
        ]
        return [["slice", "sources", *names.values()], *rows]

    def __str__(self) -> str:
        widths = np.char.str_len(self.summary).max(axis=0)
        lines = ("  ".join(map(str.rjust, row, widths)) for row in self.summary)
        return "\n".join([super().__str__(), "", *lines])


def _with_error(row: Any, name: str) -> str:
    value, error = row[name], row[f"{name}_std"]
    if np.isnan(value):
        return ""
    if name == "median_flux" and row["median_flux_lo95"] <= _UPPER_LIMIT_FRACTION * value:
        return f"< {row['median_flux_hi95']:.3g}"
    return f"{value:.4g} +- {error:.2g}"


def bin_columns(name: str, draws: np.ndarray, response: np.ndarray, unit: u.UnitBase) -> dict[str, Any]:
    """The median, sd, highest-density intervals and flags of each column of ``draws``. A limit has no median."""
    median, (lo68, hi68), (lo95, hi95) = np.median(draws, axis=0), narrowest(draws, 0.68), narrowest(draws, 0.95)
    lo95, hi95 = np.minimum(lo95, lo68), np.maximum(hi95, hi68)
    limit = lo95 <= _UPPER_LIMIT_FRACTION * np.maximum(median, draws.mean(axis=0))
    values = {"": np.where(limit, np.nan, median), "_std": draws.std(axis=0)}
    values |= {"_lo68": lo68, "_hi68": hi68, "_lo95": lo95, "_hi95": hi95}
    flags = {"response": response, "mostly_prior": response < _LEAST_RESPONSE, "upper_limit": limit}
    return {name + end: one * unit for end, one in values.items()} | flags
