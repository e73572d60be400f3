"""A model on a real map."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes.likelihood import CurveLikelihood
from bayes.prior import draw_curves
from radiocnn.calibration.bright import with_bright
from radiocnn.data.tiles import TILE, TileSums
from radiocnn.emulation.diagnostics import fit_diagnostics
from radiocnn.model.compatibility import matching_levels, matching_step
from radiocnn.model.model import Estimate, Model
from radiocnn.preparation.field import Field
from radiocnn.preparation.levels import Levels, measure_levels
from radiocnn.preparation.overview import Overview, overview_diagnostics
from radiocnn.preparation.prepare import Prepared
from radiocnn.preparation.primary_beam import Fading, require_no_fading
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.counts import Counts

N_DRAWS = 1000
_MIN_TILES = 0.2
_SMALL_TILES = 4


@dataclass(frozen=True, eq=False)
class Observed:
    """What a model keeps of a map. ``pixel_ratio`` is the area of its pixels over that of the model's."""

    name: str
    tiles: TileSums
    own_clean: bool
    pixel_ratio: float
    meta: dict[str, Any]
    diagnostics: dict[str, dict[str, Any]]
    small: bool = False
    fading: Fading | None = None  # of a field that is to be pooled, and tested for it with the others


def reading_of(model: Model, field: Field, in_survey: bool) -> tuple[Field, Levels, int, bool]:
    """How a model reads a field: its noise levels, its step and whether it is small; or a refusal.

    A small field ``in_survey`` is to be pooled with others, so its tiles start where its usable pixels do.
    """
    if field.image.frequency_hz is None:
        field = replace(field, image=replace(field.image, frequency_hz=model.survey.frequency_hz))
    step = matching_step(model, field)
    levels = measure_levels(field, step)
    pooled = in_survey and levels.n_pixels / (step * TILE) ** 2 < _SMALL_TILES
    if not pooled:
        require_no_fading([levels.fading], field.name)
    return field, matching_levels(model, field, levels, step, pooled), step, pooled


def observe(model: Model, field: Field, in_survey: bool = False) -> Observed:
    """Read a map through the network, or refuse it if its header or its noise is not the model's."""
    if model.calibration is None:
        raise Refusal(f"The model {model.label} has no error bars yet; run radiocnn calibrate on it.")
    field, levels, step, pooled = reading_of(model, field, in_survey)
    preparer, overview, parts, example = model.preparer, Overview(field.image, step), [], {}
    most_valid = 0.0
    for window, prepared in preparer.windows(field, levels, step, TILE, inset=pooled):
        parts.append(model.network.summarise(prepared))
        if model.survey.sidelobe_share:
            parts[-1] = replace(parts[-1], residual_sums=preparer.residual_sums(field, levels, window, prepared))
        overview.add(window, prepared)
        if model.sees_sources and not in_survey and (n_valid := parts[-1].n_valid).max() > most_valid:
            most_valid, example = (
                n_valid.max(),
                {"sources": _example(model, prepared.tile(int(n_valid.argmax()), TILE))},
            )
    if not parts or (tiles := TileSums.joined(parts)).n_tiles < _MIN_TILES:
        raise Refusal(
            f"{field.name} has too little usable area, and the model needs {model.least_area}; give a larger map."
        )
    mean_pixel_deg2 = overview.area_deg2 / max(overview.n_pixels, 1)
    pixel_ratio = mean_pixel_deg2 / model.survey.pixel_deg2
    meta = {
        "inputs": field.inputs,
        "frequency_hz": field.frequency_hz,
        "area_deg2": tiles.n_tiles * model.tile_deg2 * pixel_ratio,
        "noise_ujy": levels.scale * model.survey.noise_ujy,
    }
    shown = overview_diagnostics([overview]) | example
    small = bool(pooled or np.count_nonzero(tiles.n_valid) == 1)
    return Observed(
        field.name,
        tiles,
        preparer.redoes_clean(field),
        pixel_ratio,
        meta,
        shown,
        small,
        levels.fading if pooled else None,
    )


def _example(model: Model, tile: Prepared) -> dict[str, Any]:
    image, density = (one * tile.inner(tile.level) for one in (tile.inner(tile.restored), model.source_density(tile)))
    return {"image": image, "density": density, "pixel_arcsec": model.survey.pixel_arcsec}


def predict(model: Model, observed: Observed, rng: np.random.Generator) -> Counts:
    estimate = checked_estimate(model, observed, rng, N_DRAWS)
    counts = counts_of(model, estimate, observed.pixel_ratio, observed.meta).showing(**observed.diagnostics)
    return with_detected(model, counts, rng)


def with_detected(model: Model, counts: Counts, rng: np.random.Generator) -> Counts:
    return with_bright(counts, model.survey, model.recipe.simulator.nuisances, model.thresholds.bright_ujy, rng)


def checked_estimate(model: Model, observed: Observed, rng: np.random.Generator, n_draws: int) -> Estimate:
    return model.checked_estimate(observed.name, observed.tiles, observed.own_clean, n_draws, rng, observed.small)


def counts_of(model: Model, estimate: Estimate, pixel_ratio: float, meta: dict[str, Any]) -> Counts:
    meta = {"method": f"network ({model.network.name})", "model": model.label, "survey": str(model.survey)} | meta
    parameters = {}
    if estimate.fit is not None:
        meta |= {"misfit": estimate.fit.misfit, "misfit_bins": estimate.fit.n_features}
        meta["learned_features"] = estimate.fit.used_learned
        nuisances = model.recipe.simulator.nuisances
        values = nuisances.values(estimate.fit.nuisance_z)
        lone = [name for name in nuisances.names if nuisances.names.count(name) == 1]
        parameters = {name: values[name][:, 0] for name in lone}
        if "noise_ujy" in meta:
            meta["noise_ujy"] *= float(np.exp(np.median(values["noise"])))
    response = estimate.fit.response(model.bins.edges_ujy) if estimate.fit else None
    counts = Counts.from_draws(estimate.draws / pixel_ratio, model.prior_draws, model.bins, meta, parameters, response)
    counts = counts.showing(**fit_diagnostics(estimate.fit, model.bins.edges_ujy)) if estimate.fit else counts
    return _with_curves(counts, model, estimate, pixel_ratio)


def _with_curves(counts: Counts, model: Model, estimate: Estimate, pixel_ratio: float = 1.0) -> Counts:
    if (fit := estimate.fit) is None:
        return counts
    noise_ujy = counts.meta.get("noise_ujy", model.survey.noise_ujy)
    likelihood = CurveLikelihood.linearised(
        lambda other: fit.likelihood.under(other).residuals, model.prior, fit.best_z, noise_ujy, fit.likelihood.shared
    ).centred(model.prior, fit.z)
    likelihood = replace(likelihood, about=likelihood.about.times(1 / pixel_ratio))
    prior = draw_curves(model.prior, N_DRAWS, np.random.default_rng(0))
    return counts.with_curves(fit.curves.times(1 / pixel_ratio), prior, likelihood)


def expected_counts(model: Model, area_deg2: float, rng: np.random.Generator) -> Counts:
    """The posterior for a map of the prior's central sky whose features came out exactly at their mean.

    Its ``fisher_ln_sigma`` is the Fisher forecast for those features, under the prior and before calibration.
    """
    estimate = model.forecast(area_deg2, N_DRAWS, rng)
    assert estimate.fit is not None
    meta = {
        "method": "forecast",
        "model": model.label,
        "survey": str(model.survey),
        "inputs": {},
        "frequency_hz": model.survey.frequency_hz,
        "area_deg2": area_deg2,
        "fisher_ln_sigma": estimate.fit.ln_sigma(model.bins.edges_ujy).tolist(),
    }
    response = estimate.fit.response(model.bins.edges_ujy)
    return _with_curves(
        Counts.from_draws(estimate.draws, model.prior_draws, model.bins, meta, None, response), model, estimate
    )
