"""P(D) on a map: the counts of all its sources."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes.curve import CountCurve
from bayes.deflection import MAX_FREQUENCIES
from bayes.histogram import multinomial_covariance
from bayes.least_squares import BestFit
from bayes.response import Response
from bayes.total import ClusteredPower, PofD, Zone
from radiocnn.calibration.widening import stretched
from radiocnn.histogram.beams import Beams, clustering_in_beam, far_fraction, one_sigma_values, typical_values
from radiocnn.histogram.binning import FineHistograms, centre_and_width, coarse_histogram
from radiocnn.histogram.clustering import clustered_power
from radiocnn.histogram.covariance import Twin, simulated_covariance
from radiocnn.histogram.fitting import counts_of, fit_best, require_described, run_sampler, without_covariance
from radiocnn.histogram.settings import FitSettings
from radiocnn.preparation.field import MIN_BEAMS, Field
from radiocnn.preparation.matching import Match, match_survey
from radiocnn.preparation.overview import Overview
from radiocnn.preparation.prepare import Prepared, Preparer
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.spectra import CELLS, periodogram
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.counts import Counts
from radiocnn.sky.radiomap import Window
from radiocnn.sky.units import value_in

_PIXELS_PER_BEAM = 5.0
_MAX_ZONES = 3
_SPECTRUM_PIXELS = 2e6
_FEWEST_BEAMS, _SMALLEST_FRACTION = 4, 4e-4  # in a bin; rarer bins would be empty in the covariance's simulation
_NUMERICAL_FLOOR = 3e-4  # fractional error allowed in each bin's probability
_MODEL_ERROR = 1.25  # the rms error over the posterior's width, on skies with every nuisance and on WSClean's fields
_TRIED_EXTENDED = 0.3  # enough sources for their effect on the spectrum to stand out of its scatter
_MAX_NOISE_SD = 0.35
_ZONE_NOISE_SD = 0.04  # the error of a zone's level


@dataclass(frozen=True, eq=False)
class Setup:
    """A map, the survey that matches it, and how it is prepared."""

    field: Field
    match: Match
    nuisances: Nuisances
    preparer: Preparer

    @classmethod
    def of(cls, field: Field, bins: FluxBins | None, settings: FitSettings) -> "Setup":
        match = match_survey(field, _PIXELS_PER_BEAM)
        survey = replace(match.survey, true_zero_level=True)  # the fit finds the zero level, so the map keeps its own
        if settings.noise is not None:
            survey = replace(survey, noise_ujy=value_in(settings.noise, "uJy", "--noise"))
        usual = (
            match.nuisances
            if settings.noise is None
            else Nuisances.real_sky(field.frequency_hz, field.psf is not None, True)
        )
        nuisances = settings.nuisances or usual
        margin = math.ceil(3 * survey.beam.bmaj_arcsec / survey.pixel_arcsec)
        preparer = Preparer(survey, bins or FluxBins.for_noise(survey.noise_ujy), margin)
        return cls(
            field, match, nuisances.without("clean_depth") if preparer.redoes_clean(field) else nuisances, preparer
        )

    @property
    def bins(self) -> FluxBins:
        return self.preparer.bins

    def centre(self, settings: FitSettings) -> CountCurve:
        return settings.centre(self.field.frequency_hz, self.bins, self.preparer.bright_ujy)


@dataclass(frozen=True, eq=False)
class Pixels:
    """One pass over a map."""

    fine: FineHistograms
    overview: Overview
    zones: np.ndarray  # those that hold enough pixels to fit
    spectrum: np.ndarray  # coarse, of the first few windows
    n_spectrum_pixels: float

    @classmethod
    def gather(cls, setup: Setup, also: Callable[[Window, Prepared], None] | None = None) -> "Pixels":
        match, survey = setup.match, setup.preparer.survey
        fine, overview = None, Overview(setup.field.image, match.step)
        spectrum, n_pixels = np.zeros((CELLS, CELLS)), 0.0
        for window, prepared in setup.preparer.windows(setup.field, match.levels, match.step):
            if fine is None:
                zero_ujy = float(np.median(prepared.restored[~prepared.blank][::5]))
                fine = FineHistograms(match.levels.zone_edges(_MAX_ZONES), zero_ujy, match.rms_ujy)
            fine.add(prepared)
            if setup.nuisances.clustering and n_pixels < _SPECTRUM_PIXELS:
                part, n_part = _spectrum(prepared, survey.fwhm_px)
                spectrum, n_pixels = spectrum + part * n_part, n_pixels + n_part
            overview.add(window, prepared)
            if also:
                also(window, prepared)
        fewest = MIN_BEAMS / 2 * survey.beam.area_arcsec2 / survey.pixel_arcsec**2
        if fine is None or fine.counts.sum(axis=1).max() < fewest:
            raise Refusal(f"{setup.field.name} has too little area left once it is masked; give a larger map.")
        return cls(
            fine, overview, np.flatnonzero(fine.counts.sum(axis=1) >= fewest), spectrum / max(n_pixels, 1), n_pixels
        )

    @property
    def sharing(self) -> float:
        """The zones are fitted as independent, so an error that they share is made this much larger in each."""
        return math.sqrt(len(self.zones))

    def meta(self, setup: Setup) -> dict[str, Any]:
        return {
            "inputs": setup.field.inputs,
            "frequency_hz": setup.field.frequency_hz,
            "area_deg2": self.overview.area_deg2,
            "survey": str(setup.preparer.survey),
            "noise_zones": len(self.zones),
        }


@dataclass(frozen=True, eq=False)
class TotalFit:
    problem: PofD
    best: BestFit
    beams: Beams


def count_total(field: Field, bins: FluxBins | None, settings: FitSettings, rng: np.random.Generator) -> Counts:
    setup = Setup.of(field, bins, settings)
    pixels = Pixels.gather(setup)
    fit = fit_total(setup, pixels, settings)
    sampled = without_covariance(fit.problem) if settings.likelihood == "poisson" else fit.problem
    posterior = run_sampler(sampled, settings, rng, "Sampling P(D)")
    counts = counts_of(fit.problem, posterior, fit.best, setup.bins, settings, {"method": "pofd", **pixels.meta(setup)})
    if settings.likelihood == "covariance" and settings.nuisances is None:
        counts = replace(counts, draws=stretched(counts.draws, _MODEL_ERROR))
    return counts.showing(**pixels.overview.diagnostics(setup.preparer.bright_ujy))


def fit_total(setup: Setup, pixels: Pixels, settings: FitSettings) -> TotalFit:
    """The P(D) likelihood with its real covariance, and its best fit. A map that it does not describe is refused.

    The covariance comes from a first fit of the free-form model, whichever model was asked for.
    """
    survey, nuisances = setup.preparer.survey, setup.nuisances
    beams = Beams(survey, nuisances, setup.bins)
    centre = setup.centre(settings)
    zones = tuple(_zone(setup, pixels, beams, i) for i in pixels.zones)
    problem = PofD(FitSettings().total_model(centre, setup.bins), zones)
    first = fit_best(problem).z[None]
    finished, twins = [], []
    for i, (zone, level) in enumerate(zip(zones, pixels.fine.levels[pixels.zones], strict=True)):
        curve, noise_ujy = problem.curves(first)[0], float(problem.nuisances(first, i)[0][0])
        median_ujy = centre_and_width(pixels.fine.edges_ujy, pixels.fine.counts[pixels.zones[i]])[0]
        seen = CountCurve(curve.ln_s - math.log(level), curve.ln_n)
        twins.append(Twin(replace(survey, noise_ujy=noise_ujy), seen, bool(nuisances.far_sidelobes)))
        covariance = simulated_covariance(zone.histogram, median_ujy, survey, twins[-1].points.restored)
        errors = _systematic_errors(problem, first, i, beams, level) * pixels.sharing
        covariance += errors.T @ errors + np.diag((_NUMERICAL_FLOOR * zone.histogram.fractions) ** 2)
        correction = _uneven(problem, first, i, pixels.fine.spreads[pixels.zones[i]] / level, 0.0)
        correction += _uneven(problem, first, i, 0.0, nuisances.noise_variation / math.sqrt(3))
        histogram = replace(zone.histogram, covariance=covariance)
        finished.append(
            replace(zone, histogram=histogram, correction=correction, per_extended=_per_extended(problem, first, i))
        )
    problem = PofD(settings.total_model(centre, setup.bins), tuple(finished), max_extended=nuisances.extended_fraction)
    if nuisances.clustering:
        problem = _with_clustering(problem, setup, pixels, twins[len(twins) // 2])
    first = np.pad(first, [(0, 0), (0, bool(problem.max_clustering) + bool(problem.max_extended))])
    best = fit_best(problem, [first] if settings.model == "free" else [])
    mend = "mask its artefacts with --mask" if settings.model == "free" else "try --model free"
    require_described(best, f"the pixel histogram of {setup.field.name}", f"{mend}, or loosen the prior with --widen")
    return TotalFit(problem, best, beams)


def _spectrum(prepared: Prepared, fwhm_px: float) -> tuple[np.ndarray, float]:
    return periodogram(np.where(prepared.inner(prepared.valid), prepared.inner(prepared.peeled), np.nan), fwhm_px)


def _with_clustering(problem: PofD, setup: Setup, pixels: Pixels, twin: Twin) -> PofD:
    survey, preparer = setup.preparer.survey, setup.preparer
    problem = replace(problem, max_clustering=clustering_in_beam(survey, setup.nuisances.clustering))
    if not pixels.n_spectrum_pixels:
        return problem
    points, mixed = (
        _spectrum(preparer.simulated(images.restored, images.residual, 1.0), survey.fwhm_px)[0]
        for images in (twin.points, twin.with_extended(_TRIED_EXTENDED, setup.bins.s_hi_ujy))
    )
    extended = (mixed - points) / _TRIED_EXTENDED
    measured = clustered_power(
        pixels.spectrum, pixels.n_spectrum_pixels, points, extended, twin.survey, setup.nuisances
    )
    fine = pixels.fine
    gain = math.sqrt(np.average(fine.levels[pixels.zones] ** -2, weights=fine.counts[pixels.zones].sum(axis=1)))
    beam_deg2 = gain * survey.beam.area_arcsec2 / 3600**2  # the spectrum is of the map over its noise level
    return replace(problem, clustered_power=ClusteredPower(*measured, beam_deg2, LEFT_BY_CLEAN * preparer.peel_ujy))


def _zone(setup: Setup, pixels: Pixels, beams: Beams, i: int) -> Zone:
    survey, nuisances, fine = setup.preparer.survey, setup.nuisances, pixels.fine
    counts, level = fine.counts[i], fine.levels[i]
    median, width = centre_and_width(fine.edges_ujy, counts)
    beam_px = survey.beam.area_arcsec2 / survey.pixel_arcsec**2
    fewest = max(_FEWEST_BEAMS * beam_px, _SMALLEST_FRACTION * counts.sum())
    top_ujy = median + max(3 * setup.bins.s_hi_ujy / level, 5 * width)
    histogram = coarse_histogram(fine.edges_ujy, counts, top_ujy, fewest, median - 7 * width)
    rough = multinomial_covariance(histogram.fractions, histogram.total / beam_px) + np.diag(
        (0.003 * histogram.fractions) ** 2
    )

    # Whatever else is Gaussian cannot be told from noise, so its uncertainty widens the noise's prior.
    confusion = max((setup.match.rms_ujy / survey.noise_ujy) ** 2 - 1, 0)
    shared_sd = math.hypot(
        nuisances.noise,
        nuisances.noise_shape * (0.25 + 0.1 * confusion),
        0.4 * nuisances.far_sidelobes * far_fraction(survey, nuisances) * confusion,
        0.08 * nuisances.broad_noise,
        0.25 * nuisances.ripples**2,
        1e-3,
    )
    noise_sd = math.hypot(shared_sd * pixels.sharing, _ZONE_NOISE_SD * (len(pixels.zones) > 1))
    response = beams.response(typical_values(nuisances)).scaled(1 / level)
    zone = Zone(
        replace(histogram, covariance=rough),
        response,
        survey.noise_ujy * math.sqrt(1 + nuisances.ripples**2 / 3),
        min(noise_sd, _MAX_NOISE_SD),
        median + 0.15 * width,
        0.4 * width,
        width,
    )
    if np.ptp(histogram.edges_ujy) > MAX_FREQUENCIES / 2 * zone.lowest_noise_ujy:
        raise Refusal(f"{setup.field.name} has too little noise for this flux range; lower the top of --flux-range.")
    return zone


def _systematic_errors(problem: PofD, z: np.ndarray, i: int, beams: Beams, level: float) -> np.ndarray:
    """How zone ``i``'s probabilities move under one sigma of each nuisance that the sampler does not carry.

    Adding their outer products to the covariance marginalises them to first order.
    """
    moved = [_moved(problem, z, i, beams.response(v).scaled(1 / level)) for v in one_sigma_values(beams.nuisances)]
    return np.vstack([*moved, _uneven(problem, z, i, 0.0, 0.75 * beams.nuisances.noise_variation)])


def _per_extended(problem: PofD, z: np.ndarray, i: int) -> np.ndarray | float:
    response = problem.zones[i].response
    if response.extended is None:
        return 0.0
    return _moved(problem, z, i, replace(response, extended=None)) / -response.extended.fraction


def _uneven(problem: PofD, z: np.ndarray, i: int, sources: float, noise: float) -> np.ndarray:
    """What zone ``i``'s probabilities gain where the sources' scale or the noise varies by these fractions."""
    response = problem.zones[i].response
    ends = [
        _moved(problem, z, i, response.scaled(1 + sign * sources) if sources else None, 1 + sign * noise)
        for sign in (-1, 1)
    ]
    return np.mean(ends, axis=0)


def _moved(problem: PofD, z: np.ndarray, i: int, response: Response | None, noise_factor: float = 1.0) -> np.ndarray:
    """The change in zone ``i``'s probabilities under another response or noise."""
    moments, (noise, zero, clustering) = problem.grid.moments(problem.curves(z)), problem.nuisances(z, i)
    nominal = problem.deflections[i]
    other = replace(nominal, response=response) if response else nominal
    moved = other.probabilities(moments, noise * noise_factor, zero, clustering)
    return (moved - nominal.probabilities(moments, noise, zero, clustering))[0]
