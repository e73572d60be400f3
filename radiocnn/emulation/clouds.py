"""What diffuse emission would do to a map's fixed features. No simulation holds any, so it has to be looked for."""

from functools import lru_cache

import numpy as np
from scipy import fft

from radiocnn.simulation.spectra import stamp_transform, variance, wave_vectors
from radiocnn.sky.beam import gaussian_transform
from radiocnn.summaries.channels import PIECE
from radiocnn.summaries.large_scales import LargeScales
from radiocnn.summaries.spacings import Spacings
from radiocnn.summaries.summaries import Summaries

CLOUD_BEAMS = (2.0, 3.2, 5.0, 8.0, 13.0)
_FILTER_SHAPE = (256, 256)


def cloud_slopes(summaries: Summaries, means: np.ndarray, fwhm_px: float, variance_ujy2: float) -> np.ndarray:
    """The change of the fixed features per (uJy/beam)^2 of Gaussian clouds, with a row for each of ``CLOUD_BEAMS``.

    ``means`` are the map's pooled sums per pixel, and the slope is taken over ``variance_ujy2``.
    """
    spacings, large = summaries.block(Spacings), summaries.block(LargeScales)
    gains = [np.abs(stamp_transform(one, _FILTER_SHAPE)) ** 2 for one in np.moveaxis(summaries.bank.kernels, 2, 0)]
    histograms = spacings.histograms(means[summaries.sums_of(spacings)])
    bend = np.diff(np.pad(histograms, [(0, 0), (1, 1)], "edge"), 2) / (2 * spacings.slot_width**2)  # diffusion
    changes = np.zeros((len(CLOUD_BEAMS), len(means)))
    for change, beams in zip(changes, CLOUD_BEAMS, strict=True):
        power = _cloud_power(_FILTER_SHAPE, beams * fwhm_px)
        added = np.array([variance(power * gain, _FILTER_SHAPE) for gain in gains])
        change[summaries.sums_of(spacings)] = (bend * added[:, None]).ravel()
        change[summaries.sums_of(large)] = _large_scale_power(beams * fwhm_px, large)
    moves = summaries.features(means + variance_ujy2 * changes) - summaries.features(means)
    return moves[:, : summaries.n_fixed] / variance_ujy2


def _cloud_power(shape: tuple[int, int], cloud_px: float) -> np.ndarray:
    kx, ky = wave_vectors(shape)
    power = gaussian_transform((kx**2 + ky**2) * np.float32(cloud_px**2)) ** 2
    return power / variance(power, shape)


@lru_cache(maxsize=2 * len(CLOUD_BEAMS))
def _large_scale_power(cloud_px: float, block: LargeScales) -> np.ndarray:
    """From one field of 2 x 2 pieces, with random phases but exact amplitudes."""
    side, valid = 2 * PIECE, np.ones((PIECE, PIECE), bool)
    power = _cloud_power((side, side), cloud_px)
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(power.shape, np.float32))
    pieces = fft.irfft2(side * np.sqrt(power) * phases, (side, side)).reshape(2, PIECE, 2, PIECE).swapaxes(1, 2)
    return np.sum([block.of_image(piece, valid) for row in pieces for piece in row], axis=(0, 1)) / side**2
