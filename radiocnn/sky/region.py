"""Parts of the sky, from FITS images, region files and MOCs: masks and footprints."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy.wcs import WCS

from radiocnn.runtime.refusal import Refusal, reading
from radiocnn.sky.fitsplane import reading_fits
from radiocnn.sky.mapfile import MapLike, read_map
from radiocnn.sky.packed import first_bytes, open_fits, read_text
from radiocnn.sky.radiomap import RadioMap, Region, Window


@dataclass(frozen=True, eq=False)
class ImageRegion:
    """The pixels of an image that are neither zero nor blank."""

    image: RadioMap

    def covers(self, wcs: WCS, window: Window) -> np.ndarray:
        return np.nan_to_num(self.image.read_on(wcs, window)) != 0


@dataclass(frozen=True, eq=False)
class Below:
    """Where an image is under a value, or has none."""

    image: RadioMap
    value: float

    def covers(self, wcs: WCS, window: Window) -> np.ndarray:
        return ~(self.image.read_on(wcs, window) >= self.value)


@dataclass(frozen=True, eq=False)
class Outside:
    region: Region

    def covers(self, wcs: WCS, window: Window) -> np.ndarray:
        return ~self.region.covers(wcs, window)


def read_region(source: MapLike) -> Region:
    """A FITS image, a DS9 or CASA region file, or a MOC, told apart by their contents."""
    if not isinstance(source, str | Path):
        return ImageRegion(read_map(source, flux=False))
    path = Path(source)
    with reading(source, "region"):
        start = first_bytes(path)
        if start.startswith(b"SIMPLE"):
            return _moc(path, "fits") if _is_moc(path) else ImageRegion(read_map(source, flux=False))
        if b"\0" in start:
            raise Refusal(f"{source} is neither FITS nor UTF-8 text; save the region as one of those.")
        text = read_text(path)
    if found := re.match(r'\s*(?:(\{\s*"\d)|s?\d+/)', text):
        return _moc(path, "json" if found[1] else "ascii")
    from radiocnn.sky.shapes import parse_shapes

    casa = text.lstrip().startswith("#CRTF") or ".crtf" in path.name.lower()
    with reading(source, "CASA region file" if casa else "DS9 region file"):
        return parse_shapes(text, str(source), "crtf" if casa else "ds9")


def _is_moc(path: Path) -> bool:
    if not re.search(rb"NAXIS   = +0\b", first_bytes(path)):
        return False
    with reading_fits(path), open_fits(path) as hdus:
        return any(hdu.header.get("ORDERING") in ("NUNIQ", "RANGE") for hdu in hdus[1:2])


def _moc(path: Path, form: str) -> Region:
    from radiocnn.sky.moc import read_moc

    with reading(path, "MOC"):
        return read_moc(path, form)
