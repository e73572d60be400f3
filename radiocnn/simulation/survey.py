"""A survey: everything about an observation that shapes its map."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import fft

from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.sidelobes import SidelobeShare
from radiocnn.simulation.spectra import CELLS, coarsen, gaussian_field, refine, stamp_power, tukey, wave_vectors
from radiocnn.sky.beam import PSF, Beam, gaussian_transform

MIN_PIXELS_PER_BEAM, MAX_PIXELS_PER_BEAM = 2.2, 40
NoiseColour = Literal["beam", "smoothed", "white"]
_CORE_BEAMS = 7  # the radius of a PSF's core
_USUAL_FAR_FRACTION = 0.1  # the far sidelobes' power over the core's, where no PSF shows it
BAND_CYCLES, _BAND_WIDTH = np.linspace(0.1, 1.17, 9), 0.067  # per beam
WHOLE_PSF_BEAMS = 100  # the radius within which a PSF image shows most of the far sidelobes' power


@dataclass(frozen=True)
class Clean:
    """Settings of multi-scale CLEAN. Scales are FWHMs of Gaussian components, in pixels.

    A survey that is matched to a map has that map's noise, with whatever its CLEAN did to it. So ours stops at
    ``floor_ujy``, and between that and the threshold only the sources are given the restoring beam.
    """

    threshold_ujy: float
    scales_px: tuple[float, ...] = (0.0, 3.0, 10.0)
    gain: float = 0.3
    minor_fraction: float = 0.15
    floor_ujy: float = 0.0


@dataclass(frozen=True, eq=False)
class FluxGain:
    """The share of a source's flux that the imaging keeps, at some fluxes. It is linear in ln S between them."""

    flux_ujy: np.ndarray
    gains: np.ndarray

    def at(self, flux_ujy: np.ndarray | float) -> np.ndarray:
        return np.interp(np.log(flux_ujy), np.log(self.flux_ujy), self.gains)

    def of(self, flux_ujy: np.ndarray) -> np.ndarray:
        """The fluxes as the map has them."""
        return (flux_ujy * self.at(flux_ujy)).astype(flux_ujy.dtype)


@dataclass(frozen=True, eq=False)
class Survey:
    """One value, whether it came from a preset, an antenna layout or a user's map.

    Without a ``psf`` the dirty beam is taken to be the restoring beam; without ``clean`` the map is not deconvolved.
    ``spread`` is the largest fraction by which the beam or pixel of one of its fields differs from the survey's.
    """

    frequency_hz: float
    pixel_arcsec: float
    beam: Beam
    noise_ujy: float
    noise_spectrum: np.ndarray  # coarse, with mean 1
    psf: PSF | None = None
    clean: Clean | None = None
    true_zero_level: bool = False
    spread: float = 0.0
    noise_fitted: bool = False  # by a deep CLEAN, so that the map has less fine detail than its noise map
    gain: FluxGain | None = None  # as control images have measured it
    sidelobe_share: SidelobeShare | None = None  # likewise

    def __post_init__(self) -> None:
        require_sampled(self.beam, self.pixel_arcsec, "The survey")

    @classmethod
    def gaussian(
        cls,
        frequency_hz: float,
        pixel_arcsec: float,
        beam: Beam,
        noise_ujy: float,
        colour: NoiseColour = "beam",
        clean: Clean | None = None,
        true_zero_level: bool = False,
    ) -> "Survey":
        """A Gaussian beam. The noise's autocorrelation is that ``beam``, or it is white, or white and ``smoothed``."""
        require_sampled(beam, pixel_arcsec, "The survey")
        transform = beam.transform(*wave_vectors((CELLS, CELLS), half=False), pixel_arcsec).astype(float)
        spectrum = transform ** {"white": 0, "beam": 1, "smoothed": 2}[colour]
        return cls(
            frequency_hz, pixel_arcsec, beam, noise_ujy, spectrum / spectrum.mean(), None, clean, true_zero_level
        )

    def convolved_to(self, beam: Beam) -> "Survey":
        """As a mosaic is published: with a wider beam, the same noise level, and no PSF."""
        if np.linalg.eigvalsh(beam.covariance_arcsec2 - self.beam.covariance_arcsec2).min() < 0:
            raise Refusal(f"The array's own beam of {self.beam} is wider than {beam}; raise survey.beam_arcsec.")
        k = wave_vectors((CELLS, CELLS), half=False)
        wider, own = (one.frequency_squared(*k, self.pixel_arcsec) for one in (beam, self.beam))
        spectrum = self.noise_spectrum * gaussian_transform(wider - own) ** 2
        return replace(self, beam=beam, noise_spectrum=spectrum / spectrum.mean(), psf=None)

    def apparent(self, flux_ujy: np.ndarray) -> np.ndarray:
        """The fluxes as the map has them."""
        return self.gain.of(flux_ujy) if self.gain else flux_ujy

    @property
    def knows_psf(self) -> bool:
        return self.psf is not None and not self.psf.estimated

    @property
    def fwhm_px(self) -> float:
        return self.beam.fwhm_arcsec / self.pixel_arcsec

    @property
    def beam_px(self) -> float:
        """The restoring beam's area, in pixels."""
        return self.beam.area_arcsec2 / self.pixel_arcsec**2

    @property
    def pixel_deg2(self) -> float:
        return (self.pixel_arcsec / 3600) ** 2

    @property
    def dirty_beam(self) -> np.ndarray:
        """The PSF's core, or the restoring beam on a stamp of the same size."""
        if self.psf is not None:
            return self.psf.core
        return self.beam.stamp(self.pixel_arcsec, core_half_width(self.beam, self.pixel_arcsec))

    @cached_property
    def lobe_area(self) -> float:
        """The area of the dirty beam's main lobe, in restoring beams, by the sum of its cubes."""
        return float((self.dirty_beam**3).sum() / (replace(self, psf=None).dirty_beam ** 3).sum())

    @property
    def narrowest_px(self) -> float:
        """The least FWHM of either beam."""
        return self.beam.bmin_arcsec / self.pixel_arcsec * math.sqrt(min(self.lobe_area + 0.1, 1))

    @property
    def cycles_per_beam(self) -> np.ndarray:
        """The frequency of each cell of a coarse spectrum."""
        return np.sqrt(self.beam.frequency_squared(*wave_vectors((CELLS, CELLS), half=False), self.pixel_arcsec))

    def band_powers(self, spectrum: np.ndarray) -> np.ndarray:
        """A coarse spectrum in rings at ``BAND_CYCLES``, over the noise's."""
        return self._rings @ spectrum.ravel()

    @cached_property
    def _rings(self) -> np.ndarray:
        rings = np.exp(-(((self.cycles_per_beam.ravel() - BAND_CYCLES[:, None]) / _BAND_WIDTH) ** 2))
        return rings / (rings @ self.noise_spectrum.ravel() * self.noise_ujy**2)[:, None]

    @cached_property
    def usual_far_power(self) -> np.ndarray:
        """A guess at the far sidelobes' spectrum. They come from gaps in the uv plane, which grow outward."""
        core = stamp_power(self.dirty_beam)
        shape = core * self.cycles_per_beam**2
        return _USUAL_FAR_FRACTION * shape * core.mean() / shape.mean()

    @property
    def far_power(self) -> np.ndarray:
        return self.usual_far_power if self.psf is None else self.psf.far_power

    @property
    def main_lobe(self) -> np.ndarray:
        """The restoring beam out to two FWHM, with which bright peaks are peeled."""
        return self.beam.stamp(self.pixel_arcsec, math.ceil(2 * self.beam.bmaj_arcsec / self.pixel_arcsec))

    def __str__(self) -> str:
        return (
            f"{self.frequency_hz / 1e6:.5g} MHz, beam {self.beam}, {self.pixel_arcsec:.3g} arcsec pixels, "
            f"noise {self.noise_ujy:.3g} uJy/beam"
        )


def require_sampled(beam: Beam, pixel_arcsec: float, name: str, step: int = 1) -> None:
    if beam.bmin_arcsec < MIN_PIXELS_PER_BEAM * pixel_arcsec:
        raise Refusal(
            f"{name} has {pixel_arcsec:.3g} arcsec pixels under a beam of {beam}, and counting needs "
            f"{MIN_PIXELS_PER_BEAM} pixels across the beam; image it with smaller pixels."
        )
    if beam.bmaj_arcsec > MAX_PIXELS_PER_BEAM * pixel_arcsec * step:
        raise Refusal(
            f"{name} has over {MAX_PIXELS_PER_BEAM} pixels of {pixel_arcsec * step:.3g} arcsec along its beam "
            f"of {beam}; "
            "use larger pixels or a rounder beam."
        )


def core_half_width(beam: Beam, pixel_arcsec: float) -> int:
    return math.ceil(_CORE_BEAMS * beam.bmaj_arcsec / pixel_arcsec)


def core_taper(half_width: int) -> np.ndarray:
    offsets = np.arange(-half_width, half_width + 1)
    return np.sin(np.pi / 2 * np.clip(2 * (1 - np.hypot(offsets[:, None], offsets) / half_width), 0, 1)) ** 2


def split_psf(image: np.ndarray, beam: Beam, pixel_arcsec: float) -> PSF:
    """Split a PSF image, which may have any size and peak, into its core and far sidelobes."""
    half = core_half_width(beam, pixel_arcsec)
    edges = np.pad(np.outer(*(tukey(n, min(2 * half / n, 1)) for n in image.shape)), half)
    image = np.pad(np.nan_to_num(image).astype(float), half)
    y, x = np.unravel_index(image.argmax(), image.shape)
    image /= image[y, x]
    inner = image[y - half : y + half + 1, x - half : x + half + 1]
    core, offsets = inner * core_taper(half), np.arange(-half, half + 1)
    inner -= core
    down, across = (
        np.exp(-2j * np.pi * np.outer(fft.fftfreq(n), at + offsets)) for n, at in zip(image.shape, (y, x), strict=True)
    )
    core_k = (down @ core).astype(np.complex64) @ across.T.astype(np.complex64)
    tapered = image * edges  # cut edges would ring at frequencies that no baseline measured
    far = fft.fft2(tapered.astype(np.float32)) * math.sqrt((image**2).sum() / max((tapered**2).sum(), 1e-30))
    # The power that the core lacks. Near sidelobes interfere with the core, so it is not just their own.
    own = coarsen((far * far.conj()).real)
    far_power = np.maximum(own + 2 * coarsen((core_k * far.conj()).real), 0.1 * own)
    return PSF(core.astype(np.float32), far_power)


def whole_psf(survey: Survey, most_pixels: int) -> np.ndarray:
    """A PSF image as an imager would write it: the core, amid random far sidelobes of the right spectrum."""
    assert survey.psf is not None
    core = survey.psf.core
    side = max(min(2 * math.ceil(WHOLE_PSF_BEAMS * survey.fwhm_px), most_pixels), 2 * len(core))
    shape, start = (side, side), side // 2 - len(core) // 2
    power = refine(survey.psf.far_power, shape) / (side**2 - len(core) ** 2)
    image = fft.irfft2(gaussian_field(power, shape, np.random.default_rng(0)), shape)
    image[start : start + len(core), start : start + len(core)] = core
    return image
