"""The noise level across a map.

Every method divides a map by its local level. The noise is then the same everywhere, and a noisier zone just sees
fainter sources.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from radiocnn.preparation.confusion import expected_power, flux_moment
from radiocnn.preparation.field import MIN_BEAMS, Field
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.spectra import stamp_transform, variance
from radiocnn.simulation.survey import Survey
from radiocnn.sky.radiomap import Window, robust_rms

_BLOCK = 32
_SMOOTHING_BLOCKS = 2.0
_EVEN = 1.06  # a map whose 5th and 95th percentiles of noise are within this factor is taken as even
_ESTIMATE_SCATTER = 0.025  # of ln(level) after smoothing, in a confused map of even noise
_LEAST_NOISE = 0.3  # the share of the finest detail that is taken as noise, however many sources are expected
_ZONE_SPAN = 1.25
_SHAPE = (96, 96)


@dataclass(frozen=True, eq=False)
class Levels:
    """The noise relative to its median, on blocks of ``block_px`` pixels, times ``scale``.

    The two rms are medians, of the finest and of coarser detail. Sources count in them as if cut at ``limit_ujy``.
    """

    relative: np.ndarray
    measured: np.ndarray  # which blocks hold data
    block_px: int
    fine_rms_ujy: float
    coarse_rms_ujy: float
    limit_ujy: float
    scale: float = 1.0
    usable: tuple[float, float] = (0.0, math.inf)

    def at(self, window: Window) -> np.ndarray:
        """The level at each pixel, NaN where it is outside ``usable``."""
        if np.ptp(self.relative) == 0:
            return np.full((1, 1), self.scale * self.relative[0, 0], np.float32)
        weights = []
        for pixels, n_blocks in zip((window.rows, window.columns), self.relative.shape, strict=True):
            position = np.clip((pixels + 0.5) / self.block_px - 0.5, 0, n_blocks - 1)
            weights.append(np.clip(1 - np.abs(position[:, None] - np.arange(n_blocks)), 0, 1).astype(np.float32))
        level = weights[0] @ (self.relative * self.scale).astype(np.float32) @ weights[1].T
        level[(level < self.usable[0]) | (level > self.usable[1])] = np.nan
        return level

    def quantiles(self, probabilities: list[float] | np.ndarray) -> np.ndarray:
        return self.scale * np.quantile(self.relative[self.measured], probabilities)

    def zone_edges(self, most: int) -> np.ndarray:
        levels = self.scale * self.relative[self.measured]
        levels = levels[(levels >= self.usable[0]) & (levels <= self.usable[1])]
        return zone_edges(levels, min(most, 1 + len(levels) // 100))

    def against(self, survey: Survey) -> tuple[float, float]:
        """The map's median noise over the survey's, and the factor by which sources may have inflated that.

        Sources add to the finest detail too. Where they outweigh the noise in coarser detail, that shows how much.
        """
        powers, impulse = expected_power(survey, _SHAPE, self.limit_ujy), np.pad(np.ones((1, 1)), 6)
        gains = (
            np.abs(stamp_transform(kernel, _SHAPE)) ** 2 for kernel in (fine_detail(impulse), _laplacian(impulse, 2))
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
    """From the rms or weight map if there is one, else from the finest detail of the map itself."""
    image = field.image
    shape = tuple(math.ceil(n / step / _BLOCK) for n in image.shape)
    fine, coarse, given = np.full((3, *shape), np.nan)
    n_valid, rms = 0, []
    for window in image.windows(step=step):
        values = image.read(window.grown(3))
        valid = np.isfinite(values)
        n_valid += int(valid[3:-3, 3:-3].sum())
        if valid[::7, ::7].any():
            rms.append(robust_rms(values[::7, ::7][valid[::7, ::7]]))
        detail = 1.4826 * _block_medians(np.abs(fine_detail(values)))
        y, x = window.y0 // step // _BLOCK, window.x0 // step // _BLOCK
        place = np.s_[y : y + detail.shape[0], x : x + detail.shape[1]]
        fine[place] = detail
        coarse[place] = 1.4826 * _block_medians(np.abs(_laplacian(values[1:-1, 1:-1], 2)))
        if image.rms is not None:
            given[place] = _block_medians(image.read_rms(window))
    measured = fine > 0
    pixel_arcsec = image.pixel_arcsec * step
    n_beams = n_valid * pixel_arcsec**2 / image.pixel_beam.area_arcsec2
    if n_beams < MIN_BEAMS or not measured.any():
        raise Refusal(f"{field.name} has {n_beams:.0f} usable beams and counting needs {MIN_BEAMS}; give a larger map.")

    stamp = image.pixel_beam.stamp(pixel_arcsec, 3 + math.ceil(3 * image.pixel_beam.bmaj_arcsec / pixel_arcsec))
    limit_ujy = 3 * float(np.median(rms))
    shot_noise = flux_moment(field.frequency_hz, pixel_arcsec, 2, limit_ujy)
    sources = shot_noise * float((fine_detail(stamp) ** 2).sum())
    noise2 = np.maximum(fine**2 - sources, _LEAST_NOISE * fine**2)
    if image.rms is not None:
        level, even = _filled(given, np.isfinite(given), 0.0), _EVEN
    else:
        level = np.sqrt(np.exp(_filled(np.log(np.where(measured, noise2, 1)), measured, _SMOOTHING_BLOCKS)))
        confused = min(sources / float(np.median(fine[measured])) ** 2, 1)  # clustering makes even noise look uneven
        even = _EVEN * math.exp(3.3 * _ESTIMATE_SCATTER * (1 + 4 * confused))
    lo, median, hi = np.quantile(level[measured], [0.05, 0.5, 0.95])
    relative = level / median
    if hi < even * lo:
        relative = np.ones(shape)
    typical = [float(np.nanmedian((detail / relative)[measured])) for detail in (fine, coarse)]
    return Levels(relative, measured, _BLOCK * step, typical[0], typical[1], limit_ujy)


def fine_detail(image: np.ndarray) -> np.ndarray:
    """A compact filter for the finest scales that the beam passes, where noise outweighs sources. It trims 3 pixels."""
    image = image[:-2] + 2 * image[1:-1] + image[2:]
    image = (image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]) / 16
    return _laplacian(_laplacian(image, 1), 1)


def _laplacian(image: np.ndarray, lag: int) -> np.ndarray:
    inner, before, after = slice(lag, -lag), slice(None, -2 * lag), slice(2 * lag, None)
    return (
        4 * image[inner, inner]
        - image[before, inner]
        - image[after, inner]
        - image[inner, before]
        - image[inner, after]
    )


def _block_medians(image: np.ndarray) -> np.ndarray:
    """NaN for blocks that are under a quarter valid. Every second pixel is enough."""
    padded = np.pad(image, [(0, -n % _BLOCK) for n in image.shape], constant_values=np.nan)[::2, ::2]
    side = _BLOCK // 2
    blocks = padded.reshape(-1, side, padded.shape[1] // side, side).swapaxes(1, 2)
    ordered = np.sort(blocks.reshape(*blocks.shape[:2], -1))
    n_valid = np.isfinite(ordered).sum(axis=-1, keepdims=True)
    return np.where(n_valid >= side**2 / 4, np.take_along_axis(ordered, n_valid // 2, -1), np.nan)[..., 0]


def _filled(values: np.ndarray, known: np.ndarray, smoothing: float) -> np.ndarray:
    """Smooth the known blocks, and give each of the others its nearest neighbour's value."""
    weight = ndimage.gaussian_filter(known.astype(float), smoothing, mode="constant")
    smoothed = ndimage.gaussian_filter(np.where(known, values, 0), smoothing, mode="constant") / np.maximum(
        weight, 1e-9
    )
    return smoothed[tuple(ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True))]
