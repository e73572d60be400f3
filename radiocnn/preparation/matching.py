"""A survey matched to a user's fields."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from radiocnn.preparation.dirty_beam import estimated_psf, mean_psf, read_psf, require_own_psf
from radiocnn.preparation.field import PIXELS_PER_BEAM, Field
from radiocnn.preparation.fields import Fields
from radiocnn.preparation.instrument import measure_instrument, noise_excess
from radiocnn.preparation.levels import Levels, measure_levels, zone_edges
from radiocnn.preparation.noise import Sample, Statistics, less_sources, require_no_diffuse_emission, statistics
from radiocnn.preparation.primary_beam import LEAST_GAIN, require_no_fading
from radiocnn.preparation.shape_posterior import ShapePosterior
from radiocnn.preparation.shapes import Shapes
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.simulation.nuisances import TABLE, Nuisances
from radiocnn.simulation.survey import Clean, Survey
from radiocnn.sky.beam import Beam
from radiocnn.sky.radiomap import Window

NOISIEST = 2.0  # parts of a survey with more than this times the median noise add little and are left out
FREQUENCY_TOLERANCE = 0.15
_QUIETEST = 0.25
_FIELD_TOLERANCE = 0.15  # of a field's beam and pixels. Pooled, such differences cancel to first order
_BAND_SCATTER = 4.0  # the fractional error of one band's power, for one beam of data
_SAMPLE_PIXELS = 2**22
_MOST_PSFS = 8
_OTHER_NOISE_SIGMA = 3.5
_RIPPLE_CYCLES = 0.04  # per beam
_UV_COVERAGE = 0.4  # CLEAN may have restored about that share of the sources from which the dirty beam was measured
_CLEAR_NOISE = 0.75  # of the rms; with less, the map does not show the noise's spectrum in detail


@dataclass(frozen=True, eq=False)
class Part:
    """One field of a survey. ``step`` is the number of its pixels to one of the survey's."""

    field: Field
    levels: Levels
    step: int


@dataclass(frozen=True, eq=False)
class Match:
    """``rms_ujy`` includes the confusion. ``usual`` are the nuisances of any map that comes with these files.

    ``band_sd`` is the error of ln of the noise's measured power in a band, ``beam_sd`` the scatter of the beams, and
    ``depth_sd`` the error of ln of the depth of CLEAN where that had to be estimated.
    """

    survey: Survey
    usual: Nuisances
    parts: dict[int, Part]
    rms_ujy: float
    posterior: ShapePosterior
    band_sd: float
    beam_sd: float
    depth_sd: float

    @cached_property
    def nuisances(self) -> Nuisances:
        return self.informed(self.usual)

    def informed(self, given: Nuisances) -> Nuisances:
        """Priors that hold for any map, with what is known of this one. What is switched off stays so."""
        sized = (self.posterior if given == self.usual else replace(self.posterior, nuisances=given)).constrained
        estimated = self.survey.psf is not None and self.survey.psf.estimated
        given = replace(
            given,
            noise_shape=given.noise_shape and math.hypot(given.noise_shape, self.band_sd),
            beam_width=given.beam_width and math.hypot(given.beam_width, self.beam_sd),
            clean_depth=given.clean_depth and max(given.clean_depth, self.depth_sd),
            uv_coverage=given.uv_coverage or _UV_COVERAGE * bool(estimated and given.psf_shape),
        )
        return replace(
            given,
            sizes=sized.sizes,
            size_scale=sized.size_scale,
            size_slope=sized.size_slope,
            source_size_arcsec=sized.source_size_arcsec,
        )

    @property
    def block_levels(self) -> np.ndarray:
        """Of the blocks that are used."""
        return np.concatenate([part.levels.block_levels for part in self.parts.values()])

    @property
    def level_range(self) -> tuple[float, float]:
        """It holds every field's median, and all but 1% of the area at each end."""
        scales = [part.levels.scale for part in self.parts.values()]
        ends = [*np.quantile(self.block_levels, [0.01, 0.99]).tolist(), *scales]
        return min(ends), max(ends)

    @property
    def n_pixels(self) -> float:
        return sum(part.levels.n_pixels / part.step**2 for part in self.parts.values())

    def zone_edges(self, most: int) -> np.ndarray:
        levels = self.block_levels
        return zone_edges(levels, min(most, 1 + len(levels) // 100))


def match_survey(fields: Fields | Field, pixels_per_beam: float = PIXELS_PER_BEAM) -> Match:
    """Beam and frequency from the headers, the dirty beam from the PSFs, and noise from the noise maps or the maps.

    A field that is unlike the others is left out of ``fields``.
    """
    fields = Fields.of(fields) if isinstance(fields, Field) else fields
    levels = fields.attempt(lambda i: measure_levels(fields.used[i], fields.used[i].step()), "Measuring the noise")
    require_no_fading([levels[i].fading for i in fields.used], fields.name)
    survey, steps, beam_sd = _common_survey(fields, levels, pixels_per_beam)
    levels = _on_one_scale(fields, levels, survey)
    parts = {i: Part(field, levels[i], steps[i]) for i, field in fields.used.items()}
    if with_psf := _spread_over([i for i, field in fields.used.items() if field.psf is not None], _MOST_PSFS):
        survey = replace(survey, psf=mean_psf([read_psf(fields.used[i], steps[i], survey) for i in with_psf]))
    total = statistics(_samples(parts, "image"), survey)
    with_noise = {i: part for i, part in parts.items() if part.field.noise_map is not None}
    psf_known = all(field.psf is not None for field in fields.used.values())
    usual = Nuisances.real_sky(survey.frequency_hz, psf_known, len(with_noise) == len(parts))
    shapes = Shapes.of(total.windows, total.rms, survey)
    posterior = ShapePosterior(shapes, survey, usual)
    if with_psf:
        require_own_psf(posterior, fields.used[with_psf[0]].inputs["psf"], fields.name)
    else:
        survey = replace(survey, psf=estimated_psf(survey, posterior.lobe_area))
    spectrum = own = less_sources(total, shapes, survey)
    if with_noise:
        spectrum = statistics(_samples(with_noise, "noise_map"), survey).spectrum
        if spectrum.mean() > 1.3 * total.spectrum.mean():
            name = fields.used[min(with_noise)].inputs["noise_map"]
            raise Refusal(f"{name} is noisier than {fields.name}; scale --noise-map to the map's noise.")
        fine = (survey.cycles_per_beam > 0.6) & (survey.cycles_per_beam < 1.1)
        if own[fine].sum() < (1 - usual.noise) ** 2 * spectrum[fine].sum():
            survey = replace(survey, noise_fitted=True)
            usual = replace(usual, noise=TABLE["noise"].usual[1], noise_shape=TABLE["noise_shape"].usual[1])
    noise_ujy = math.sqrt(spectrum.mean())
    clean = Clean(max(6 * noise_ujy, 4.5 * total.rms), scales_px=(0.0,))
    survey = replace(survey, noise_ujy=noise_ujy, noise_spectrum=spectrum / spectrum.mean(), clean=clean)
    if not with_psf and (with_noise or noise_ujy > _CLEAR_NOISE * total.rms):
        survey = replace(survey, psf=estimated_psf(survey, posterior.lobe_area, from_noise=True))
    depth_sd = 0.0
    if not (psf_known and all(field.residual is not None for field in fields.used.values())):  # so CLEAN stays theirs
        left_ujy, depth_sd = posterior.clean_depth
        survey = replace(
            survey, clean=replace(clean, threshold_ujy=left_ujy / LEFT_BY_CLEAN, floor_ujy=clean.threshold_ujy)
        )
    require_no_diffuse_emission(total, survey, fields.name)
    n_beams = total.n_pixels / survey.beam_px
    if fields.controls:
        noise_known = bool(with_noise) and not survey.noise_fitted
        survey, usual, points = _controlled(fields, parts, survey, usual, total, noise_known)
        posterior, depth_sd = ShapePosterior(shapes.against(points), survey, usual), 0.0
    return Match(survey, usual, parts, total.rms, posterior, _BAND_SCATTER / math.sqrt(n_beams), beam_sd, depth_sd)


def _controlled(
    fields: Fields, parts: dict[int, Part], survey: Survey, usual: Nuisances, total: Statistics, noise_known: bool
) -> tuple[Survey, Nuisances, Shapes]:
    """The survey and the nuisances as the controls show them, and the shapes of their point sources."""
    for control in fields.controls:
        if control.place not in parts:
            raise Refusal(f"The map that {control.name} belongs to was left out: {fields.refused[control.place]}")
    own = [replace(parts[control.place], field=control.field) for control in fields.controls]
    instrument = measure_instrument(fields.controls, [(part.levels, part.step) for part in own], survey, total.rms)
    psf_known = survey.knows_psf
    survey, excess, seen = instrument.parted(psf_known, noise_known), 0.0, []
    for part in own:
        seen.append(theirs := statistics(_samples({0: part}, "image"), survey))
        found, error = noise_excess(total.spectrum, theirs.spectrum, survey)
        if abs(found) > _OTHER_NOISE_SIGMA * error:
            raise Refusal(
                f"{fields.name} has {math.sqrt(max(1 + found, 0)):.2f} times the noise of {part.field.name}; make the "
                "control from the map's own visibilities, with their signs flipped."
            )
        excess = max(excess, abs(found) - 2 * error)  # a lesser difference is no sign of one
    # Ripples would now cost most. The control may lack them, but they cannot outweigh the map's own largest scales.
    largest_ujy = math.sqrt(total.spectrum[survey.cycles_per_beam < _RIPPLE_CYCLES].sum() / total.spectrum.size)
    usual = replace(usual, ripples=min(usual.ripples, 1.5 * largest_ujy / survey.noise_ujy))
    points = Shapes.of([window for one in seen for window in one.windows], seen[0].rms, survey)
    return survey, instrument.narrowed(usual, psf_known, noise_known, excess / 2), points


def _common_survey(
    fields: Fields, levels: dict[int, Levels], pixels_per_beam: float
) -> tuple[Survey, dict[int, int], float]:
    """The mean of the fields that are like the typical one, each one's step, and the scatter of their beams."""
    frequencies = fields.attempt(lambda i: fields.used[i].frequency_hz)
    typical = fields.used[
        sorted(frequencies, key=lambda i: fields.used[i].image.pixel_beam.fwhm_arcsec)[len(frequencies) // 2]
    ]
    pixel_arcsec = typical.image.pixel_arcsec * typical.step(pixels_per_beam)
    frequency_hz = float(np.median(list(frequencies.values())))
    covariances = [field.image.pixel_beam.covariance_arcsec2 for field in fields.used.values()]
    usual = Beam.from_covariance(np.median(covariances, axis=0))

    def step_of(i: int) -> int:
        image, apart = fields.used[i].image, "count it apart"
        step = max(1, round(pixel_arcsec / image.pixel_arcsec))
        if image.pixel_beam.difference(usual) > _FIELD_TOLERANCE:
            raise Refusal(f"{image.name} has a beam of {image.pixel_beam} and the survey one of {usual}; {apart}.")
        if abs(image.pixel_arcsec * step / pixel_arcsec - 1) > _FIELD_TOLERANCE:
            sizes = f"{image.pixel_arcsec:.3g} arcsec pixels and the survey is read on {pixel_arcsec:.3g}"
            raise Refusal(f"{image.name} has {sizes}; regrid it, or {apart}.")
        if abs(frequencies[i] / frequency_hz - 1) > FREQUENCY_TOLERANCE:
            at = f"{frequencies[i] / 1e6:.5g} MHz and the survey at {frequency_hz / 1e6:.5g} MHz"
            raise Refusal(f"{image.name} is at {at}; {apart}.")
        return step

    steps = fields.attempt(step_of)
    beams = [fields.used[i].image.pixel_beam for i in steps]
    pixels = np.array([fields.used[i].image.pixel_arcsec * step for i, step in steps.items()])
    weights = np.array([levels[i].n_pixels / step**2 for i, step in steps.items()])
    weights /= weights.sum()
    beam = Beam.from_covariance(np.tensordot(weights, [one.covariance_arcsec2 for one in beams], 1))
    survey = Survey.gaussian(float(weights @ [frequencies[i] for i in steps]), float(weights @ pixels), beam, 1.0)
    differences = np.array([one.difference(beam) for one in beams]) + np.abs(pixels / survey.pixel_arcsec - 1)
    return (
        replace(survey, spread=round(float(differences.max()), 4)),
        steps,
        round(math.sqrt(weights @ differences**2), 4),
    )


def _on_one_scale(fields: Fields, levels: dict[int, Levels], survey: Survey) -> dict[int, Levels]:
    """Each field's levels over the survey's median noise, with offsets that give all the fields one zero level."""
    if len(fields.used) == 1:
        return {i: _usable(levels[i], 1.0) for i in fields.used}
    weights = [levels[i].n_pixels for i in fields.used]
    rough = replace(survey, noise_ujy=float(np.median([levels[i].rms_ujy for i in fields.used])))
    noise = {i: levels[i].over(rough) for i in fields.used}
    median = np.quantile(list(noise.values()), 0.5, weights=weights, method="inverted_cdf")
    zero_ujy = np.average([levels[i].median_ujy * median / noise[i] for i in fields.used], weights=weights)

    def scaled(i: int) -> Levels:
        if not _QUIETEST <= (scale := float(noise[i] / median)) <= NOISIEST:
            raise Refusal(f"{fields.names[i]} has {scale:.2g} times the survey's median noise; count it apart.")
        offset_ujy = float(levels[i].median_ujy - zero_ujy * scale)
        return replace(_usable(levels[i], scale), offset_ujy=offset_ujy)

    return fields.attempt(scaled)


def _usable(levels: Levels, scale: float) -> Levels:
    """A primary beam has its own limit."""
    return levels.within(_QUIETEST, NOISIEST if levels.gain is None else NOISIEST / LEAST_GAIN, scale)


def _spread_over(places: list[int], most: float) -> list[int]:
    return places[:: math.ceil(len(places) / most) or 1]


def sample_windows(parts: Mapping[int, Part]) -> list[tuple[int, Window]]:
    """Windows spread over the fields, of some four million pixels in all."""
    each = min(sum(part.levels.n_pixels / part.step**2 for part in parts.values()) / len(parts), _SAMPLE_PIXELS / 4)
    chosen = _spread_over(list(parts), _SAMPLE_PIXELS / each)
    return [(i, window) for i in chosen for window in parts[i].field.samples(parts[i].step, math.ceil(4 / len(chosen)))]


def _samples(parts: Mapping[int, Part], role: str) -> Iterator[Sample]:
    for i, window in sample_windows(parts):
        image, own = parts[i].field.image, getattr(parts[i].field, role)
        values = own.read(window) / parts[i].levels.at(window)[1]
        yield own.name, values if own is image else np.where(np.isnan(image.read(window)), np.nan, values)
