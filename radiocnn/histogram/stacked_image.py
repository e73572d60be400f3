"""What the stacked image shows: an astrometric offset, scattered positions, and a halo of clustered neighbours."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, optimize

from radiocnn.simulation.skies import clustering_power
from radiocnn.simulation.spectra import cut_stamp, stamp_transform, wave_vectors
from radiocnn.simulation.survey import Survey

_SIGNIFICANCE = 3.0
_PIXEL_VARIANCE = 1 / 12  # of a position about its nearest pixel


@dataclass(frozen=True, eq=False)
class StackedImage:
    """Lengths are in pixels. The offset and the scatter are the given ones unless the image clearly shows others."""

    image_ujy: np.ndarray
    measured_offset: np.ndarray  # x, y of the radio emission from the catalogue's positions; NaN if there is no peak
    offset_error: np.ndarray
    offset: np.ndarray
    scatter: float
    scatter_error: float
    halo_ujy: float  # what clustered neighbours add to the central pixel
    halo_error_ujy: float


def fit_stacked_image(
    sums: np.ndarray, counts: np.ndarray, survey: Survey, scatter: float, clustered: bool
) -> StackedImage:
    """``sums`` (groups, side, side) add up ``counts`` cutouts each; errors come from leaving out each group."""
    sums, counts = sums[counts > 0], counts[counts > 0]
    if len(counts) < 4:
        return StackedImage(
            np.zeros(sums.shape[1:]), np.full(2, np.nan), np.full(2, np.nan), np.zeros(2), scatter, 0, 0, 0
        )
    image = sums.sum(axis=0) / counts.sum()
    samples = (sums.sum(axis=0) - sums) / (counts.sum() - counts)[:, None, None]
    half = len(image) // 2
    shape = (fft.next_fast_len(len(survey.dirty_beam) + len(image), real=True),) * 2
    kx, ky = (k.astype(float) for k in wave_vectors(shape))
    beam_k = stamp_transform(survey.dirty_beam, shape)
    halo_k = beam_k * clustering_power(kx**2 + ky**2, survey.pixel_arcsec, 1e-3)
    transforms = [beam_k, halo_k][: 1 + clustered]
    if survey.psf is not None and survey.psf.estimated:  # the image shows how much of those sidelobes its sources have
        transforms.append(stamp_transform(replace(survey, psf=None).dirty_beam, shape) - beam_k)

    def shapes(x: float, y: float, variance: float) -> np.ndarray:
        moved = np.exp(-2j * np.pi * (kx * x + ky * y) - 2 * np.pi**2 * (variance + _PIXEL_VARIANCE) * (kx**2 + ky**2))
        parts = [cut_stamp(fft.irfft2(part * moved, shape), half) for part in transforms]
        return np.column_stack([*(part.ravel() for part in parts), np.ones(image.size)])

    def misfit(parameters: np.ndarray, data: np.ndarray) -> np.ndarray:
        basis = shapes(*parameters)
        return basis @ np.linalg.lstsq(basis, data.ravel())[0] - data.ravel()

    def error(values: np.ndarray) -> np.ndarray:
        return np.sqrt(len(values) - 1) * values.std(axis=0)

    reach = survey.fwhm_px
    bounds = ([-reach, -reach, -0.02 * reach**2], [reach, reach, reach**2 / 2])
    fit = optimize.least_squares(misfit, [0, 0, min(scatter, reach / 2) ** 2], bounds=bounds, args=(image,))
    moves = np.array([np.linalg.lstsq(fit.jac, -misfit(fit.x, sample))[0] for sample in samples])
    peaks = np.linalg.lstsq(shapes(*fit.x), samples.reshape(len(samples), -1).T)[0][0]
    detected = peaks.mean() > _SIGNIFICANCE * error(peaks)
    errors = error(moves) if detected else np.full(3, np.nan)
    offset = fit.x[:2] if np.hypot(*(fit.x[:2] / errors[:2])) > _SIGNIFICANCE else np.zeros(2)
    scatter_error = scatter / 2
    if fit.x[2] - scatter**2 > _SIGNIFICANCE * errors[2]:
        scatter = float(np.sqrt(fit.x[2]))
        scatter_error = errors[2] / (2 * scatter)
    halos = np.zeros(len(samples))
    if clustered:
        basis = shapes(offset[0], offset[1], scatter**2)
        halos = basis[image.size // 2, 1:] @ np.linalg.lstsq(basis, samples.reshape(len(samples), -1).T)[0][1:]
    measured = fit.x[:2] if detected else np.full(2, np.nan)
    return StackedImage(
        image, measured, errors[:2], offset, scatter, scatter_error, float(halos.mean()), float(error(halos))
    )
