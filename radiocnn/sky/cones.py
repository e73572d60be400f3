"""Cones on the sky, which tell cheaply what lies far from a window."""

import numpy as np
from astropy.wcs import WCS

from radiocnn.sky.radiomap import Window

_LATTICE = np.linspace(0, 1, 5)


def unit_vectors(lon_deg: np.ndarray, lat_deg: np.ndarray) -> np.ndarray:
    """(..., 3)."""
    lon, lat = np.radians(lon_deg), np.radians(lat_deg)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def angles_rad(vectors: np.ndarray, axis: np.ndarray) -> np.ndarray:
    return 2 * np.arcsin(np.minimum(np.linalg.norm(vectors - axis, axis=-1) / 2, 1))


def window_cone(wcs: WCS, window: Window) -> tuple[np.ndarray, float]:
    """The axis, in the map's frame, and the radius in radians of a cone that holds the window.

    The radius is NaN if part of the window is off the sky.
    """
    x = window.x0 - 1 + _LATTICE * (window.nx * window.step + 1)
    y = window.y0 - 1 + _LATTICE * (window.ny * window.step + 1)
    world = wcs.pixel_to_world_values(np.tile(x, len(y)), np.repeat(y, len(x)))
    vectors = unit_vectors(world[wcs.wcs.lng], world[wcs.wcs.lat])
    axis = vectors[len(vectors) // 2]
    return axis, 1.1 * float(angles_rad(vectors, axis).max())
