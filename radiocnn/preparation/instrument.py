"""What control images show of the instrument and the imager: the dirty beam, the flux scale and the far sidelobes.

A control's sources are known, so they can be fitted and taken out. The stack of what is left, at their positions, is
the error of the dirty beam. The rest is noise and far sidelobes, which the real map holds too but cannot show alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

from radiocnn.preparation.controls import Control
from radiocnn.preparation.flux_gain import fitted_gain
from radiocnn.preparation.levels import Levels
from radiocnn.preparation.masks import Thresholds
from radiocnn.preparation.prepare import Preparer, undo_clean
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.simulation.gridding import source_transform
from radiocnn.simulation.nuisances import TABLE, Nuisances
from radiocnn.simulation.sidelobes import Residual, SidelobeShare
from radiocnn.simulation.skies import Sources
from radiocnn.simulation.spectra import (
    at_centres,
    convolved,
    cut_stamp,
    periodogram,
    smooth,
    stamp_power,
    stamp_transform,
)
from radiocnn.simulation.survey import FluxGain, Survey, core_taper
from radiocnn.sky.beam import PSF
from radiocnn.sky.bins import FluxBins

_FAINTEST_RMS = 0.1  # fainter sources say nothing of the gain
_DEPTHS = np.geomspace(0.5, 16, 11)  # in rms: the flux that the imager's CLEAN may have left of a source
_MOST_WINDOWS = 4
_LEAST_GAIN = 0.5
_RING_ERROR, _SAME_NOISE = 0.04, 0.05  # fractions of the power
_OTHER_SKY = 0.35  # the prior's fractional scatter of the shot noise
# From sky to sky, WSClean's far sidelobes over the shot noise scatter by 5% together, and by 8% more in one band. At
# the finest scales they follow the bright sources too, and scatter by 19%.
_SIDELOBES, _SIDELOBE_SHAPE, _FINE_SIDELOBES = 0.15, 0.08, 0.6
_DEPTH_PRIOR = 0.7  # the sd of ln of the depth of CLEAN about what the map's own sources suggest
_DEPTH_SD = 0.1  # of ln of the depth of CLEAN: about half a step of the search for it


@dataclass(frozen=True, eq=False)
class Instrument:
    """``survey`` has the measured dirty beam, depth of CLEAN and flux gain.

    ``gaussian`` is the coarse spectrum of all else, over ``n_pixels`` of a sky whose sum of min(S, CLEAN's limit)^2 per
    pixel is ``shot_noise``. ``residual_sums`` are those of ``Preparer.residual_sums``, over the noise of ``survey``.
    """

    survey: Survey
    gaussian: np.ndarray
    shot_noise: float
    n_pixels: float
    residual_sums: np.ndarray

    def parted(self, noise_known: bool) -> Survey:
        """With noise and far sidelobes that add up to ``gaussian``. Whichever of them is known better stands."""
        survey = self.survey
        assert survey.psf is not None
        noise = survey.noise_spectrum * survey.noise_ujy**2
        if not noise_known:
            noise = self.gaussian * noise / (noise + survey.far_power * self.shot_noise)
        noise = np.minimum(noise, self.gaussian)
        spectrum, sidelobes = np.array([noise, self.gaussian - noise]) * at_centres(self.gaussian) / self.gaussian
        psf = replace(survey.psf, far_power=sidelobes / self.shot_noise / _typical_gain(survey))
        parted = replace(survey, psf=psf, noise_ujy=math.sqrt(noise.mean()), noise_spectrum=spectrum / spectrum.mean())
        if not noise_known or (residual := Residual.of(self.residual_sums)) is None:
            return parted
        residual = replace(residual, powers=residual.powers / survey.band_powers(noise))
        return replace(parted, sidelobe_share=SidelobeShare(residual, parted.band_powers(sidelobes)))

    def narrowed(self, usual: Nuisances, noise_known: bool, noise_error: float) -> Nuisances:
        """What is left of the instrument's nuisances.

        The sum of noise and far sidelobes is known for the control's sky. An error in parting them matters only as far
        as the map's sky is brighter or fainter, so the prior of the better known one shrinks by that fraction. The
        beams are known to what chance allows.
        """
        chance = 1 / math.sqrt(self.n_pixels / self.survey.beam_px)
        noise, noise_shape = (_OTHER_SKY * TABLE[name].usual[0] for name in ("noise", "noise_shape"))
        return replace(
            usual,
            noise=math.hypot(noise, noise_error),
            noise_shape=noise_shape,
            broad_noise=0.0,
            far_sidelobes=_SIDELOBES if noise_known else _OTHER_SKY * usual.far_sidelobes,
            fine_sidelobes=_FINE_SIDELOBES,
            sidelobe_shape=_SIDELOBE_SHAPE,
            beam_width=chance,
            psf_shape=3 * chance,
            clean_depth=_DEPTH_SD,
        )


class _View:
    """A window of a control, divided by its noise level, with the sources in and around it.

    The flux that CLEAN took has the shape ``cleaned``. ``residual_sums`` are those of ``Preparer.residual_sums``.
    """

    def __init__(
        self,
        image: np.ndarray,
        valid: np.ndarray,
        sources: Sources,
        survey: Survey,
        cleaned: np.ndarray,
        residual_sums: np.ndarray,
    ) -> None:
        self.image, self.valid, self.sources, self._survey = image, valid, sources, survey
        self.residual_sums = residual_sums
        self._shape = fft.next_fast_len(image.shape[0], real=True), fft.next_fast_len(image.shape[1], real=True)
        self._cleaned_k = stamp_transform(cleaned, self._shape)

    def transform(self, flux_ujy: np.ndarray) -> np.ndarray:
        some, width_px = np.flatnonzero(flux_ujy), self._survey.narrowest_px
        return source_transform(self.sources.x[some], self.sources.y[some], flux_ujy[some], self._shape, width_px)

    def model(self, flux_ujy: np.ndarray, core: np.ndarray, left_ujy: float) -> np.ndarray:
        """At the valid pixels, less its mean. CLEAN took the flux past ``left_ujy`` of each source."""
        dirty = flux_ujy * np.minimum(left_ujy / self.sources.flux_ujy, 1)
        image_k = self.transform(dirty) * stamp_transform(core, self._shape)
        image = fft.irfft2(image_k + self.transform(flux_ujy - dirty) * self._cleaned_k, self._shape)
        return self.centred(image[: self.valid.shape[0], : self.valid.shape[1]])

    def centred(self, image: np.ndarray) -> np.ndarray:
        return np.where(self.valid, image - image[self.valid].mean(), 0)

    def stack(self, image: np.ndarray, weights: np.ndarray, half_width: int) -> np.ndarray:
        """The weighted sum of the image's stamps round the sources."""
        product = fft.rfft2(image, self._shape) * self.transform(weights).conj()
        return cut_stamp(fft.irfft2(product, self._shape), half_width)

    @property
    def inside(self) -> np.ndarray:
        """Which sources lie on valid pixels."""
        return self.valid[np.rint(self.sources.y).astype(int), np.rint(self.sources.x).astype(int)]


def measure_instrument(
    controls: Sequence[Control], readings: Sequence[tuple[Levels, int]], survey: Survey, rms_ujy: float
) -> Instrument:
    """``readings`` are the noise levels and step of each control's field, and ``survey`` is matched to the map."""
    assert survey.clean is not None
    views = []
    for control, (levels, step) in zip(controls, readings, strict=True):
        views += (own := _views(control, levels, step, survey))
        _require_own_sky(control, own, survey, rms_ujy)
    core, left_ujy = survey.dirty_beam, LEFT_BY_CLEAN * survey.clean.threshold_ujy
    gain, guess_ujy = FluxGain(np.ones(1), np.ones(1)), left_ujy
    for again in (False, True):
        if survey.clean.floor_ujy:  # the imager's CLEAN is not undone, so its depth matters
            depths = left_ujy * 2 ** np.linspace(-0.5, 0.5, 5) if again else rms_ujy * _DEPTHS
            misfits = np.array([_misfit(views[0], gain, core, depth, survey) for depth in depths])
            chi2 = misfits / misfits.min() * views[0].valid.sum() / survey.beam_px
            left_ujy = depths[np.argmin(chi2 + (np.log(depths / guess_ujy) / _DEPTH_PRIOR) ** 2)]
        core = _refitted_core(views, gain, core, left_ujy, survey)
        core = core / core.max()
        gain = _refitted_gain(views, gain, core, left_ujy, rms_ujy)
    leftovers = _leftovers(views, gain, core, left_ujy)
    spectra, weights = zip(
        *(
            periodogram(np.where(v.valid, left, np.nan), survey.fwhm_px)
            for v, left in zip(views, leftovers, strict=True)
        ),
        strict=True,
    )
    gaussian = smooth(np.average(spectra, axis=0, weights=weights), sum(weights), survey.cycles_per_beam)
    uncleaned = np.concatenate([np.minimum(gain.of(v.sources.flux_ujy), left_ujy)[v.inside] for v in views])
    shot_noise = float(np.square(uncleaned).sum(dtype=float) / sum(view.valid.sum() for view in views))
    psf = PSF(core.astype(np.float32), survey.far_power, wings=_wings(survey, core))
    clean = replace(survey.clean, threshold_ujy=float(left_ujy) / LEFT_BY_CLEAN)
    sums = np.sum([view.residual_sums for view in views], axis=0)
    return Instrument(replace(survey, psf=psf, clean=clean, gain=gain), gaussian, shot_noise, sum(weights), sums)


def _views(control: Control, levels: Levels, step: int, survey: Survey) -> list[_View]:
    margin, sources, views = len(survey.dirty_beam) // 2, control.sources, []
    preparer = Preparer(survey, Thresholds.of(survey, FluxBins.for_noise(survey.noise_ujy)), margin, margin)
    for window in control.field.samples(step, _MOST_WINDOWS, 1536):
        if (prepared := preparer.window(control.field, replace(levels, offset_ujy=0.0), window)) is None:
            continue
        x, y = ((at - start) / step + margin for at, start in ((sources.x, window.x0), (sources.y, window.y0)))
        ny, nx = prepared.valid.shape
        near = np.flatnonzero((x > 0) & (y > 0) & (x < nx - 1) & (y < ny - 1))
        level = np.broadcast_to(prepared.level, (ny, nx))[np.rint(y[near]).astype(int), np.rint(x[near]).astype(int)]
        seen = Sources(x[near], y[near], sources.flux_ujy[near] / level)[np.isfinite(level)]
        if (valid := np.pad(prepared.inner(prepared.valid), margin)).any():
            sums = preparer.residual_sums(control.field, levels, window, prepared)
            image, cleaned = prepared.restored, replace(survey, psf=None).dirty_beam
            if preparer.redoes_clean(control.field):  # the simulator has that CLEAN's errors, so they are no noise
                image, cleaned = undo_clean(image, prepared.residual, survey), survey.dirty_beam
            views.append(_View(image, valid, seen, survey, cleaned, sums))
    return views


def _require_own_sky(control: Control, views: list[_View], survey: Survey, rms_ujy: float) -> None:
    found = wanted = 0.0
    for view in views:
        flux_ujy = view.sources.flux_ujy
        model = view.model(flux_ujy * (flux_ujy < 10 * rms_ujy), survey.dirty_beam, np.inf)
        found, wanted = (
            found + float((model * view.image).sum(dtype=float)),
            wanted + float((model**2).sum(dtype=float)),
        )
    if not _LEAST_GAIN * wanted < found < wanted / _LEAST_GAIN:
        raise Refusal(
            f"{control.field.name} shows {found / max(wanted, 1e-30):.0%} of the flux of the sources in its folder; "
            "image that folder's own sky.fits, in Jy per pixel."
        )


def _leftovers(views: list[_View], gain: FluxGain, core: np.ndarray, left_ujy: float) -> list[np.ndarray]:
    return [view.centred(view.image) - view.model(gain.of(view.sources.flux_ujy), core, left_ujy) for view in views]


def _refitted_core(views: list[_View], gain: FluxGain, core: np.ndarray, left_ujy: float, survey: Survey) -> np.ndarray:
    """The survey's, plus what the stack round the sources that CLEAN did not touch shows it to lack."""
    stack, norm, noise = np.zeros(core.shape), 1e-30, 0.0
    for view, leftover in zip(views, _leftovers(views, gain, core, left_ujy), strict=True):
        weights = gain.of(view.sources.flux_ujy) * (view.sources.flux_ujy < left_ujy)
        stack += view.stack(leftover, weights, len(core) // 2)
        norm += (squares := float(np.square(weights[view.inside]).sum(dtype=float)))
        noise += squares * float(leftover[view.valid].var(dtype=float))
    lacking = _above_noise(core - survey.dirty_beam + stack / norm, noise / norm**2, survey.fwhm_px)
    return survey.dirty_beam + core_taper(len(core) // 2) * lacking


def _above_noise(stamp: np.ndarray, variance: float, fwhm_px: float) -> np.ndarray:
    """The stamp's radial profile, and of the rest the share that is not noise at each radius.

    The noise in a beam would give every simulated source more power than the real ones have.
    """
    offsets = np.arange(len(stamp)) - len(stamp) // 2
    radius = np.hypot(offsets[:, None], offsets)

    def ring_means(image: np.ndarray, width_px: float) -> np.ndarray:
        weights = np.exp(-0.5 * ((np.arange(0, radius.max() + 1, 0.5)[:, None] - radius.ravel()) / width_px) ** 2)
        means = weights @ image.ravel() / weights.sum(axis=1)
        return np.interp(radius, np.arange(len(means)) / 2, means)

    profile = ring_means(stamp, 0.5)
    power = ring_means((stamp - profile) ** 2, fwhm_px / 2)
    return profile + (stamp - profile) * (1 - variance / np.maximum(power, variance))


def _misfit(view: _View, gain: FluxGain, core: np.ndarray, left_ujy: float, survey: Survey) -> float:
    (leftover,) = _leftovers([view], gain, _refitted_core([view], gain, core, left_ujy, survey), left_ujy)
    return float(np.square(leftover).sum(dtype=float))


def _refitted_gain(views: list[_View], gain: FluxGain, core: np.ndarray, left_ujy: float, rms_ujy: float) -> FluxGain:
    """Each source's flux is the model's, plus the least-squares amplitude of the dirty beam in what that leaves."""
    true_ujy, measured_ujy, squares = [], [], 0.0
    for view, leftover in zip(views, _leftovers(views, gain, core, left_ujy), strict=True):
        amplitudes = convolved(leftover, core[::-1, ::-1] / np.square(core).sum())
        some = view.sources[np.flatnonzero(view.inside & (view.sources.flux_ujy > _FAINTEST_RMS * rms_ujy))]
        true_ujy.append(some.flux_ujy)
        measured_ujy.append(gain.of(some.flux_ujy) + ndimage.map_coordinates(amplitudes, [some.y, some.x]))
        squares += float(np.square(amplitudes[view.valid]).sum(dtype=float))
    error_ujy = math.sqrt(squares / sum(view.valid.sum() for view in views))
    return fitted_gain(np.concatenate(true_ujy), np.concatenate(measured_ujy), error_ujy, rms_ujy)


def _wings(survey: Survey, core: np.ndarray) -> np.ndarray | None:
    """All of the imager's PSF that ``core`` lacks, so that its CLEAN is undone on any map as it was on the control."""
    if survey.psf is None or survey.psf.estimated:
        return None
    wings = np.zeros(core.shape) if survey.psf.wings is None else survey.psf.wings
    return (wings + np.pad(survey.psf.core - core, (len(wings) - len(core)) // 2)).astype(np.float16)


def _typical_gain(survey: Survey) -> np.ndarray:
    """What the nuisance ``fine_sidelobes`` does to the far sidelobes on average, once there is a control."""
    return 1 + _FINE_SIDELOBES * TABLE["fine_sidelobes"].typical * survey.cycles_per_beam**2


def noise_excess(total: np.ndarray, control_total: np.ndarray, survey: Survey) -> tuple[float, float]:
    """The fraction by which a map's noise power exceeds a control's, and its error, from their whole spectra.

    Their skies differ too, which adds any amount of the sources' spectrum, and of the far sidelobes' within reason.
    """
    rings = np.digitize(survey.cycles_per_beam, np.linspace(0.2, 1.2, 11)).ravel()
    noise = survey.noise_spectrum * survey.noise_ujy**2
    far = survey.far_power * _typical_gain(survey)
    sources, fine = stamp_power(survey.dirty_beam) + far, far * survey.cycles_per_beam**2
    ours, theirs, noise, sources, far, fine = (
        np.bincount(rings, power.ravel())[1:11] for power in (total, control_total, noise, sources, far, fine)
    )
    strength = max((theirs - noise).sum(), 0.1 * theirs.sum()) / sources.sum()
    moves = strength * np.array([sources, _SIDELOBE_SHAPE * far, _FINE_SIDELOBES / 3 * fine])
    covariance = np.diag((_RING_ERROR * theirs) ** 2) + moves.T @ moves
    weights = np.linalg.solve(covariance, noise)
    return float(weights @ (ours - theirs) / (weights @ noise)), math.hypot((weights @ noise) ** -0.5, _SAME_NOISE)
