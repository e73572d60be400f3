"""A radio map, read in windows."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from astropy.wcs import WCS
from astropy.wcs.utils import pixel_to_pixel
from scipy import ndimage

from bayes.curve import SPECTRAL_INDEX
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.beam import Beam
from radiocnn.sky.geometry import pixel_areas_deg2, pixel_shapes
from radiocnn.sky.steps import dither, value_step

_PROBE_ROWS, _PROBE_PIXELS = 32, 2**16
_AREA_BLOCK = 64
_ZENITHAL = ("SIN", "NCP", "TAN", "ARC", "ZEA", "STG")
_LATTICE = 32  # pixels between exact coordinate transformations
_SAMPLE_PIXELS = 2**23


class Pixels(Protocol):
    """A 2-D array, or a file that can be sliced like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: tuple[slice, slice], /) -> np.ndarray: ...


class Region(Protocol):
    """A part of the sky."""

    def covers(self, wcs: WCS, window: "Window") -> np.ndarray: ...


@dataclass(frozen=True)
class Window:
    """``ny`` x ``nx`` pixels, ``step`` apart, from pixel (``y0``, ``x0``). It may reach outside the map."""

    y0: int
    x0: int
    ny: int
    nx: int
    step: int = 1

    def filling(self, side: int) -> "Window":
        """Extended to a whole number of squares of this side."""
        return replace(self, ny=self.ny + -self.ny % side, nx=self.nx + -self.nx % side)

    def grown(self, margin: int) -> "Window":
        reach = margin * self.step
        return Window(self.y0 - reach, self.x0 - reach, self.ny + 2 * margin, self.nx + 2 * margin, self.step)

    @property
    def rows(self) -> np.ndarray:
        return self.y0 + self.step * np.arange(self.ny)

    @property
    def columns(self) -> np.ndarray:
        return self.x0 + self.step * np.arange(self.nx)


@dataclass(frozen=True, eq=False)
class RadioMap:
    """One image plane. ``read`` gives uJy/beam, with NaN wherever a pixel is blank, masked or has no rms.

    ``scale`` turns stored values into uJy/beam. With ``effective_frequency``, fluxes are brought from that map's
    frequencies to ``frequency_hz`` along ``spectral_index``. If the map is ``dithered`` and its values come in steps,
    each is spread about its step, which turns the rounding into white noise.
    """

    name: str
    pixels: Pixels
    wcs: WCS
    beam: Beam | None = None
    frequency_hz: float | None = None
    scale: float = 1.0
    zeros_are_blank: bool = True
    rms: "RadioMap | None" = None
    rms_power: float = 1.0  # -0.5 when ``rms`` holds weights
    masks: tuple[Region, ...] = field(default=())
    effective_frequency: "RadioMap | None" = None
    spectral_index: float = SPECTRAL_INDEX
    dithered: bool = False
    primary_beam: "RadioMap | None" = None  # of a map that is not corrected for it; ``read`` leaves it so

    @classmethod
    def from_array(
        cls, pixels_ujy: np.ndarray, pixel_arcsec: float, beam: Beam, frequency_hz: float, name: str = "array"
    ) -> "RadioMap":
        """A map in memory, on a SIN projection at the CNN paper's field centre."""
        wcs = WCS(naxis=2)
        wcs.wcs.ctype = ["RA---SIN", "DEC--SIN"]
        wcs.wcs.crval = [315.0, -55.0]
        wcs.wcs.crpix = [pixels_ujy.shape[1] // 2 + 1, pixels_ujy.shape[0] // 2 + 1]
        wcs.wcs.cdelt = [-pixel_arcsec / 3600, pixel_arcsec / 3600]
        return cls(name, pixels_ujy, wcs, beam, frequency_hz)

    @property
    def shape(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @cached_property
    def _probe(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x, y and the stored value of some pixels, on rows spread over the map. Blanks are left out."""
        ny, nx = self.shape
        if ny * nx <= _PROBE_PIXELS:
            rows, values = np.arange(ny), self._stored(Window(0, 0, ny, nx))
        else:
            rows = ((np.arange(_PROBE_ROWS) + 0.5) * ny / _PROBE_ROWS).astype(int)
            values = np.vstack([self._stored(Window(int(row), 0, 1, nx)) for row in rows])
        j, x = np.nonzero(np.isfinite(values))
        return x, rows[j], values[j, x]

    @cached_property
    def middle(self) -> tuple[float, float]:
        """x and y of the middle of the data, which may lie far from the middle of a mostly blank map."""
        x, y, values = self._probe
        data = values != 0 if self.zeros_are_blank and not self.stored_step else np.ones(len(x), bool)
        if not data.any():
            return (self.shape[1] - 1) / 2, (self.shape[0] - 1) / 2
        return float(x[data].mean()), float(y[data].mean())

    @cached_property
    def pixel_shape(self) -> np.ndarray:
        """The arcsec toward west and north (rows) of a pixel's sides (columns), at the ``middle``.

        Imagers write zenithal projections, and count a beam's angle from north at their reference point.
        """
        shape = pixel_shapes(self.wcs, *self.middle)
        if not pixel_areas_deg2(shape) > 0:
            raise Refusal(f"{self.name} has its pixels off the sky of its own projection; mend its WCS.")
        if self.wcs.wcs.ctype[0][5:8] in _ZENITHAL:
            nominal = np.diag([-1, 1]) @ self.wcs.pixel_scale_matrix[[self.wcs.wcs.lng, self.wcs.wcs.lat]]
            left, _, right = np.linalg.svd(shape @ np.linalg.inv(nominal))
            return (left @ right).T @ shape
        return shape

    @cached_property
    def pixel_arcsec(self) -> float:
        """The side of a square of a pixel's area."""
        return float(f"{math.sqrt(pixel_areas_deg2(self.pixel_shape)) * 3600:.7g}")

    @property
    def distortion(self) -> float:
        """The most by which a side of a pixel with data differs from its length at the ``middle``, as a fraction."""
        x, y = (axis[:: len(axis) // 500 + 1] for axis in self._probe[:2])
        relative = pixel_shapes(self.wcs, x, y) @ np.linalg.inv(self.pixel_shape)
        sides = np.linalg.svd(relative[np.isfinite(relative).all(axis=(1, 2))], compute_uv=False)
        return float(np.abs(sides - 1).max(initial=0))

    @cached_property
    def pixel_beam(self) -> Beam:
        """The beam on square pixels of the same area. On a rotated, flipped or oblong grid it is not the sky's."""
        if self.beam is None:
            raise Refusal(f"{self.name} states no beam; give it with --beam, such as --beam 15arcsec.")
        to_pixels = np.linalg.inv(self.pixel_shape / self.pixel_arcsec)
        return Beam.from_covariance(to_pixels @ self.beam.covariance_arcsec2 @ to_pixels.T)

    @cached_property
    def stored_step(self) -> float:
        """The step in which the stored values come, or zero."""
        values = self._probe[2]
        return value_step(values) if values.any() else 0.0

    def area_deg2(self, window: Window, valid: np.ndarray) -> float:
        """Of a window's ``valid`` pixels, each with its own area."""
        starts = [np.arange(0, n, _AREA_BLOCK) for n in valid.shape]
        numbers = np.add.reduceat(np.add.reduceat(valid, starts[1], 1, np.int32), starts[0], 0)
        y, x = ((at + np.minimum(at + _AREA_BLOCK, n) - 1) / 2 for at, n in zip(starts, valid.shape, strict=True))
        areas = pixel_areas_deg2(
            pixel_shapes(self.wcs, *np.meshgrid(window.x0 + window.step * x, window.y0 + window.step * y))
        )
        return float((numbers * np.nan_to_num(areas, nan=(self.pixel_arcsec / 3600) ** 2)).sum()) * window.step**2

    def windows(self, side: int = 2048, step: int = 1) -> Iterator[Window]:
        """Windows that cover the map once, in a fixed order."""
        ny, nx = (math.ceil(n / step) for n in self.shape)
        for y in range(0, ny, side):
            for x in range(0, nx, side):
                yield Window(y * step, x * step, min(side, ny - y), min(side, nx - x), step)

    def read(self, window: Window | None = None) -> np.ndarray:
        window = window or Window(0, 0, *self.shape)
        values = self._stored(window)
        if self.zeros_are_blank and (values == 0).any():
            values[self._zero_patches(window)] = np.nan
        if self.dithered and self.stored_step:
            values += self.stored_step * dither(window.rows, window.columns, zlib.crc32(self.wcs.wcs.crval.tobytes()))
        values *= self.scale * self._flux_correction(window)
        if self.rms is not None:
            values[np.isnan(self.read_rms(window))] = np.nan
        for mask in self.masks:
            values[mask.covers(self.wcs, window)] = np.nan
        return values

    def read_rms(self, window: Window) -> np.ndarray:
        """The local noise, up to a constant factor."""
        assert self.rms is not None
        values = self.rms.read_on(self.wcs, window)
        values[~(values > 0)] = np.nan
        return values**self.rms_power * self._flux_correction(window)

    def read_on(self, wcs: WCS, window: Window) -> np.ndarray:
        """This map's nearest pixel to each pixel of a window on another grid."""
        if self._aligned(wcs):
            return self.read(window)
        rows, columns = (np.linspace(0, n - 1, n // _LATTICE + 2) for n in (window.ny, window.nx))
        lattice = np.meshgrid(window.x0 + window.step * columns, window.y0 + window.step * rows)
        x, y = (
            np.rint(ndimage.zoom(np.nan_to_num(c, nan=-1e6), np.divide((window.ny, window.nx), c.shape), order=1))
            for c in pixel_to_pixel(wcs, self.wcs, *lattice)
        )
        inside = (y >= 0) & (y < self.shape[0]) & (x >= 0) & (x < self.shape[1])
        values = np.full(inside.shape, np.nan, np.float32)
        if inside.any():
            y, x = y[inside].astype(int), x[inside].astype(int)
            block = self.read(Window(y.min(), x.min(), np.ptp(y) + 1, np.ptp(x) + 1))
            values[inside] = block[y - y.min(), x - x.min()]
        return values

    def shares_grid(self, other: "RadioMap") -> bool:
        return self.shape == other.shape and self._aligned(other.wcs)

    def with_pixels(self, pixels_ujy: np.ndarray, name: str | None = None) -> "RadioMap":
        return replace(self, pixels=pixels_ujy, scale=1.0, name=name or self.name)

    def summary(self) -> dict[str, Any]:
        """What ``radiocnn inspect`` prints. Past 8 million pixels, the rms rests on an even sample of them."""
        stride = math.ceil(self.shape[0] * self.shape[1] / _SAMPLE_PIXELS)
        n_valid, area_deg2, samples = 0, 0.0, []
        for window in self.windows():
            values = self.read(window)
            area_deg2 += self.area_deg2(window, np.isfinite(values))
            values = values[np.isfinite(values)]
            n_valid += len(values)
            samples.append(values[::stride].copy())
        beam = self.beam
        return {
            "shape": list(self.shape),
            "pixel_arcsec": self.pixel_arcsec,
            "bmaj_arcsec": beam and beam.bmaj_arcsec,
            "bmin_arcsec": beam and beam.bmin_arcsec,
            "bpa_deg": beam and beam.bpa_deg,
            "frequency_hz": self.frequency_hz,
            "rms_ujy": robust_rms(np.concatenate(samples)) if n_valid else None,
            "valid_fraction": n_valid / (self.shape[0] * self.shape[1]),
            "area_deg2": area_deg2,
        }

    def _zero_patches(self, window: Window) -> np.ndarray:
        """Blanks come in patches. In a map that was rounded, zeros within a beam or two are measurements."""
        half = 1
        if self.stored_step:
            half = math.ceil(1.5 * self.beam.bmaj_arcsec / self.pixel_arcsec / window.step) if self.beam else 5
        margin = 2 * (half := min(half, 50)) + 2
        stored = self._stored(window.grown(margin))
        zeros = np.nan_to_num(stored) == 0
        patches = ndimage.maximum_filter(ndimage.minimum_filter(zeros, 2 * half + 1), 2 * half + 5)
        if self.stored_step:  # else every zero near the map's edge would join the patch beyond it
            patches &= ndimage.maximum_filter(ndimage.minimum_filter(zeros, 2 * half + 1) & (stored == 0), 4 * half + 1)
        return (patches & zeros)[margin:-margin, margin:-margin]

    def _aligned(self, wcs: WCS) -> bool:
        x, y = np.meshgrid([0, self.shape[1] / 2, self.shape[1]], [0, self.shape[0] / 2, self.shape[0]])
        offsets = np.abs(np.subtract(pixel_to_pixel(self.wcs, wcs, x, y), (x, y)))
        return bool(np.isfinite(offsets).any() and np.nanmax(offsets) < 0.05)

    def _flux_correction(self, window: Window) -> np.ndarray | float:
        if self.effective_frequency is None or self.frequency_hz is None:
            return 1.0
        frequency_hz = self.effective_frequency.read_on(self.wcs, window)
        return (self.frequency_hz / np.where(frequency_hz > 0, frequency_hz, np.nan)) ** self.spectral_index

    def _stored(self, window: Window) -> np.ndarray:
        values = np.full((window.ny, window.nx), np.nan, np.float32)
        rows, columns = window.rows, window.columns
        j, i = (np.flatnonzero((at >= 0) & (at < n)) for at, n in zip((rows, columns), self.shape, strict=True))
        if len(j) and len(i):
            part = self.pixels[
                rows[j[0]] : rows[j[-1]] + 1 : window.step, columns[i[0]] : columns[i[-1]] + 1 : window.step
            ]
            with np.errstate(over="ignore", invalid="ignore"):
                values[j[0] : j[-1] + 1, i[0] : i[-1] + 1] = part
            values[np.abs(values) > 1e20] = np.nan
        return values


def robust_rms(values: np.ndarray) -> float:
    """1.4826 times the median absolute deviation."""
    return 1.4826 * float(median(np.abs(values - median(values))))


def median(values: np.ndarray) -> np.floating:
    """``np.median`` of them all, but quicker: NumPy has vector code only for a partition about one element."""
    if values.size < 2:
        return np.median(values)
    parted = np.partition(values, half := values.size // 2, axis=None)
    if np.isnan(largest := parted[half:].max()):
        return largest
    return np.mean([parted[half] if values.size % 2 else parted[:half].max(), parted[half]])
