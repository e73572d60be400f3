"""A map made ready for P(D) or stacking: its survey, and one pass over its pixels."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes.curve import CountCurve
from radiocnn.histogram.binning import FineHistograms
from radiocnn.histogram.settings import FitSettings
from radiocnn.preparation.field import MIN_BEAMS, Field
from radiocnn.preparation.masks import PEEL_SIGMA, Thresholds
from radiocnn.preparation.matching import Match, match_survey
from radiocnn.preparation.overview import Overview
from radiocnn.preparation.prepare import Prepared, Preparer
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.spectra import CELLS, periodogram
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.radiomap import Window
from radiocnn.sky.units import value_in

_PIXELS_PER_BEAM = 5.0
_MAX_ZONES = 3
_SPECTRUM_PIXELS = 2e6


@dataclass(frozen=True, eq=False)
class Setup:
    """A map, the survey that matches it, and how it is prepared."""

    field: Field
    match: Match
    nuisances: Nuisances
    preparer: Preparer
    bins: FluxBins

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
        bins = bins or FluxBins.for_noise(survey.noise_ujy)
        # The histogram is of the restored map. The peeled one gives spectra and stacked images, whatever the bins.
        thresholds = replace(Thresholds.of(survey, bins), peel_ujy=PEEL_SIGMA * survey.noise_ujy)
        preparer = Preparer(survey, thresholds, margin)
        return cls(
            field,
            match,
            nuisances.without("clean_depth") if preparer.redoes_clean(field) else nuisances,
            preparer,
            bins,
        )

    def centre(self, settings: FitSettings) -> CountCurve:
        return settings.centre(self.field.frequency_hz, self.bins, self.preparer.thresholds.bright_ujy)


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
                part, n_part = peeled_spectrum(prepared, survey.fwhm_px)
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


def peeled_spectrum(prepared: Prepared, fwhm_px: float) -> tuple[np.ndarray, float]:
    return periodogram(np.where(prepared.inner(prepared.valid), prepared.inner(prepared.peeled), np.nan), fwhm_px)
