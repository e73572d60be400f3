"""``radiocnn measure``: the main job in one step."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from radiocnn.data.recipe import Recipe
from radiocnn.data.store import recipe_digest
from radiocnn.data.tiles import TILE
from radiocnn.preparation.field import Field, open_field
from radiocnn.preparation.matching import match_survey
from radiocnn.registry.runs import recording
from radiocnn.runtime.parallel import cluster
from radiocnn.runtime.work import work_folder
from radiocnn.simulation.priors import central_counts, count_prior
from radiocnn.simulation.simulator import Simulator
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.counts import Counts
from radiocnn.sky.counttable import read_count_table
from radiocnn.sky.mapfile import MapLike
from radiocnn.sky.units import Amount
from radiocnn.workflows.delivery import split_options
from radiocnn.workflows.keeping import load_model, register, require_names
from radiocnn.workflows.model_runs import FEWEST_MAPS, assess_and_register, log_data, name_from

if TYPE_CHECKING:
    from radiocnn.model.model import Model
    from radiocnn.network.training import History

_FILTER_MODEL = "emu-paper"
_MAPS_PER_TILE = 50  # training maps for each tile of the user's map, within the limits below
_TRAINING_MAPS, _QUICK_MAPS, _PAPER_MAPS = (2500, 8000), 1000, 500
_CALIBRATION_MAPS, _QUICK_CALIBRATION_MAPS = 100, 40
_LARGEST_TEST_SIDE, _QUICK_TEST_SIDE = 12, 8  # in tiles
_QUICK_MARGIN = 1.3  # a head from so few maps errs more on other imagers' maps than its calibration shows
_UNEVEN_NOISE = 0.08  # the error of a noise level that has to be estimated from the map


def measure(
    map: MapLike,
    *,
    out: str | Path | None = None,
    name: str | None = None,
    alias: str | None = None,
    network: str = "pooled",
    quick: bool = False,
    training_maps: int | None = None,
    flux_range: Sequence[Amount] | None = None,
    prior_table: str | Path | None = None,
    widen: float = 1.0,
    workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Counts:
    """Match a survey to the map, simulate it, train, calibrate, register the model as ``name``, infer and report.

    ``prior_table`` and ``widen`` centre and widen the prior. ``options`` are ``MapOptions`` and ``Delivery``.
    """
    map_options, delivery = split_options(out, options)
    bins = FluxBins.parse(flux_range) if flux_range is not None else None
    field = open_field(map, map_options)
    name = name or name_from(field.name, "-model")
    require_names(name, alias)
    recipe = matched_recipe(field, bins, prior_table, widen, delivery.seed, quick)
    if training_maps or network == "paper":
        recipe = recipe.resized(train=training_maps or _PAPER_MAPS // (4 if quick else 1))
    from radiocnn.model.evaluation import calibrated
    from radiocnn.model.prediction import observe, predict
    from radiocnn.model.training import settings_of
    from radiocnn.report.calibration_report import write_calibration_report
    from radiocnn.report.results import write_result

    settings_of(network, None)
    with (
        cluster(workers, scheduler, recipe.bytes_per_map),
        work_folder("measure", recipe_digest(recipe), network, quick) as work,
        recording(f"measure {name}", memo=work / "run") as run,
    ):
        log_data(run, recipe, network=network, quick=quick, seed=delivery.seed)
        model, history = train_head(recipe, network, quick, delivery.seed, work)
        run.log_curves(history)
        model = calibrated(replace(model, margin=_QUICK_MARGIN if quick else 1.0), recipe, work).named(name)
        observed = observe(model, replace(field, psf=None, noise_map=None))  # exactly as infer would read it
        counts = predict(model, observed, delivery.rng).noting(inputs=field.inputs)
        assessment = None if quick else assess_and_register(model, recipe, run, work, name, alias)
        model = assessment.model if assessment else register(model, run, name, alias)
        counts = delivery.deliver(
            counts.noting(model=model.label),
            (lambda folder: write_calibration_report(assessment, folder, "calibration.html")) if assessment else None,
        )
        with tempfile.TemporaryDirectory() as folder:
            write_result(counts, Path(folder))
            run.log_folder(Path(folder), "result")
    return counts


def matched_recipe(
    field: Field, bins: FluxBins | None, prior_table: str | Path | None, widen: float, seed: int, quick: bool
) -> Recipe:
    """Simulations of the map's own survey. Larger maps have smaller errors, so their models get more of them."""
    table = read_count_table(prior_table) if prior_table else None
    match = match_survey(field)
    bins = bins or FluxBins.for_noise(match.survey.noise_ujy)
    prior = count_prior(central_counts(field.frequency_hz, bins, table=table), bins, widen)
    lo, hi = match.level_range
    nuisances = (
        match.nuisances if lo == hi else replace(match.nuisances, noise=max(match.nuisances.noise, _UNEVEN_NOISE))
    )
    simulator = Simulator(match.survey, prior, bins, nuisances, 4 * TILE, seed, (lo, hi))
    n_tiles = match.levels.measured.sum() * (match.levels.block_px / match.step / TILE) ** 2
    n_train = _QUICK_MAPS if quick else int(np.clip(round(_MAPS_PER_TILE * n_tiles, -2), *_TRAINING_MAPS))
    side = int(np.clip(math.ceil(math.sqrt(n_tiles)), 2, _QUICK_TEST_SIDE if quick else _LARGEST_TEST_SIDE))
    n_maps = (n_train, FEWEST_MAPS, _QUICK_CALIBRATION_MAPS if quick else _CALIBRATION_MAPS, 2 * FEWEST_MAPS)
    return Recipe(Path(field.name).name, simulator, n_maps, test_pixels=side * TILE)


def train_head(recipe: Recipe, network: str, quick: bool, seed: int, work: Path) -> "tuple[Model, History]":
    """The pooled network's learned filters act on whitened maps, so the shipped model's serve any survey."""
    from radiocnn.model.training import settings_of, suited, train_model

    if network == "paper":
        return train_model(recipe, settings_of(network, {"epochs": 8} if quick else None), seed, work)
    parent = load_model(_FILTER_MODEL)
    return train_model(suited(recipe, network), settings_of(network, {"epochs": 0}, parent), seed, work, parent)
