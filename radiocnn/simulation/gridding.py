"""The non-uniform Fourier transform of point sources that lie between pixel centres."""

import numba
import numpy as np
from scipy import fft

from radiocnn.simulation.spectra import wave_vectors

_ORDER = 4  # sources are spread with a cubic B-spline, whose transform is sinc^4
_CACHE_BYTES = 4e6  # on larger grids, sorting the sources first costs less than the cache misses do
_STRIP_ROWS = 32
_COARSE_BEAM_PX = 3.3  # a narrower beam passes frequencies that the map's own grid would alias


def source_transform(
    x: np.ndarray, y: np.ndarray, flux: np.ndarray, shape: tuple[int, int], bmin_px: float
) -> np.ndarray:
    """sum(flux exp(-2 pi i k.r)) on the ``rfft2`` grid, accurate wherever a beam of FWHM ``bmin_px`` has power.

    The beam removes the high frequencies, so unlike a general NUFFT this seldom needs an oversampled grid.
    """
    factor = 1 if bmin_px >= _COARSE_BEAM_PX else 2
    ny, nx = shape[0] * factor, shape[1] * factor
    padded = np.zeros((ny + _ORDER, nx + _ORDER), np.float32)
    if padded.nbytes > _CACHE_BYTES:
        x, y, flux = _in_strips(x, y, flux, shape[0])
    _spread(padded, x, y, flux, factor)
    padded[:_ORDER] += padded[ny:]
    padded[:, :_ORDER] += padded[:, nx:]
    kx, ky = wave_vectors(shape)
    transform = fft.rfft2(padded[:ny, :nx])
    if factor > 1:
        transform = transform[np.rint(ky[:, 0] * shape[0]).astype(int), : kx.size]
    for k in (kx / factor, ky / factor):  # undo the spline, and the cell by which its first tap leads
        transform *= (np.exp(2j * np.pi * k) / np.sinc(k) ** _ORDER).astype(np.complex64)
    return transform


@numba.njit(cache=True, nogil=True)
def _in_strips(x: np.ndarray, y: np.ndarray, flux: np.ndarray, ny: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A counting sort by strip of rows."""
    strips = (np.minimum(np.maximum(y, 0), ny) / _STRIP_ROWS).astype(np.int32)
    counts = np.bincount(strips)
    slots = np.cumsum(counts) - counts
    sorted_x, sorted_y, sorted_flux = np.empty_like(x), np.empty_like(y), np.empty_like(flux)
    for i, strip in enumerate(strips):
        slot = slots[strip]
        sorted_x[slot], sorted_y[slot], sorted_flux[slot] = x[i], y[i], flux[i]
        slots[strip] += 1
    return sorted_x, sorted_y, sorted_flux


@numba.njit(cache=True, fastmath=True, inline="always")
def _taps(t: float) -> tuple[float, float, float, float]:
    first, last = (1 - t) ** 3 / 6, t**3 / 6
    second = 2 / 3 - t * t + 3 * last
    return first, second, 1 - first - second - last, last


@numba.njit(cache=True, fastmath=True, nogil=True)
def _spread(padded: np.ndarray, x: np.ndarray, y: np.ndarray, flux: np.ndarray, factor: int) -> None:
    ny, nx = padded.shape[0] - _ORDER, padded.shape[1] - _ORDER
    for i in range(len(flux)):
        column, row = np.floor(x[i] * factor), np.floor(y[i] * factor)
        taps_x, taps_y = _taps(x[i] * factor - column), _taps(y[i] * factor - row)
        left, top = int(column), int(row)
        if not (0 <= left < nx and 0 <= top < ny):
            left, top = left % nx, top % ny
        for j in range(_ORDER):
            weight = taps_y[j] * flux[i]
            for k in range(_ORDER):
                padded[np.uint64(top + j), np.uint64(left + k)] += np.float32(weight * taps_x[k])
