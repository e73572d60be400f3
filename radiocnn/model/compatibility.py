"""Is a map of a model's survey? Its header gives the step at which it is read, and its pixels the noise level."""

import math
from dataclasses import replace

import numpy as np

from radiocnn.data.tiles import TILE
from radiocnn.emulation.posterior import Fit
from radiocnn.model.model import LEVEL_SLACK, Model
from radiocnn.preparation.field import Field, require_undistorted
from radiocnn.preparation.levels import Levels
from radiocnn.preparation.matching import FREQUENCY_TOLERANCE
from radiocnn.runtime.refusal import Refusal

OWN_MODEL = "train a model for it with radiocnn measure"
_PIXEL_TOLERANCE, _BEAM_TOLERANCE = 0.03, 0.02
_NOISE_TOLERANCE = 1.5
_CLEARLY_WORSE = 16.0  # in chi-squared: four sigma
_SAMPLE_SIDE, _VERDICT_SIDE = 6 * TILE, 12 * TILE
_MOST_REFITS, _NEAR_ENOUGH = 3, 0.7  # the latter in standard deviations of the prior on the noise


def matching_step(model: Model, field: Field) -> int:
    survey, image = model.survey, field.image
    step = max(1, round(survey.pixel_arcsec / image.pixel_arcsec))
    scale = survey.pixel_arcsec / (image.pixel_arcsec * step)
    if abs(scale - 1) > _PIXEL_TOLERANCE + survey.spread:
        raise Refusal(
            f"{field.name} has {image.pixel_arcsec:.3g} arcsec pixels and the model {model.label} needs "
            f"{survey.pixel_arcsec:.3g} or a whole fraction of that; {OWN_MODEL}."
        )
    beam = image.pixel_beam
    if (
        replace(beam, bmaj_arcsec=beam.bmaj_arcsec * scale, bmin_arcsec=beam.bmin_arcsec * scale).difference(
            survey.beam
        )
        > _BEAM_TOLERANCE + survey.spread
    ):
        raise Refusal(
            f"{field.name} has a beam of {beam} and the model {model.label} one of {survey.beam}; {OWN_MODEL}."
        )
    if abs(field.frequency_hz / survey.frequency_hz - 1) > FREQUENCY_TOLERANCE:
        raise Refusal(
            f"{field.name} is at {field.frequency_hz / 1e6:.5g} MHz and the model {model.label} at "
            f"{survey.frequency_hz / 1e6:.5g} MHz; {OWN_MODEL}."
        )
    require_undistorted(field)
    return step


def matching_levels(model: Model, field: Field, levels: Levels, step: int, small: bool) -> Levels:
    """``levels`` over the model's noise, or a refusal. A ``small`` field is too small for the network to fit that."""
    lo, hi = model.recipe.simulator.levels
    typical, doubt = (levels.over(model.survey), 1.0) if small else levels.against(model.survey)
    tolerance = LEVEL_SLACK**2 if small else _NOISE_TOLERANCE
    if lo / tolerance < typical < hi * tolerance * doubt:
        fitted = model.usable_levels(levels, typical) if small else fitted_levels(model, field, levels, step)
        nuisances = model.recipe.simulator.nuisances
        simulated = math.exp(2.5 * math.hypot(nuisances.noise, nuisances.noise_shape / 2))  # in the finest detail
        suspect = not small and typical > hi * max(LEVEL_SLACK, simulated) * doubt
        if not (suspect and _fits_as_well(model, field, step, fitted, typical / math.sqrt(doubt))):
            return fitted
    noise = model.survey.noise_ujy
    span = f"{lo * noise:.3g}" + (f" to {hi * noise:.3g}" if hi > lo else "")
    raise Refusal(
        f"{field.name} has about {typical / math.sqrt(doubt) * noise:.3g} uJy/beam of noise and the model "
        f"{model.label} {span}; {OWN_MODEL}."
    )


def fitted_levels(model: Model, field: Field, levels: Levels, step: int) -> Levels:
    """Sources and their sidelobes inflate the finest detail. The network tells them from noise, on part of the map."""
    simulator = model.recipe.simulator
    lo, hi = simulator.levels
    typical, doubt = levels.against(model.survey)
    levels = model.usable_levels(levels, typical / math.sqrt(doubt))
    for _ in range(_MOST_REFITS if hi > lo and simulator.nuisances.noise else 0):
        if (fit := _sample_fit(model, field, step, levels)) is None:
            break
        excess, before = float(simulator.nuisances.values(fit.best_nuisance_z)["noise"][0]), levels.scale
        levels = replace(levels, scale=float(np.clip(before * math.exp(excess), lo, hi)))
        if abs(math.log(levels.scale / before)) < _NEAR_ENOUGH * simulator.nuisances.noise:
            break
    return levels


def _fits_as_well(model: Model, field: Field, step: int, fitted: Levels, scale: float) -> bool:
    """Whether a map with too much fine detail is as well explained by a noise level past the model's range.

    The model itself would take that noise for sidelobes and faint sources.
    """
    lo, hi = (limit * scale / fitted.scale for limit in fitted.usable)
    own, other = (
        _sample_fit(model, field, step, levels, _VERDICT_SIDE) for levels in (fitted, fitted.within(lo, hi, scale))
    )
    return own is None or other is None or other.misfit < own.misfit + _CLEARLY_WORSE


def _sample_fit(model: Model, field: Field, step: int, levels: Levels, side: int = _SAMPLE_SIDE) -> Fit | None:
    prepared = model.preparer.window(field, levels, field.samples(step, 1, side)[0].filling(TILE))
    return model.best_fit(prepared) if prepared else None
