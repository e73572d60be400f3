"""A field: a user's map with its companions, checked against one another."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from bayes.curve import SPECTRAL_INDEX
from radiocnn.preparation.primary_beam import LEAST_GAIN, read_primary_beam
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.survey import require_sampled
from radiocnn.sky.beam import Beam
from radiocnn.sky.mapfile import MapLike, read_map
from radiocnn.sky.radiomap import RadioMap, Region, Window, robust_rms
from radiocnn.sky.region import Below, read_region
from radiocnn.sky.units import Amount

MIN_BEAMS = 100
PIXELS_PER_BEAM = 3.0  # finer maps are read every second, third, ... pixel, which loses nothing below the beam's limit
_SAMPLE_SIDE = 1024
_MOST_DISTORTION = 0.2
_COARSEST_STEP = 1.0  # in rms; rounding to finer steps is white noise, to a few parts in a billion


@dataclass(frozen=True)
class MapOptions:
    """What may come with a map. Files are paths or ``RadioMap``s.

    ``noise_map`` is a source-free image; ``rms_map`` or ``weight_map`` gives the local noise; ``mask`` (an image,
    regions or a MOC) marks what to leave out. ``frequency``, ``unit`` and ``beam`` supply what the header lacks.
    ``primary_beam`` says that the map and its companions are not corrected for it.
    """

    residual: MapLike | None = None
    psf: MapLike | None = None
    noise_map: MapLike | None = None
    rms_map: MapLike | None = None
    weight_map: MapLike | None = None
    mask: MapLike | None = None
    frequency_map: MapLike | None = None
    frequency: Amount | None = None
    unit: str | None = None
    beam: Beam | Amount | None = None
    spectral_index: float = SPECTRAL_INDEX
    primary_beam: MapLike | None = None


@dataclass(frozen=True, eq=False)
class Field:
    image: RadioMap
    residual: RadioMap | None = None
    psf: RadioMap | None = None
    noise_map: RadioMap | None = None

    @property
    def name(self) -> str:
        return self.image.name

    @property
    def frequency_hz(self) -> float:
        if self.image.frequency_hz is None:
            raise Refusal(f"{self.name} states no frequency; give it with --frequency, such as --frequency 944MHz.")
        return self.image.frequency_hz

    def step(self, pixels_per_beam: float = PIXELS_PER_BEAM) -> int:
        return max(1, int(self.image.pixel_beam.bmin_arcsec / self.image.pixel_arcsec / pixels_per_beam + 0.02))

    def samples(self, step: int, most: int = 4, side: int = _SAMPLE_SIDE) -> list[Window]:
        """Up to ``most`` windows, those with the most valid pixels among a few spread over the map."""
        windows = list(self.image.windows(side, step))
        windows = windows[:: math.ceil(len(windows) / 32)]
        if len(windows) <= most:
            return windows
        sparse = [Window(w.y0, w.x0, math.ceil(w.ny / 64), math.ceil(w.nx / 64), 64 * step) for w in windows]
        n_valid = [np.isfinite(self.image.read(window)).sum() for window in sparse]
        return [windows[i] for i in sorted(np.argsort(np.negative(n_valid), kind="stable")[:most])]

    def masked(self, *regions: Region) -> "Field":
        return replace(self, image=replace(self.image, masks=(*self.image.masks, *regions))) if regions else self

    @property
    def inputs(self) -> dict[str, Any]:
        parts = vars(self) | {"rms_map": self.image.rms, "frequency_map": self.image.effective_frequency}
        parts["primary_beam"] = self.image.primary_beam
        return {role: part.name for role, part in parts.items() if part is not None}


def open_field(source: MapLike, options: MapOptions | None = None) -> Field:
    """Open a map for counting, or refuse it."""
    options = options or MapOptions()
    image = replace(read_map(source, options.frequency, options.unit, options.beam), dithered=True)
    require_sampled(image.pixel_beam, image.pixel_arcsec, image.name, Field(image).step())
    if options.frequency_map is not None:
        frequencies = _frequency_map(options.frequency_map, image)
        image = replace(image, effective_frequency=frequencies, spectral_index=options.spectral_index)

    def companion(source: MapLike | None, option: str) -> RadioMap | None:
        if source is None:
            return None
        other = read_map(source, unit=options.unit)
        if not other.shares_grid(image):
            raise Refusal(
                f"{other.name} is not on the pixel grid of {image.name}; give {option} the image made with it."
            )
        return replace(
            other,
            dithered=True,
            frequency_hz=image.frequency_hz,
            effective_frequency=image.effective_frequency,
            spectral_index=image.spectral_index,
        )

    psf = read_map(options.psf, flux=False) if options.psf is not None else None
    field = Field(image, companion(options.residual, "--residual"), psf, companion(options.noise_map, "--noise-map"))
    window = field.samples(field.step(), 1)[0]
    sample = image.read(window)
    if not (valid := np.isfinite(sample)).any() or robust_rms(sample[valid]) == 0:
        raise Refusal(f"{image.name} is blank or constant, so it has nothing to count.")
    _require_unclipped(replace(image, dithered=False).read(window), image.name)
    if (step_ujy := image.stored_step * image.scale) and step_ujy > _COARSEST_STEP * np.nanstd(
        np.minimum(sample, np.nanquantile(sample, 0.98))
    ):
        raise Refusal(
            f"{image.name} is rounded to steps of {step_ujy:.3g} uJy/beam, which are wider than its noise; give a "
            "copy with more digits."
        )
    if field.residual is not None:
        _require_own_residual(sample, field.residual.read(window), image.name, field.residual.name)
    if options.rms_map is not None and options.weight_map is not None:
        raise Refusal(f"{image.name} has both --rms-map and --weight-map; give one of them.")
    if options.rms_map is not None:
        image = replace(image, rms=read_map(options.rms_map, flux=False))
    if options.weight_map is not None:
        image = replace(image, rms=read_map(options.weight_map, flux=False), rms_power=-0.5)
    if options.primary_beam is not None:
        gain = read_primary_beam(options.primary_beam, image)
        image = replace(image, primary_beam=gain, masks=(*image.masks, Below(gain, LEAST_GAIN)))
    return replace(field, image=image).masked(*([] if options.mask is None else [read_region(options.mask)]))


def require_undistorted(field: Field) -> None:
    """A network's filters have one shape in pixels. Small differences from it cancel to first order."""
    if (distortion := field.image.distortion) > _MOST_DISTORTION:
        raise Refusal(
            f"{field.name} has pixels whose shape changes by {distortion:.0%} across its projection; count it with "
            "radiocnn pofd, or regrid it to a zenithal projection."
        )


def _frequency_map(source: MapLike, image: RadioMap) -> RadioMap:
    """Such maps come in Hz, MHz and GHz under any BUNIT; only one of the three is near the map's own frequency."""
    frequencies, nominal_hz = read_map(source, flux=False), Field(image).frequency_hz
    step = math.ceil(max(frequencies.shape) / 64)
    values = frequencies.read(next(frequencies.windows(64, step)))
    typical = float(np.median(values[values > 0])) if (values > 0).any() else np.nan
    for scale in (1.0, 1e6, 1e9):
        if 0.5 < typical * scale / nominal_hz < 2:
            return replace(frequencies, scale=scale)
    raise Refusal(f"{frequencies.name} holds no frequencies near {nominal_hz / 1e6:.5g} MHz; check --frequency-map.")


def _require_unclipped(values: np.ndarray, name: str) -> None:
    """Where faint pixels were blanked, the blanks' borders follow a contour, and their values hardly vary."""
    valid = np.isfinite(values)
    border = values[valid & ndimage.binary_dilation(~valid)]
    if len(border) > 0.05 * valid.sum() and robust_rms(np.abs(border)) < 0.3 * robust_rms(values[valid]):
        raise Refusal(f"{name} has had its faint pixels blanked, and they hold the counts; give the unclipped image.")


def _require_own_residual(restored: np.ndarray, residual: np.ndarray, name: str, residual_name: str) -> None:
    """Restored minus residual is a sum of beams: almost never negative. A foreign residual leaves noise in it."""
    both = np.isfinite(restored + residual)
    model, rms = (restored - residual)[both], robust_rms(restored[np.isfinite(restored)])
    if not both.any() or np.quantile(model, 0.25) < -0.015 * rms or -model.min() > max(model.max(), 5 * rms):
        raise Refusal(
            f"{residual_name} is not the residual of {name} (their difference is no CLEAN model, as when only one "
            "of them was convolved); leave out --residual."
        )
