"""What the dense network is taught: images, on cells of 2 x 2 pixels, of what a simulated map was made from.

For Poisson sources, the slope of a map's log-likelihood against ln n at one flux is the number of such sources that the
map leads one to expect, less the prior's. So a network that predicts their density cell by cell, summed over the map,
is the best summary of it. The same holds for each nuisance that has an image.
"""

import math

import numba
import numpy as np
from scipy import fft, ndimage

from radiocnn.simulation.simulator import SimulatedMap
from radiocnn.simulation.sizes import PEAKS

CELL = 2
FLUX_NODES = (0.25, 0.5, 1.0, 1.6, 2.5, 4.0, 6.3, 10.0)  # over the map's rms
NUISANCE_LABELS = ("noise", "fine noise", "sidelobes", "sizes", "clustered density")
LABELS = ("flux",) * (1 + len(FLUX_NODES)) + NUISANCE_LABELS
N_LABELS = len(LABELS)
_LOST_PEAK = np.r_[1 - PEAKS, 0.5]  # of each kind of source


def dense_labels(made: SimulatedMap, rms_ujy: float, limit_ujy: float) -> np.ndarray:
    """(ny / 2, nx / 2, N_LABELS), in the unit of a map that is divided by its noise level.

    The first label is the flux per cell of all the sources, with none counted past ``limit_ujy``. Then come its shares
    near each of ``FLUX_NODES``, and the ``NUISANCE_LABELS``, of which ``sizes`` is the flux that the peaks lack.
    """
    images, sources, level = made.images, made.sources, made.truth.level
    assert images.noise is not None and images.sidelobes_k is not None
    flux_ujy = sources.flux_ujy / np.float32(level)
    place = np.interp(np.log(flux_ujy), np.log(FLUX_NODES) + math.log(rms_ujy), np.arange(len(FLUX_NODES)))
    lost = np.zeros(len(flux_ujy)) if made.kinds is None else _LOST_PEAK[made.kinds]
    planes = np.zeros((*made.density.shape, len(FLUX_NODES) + 1), np.float32)
    _deposit(planes, sources.x, sources.y, np.minimum(flux_ujy, limit_ujy), place, lost)
    noise, sidelobes = images.noise / level, fft.irfft2(images.sidelobes_k, images.noise.shape) / level
    gaussian = [cell_means(image) for image in (noise, -ndimage.laplace(noise, mode="wrap"), sidelobes)]
    by_flux = planes[..., :-1]
    return np.dstack([by_flux.sum(axis=-1), by_flux, *gaussian, planes[..., -1], made.density]).astype(np.float32)


def cell_means(image: np.ndarray) -> np.ndarray:
    return (image[::2, ::2] + image[1::2, ::2] + image[::2, 1::2] + image[1::2, 1::2]) / 4


@numba.njit(cache=True, fastmath=True, nogil=True)
def _deposit(
    planes: np.ndarray, x: np.ndarray, y: np.ndarray, flux: np.ndarray, place: np.ndarray, lost: np.ndarray
) -> None:
    """Share each flux linearly between the four nearest cells of a periodic map, and the two nearest nodes."""
    ny, nx, n_planes = planes.shape
    for i in range(len(flux)):
        column, row = (x[i] - 0.5) / CELL, (y[i] - 0.5) / CELL
        left, top, node = math.floor(column), math.floor(row), min(int(place[i]), n_planes - 3)
        for dy in range(2):
            for dx in range(2):
                share = flux[i] * (1 - abs(row - top - dy)) * (1 - abs(column - left - dx))
                cell = planes[(top + dy) % ny, (left + dx) % nx]
                cell[node] += share * (node + 1 - place[i])
                cell[node + 1] += share * (place[i] - node)
                cell[-1] += share * lost[i]
