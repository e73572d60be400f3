"""Regions made of shapes, from DS9's and CASA's files."""

import pickle
import re
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.wcs import WCS
from astropy.wcs.utils import wcs_to_celestial_frame
from regions import CircleSkyRegion, PixCoord, PolygonSkyRegion, Regions, SkyRegion

from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.cones import angles_rad, unit_vectors, window_cone
from radiocnn.sky.radiomap import Window

_SIZES = ("radius", "outer_radius", "width", "height", "outer_width", "outer_height")


class ShapeRegion:
    """Shapes that are added to the region, or taken from it, in turn. Exclusions alone leave all the rest."""

    def __init__(self, name: str, shapes: Sequence[Any]) -> None:
        self.name = name
        self._included = [_included(shape) for shape in shapes]
        for shape in shapes:
            shape.meta["include"] = True  # before version 0.12, regions inverts what an excluded shape contains
        # Packed, so that a worker that is sent a survey's region unpacks only the few shapes on its own map.
        self._packed = [pickle.dumps(shape) for shape in shapes]
        self._lon_deg, self._lat_deg, self._reach_rad = _bounding_cones(shapes)
        self._forget()

    def _forget(self) -> None:
        self._axes: dict[tuple[str, ...], np.ndarray] = {}
        self._projected: WeakKeyDictionary[WCS, dict[int, Any]] = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_axes", "_projected")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    def covers(self, wcs: WCS, window: Window) -> np.ndarray:
        inside = np.full((window.ny, window.nx), not any(self._included))
        projected = self._projected.setdefault(wcs, {})
        for index in self._near(wcs, window):
            if index not in projected:
                projected[index] = self._in_pixels(pickle.loads(self._packed[index]), wcs)
            if projected[index] is None:
                continue
            shape, box = projected[index]
            rows = slice(*np.searchsorted(window.rows, [box.iymin, box.iymax]))
            columns = slice(*np.searchsorted(window.columns, [box.ixmin, box.ixmax]))
            if (block := inside[rows, columns]).size:
                contained = shape.contains(PixCoord(*np.meshgrid(window.columns[columns], window.rows[rows])))
                block[contained] = self._included[index]
        return inside

    def _near(self, wcs: WCS, window: Window) -> list[int]:
        """The shapes that may touch the window."""
        key = (wcs.wcs.lngtyp, wcs.wcs.radesys, str(wcs.wcs.equinox))
        if key not in self._axes:
            centres = SkyCoord(self._lon_deg, self._lat_deg, unit="deg").transform_to(wcs_to_celestial_frame(wcs))
            self._axes[key] = unit_vectors(centres.spherical.lon.deg, centres.spherical.lat.deg)
        axis, radius_rad = window_cone(wcs, window)
        return np.flatnonzero(~(angles_rad(self._axes[key], axis) > radius_rad + self._reach_rad)).tolist()

    @np.errstate(invalid="ignore")
    def _in_pixels(self, shape: Any, wcs: WCS) -> tuple[Any, Any] | None:
        """A shape and its bounding box, or None if it is past this map's horizon."""
        on_sky = isinstance(shape, SkyRegion)
        sides = np.linalg.svd(wcs.pixel_scale_matrix, compute_uv=False)
        if isinstance(shape, CircleSkyRegion) and sides[0] > 1.001 * sides[1]:  # regions would keep it round
            shape = PolygonSkyRegion(shape.center.directional_offset_by(np.arange(360) * u.deg, shape.radius))
        try:
            projected = shape.to_pixel(wcs) if on_sky else shape
            return projected, projected.bounding_box
        except (ValueError, OverflowError) as error:
            if not on_sky or np.isfinite(wcs.world_to_pixel(_anchors(shape))).any():
                raise Refusal(f"{self.name} has a shape too large for the map's projection; split it.") from error
            return None


def _included(shape: Any) -> bool:
    return bool(shape.meta.get("include", True))


def _anchors(shape: Any) -> SkyCoord:
    return shape.center if hasattr(shape, "center") else shape.vertices


def _bounding_cones(shapes: Sequence[Any]) -> np.ndarray:
    """Rows of ICRS RA and Dec in degrees, and of a generous radius in radians. A shape in pixels is near any map."""
    cones = np.tile([[0], [0], [np.inf]], len(shapes))
    frames: dict[str, list[int]] = {}
    for index, shape in enumerate(shapes):
        if isinstance(shape, SkyRegion):
            anchors = _anchors(shape)
            lon_deg, lat_deg = np.atleast_1d(anchors.data.lon.deg, anchors.data.lat.deg)
            vectors = unit_vectors(lon_deg, lat_deg)
            sizes = [getattr(shape, name).to_value(u.rad) for name in _SIZES if hasattr(shape, name)]
            cones[:, index] = lon_deg[0], lat_deg[0], 2 * max([*sizes, *angles_rad(vectors, vectors[0])])
            frames.setdefault(anchors.frame.name, []).append(index)
    for frame, chosen in frames.items():
        icrs = SkyCoord(*cones[:2, chosen], unit="deg", frame=frame).icrs
        cones[:2, chosen] = icrs.ra.deg, icrs.dec.deg
    return cones


@lru_cache(maxsize=8)  # a survey's fields each ask for the same file
def parse_shapes(text: str, name: str, form: str) -> ShapeRegion:
    """``form`` is "ds9", whose exclusions apply last, or "crtf", whose shapes apply in order."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # a shape that the parser skips would go unmasked
        shapes = list(Regions.parse(_explicit_crtf(text, name) if form == "crtf" else text, format=form))
    shapes = [shape for shape in shapes if _has_area(shape) and shape.meta.get("type") != "ann"]
    if not shapes:
        raise Refusal(f"{name} holds no regions with an area; draw circles, ellipses, boxes or polygons.")
    return ShapeRegion(name, sorted(shapes, key=_included, reverse=True) if form == "ds9" else shapes)


def _has_area(shape: Any) -> bool:
    return any(hasattr(shape, name) for name in (*_SIZES, "vertices"))


def _explicit_crtf(text: str, name: str) -> str:
    """The same regions, in the terms in which the regions package reads them as CASA does.

    It takes degrees for pixels where no frame is given and pixels for degrees where one is, and it leaves cos(Dec)
    out of the width of a box that is given by its corners.
    """
    lines = ["global coord=J2000"]
    for number, line in enumerate(text.split("\n"), 1):
        line = re.sub(r"(?<=\[)\s+|\s+(?=[\],])", "", line.strip())
        if shape := re.match(r"[-+]?\s*(?:ann\s+)?[a-z]+\s*(\[[^=]*\])", line):
            values = re.findall(r"[^\[\],\s]+", shape[1])
            values = values[:-1] if re.match(r"[-+]?\s*(ann\s+)?(ellipse|rotbox|text|symbol)", line) else values
            in_pixels = [value.endswith("pix") for value in values]
            if all(in_pixels):
                line = re.sub(r",?\s*coord\s*=\s*\w+", "", line).rstrip(", ") + ", coord=image"
            elif any(in_pixels) and not re.match(r"ann\b|text|symbol", line):
                raise Refusal(f"{name}, line {number}: the shape mixes pixels and angles; give it in one of the two.")
            else:
                corners = r"\bbox\s*\[\[(.*?),\s*(.*?)\],\s*\[(.*?),\s*(.*?)\]\]"
                line = re.sub(corners, r"poly[[\1, \2], [\3, \2], [\3, \4], [\1, \4]]", line)
        lines.append(line)
    return "\n".join(lines)
