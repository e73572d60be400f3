"""What a FITS header says about a radio map, in the forms that imagers and archives write."""

import re
from collections.abc import Sequence

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.beam import Beam
from radiocnn.sky.units import Amount, value_in

_NUMBER = r"\s*=?\s*([-+]?[\d.]+(?:[EeDd][-+]?\d+)?)"
_HISTORY_BEAM = re.compile(rf"BMAJ{_NUMBER}\s+BMIN{_NUMBER}(?:\s+BPA{_NUMBER})?")
_FREQUENCY_KEYS = ("FREQ", "REFFREQ", "RESTFRQ", "RESTFREQ")
_MAX_PIXEL_ASPECT = 1.01


def celestial_wcs(header: fits.Header, name: str) -> WCS:
    """The WCS of the first two axes."""
    kinds = [str(header.get(f"CTYPE{axis}", "")).upper()[:4].strip("-") for axis in (1, 2)]
    has_scale = any(re.fullmatch(r"CDELT[12]|CD[12]_[12]", key) for key in header)
    if set(kinds) not in ({"RA", "DEC"}, {"GLON", "GLAT"}) or not has_scale:
        raise Refusal(
            f"{name} has no pixel size, since its first two axes have no sky coordinates; save it with its WCS."
        )
    plain = fits.Header([card for card in header.cards if not re.match(r"CUNIT[12]$|HISTORY|COMMENT", card.keyword)])
    for axis in (1, 2):
        plain[f"CUNIT{axis}"] = re.sub(r"^deg.*|^$", "deg", str(header.get(f"CUNIT{axis}", "")).strip().lower())
    wcs = WCS(plain, naxis=[1, 2])
    sides = np.linalg.svd(wcs.pixel_scale_matrix, compute_uv=False)
    if not sides[0] <= _MAX_PIXEL_ASPECT * sides[1]:
        raise Refusal(
            f"{name} has pixels of {sides[0] * 3600:.3g} x {sides[1] * 3600:.3g} arcsec; regrid it to square ones."
        )
    return wcs


def beam_of(header: fits.Header, hdus: fits.HDUList) -> Beam | None:
    """From the keywords, else a BEAMS table of one row, else the last beam in AIPS's HISTORY."""
    if float(header.get("BMAJ") or 0) > 0:
        return _beam(header["BMAJ"] * 3600, (header.get("BMIN") or header["BMAJ"]) * 3600, header.get("BPA") or 0)
    if "BEAMS" in hdus and len(hdus["BEAMS"].data):
        table = hdus["BEAMS"]
        sizes = [
            (table.data[0][key] * u.Unit(table.columns[key].unit or "arcsec")).to_value("arcsec")
            for key in ("BMAJ", "BMIN")
        ]
        return _beam(sizes[0], sizes[1], table.data[0]["BPA"])
    for line in reversed(header.get("HISTORY", [])):
        if found := _HISTORY_BEAM.search(line):
            bmaj, bmin, bpa = (float((text or "0").upper().replace("D", "E")) for text in found.groups())
            return _beam(bmaj * 3600, bmin * 3600, bpa)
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
        if str(header.get(f"CTYPE{axis}", "")).upper().startswith("FREQ") and header.get(f"CRVAL{axis}"):
            step = header.get(f"CD{axis}_{axis}", header.get(f"CDELT{axis}", 0))
            value = header[f"CRVAL{axis}"] + (1 - header.get(f"CRPIX{axis}", 1)) * step
            return value_in(f"{value} {str(header.get(f'CUNIT{axis}') or 'Hz').lower()}", "Hz", f"CRVAL{axis}")
    values = (header.get(key) for key in _FREQUENCY_KEYS)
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
