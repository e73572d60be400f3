"""Refusals of maps whose pixels the pooled network's simulations cannot explain."""

import math

import numpy as np

from radiocnn.data.tiles import TILE, TileSums
from radiocnn.emulation.clouds import CLOUD_BEAMS, cloud_slopes
from radiocnn.emulation.posterior import Fit
from radiocnn.preparation.confusion import expected_power
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.spectra import variance
from radiocnn.simulation.survey import Survey

_MORE_FILES = "give radiocnn measure this map, with its --psf and --noise-map if there are any"
_MASK = "radiocnn inspect MAP --out DIR shows artefacts and diffuse emission, which --mask leaves out"
_WIDEN = "give radiocnn measure --widen or --prior-table"
_NUISANCE_SIGMA = 4.0
_CLOUD_SIGMA = 3.3
_CLOUD_OVER_NOISE = 0.25  # in rms; fainter clouds are let through
_CLOUD_OVER_SOURCES, _CLOUD_OVER_SOURCES_UNKNOWN_PSF = 0.1, 0.3  # errors of the PSF's short spacings look the same


def require_explained(fit: Fit, largest_misfit: float, name: str, model_label: str) -> None:
    if fit.misfit <= largest_misfit and np.abs(fit.best_nuisance_z).max(initial=0) < _NUISANCE_SIGMA:
        return
    network = fit.likelihood.network
    suspects = [
        (abs(z), f"its {nuisance.replace('_', ' ')}, which is too {'high' if z > 0 else 'low'}", _MORE_FILES)
        for z, nuisance in zip(fit.best_nuisance_z, network.inputs.nuisances.names, strict=True)
    ]
    suspects += [
        (abs(pull), f"its {'excess' if pull > 0 else 'lack'} of spread in {feature}", _MASK)
        for pull, feature in zip(fit.pulls, network.summaries.names, strict=True)
    ]
    suspects.append((float(np.abs(fit.best_count_z).max()), "its counts", _WIDEN))
    sigma, what, mend = max(suspects)
    raise Refusal(
        f"{name} is unlike the simulations of the model {model_label} (misfit {fit.misfit:.0f} for "
        f"{fit.n_features} features), most of all in {what} ({sigma:.0f} sigma); {mend}."
    )


def require_no_clouds(fit: Fit, tiles: TileSums, survey: Survey, peel_ujy: float, name: str) -> None:
    """Clustering may add more power than clouds do, and so hide them from the misfit, but not with their spectrum."""
    confusion_ujy = math.sqrt(variance(expected_power(survey, (TILE, TILE), peel_ujy)[1], (TILE, TILE)))
    of_sources = _CLOUD_OVER_SOURCES if survey.knows_psf else _CLOUD_OVER_SOURCES_UNKNOWN_PSF
    least_ujy2 = max(_CLOUD_OVER_NOISE * survey.noise_ujy, of_sources * confusion_ujy) ** 2
    slopes = cloud_slopes(fit.likelihood.network.summaries, tiles.means, survey.fwhm_px, least_ujy2)
    found_ujy2, error_ujy2 = fit.unexplained(slopes)
    sigma = np.where(found_ujy2 > least_ujy2, found_ujy2 / error_ujy2, 0)
    if sigma[best := int(sigma.argmax())] > _CLOUD_SIGMA:
        raise Refusal(
            f"{name} has diffuse emission about {CLOUD_BEAMS[best]:.0f} beams across, with "
            f"{math.sqrt(found_ujy2[best]) / survey.noise_ujy:.2g} times the rms of its noise "
            f"({sigma[best]:.0f} sigma), "
            "which point sources cannot explain; leave those parts out with --mask."
        )
