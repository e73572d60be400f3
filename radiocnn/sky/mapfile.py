"""Radio maps as FITS files."""

import io
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.utils.data import get_readable_fileobj

from radiocnn.runtime.output import whole
from radiocnn.runtime.refusal import Refusal, reading
from radiocnn.sky.beam import Beam
from radiocnn.sky.header import beam_of, celestial_wcs, frequency_of, parse_beam, plane_of
from radiocnn.sky.radiomap import RadioMap
from radiocnn.sky.units import Amount, ujy_per_unit, value_in

MAX_SIDE_PIXELS = 100_000
_STRIP_PIXELS = 2**22
MapLike = RadioMap | str | Path


@contextmanager
def _reading_fits(path: Path) -> Iterator[None]:
    with reading(path, "FITS image"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # astropy reports every old keyword that it mends
        yield


def _open(path: Path) -> fits.HDUList:
    """Without a memory map, so that pixels that have been used do not count against the process."""
    with get_readable_fileobj(path.resolve(), "binary") as stream:
        if isinstance(stream, io.FileIO):
            return fits.open(path, memmap=False)
        with tempfile.NamedTemporaryFile() as unpacked:  # a compressed stream cannot be read in windows
            shutil.copyfileobj(stream, unpacked)
            unpacked.flush()
            return fits.open(unpacked.name, memmap=False)


@dataclass(eq=False)
class FitsPlane:
    """One plane of a FITS image, sliced straight from the file."""

    path: Path
    extension: int
    plane: tuple[int, ...]
    shape: tuple[int, ...]
    _hdus: Any = field(default=None, repr=False)

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        rows, columns = index
        strip = max(1, _STRIP_PIXELS // self.shape[1] // rows.step) * rows.step
        with _reading_fits(self.path):
            self._hdus = self._hdus or _open(self.path)
            section = self._hdus[self.extension].section
            # Whole rows are one contiguous read; astropy would seek once a row for anything narrower.
            parts = [
                section[(*self.plane, slice(start, min(start + strip, rows.stop)))][:: rows.step, columns].copy()
                for start in range(rows.start, rows.stop, strip)
            ]
        return np.concatenate(parts)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_hdus": None}

    def __del__(self) -> None:
        if self._hdus is not None:
            self._hdus.close()


def read_map(
    source: MapLike,
    frequency: Amount | None = None,
    unit: str | None = None,
    beam: Beam | Amount | None = None,
    flux: bool = True,
) -> RadioMap:
    """Open the first image of a FITS file. ``frequency``, ``unit`` and ``beam`` supply or replace the header's.

    Without ``flux`` the values keep their own unit and zeros are values, as in a mask or a map of weights.
    """
    if isinstance(source, RadioMap):
        return source
    path, name = Path(source), str(source)
    with _reading_fits(path):
        hdus = _open(path)
        images = (i for i, hdu in enumerate(hdus) if hdu.is_image and len(hdu.shape) >= 2 and min(hdu.shape[-2:]) > 1)
        if (extension := next(images, None)) is None:
            hdus.close()
            raise Refusal(f"{name} holds no image; give a FITS file with a two-dimensional map.")
        header, shape = hdus[extension].header.copy(), hdus[extension].shape[-2:]
        header.extend(hdus[0].header, unique=True)
        pixels = FitsPlane(path.resolve(), extension, (), shape, hdus)
        if max(shape) > MAX_SIDE_PIXELS:
            raise Refusal(f"{name} claims {shape[1]} x {shape[0]} pixels, past the limit of {MAX_SIDE_PIXELS} a side.")
        pixels.plane = plane_of(header, name)
        try:
            pixels[shape[0] - 1 : shape[0] : 1, :]
        except Refusal as error:
            raise Refusal(f"{name} is truncated: its pixels end before its header says; copy it again.") from error
        return RadioMap(
            name,
            pixels,
            celestial_wcs(header, name),
            parse_beam(beam) if beam is not None else beam_of(header, hdus),
            value_in(frequency, "Hz", "--frequency") if frequency is not None else frequency_of(header),
            _scale(unit or str(header.get("BUNIT") or ""), name) if flux else 1.0,
            zeros_are_blank=flux,
        )


def _scale(unit: str, name: str) -> float:
    if not unit.strip():
        raise Refusal(f"{name} states no unit (BUNIT); give it with --unit, such as --unit Jy/beam.")
    if (scale := ujy_per_unit(unit)) is None:
        raise Refusal(
            f"{name} is in '{unit}', which is no flux density per beam; convert it, or correct it with --unit."
        )
    return scale


def write_map(radio_map: RadioMap, path: str | Path, unit: str = "Jy/beam", overwrite: bool = False) -> None:
    header = radio_map.wcs.to_header()
    header["BUNIT"] = unit
    if beam := radio_map.beam:
        header.update(BMAJ=beam.bmaj_arcsec / 3600, BMIN=beam.bmin_arcsec / 3600, BPA=beam.bpa_deg)
    if radio_map.frequency_hz:
        header["RESTFRQ"] = radio_map.frequency_hz
    with whole(path, overwrite) as draft:
        named = draft.with_suffix(Path(path).suffix)  # astropy compresses by the suffix
        fits.writeto(named, radio_map.read() / np.float32(ujy_per_unit(unit) or 1), header)
        named.rename(draft)
