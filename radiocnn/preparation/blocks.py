"""What varies across a map, on blocks of 32 x 32 pixels: its noise, and how bright its sources are."""

import math
from dataclasses import dataclass

import numpy as np

from radiocnn.preparation.masks import cells
from radiocnn.sky.radiomap import RadioMap, robust_rms

BLOCK = 32
_CLIP_RMS = 4.0


@dataclass(frozen=True, eq=False)
class Blocks:
    """Arrays are NaN on blocks without data.

    ``fine_ujy`` and ``coarse_ujy`` are the rms of two grades of detail. ``skewness`` is the third moment of the pixels,
    clipped and over the whole map's rms: sources raise it, and noise does not. ``given`` is the user's rms map and
    ``gain`` the primary beam.
    """

    fine_ujy: np.ndarray
    coarse_ujy: np.ndarray
    skewness: np.ndarray
    given: np.ndarray
    gain: np.ndarray
    side_px: int
    n_pixels: int
    rms_ujy: float
    median_ujy: float

    @classmethod
    def of(cls, image: RadioMap, step: int) -> "Blocks":
        shape = tuple(math.ceil(n / step / BLOCK) for n in image.shape)
        fine, coarse, skewness, given, gain = np.full((5, *shape), np.nan)
        n_valid, rms, medians = 0, [], []
        stride = min(7, 1 + max(image.shape) // step // 256)
        for window in image.windows(step=step):
            values = image.read(window.grown(3))
            valid = np.isfinite(values)
            n_valid += int(valid[3:-3, 3:-3].sum())
            if not len(sample := values[::stride, ::stride][valid[::stride, ::stride]]):
                continue
            rms.append(robust_rms(sample))
            medians.append(np.median(sample))
            detail = 1.4826 * _medians(np.abs(fine_detail(values)))
            y, x = window.y0 // step // BLOCK, window.x0 // step // BLOCK
            place = np.s_[y : y + detail.shape[0], x : x + detail.shape[1]]
            fine[place] = detail
            coarse[place] = 1.4826 * _medians(np.abs(laplacian(values[1:-1, 1:-1], 2)))
            skewness[place] = _skewness((values[3:-3:2, 3:-3:2] - medians[-1]) / np.float32(rms[0] or 1))
            if image.rms is not None:
                given[place] = _medians(image.read_rms(window))
            if image.primary_beam is not None:
                gain[place] = _medians(image.primary_beam.read_on(image.wcs, window))
        typical = (float(np.median(values)) if values else math.nan for values in (rms, medians))
        return cls(fine, coarse, skewness, given, gain, BLOCK * step, n_valid * step**2, *typical)


def fine_detail(image: np.ndarray) -> np.ndarray:
    """A compact filter for the finest scales that the beam passes, where noise outweighs sources. It trims 3 pixels."""
    image = image[:-2] + 2 * image[1:-1] + image[2:]
    image = (image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]) / 16
    return laplacian(laplacian(image, 1), 1)


def laplacian(image: np.ndarray, lag: int) -> np.ndarray:
    inner, before, after = slice(lag, -lag), slice(None, -2 * lag), slice(2 * lag, None)
    sides = image[before, inner] + image[after, inner] + image[inner, before] + image[inner, after]
    return 4 * image[inner, inner] - sides


def _medians(image: np.ndarray) -> np.ndarray:
    """NaN for blocks that are under a quarter valid. Every second pixel is enough."""
    padded = np.pad(image, [(0, -n % BLOCK) for n in image.shape], constant_values=np.nan)[::2, ::2]
    side = BLOCK // 2
    blocks = padded.reshape(-1, side, padded.shape[1] // side, side).swapaxes(1, 2)
    ordered = np.sort(blocks.reshape(*blocks.shape[:2], -1))
    n_valid = np.isfinite(ordered).sum(axis=-1, keepdims=True)
    return np.where(n_valid >= side**2 / 4, np.take_along_axis(ordered, n_valid // 2, -1), np.nan)[..., 0]


def _skewness(every_second: np.ndarray) -> np.ndarray:
    """About each block's own mean, so that the zero level does not matter."""
    valid, side = np.isfinite(every_second), BLOCK // 2
    x = np.where(valid, every_second.clip(-_CLIP_RMS, _CLIP_RMS), np.float32(0))
    n = cells(valid.astype(np.float32), side, np.add)
    first, second, third = (cells(power, side, np.add) / np.maximum(n, 1) for power in (x, x * x, x * x * x))
    return np.where(n > 0.7 * side**2, third - 3 * first * second + 2 * first**3, np.nan)
