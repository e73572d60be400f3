"""The search for hyperparameters, with keras-tuner. What a trial does is the caller's business."""

import json
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import RootModel

from radiocnn.data.recipe import validate
from radiocnn.data.schema import Section
from radiocnn.network.quiet import keras  # noqa: F401  (before keras_tuner, which imports it noisily)
from radiocnn.network.settings import SETTINGS
from radiocnn.runtime.output import replace_bytes
from radiocnn.runtime.progress import advance
from radiocnn.runtime.refusal import Interrupted, Refusal
from radiocnn.runtime.work import digest

Algorithm = Literal["hyperband", "bayesian"]
Values = dict[str, Any]
_FULL_BUDGET = 9  # Hyperband's units: trials get a ninth, a third or all of the training

DEFAULT_SPACES: dict[str, dict[str, Any]] = {
    "paper": {
        "filters_1": [8, 16, 32],
        "filters_2": [16, 32, 64],
        "kernel_size": [3, 5],
        "learning_rate": {"min": 1e-4, "max": 3e-3, "log": True},
    },
    "pooled": {
        "width": [16, 32],
        "depth": [2, 4, 6],
        "learned_filters": [16, 32, 48],
        "learning_rate": {"min": 1e-3, "max": 1.5e-2, "log": True},
    },
}


class _Range(Section):
    min: int | float
    max: int | float
    log: bool = False


class _Space(RootModel[dict[str, list[int] | list[float] | _Range]]):
    pass


def search(
    run_trial: Callable[[Values, float], float],
    network: str,
    space: Mapping[str, Any] | None,
    algorithm: Algorithm,
    max_trials: int,
    seconds: float,
    seed: int,
    folder: Path,
) -> Values:
    """The values for which ``run_trial(values, fraction of the full training)`` is lowest.

    Finished trials are kept in ``folder`` and count toward ``max_trials``. No trial starts after ``seconds``. A trial
    that raises is recorded as failed; if none succeeds, the search is refused.
    """
    import keras_tuner

    options = {
        "objective": keras_tuner.Objective("error", "min"),
        "hyperparameters": _hyperparameters(network, DEFAULT_SPACES[network] if space is None else space),
        "seed": seed + 1,
        "max_consecutive_failed_trials": max_trials + 1,
    }
    if algorithm == "hyperband":
        oracle = keras_tuner.oracles.HyperbandOracle(max_epochs=_FULL_BUDGET, factor=3, **options)
    else:
        oracle = keras_tuner.oracles.BayesianOptimizationOracle(max_trials=max_trials, num_initial_points=4, **options)
    # The oracle's own files would not survive a kill. It is seeded, so a new one asks for the same trials again.
    # A tuner is made only to tell the oracle where they go.
    keras_tuner.Tuner(oracle, lambda _: None, directory=str(folder), project_name="oracle", overwrite=True)
    oracle.verbose = 0
    deadline, failure = time.monotonic() + seconds, ""
    while len(oracle.end_order) < max_trials:
        advance("Tuning", len(oracle.end_order), max_trials)
        with warnings.catch_warnings(action="ignore"):  # its Gaussian process complains of having few points
            trial = oracle.create_trial("radiocnn")
        if trial.status != "RUNNING":
            break
        values = _values(trial)
        fraction = trial.hyperparameters.values.get("tuner/epochs", _FULL_BUDGET) / _FULL_BUDGET
        if not (kept := folder / f"trial-{digest(values, fraction)}.json").exists():
            if time.monotonic() > deadline and _succeeded(oracle):
                break
            replace_bytes(kept, json.dumps(_outcome(run_trial, values, fraction)).encode())
        if "error" in (outcome := json.loads(kept.read_bytes())):
            oracle.update_trial(trial.trial_id, outcome)
            trial.status = "COMPLETED"
        else:
            trial.status, failure = "FAILED", outcome["failure"]
        oracle.end_trial(trial)
    advance("Tuning", max_trials, max_trials)
    if not _succeeded(oracle):
        raise Refusal(f"Every trial failed, the last with: {failure.rstrip('.')}.")
    return _values(min(_succeeded(oracle), key=lambda trial: trial.score))


def _outcome(run_trial: Callable[[Values, float], float], values: Values, fraction: float) -> dict[str, Any]:
    try:
        return {"error": run_trial(values, fraction)}
    except (OSError, Interrupted):
        raise  # a full disk or a lost cluster is no fault of the trial's
    except Exception as error:
        return {"failure": str(error)}


def _succeeded(oracle: Any) -> list[Any]:
    return [trial for trial in oracle.trials.values() if trial.status == "COMPLETED"]


def _values(trial: Any) -> Values:
    return {name: value for name, value in trial.hyperparameters.values.items() if not name.startswith("tuner/")}


def _hyperparameters(network: str, space: Mapping[str, Any]) -> Any:
    import keras_tuner

    parameters = keras_tuner.HyperParameters()
    for name, values in validate(_Space, space, "the search space").root.items():
        ends = values if isinstance(values, list) else [values.min, values.max]
        for value in ends:
            validate(SETTINGS[network], {name: value}, "the search space")
        if not ends or (not isinstance(values, list) and not (0 if values.log else -1) < values.min < values.max):
            raise Refusal(f"In the search space, {name} needs a list of values, or a min below its max.")
        if isinstance(values, list):
            parameters.Choice(name, values)
        else:
            kind = parameters.Int if SETTINGS[network].model_fields[name].annotation is int else parameters.Float
            kind(name, values.min, values.max, sampling="log" if values.log else "linear")
    if not parameters.space:
        raise Refusal("The search space is empty; name at least one setting.")
    return parameters
