"""The share of a source's flux that the imaging keeps, from the measured fluxes of a control's sources."""

import numpy as np

from radiocnn.simulation.survey import FluxGain

_FAINTEST, _BRIGHTEST, _SLICE = 0.15, 100.0, 0.03  # in rms, and in ln S
_LEVEL_SD, _WANDER_SD, _WANDER_LENGTH = 0.3, 0.06, 1.5  # priors: of one factor, and of a smooth one over ln S
_STEP_SD, _STEP_WIDTHS = 0.1, (0.005, 0.06, 0.2)  # in ln S
_STEP_MISFIT = 16.0  # what a step must take from chi-squared; some twenty places are tried, so chance does that in 0.1%
_MOST_STEPS = 6
_OWN_SCATTER = 0.01  # of a bright source's measured flux, by how CLEAN's components happen to lie


def fitted_gain(flux_ujy: np.ndarray, measured_ujy: np.ndarray, error_ujy: float, rms_ujy: float) -> FluxGain:
    """A smooth function of flux, plus any steps that the sources show.

    An imager treats a source by which side of a threshold it lies on. A smooth curve would spread that step over the
    fluxes below it, and so bend the counts.
    """
    ln_s = np.arange(np.log(_FAINTEST * rms_ujy), np.log(_BRIGHTEST * rms_ujy), _SLICE)
    slices = np.rint((np.log(flux_ujy) - ln_s[0]) / _SLICE).astype(int).clip(0, len(ln_s) - 1)
    weights = flux_ujy / (error_ujy**2 + (_OWN_SCATTER * flux_ujy.astype(float)) ** 2)
    precision, excess = (np.bincount(slices, weights * one, len(ln_s)) for one in (flux_ujy, measured_ujy - flux_ujy))

    lags = ln_s[:, None] - ln_s
    prior = _LEVEL_SD**2 + _WANDER_SD**2 * np.exp(-0.5 * (lags / _WANDER_LENGTH) ** 2)
    steps = _STEP_SD * np.hstack([np.tanh((lags + _SLICE / 2) / width) / 2 for width in _STEP_WIDTHS])
    for _ in range(1 + _MOST_STEPS):
        inverse = np.linalg.inv(precision[:, None] * prior + np.eye(len(ln_s)))
        pulls, gains = inverse @ excess, 1 + prior @ inverse @ excess
        taken = (pulls @ steps) ** 2 / (1 + (steps * (inverse * precision @ steps)).sum(axis=0))
        if taken.max() < _STEP_MISFIT:
            break
        prior = prior + np.outer(*[steps[:, taken.argmax()]] * 2)
    return FluxGain(np.exp(ln_s), gains)
