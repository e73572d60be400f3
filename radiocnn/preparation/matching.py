"""A survey matched to a user's map."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from radiocnn.preparation.confusion import flux_moment
from radiocnn.preparation.field import PIXELS_PER_BEAM, Field
from radiocnn.preparation.levels import Levels, measure_levels
from radiocnn.preparation.masks import BRIGHT_PEELS, Thresholds, automatic_mask
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.clean import LEFT_BY_CLEAN, peel
from radiocnn.simulation.interferometer import fit_beam
from radiocnn.simulation.nuisances import Nuisances, broad_scales
from radiocnn.simulation.spectra import periodogram, smooth, stamp_power
from radiocnn.simulation.survey import WHOLE_PSF_BEAMS, Clean, Survey, split_psf
from radiocnn.sky.beam import PSF
from radiocnn.sky.radiomap import RadioMap, Window, robust_rms

NOISIEST = 2.0  # parts of a map with more than this times the median noise add little and are left out
_PEEL_RMS = 5.0
_MAX_PSF_MISMATCH = 0.15
_PSF_SIDE = 2560
_BAND_SCATTER = 4.0  # the fractional error of one band's power, for one beam of data
_USUAL_NOISE = 0.35  # on large scales, over that of natural weighting: Briggs weighting gives 0.15 to 0.5
_GUESS_ERROR = 0.5  # of the noise at any scale, likewise
_SOURCES_ERROR = 0.4  # fractional, of their power as judged from the skewness
_CLUSTERED_CYCLES = 0.15  # per beam; below it, clustering may more than double that power
_MAX_DIFFUSE, _CLUSTERED = 2.7, 5.0


@dataclass(frozen=True, eq=False)
class Match:
    """``step`` is the number of the map's pixels to one of the survey's. ``rms_ujy`` includes the confusion."""

    survey: Survey
    nuisances: Nuisances
    levels: Levels
    step: int
    rms_ujy: float

    @property
    def level_range(self) -> tuple[float, float]:
        lo, hi = self.levels.quantiles([0.01, 0.99]).clip(*self.levels.usable).tolist()
        return lo, hi


@dataclass(frozen=True, eq=False)
class _Statistics:
    spectrum: np.ndarray
    rms: float
    third_moment: float
    n_pixels: float


def match_survey(field: Field, pixels_per_beam: float = PIXELS_PER_BEAM) -> Match:
    """Beam and frequency from the header, the dirty beam from the PSF, and noise from the noise map or the map."""
    step, beam = field.step(pixels_per_beam), field.image.pixel_beam
    pixel_arcsec = field.image.pixel_arcsec * step
    survey = Survey.gaussian(field.frequency_hz, pixel_arcsec, beam, 1.0)
    if field.psf is not None:
        survey = replace(survey, psf=_read_psf(field.psf, field.image, survey))
    levels = measure_levels(field, field.step()).within(1 / (2 * NOISIEST), NOISIEST)
    total = _statistics(field.image, field, levels, survey, step)
    _require_no_diffuse_emission(total, survey, field.name)
    if field.noise_map is None:
        spectrum = _less_sources(total, survey)
    else:
        spectrum = _statistics(field.noise_map, field, levels, survey, step).spectrum
        if spectrum.mean() > 1.3 * total.spectrum.mean():
            raise Refusal(f"{field.noise_map.name} is noisier than {field.name}; scale --noise-map to the map's noise.")
    noise_ujy = math.sqrt(spectrum.mean())
    clean = Clean(max(6 * noise_ujy, 4.5 * total.rms), scales_px=(0.0,))
    survey = replace(survey, noise_ujy=noise_ujy, noise_spectrum=spectrum / spectrum.mean(), clean=clean)
    nuisances = Nuisances.real_sky(field.frequency_hz, field.psf is not None, field.noise_map is not None)
    n_beams = total.n_pixels * pixel_arcsec**2 / beam.area_arcsec2  # a small map measures its spectrum less well
    nuisances = replace(nuisances, noise_shape=math.hypot(nuisances.noise_shape, _BAND_SCATTER / math.sqrt(n_beams)))
    return Match(survey, nuisances, levels, step, total.rms)


def _read_psf(psf: RadioMap, of: RadioMap, survey: Survey) -> PSF:
    """The PSF on the survey's pixels, whatever its own. A cut-out is given the far sidelobes that it cannot show."""
    beam, pixel_arcsec, name = survey.beam, survey.pixel_arcsec, of.name
    zoom = pixel_arcsec / psf.pixel_arcsec
    centre = [n // 2 for n in psf.shape]
    core = np.nan_to_num(psf.read(Window(centre[0] - 64, centre[1] - 64, 129, 129)))
    if not core.max() > 0:
        raise Refusal(f"{psf.name} has no peak at its centre; give --psf the dirty beam of {name}.")
    y, x = np.add(np.unravel_index(core.argmax(), core.shape), centre) - 64
    half = min(_PSF_SIDE // 2, int(max(psf.shape) / 2 / zoom))
    if abs(zoom - round(zoom)) < 1e-3:
        image = psf.read(Window(y - half * round(zoom), x - half * round(zoom), 2 * half, 2 * half, round(zoom)))
    else:
        step = max(1, int(zoom))
        reach = math.ceil(half * zoom / step)
        image = np.nan_to_num(psf.read(Window(y - reach * step, x - reach * step, 2 * reach + 1, 2 * reach + 1, step)))
        image = ndimage.affine_transform(image, [zoom / step] * 2, reach - half * zoom / step, (2 * half,) * 2, order=5)
    lobe = fit_beam(np.nan_to_num(image), pixel_arcsec)
    if lobe.difference(beam) > _MAX_PSF_MISMATCH:
        raise Refusal(f"{psf.name} has a main lobe of {lobe} but {name} has a beam of {beam}; leave out --psf.")
    split = split_psf(image, beam, pixel_arcsec)
    whole_arcsec = min(2 * WHOLE_PSF_BEAMS * beam.fwhm_arcsec, min(of.shape) * of.pixel_arcsec)
    unseen = max(1 - (max(psf.shape) * psf.pixel_arcsec / whole_arcsec) ** 2, 0)
    return replace(split, far_power=split.far_power + unseen * survey.usual_far_power)


def _statistics(radio_map: RadioMap, field: Field, levels: Levels, survey: Survey, step: int) -> _Statistics:
    """Of a few windows, divided by their noise level, with bright peaks taken down and artefacts masked."""
    stamp = survey.main_lobe
    rows = []
    for window in field.samples(step):
        values = radio_map.read(window) / levels.at(window)
        valid = np.isfinite(values + field.image.read(window))
        if valid.sum() < 100:
            continue
        rms = robust_rms(values[valid])
        zeroed = np.where(valid, values - np.median(values[valid]), 0)
        peeled = peel(np.pad(zeroed, len(stamp)), stamp, _PEEL_RMS * rms)[
            len(stamp) : -len(stamp), len(stamp) : -len(stamp)
        ]
        valid &= ~automatic_mask(
            zeroed, peeled, valid, survey, Thresholds(_PEEL_RMS * rms, BRIGHT_PEELS * _PEEL_RMS * rms, None)
        )
        spectrum, weight = periodogram(np.where(valid, peeled, np.nan), survey.fwhm_px)
        if weight:
            rows.append((weight, spectrum, rms, np.mean((peeled[valid] - peeled[valid].mean()) ** 3, dtype=float)))
    if not rows:
        raise Refusal(f"{radio_map.name} has too few usable pixels to measure its noise; give a larger map.")
    weights, *columns = (np.array(column) for column in zip(*rows, strict=True))
    spectrum, mean_rms, third_moment = (np.average(column, axis=0, weights=weights) for column in columns)
    return _Statistics(
        smooth(spectrum, weights.sum(), survey.cycles_per_beam),
        float(mean_rms),
        float(third_moment),
        float(weights.sum()),
    )


def _less_sources(total: _Statistics, survey: Survey) -> np.ndarray:
    """The map's spectrum less the sources', whose strength the map's skewness gives.

    Where sources swamp the noise the difference says little, and the estimate leans on the beam's shape instead.
    """
    limit_ujy = LEFT_BY_CLEAN * _PEEL_RMS * total.rms
    second, third = (flux_moment(survey.frequency_hz, survey.pixel_arcsec, power, limit_ujy) for power in (2, 3))
    stamp = survey.dirty_beam
    strength = max(total.third_moment, 0) / (third * (stamp**3).sum())
    sources = strength * second * (stamp_power(stamp) + survey.far_power)
    difference = total.spectrum - sources
    q = survey.cycles_per_beam
    fine = (q > 0.75) & (q < 1.0)
    shape = survey.noise_spectrum
    natural = shape * max(difference[fine].sum(), 0.2 * total.spectrum[fine].sum()) / shape[fine].sum()
    guess = np.minimum(natural * (1 - (1 - _USUAL_NOISE) * broad_scales(q)), total.spectrum)
    doubt = sources * np.hypot(_SOURCES_ERROR, (_CLUSTERED_CYCLES / np.maximum(q, 0.01)) ** 1.2)
    trust = 1 / (1 + (doubt / (_GUESS_ERROR * natural)) ** 2)
    return np.maximum(trust * difference + (1 - trust) * guess, 0.5 * guess * (1 - trust) ** 0.25)


def _require_no_diffuse_emission(total: _Statistics, survey: Survey, name: str) -> None:
    """Points and noise have no more power on scales of 10 beams than the beam allows them from scales of 3.

    Clustering can add to that, but only where the map is deep enough for faint sources to matter.
    """
    q, spectrum = survey.cycles_per_beam, total.spectrum
    confusion = flux_moment(survey.frequency_hz, survey.pixel_arcsec, 2, total.rms) * (survey.dirty_beam**2).sum()
    allowed = _MAX_DIFFUSE * (1 + min(_CLUSTERED * confusion / total.rms**2, 1))
    large, small = spectrum[(q > 0.03) & (q < 0.12)].mean(), spectrum[(q > 0.22) & (q < 0.4)].mean()
    if large > allowed * small / math.exp(-2 * 3.56 * 0.31**2):
        raise Refusal(
            f"{name} is dominated by diffuse emission or large-scale artefacts ({large / small:.0f} times the power at "
            "10 beams that it has at 3), which point sources cannot explain; leave those parts out with --mask."
        )
