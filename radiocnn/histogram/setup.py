"""Fields made ready for P(D) or stacking: their survey, and one pass over their pixels."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes.curve import CountCurve
from radiocnn.histogram.binning import FineHistograms
from radiocnn.histogram.settings import FitSettings
from radiocnn.preparation.field import MIN_BEAMS
from radiocnn.preparation.fields import Fields
from radiocnn.preparation.masks import PEEL_SIGMA, Thresholds
from radiocnn.preparation.matching import Match, match_survey, sample_windows
from radiocnn.preparation.overview import Overview, overview_diagnostics
from radiocnn.preparation.prepare import Prepared, Preparer
from radiocnn.runtime.progress import tracked
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.nuisances import TABLE, Nuisances
from radiocnn.simulation.spectra import CELLS, periodogram
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.radiomap import Window
from radiocnn.sky.units import value_in

_PIXELS_PER_BEAM = 5.0
_MAX_ZONES = 3
_SPECTRUM_PIXELS = 2e6


@dataclass(frozen=True, eq=False)
class Setup:
    """A user's fields, the survey that matches them, and how they are prepared."""

    fields: Fields
    match: Match
    nuisances: Nuisances
    preparer: Preparer
    bins: FluxBins

    @classmethod
    def of(cls, fields: Fields, bins: FluxBins | None, settings: FitSettings, match: Match | None = None) -> "Setup":
        match = match or match_survey(fields, _PIXELS_PER_BEAM)
        survey = replace(match.survey, true_zero_level=True)  # the fit finds the zero level, so the map keeps its own
        nuisances = match.informed(settings.nuisances or match.usual)
        if settings.noise is not None:
            survey = replace(survey, noise_ujy=value_in(settings.noise, "uJy", "--noise"))
            nuisances = replace(nuisances, noise=min(nuisances.noise, TABLE["noise"].usual[0]))  # but not its spectrum
        bins = bins or FluxBins.for_noise(survey.noise_ujy)
        # The histogram is of the restored map. The peeled one gives spectra and stacked images, whatever the bins.
        thresholds = replace(Thresholds.of(survey, bins), peel_ujy=PEEL_SIGMA * survey.noise_ujy)
        preparer = Preparer(survey, thresholds, math.ceil(3 * survey.beam.bmaj_arcsec / survey.pixel_arcsec))
        if all(preparer.redoes_clean(field) for field in fields.used.values()):
            nuisances = nuisances.without("clean_depth")
        return cls(fields, match, nuisances, preparer, bins)

    def centre(self, settings: FitSettings) -> CountCurve:
        return settings.centre(self.preparer.survey, self.bins, self.preparer.thresholds.bright_ujy)

    def windows(self, sample: bool = False) -> Iterator[tuple[int, Window, Prepared]]:
        """Each field's place in the list, and its prepared windows; or only a ``sample`` of all those."""
        parts = self.match.parts
        if sample:
            for i, window in sample_windows(parts):
                if prepared := self.preparer.window(parts[i].field, parts[i].levels, window):
                    yield i, window, prepared
            return
        for i in tracked(parts, "Reading fields", len(parts)) if len(parts) > 1 else parts:
            for window, prepared in self.preparer.windows(parts[i].field, parts[i].levels, parts[i].step):
                yield i, window, prepared


@dataclass(frozen=True, eq=False)
class Pixels:
    """One pass over the fields."""

    fine: FineHistograms
    overviews: dict[int, Overview]
    zones: np.ndarray  # those that hold enough pixels to fit
    spectrum: np.ndarray  # coarse, of the first few windows
    n_spectrum_pixels: float

    @classmethod
    def gather(
        cls, setup: Setup, also: Callable[[int, Window, Prepared], None] | None = None, sample: bool = False
    ) -> "Pixels":
        match, survey, fine = setup.match, setup.preparer.survey, None
        overviews = {i: Overview(part.field.image, part.step, len(match.parts)) for i, part in match.parts.items()}
        spectrum, n_pixels = np.zeros((CELLS, CELLS)), 0.0
        for i, window, prepared in setup.windows(sample):
            if fine is None:
                zero_ujy = float(np.median(prepared.restored[~prepared.blank][::5]))
                fine = FineHistograms(match.zone_edges(_MAX_ZONES), zero_ujy, match.rms_ujy)
            fine.add(prepared)
            if setup.nuisances.clustering and n_pixels < _SPECTRUM_PIXELS:
                part, n_part = peeled_spectrum(prepared, survey.fwhm_px)
                spectrum, n_pixels = spectrum + part * n_part, n_pixels + n_part
            overviews[i].add(window, prepared)
            if also:
                also(i, window, prepared)
        fewest = MIN_BEAMS / 2 * survey.beam_px
        if fine is None or fine.counts.sum(axis=1).max() < fewest:
            raise Refusal(f"{setup.fields.name} has too little area left once it is masked; give a larger map.")
        zones = np.flatnonzero(fine.counts.sum(axis=1) >= fewest)
        return cls(fine, overviews, zones, spectrum / max(n_pixels, 1), n_pixels)

    @property
    def area_deg2(self) -> float:
        return sum(overview.area_deg2 for overview in self.overviews.values())

    @property
    def sharing(self) -> float:
        """The zones are fitted as independent, so an error that they share is made this much larger in each."""
        return math.sqrt(len(self.zones))

    def meta(self, setup: Setup) -> dict[str, Any]:
        return setup.fields.meta | {
            "frequency_hz": setup.preparer.survey.frequency_hz,
            "area_deg2": self.area_deg2,
            "survey": str(setup.preparer.survey),
            "noise_zones": len(self.zones),
        }

    def diagnostics(self, setup: Setup, **columns: Mapping[int, Any]) -> dict[str, dict[str, Any]]:
        """The picture, the detected peaks, and the table of fields with any further ``columns``."""
        noise_ujy = setup.preparer.survey.noise_ujy
        rows = {
            i: {"area_deg2": self.overviews[i].area_deg2, "noise_ujy": part.levels.scale * noise_ujy}
            | {name: values[i] for name, values in columns.items()}
            for i, part in setup.match.parts.items()
        }
        shown = overview_diagnostics(list(self.overviews.values()))
        return shown | setup.fields.diagnostics(rows)


def peeled_spectrum(prepared: Prepared, fwhm_px: float) -> tuple[np.ndarray, float]:
    return periodogram(np.where(prepared.inner(prepared.valid), prepared.inner(prepared.peeled), np.nan), fwhm_px)
