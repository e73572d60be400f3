"""What diffuse emission would do to a map's pooled features. No simulation holds any, so it has to be looked for."""

from functools import lru_cache

import numpy as np
from scipy import fft

from radiocnn.data.power import tile_power
from radiocnn.data.tiles import TILE, cut
from radiocnn.network.features import Features
from radiocnn.simulation.spectra import stamp_transform, variance, wave_vectors
from radiocnn.sky.beam import gaussian_transform

CLOUD_BEAMS = (2.0, 3.2, 5.0, 8.0, 13.0)
_SIDE_TILES = 8
_FILTER_SHAPE = (2 * TILE, 2 * TILE)


def cloud_slopes(
    features: Features, means: np.ndarray, kernels: np.ndarray, fwhm_px: float, variance_ujy2: float
) -> np.ndarray:
    """The change of the features for each (uJy/beam)^2 of Gaussian clouds, with a row for each of ``CLOUD_BEAMS``.

    ``means`` are the map's pooled sums per pixel, and the slope is taken over ``variance_ujy2``.
    """
    gains = [np.abs(stamp_transform(kernels[..., i], _FILTER_SHAPE)) ** 2 for i in range(len(features.filters))]
    histograms = features.histograms(means)
    bend = np.diff(np.pad(histograms, [(0, 0), (1, 1)], "edge"), 2) / (2 * features.slot_width**2)  # diffusion
    cloudy = []
    for beams in CLOUD_BEAMS:
        power = _cloud_power(_FILTER_SHAPE, beams * fwhm_px)
        added = np.array([variance(power * gain, _FILTER_SHAPE) for gain in gains])
        change = np.zeros_like(means)
        change[: histograms.size] = (bend * added[:, None]).ravel()
        change[-features.n_large_scales :] = _large_scale_power(beams * fwhm_px, features.band_edges)
        cloudy.append(features.of(means + variance_ujy2 * change))
    return (np.array(cloudy) - features.of(means)) / variance_ujy2


def _cloud_power(shape: tuple[int, int], cloud_px: float) -> np.ndarray:
    kx, ky = wave_vectors(shape)
    power = gaussian_transform((kx**2 + ky**2) * np.float32(cloud_px**2)) ** 2
    return power / variance(power, shape)


@lru_cache(maxsize=2 * len(CLOUD_BEAMS))
def _large_scale_power(cloud_px: float, band_edges: tuple[float, ...]) -> np.ndarray:
    """From one field with random phases but exact amplitudes."""
    side = _SIDE_TILES * TILE
    power = _cloud_power((side, side), cloud_px)
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(power.shape, np.float32))
    tiles = cut(fft.irfft2(side * np.sqrt(power) * phases, (side, side)))
    return tile_power(tiles, np.ones(tiles.shape, bool), _SIDE_TILES, band_edges)[0].sum(axis=0) / side**2
