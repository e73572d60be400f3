"""``radiocnn models``: finding, listing, promoting, exporting and importing models."""

import re
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from astropy.table import Table

from radiocnn.data.recipe_files import shareable
from radiocnn.registry import versions as registry
from radiocnn.registry.runs import Run, recording
from radiocnn.runtime.naming import without_paths
from radiocnn.runtime.output import require_free
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.work import digest
from radiocnn.sky.counttable import PRESETS
from radiocnn.workflows.options import documented
from radiocnn.workflows.provenance import input_paths

if TYPE_CHECKING:  # importing a model imports Keras, which takes seconds
    from radiocnn.model.model import Model

SHIPPED = PRESETS / "models"


def shipped_names() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob("*/model.json"))


@documented
def load_model(model: "Model | str | Path") -> "Model":
    """Load a shipped or registered model, or a model folder.

    Text that names both a folder and another model is refused. ``./name`` and a ``Path`` mean the folder.

    Returns
    -------
    Model
        The network, its calibration and its survey.

    Examples
    --------
    >>> model = radiocnn.load_model("deep@champion")
    """
    if not isinstance(model, str | Path):
        return model
    if not (Path(model) / "model.json").exists():
        return _shipped(str(model)) if str(model) in shipped_names() else _registered(registry.find(str(model)))
    loaded = _read(Path(model), str(model))
    if isinstance(model, str):
        _require_no_namesake(loaded, model)
    return loaded


def _registered(version: registry.Version) -> "Model":
    with tempfile.TemporaryDirectory() as folder:
        return _read(registry.download(version, Path(folder)), str(version))


def _require_no_namesake(folder: "Model", name: str) -> None:
    """A folder that is a copy of its namesake leaves no doubt. Nor does a folder need a registry that works."""
    version = None
    with suppress(Refusal):
        version = registry.lookup(name)
    if name in shipped_names():
        other, kind, mend = _shipped(name), "a shipped model", "rename it"
    elif version is not None:
        other, kind, mend = _registered(version), "a registered model", f"models:/{version} for the other"
    else:
        return
    if digest(other.network, other.calibration) != digest(folder.network, folder.calibration):
        raise Refusal(
            f"{name} is both a folder here and {kind}, and they differ; write ./{name} for the folder, or {mend}."
        )


def _read(folder: Path, label: str) -> "Model":
    from radiocnn.model.folder import read_model

    return read_model(folder, label)


@cache
def _shipped(name: str) -> "Model":
    return _read(SHIPPED / name, name)


def require_names(name: str, alias: str | None) -> None:
    """Refuse a bad name or alias before the long work starts."""
    registry.require_name(name, alias)
    if name in shipped_names():
        raise Refusal(f"{name} is the name of a shipped model; choose another --name.")


def shareable_model(model: "Model") -> "Model":
    """As it is stored: its recipe's files and its parent by name, not by path."""
    return replace(model, recipe=shareable(model.recipe, digests=False), parent=without_paths(model.parent))


def is_provisional(model: "Model") -> bool:
    """Whether it was loaded from a provisional version in the registry."""
    version = registry.lookup(model.label) if re.fullmatch(r".+/\d+", model.label) else None
    return version is not None and registry.is_provisional(version)


def register(model: "Model", run: Run, name: str, alias: str | None, provisional: bool = False) -> "Model":
    """A ``provisional`` model, such as a quick one, is the champion only until a full one is registered."""
    from radiocnn.model.folder import write_model

    model = shareable_model(model)
    tags = {"network": model.network.name, "survey": str(model.survey), "parent": model.parent}
    with tempfile.TemporaryDirectory() as folder:
        write_model(model, Path(folder))
        version = registry.register(run, Path(folder), name, tags, provisional)
    if alias:
        registry.promote(str(version), alias)
    return model.named(str(version))


@documented
def models(name: str | None = None) -> Table:
    """List the shipped and registered models.

    Parameters
    ----------
    name : str
        List this model's versions alone.

    Returns
    -------
    Table
        A row for each version.

    Examples
    --------
    >>> radiocnn.models().pprint()
    """
    rows = [(shipped, "shipped", "pooled", "", "", "") for shipped in shipped_names() if name in (None, shipped)]
    for version in registry.versions(name):
        network, survey, parent = (version.tags.get(tag, "") for tag in ("network", "survey", "parent"))
        rows.append(
            (str(version), ", ".join(version.aliases), network, f"{version.created:%Y-%m-%d %H:%M}", survey, parent)
        )
    return Table(
        rows=rows or None, names=("model", "aliases", "network", "created", "survey", "parent"), dtype=[str] * 6
    )


@documented
def promote_model(model: str, alias: str = registry.DEFAULT_ALIAS) -> str:
    """Point an alias at a version.

    Parameters
    ----------
    model : str
        A registered version: name, name@alias or name/3.
    alias : str
        The alias to move.

    Returns
    -------
    str
        ``name@alias``.

    Examples
    --------
    >>> radiocnn.promote_model("deep/3")
    """
    return f"{registry.promote(model, alias).name}@{alias}"


@documented
def export_model(model: "Model | str | Path", out: str | Path, overwrite: bool = False) -> None:
    """Write a model as a folder that loads without MLflow.

    Parameters
    ----------
    out : path
        The folder to write.

    Examples
    --------
    >>> radiocnn.export_model("deep@champion", "deep-model")
    """
    require_free(out, overwrite, "model", input_paths({"model": model}))
    loaded = load_model(model)
    from radiocnn.model.folder import save_model

    save_model(shareable_model(loaded), out, overwrite)


@documented
def import_model(folder: "Model | str | Path", name: str, alias: str | None = None) -> "Model":
    """Register a model folder.

    Parameters
    ----------
    folder : path or Model
        The model, which becomes a new version of ``name``.

    Returns
    -------
    Model
        The registered model.

    Examples
    --------
    >>> radiocnn.import_model("deep-model", "deep")
    """
    require_names(name, alias)
    model = load_model(folder)
    with recording(f"import {name}") as run:
        run.log_parameters({"source": model.label})
        return register(model, run, name, alias, is_provisional(model))
