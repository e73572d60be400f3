"""Training a model of any kind, and scoring it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from radiocnn.calibration.discrepancy import discrepancy_of
from radiocnn.data.recipe import validate
from radiocnn.data.store import MapSource
from radiocnn.model.evaluation import run_trials
from radiocnn.model.model import Model
from radiocnn.model.paper import PaperModel
from radiocnn.model.pooled import PooledModel
from radiocnn.network.settings import SETTINGS, Settings
from radiocnn.network.training import History
from radiocnn.preparation.masks import Thresholds
from radiocnn.runtime.refusal import Refusal

KINDS: dict[str, type[Model]] = {"pooled": PooledModel, "paper": PaperModel}


def settings_of(network: str, given: Mapping[str, Any] | None, parent: Model | None = None) -> Settings:
    """A parent fixes the architecture."""
    if network not in SETTINGS:
        raise Refusal(f"--network must be one of {', '.join(SETTINGS)}, not '{network}'.")
    if parent is not None and parent.network.name != network:
        raise Refusal(f"The model {parent.label} is a {parent.network.name} network; change --network or --from.")
    stored = json.loads(parent.settings) if parent and parent.network.model else {}
    inherited = {key: stored[key] for key in SETTINGS[network].architecture if key in stored}
    return validate(SETTINGS[network], {**(given or {}), **inherited}, f"the settings of {network}")


def suited(data: MapSource, network: str) -> MapSource:
    return KINDS[network].suited(data)


def with_maps(data: MapSource, split: str, fewest: int, usual: int) -> MapSource:
    """``data`` if it has ``fewest`` maps in a split; otherwise its recipe, which makes the ``usual`` number afresh."""
    return data if data.count(split) >= fewest else data.recipe.resized(None, None, **{split: usual})


def shortened(data: MapSource, settings: Settings, fraction: float) -> tuple[MapSource, Settings]:
    return KINDS[settings.network].shortened(data, settings, fraction)


def train_model(
    data: MapSource, settings: Settings, seed: int, work: Path, parent: Model | None = None
) -> tuple[Model, History]:
    """An uncalibrated model. Pieces in ``work`` are reused by any later call that would make the same ones."""
    kind, thresholds = KINDS[settings.network], Thresholds.of(data.recipe.simulator.survey, data.recipe.simulator.bins)
    network, history = kind.trained_network(data, thresholds, settings, seed, work, parent.network if parent else None)
    recipe = replace(data.recipe, name=Path(data.recipe.name).name)
    model = kind(recipe, network, thresholds, None, settings.model_dump_json(), parent.label if parent else "")
    real = recipe.simulator.nuisances.far_sidelobes > 0  # for an interferometer's maps, and not ideal ones
    return replace(model, discrepancy=discrepancy_of(recipe.simulator.survey) if real else None), history


def validation_error(model: Model, data: MapSource, work: Path) -> float:
    """The geometric mean over bins of the rms error of ln n on the validation maps."""
    return float(np.exp(np.log(run_trials(model, data, "validation", work).coverage(model).rms_error).mean()))
