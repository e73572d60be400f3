"""From sources to a restored map. Imaging is linear up to CLEAN, so it needs no visibilities."""

import math
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np
from scipy import fft

from radiocnn.simulation.clean import LEFT_BY_CLEAN, clean
from radiocnn.simulation.gridding import source_transform
from radiocnn.simulation.nuisances import band_modes, broad_scales, noise_gain, sidelobe_gain
from radiocnn.simulation.sizes import DOUBLE_BEAMS, N_KINDS, SQUARED_SIZES
from radiocnn.simulation.skies import Sources
from radiocnn.simulation.spectra import cut_stamp, gaussian_field, refine, stamp_transform, variance, wave_vectors
from radiocnn.simulation.survey import FluxGain, Survey
from radiocnn.sky.beam import gaussian_transform

_RIPPLE_BEAMS, _PATCH_BEAMS = 30, 10
_FINE_CYCLES = 0.7  # per beam
_BAND_LIMIT = 1.7  # cycles per beam, where the beam passes a billionth of the power


@dataclass(frozen=True, eq=False)
class Emission:
    """A sky as the imager takes it. The faintest sources are too many to list, and act as Gaussian noise."""

    sources: Sources
    kinds: np.ndarray | None = None  # of each source, from ``sizes``; all are points without it
    faint_ujy_per_px: np.ndarray | float = 0.0
    faint_ujy2_per_px: float = 0.0

    def seen_with(self, gain: FluxGain, level: float) -> "Emission":
        """The ``gain`` was measured on a map that had been divided by its noise level."""
        sources, faintest = (
            replace(self.sources, flux_ujy=gain.of(self.sources.flux_ujy / level) * level),
            float(gain.gains[0]),
        )
        return Emission(sources, self.kinds, self.faint_ujy_per_px * faintest, self.faint_ujy2_per_px * faintest**2)


@dataclass(frozen=True, eq=False)
class Images:
    """float32 maps in uJy/beam. ``model_k`` is the ``rfft2`` of CLEAN's model, in uJy per pixel.

    A simulation also knows its ``noise``, and the ``rfft2`` of the rest of its Gaussian part: mostly far sidelobes.
    """

    restored: np.ndarray
    residual: np.ndarray
    model_k: np.ndarray
    noise: np.ndarray | None = None
    sidelobes_k: np.ndarray | None = None


class Imager:
    """A survey on a periodic map of one shape. Being periodic, the sky has no edge and no total flux to give away."""

    def __init__(self, survey: Survey, shape: tuple[int, int]) -> None:
        self.survey, self.shape = survey, shape
        kx, ky = wave_vectors(shape)
        self.k2 = kx**2 + ky**2
        self.q2 = survey.beam.frequency_squared(kx, ky, survey.pixel_arcsec)
        self.q = np.sqrt(self.q2)
        self._kind_k = cache(self.kind_transform)
        self._modes: dict[int, np.ndarray] = {}
        self.beam_k = survey.beam.transform(kx, ky, survey.pixel_arcsec)
        self.psf_k = self.beam_k if survey.psf is None else stamp_transform(survey.psf.core, shape)
        self.noise_power = refine(survey.noise_spectrum, shape)
        self.noise_power /= variance(self.noise_power, shape)
        self.far_power = refine(survey.far_power, shape)
        self.ripple_power = gaussian_transform(self.q2 * _RIPPLE_BEAMS**2)
        self.ripple_power /= variance(self.ripple_power, shape)

    def image(
        self, sky: Emission, values: dict[str, np.ndarray], level: np.ndarray | float, rng: np.random.Generator
    ) -> Images:
        """Observe ``sky`` with these nuisance values, at ``level`` times the survey's noise."""
        survey, shape = self.survey, self.shape
        value = {name: float(array[0]) for name, array in values.items()}
        typical_level = float(np.median(level))
        sky = sky.seen_with(survey.gain, typical_level) if survey.gain else sky
        depth = typical_level * math.exp(value["clean_depth"])
        threshold = survey.clean.threshold_ujy * depth if survey.clean else np.inf

        psf_k = self.true_psf(values)
        response_k = self.response(psf_k, values)
        uncleaned = np.minimum(sky.sources.flux_ujy, np.float32(LEFT_BY_CLEAN * threshold))
        dirty_k = self._sky_transform(sky, rng) * response_k
        if survey.clean and threshold < (floor := survey.clean.floor_ujy * typical_level):
            dirty_k += self._restored_below(sky.sources, threshold, floor) * (
                self.response(self.beam_k, values) - response_k
            )
            threshold = floor
        power = np.abs(response_k) ** 2 * sky.faint_ujy2_per_px
        power += self.ripple_power * (value["ripples"] * survey.noise_ujy * typical_level) ** 2
        if survey.psf is not None or value["far_sidelobes"]:
            shot_noise = float(np.square(uncleaned).sum(dtype=float)) / (shape[0] * shape[1]) + sky.faint_ujy2_per_px
            power += self.far_power * shot_noise * sidelobe_gain(values, self.q, self.bands)
        sidelobes_k = gaussian_field(power, shape, rng, self.q < _BAND_LIMIT)  # the same modes whatever the sky
        dirty_k += sidelobes_k
        zero_ujy = rng.normal() * value["ripples"] * survey.noise_ujy
        if not survey.true_zero_level:  # with no zero spacing, what CLEAN leaves behind has no mean
            cleaned_ujy = float((sky.sources.flux_ujy - uncleaned).sum(dtype=float))
            dirty_k[0, 0] = cleaned_ujy * response_k[0, 0] + zero_ujy * shape[0] * shape[1]
        noise = self.noise(values, level, rng)
        dirty = fft.irfft2(dirty_k, shape) + noise

        if survey.clean is None:
            return Images(dirty, dirty, np.zeros_like(dirty_k), noise, sidelobes_k)
        core = survey.dirty_beam
        if values["psf_shape"].any() or value["uv_coverage"]:
            core = cut_stamp(fft.irfft2(psf_k, shape), len(core) // 2)
        model_k, residual = clean(dirty, core, replace(survey.clean, threshold_ujy=threshold))
        if not survey.true_zero_level:
            residual = residual + np.float32(zero_ujy - residual.mean(dtype=float))
        return replace(self.restore(model_k, residual), noise=noise, sidelobes_k=sidelobes_k)

    def bands(self, amplitudes: np.ndarray) -> np.ndarray | np.float32:
        """A smooth function of spatial frequency."""
        if not amplitudes.any():
            return np.float32(0)
        if len(amplitudes) not in self._modes:
            self._modes[len(amplitudes)] = band_modes(self.q, len(amplitudes))
        return np.tensordot(amplitudes.astype(np.float32), self._modes[len(amplitudes)], 1)

    def true_psf(self, values: dict[str, np.ndarray]) -> np.ndarray:
        psf_k = self.psf_k
        if error := float(values["uv_coverage"][0]):
            psf_k = psf_k + error * (psf_k - self.beam_k)
        return self._unit_peak(psf_k * np.exp(self.bands(values["psf_shape"])))

    def response(self, beam_k: np.ndarray, values: dict[str, np.ndarray]) -> np.ndarray:
        """The transform of a source of unit flux, whose beam may be off in width and which may have a size."""
        stretch = gaussian_transform(math.expm1(2 * values["beam_width"][0]) * np.minimum(self.q2, 2.5))
        size_px = float(values["source_size_arcsec"][0]) / self.survey.pixel_arcsec
        return self._unit_peak(beam_k * stretch) * gaussian_transform(self.k2 * size_px**2)

    def restore(self, model_k: np.ndarray, residual: np.ndarray) -> Images:
        return Images(residual + fft.irfft2(model_k * self.beam_k, self.shape), residual, model_k)

    def noise(self, values: dict[str, np.ndarray], level: np.ndarray | float, rng: np.random.Generator) -> np.ndarray:
        """A source-free image."""
        noise_k = gaussian_field(self.noise_power * noise_gain(values, self.q, self.bands), self.shape, rng)
        noise = fft.irfft2(noise_k, self.shape)
        if spread := float(values["fine_tails"][0]):
            fine = fft.irfft2(noise_k * (1 - broad_scales(self.q * 0.4 / _FINE_CYCLES)), self.shape)
            noise += fine * (self._patchy(spread, 0.0, rng) - 1)
        if spread := float(values["noise_tails"][0]):
            noise *= self._patchy(spread, float(values["steady_noise"][0]), rng)
        noise *= np.asarray(self.survey.noise_ujy * math.exp(values["noise"][0]) * level, np.float32)
        if variation := float(values["noise_variation"][0]):
            noise *= 1 + variation * fft.irfft2(gaussian_field(self.ripple_power, self.shape, rng), self.shape)
        return noise

    def _restored_below(self, sources: Sources, threshold: float, floor: float) -> np.ndarray:
        """The transform of the flux that a CLEAN to ``threshold`` takes, and one to ``floor`` leaves."""
        some = sources[np.flatnonzero(sources.flux_ujy > LEFT_BY_CLEAN * threshold)]
        flux_ujy = np.minimum(some.flux_ujy, LEFT_BY_CLEAN * floor) - LEFT_BY_CLEAN * threshold
        # The two beams differ mostly on scales that the map's own grid does not alias.
        return source_transform(some.x, some.y, flux_ujy, self.shape, 1.2 * self.survey.narrowest_px)

    def _patchy(self, spread: float, steady: float, rng: np.random.Generator) -> np.ndarray:
        """A factor whose square has a mean of one and an sd of twice ``spread``: a ``steady`` part plus a lognormal."""
        ln_sd = np.float32(math.sqrt(math.log1p((2 * spread / (1 - steady)) ** 2)))
        power = gaussian_transform(self.q2 * _PATCH_BEAMS**2)
        field = fft.irfft2(gaussian_field(power / variance(power, self.shape), self.shape, rng), self.shape)
        return np.sqrt(steady + (1 - steady) * np.exp(ln_sd * field - ln_sd**2 / 2))

    def kind_transform(self, kind: int) -> np.ndarray:
        """Of a source of unit flux. A double lies along x."""
        survey = self.survey
        if kind < len(SQUARED_SIZES):
            return gaussian_transform(self.k2 * np.float32(SQUARED_SIZES[kind] * survey.fwhm_px**2))
        return np.cos(np.pi * DOUBLE_BEAMS * survey.fwhm_px * wave_vectors(self.shape)[0])

    def _sky_transform(self, sky: Emission, rng: np.random.Generator) -> np.ndarray:
        bmin_px, points = self.survey.narrowest_px, sky.sources
        sky_k = np.zeros(self.k2.shape, np.complex64)
        if sky.kinds is not None:
            resolved = np.flatnonzero(sky.kinds)
            others, kinds, flux_ujy = points[resolved], sky.kinds[resolved], points.flux_ujy.copy()
            flux_ujy[resolved] = 0
            points = Sources(points.x, points.y, flux_ujy)
            for kind in np.unique(kinds).tolist():
                own = others[kinds == kind]
                if kind == N_KINDS - 1:
                    points += _halves(own, DOUBLE_BEAMS * self.survey.fwhm_px, rng.spawn(1)[0])
                    continue
                width_px = math.hypot(bmin_px, math.sqrt(SQUARED_SIZES[kind]) * self.survey.fwhm_px)
                sky_k += source_transform(own.x, own.y, own.flux_ujy, self.shape, width_px) * self._kind_k(kind)
        sky_k += source_transform(points.x, points.y, points.flux_ujy, self.shape, bmin_px)
        if isinstance(sky.faint_ujy_per_px, np.ndarray):
            sky_k += fft.rfft2(sky.faint_ujy_per_px)
        else:
            sky_k[0, 0] += sky.faint_ujy_per_px * self.shape[0] * self.shape[1]
        return sky_k

    def _unit_peak(self, transform: np.ndarray) -> np.ndarray:
        return transform / variance(transform.real, self.shape)


def _halves(doubles: Sources, separation_px: float, rng: np.random.Generator) -> Sources:
    arms = np.outer([-0.5, 0.5], separation_px * np.exp(2j * np.pi * rng.random(len(doubles.x))))
    return Sources((doubles.x + arms.real).ravel(), (doubles.y + arms.imag).ravel(), np.tile(doubles.flux_ujy / 2, 2))


@lru_cache(maxsize=2)
def imager(survey: Survey, shape: tuple[int, int]) -> Imager:
    return Imager(survey, shape)
