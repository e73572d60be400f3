"""The size and shape of pixels on the sky. They equal CDELT only at a projection's reference point."""

import numpy as np
from astropy.wcs import WCS

_ARCSEC_PER_RADIAN = np.degrees(3600.0)


def directions(wcs: WCS, x: np.ndarray | float, y: np.ndarray | float) -> np.ndarray:
    """Unit vectors (..., 3) in the map's own frame; NaN off the sky."""
    world = np.radians(wcs.all_pix2world(x, y, 0))
    lon, lat = world[wcs.wcs.lng], world[wcs.wcs.lat]
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def pixel_shapes(wcs: WCS, x: np.ndarray | float, y: np.ndarray | float) -> np.ndarray:
    """(..., 2, 2): the arcsec toward west and north (rows) of a step of one pixel along x and y (columns)."""
    dx, dy = np.array([[0, 0.5, -0.5, 0, 0], [0, 0, 0, 0.5, -0.5]])
    points = directions(wcs, np.asarray(x)[..., None] + dx, np.asarray(y)[..., None] + dy)
    here = points[..., 0, :]
    lon = np.arctan2(here[..., 1], here[..., 0])
    west = np.stack([np.sin(lon), -np.cos(lon), np.zeros_like(lon)], axis=-1)
    axes = np.stack([west, np.cross(west, here)], axis=-2)
    return axes @ (points[..., 1::2, :] - points[..., 2::2, :]).swapaxes(-1, -2) * _ARCSEC_PER_RADIAN


def pixel_areas_deg2(shapes: np.ndarray) -> np.ndarray:
    return np.abs(shapes[..., 0, 0] * shapes[..., 1, 1] - shapes[..., 0, 1] * shapes[..., 1, 0]) / 3600**2
