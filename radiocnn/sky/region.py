"""Parts of the sky, from FITS images and DS9 region files: masks and footprints."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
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

    name: str
    shapes: tuple[Any, ...]

    def covers(self, wcs: WCS, window: Window) -> np.ndarray:
        from regions import PixCoord

        inside = np.full((window.ny, window.nx), not any(map(_included, self.shapes)))
        for shape, box in _in_pixels(self, wcs):
            rows = np.flatnonzero((window.rows >= box.iymin) & (window.rows < box.iymax))
            columns = np.flatnonzero((window.columns >= box.ixmin) & (window.columns < box.ixmax))
            if len(rows) and len(columns):
                contained = shape.contains(PixCoord(*np.meshgrid(window.columns[columns], window.rows[rows])))
                block = np.ix_(rows, columns)
                inside[block] = inside[block] | contained if _included(shape) else inside[block] & contained
        return inside


def _included(shape: Any) -> bool:
    return bool(shape.meta.get("include", True))


@lru_cache(maxsize=4)
@np.errstate(invalid="ignore")
def _in_pixels(region: ShapeRegion, wcs: WCS) -> list[tuple[Any, Any]]:
    """Each shape and its bounding box, exclusions last. A survey's file may have shapes past this map's horizon."""
    found = []
    for shape in sorted(region.shapes, key=_included, reverse=True):
        try:
            projected = shape.to_pixel(wcs) if hasattr(shape, "to_pixel") else shape
            found.append((projected, projected.bounding_box))
        except (ValueError, OverflowError) as error:
            anchors = next(getattr(shape, name) for name in ("center", "vertices", "start") if hasattr(shape, name))
            if not hasattr(shape, "to_pixel") or np.isfinite(wcs.world_to_pixel(anchors)).any():
                raise Refusal(f"{region.name} has a shape too large for the map's projection; split it.") from error
    return found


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
    return ShapeRegion(str(source), shapes)
