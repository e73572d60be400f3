"""Tables of source counts: users' own, and the presets."""

from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from astropy.table import Table

from bayes.curve import DEG2_PER_SR, SPECTRAL_INDEX, CountCurve, ln_n_from_euclidean
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.header import FREQUENCY_KEYS
from radiocnn.sky.units import value_in

if TYPE_CHECKING:  # reading a table imports pandas, which most commands do not need
    from radiocnn.sky.columns import Columns

TableLike: TypeAlias = str | Path | Table
FLUX_NAMES = ("flux", "s", "s_geo", "s_centre", "s_center", "flux_density", "total_flux", "flux_int")
_EUCLIDEAN_NAMES = ("s25_dnds", "s2p5dnds", "S2p5dNdS_Jy1p5_per_sr")
_DIFFERENTIAL_NAMES = ("dnds", "dNdS_per_Jy_sr")
_ERROR_ENDS = ("_std", "_err", "_error")
_FREQUENCY_NAMES = {
    **{stem + unit: unit for stem in ("frequency", "freq") for unit in ("Hz", "MHz", "GHz")},
    **dict.fromkeys(("frequency", *FREQUENCY_KEYS), ""),
}
_LOWEST_HZ = 1e6  # a bare number below this is not in Hz
PRESETS = Path(str(files("radiocnn") / "presets"))


@dataclass(frozen=True, eq=False)
class CountPoints:
    """S^2.5 dN/dS in Jy^1.5 per steradian at rising fluxes, with its ``errors`` and its bins' ends (2, n) if known."""

    flux_ujy: np.ndarray
    s25_dnds: np.ndarray
    errors: np.ndarray | None = None
    ends_ujy: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> "CountPoints":
        return CountPoints(*(None if part is None else part[..., rows] for part in vars(self).values()))  # type: ignore[arg-type]

    def scaled(self, factor: float) -> "CountPoints":
        """The same sources with every flux multiplied by ``factor``."""
        parts = zip(vars(self).values(), (1, 1.5, 1.5, 1), strict=True)
        return CountPoints(*(None if part is None else part * factor**power for part, power in parts))  # type: ignore[arg-type]

    @property
    def curve(self) -> CountCurve:
        ln_s, ln_n = np.log(self.flux_ujy), ln_n_from_euclidean(self.flux_ujy, self.s25_dnds)
        if self.ends_ujy is None:
            return CountCurve(ln_s, ln_n)
        first, last = np.log([self.ends_ujy[0, 0], self.ends_ujy[1, -1]])  # the end bins reach past their centres
        return CountCurve(ln_s, ln_n).extended(np.r_[first, ln_s, last])


def read_count_points(
    source: TableLike,
    frequency_hz: float | None = None,
    unstated_hz: float | None = None,
    spectral_index: float = SPECTRAL_INDEX,
) -> CountPoints:
    """Counts from ``s_lo`` and ``s_hi``, or ``flux``, with ``n`` (per deg2 in the bin), ``s25_dnds`` or ``dnds``.

    Its fluxes are brought to ``frequency_hz`` from the frequency that it states, or else from any ``unstated_hz``. A
    spectral index that it states wins over ``spectral_index``.
    """
    from radiocnn.sky.columns import with_flux_units
    from radiocnn.sky.tables import read_columns

    names = [*with_flux_units(("s_lo", "s_hi", *FLUX_NAMES)), *_EUCLIDEAN_NAMES, *_DIFFERENTIAL_NAMES]
    table = read_columns(source, "table of counts", names)
    points = _points(table)
    if frequency_hz is None or (own_hz := _frequency_hz(table) or unstated_hz) is None:
        return points
    index = value_in(table.stated(["spectral_index"]) or spectral_index, "", f"{table.name}'s spectral_index", False)
    return points.scaled((frequency_hz / own_hz) ** index)


def read_count_table(source: TableLike, frequency_hz: float | None = None) -> CountCurve:
    """As ``read_count_points``, with power laws between the rows."""
    points = read_count_points(source, frequency_hz)
    if len(points.flux_ujy) < 2 or (np.diff(points.flux_ujy) <= 0).any():
        name = source if isinstance(source, str | Path) else "The table of counts"
        raise Refusal(f"{name} needs two or more rows with counts, each at a flux of its own.")
    return points.curve


def _frequency_hz(table: "Columns") -> float | None:
    """From a keyword, or from a column that holds one value."""
    for name, unit in _FREQUENCY_NAMES.items():
        stated = table.stated([name])
        if title := table.find([name]):
            if len(values := np.unique(table.numbers(title))) > 1:
                raise Refusal(f"{table.name} has counts at several frequencies; keep the rows of one.")
            stated, unit = str(values[0]), table.units.get(title) or unit
        if not stated:
            continue
        amount = stated if stated[-1].isalpha() else f"{stated} {unit or 'Hz'}"
        if (frequency_hz := value_in(amount, "Hz", f"The frequency in {table.name}")) < _LOWEST_HZ:
            raise Refusal(f"{table.name} gives its frequency as {stated}; write it with its unit, such as 1.4 GHz.")
        return frequency_hz
    return None


def _points(table: "Columns") -> CountPoints:
    s_lo, s_hi = table.flux_ujy(["s_lo"]), table.flux_ujy(["s_hi"])
    binned = s_lo is not None and s_hi is not None
    flux_ujy = np.sqrt(s_lo * s_hi) if s_lo is not None and s_hi is not None else table.flux_ujy(FLUX_NAMES)
    title = table.find([*_EUCLIDEAN_NAMES, *_DIFFERENTIAL_NAMES, *(["n"] if binned else [])])
    if flux_ujy is None or title is None:
        raise Refusal(f"{table.name} needs a flux column (flux_uJy, or s_lo and s_hi) and one of s25_dnds, dnds or n.")
    if s_lo is not None and s_hi is not None:
        table.require(
            table.find(["s_hi", "s_hi_Jy", "s_hi_mJy", "s_hi_uJy"]) or title, s_hi > s_lo, "is not above s_lo"
        )
    euclidean, differential = title == table.find(_EUCLIDEAN_NAMES), title == table.find(_DIFFERENTIAL_NAMES)
    unit = "Jy^1.5/sr" if euclidean else "Jy-1 sr-1" if differential else "deg-2"
    values = table.in_unit(title, unit)
    table.require(title, (values >= 0) & np.isfinite(values), "is not a count")
    ends_ujy = np.array([s_lo, s_hi]) if binned else None
    factor = 1.0 if euclidean else (flux_ujy * 1e-6) ** 2.5
    if ends_ujy is not None and not (euclidean or differential):
        factor = (flux_ujy * 1e-6) ** 1.5 * DEG2_PER_SR / np.log(ends_ujy[1] / ends_ujy[0])
    errors = None
    if error := table.find([*(title + end for end in _ERROR_ENDS), f"e_{title}", f"err_{title}", "error", "err"]):
        stated = table if table.units.get(error) else replace(table, units={error: table.units.get(title, "")})
        errors = np.abs(stated.in_unit(error, unit)) * factor
    used = np.flatnonzero(values > 0)
    return CountPoints(flux_ujy, values * factor, errors, ends_ujy)[used[np.argsort(flux_ujy[used])]]


def truth_table(bins: FluxBins, realised: np.ndarray, expected: np.ndarray) -> Table:
    """The counts of a simulated sky, per deg2: those on the map, and those of the curve that it was drawn from."""
    truth = {"s_lo": bins.edges_ujy[:-1], "s_hi": bins.edges_ujy[1:], "n": realised, "n_expected": expected}
    return Table(truth, units=["uJy", "uJy", "deg-2", "deg-2"])
