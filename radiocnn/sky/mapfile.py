"""Radio maps as FITS files."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from astropy.io import fits

from radiocnn.runtime.output import whole
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.beam import Beam
from radiocnn.sky.fitsplane import FitsPlane, OpenFits, reading_fits
from radiocnn.sky.header import beam_of, celestial_wcs, frequency_of, parse_beam, plane_of
from radiocnn.sky.radiomap import RadioMap
from radiocnn.sky.units import Amount, ujy_per_unit, value_in

MAX_SIDE_PIXELS = 100_000
HELD = fits.PrimaryHDU, fits.ImageHDU, fits.CompImageHDU, fits.HDUList
MapLike: TypeAlias = RadioMap | str | Path | fits.PrimaryHDU | fits.ImageHDU | fits.HDUList


def read_map(
    source: MapLike,
    frequency: Amount | None = None,
    unit: str | None = None,
    beam: Beam | Amount | None = None,
    flux: bool = True,
) -> RadioMap:
    """Open a FITS image. Its pixels are read when they are needed.

    Parameters
    ----------
    source : path, HDU, HDUList or RadioMap
        The first image in it is taken.
    frequency : str or Quantity
        Supplies or replaces the header's, such as 944MHz.
    unit : str
        Supplies or replaces the header's, such as Jy/beam.
    beam : str, Quantity or Beam
        Supplies or replaces the header's, such as 12arcsec,10arcsec,80deg.
    flux : bool
        If false, the values keep their own unit and zeros are values, as in a mask or a map of weights.

    Returns
    -------
    RadioMap
        Its ``read()`` gives uJy/beam, with NaN for blanks.

    Examples
    --------
    >>> image = radiocnn.read_map("cutout.fits", frequency="1.4GHz", beam="45arcsec")
    """
    stated: dict[str, Any] = {} if beam is None else {"beam": parse_beam(beam)}
    stated |= {} if frequency is None else {"frequency_hz": value_in(frequency, "Hz", "--frequency")}
    if isinstance(source, RadioMap):
        return replace(source, **stated) if stated else source
    name = _held_name(source) if isinstance(source, HELD) else str(source)
    with warnings.catch_warnings(action="ignore") if isinstance(source, HELD) else reading_fits(Path(name)):
        file = None if isinstance(source, HELD) else OpenFits(Path(source))
        hdus: Any = file.hdus if file else source if isinstance(source, fits.HDUList) else [source]
        images = (i for i, hdu in enumerate(hdus) if hdu.is_image and len(hdu.shape) >= 2 and min(hdu.shape[-2:]) > 1)
        if (extension := next(images, None)) is None:
            raise Refusal(f"{name} holds no image; give a FITS file with a two-dimensional map.")
        header, shape = hdus[extension].header, hdus[extension].shape[-2:]
        if extension:
            header = header.copy()
            header.extend(hdus[0].header, unique=True)
        if max(shape) > MAX_SIDE_PIXELS:
            raise Refusal(f"{name} claims {shape[1]} x {shape[0]} pixels, past the limit of {MAX_SIDE_PIXELS} a side.")
        plane = plane_of(header, name)
        return RadioMap(
            name,
            _stored_plane(file, name, extension, plane, shape) if file else hdus[extension].data[plane],
            celestial_wcs(header, name),
            stated.get("beam") or beam_of(header, hdus),
            stated.get("frequency_hz") or frequency_of(header),
            _scale(unit or str(header.get("BUNIT") or ""), name) if flux else 1.0,
            zeros_are_blank=flux,
        )


def held_maps(given: Any, *header: Any, **options: Any) -> Any:
    """``given``, or each item of it, as a ``RadioMap`` if it is an HDU. The other arguments are ``read_map``'s."""
    if isinstance(given, HELD):
        return read_map(given, *header, **options)
    return [held_maps(one, *header, **options) for one in given] if isinstance(given, list | tuple) else given


def _held_name(held: Any) -> str:
    return Path(held.filename() or "HDUList").name if isinstance(held, fits.HDUList) else "HDU"


def _stored_plane(file: OpenFits, name: str, extension: int, plane: tuple[int, ...], shape: Any) -> FitsPlane:
    pixels = FitsPlane(Path(name).resolve(), extension, plane, shape)
    try:
        with reading_fits(Path(name)):
            pixels.read(file, np.s_[shape[0] - 1 : shape[0] : 1, :])
    except Refusal as error:
        raise Refusal(f"{name} is truncated: its pixels end before its header says; copy it again.") from error
    return pixels


def _scale(unit: str, name: str) -> float:
    if not unit.strip():
        raise Refusal(f"{name} states no unit (BUNIT); give it with --unit, such as --unit Jy/beam.")
    if (scale := ujy_per_unit(unit)) is None:
        raise Refusal(
            f"{name} is in '{unit}', which is no flux density per beam; convert it, or correct it with --unit."
        )
    return scale


def write_map(radio_map: RadioMap, path: str | Path, unit: str = "Jy/beam", overwrite: bool = False) -> None:
    """Write a map as a FITS image.

    Parameters
    ----------
    radio_map : RadioMap
        The map.
    path : path
        The file, which is compressed if it ends in .gz.
    unit : str
        The unit of the file's pixels.
    overwrite : bool
        Replace an earlier file.

    Examples
    --------
    >>> radiocnn.write_map(radiocnn.mock_field("vla-virmos").restored, "mock.fits")
    """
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
