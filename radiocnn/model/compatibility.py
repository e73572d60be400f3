"""Is a map of a model's survey? Its header gives the step at which it is read, and its pixels the noise level."""

import math
from dataclasses import replace

import numpy as np

from radiocnn.data.tiles import TILE
from radiocnn.model.model import Model
from radiocnn.network.paper import PaperNetwork
from radiocnn.network.pooled import PooledNetwork
from radiocnn.preparation.field import Field, require_undistorted
from radiocnn.preparation.levels import Levels
from radiocnn.preparation.matching import FREQUENCY_TOLERANCE
from radiocnn.runtime.refusal import Refusal

OWN_MODEL = "train a model for it with radiocnn measure"
_PIXEL_TOLERANCE, _BEAM_TOLERANCE = 0.03, 0.02
_LEVEL_SLACK, _NOISE_TOLERANCE = 1.15, 1.5
_SAMPLE_SIDE = 6 * TILE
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
    """``levels`` over the model's noise. A ``small`` field is too small for the network to fit that."""
    lo, hi = model.recipe.simulator.levels
    typical, doubt = (levels.over(model.survey), 1.0) if small else levels.against(model.survey)
    if not lo / _NOISE_TOLERANCE < typical < hi * _NOISE_TOLERANCE * doubt:
        noise = model.survey.noise_ujy
        span = f"{lo * noise:.3g}" + (f" to {hi * noise:.3g}" if hi > lo else "")
        raise Refusal(
            f"{field.name} has about {typical * noise:.3g} uJy/beam of noise and the model {model.label} "
            f"{span}; {OWN_MODEL}."
        )
    if isinstance(model.network, PaperNetwork):  # it cannot rescale fluxes, so it takes only parts with its own noise
        fits = np.abs(np.log(levels.relative)) < math.log(_LEVEL_SLACK)
        return replace(levels, relative=np.where(fits, 1.0, 2.0), usable=(0.5, 1.001))
    levels = levels.within(lo / _LEVEL_SLACK, hi * _LEVEL_SLACK, float(np.clip(typical / math.sqrt(doubt), lo, hi)))
    fitted = hi > lo and model.recipe.simulator.nuisances.noise and not small
    return _refitted(model, field, step, levels) if fitted else levels


def _refitted(model: Model, field: Field, step: int, levels: Levels) -> Levels:
    """Sources and their sidelobes inflate the finest detail. The network tells them from noise, on part of the map."""
    assert isinstance(model.network, PooledNetwork)
    simulator = model.recipe.simulator
    lo, hi = simulator.levels
    window = field.samples(step, 1, _SAMPLE_SIDE)[0].filling(TILE)
    for _ in range(_MOST_REFITS):
        prepared = model.preparer.window(field, levels, window)
        if prepared is None or (tiles := model.network.summarise(prepared)).n_tiles < 1:
            break
        fit = model.network.fit(model.network.zones(tiles), model.prior, (), 0, np.random.default_rng(0))
        excess = float(simulator.nuisances.values(fit.best_nuisance_z)["noise"][0])
        before = levels.scale
        levels = replace(levels, scale=float(np.clip(before * math.exp(excess), lo, hi)))
        if abs(math.log(levels.scale / before)) < _NEAR_ENOUGH * simulator.nuisances.noise:
            break
    return levels
