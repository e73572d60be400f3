"""How clustered a map's sources are, from its power spectrum.

In a histogram, clustering looks like more bright sources and fewer faint ones. In the spectrum it is a rise toward
large scales, which is measured here against an unclustered simulation of the same sky.
"""

import math

import numpy as np

from radiocnn.histogram.beams import clustering_in_beam
from radiocnn.simulation.nuisances import N_NOISE_MODES, N_PSF_MODES, Nuisances, band_modes, broad_scales
from radiocnn.simulation.skies import clustering_power
from radiocnn.simulation.spectra import CELLS, stamp_power, wave_vectors
from radiocnn.simulation.survey import Survey

_BAND_EDGES = np.r_[0.035, 0.075, np.arange(0.12, 0.95, 0.07)]  # cycles per beam
_BAND_FLOOR = 0.01
# Errors at 10 beams, where the PSF's core no longer resolves the short baselines, and ripples begin.
_LARGE_SCALE_FLOOR, _LARGE_SCALE_FLOOR_UNKNOWN_PSF = 0.02, 0.04


def clustered_power(
    observed: np.ndarray,
    n_pixels: float,
    twin: np.ndarray,
    resized: list[np.ndarray],
    survey: Survey,
    nuisances: Nuisances,
) -> tuple[float, float]:
    """The value and slope of a ``ClusteredPower``, from coarse spectra.

    The ``observed`` one rests on ``n_pixels``. ``resized`` is what the ``twin``'s would gain for one sigma of each
    nuisance of the sources' sizes, which look much like clustering.
    """
    q = survey.cycles_per_beam
    kx, ky = wave_vectors((CELLS, CELLS), half=False)
    response = stamp_power(survey.dirty_beam)
    far = nuisances.far_power(survey)
    noise = survey.noise_spectrum * survey.noise_ujy**2
    twin = _smoothed(twin, noise, response + far, q)
    sources = twin - noise
    signal = (
        clustering_power(kx**2 + ky**2, survey.pixel_arcsec, 1 / clustering_in_beam(survey, 1))
        * response
        / survey.beam_px**2
    )
    size_px2 = (nuisances.source_size_arcsec / survey.pixel_arcsec) ** 2
    sidelobes = sources * far / (response + far + 1e-12)
    unknowns = [  # one standard deviation of each
        sources,
        *resized,
        2 * math.hypot(nuisances.noise, 0.05) * noise,
        0.6 * nuisances.broad_noise * broad_scales(q) * noise,
        0.6
        * nuisances.broad_noise
        * (0.1 / np.maximum(q, 0.01)) ** 1.2
        * noise,  # unmeasured, it may rise as clustering does
        0.6 * nuisances.far_sidelobes * sidelobes,
        0.4 * nuisances.fine_sidelobes * q**2 * sidelobes,
        7.1 * (2 * nuisances.beam_width * q**2 + 0.3 * size_px2 * (kx**2 + ky**2)) * sources,
        *band_modes(q, N_NOISE_MODES) * np.hypot(nuisances.noise_shape * noise, nuisances.sidelobe_shape * sidelobes),
        *band_modes(q, N_PSF_MODES) * 2 * nuisances.psf_shape * sources,
    ]
    band = np.digitize(q, _BAND_EDGES).ravel()
    n_cells = np.bincount(band, minlength=len(_BAND_EDGES) + 1)[1:-1]

    def relative(spectrum: np.ndarray) -> np.ndarray:
        totals = (np.bincount(band, s.ravel(), len(_BAND_EDGES) + 1)[1:-1][n_cells > 0] for s in (spectrum, twin))
        return next(totals) / next(totals)

    floor = _LARGE_SCALE_FLOOR if survey.knows_psf else _LARGE_SCALE_FLOOR_UNKNOWN_PSF
    scatter = (
        2 * CELLS**2 / n_cells[n_cells > 0] / n_pixels
        + _BAND_FLOOR**2
        + relative(floor * (0.1 / (q + 1e-9)) ** 2 * twin) ** 2
    )
    covariance = np.diag(scatter) + sum(np.outer(relative(unknown), relative(unknown)) for unknown in unknowns)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    slope = float(np.linalg.norm(template := whitening @ relative(signal)))
    return float(whitening @ (relative(observed) - 1) @ template) / slope, slope


def _smoothed(twin: np.ndarray, noise: np.ndarray, response: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The twin's spectrum without its own scatter: the noise, plus the beam's response times a slow function."""
    used = (q > _BAND_EDGES[0]) & (q < _BAND_EDGES[-1])
    terms = response * np.minimum(q, _BAND_EDGES[-1]) ** np.arange(0, 8, 2)[:, None, None]
    expected = twin
    for _ in range(3):  # the first weights are noisy, which biases the fit low
        weights = np.linalg.lstsq((terms / expected)[:, used].T, ((twin - noise) / expected)[used])[0]
        expected = np.maximum(noise + np.tensordot(weights, terms, 1), 0.5 * twin)
    return expected
