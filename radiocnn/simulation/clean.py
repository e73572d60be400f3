"""Multi-scale CLEAN on a periodic map, with major and minor cycles."""

import math

import numba
import numpy as np
from scipy import fft

from radiocnn.simulation.spectra import cut_stamp, stamp_transform, wave_vectors
from radiocnn.simulation.survey import Clean
from radiocnn.sky.beam import gaussian_transform

LEFT_BY_CLEAN = 0.85  # the flux that a bright source typically keeps, over the threshold
_MAX_MAJOR_CYCLES = 12
_MAX_VISITS = 60  # components at one pixel and level; more means that CLEAN has diverged there
_SCALE_BIAS = 0.6  # the largest scale must fit this much better than a point, as in Cornwell (2008)


def clean(dirty: np.ndarray, psf_core: np.ndarray, settings: Clean) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``rfft2`` of the model and the residual, so that dirty = model * PSF + residual."""
    shape = dirty.shape
    if len(settings.scales_px) == 1:  # points can take the whole core: no major cycles
        components, residual = _points(dirty, psf_core, settings.threshold_ujy, settings.gain)
        return fft.rfft2(components), residual
    kx, ky = wave_vectors(shape)
    psf = stamp_transform(psf_core, shape)
    scales = [gaussian_transform((kx**2 + ky**2) * np.float32(scale**2)) for scale in settings.scales_px]
    patches, preference = _patches(psf_core, settings)
    dirty_k = fft.rfft2(dirty)
    model_k = np.zeros_like(dirty_k)
    residual, residual_k = dirty, dirty_k
    smoothed, components = np.zeros((2, len(scales), *shape), dirty.dtype)
    for _ in range(_MAX_MAJOR_CYCLES):
        peak = float(max(residual.max(), -residual.min()))
        if peak <= settings.threshold_ujy:
            break
        stop = max(settings.threshold_ujy, settings.minor_fraction * peak)
        smoothed[0] = residual
        for scale in range(1, len(scales)):
            smoothed[scale] = fft.irfft2(residual_k * scales[scale], shape)
        used = minor_cycle(smoothed, components, patches, preference, stop, settings.gain)
        for scale in np.flatnonzero(used).tolist():
            model_k += fft.rfft2(components[scale]) * scales[scale]
            components[scale] = 0
        residual_k = dirty_k - model_k * psf
        residual = fft.irfft2(residual_k, shape)
        if stop == settings.threshold_ujy:
            break
    return model_k, residual


def peel(image: np.ndarray, beam_stamp: np.ndarray, threshold: float, gain: float = 0.3) -> np.ndarray:
    """What is left of a restored map once point components have taken every peak down to ``threshold``."""
    return _points(image, beam_stamp, threshold, gain)[1]


def _points(image: np.ndarray, stamp: np.ndarray, threshold: float, gain: float) -> tuple[np.ndarray, np.ndarray]:
    """The components and the residual."""
    residual = image[None].astype(np.float32)
    components = np.zeros(residual.shape, np.float32)
    minor_cycle(residual, components, stamp[None, None].astype(np.float32), np.ones(1), threshold, gain)
    return components[0], residual[0]


def _patches(psf_core: np.ndarray, settings: Clean) -> tuple[np.ndarray, np.ndarray]:
    """The PSF smoothed by each pair of scales, (n, n, size, size), and each scale's weight when one is chosen."""
    shape = (fft.next_fast_len(len(psf_core) + math.ceil(2 * max(settings.scales_px)), real=True),) * 2
    kx, ky = wave_vectors(shape)
    psf = stamp_transform(psf_core, shape)
    widths2 = np.add.outer(np.square(settings.scales_px), np.square(settings.scales_px))
    half_width = math.ceil(0.3 * len(psf_core))
    smoothed = [fft.irfft2(psf * gaussian_transform((kx**2 + ky**2) * width2), shape) for width2 in widths2.ravel()]
    patches = np.array([cut_stamp(image, half_width) for image in smoothed], np.float32)
    patches = patches.reshape(*widths2.shape, *patches.shape[1:])
    bias = 1 - (1 - _SCALE_BIAS) * np.array(settings.scales_px) / max(*settings.scales_px, 1)
    return patches, bias / np.sqrt(patches[:, :, half_width, half_width].diagonal())


@numba.njit(cache=True, fastmath=True, nogil=True)
def minor_cycle(
    smoothed: np.ndarray, components: np.ndarray, patches: np.ndarray, preference: np.ndarray, stop: float, gain: float
) -> np.ndarray:
    """Subtract components in place until no peak passes ``stop``; return how many each scale got.

    Peaks are taken in sweeps of falling level, not one global maximum at a time. The levels are fixed multiples of
    ``stop``, so a source is CLEANed in the same way whatever else the map holds, and time grows only with area.
    """
    n_scales, ny, nx = smoothed.shape
    half = patches.shape[2] // 2
    residual = smoothed[0]
    used = np.zeros(n_scales, np.int64)
    rows, columns = np.nonzero(np.abs(residual) > stop)
    peak = stop
    for i in range(len(rows)):
        peak = max(peak, abs(residual[rows[i], columns[i]]))
    step = 1 / (1 - gain)
    for rung in range(int(math.log(peak / stop) / math.log(step)), -1, -1):
        level = stop * step**rung
        for i in range(len(rows)):
            for _ in range(_MAX_VISITS):
                if abs(residual[rows[i], columns[i]]) <= level:
                    break
                y, x = _climb(residual, rows[i], columns[i])
                best = 0
                for scale in range(1, n_scales):
                    if abs(smoothed[scale, y, x]) * preference[scale] > abs(smoothed[best, y, x]) * preference[best]:
                        best = scale
                flux = np.float32(gain * smoothed[best, y, x] / patches[best, best, half, half])
                components[best, y, x] += flux
                used[best] += 1
                for scale in range(n_scales):
                    _subtract(smoothed[scale], patches[best, scale], flux, (y - half) % ny, (x - half) % nx)
    return used


@numba.njit(cache=True, fastmath=True)
def _climb(image: np.ndarray, y: int, x: int) -> tuple[int, int]:
    """The local maximum of |image| that is reached by walking uphill."""
    ny, nx = image.shape
    while True:
        best_y, best_x = y, x
        for row in (y - 1 if y else ny - 1, y, y + 1 if y + 1 < ny else 0):
            for column in (x - 1 if x else nx - 1, x, x + 1 if x + 1 < nx else 0):
                if abs(image[row, column]) > abs(image[best_y, best_x]):
                    best_y, best_x = row, column
        if best_y == y and best_x == x:
            return y, x
        y, x = best_y, best_x


@numba.njit(cache=True, fastmath=True)
def _subtract(image: np.ndarray, patch: np.ndarray, flux: float, top: int, left: int) -> None:
    ny, nx = image.shape
    size = len(patch)
    for j in range(size):
        row, values = image[(top + j) % ny], patch[j]
        if left + size <= nx:
            target = row[left : left + size]
            for i in range(size):
                target[i] -= flux * values[i]
        else:
            for i in range(size):
                row[(left + i) % nx] -= flux * values[i]
