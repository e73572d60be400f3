"""Stripes: power at one wave vector that the survey does not explain."""

import numpy as np
from scipy import ndimage, stats

from radiocnn.data.power import as_tapered
from radiocnn.preparation.confusion import expected_power, flux_moment
from radiocnn.preparation.masks import Thresholds
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.spectra import refine, wave_vectors
from radiocnn.simulation.survey import Survey

_CHANCE = 1e-7  # in each of a few thousand cells
_MARGIN, _MARGIN_UNKNOWN_SPECTRUM = 1.4, 2.5
_FINEST_CYCLES, _FINEST_CYCLES_AFTER_DEEP_CLEAN = 0.95, 0.8  # per beam; the filters past those are left free
_STRENGTHS = (0.1, 0.3, 1.0, 3.0)  # of the sources over the usual sky's: noise and sidelobes favour other directions
_TAPER_CELLS = 2.25  # over which a tile's taper spreads one wave


def require_no_stripes(
    spectrum: np.ndarray, n_tiles: float, survey: Survey, nuisances: Nuisances, limits: Thresholds, name: str
) -> None:
    """From the summed ``spectrum`` of tiles.

    Stripes in a few of many fields are noise that varies at fine scales. Where that is simulated, they pass while
    their share of the whitened variance is under the square of its allowed spread. Bright sources off the pixels'
    centres add sidelobes at fine scales, more in some directions than in others, and those pass as far as they are
    simulated.
    """
    shape = (len(spectrum),) * 2
    noise, sources = expected_power(survey, shape, limits.peel_ujy)
    q2 = survey.beam.frequency_squared(*wave_vectors(shape), survey.pixel_arcsec)
    far = flux_moment(survey.frequency_hz, survey.pixel_arcsec, 2, limits.peel_ujy) * refine(survey.far_power, shape)
    noise, sources, far = map(as_tapered, (noise, sources, far))
    band = q2 < (_FINEST_CYCLES_AFTER_DEEP_CLEAN if survey.noise_fitted else _FINEST_CYCLES) ** 2

    def excess_under(strength: float) -> tuple[float, float]:
        expected = noise + strength * sources
        allowed = 1 + nuisances.fine_sidelobes * q2 * strength * far / expected
        return stripe_excess(spectrum, expected, band / allowed, n_tiles)

    excess, period_px = min(map(excess_under, _STRENGTHS))
    simulated = (nuisances.fine_tails / 2) ** 2 * band.sum() / _TAPER_CELLS / _chance(n_tiles)
    known = survey.knows_psf and not survey.noise_fitted  # a deep CLEAN fills the gaps of the uv plane
    if excess > max(_MARGIN if known else _MARGIN_UNKNOWN_SPECTRUM, simulated):
        raise Refusal(
            f"{name} has stripes about {period_px * survey.pixel_arcsec:.3g} arcsec apart that the network cannot "
            "explain; mask them with --mask, or count it with radiocnn pofd."
        )


def _chance(n_tiles: float) -> float:
    n_modes = max(n_tiles, 0.3)
    return float(stats.gamma.isf(_CHANCE, n_modes) / stats.gamma.median(n_modes))


def stripe_excess(observed: np.ndarray, expected: np.ndarray, band: np.ndarray, n_tiles: float) -> tuple[float, float]:
    """The highest power over that of its ring and over what chance allows, and its period in pixels.

    The spectra are on the ``rfft2`` grid of a square tile, and ``band`` weights the cells. Each ring is scaled to
    ``expected``, so only the pattern round it matters.
    """
    side = len(observed)
    radius = np.hypot(np.fft.rfftfreq(side)[None, :], np.fft.fftfreq(side)[:, None]) * side
    rings = np.rint(radius / 2).astype(int)
    ratio = observed / expected
    ratio /= np.maximum(ndimage.median(ratio, rings, np.arange(rings.max() + 1)), 1e-30)[rings]
    ratio *= band * (radius > 2.5)
    peak = np.unravel_index(ratio.argmax(), ratio.shape)
    return float(ratio[peak] / _chance(n_tiles)), float(side / max(radius[peak], 1))
