"""What a map looks like to the counting methods. It is drawn for any map, above all for one that they refuse."""

import math
from dataclasses import dataclass, replace

import numpy as np

from radiocnn.preparation.blocks import Blocks
from radiocnn.preparation.field import Field
from radiocnn.preparation.levels import Levels
from radiocnn.preparation.masks import BRIGHT_PEELS, PEEL_SIGMA, Thresholds
from radiocnn.preparation.overview import Overview
from radiocnn.preparation.prepare import Preparer
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.spectra import CELLS, periodogram
from radiocnn.simulation.survey import MIN_PIXELS_PER_BEAM, Survey
from radiocnn.sky.beam import Beam
from radiocnn.sky.radiomap import RadioMap

HISTOGRAM_EDGES = np.linspace(-10, 10, 101)  # in rms
_GUESSED_BEAM_PX = 4
_SPECTRUM_PIXELS = 4e6


@dataclass(frozen=True, eq=False)
class Portrait:
    """``numbers`` is the histogram of the pixels that are used, and ``spectrum`` their coarse power spectrum.

    ``survey`` has the map's beam, or a guess at it if ``beam_known`` is false.
    """

    overview: Overview
    blocks: Blocks
    numbers: np.ndarray
    spectrum: np.ndarray
    survey: Survey
    beam_known: bool
    step_ujy: float

    @classmethod
    def of(cls, image: RadioMap) -> "Portrait":
        known = image.beam is not None and image.pixel_beam.bmin_arcsec >= MIN_PIXELS_PER_BEAM * image.pixel_arcsec
        beam = image.beam if known else Beam(*[_GUESSED_BEAM_PX * image.pixel_arcsec] * 2)
        field = Field(replace(image, beam=beam, dithered=True))
        step = field.step()
        blocks = Blocks.of(field.image, step)
        if not blocks.rms_ujy > 0:
            raise Refusal(f"{image.name} is blank or constant, so it has nothing to show.")
        survey = Survey.gaussian(math.nan, image.pixel_arcsec * step, field.image.pixel_beam, blocks.rms_ujy)
        peel_ujy = PEEL_SIGMA * blocks.rms_ujy
        preparer = Preparer(survey, Thresholds(peel_ujy, BRIGHT_PEELS * peel_ujy))
        overview, numbers = Overview(field.image, step), np.zeros(len(HISTOGRAM_EDGES) - 1)
        spectrum, n_pixels = np.zeros((CELLS, CELLS)), 0.0
        for window, prepared in preparer.windows(field, Levels.even(blocks), step):
            overview.add(window, prepared)
            numbers += np.histogram(prepared.restored[prepared.valid] / blocks.rms_ujy, HISTOGRAM_EDGES)[0]
            if n_pixels < _SPECTRUM_PIXELS:
                part, n_part = periodogram(np.where(prepared.valid, prepared.peeled, np.nan), survey.fwhm_px)
                spectrum, n_pixels = spectrum + part * n_part, n_pixels + n_part
        return cls(
            overview, blocks, numbers, spectrum / max(n_pixels, 1), survey, known, image.stored_step * image.scale
        )
