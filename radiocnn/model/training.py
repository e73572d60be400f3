"""Training a model of either network, and scoring it."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bayes.prior import CountPrior
from radiocnn.calibration.discrepancy import REAL_MAPS
from radiocnn.data.recipe import validate
from radiocnn.data.store import DataSet, MapSource
from radiocnn.data.tiles import TILE
from radiocnn.model.evaluation import run_trials
from radiocnn.model.model import Model
from radiocnn.network.paper import PaperNetwork, train_paper
from radiocnn.network.pooled import PooledNetwork, train_pooled
from radiocnn.network.settings import SETTINGS, PaperSettings, Settings
from radiocnn.network.training import History
from radiocnn.preparation.masks import Thresholds
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.work import digest
from radiocnn.simulation.priors import central_counts, count_prior

_FEWEST_SKIES = 150
_ARCHITECTURE = ("filters_1", "filters_2", "kernel_size", "learned_filters")


def settings_of(network: str, given: Mapping[str, Any] | None, parent: Model | None = None) -> Settings:
    """A parent fixes the architecture."""
    if network not in SETTINGS:
        raise Refusal(f"--network must be one of {', '.join(SETTINGS)}, not '{network}'.")
    if parent is not None and parent.network.name != network:
        raise Refusal(f"The model {parent.label} is a {parent.network.name} network; change --network or --from.")
    inherited = (
        {key: value for key, value in json.loads(parent.settings).items() if key in _ARCHITECTURE} if parent else {}
    )
    return validate(SETTINGS[network], {**(given or {}), **inherited}, f"the settings of {network}")


def suited(data: MapSource, network: str) -> MapSource:
    """``data``, or more maps of its recipe where it has too few skies for the pooled network.

    The head must tell some thirty inputs apart, so it needs hundreds of free-form skies, however small each map is.
    """
    recipe, simulator = data.recipe, data.recipe.simulator
    if network == "pooled" and (contrast := simulator.noise_contrast) > 1:
        # Each zone of a map is fitted at its own level, so the head is taught with even maps at all those levels.
        levels = simulator.levels[0] / math.sqrt(contrast), simulator.levels[-1] * math.sqrt(contrast)
        return suited(replace(recipe, simulator=replace(simulator, levels=levels, noise_contrast=1.0)), network)
    enough = data.count("train") >= _FEWEST_SKIES and recipe.tiles_per_map("train") >= 4
    if network != "pooled" or (enough and isinstance(simulator.sky, CountPrior)):
        return data
    sky = simulator.sky
    if not isinstance(sky, CountPrior):
        sky = count_prior(
            central_counts(simulator.survey.frequency_hz, simulator.bins, table=sky.centre), simulator.bins
        )
    n_maps = max(data.count("train") * recipe.tiles_per_map("train") // 16, 4 * _FEWEST_SKIES)
    small = replace(recipe, simulator=replace(simulator, sky=sky)).resized(pixels=4 * TILE, train=n_maps)
    return replace(small, test_pixels=recipe.simulator_of("test").pixels)


def with_maps(data: MapSource, split: str, fewest: int, usual: int) -> MapSource:
    """``data`` if it has ``fewest`` maps in a split; otherwise its recipe, which makes the ``usual`` number afresh."""
    return data if data.count(split) >= fewest else data.recipe.resized(None, None, **{split: usual})


def shortened(data: MapSource, settings: Settings, fraction: float) -> tuple[MapSource, Settings]:
    """A fraction of the training: fewer epochs for the paper's network, and fewer maps for the pooled one."""
    if isinstance(settings, PaperSettings):
        return data, settings.model_copy(update={"epochs": math.ceil(settings.epochs * fraction)})
    n_maps = min(data.count("train"), max(round(data.count("train") * fraction), _FEWEST_SKIES))
    fewer = data.recipe.resized(train=n_maps)
    return (replace(data, recipe=fewer) if isinstance(data, DataSet) else fewer), settings


def train_model(
    data: MapSource, settings: Settings, seed: int, work: Path, parent: Model | None = None
) -> tuple[Model, History]:
    """An uncalibrated model. Pieces in ``work`` are reused by any later call that would make the same ones."""
    start = parent.network if parent else None
    thresholds = Thresholds.of(data.recipe.simulator.survey, data.recipe.simulator.bins)
    network: PaperNetwork | PooledNetwork
    if isinstance(settings, PaperSettings):
        assert not isinstance(start, PooledNetwork)
        checkpoint = work / f"{digest(settings.model_dump(exclude={'epochs'}), data.recipe.n_maps, seed, start)}.npz"
        network, history = train_paper(data, settings, seed, work, checkpoint, start)
    else:
        assert not isinstance(start, PaperNetwork)
        network, history = train_pooled(data, thresholds, settings, seed, work, start)
    recipe = replace(data.recipe, name=Path(data.recipe.name).name)
    model = Model(recipe, network, thresholds, None, settings.model_dump_json(), parent.label if parent else "")
    real = recipe.simulator.nuisances.far_sidelobes > 0  # for an interferometer's maps, and not ideal ones
    return replace(model, discrepancy=REAL_MAPS if real else None), history


def validation_error(model: Model, data: MapSource, work: Path) -> float:
    """The geometric mean over bins of the rms error of ln n on the validation maps."""
    return float(np.exp(np.log(run_trials(model, data, "validation", work).coverage(model).rms_error).mean()))
