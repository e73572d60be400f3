"""The noise level across a map.

Every method divides a map by its local level. The noise is then the same everywhere, and a noisier zone just sees
fainter sources.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from radiocnn.preparation.blocks import Blocks, fine_detail, laplacian
from radiocnn.preparation.confusion import expected_power, flux_moment
from radiocnn.preparation.field import MIN_BEAMS, Field
from radiocnn.preparation.primary_beam import Fading, require_uncorrected
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.spectra import stamp_transform, variance
from radiocnn.simulation.survey import Survey
from radiocnn.sky.overlap import Ceded
from radiocnn.sky.radiomap import Window

_SMOOTHING_BLOCKS = 2.0
_EVEN = 1.06  # a map whose 5th and 95th percentiles of noise are within this factor is taken as even
_ESTIMATE_SCATTER = 0.025  # of ln(level) after smoothing, in a confused map of even noise
_LEAST_NOISE = 0.3  # the share of the finest detail that is taken as noise, however many sources are expected
_LIMIT_RMS = 3
_CONFUSED = 0.3  # the sources' share of the variance at which the rms says no more of the noise than fine detail does
_ZONE_SPAN = 1.25
_SHAPE = (96, 96)


@dataclass(frozen=True, eq=False)
class Levels:
    """The noise relative to its median, on blocks of ``block_px`` pixels, times ``scale``.

    The three rms are medians: of the finest detail, of coarser detail and of the pixels. Sources count in them as if
    cut at ``limit_ujy``. ``offset_ujy`` is taken off the map before it is divided by its level.
    """

    relative: np.ndarray
    measured: np.ndarray  # which blocks hold data
    block_px: int
    fine_rms_ujy: float
    coarse_rms_ujy: float
    rms_ujy: float
    median_ujy: float
    n_pixels: int
    gain: np.ndarray | None = None  # the primary beam of an uncorrected map
    fading: Fading | None = None
    scale: float = 1.0
    offset_ujy: float = 0.0
    usable: tuple[float, float] = (0.0, math.inf)

    @classmethod
    def even(cls, blocks: Blocks) -> "Levels":
        return cls.of(blocks, np.ones(blocks.fine_ujy.shape))

    @classmethod
    def of(cls, blocks: Blocks, relative: np.ndarray) -> "Levels":
        measured = blocks.fine_ujy > 0
        details = ((detail / relative)[measured] for detail in (blocks.fine_ujy, blocks.coarse_ujy))
        fine, coarse = (float(np.nanmedian(detail)) if len(detail) else math.nan for detail in details)
        return cls(relative, measured, blocks.side_px, fine, coarse, blocks.rms_ujy, blocks.median_ujy, blocks.n_pixels)

    @property
    def limit_ujy(self) -> float:
        return _LIMIT_RMS * self.rms_ujy

    @property
    def seen(self) -> np.ndarray:
        """The level of each block, for a sky of true fluxes: where the primary beam is low, sources look fainter."""
        return self.scale * self.relative / (1.0 if self.gain is None else self.gain)

    @property
    def block_levels(self) -> np.ndarray:
        """Of the blocks that are used."""
        levels = self.seen[self.measured]
        return levels[(levels >= self.usable[0]) & (levels <= self.usable[1])]

    def at(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """At each pixel, the level for true fluxes and that of the map's own noise. Both are NaN outside ``usable``."""
        if np.ptp(self.relative) == 0 and self.gain is None:
            return (np.full((1, 1), self.scale * self.relative[0, 0], np.float32),) * 2
        weights = []
        for pixels, n_blocks in zip((window.rows, window.columns), self.relative.shape, strict=True):
            position = np.clip((pixels + 0.5) / self.block_px - 0.5, 0, n_blocks - 1)
            weights.append(np.clip(1 - np.abs(position[:, None] - np.arange(n_blocks)), 0, 1).astype(np.float32))
        level = noise = weights[0] @ (self.relative * self.scale).astype(np.float32) @ weights[1].T
        if self.gain is not None:
            level = noise / (weights[0] @ self.gain.astype(np.float32) @ weights[1].T)
        unused = (level < self.usable[0]) | (level > self.usable[1])
        level[unused] = noise[unused] = np.nan
        return level, noise

    def against(self, survey: Survey) -> tuple[float, float]:
        """The map's median noise over the survey's, and the factor by which sources may have inflated that.

        Sources add to the finest detail too. Where they outweigh the noise in coarser detail, that shows how much.
        """
        powers, impulse = expected_power(survey, _SHAPE, self.limit_ujy), np.pad(np.ones((1, 1)), 6)
        gains = (
            np.abs(stamp_transform(kernel, _SHAPE)) ** 2 for kernel in (fine_detail(impulse), laplacian(impulse, 2))
        )
        (noise, sources), (coarse_noise, coarse_sources) = (
            [variance(p * gain, _SHAPE) for p in powers] for gain in gains
        )
        strength, fine = 1.0, self.fine_rms_ujy**2
        for _ in range(6):
            level2 = max(fine - strength * sources, _LEAST_NOISE * fine) / noise
            trust = 1 / (1 + (0.5 * level2 * coarse_noise / coarse_sources) ** 2)
            strength = max(1 + trust * ((self.coarse_rms_ujy**2 - level2 * coarse_noise) / coarse_sources - 1), 0)
        return math.sqrt(level2), math.sqrt(1 + sources / noise)

    def over(self, survey: Survey) -> float:
        """The map's median noise over the survey's.

        Where noise outweighs sources it comes from the rms, since the finest detail varies from field to field with the
        uv coverage.
        """
        sources = flux_moment(survey.frequency_hz, survey.pixel_arcsec, 2, self.rms_ujy) * (survey.dirty_beam**2).sum()
        share = min(sources / self.rms_ujy**2, 0.9)
        weight = 1 / (1 + (share / _CONFUSED) ** 4)
        from_rms = self.rms_ujy * math.sqrt(1 - share) / survey.noise_ujy
        if weight > 0.95:
            return from_rms
        typical, doubt = self.against(survey)
        return float(from_rms**weight * (typical / math.sqrt(doubt)) ** (1 - weight))

    def within(self, lowest: float, highest: float, scale: float = 1.0) -> "Levels":
        return replace(self, scale=scale, usable=(lowest, highest))


def zone_edges(levels: np.ndarray, most: int) -> np.ndarray:
    """The levels that part a map into at most ``most`` zones of equal area, each spanning about 25% in noise."""
    if not len(levels):
        return np.empty(0)
    lo, hi = np.quantile(levels, [0.02, 0.98])
    n_zones = int(np.clip(math.ceil(math.log(hi / lo) / math.log(_ZONE_SPAN)), 1, most))
    return np.quantile(levels, np.arange(1, n_zones) / n_zones)


def measure_levels(field: Field, step: int) -> Levels:
    """From the rms or weight map if there is one, else from the finest detail of the map itself.

    A map that has a primary beam and needs none is refused.
    """
    image = field.image
    blocks = Blocks.of(image, step)
    fine, pixel_arcsec = blocks.fine_ujy, image.pixel_arcsec * step
    measured = fine > 0
    n_beams = blocks.n_pixels * image.pixel_arcsec**2 / image.pixel_beam.area_arcsec2
    if n_beams < MIN_BEAMS or not measured.any():
        shared = " that no overlapping field counts" * any(isinstance(mask, Ceded) for mask in image.masks)
        raise Refusal(
            f"{field.name} has {n_beams:.0f} usable beams{shared} and counting needs {MIN_BEAMS}; give a larger map."
        )
    gain = None
    if image.primary_beam is not None:
        require_uncorrected(blocks, field.name)
        gain = _filled(blocks.gain, blocks.gain > 0, 0.0)

    stamp = image.pixel_beam.stamp(pixel_arcsec, 3 + math.ceil(3 * image.pixel_beam.bmaj_arcsec / pixel_arcsec))
    shot_noise = flux_moment(field.frequency_hz, pixel_arcsec, 2, _LIMIT_RMS * blocks.rms_ujy)
    sources = shot_noise * float((fine_detail(stamp) ** 2).sum())
    if image.rms is not None:
        level, even = _filled(blocks.given, np.isfinite(blocks.given), 0.0), _EVEN
    elif gain is not None:  # before that correction, a pointing's noise is even
        level, even = np.ones(fine.shape), _EVEN
    else:
        noise2 = np.maximum(fine**2 - sources, _LEAST_NOISE * fine**2)
        level = np.sqrt(np.exp(_filled(np.log(np.where(measured, noise2, 1)), measured, _SMOOTHING_BLOCKS)))
        confused = min(sources / float(np.median(fine[measured])) ** 2, 1)  # clustering makes even noise look uneven
        even = _EVEN * math.exp(3.3 * _ESTIMATE_SCATTER * (1 + 4 * confused))
    lo, median, hi = np.quantile(level[measured], [0.05, 0.5, 0.95])
    levels = Levels.even(blocks) if hi < even * lo else Levels.of(blocks, level / median)
    return replace(levels, gain=gain, fading=Fading.of(blocks, image))


def _filled(values: np.ndarray, known: np.ndarray, smoothing: float) -> np.ndarray:
    """Smooth the known blocks, and give each of the others its nearest neighbour's value."""
    weight = ndimage.gaussian_filter(known.astype(float), smoothing, mode="constant")
    smoothed = ndimage.gaussian_filter(np.where(known, values, 0), smoothing, mode="constant") / np.maximum(
        weight, 1e-9
    )
    return smoothed[tuple(ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True))]
