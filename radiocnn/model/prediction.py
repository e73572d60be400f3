"""A model on a real map."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from radiocnn.calibration.stripes import stripe_excess
from radiocnn.calibration.widening import Widening
from radiocnn.data.tiles import TILE, TileSums
from radiocnn.model.model import Model
from radiocnn.network.paper import PaperNetwork
from radiocnn.network.pooled import PooledNetwork
from radiocnn.network.posterior import Fit, Zone
from radiocnn.preparation.confusion import expected_power
from radiocnn.preparation.field import Field
from radiocnn.preparation.levels import Levels, measure_levels
from radiocnn.preparation.overview import Overview
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.spectra import wave_vectors
from radiocnn.sky.counts import Counts

N_DRAWS = 2000
_OWN_MODEL = "train a model for it with radiocnn measure"
_PIXEL_TOLERANCE, _BEAM_TOLERANCE, _FREQUENCY_TOLERANCE = 0.03, 0.02, 0.15
_LEVEL_SLACK, _NOISE_TOLERANCE = 1.15, 1.5
_MIN_TILES = 0.2
_STRIPE_MARGIN, _STRIPE_MARGIN_UNKNOWN_PSF = 1.25, 2.5


@dataclass(frozen=True, eq=False)
class Observed:
    """What a model keeps of a map. ``pixel_ratio`` is the area of its pixels over that of the model's."""

    name: str
    tiles: TileSums
    own_clean: bool
    pixel_ratio: float
    meta: dict[str, Any]
    diagnostics: dict[str, dict[str, Any]]


def observe(model: Model, field: Field) -> Observed:
    """Read a map through the network, or refuse it if its header or its noise is not the model's."""
    if model.calibration is None:
        raise Refusal(f"The model {model.label} has no error bars yet; run radiocnn calibrate on it.")
    if field.image.frequency_hz is None:
        field = replace(field, image=replace(field.image, frequency_hz=model.survey.frequency_hz))
    step = _matching_step(model, field)
    levels = _matching_levels(model, field, step)
    preparer, overview, parts = model.preparer, Overview(field.image, step), []
    for window, prepared in preparer.windows(field, levels, step, TILE):
        parts.append(model.network.summarise(prepared))
        overview.add(window, prepared)
    if not parts or (tiles := TileSums.joined(parts)).n_tiles < _MIN_TILES:
        need = "one whole tile of 128 x 128 pixels" if isinstance(model.network, PaperNetwork) else "a fifth of a tile"
        raise Refusal(f"{field.name} has too little usable area, and the model needs {need}; give a larger map.")
    pixel_ratio = (field.image.pixel_arcsec * step / model.survey.pixel_arcsec) ** 2
    meta = {
        "inputs": field.inputs,
        "frequency_hz": field.frequency_hz,
        "area_deg2": tiles.n_tiles * model.tile_deg2 * pixel_ratio,
        "noise_ujy": levels.scale * model.survey.noise_ujy,
    }
    return Observed(
        field.name, tiles, preparer.redoes_clean(field), pixel_ratio, meta, overview.diagnostics(preparer.bright_ujy)
    )


def combine(fields: list[Observed]) -> Observed:
    """Several maps as one. They share their nuisances, so systematic errors do not average away."""
    areas = [field.meta["area_deg2"] for field in fields]
    meta = {
        "inputs": {"image": [field.name for field in fields]},
        "frequency_hz": float(np.average([field.meta["frequency_hz"] for field in fields], weights=areas)),
        "area_deg2": sum(areas),
    }
    pixel_ratio = float(np.average([field.pixel_ratio for field in fields], weights=areas))
    tiles = TileSums.joined([field.tiles for field in fields])
    return Observed(f"The union of {len(fields)} maps", tiles, all(f.own_clean for f in fields), pixel_ratio, meta, {})


def predict(model: Model, observed: Observed, rng: np.random.Generator, n_draws: int = N_DRAWS) -> Counts:
    """The counts, or a refusal if the simulations cannot explain the map's pooled features."""
    if isinstance(model.network, PooledNetwork):
        _require_no_stripes(model, observed)
    estimate = model.estimate(observed.tiles, observed.own_clean, n_draws, rng)
    meta = {
        "method": f"network ({model.network.name})",
        "model": model.label,
        "survey": str(model.survey),
    } | observed.meta
    parameters = {}
    if estimate.fit is not None:
        _require_explained(model, observed, estimate.fit)
        meta |= {"misfit": estimate.fit.misfit, "misfit_bins": estimate.fit.n_features}
        nuisances = model.recipe.simulator.nuisances
        values = [nuisances.values(z) for z in estimate.fit.nuisance_z]
        lone = [name for name in nuisances.names if nuisances.names.count(name) == 1]
        parameters = {name: np.array([value[name][0] for value in values]) for name in lone}
    counts = Counts.from_draws(estimate.draws / observed.pixel_ratio, model.prior_draws, model.bins, meta, parameters)
    return counts.showing(**observed.diagnostics)


def expected_counts(model: Model, area_deg2: float, rng: np.random.Generator) -> Counts:
    """The posterior for a map of the prior's central sky whose features came out exactly at their mean."""
    if not isinstance(model.network, PooledNetwork):
        raise Refusal(f"The model {model.label} is a paper network, and a forecast needs a pooled one.")
    zone = Zone(model.network.mean_features(model.prior.centre), area_deg2 / model.tile_deg2, np.ones(1))
    meta = {"method": "forecast", "model": model.label, "survey": str(model.survey), "inputs": {}}
    meta |= {"frequency_hz": model.survey.frequency_hz, "area_deg2": area_deg2}  # type: ignore[dict-item]
    return Counts.from_draws(model.posterior([zone], False, N_DRAWS, rng).draws, model.prior_draws, model.bins, meta)


def _matching_step(model: Model, field: Field) -> int:
    survey, image = model.survey, field.image
    step = max(1, round(survey.pixel_arcsec / image.pixel_arcsec))
    scale = survey.pixel_arcsec / (image.pixel_arcsec * step)
    if abs(scale - 1) > _PIXEL_TOLERANCE:
        raise Refusal(
            f"{field.name} has {image.pixel_arcsec:.3g} arcsec pixels and the model {model.label} needs "
            f"{survey.pixel_arcsec:.3g} or a whole fraction of that; {_OWN_MODEL}."
        )
    beam = image.pixel_beam
    if (
        replace(beam, bmaj_arcsec=beam.bmaj_arcsec * scale, bmin_arcsec=beam.bmin_arcsec * scale).difference(
            survey.beam
        )
        > _BEAM_TOLERANCE
    ):
        raise Refusal(
            f"{field.name} has a beam of {beam} and the model {model.label} one of {survey.beam}; {_OWN_MODEL}."
        )
    if abs(field.frequency_hz / survey.frequency_hz - 1) > _FREQUENCY_TOLERANCE:
        raise Refusal(
            f"{field.name} is at {field.frequency_hz / 1e6:.5g} MHz and the model {model.label} at "
            f"{survey.frequency_hz / 1e6:.5g} MHz; {_OWN_MODEL}."
        )
    return step


def _matching_levels(model: Model, field: Field, step: int) -> Levels:
    levels = measure_levels(field, step)
    lo, hi = model.recipe.simulator.levels
    typical = levels.against(model.survey)
    if not lo / _NOISE_TOLERANCE < typical < hi * _NOISE_TOLERANCE:
        noise = model.survey.noise_ujy
        span = f"{lo * noise:.3g}" + (f" to {hi * noise:.3g}" if hi > lo else "")
        raise Refusal(
            f"{field.name} has about {typical * noise:.3g} uJy/beam of noise and the model {model.label} "
            f"{span}; {_OWN_MODEL}."
        )
    levels = levels.within(lo / _LEVEL_SLACK, hi * _LEVEL_SLACK, float(np.clip(typical, lo, hi)))
    if isinstance(
        model.network, PaperNetwork
    ):  # it cannot rescale fluxes, so it takes only the parts with its own noise
        fits = np.abs(np.log(levels.relative)) < math.log(_LEVEL_SLACK)
        return replace(levels, relative=np.where(fits, 1.0, 2.0), scale=1.0, usable=(0.5, 1.001))
    return levels


def _require_no_stripes(model: Model, observed: Observed) -> None:
    survey, shape = model.survey, (TILE, TILE)
    expected = sum(expected_power(survey, shape, model.preparer.peel_ujy))
    band = survey.beam.frequency_squared(*wave_vectors(shape), survey.pixel_arcsec) < 1.1**2
    excess, period_px = stripe_excess(observed.tiles.spectrum, np.asarray(expected), band, observed.tiles.n_tiles)
    if excess > (_STRIPE_MARGIN if survey.psf else _STRIPE_MARGIN_UNKNOWN_PSF):
        raise Refusal(
            f"{observed.name} has stripes about {period_px * survey.pixel_arcsec:.3g} arcsec apart that the model "
            f"{model.label} cannot explain; mask them with --mask, or {_OWN_MODEL}."
        )


def _require_explained(model: Model, observed: Observed, fit: Fit) -> None:
    assert isinstance(model.calibration, Widening) and isinstance(model.network, PooledNetwork)
    if fit.misfit <= model.calibration.largest_misfit(observed.tiles.n_tiles, fit.n_features):
        return
    names = model.recipe.simulator.nuisances.names
    suspects = [(abs(z), f"its {name.replace('_', ' ')}") for z, name in zip(fit.best_nuisance_z, names, strict=True)]
    suspects += [
        (abs(pull), f"what it shows in {name}")
        for pull, name in zip(fit.pulls, model.network.feature_names, strict=True)
    ]
    suspects.append((float(np.abs(fit.best_count_z).max()), "its counts, for which --widen would loosen the prior"))
    sigma, what = max(suspects)
    raise Refusal(
        f"{observed.name} is unlike the simulations of the model {model.label} (misfit {fit.misfit:.0f} for "
        f"{fit.n_features} features), most of all in {what} ({sigma:.0f} sigma); mask artefacts and diffuse emission "
        "with --mask, or give radiocnn measure the map's --psf and --noise-map."
    )
