"""A control's known sources, fitted to its image: the dirty beam, the flux gain and the depth of CLEAN."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

from radiocnn.preparation.controls import Control
from radiocnn.preparation.flux_gain import fitted_gain
from radiocnn.preparation.levels import Levels
from radiocnn.preparation.masks import Thresholds
from radiocnn.preparation.prepare import Prepared, Preparer, undo_clean
from radiocnn.preparation.shape_posterior import mean_and_sd
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.simulation.gridding import source_transform
from radiocnn.simulation.skies import Sources
from radiocnn.simulation.spectra import convolved, cut_stamp, stamp_transform
from radiocnn.simulation.survey import FluxGain, Survey, core_taper
from radiocnn.sky.bins import FluxBins

_FAINTEST_RMS = 0.1  # fainter sources say nothing of the gain
_DEPTHS = np.geomspace(0.5, 16, 11)  # in rms: the flux that the imager's CLEAN may have left of a source
_DEPTH_PRIOR = 0.7  # the sd of ln of the depth of CLEAN about what the map's own sources suggest
_CORE_CHANCE = 3.0  # what refitting the core at another depth does to chi-squared by chance
_LEAST_DEPTH_SD = 0.1  # of its log: about half a step of the search
_MOST_WINDOWS, _RINGS_PER_PIXEL = 4, 4
_LEAST_GAIN, _NOISE_TOLERANCE = 0.5, 0.1


class View:
    """A window of a control, divided by its noise level, with the sources in and around it.

    The control's ``noise`` is taken off its ``image``, and is zero where it is not known.
    """

    def __init__(self, prepared: Prepared, noise: np.ndarray, sources: Sources, survey: Survey, redone: bool) -> None:
        self.sources, self._survey = sources, survey
        self.valid = np.pad(prepared.inner(prepared.valid), prepared.margin)
        image, cleaned = prepared.restored, replace(survey, psf=None).dirty_beam
        if redone:  # the simulator has the errors of our own CLEAN, so they must not count as noise too
            image, cleaned = undo_clean(image, prepared.residual, survey), survey.dirty_beam
        self._seen = 1 / prepared.level[self.valid].astype(float) if prepared.level.size > 1 else None
        self.image, self.noise = self.centred(image - noise), self.centred(noise)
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
        """Less the sky's mean, which an interferometer loses. Under a primary beam, that follows the level."""
        values, centred = image[self.valid], np.zeros_like(image)
        if self._seen is None:
            centred[self.valid] = values - values.mean()
        else:
            powers = np.polynomial.polynomial.polyvander(self._seen, 2)
            centred[self.valid] = values - powers @ np.linalg.lstsq(powers.T @ powers, values @ powers, 1e-10)[0]
        return centred

    def stack(self, image: np.ndarray, weights: np.ndarray, half_width: int) -> np.ndarray:
        """The weighted sum of the image's stamps round the sources."""
        product = fft.rfft2(image, self._shape) * self.transform(weights).conj()
        return cut_stamp(fft.irfft2(product, self._shape), half_width)

    @property
    def inside(self) -> np.ndarray:
        """Which sources lie on valid pixels."""
        return self.valid[np.rint(self.sources.y).astype(int), np.rint(self.sources.x).astype(int)]


@dataclass(frozen=True, eq=False)
class SourceFit:
    """CLEAN left ``left_ujy`` of a bright source, and ``depth_sd`` is the error of its log."""

    gain: FluxGain
    core: np.ndarray
    left_ujy: float
    depth_sd: float


def fit_sources(views: list[View], survey: Survey, rms_ujy: float) -> SourceFit:
    assert survey.clean is not None
    core, left_ujy, depth_sd = survey.dirty_beam, LEFT_BY_CLEAN * survey.clean.threshold_ujy, _LEAST_DEPTH_SD
    gain, guess_ujy = FluxGain(np.ones(1), np.ones(1)), left_ujy
    for again in (False, True):
        if survey.clean.floor_ujy:  # the imager's CLEAN is not undone, so its depth matters
            depths = left_ujy * 2 ** np.linspace(-0.5, 0.5, 5) if again else rms_ujy * _DEPTHS
            misfits = np.array([_misfit(views[0], gain, core, depth, survey) for depth in depths])
            chi2 = (misfits / misfits.min() - 1) * views[0].valid.sum() / survey.beam_px
            # Where the dirty beam is like the restoring one, the depth hardly shows and the prior stands.
            weights = np.exp(-0.5 * (chi2 / _CORE_CHANCE + (np.log(depths / guess_ujy) / _DEPTH_PRIOR) ** 2))
            ln_depth, sd = mean_and_sd(np.log(depths), weights)
            left_ujy, depth_sd = math.exp(ln_depth), max(depth_sd, sd)
        core = _refitted_core(views, gain, core, left_ujy, survey)
        core = core / core.max()
        gain = _refitted_gain(views, gain, core, left_ujy, rms_ujy)
    return SourceFit(gain, core, left_ujy, depth_sd)


def views_of(control: Control, levels: Levels, step: int, survey: Survey) -> tuple[list[View], np.ndarray]:
    """Some windows of a control, and the total of their ``Preparer.residual_sums``."""
    margin, sources, views, sums = len(survey.dirty_beam) // 2, control.sources, [], []
    preparer = Preparer(survey, Thresholds.of(survey, FluxBins.for_noise(survey.noise_ujy)), margin, margin)
    for window in control.field.samples(step, _MOST_WINDOWS, 1536):
        if (prepared := preparer.window(control.field, replace(levels, offset_ujy=0.0), window)) is None:
            continue
        x, y = ((at - start) / step + margin for at, start in ((sources.x, window.x0), (sources.y, window.y0)))
        ny, nx = prepared.valid.shape
        near = np.flatnonzero((x > 0) & (y > 0) & (x < nx - 1) & (y < ny - 1))
        level = np.broadcast_to(prepared.level, (ny, nx))[np.rint(y[near]).astype(int), np.rint(x[near]).astype(int)]
        seen = Sources(x[near], y[near], sources.flux_ujy[near] / level)[np.isfinite(level)]
        if prepared.inner(prepared.valid).any():
            outer, noise = window.grown(margin), np.zeros_like(prepared.restored)
            if control.noise is not None:
                noise = np.nan_to_num(control.noise.read(outer) / levels.at(outer)[1])
            views.append(View(prepared, noise, seen, survey, preparer.redoes_clean(control.field)))
            sums.append(preparer.residual_sums(control.field, levels, window, prepared))
    return views, np.sum(sums, axis=0)


def require_own_sky(control: Control, views: list[View], survey: Survey, rms_ujy: float) -> None:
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


def require_own_noise(control: Control, views: list[View], leftovers: list[np.ndarray], survey: Survey) -> None:
    """Nothing of the noise may be left, once it has been taken off the image."""
    if control.noise is None:
        return
    leftover = np.concatenate([one.ravel() for one in leftovers])
    noise = np.concatenate([view.noise.ravel() for view in views]).astype(float)
    squares, n_beams = max(float(noise @ noise), 1e-30), sum(view.valid.sum() for view in views) / survey.beam_px
    excess, error = float(leftover @ noise) / squares, math.sqrt(np.square(leftover).sum() / squares / n_beams)
    if abs(excess) > _NOISE_TOLERANCE + 4 * error or not noise.any():
        raise Refusal(
            f"{control.field.name} holds {max(1 + excess, 0):.0%} of {control.noise.name}, which must be the image of "
            "the very visibilities that the sky was added to; give any other noise image as --noise-map."
        )


def leftovers_of(views: list[View], gain: FluxGain, core: np.ndarray, left_ujy: float) -> list[np.ndarray]:
    return [view.image - view.model(gain.of(view.sources.flux_ujy), core, left_ujy) for view in views]


def _refitted_core(
    views: list[View], gain: FluxGain, core: np.ndarray, left_ujy: float, survey: Survey, radial: bool = False
) -> np.ndarray:
    """The survey's, plus what the stack round the sources that CLEAN did not touch shows it to lack.

    A ``radial`` one takes only the stack's profile, and so fits less of its noise.
    """
    stack, norm, noise = np.zeros(core.shape), 1e-30, 0.0
    for view, leftover in zip(views, leftovers_of(views, gain, core, left_ujy), strict=True):
        weights = gain.of(view.sources.flux_ujy) * (view.sources.flux_ujy < left_ujy)
        stack += view.stack(leftover, weights, len(core) // 2)
        norm += (squares := float(np.square(weights[view.inside]).sum(dtype=float)))
        noise += squares * float(leftover[view.valid].var(dtype=float))
    lacking = core - survey.dirty_beam + stack / norm
    profile = _ring_means(lacking, 0.5)
    if not radial:  # noise in a beam would give every simulated source more power than the real ones have
        variance, power = noise / norm**2, _ring_means((lacking - profile) ** 2, survey.fwhm_px / 2)
        profile += (lacking - profile) * (1 - variance / np.maximum(power, variance))
    return survey.dirty_beam + core_taper(len(core) // 2) * profile


def _ring_means(stamp: np.ndarray, width_px: float) -> np.ndarray:
    offsets = np.arange(len(stamp)) - len(stamp) // 2
    rings = np.rint(_RINGS_PER_PIXEL * np.hypot(offsets[:, None], offsets)).astype(int)
    sums = np.array([np.bincount(rings.ravel(), stamp.ravel()), np.bincount(rings.ravel())])
    total, number = ndimage.gaussian_filter1d(sums, _RINGS_PER_PIXEL * width_px, mode="constant")
    return total[rings] / number[rings]


def _misfit(view: View, gain: FluxGain, core: np.ndarray, left_ujy: float, survey: Survey) -> float:
    (leftover,) = leftovers_of([view], gain, _refitted_core([view], gain, core, left_ujy, survey, True), left_ujy)
    return float(np.square(leftover).sum(dtype=float))


def _refitted_gain(views: list[View], gain: FluxGain, core: np.ndarray, left_ujy: float, rms_ujy: float) -> FluxGain:
    """Each source's flux is the model's, plus the least-squares amplitude of the dirty beam in what that leaves."""
    true_ujy, measured_ujy, squares = [], [], 0.0
    for view, leftover in zip(views, leftovers_of(views, gain, core, left_ujy), strict=True):
        amplitudes = convolved(leftover, core[::-1, ::-1] / np.square(core).sum())
        some = view.sources[np.flatnonzero(view.inside & (view.sources.flux_ujy > _FAINTEST_RMS * rms_ujy))]
        true_ujy.append(some.flux_ujy)
        measured_ujy.append(gain.of(some.flux_ujy) + ndimage.map_coordinates(amplitudes, [some.y, some.x]))
        squares += float(np.square(amplitudes[view.valid]).sum(dtype=float))
    error_ujy = math.sqrt(squares / sum(view.valid.sum() for view in views))
    return fitted_gain(np.concatenate(true_ujy), np.concatenate(measured_ujy), error_ujy, rms_ujy)
