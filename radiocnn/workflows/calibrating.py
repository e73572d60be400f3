"""``radiocnn calibrate``."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from radiocnn.data.store import recipe_digest
from radiocnn.registry.runs import recording
from radiocnn.runtime.output import require_free, whole
from radiocnn.runtime.parallel import cluster
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.work import digest, work_folder
from radiocnn.workflows.delivery import require_seed
from radiocnn.workflows.keeping import is_provisional, load_model, require_names
from radiocnn.workflows.model_runs import (
    FEWEST_MAPS,
    USUAL_MAPS,
    DataLike,
    assess_and_register,
    log_data,
    name_from,
    open_data,
)
from radiocnn.workflows.options import documented
from radiocnn.workflows.provenance import input_paths

if TYPE_CHECKING:
    from radiocnn.model.assessment import Assessment
    from radiocnn.model.model import Model


@documented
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
    """Calibrate a model's error bars, register it again, and write its calibration report.

    Parameters
    ----------
    data : path, str, DataSet or Recipe
        Other maps to use than those of the model's recipe.
    out : path
        A folder for the calibration report.
    maps : int
        How many maps to calibrate on, and how many others to test on.
    report_only : bool
        Test the present calibration; register nothing.
    seed : int
        Replaces the recipe's seed.

    Returns
    -------
    Assessment
        With the new ``model``, and a ``table`` of errors and coverage.

    Examples
    --------
    >>> radiocnn.calibrate("survey@champion", maps=100).table
    """
    require_seed(seed)
    require_free(out, overwrite, "calibration report", input_paths({"model": model, "data": data}))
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
        cluster(workers, scheduler, source.recipe.bytes_per_map),
        work_folder("calibrate", loaded.network, recipe_digest(source.recipe)) as work,
        recording(f"calibrate {name}", memo=work / "run") as run,
    ):
        log_data(run, source, parent=loaded.label)
        provisional = is_provisional(loaded)
        if not report_only:
            loaded = calibrated(
                replace(loaded, parent=loaded.label), with_maps(source, "calibration", FEWEST_MAPS, USUAL_MAPS), work
            )
        assessment = assess_and_register(loaded, source, run, work, None if report_only else name, alias, provisional)
        if out is not None:
            with whole(out, overwrite) as draft:
                draft.mkdir()
                write_calibration_report(assessment, draft)
        return assessment
