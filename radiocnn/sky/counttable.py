"""Tables of source counts: users' own, and the published ones that reports show."""

from importlib.resources import files
from pathlib import Path

import numpy as np
from astropy.table import Table

from bayes.curve import SPECTRAL_INDEX, CountCurve, ln_n_from_euclidean
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.columns import Columns, with_flux_units
from radiocnn.sky.header import FREQUENCY_KEYS
from radiocnn.sky.tables import read_columns
from radiocnn.sky.units import value_in

FLUX_NAMES = ("flux", "s", "s_geo", "s_centre", "s_center", "flux_density", "total_flux", "flux_int")
_EUCLIDEAN_NAMES = ("s25_dnds", "s2p5dnds", "S2p5dNdS_Jy1p5_per_sr")
_DIFFERENTIAL_NAMES = ("dnds", "dNdS_per_Jy_sr")
_FREQUENCY_NAMES = {
    **{stem + unit: unit for stem in ("frequency", "freq") for unit in ("Hz", "MHz", "GHz")},
    **dict.fromkeys(("frequency", *FREQUENCY_KEYS), ""),
}
_LOWEST_HZ = 1e6  # a bare number below this is not in Hz
PRESETS = Path(str(files("radiocnn") / "presets"))


def read_count_table(source: str | Path | Table, frequency_hz: float | None = None) -> CountCurve:
    """Counts from ``s_lo`` and ``s_hi``, or ``flux``, with ``n`` (per deg2 in the bin), ``s25_dnds`` or ``dnds``.

    If the table states a frequency, its fluxes are brought to ``frequency_hz``, along the spectral index that it
    states or else -0.7.
    """
    names = [*with_flux_units(("s_lo", "s_hi", *FLUX_NAMES)), *_EUCLIDEAN_NAMES, *_DIFFERENTIAL_NAMES]
    table = read_columns(source, "table of counts", names)
    curve = _curve(table)
    if frequency_hz is None or (own_hz := _frequency_hz(table)) is None:
        return curve
    index = value_in(table.stated(["spectral_index"]) or SPECTRAL_INDEX, "", f"{table.name}'s spectral_index", False)
    return CountCurve(curve.ln_s + index * np.log(frequency_hz / own_hz), curve.ln_n)


def _frequency_hz(table: Columns) -> float | None:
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


def _curve(table: Columns) -> CountCurve:
    s_lo, s_hi = table.flux_ujy(["s_lo"]), table.flux_ujy(["s_hi"])
    binned = s_lo is not None and s_hi is not None
    flux_ujy = np.sqrt(s_lo * s_hi) if s_lo is not None and s_hi is not None else table.flux_ujy(FLUX_NAMES)
    title = table.find([*_EUCLIDEAN_NAMES, *_DIFFERENTIAL_NAMES, *(["n"] if binned else [])])
    if flux_ujy is None or title is None:
        raise Refusal(f"{table.name} needs a flux column (flux_uJy, or s_lo and s_hi) and one of s25_dnds, dnds or n.")
    if s_lo is not None and s_hi is not None:
        table.require(table.find(with_flux_units(["s_hi"])) or title, s_hi > s_lo, "is not above s_lo")
    euclidean, differential = title == table.find(_EUCLIDEAN_NAMES), title == table.find(_DIFFERENTIAL_NAMES)
    values = table.in_unit(title, "Jy^1.5/sr" if euclidean else "Jy-1 sr-1" if differential else "deg-2")
    table.require(title, (values >= 0) & np.isfinite(values), "is not a count")
    used = np.flatnonzero(values > 0)
    used = used[np.argsort(flux_ujy[used])]
    if len(used) < 2 or (np.diff(flux_ujy[used]) <= 0).any():
        raise Refusal(f"{table.name} needs two or more rows with counts, each at a flux of its own.")
    flux_ujy, values = flux_ujy[used], values[used]
    if euclidean:
        ln_n = ln_n_from_euclidean(flux_ujy, values)
    elif differential:
        ln_n = ln_n_from_euclidean(flux_ujy, values * (flux_ujy * 1e-6) ** 2.5)
    elif s_lo is not None and s_hi is not None:
        ln_n = np.log(values / np.log(s_hi / s_lo)[used])
    ln_s = np.log(flux_ujy)
    if s_lo is not None and s_hi is not None:  # the end bins reach past their centres
        ends = np.log([s_lo[used[0]], s_hi[used[-1]]])
        beyond = ln_n[[0, -1]] + (np.diff(ln_n) / np.diff(ln_s))[[0, -1]] * (ends - ln_s[[0, -1]])
        ln_s, ln_n = np.r_[ends[0], ln_s, ends[1]], np.r_[beyond[0], ln_n, beyond[1]]
    return CountCurve(ln_s, ln_n)


def published_counts(frequency_hz: float, spectral_index: float = SPECTRAL_INDEX) -> np.ndarray:
    """Rows of flux (uJy), S^2.5 dN/dS and its error: de Zotti et al. (2010), scaled from 1.4 GHz."""
    rows = np.loadtxt(PRESETS / "de_zotti_2010.csv", delimiter=",", comments=("#", "flux"))
    scale = (frequency_hz / 1.4e9) ** spectral_index
    return rows * [scale, scale**1.5, scale**1.5]
