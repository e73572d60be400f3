"""``radiocnn train``."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from radiocnn.data.store import recipe_digest
from radiocnn.registry.runs import recording
from radiocnn.runtime.parallel import cluster
from radiocnn.runtime.work import work_folder
from radiocnn.workflows.delivery import require_seed
from radiocnn.workflows.keeping import load_model, require_names
from radiocnn.workflows.model_runs import DataLike, finish, log_data, name_from, open_data, require_out
from radiocnn.workflows.options import documented

if TYPE_CHECKING:
    from radiocnn.model.model import Model


@documented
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
    """Train a network, calibrate it and register it.

    Parameters
    ----------
    network : str
        pooled or paper. Without it, the parent's, or else pooled.
    parent : str, path or Model
        A model to fine-tune.
    out : path
        A folder for a copy of the model and its calibration report.

    Returns
    -------
    Model
        The registered model.

    Examples
    --------
    >>> model = radiocnn.train("survey.toml", name="survey", settings={"epochs": 10})
    """
    require_seed(seed)
    source = open_data(data)
    require_out(out, overwrite, "model", source, model=parent)
    start = load_model(parent) if parent is not None else None
    network = network or (start.network.name if start else "pooled")
    from radiocnn.model.training import settings_of, suited, train_model, with_maps

    chosen = settings_of(network, settings, start)
    name = name or name_from(source.recipe.name, f"-{network}")
    require_names(name, alias)
    source = suited(source, network)
    with (
        cluster(workers, scheduler, source.recipe.bytes_per_map),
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
        return finish(model, source, run, work, name, alias, out, overwrite)
