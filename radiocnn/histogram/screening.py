"""A quick test of a survey, before anything is trained for it."""

from dataclasses import replace

import numpy as np

from bayes.total import MOST_STEADY
from radiocnn.calibration.stripes import require_no_stripes
from radiocnn.data.power import tile_spectra
from radiocnn.data.tiles import TILE, cut
from radiocnn.histogram.fitting import fit_best
from radiocnn.histogram.settings import FitSettings
from radiocnn.histogram.setup import Pixels, Setup
from radiocnn.histogram.total import MAX_TAILS, TotalFit, fit_total
from radiocnn.preparation.masks import Thresholds
from radiocnn.preparation.prepare import Prepared
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.survey import Survey
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.radiomap import Window

_FINE_TAILS = 0.45
_TAILS_MISFIT = 6.0  # what tails must take from chi-squared to make up for the narrow part of their prior that fits


def screened(setup: Setup, settings: FitSettings) -> tuple[Survey, FluxBins, Nuisances]:
    """What to simulate, from a P(D) fit of a sample of the pixels. Those that no sky explains are refused.

    Where the noise has heavy tails, their prior is centred on the fit's value. Their cause, like a change of field,
    may well act more on some scales than on others.
    """
    spectra, n_tiles = [], []

    def add_tiles(i: int, window: Window, prepared: Prepared) -> None:
        if min(window.ny, window.nx) >= TILE:
            tiles, valid = (cut(prepared.inner(array)) for array in (prepared.peeled, prepared.valid))
            spectra.append(tile_spectra(tiles, valid).sum(axis=0))
            n_tiles.append(valid.sum() / TILE**2)

    fit = fit_total(setup, Pixels.gather(setup, add_tiles, sample=True), settings)
    tails = min(2 * _needed_tails(fit), MAX_TAILS)
    uneven = tails > 0 or len(setup.match.parts) > 1
    nuisances = replace(
        setup.match.nuisances,
        noise_tails=round(tails, 3),
        steady_noise=MOST_STEADY * (tails > 0),
        fine_tails=_FINE_TAILS * uneven,
    )
    if sum(n_tiles) > 0:
        limits = Thresholds.of(setup.match.survey, setup.bins)
        require_no_stripes(
            np.sum(spectra, axis=0), sum(n_tiles), setup.match.survey, nuisances, limits, setup.fields.name
        )
    return setup.match.survey, setup.bins, nuisances


def _needed_tails(fit: TotalFit) -> float:
    """The best fit's ``noise_tails``, or zero if Gaussian noise is as likely. Chance alone often gives the fit some."""
    if not fit.noise_tails:
        return 0.0
    return fit.noise_tails * (fit_best(replace(fit.problem, max_tails=0.0)).misfit > fit.best.misfit + _TAILS_MISFIT)
