"""A survey's dirty beam: from its PSF images, or else from what its noise shows of the uv coverage."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from astropy.wcs.utils import proj_plane_pixel_area
from scipy import fft, ndimage

from radiocnn.preparation.field import Field
from radiocnn.preparation.shape_posterior import ShapePosterior
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.interferometer import fit_beam
from radiocnn.simulation.spectra import CELLS, cut_stamp, refine, stamp_power, wave_vectors
from radiocnn.simulation.survey import WHOLE_PSF_BEAMS, Survey, split_psf
from radiocnn.sky.beam import PSF, Beam
from radiocnn.sky.radiomap import Window

_SAME_AREA = 0.05
_FITTED_BEAM = 0.15  # imagers' fits to a main lobe differ from ours by up to this fraction
_MOST_FORCED = 2.0  # the factor in width between a restoring beam and the main lobe
_PSF_SIDE, _WINGS_BEAMS = 2560, 150
_UNROUND = 0.3  # simulated ASKAP tracks of six hours or more give under 0.15, and snapshots over 0.5
_GAPS = 0.7  # that of a ring which is one third empty
_LEAST_COVERED = 0.7
_RINGS_PER_CYCLE, _BAND_LIMIT, _MOST_TAPER = 25, 1.3, 5.0


def read_psf(field: Field, own_step: int, survey: Survey) -> PSF:
    """The PSF on the survey's pixels, whatever its own. A cut-out is given the far sidelobes that it cannot show."""
    assert field.psf is not None
    psf, of, name, beam, pixel_arcsec = field.psf, field.image, field.name, survey.beam, survey.pixel_arcsec
    zoom = own_step * math.sqrt(proj_plane_pixel_area(of.wcs) / proj_plane_pixel_area(psf.wcs))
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
    split = split_psf(image, beam, pixel_arcsec)
    whole_arcsec = min(2 * WHOLE_PSF_BEAMS * beam.fwhm_arcsec, min(of.shape) * of.pixel_arcsec)
    unseen = max(1 - (max(psf.shape) * psf.pixel_arcsec / whole_arcsec) ** 2, 0)
    return replace(
        split, far_power=split.far_power + unseen * survey.usual_far_power, wings=_wings(image, split, survey)
    )


def _wings(image: np.ndarray, split: PSF, survey: Survey) -> np.ndarray | None:
    """A PSF image less its core, out to where it shows most of its power."""
    image = np.nan_to_num(image) / np.nanmax(image)
    y, x = np.unravel_index(image.argmax(), image.shape)
    half = int(min(y, x, image.shape[0] - 1 - y, image.shape[1] - 1 - x, _WINGS_BEAMS * survey.fwhm_px))
    if (margin := half - len(split.core) // 2) <= 0:
        return None
    return (image[y - half : y + half + 1, x - half : x + half + 1] - np.pad(split.core, margin)).astype(np.float16)


def require_own_psf(posterior: ShapePosterior, psf_name: str, name: str) -> None:
    """A restoring beam may be unlike the main lobe. But if the whole map was convolved, its faint sources were too."""
    survey = posterior.survey
    restoring = replace(survey, psf=None).dirty_beam
    if np.abs(survey.dirty_beam - restoring)[restoring > 0.2].max() < _FITTED_BEAM / 3:  # plainly alike, so no fit
        return
    lobe, beam = fit_beam(survey.dirty_beam, survey.pixel_arcsec), survey.beam
    if lobe.difference(beam) < _FITTED_BEAM:
        return
    unlike = f"{psf_name} has a main lobe of {lobe} but {name} has a beam of {beam}"
    if max(lobe.difference(beam), beam.difference(lobe)) > _MOST_FORCED - 1:
        raise Refusal(f"{unlike}; leave out --psf.")
    own, convolved = posterior.evidence(np.log([survey.lobe_area, 1])).reshape(2, -1).sum(axis=1)
    if convolved > 3 * own:
        raise Refusal(f"{unlike}, which its faint sources have too, as when a map was convolved; leave out --psf.")


def mean_psf(psfs: Sequence[PSF]) -> PSF:
    """What the fields' cores do not share acts as far sidelobes do."""
    if len(psfs) == 1:
        return psfs[0]
    core = np.mean([psf.core for psf in psfs], axis=0)
    return PSF(core, np.mean([psf.far_power + stamp_power(psf.core - core) for psf in psfs], axis=0))


def estimated_psf(survey: Survey, lobe_area: float, from_noise: bool = False) -> PSF | None:
    """A Gaussian of ``lobe_area`` restoring beams; None if that is all but one and the noise adds nothing to it.

    With ``from_noise``, a spectrum that is far from round, as a snapshot's is, gives the sidelobes. A uv cell with n
    visibilities of weight w adds n w to the beam's transform and n w^2 to the noise's power, so the two differ only by
    the weights. Those are taken to be a Gaussian taper, which the main lobe fixes. A dip of the noise toward the centre
    is taken for Briggs weighting, which leaves none in the beam.
    """
    beam, stretch = survey.beam, math.sqrt(lobe_area)
    lobe = replace(beam, bmaj_arcsec=beam.bmaj_arcsec * stretch, bmin_arcsec=beam.bmin_arcsec * stretch)
    image = _implied_by_noise(survey, lobe) if from_noise else None
    if image is None and abs(lobe_area - 1) < _SAME_AREA:
        return None
    image = lobe.stamp(survey.pixel_arcsec, len(survey.dirty_beam)) if image is None else image
    split = split_psf(image, beam, survey.pixel_arcsec)
    usual = replace(survey, psf=split).usual_far_power
    return PSF(split.core, split.far_power + usual, estimated=True)


def _implied_by_noise(survey: Survey, lobe: Beam) -> np.ndarray | None:
    if unroundness(survey.noise_spectrum, survey.cycles_per_beam) < _UNROUND:
        return None
    half = len(survey.dirty_beam) // 2
    shape = (fft.next_fast_len(max(3 * half, CELLS), real=True),) * 2
    q = np.sqrt(lobe.frequency_squared(*wave_vectors(shape), survey.pixel_arcsec))
    noise = refine(survey.noise_spectrum, shape) / (1 + (q / _BAND_LIMIT) ** 16)  # past it lie resampling's aliases
    rings = np.rint(q * _RINGS_PER_CYCLE).astype(int)
    gaussian = lobe.stamp(survey.pixel_arcsec, len(q) // 2 - 1)

    def beam_of(taper: float) -> np.ndarray:
        transform = noise * np.exp(taper * np.minimum(q, 1.1) ** 2)
        profile = np.bincount(rings.ravel(), transform.ravel()) / np.maximum(np.bincount(rings.ravel()), 1) + 1e-30
        undipped = np.maximum.accumulate(profile[::-1])[::-1]
        image = cut_stamp(fft.irfft2(transform * (undipped / profile)[rings], shape), len(gaussian) // 2)
        return image / image.max()

    def too_wide(taper: float) -> float:
        return float((beam_of(taper) - gaussian)[gaussian > 0.35].sum())

    if too_wide(-_MOST_TAPER) * too_wide(_MOST_TAPER) > 0:
        return None
    from scipy import optimize

    return beam_of(optimize.brentq(too_wide, -_MOST_TAPER, _MOST_TAPER, xtol=1e-3))


def covered_cycles(survey: Survey) -> float:
    """The cycles per beam out to which an estimated dirty beam has uv coverage in all directions.

    In the gaps past it, a map holds only what CLEAN and resampling put there.
    """
    if survey.psf is None or not survey.psf.estimated:
        return math.inf
    for q in np.arange(_LEAST_COVERED, _BAND_LIMIT, 0.05).tolist():
        if unroundness(survey.noise_spectrum, survey.cycles_per_beam, q - 0.05, q + 0.05) > _GAPS:
            return q
    return math.inf


def unroundness(spectrum: np.ndarray, cycles_per_beam: np.ndarray, lo: float = 0.2, hi: float = 0.8) -> float:
    """The fractional rms of a coarse spectrum round its rings, from ``lo`` to ``hi`` cycles per beam."""
    rings = np.rint(cycles_per_beam * _RINGS_PER_CYCLE).astype(int)
    means = np.bincount(rings.ravel(), spectrum.ravel()) / np.maximum(np.bincount(rings.ravel()), 1)
    band = (cycles_per_beam > lo) & (cycles_per_beam < hi)
    return float((spectrum[band] / means[rings[band]]).std())
