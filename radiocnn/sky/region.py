"""Parts of the sky, from FITS images and DS9 region files: masks and footprints."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.wcs import WCS

from radiocnn.runtime.refusal import Refusal, reading
from radiocnn.sky.mapfile import MapLike, read_map
from radiocnn.sky.radiomap import RadioMap, Region, Window


@dataclass(frozen=True, eq=False)
class ImageRegion:
    """The pixels of an image that are neither zero nor blank."""

    image: RadioMap

    def covers(self, wcs: WCS, window: Window) -> np.ndarray:
        return np.nan_to_num(self.image.read_on(wcs, window)) != 0


@dataclass(frozen=True, eq=False)
class ShapeRegion:
    """The union of DS9 shapes, less those that the file excludes with a minus sign."""

    shapes: tuple[Any, ...]

    def covers(self, wcs: WCS, window: Window) -> np.ndarray:
        from regions import PixCoord

        included = [bool(shape.meta.get("include", True)) for shape in self.shapes]
        inside = np.full((window.ny, window.nx), not any(included))
        for include, shape in sorted(zip(included, self.shapes, strict=True), key=lambda pair: not pair[0]):
            shape = shape.to_pixel(wcs) if hasattr(shape, "to_pixel") else shape
            box = shape.bounding_box
            rows = np.flatnonzero((window.rows >= box.iymin) & (window.rows < box.iymax))
            columns = np.flatnonzero((window.columns >= box.ixmin) & (window.columns < box.ixmax))
            if len(rows) and len(columns):
                contained = shape.contains(PixCoord(*np.meshgrid(window.columns[columns], window.rows[rows])))
                block = np.ix_(rows, columns)
                inside[block] = inside[block] | contained if include else inside[block] & contained
        return inside


@dataclass(frozen=True, eq=False)
class Outside:
    region: Region

    def covers(self, wcs: WCS, window: Window) -> np.ndarray:
        return ~self.region.covers(wcs, window)


def read_region(source: MapLike) -> Region:
    """A ``.reg`` or ``.ds9`` file holds DS9 regions; anything else is a FITS image."""
    if isinstance(source, RadioMap) or Path(source).suffix.lower() not in (".reg", ".ds9"):
        return ImageRegion(read_map(source, flux=False))
    from regions import Regions

    with reading(source, "DS9 region file"), warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # a shape that the parser skips would go unmasked
        shapes = tuple(Regions.parse(Path(source).read_text("utf-8-sig"), format="ds9"))
    if not shapes:
        raise Refusal(f"{source} holds no regions; save it again from DS9.")
    return ShapeRegion(shapes)
