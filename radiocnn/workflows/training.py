"""``radiocnn train``, ``tune`` and ``calibrate``."""

import json
import re
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py

from radiocnn.data.recipe import RecipeLike, load_recipe, read_toml
from radiocnn.data.store import DataSet, MapSource, recipe_digest
from radiocnn.registry.runs import Run, recording
from radiocnn.runtime.output import require_free, whole
from radiocnn.runtime.parallel import cluster
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.work import digest, work_folder
from radiocnn.sky.units import Amount, value_in
from radiocnn.workflows.delivery import require_seed
from radiocnn.workflows.keeping import load_model, register, require_names

if TYPE_CHECKING:
    from radiocnn.model.assessment import Assessment
    from radiocnn.model.model import Model

DataLike = DataSet | RecipeLike
FEWEST_MAPS, USUAL_MAPS = 20, 40  # for calibration, testing and tuning


def open_data(data: DataLike) -> MapSource:
    """A stored data set, or a recipe whose maps are made as they are needed."""
    if isinstance(data, str | Path) and (Path(data).suffix in (".h5", ".hdf5") or h5py.is_hdf5(data)):
        return DataSet.open(data)
    return data if isinstance(data, DataSet) else load_recipe(data)


def name_from(path: str, ending: str = "") -> str:
    return (re.sub(r"[^A-Za-z0-9]+", "-", Path(path).name.split(".")[0]).strip("-")[:80] or "model") + ending


def train(
    data: DataLike,
    *,
    network: str | None = None,
    name: str | None = None,
    alias: str | None = None,
    parent: "Model | str | Path | None" = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> "Model":
    """Train a network on a data set or recipe, calibrate it, and register it. ``out`` also gets its folder.

    ``network`` is ``pooled`` (the default) or ``paper``. With a ``parent``, training starts from that model's weights.
    """
    require_seed(seed)
    require_free(out, overwrite)
    source = open_data(data)
    start = load_model(parent) if parent is not None else None
    network = network or (start.network.name if start else "pooled")
    from radiocnn.model.training import settings_of, suited, train_model, with_maps

    chosen = settings_of(network, settings, start)
    name = name or name_from(source.recipe.name, f"-{network}")
    require_names(name, alias)
    source = suited(source, network)
    with (
        cluster(workers, scheduler),
        work_folder(
            "train", recipe_digest(source.recipe), type(source).__name__, chosen.model_dump(), seed, start
        ) as work,
        recording(f"train {name}", memo=work / "run") as run,
    ):
        log_data(run, source, network=network, seed=seed, parent=start.label if start else "", **chosen.model_dump())
        model, history = train_model(
            with_maps(source, "validation", int(network == "paper"), 2), chosen, seed, work, start
        )
        run.log_curves(history)
        return _finish(model, source, run, work, name, alias, out, overwrite)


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
    """Search for the settings that do best on validation maps; calibrate the winner on others, and register it.

    ``algorithm`` is ``bayesian`` or ``hyperband``. ``space`` maps settings to lists of values or to ``min``, ``max``
    and ``log``. No trial starts once ``budget`` is spent. Each trial is a nested MLflow run.
    """
    require_seed(seed)
    require_free(out, overwrite)
    seconds = value_in(budget, "s", "--budget")
    if algorithm not in ("bayesian", "hyperband") or trials < 1:
        raise Refusal("--algorithm must be bayesian or hyperband, and --trials at least 1.")
    searched = read_toml(space, "TOML search space") if isinstance(space, str | Path) else space
    source = open_data(data)
    from radiocnn.model.training import settings_of, shortened, suited, train_model, validation_error, with_maps
    from radiocnn.network.tuning import search

    fixed = settings_of(network, settings).model_dump()
    name = name or name_from(source.recipe.name, f"-{network}")
    require_names(name, alias)
    source = with_maps(suited(source, network), "validation", 2 if network == "paper" else FEWEST_MAPS, USUAL_MAPS)
    with (
        cluster(workers, scheduler),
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
        return _finish(model, source, run, work, name, alias, out, overwrite)


def calibrate(
    model: "Model | str | Path",
    data: DataLike | None = None,
    *,
    out: str | Path | None = None,
    maps: int | None = None,
    report_only: bool = False,
    name: str | None = None,
    alias: str | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> "Assessment":
    """Calibrate a model afresh, register that as a new version, and report on other maps into the folder ``out``.

    The maps come from ``data`` or the model's own recipe; ``maps`` is the number of each kind. With
    ``report_only``, the model's present calibration is tested and nothing is registered.
    """
    require_seed(seed)
    require_free(out, overwrite)
    if maps is not None and maps < FEWEST_MAPS:
        raise Refusal(f"Error bars need {FEWEST_MAPS} maps or more; raise --maps.")
    loaded = load_model(model)
    from radiocnn.model.evaluation import calibrated
    from radiocnn.model.training import with_maps
    from radiocnn.report.calibration_report import write_calibration_report

    source = open_data(data) if data is not None else loaded.recipe
    survey = source.recipe.simulator.survey
    if digest(replace(survey, clean=None), source.recipe.simulator.bins) != digest(
        replace(loaded.survey, clean=None), loaded.bins
    ):
        raise Refusal(
            f"{source.recipe.name} has another survey or other flux bins than the model {loaded.label}; change --data."
        )
    if maps is not None or seed is not None:
        source = source.recipe.resized(None, seed, **({"calibration": maps, "test": maps} if maps else {}))
    registered = re.fullmatch(r"([\w.+-]+)/\d+", loaded.label)
    name = name or (registered[1] if registered else name_from(loaded.label, "-calibrated"))
    require_names(name, alias)
    with (
        cluster(workers, scheduler),
        work_folder("calibrate", loaded.network, recipe_digest(source.recipe)) as work,
        recording(f"calibrate {name}", memo=work / "run") as run,
    ):
        log_data(run, source, parent=loaded.label)
        if not report_only:
            loaded = calibrated(
                replace(loaded, parent=loaded.label), with_maps(source, "calibration", FEWEST_MAPS, USUAL_MAPS), work
            )
        assessment = assess_and_register(loaded, source, run, work, None if report_only else name, alias)
        if out is not None:
            with whole(out, overwrite) as draft:
                draft.mkdir()
                write_calibration_report(assessment, draft)
        return assessment


def log_data(run: Run, source: MapSource, **parameters: Any) -> None:
    recipe = source.recipe
    data = {
        "data": Path(recipe.name).name,
        "data_digest": recipe_digest(recipe),
        "streamed": not isinstance(source, DataSet),
    }
    run.log_parameters(
        parameters | data | {"maps": recipe.n_maps, "survey": recipe.simulator.survey, "recipe": recipe.text}
    )


def assess_and_register(
    model: "Model", source: MapSource, run: Run, work: Path, name: str | None, alias: str | None
) -> "Assessment":
    """Test a calibrated model, register it if it has a ``name``, and keep its report and scores in the run."""
    from radiocnn.model.assessment import assess
    from radiocnn.model.training import with_maps
    from radiocnn.report.calibration_report import write_calibration_report

    assessment = assess(model, with_maps(source, "test", FEWEST_MAPS, FEWEST_MAPS), work)
    assessment = replace(assessment, model=register(model, run, name, alias) if name else model)
    whole_maps = assessment.table[assessment.table["n_tiles"] == assessment.trials.n_tiles[-1]]
    run.log_curves({f"test_{column}_by_bin": whole_maps[column] for column in ("rms_error", "hdi68", "hdi95")})
    with tempfile.TemporaryDirectory() as folder:
        write_calibration_report(assessment, Path(folder))
        run.log_folder(Path(folder), "calibration")
    return assessment


def _finish(
    model: "Model",
    source: MapSource,
    run: Run,
    work: Path,
    name: str,
    alias: str | None,
    out: str | Path | None,
    overwrite: bool,
) -> "Model":
    from radiocnn.model.evaluation import calibrated
    from radiocnn.model.folder import write_model
    from radiocnn.model.training import with_maps
    from radiocnn.report.calibration_report import write_calibration_report

    model = calibrated(model, with_maps(source, "calibration", FEWEST_MAPS, USUAL_MAPS), work)
    assessment = assess_and_register(model, source, run, work, name, alias)
    if out is not None:
        with whole(out, overwrite) as draft:
            draft.mkdir()
            write_model(model, draft)
            write_calibration_report(assessment, draft)
    return assessment.model
