"""The pooled network's fixed filters, designed from the survey's beam and noise."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft, linalg

from radiocnn.preparation.confusion import expected_power
from radiocnn.preparation.dirty_beam import covered_cycles
from radiocnn.simulation.spectra import stamp_transform, variance, wave_vectors
from radiocnn.simulation.survey import Survey

_SHAPE = (128, 128)
_BAND_LIMIT = 1.2  # cycles per beam; past it, maps hold only the imager's numerical artefacts
FILTER_NAMES = (
    "the unsharpened map",
    "scales over 2 beams",
    "scales over 1.4 beams",
    "the matched filter",
    "the sharpened map",
    "scales of 2 beams",
    "scales of 1.2 beams",
    "the finest scales",
)
FINE_FILTERS = ("the sharpened map", "scales of 1.2 beams", "the finest scales")


@dataclass(frozen=True, eq=False)
class FilterBank:
    """``kernels`` is (size, size, n_filters)."""

    kernels: np.ndarray

    @property
    def half_width(self) -> int:
        return len(self.kernels) // 2

    def apply(self, image: np.ndarray) -> np.ndarray:
        """The image's correlation with each kernel, wherever that lies wholly inside it: (n_filters, ny, nx)."""
        shape = tuple(fft.next_fast_len(n, real=True) for n in image.shape)
        (ny, nx), transform = (n - 2 * self.half_width for n in image.shape), fft.rfft2(image, shape)
        filtered = np.empty((self.kernels.shape[2], ny, nx), np.float32)
        for output, response in zip(filtered, _responses(self, shape), strict=True):
            output[:] = fft.irfft2(transform * response, shape, overwrite_x=True)[:ny, :nx]
        return filtered


@lru_cache(maxsize=8)
def _responses(bank: FilterBank, shape: tuple[int, ...]) -> np.ndarray:
    return fft.rfft2(np.moveaxis(bank.kernels, 2, 0), shape).conj()


def design_filters(survey: Survey, limit_ujy: float) -> FilterBank:
    """Eight filters: linear, band-limited, of zero sum, and with unit output variance for a T-RECS-like sky.

    Noise and confusion have different spectra, so each filter sees them in another proportion. Zero sums make every
    feature blind to the zero level.
    """
    noise, sources = expected_power(survey, _SHAPE, limit_ujy)
    total = noise + sources
    q = np.sqrt(survey.beam.frequency_squared(*wave_vectors(_SHAPE), survey.pixel_arcsec))
    q *= max(_BAND_LIMIT / covered_cycles(survey), 1)

    def below(cut: float) -> np.ndarray:
        return np.exp(-np.minimum((q / cut) ** 6, 50))

    def around(centre: float) -> np.ndarray:
        return np.exp(-(((q - centre) / 0.2) ** 2))

    weight = total + np.median(total[np.abs(q - _BAND_LIMIT) < 0.05])  # the floor holds the stop band down
    white = below(_BAND_LIMIT) / np.sqrt(weight)
    matched = (
        np.abs(stamp_transform(survey.dirty_beam, _SHAPE))
        * below(_BAND_LIMIT)
        / (noise + 0.3 * sources + weight - total)
    )
    wanted = [below(_BAND_LIMIT), white * below(0.45), white * below(0.72), matched, white]
    wanted += [white * around(centre) for centre in (0.5, 0.8, 1.05)]

    # Least squares for the compact kernels whose outputs are nearest to the wanted ones, subject to a zero sum.
    half = math.ceil(1.7 * survey.beam.bmaj_arcsec / survey.pixel_arcsec)
    dy, dx = (offsets.ravel() for offsets in np.mgrid[-half : half + 1, -half : half + 1])
    gram = fft.irfft2(weight.astype(float), _SHAPE)[dy[:, None] - dy, dx[:, None] - dx]
    targets = [fft.irfft2((weight * response).astype(float), _SHAPE)[dy, dx] for response in wanted]
    *kernels, constant = linalg.solve(gram, np.column_stack([*targets, np.ones(len(dy))]), assume_a="pos").T
    stamps = [(kernel - constant * kernel.sum() / constant.sum()).reshape(2 * half + 1, -1) for kernel in kernels]
    scales = [math.sqrt(variance(total * np.abs(stamp_transform(stamp, _SHAPE)) ** 2, _SHAPE)) for stamp in stamps]
    return FilterBank((np.stack(stamps, axis=-1) / scales).astype(np.float32))
