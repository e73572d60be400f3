"""Sky that several maps show is counted once, in the map whose centre is nearest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.wcs import WCS

from radiocnn.sky.geometry import directions
from radiocnn.sky.radiomap import RadioMap, Window

_SAME_CENTRE_PX = 1.0


@dataclass(frozen=True, eq=False)
class Ceded:
    """The part of a map that ``other`` shows too, and whose own ``centre`` (x, y) is farther than the other's.

    Where the two centres coincide, the map gives up all that they share if it is the ``later`` one.
    """

    other: RadioMap
    centre: tuple[float, float]
    later: bool

    def covers(self, wcs: WCS, window: Window) -> np.ndarray:
        x, y = wcs.world_to_pixel(self.other.wcs.pixel_to_world(*self.other.middle))
        dx, dy = x - self.centre[0], y - self.centre[1]
        nearer = (window.columns - x + dx / 2) * dx + (window.rows[:, None] - y + dy / 2) * dy > 0
        if not np.hypot(dx, dy) > _SAME_CENTRE_PX:
            nearer[:] = self.later
        return nearer & np.isfinite(self.other.read_on(wcs, window)) if nearer.any() else nearer


def bounding_circles(images: Sequence[RadioMap]) -> tuple[np.ndarray, np.ndarray]:
    """Each map's centre as an ICRS unit vector, and the chord from it to the farthest corner."""
    centres, radii = [], []
    for image in images:
        ny, nx = image.shape
        x, y = np.column_stack([image.middle, [[-0.5, -0.5, nx, nx], [-0.5, ny, -0.5, ny]]])
        points = directions(image.wcs, x, y)
        radii.append(np.nan_to_num(np.linalg.norm(points - points[0], axis=1), nan=2).max())
        equatorial = image.wcs.wcs.lngtyp == "RA" and image.wcs.wcs.radesys in ("ICRS", "FK5", "")
        if equatorial and not abs(image.wcs.wcs.equinox - 2000) > 0:  # which spares a slow change of frame
            centres.append(points[0])
        else:
            centres.append(unit_vectors(image.wcs.pixel_to_world(*image.middle)))
    return np.array(centres), np.array(radii)


def unit_vectors(positions: SkyCoord) -> np.ndarray:
    return positions.icrs.cartesian.xyz.value.T


def counted_once(images: Sequence[RadioMap]) -> list[RadioMap]:
    """The same maps, each masked where another counts the sky."""
    if len(images) < 2:
        return list(images)
    from scipy.spatial import KDTree

    centres, radii = bounding_circles(images)
    near = KDTree(centres).query_ball_point(centres, radii + radii.max(), return_sorted=True)
    found = []
    for i, image in enumerate(images):
        rivals = [j for j in near[i] if j != i and np.linalg.norm(centres[i] - centres[j]) < radii[i] + radii[j]]
        ceded = [Ceded(images[j], image.middle, i > j) for j in rivals]
        found.append(replace(image, masks=(*image.masks, *ceded)) if ceded else image)
    return found
