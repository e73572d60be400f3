"""Refusals of maps whose pixels the pooled network's simulations cannot explain."""

import math

import numpy as np

from radiocnn.calibration.stripes import stripe_excess
from radiocnn.calibration.widening import Widening
from radiocnn.data.tiles import TILE, TileSums
from radiocnn.model.compatibility import OWN_MODEL
from radiocnn.model.model import Model
from radiocnn.network.diffuse import CLOUD_BEAMS, cloud_slopes
from radiocnn.network.pooled import PooledNetwork
from radiocnn.network.posterior import Fit
from radiocnn.preparation.confusion import expected_power
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.spectra import variance, wave_vectors

_STRIPE_MARGIN, _STRIPE_MARGIN_UNKNOWN_PSF = 1.4, 2.5
_NUISANCE_SIGMA = 4.0
_CLOUD_SIGMA = 3.3
_CLOUD_OVER_NOISE = 0.25  # in rms; fainter clouds are let through
_CLOUD_OVER_SOURCES, _CLOUD_OVER_SOURCES_UNKNOWN_PSF = 0.1, 0.3  # errors of the PSF's short spacings look the same


def require_no_stripes(model: Model, name: str, tiles: TileSums) -> None:
    survey, shape = model.survey, (TILE, TILE)
    expected = sum(expected_power(survey, shape, model.thresholds.peel_ujy))
    band = survey.beam.frequency_squared(*wave_vectors(shape), survey.pixel_arcsec) < 1.1**2
    excess, period_px = stripe_excess(tiles.spectrum, np.asarray(expected), band, tiles.n_tiles)
    if excess > (_STRIPE_MARGIN if survey.knows_psf else _STRIPE_MARGIN_UNKNOWN_PSF):
        raise Refusal(
            f"{name} has stripes about {period_px * survey.pixel_arcsec:.3g} arcsec apart that the model "
            f"{model.label} cannot explain; mask them with --mask, or {OWN_MODEL}."
        )


def require_explained(model: Model, name: str, n_tiles: float, fit: Fit) -> None:
    assert isinstance(model.calibration, Widening) and isinstance(model.network, PooledNetwork)
    largest = model.calibration.largest_misfit(n_tiles, fit.n_features)
    if fit.misfit <= largest and np.abs(fit.best_nuisance_z).max(initial=0) < _NUISANCE_SIGMA:
        return
    names = model.recipe.simulator.nuisances.names
    suspects = [
        (abs(z), f"its {nuisance.replace('_', ' ')}") for z, nuisance in zip(fit.best_nuisance_z, names, strict=True)
    ]
    suspects += [
        (abs(pull), f"what it shows in {feature}")
        for pull, feature in zip(fit.pulls, model.network.feature_names, strict=True)
    ]
    suspects.append((float(np.abs(fit.best_count_z).max()), "its counts, for which --widen would loosen the prior"))
    sigma, what = max(suspects)
    raise Refusal(
        f"{name} is unlike the simulations of the model {model.label} (misfit {fit.misfit:.0f} for "
        f"{fit.n_features} features), most of all in {what} ({sigma:.0f} sigma); mask artefacts and diffuse emission "
        "with --mask, or give radiocnn measure the map's --psf and --noise-map."
    )


def require_no_clouds(model: Model, name: str, tiles: TileSums, fit: Fit) -> None:
    """Clustering may add more power than clouds do, and so hide them from the misfit, but not with their spectrum."""
    assert isinstance(model.network, PooledNetwork)
    survey, shape = model.survey, (TILE, TILE)
    confusion_ujy = math.sqrt(variance(expected_power(survey, shape, model.thresholds.peel_ujy)[1], shape))
    of_sources = _CLOUD_OVER_SOURCES if survey.knows_psf else _CLOUD_OVER_SOURCES_UNKNOWN_PSF
    least_ujy2 = max(_CLOUD_OVER_NOISE * survey.noise_ujy, of_sources * confusion_ujy) ** 2
    backbone = model.network.backbone
    slopes = cloud_slopes(backbone.features, tiles.means, backbone.weights[0], survey.fwhm_px, least_ujy2)
    found_ujy2, error_ujy2 = fit.unexplained(slopes)
    sigma = np.where(found_ujy2 > least_ujy2, found_ujy2 / error_ujy2, 0)
    if sigma[best := int(sigma.argmax())] > _CLOUD_SIGMA:
        raise Refusal(
            f"{name} has diffuse emission about {CLOUD_BEAMS[best]:.0f} beams across, with "
            f"{math.sqrt(found_ujy2[best]) / survey.noise_ujy:.2g} times the rms of its noise "
            f"({sigma[best]:.0f} sigma), "
            "which point sources cannot explain; leave those parts out with --mask."
        )
