"""What the commands that make a model share: opening data, and calibrating, testing and registering the result."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py

from radiocnn.data.recipe import Recipe, RecipeLike, load_recipe
from radiocnn.data.recipe_files import files_of, shareable
from radiocnn.data.store import DataSet, MapSource, recipe_digest
from radiocnn.registry.runs import Run
from radiocnn.runtime.output import require_free, whole
from radiocnn.runtime.ownership import Kind
from radiocnn.workflows.keeping import register, shareable_model
from radiocnn.workflows.provenance import input_paths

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


def require_out(out: str | Path | None, overwrite: bool, kind: Kind, source: MapSource, **others: Any) -> None:
    """Refuse an ``out`` that cannot be replaced, or that holds the data or a file among the ``others`` arguments."""
    require_free(out, overwrite, kind, [*files_of(source.recipe), *input_paths(others)])


def _stored_recipe(recipe: Recipe, source: MapSource) -> Recipe:
    """A data set's files may have changed since it was simulated, so they get no digests now."""
    return shareable(recipe, digests=not isinstance(source, DataSet))


def name_from(path: str, ending: str = "") -> str:
    return (re.sub(r"[^A-Za-z0-9]+", "-", Path(path).name.split(".")[0]).strip("-")[:80] or "model") + ending


def log_data(run: Run, source: MapSource, **parameters: Any) -> None:
    recipe = _stored_recipe(source.recipe, source)
    data = {
        "data": recipe.name,
        "data_digest": recipe_digest(recipe),
        "streamed": not isinstance(source, DataSet),
    }
    run.log_parameters(
        parameters | data | {"maps": recipe.n_maps, "survey": recipe.simulator.survey, "recipe": recipe.text}
    )


def assess_and_register(
    model: "Model",
    source: MapSource,
    run: Run,
    work: Path,
    name: str | None,
    alias: str | None,
    provisional: bool = False,
) -> "Assessment":
    """Test a calibrated model, register it if it has a ``name``, and keep its report and scores in the run."""
    from radiocnn.model.assessment import assess
    from radiocnn.model.training import with_maps
    from radiocnn.report.calibration_report import write_calibration_report

    assessment = assess(model, with_maps(source, "test", FEWEST_MAPS, FEWEST_MAPS), work)
    assessment = replace(assessment, model=register(model, run, name, alias, provisional) if name else model)
    whole_maps = assessment.table[assessment.table["n_tiles"] == assessment.trials.n_tiles[-1]]
    run.log_curves({f"test_{column}_by_bin": whole_maps[column] for column in ("rms_error", "hdi68", "hdi95")})
    with tempfile.TemporaryDirectory() as folder:
        write_calibration_report(assessment, Path(folder))
        run.log_folder(Path(folder), "calibration")
    return assessment


def finish(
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

    model = shareable_model(replace(model, recipe=_stored_recipe(model.recipe, source)))
    model = calibrated(model, with_maps(source, "calibration", FEWEST_MAPS, USUAL_MAPS), work)
    assessment = assess_and_register(model, source, run, work, name, alias)
    if out is not None:
        with whole(out, overwrite) as draft:
            draft.mkdir()
            write_model(model, draft)
            write_calibration_report(assessment, draft)
    return assessment.model
