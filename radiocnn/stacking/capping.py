"""Bright sources are taken down to a cap, and not out.

What is left is then a continuous function of the sky, and no threshold selects among the faint galaxies.
"""

import math

import numpy as np
from scipy import fft
from scipy.spatial import KDTree

from radiocnn.preparation.masks import peaks
from radiocnn.simulation.clean import peel
from radiocnn.simulation.gridding import source_transform
from radiocnn.simulation.spectra import stamp_transform
from radiocnn.simulation.survey import Survey
from radiocnn.stacking.filters import Filters, spline_at
from radiocnn.stacking.pairs import REACH

_GAIN = 0.08  # small, so that a peak ends just under the cap


def points_image(
    at: np.ndarray, flux: np.ndarray, stamp: np.ndarray, survey: Survey, shape: tuple[int, ...]
) -> np.ndarray:
    """An image of point sources with this ``stamp`` as their beam. ``at`` is y and x (2, n), on or off it."""
    on = ((at > 0) & (at < np.array(shape)[:, None] - 1)).all(axis=0)
    if not on.any():
        return np.zeros(shape, np.float32)
    ny, nx = (2 * fft.next_fast_len(math.ceil(n / 2), real=True) for n in shape)
    points_k = source_transform(at[1, on], at[0, on], flux[on], (ny, nx), survey.beam.bmin_arcsec / survey.pixel_arcsec)
    return fft.irfft2(points_k * stamp_transform(stamp, (ny, nx)), (ny, nx))[: shape[0], : shape[1]]


def take_down(image: np.ndarray, cap: float, survey: Survey, filters: Filters) -> tuple[np.ndarray, ...]:
    """The image of all that is taken off; and for each peak its place (2, n), the flux taken, and its former height.

    A point is taken off at each peak's exact place, and whatever then stands above the cap is peeled.
    """
    spline = filters.splines(image, 1)[0]
    at = np.array(peaks(np.where(image > 0.8 * cap, spline[: len(image), : image.shape[1]], 0), 0.2 * cap)[:2], float)
    for step in (0.5, 0.25, 0.1, 0.1, 0.1):  # the top of a parabola, along each axis in turn
        for move in step * np.eye(2)[..., None]:
            before, height, after = (spline_at(spline, at + sign * move) for sign in (-1, 0, 1))
            at += move * np.clip((after - before) / (2 * np.maximum(2 * height - before - after, 1e-9)), -1.5, 1.5)
    points = np.maximum(height - cap, 0) * ((at > 0) & (at < np.array(image.shape)[:, None] - 1)).all(axis=0)
    rest = image - points_image(at, points, survey.main_lobe, survey, image.shape)
    left = peel(rest, survey.main_lobe, cap, _GAIN)
    pixels = np.array(np.nonzero(np.abs(rest - left) > 1e-3 * cap))
    nearest = KDTree(at.T).query(pixels.T, distance_upper_bound=REACH * survey.fwhm_px)[1]
    flux = points + np.bincount(nearest, (rest - left)[*pixels], len(points) + 1)[:-1] / survey.beam_px
    some = flux > 1e-3 * cap
    return image - left, at[:, some], flux[some], height[some]
