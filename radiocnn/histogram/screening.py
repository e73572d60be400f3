"""A quick test of a survey, before anything is trained for it."""

from dataclasses import replace

from bayes.total import MOST_STEADY
from radiocnn.histogram.settings import FitSettings
from radiocnn.histogram.setup import Pixels, Setup
from radiocnn.histogram.total import MAX_TAILS, fit_total
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.survey import Survey
from radiocnn.sky.bins import FluxBins

_FINE_TAILS = 0.45


def screened(setup: Setup, settings: FitSettings) -> tuple[Survey, FluxBins, Nuisances]:
    """What to simulate, from a P(D) fit of a sample of the pixels. Those that no sky explains are refused.

    Where the noise has heavy tails, their prior is centred on the fit's value. Their cause, like a change of field,
    may well act more on some scales than on others.
    """
    fit = fit_total(setup, Pixels.gather(setup, sample=True), settings)
    found = dict(zip(fit.problem.names, fit.problem.parameters(fit.best.z[None])[0].tolist(), strict=True))
    tails = min(2 * found["noise_tails"], MAX_TAILS)
    uneven = tails > 0 or len(setup.match.parts) > 1
    nuisances = replace(
        setup.match.nuisances,
        noise_tails=round(tails, 3),
        steady_noise=MOST_STEADY * (tails > 0),
        fine_tails=_FINE_TAILS * uneven,
    )
    return setup.match.survey, setup.bins, nuisances
