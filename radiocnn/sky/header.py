"""What a FITS header says about a radio map, in the forms that imagers and archives write."""

import re
from collections.abc import Sequence
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.beam import Beam
from radiocnn.sky.units import Amount, value_in

_NUMBER = r"\s*=?\s*([-+]?[\d.]+(?:[ED][-+]?\d+)?)"
_AIPS_BEAM = rf"BMAJ{_NUMBER}[\s,]+BMIN{_NUMBER}(?:[\s,]+BPA{_NUMBER})?"
# Each with the arcseconds in its unit. An AIPS task, such as CONVL, writes arcseconds, and "AIPS CLEAN" degrees.
_HISTORY_BEAMS = (
    (re.compile(rf"^\s*(?!AIPS|CLEAN)[A-Z][A-Z0-9]{{1,5}}\s*{_AIPS_BEAM}"), 1),
    (re.compile(_AIPS_BEAM), 3600),
    (re.compile(rf"BEAM{_NUMBER}\s*X{_NUMBER}\s*ARCSEC,\s*PA{_NUMBER}"), 1),  # Miriad's RESTOR
    (re.compile(rf"RESTORATION:{_NUMBER} BY{_NUMBER} \(ARCSEC\) AT PA{_NUMBER}"), 1),  # CASA's imager
)
_BEAM_KEYS = (("BMAJ", "BMIN", "BPA"), ("CLEANBMJ", "CLEANBMN", "CLEANBPA"))  # the second are Obit's
_OBIT_AXES = ("SPECLNMF", "SPECLOGF")
FREQUENCY_KEYS = ("FREQ", "REFFREQ", "RESTFRQ", "RESTFREQ")
_NOT_WCS = frozenset(("CUNIT1", "CUNIT2", "HISTORY", "COMMENT", ""))


def celestial_wcs(header: fits.Header, name: str) -> WCS:
    """The WCS of the first two axes."""
    kinds = [str(header.get(f"CTYPE{axis}", "")).upper()[:4].strip("-") for axis in (1, 2)]
    has_scale = any(re.fullmatch(r"CDELT[12]|CD[12]_[12]", key) for key in header)
    if set(kinds) not in ({"RA", "DEC"}, {"GLON", "GLAT"}) or not has_scale:
        raise Refusal(
            f"{name} has no pixel size, since its first two axes have no sky coordinates; save it with its WCS."
        )
    plain = fits.Header([card for card in header.cards if card.keyword not in _NOT_WCS])
    for axis in (1, 2):
        plain[f"CUNIT{axis}"] = re.sub(r"^deg.*|^$", "deg", str(header.get(f"CUNIT{axis}", "")).strip().lower())
    wcs = WCS(plain, naxis=[1, 2])
    if not 0 < abs(np.linalg.det(wcs.pixel_scale_matrix)) < np.inf:
        raise Refusal(f"{name} has no pixel size, since its pixels have no area on the sky; mend its WCS.")
    return wcs


def beam_of(header: fits.Header, hdus: fits.HDUList | list[Any]) -> Beam | None:
    """From the keywords, else a BEAMS table of one row, else the last beam in the HISTORY."""
    for major, minor, angle in _BEAM_KEYS:
        if (bmaj := float(header.get(major) or 0)) > 0:
            # Degrees are the convention; some writers use arcseconds, and say so in the card's comment.
            arcsec = 1 if re.fullmatch(r"(?!.*deg)\D*arcsec\D*", header.comments[major].lower()) else 3600
            return _beam(bmaj * arcsec, float(header.get(minor) or bmaj) * arcsec, float(header.get(angle) or 0))
    if isinstance(hdus, fits.HDUList) and "BEAMS" in hdus and len(hdus["BEAMS"].data):
        table = hdus["BEAMS"]
        return _beam(
            *(
                (table.data[0][key] * u.Unit(table.columns[key].unit or unit)).to_value(unit)
                for key, unit in (("BMAJ", "arcsec"), ("BMIN", "arcsec"), ("BPA", "deg"))
            )
        )
    return _history_beam([card for card in header.cards if card.keyword == "HISTORY"])


def _history_beam(cards: list[fits.Card]) -> Beam | None:
    for card in reversed(cards):
        line = str(card.value).upper()
        if line.lstrip().startswith("CONVOL:"):  # Miriad has smoothed the map, and its history omits the result
            return None
        for pattern, arcsec in _HISTORY_BEAMS if re.search("BMAJ|ARCSEC", line) else ():
            if found := pattern.search(line):
                bmaj, bmin, bpa = (float((text or "0").replace("D", "E")) for text in found.groups())
                if bmaj > 0:  # a task that is given zero fits the beam itself
                    return _beam(bmaj * arcsec, bmin * arcsec, bpa)
    return None


def parse_beam(beam: Beam | Amount | Sequence[Amount]) -> Beam:
    """From one width, or major, minor and angle: "15arcsec" or "12.4arcsec,10arcsec,82deg"."""
    if isinstance(beam, Beam):
        return beam
    parts = (
        re.split(r"\s*[,x]\s*", beam) if isinstance(beam, str) else beam if isinstance(beam, list | tuple) else [beam]
    )
    widths = [value_in(part, "arcsec", "--beam") for part in parts[:2]]
    angle = value_in(parts[2], "deg", "--beam", positive=False) if len(parts) > 2 else 0.0
    return Beam(max(widths), min(widths), (angle + 90 * (widths[-1] > widths[0])) % 180)


def _beam(bmaj_arcsec: float, bmin_arcsec: float, bpa_deg: float) -> Beam | None:
    if not (0 < bmin_arcsec < np.inf and 0 < bmaj_arcsec < np.inf and np.isfinite(bpa_deg)):
        return None
    return parse_beam([float(bmaj_arcsec) * u.arcsec, float(bmin_arcsec) * u.arcsec, float(bpa_deg) * u.deg])


def frequency_of(header: fits.Header) -> float | None:
    """The frequency axis wins over keywords: RESTFRQ often holds the 21 cm line's."""
    for axis in range(3, 8):
        kind = str(header.get(f"CTYPE{axis}", "")).strip().upper()
        if kind.startswith(("FREQ", *_OBIT_AXES)) and header.get(f"CRVAL{axis}"):
            offset = 1 - header.get(f"CRPIX{axis}", 1)
            if kind in _OBIT_AXES and offset:  # NTERM planes of a spectral fit, then sub-bands that keywords list
                return header.get(f"FREQ{round(offset) + 1 - header.get('NTERM', 0):04d}")
            step = header.get(f"CD{axis}_{axis}", header.get(f"CDELT{axis}", 0) * header.get(f"PC{axis}_{axis}", 1))
            value = header[f"CRVAL{axis}"] + offset * step
            return value_in(f"{value} {str(header.get(f'CUNIT{axis}') or 'Hz').lower()}", "Hz", f"CRVAL{axis}")
    values = (header.get(key) for key in FREQUENCY_KEYS)
    return next((float(value) for value in values if isinstance(value, int | float) and value > 0), None)


def plane_of(header: fits.Header, name: str) -> tuple[int, ...]:
    """The index of the one plane to read along the axes past the second: Stokes I if there is a choice."""
    index = []
    for axis in range(header["NAXIS"], 2, -1):
        kind, length = str(header.get(f"CTYPE{axis}", "")).strip(), header[f"NAXIS{axis}"]
        starts_at_i = (
            header.get(f"CRVAL{axis}", 1) + (1 - header.get(f"CRPIX{axis}", 1)) * header.get(f"CDELT{axis}", 1) == 1
        )
        if length > 1 and not (kind.upper() == "STOKES" and starts_at_i):
            raise Refusal(f"{name} is a cube of {length} {kind or 'unnamed'} planes; save one plane as its own file.")
        index.append(0)
    return tuple(index)
