"""Fourier grids, and power spectra kept on a coarse grid so that they fit maps of any size.

A coarse spectrum is (CELLS, CELLS) in FFT order, and its mean is the variance of the field.
"""

import numpy as np
from scipy import fft, ndimage

CELLS = 96
_MODES_PER_ESTIMATE = 400  # smoothing gathers at least this many Fourier modes, for 7% errors


def wave_vectors(shape: tuple[int, ...], half: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """kx (1, n) and ky (m, 1) in cycles per pixel, for ``rfft2`` or, without ``half``, for ``fft2``."""
    kx = fft.rfftfreq(shape[1]) if half else fft.fftfreq(shape[1])
    return kx.astype(np.float32)[None, :], fft.fftfreq(shape[0]).astype(np.float32)[:, None]


def stamp_transform(stamp: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The ``rfft2`` of a centred stamp placed at the origin of a periodic map."""
    canvas = np.zeros(shape, np.float32)
    offsets = np.arange(len(stamp)) - len(stamp) // 2
    np.add.at(canvas, np.ix_(offsets % shape[0], offsets % shape[1]), stamp)
    return fft.rfft2(canvas)


def tukey(n: int, tapered: float) -> np.ndarray:
    """A flat window whose ends, a fraction ``tapered`` of it in all, fall as cosines.

    This and ``convolved`` stand in for those of ``scipy.signal``, whose import takes a third of a second.
    """
    inward = np.minimum(np.arange(n), np.arange(n)[::-1]) / max(n - 1, 1)
    return np.sin(np.pi / 2 * np.minimum(2 * inward / tapered, 1)) ** 2 if n > 1 else np.ones(n)


def convolved(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """With a centred kernel, and zeros beyond the image's edges."""
    shape = [fft.next_fast_len(n + m // 2, real=True) for n, m in zip(image.shape, kernel.shape, strict=True)]
    shape = np.maximum(shape, kernel.shape).tolist()
    top, left = ((m - 1) // 2 for m in kernel.shape)
    whole = fft.irfft2(fft.rfft2(image, shape) * fft.rfft2(kernel, shape), shape)
    return whole[top : top + image.shape[0], left : left + image.shape[1]]


def stamp_power(stamp: np.ndarray) -> np.ndarray:
    """A stamp's squared transform on the coarse grid."""
    waves = np.exp(-2j * np.pi * np.outer(fft.fftfreq(CELLS), np.arange(len(stamp))))
    return np.abs(waves @ stamp @ waves.T) ** 2


def cut_stamp(image: np.ndarray, half_width: int) -> np.ndarray:
    """The centred stamp around the origin of a periodic map."""
    offsets = np.arange(-half_width, half_width + 1)
    return image[np.ix_(offsets % image.shape[0], offsets % image.shape[1])]


def coarsen(power: np.ndarray) -> np.ndarray:
    """Average a full ``fft2`` power spectrum of any size onto the coarse grid."""
    averaging = []
    for n in power.shape:
        distance = np.abs((fft.fftfreq(CELLS)[:, None] - fft.fftfreq(n) + 0.5) % 1 - 0.5)
        weights = np.clip((0.5 / CELLS + 0.5 / n - distance) * n, 0, 1)
        averaging.append(weights / weights.sum(axis=1, keepdims=True))
    return averaging[0] @ power @ averaging[1].T


def refine(spectrum: np.ndarray, shape: tuple[int, ...], half: bool = True) -> np.ndarray:
    """A coarse spectrum on the ``rfft2`` grid of a map. Interpolated in the log, since spectra fall steeply."""
    weights = []
    for k in wave_vectors(shape, half):
        distance = np.abs((k.reshape(-1, 1) - fft.fftfreq(CELLS) + 0.5) % 1 - 0.5)
        weights.append(np.clip(1 - distance * CELLS, 0, 1))
    floor = max(spectrum.max() * 1e-12, 1e-30)
    return np.exp(weights[1] @ np.log(np.maximum(spectrum, floor)) @ weights[0].T).astype(np.float32)


def at_centres(means: np.ndarray) -> np.ndarray:
    """From a measured spectrum, which is averaged over each cell, to the one that ``refine`` takes back to it.

    The two differ by a per cent, which matters only where the power is known as well as that.
    """
    centres = means
    for _ in range(2):
        centres = centres * means / coarsen(refine(centres, (5 * CELLS,) * 2, half=False))
    return centres


def periodogram(image: np.ndarray, fwhm_px: float) -> tuple[np.ndarray, float]:
    """The coarse spectrum of an image with NaN blanks, and the number of pixels that it rests on.

    Edges and blanks are tapered, or power would leak from low frequencies to where the beam leaves none.
    """
    valid = np.isfinite(image)
    taper = np.outer(*(tukey(n, min(1.0, 24 * fwhm_px / n)).astype(np.float32) for n in image.shape))
    if not valid.all():
        taper *= away_from_blanks(valid, 3 * fwhm_px)
    weight = float((taper**2).sum(dtype=float))
    if weight == 0:
        return np.zeros((CELLS, CELLS)), 0.0
    filled = np.where(valid, image, 0).astype(np.float32)
    transform = fft.fft2(taper * (filled - np.float32((taper * filled).sum(dtype=float) / taper.sum(dtype=float))))
    return coarsen(transform.real**2 + transform.imag**2) / weight, weight


def away_from_blanks(valid: np.ndarray, reach_px: float) -> np.ndarray:
    """Zero on blanks, rising smoothly to one at about ``reach_px`` from them."""
    side = 2 * max(round(reach_px / 4), 1) + 1
    taper = ndimage.minimum_filter(valid, 2 * side - 1).astype(np.float32)
    for _ in range(2):
        taper = ndimage.uniform_filter(taper, side)
    return taper * valid


def smooth(spectrum: np.ndarray, n_pixels: float, radius: np.ndarray) -> np.ndarray:
    """Beat down a periodogram's scatter but keep its steep fall with ``radius``, a coordinate on the coarse grid."""
    width = np.sqrt(_MODES_PER_ESTIMATE / n_pixels / (4 * np.pi)) * CELLS
    rings = radius / np.sort(radius.ravel())[1] / max(1.0, CELLS / np.sqrt(n_pixels) * 1.5)
    index = np.rint(rings).astype(int).ravel()
    n_cells = np.bincount(index)
    used = n_cells > 0
    centres = np.bincount(index, rings.ravel())[used] / n_cells[used]
    estimate = np.ones_like(spectrum)
    for _ in range(2):
        profile = np.bincount(index, (spectrum / estimate).ravel())[used] / n_cells[used]
        estimate = estimate * np.exp(np.interp(rings, centres, np.log(np.maximum(profile, 1e-30))))
    return estimate * ndimage.gaussian_filter(spectrum / estimate, width, mode="wrap")


def gaussian_field(
    power: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator, live: np.ndarray | None = None
) -> np.ndarray:
    """The ``rfft2`` of a Gaussian field whose spectrum on the ``rfft2`` grid is ``power``.

    Only ``live`` modes are drawn: by default, all that have any power to speak of.
    """
    field = np.zeros(power.shape, np.complex64)
    live = power > 1e-9 * power.max() if live is None else live
    amplitude = np.sqrt(power[live] * np.float32(shape[0] * shape[1] / 2))
    field[live] = rng.standard_normal(2 * len(amplitude), dtype=np.float32).view(np.complex64) * amplitude
    field[:, [0] if shape[1] % 2 else [0, -1]] *= np.sqrt(2)  # irfft2 keeps only these columns' Hermitian half
    return field


def variance(power: np.ndarray, shape: tuple[int, ...]) -> float:
    """The variance of a field whose spectrum on the ``rfft2`` grid is ``power``."""
    single = power[:, [0] if shape[1] % 2 else [0, -1]].sum(dtype=float)
    return float(2 * power.sum(dtype=float) - single) / (shape[0] * shape[1])
