"""Power spectra of tiles. They show clustering, and stripes and diffuse emission, which the filters hardly see."""

from itertools import pairwise

import numpy as np
from scipy import fft

from radiocnn.data.tiles import TILE
from radiocnn.simulation.spectra import wave_vectors

_TAPER = np.outer(*[np.hanning(TILE + 1)[:-1].astype(np.float32)] * 2)
_RADIUS = np.hypot(*wave_vectors((TILE, TILE))) * TILE


def tile_spectra(tiles: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Each tile's 2-D power spectrum times its number of valid pixels, (n_tiles, 128, 65)."""
    weights = valid.astype(np.float32)
    n_valid = weights.sum(axis=(1, 2))
    means = (tiles * weights).sum(axis=(1, 2)) / np.maximum(n_valid, 1)
    weights *= _TAPER
    spectra = np.abs(fft.rfft2((tiles - means[:, None, None]) * weights)) ** 2
    return spectra * (n_valid / np.maximum((weights**2).sum(axis=(1, 2)), 1))[:, None, None]


def as_tapered(power: np.ndarray) -> np.ndarray:
    """What ``tile_spectra`` gives, on average and per pixel, for a field with this spectrum (128, 65)."""
    overlap = fft.irfft2(np.abs(fft.rfft2(_TAPER.astype(float))) ** 2)
    smoothed = fft.rfft2(fft.irfft2(power.astype(float)) * overlap / overlap[0, 0]).real
    return np.maximum(smoothed, power.min())  # rounding could go below zero


def band_power(spectra: np.ndarray, edges: tuple[float, ...]) -> np.ndarray:
    """The means of those spectra between ``edges``, in cycles per tile: (n_tiles, n_edges - 1)."""
    return np.column_stack([spectra[:, (lo <= _RADIUS) & (hi > _RADIUS)].mean(axis=1) for lo, hi in pairwise(edges)])
