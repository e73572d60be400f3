"""``radiocnn tune``."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from radiocnn.data.recipe import read_toml
from radiocnn.data.store import recipe_digest
from radiocnn.registry.runs import recording
from radiocnn.runtime.parallel import cluster
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.work import work_folder
from radiocnn.sky.units import Amount, value_in
from radiocnn.workflows.delivery import require_seed
from radiocnn.workflows.keeping import require_names
from radiocnn.workflows.model_runs import (
    FEWEST_MAPS,
    USUAL_MAPS,
    DataLike,
    finish,
    log_data,
    name_from,
    open_data,
    require_out,
)
from radiocnn.workflows.options import documented

if TYPE_CHECKING:
    from radiocnn.model.model import Model


@documented
def tune(
    data: DataLike,
    *,
    network: str = "pooled",
    algorithm: str = "bayesian",
    space: Mapping[str, Any] | str | Path | None = None,
    trials: int = 20,
    budget: Amount = "2h",
    name: str | None = None,
    alias: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> "Model":
    """Search for hyperparameters, then calibrate and register the winner.

    The search uses validation maps, and the calibration others. Each trial is a nested MLflow run.

    Parameters
    ----------
    algorithm : str
        bayesian or hyperband.
    space : path or dict
        A TOML file of the settings to search, each with a list of values or with min, max and log.
    trials : int
        The most trials.
    budget : str or Quantity
        No trial starts after this long, such as 30min.
    settings : dict
        Hyperparameters to hold fixed, by name.
    out : path
        A folder for a copy of the model and its calibration report.

    Returns
    -------
    Model
        The registered model.

    Examples
    --------
    >>> model = radiocnn.tune("survey.h5", trials=10, budget="30min")
    """
    require_seed(seed)
    seconds = value_in(budget, "s", "--budget")
    if algorithm not in ("bayesian", "hyperband") or trials < 1:
        raise Refusal("--algorithm must be bayesian or hyperband, and --trials at least 1.")
    searched = read_toml(space, "TOML search space") if isinstance(space, str | Path) else space
    source = open_data(data)
    require_out(out, overwrite, "model", source, space=space)
    from radiocnn.model.training import settings_of, shortened, suited, train_model, validation_error, with_maps
    from radiocnn.network.tuning import search

    fixed = settings_of(network, settings).model_dump()
    name = name or name_from(source.recipe.name, f"-{network}")
    require_names(name, alias)
    source = with_maps(suited(source, network), "validation", 2 if network == "paper" else FEWEST_MAPS, USUAL_MAPS)
    with (
        cluster(workers, scheduler, source.recipe.bytes_per_map),
        work_folder(
            "tune", recipe_digest(source.recipe), type(source).__name__, fixed, searched, algorithm, seed
        ) as work,
        recording(f"tune {name}", memo=work / "run") as run,
    ):
        log_data(run, source, network=network, algorithm=algorithm, seed=seed, space=json.dumps(searched or "default"))

        def run_trial(values: dict[str, Any], fraction: float) -> float:
            with recording("trial", parent=run) as trial:
                trial.log_parameters(values | {"fraction": round(fraction, 3)})
                model, history = train_model(
                    *shortened(source, settings_of(network, fixed | values), fraction), seed, work
                )
                error = validation_error(model, source, work)
                trial.log_curves(history | {"validation_error": [error]})
                return error

        best = search(run_trial, network, searched, algorithm, trials, seconds, seed, work)  # type: ignore[arg-type]
        model, history = train_model(
            source, settings_of(network, fixed | best), seed, work
        )  # from the trial's own pieces
        run.log_curves(history | {f"best_{setting}": [value] for setting, value in best.items()})
        return finish(model, source, run, work, name, alias, out, overwrite)
