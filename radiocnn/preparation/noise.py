"""The noise's spectrum, from a source-free image or from the map itself."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from radiocnn.preparation.confusion import flux_moment
from radiocnn.preparation.masks import BRIGHT_PEELS, Thresholds, automatic_mask
from radiocnn.preparation.shapes import FAINT_RMS, Shapes
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.clean import LEFT_BY_CLEAN, peel
from radiocnn.simulation.nuisances import broad_scales
from radiocnn.simulation.skies import clustering_power
from radiocnn.simulation.spectra import periodogram, smooth, stamp_power, wave_vectors
from radiocnn.simulation.survey import Survey
from radiocnn.sky.radiomap import robust_rms

Sample = tuple[str, np.ndarray]  # a map's name, and a window of it over its noise level
_N_SECTORS = 12
_USUAL_NOISE = 0.35  # on large scales, over that of natural weighting: Briggs weighting gives 0.15 to 0.5
_GUESS_ERROR = 0.5  # of the noise at any scale, likewise
_SOURCES_ERROR = 0.4  # fractional, of their power as judged from the skewness
_PEELED_ERROR = 0.1  # likewise for the bright ones, whose variance is measured but not their spectrum
_MOST_CLUSTERING = 3e-3  # w(1 deg)
_MAX_DIFFUSE, _CLUSTERED = 2.7, 5.0


@dataclass(frozen=True, eq=False)
class Statistics:
    """A map's smoothed spectrum and rms, the pixels that those rest on, and its windows as they were used."""

    spectrum: np.ndarray
    rms: float
    n_pixels: float
    windows: list[np.ndarray]


def statistics(samples: Iterable[Sample], survey: Survey) -> Statistics:
    """With bright peaks taken down and artefacts masked."""
    stamp = survey.main_lobe
    rows, names, windows = [], [], []
    for name, values in samples:
        names.append(name)
        valid = np.isfinite(values)
        if valid.sum() < 100:
            continue
        rms = robust_rms(values[valid])
        zeroed = np.where(valid, values - np.median(values[valid]), 0)
        inner = np.s_[len(stamp) : -len(stamp)]
        peeled = peel(np.pad(zeroed, len(stamp)), stamp, FAINT_RMS * rms)[inner, inner]
        limits = Thresholds(FAINT_RMS * rms, BRIGHT_PEELS * FAINT_RMS * rms, None)
        valid &= ~automatic_mask(zeroed, peeled, valid, survey, limits)
        spectrum, weight = periodogram(np.where(valid, peeled, np.nan), survey.fwhm_px)
        if weight:
            rows.append((weight, spectrum, rms))
            windows.append(np.where(valid, zeroed, np.nan))
    if not rows:
        raise Refusal(f"{names[0]} has too few usable pixels to measure its noise; give a larger map.")
    weights, *columns = (np.array(column) for column in zip(*rows, strict=True))
    spectrum, mean_rms = (np.average(column, axis=0, weights=weights) for column in columns)
    n_pixels = float(weights.sum())
    return Statistics(smooth(spectrum, n_pixels, survey.cycles_per_beam), float(mean_rms), n_pixels, windows)


def less_sources(total: Statistics, shapes: Shapes, survey: Survey) -> np.ndarray:
    """The map's spectrum less the sources'. The faint ones' strength is given by the skewness away from bright ones.

    Where sources swamp the noise the difference says little, and the estimate leans on the beam's shape instead.
    """
    limit_ujy = LEFT_BY_CLEAN * FAINT_RMS * total.rms
    first, second, third = (
        flux_moment(survey.frequency_hz, survey.pixel_arcsec, power, limit_ujy, brighter=False) for power in (1, 2, 3)
    )
    stamp = survey.dirty_beam
    strength = max(shapes.third, 0) / (third * (stamp**3).sum())
    response = stamp_power(stamp) + survey.far_power
    peeled_ujy2 = max(total.spectrum.mean() - shapes.second, 0)  # the variance of what is left of the bright ones
    sources = (strength * second + peeled_ujy2 / response.mean()) * response
    unsure = math.hypot(_SOURCES_ERROR * strength * second, _PEELED_ERROR * peeled_ujy2 / response.mean())
    difference = total.spectrum - sources
    q = survey.cycles_per_beam
    fine = (q > 0.75) & (q < 1.0)
    shape = survey.noise_spectrum
    natural = shape * max(difference[fine].sum(), 0.2 * total.spectrum[fine].sum()) / shape[fine].sum()
    guess = np.minimum(natural * (1 - (1 - _USUAL_NOISE) * broad_scales(q)), total.spectrum)
    kx, ky = wave_vectors(q.shape, half=False)
    clustered = clustering_power(np.maximum(kx**2 + ky**2, 1e-5), survey.pixel_arcsec, _MOST_CLUSTERING)
    doubt = np.hypot(unsure, clustered * (strength * first) ** 2) * response
    guess = np.maximum(guess, difference - doubt)  # what no likely sky supplies is noise, whatever the weighting
    trust = 1 / (1 + (doubt / (_GUESS_ERROR * np.maximum(natural, guess))) ** 2)
    return np.maximum(trust * difference + (1 - trust) * guess, 0.5 * guess * (1 - trust) ** 0.25)


def require_no_diffuse_emission(total: Statistics, survey: Survey, name: str) -> None:
    """Points and noise have no more power on scales of 10 beams than the beam allows them from scales of 3.

    Clustering can add to that, but only where the map is deep enough for faint sources to matter.
    """
    q, spectrum = survey.cycles_per_beam, total.spectrum
    confusion = flux_moment(survey.frequency_hz, survey.pixel_arcsec, 2, total.rms) * (survey.dirty_beam**2).sum()
    allowed = _MAX_DIFFUSE * (1 + min(_CLUSTERED * confusion / total.rms**2, 1))
    large, small = spectrum[(q > 0.03) & (q < 0.12)].mean(), spectrum[(q > 0.22) & (q < 0.4)].mean()
    if _follows_the_baselines(spectrum, q):
        return
    if large > allowed * small / math.exp(-2 * 3.56 * 0.31**2):
        raise Refusal(
            f"{name} is dominated by diffuse emission or large-scale artefacts ({large / small:.0f} times the power at "
            "10 beams that it has at 3), which point sources cannot explain; leave those parts out with --mask."
        )


@np.errstate(invalid="ignore")  # a ring or a sector may be empty
def _follows_the_baselines(spectrum: np.ndarray, q: np.ndarray) -> bool:
    """Whether large scales have their power in the same few directions as small ones, as on a snapshot's arms.

    That is noise on crowded short baselines. The sky knows nothing of the array's directions.
    """
    kx, ky = wave_vectors(q.shape, half=False)
    sectors = (np.arctan2(ky, kx) % np.pi / np.pi * _N_SECTORS + 0.5).astype(int) % _N_SECTORS
    rings = np.rint(q / np.sort(q.ravel())[1]).astype(int)
    relative = spectrum / ndimage.mean(spectrum, rings, np.arange(rings.max() + 1))[rings]
    profiles = [
        ndimage.mean(relative[band], sectors[band], np.arange(_N_SECTORS))
        for band in ((q > 0.06) & (q < 0.2), (q > 0.25) & (q < 0.6))
    ]
    if not np.isfinite(profiles).all() or np.std(profiles, axis=1).min() < 0.3:
        return False
    return bool(np.corrcoef(profiles)[0, 1] > 0.7)
