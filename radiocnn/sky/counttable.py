"""Tables of source counts: users' own, and the published ones that reports show."""

from importlib.resources import files
from pathlib import Path

import numpy as np
from astropy.table import Table

from bayes.curve import SPECTRAL_INDEX, CountCurve, ln_n_from_euclidean
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.tables import read_columns, with_flux_units

FLUX_NAMES = ("flux", "s", "s_geo", "s_centre", "s_center", "flux_density", "total_flux", "flux_int")
_EUCLIDEAN_NAMES = ("s25_dnds", "s2p5dnds", "S2p5dNdS_Jy1p5_per_sr")
_DIFFERENTIAL_NAMES = ("dnds", "dNdS_per_Jy_sr")
PRESETS = Path(str(files("radiocnn") / "presets"))


def read_count_table(source: str | Path | Table) -> CountCurve:
    """Counts from ``s_lo`` and ``s_hi``, or ``flux``, with ``n`` (per deg2 in the bin), ``s25_dnds`` or ``dnds``."""
    table = read_columns(source, "table of counts", with_flux_units(("s_lo", *FLUX_NAMES)))
    s_lo, s_hi = table.flux_ujy(["s_lo"]), table.flux_ujy(["s_hi"])
    binned = s_lo is not None and s_hi is not None
    flux_ujy = np.sqrt(s_lo * s_hi) if s_lo is not None and s_hi is not None else table.flux_ujy(FLUX_NAMES)
    title = table.find([*_EUCLIDEAN_NAMES, *_DIFFERENTIAL_NAMES, *(["n"] if binned else [])])
    if flux_ujy is None or title is None:
        raise Refusal(f"{table.name} needs a flux column (flux_uJy, or s_lo and s_hi) and one of s25_dnds, dnds or n.")
    values = table.numbers(title)
    table.require(title, (values >= 0) & np.isfinite(values), "is not a count")
    used = np.flatnonzero(values > 0)
    used = used[np.argsort(flux_ujy[used])]
    if len(used) < 2 or (np.diff(flux_ujy[used]) <= 0).any():
        raise Refusal(f"{table.name} needs two or more rows with counts, each at a flux of its own.")
    flux_ujy, values = flux_ujy[used], values[used]
    if title == table.find(_EUCLIDEAN_NAMES):
        ln_n = ln_n_from_euclidean(flux_ujy, values)
    elif title == table.find(_DIFFERENTIAL_NAMES):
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
