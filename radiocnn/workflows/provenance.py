"""What shaped a result: its options and its input files, in a form that can be shared."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table
from astropy.units import Quantity

from radiocnn.runtime.naming import Names, file_digest, is_path, texts_in
from radiocnn.runtime.work import digest
from radiocnn.sky.counts import Counts
from radiocnn.sky.held import held_table
from radiocnn.sky.mapfile import held_maps
from radiocnn.sky.radiomap import RadioMap

# Text under these names is a file even if there is none. Under any other, it has to look like one.
_FILE_OPTIONS = (
    *("maps", "field_list", "listed", "catalogue", "footprint", "prior_table", "control"),
    *("residual", "psf", "noise_map", "rms_map", "weight_map", "mask", "frequency_map", "primary_beam"),
)
_MODEL_OPTIONS = ("model", "survey")
_LONGEST_ARRAY = 32
_CATALOGUE, _RECIPE = "radiocnn.sky.catalogue.Catalogue", "radiocnn.data.recipe.Recipe"  # they import pandas


@dataclass(frozen=True, eq=False)
class _Input:
    """A file or folder that was given, or an object ``held`` in memory, which may have been read from ``path``."""

    name: str
    path: Path | None
    held: Any = None

    @property
    def digest(self) -> str | None:
        if self.path is not None:
            inside = (self.path / name for name in ("model.json", "posterior.nc", "image.fits"))
            return file_digest(next(filter(os.path.isfile, inside), self.path))
        if isinstance(self.held, RadioMap):
            return f"values:{digest([digest(self.held.read(window)) for window in self.held.windows()])}"
        if _is(self.held, _CATALOGUE):
            return f"values:{digest(self.held.ra_deg, self.held.dec_deg)}"
        if isinstance(self.held, Table):
            return f"values:{digest([_column_values(column) for column in self.held.itercols()])}"
        if _is(self.held, _RECIPE):
            from radiocnn.data.store import recipe_digest

            return f"values:{recipe_digest(self.held)}"
        return f"values:{digest(self.held.network)}"

    @property
    def recipe_files(self) -> list[str]:
        if not _is(self.held, _RECIPE):
            return []
        from radiocnn.data.recipe_files import files_of

        return files_of(self.held)


def _is(value: Any, kind: str) -> bool:
    """``isinstance``, without the import: nothing is of a class whose module has not been loaded."""
    module, name = kind.rsplit(".", 1)
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def input_paths(options: Mapping[str, Any]) -> list[str | Path]:
    """The files and folders behind a command's arguments."""
    inputs = list(_inputs_in(_described(options)))
    recipes = [file for given in inputs for file in given.recipe_files]
    return [*(given.path for given in inputs if given.path is not None), *recipes]


def with_provenance(counts: Counts, options: Mapping[str, Any]) -> Counts:
    """Note ``options``, ``inputs`` and ``digests`` in the metadata, and cut every path in the result to a name."""
    described = _described(options)
    given = list(_inputs_in(described))
    known = {one.name for one in given}
    noted = _described({name: counts.meta.get(name) for name in ("inputs", "model")})
    given += [one for one in _inputs_in(noted) if one.name not in known]
    table = counts.diagnostics.get("fields", {}).get("table")
    others = [*counts.meta.get("refused", ()), *(table["map"] if table and "map" in table.colnames else ())]
    names = Names([*(one.name for one in given), *filter(os.path.isabs, others)])
    labels, digests = _labelled(given, names)

    def shown(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: shown(item) for key, item in value.items()}
        if isinstance(value, list):
            return [shown(item) for item in value]
        return labels[value] if isinstance(value, _Input) else value

    meta = names.shorten(counts.meta)
    roles = {role: shown(value) for role, value in _file_options(described).items()}
    meta |= {"inputs": _by_role(meta.get("inputs", {}), roles), "options": shown(described), "digests": digests}
    counts = replace(counts, meta=meta)
    if table is None:
        return counts
    return counts.showing(fields=counts.diagnostics["fields"] | {"table": _shortened(table, names)})


def _described(value: Any, option: str = "") -> Any:
    """An argument as plain values, lists and dicts, with an ``_Input`` for each file or object of data."""
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        is_model = option in _MODEL_OPTIONS and os.path.isfile(os.path.join(text, "model.json"))
        is_file = not isinstance(value, str) or option in _FILE_OPTIONS or (option != "where" and is_path(text))
        return _Input(text, Path(text)) if text and (is_model or is_file) else text
    if isinstance(value := held_maps(held_table(value), flux=False), RadioMap):
        return _Input(value.name, getattr(value.pixels, "path", None), value)
    if _is(value, _CATALOGUE) or _is(value, _RECIPE):
        return _Input(value.name, None, value)
    if isinstance(value, Table):
        return _Input("table", None, value)
    if hasattr(value, "network") and hasattr(value, "label"):  # a Model, whose import would bring in Keras
        return _Input(value.label, Path(value.label), value) if os.path.isdir(value.label) else value.label
    if isinstance(value, Quantity):
        return str(value) if value.isscalar else [str(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return _described(value.tolist(), option) if value.size <= _LONGEST_ARRAY else f"values:{digest(value)}"
    if is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
        return {"type": type(value).__name__} | _described(parts)
    if isinstance(value, Mapping):
        return {str(key): _described(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_described(item, option) for item in value]
    return value if isinstance(value, int | float | None) else type(value).__name__


def _inputs_in(described: Any) -> Iterator[_Input]:
    if isinstance(described, _Input):
        yield described
    elif isinstance(described, dict | list):
        for item in described.values() if isinstance(described, dict) else described:
            yield from _inputs_in(item)


def _labelled(given: list[_Input], names: Names) -> tuple[dict[_Input, str], dict[str, str | None]]:
    """Each input's name, and each name's digest. Objects in memory that differ under one name are numbered."""
    labels: dict[_Input, str] = {}
    digests: dict[str, str | None] = {}
    found: dict[Any, str | None] = {}
    for one in given:
        if (key := one.path or id(one.held)) not in found:
            found[key] = one.digest
        label, n = names[one.name], 1
        while digests.setdefault(label, found[key]) != found[key]:
            n += 1
            label = f"{names[one.name]} ({n})"
        labels[one] = label
    return labels, digests


def _file_options(described: dict[str, Any]) -> dict[str, Any]:
    """Those that give data, also from inside a group of settings."""
    found: dict[str, Any] = {}
    for option, value in described.items():
        if isinstance(value, dict):
            found |= _file_options(value)
        elif option not in (*_MODEL_OPTIONS, "listed") and any(_inputs_in(value)):
            found[option] = value
    return found


def _by_role(noted: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The inputs that the method noted, with those that were given. Lists follow the maps that were used."""
    maps = given.pop("maps", [])
    maps = maps if isinstance(maps, list) else [maps]
    image = noted.get("image", maps[0] if len(maps) == 1 else maps)
    used = set(texts_in(image))
    for role, files in given.items():
        if isinstance(files, list) and len(files) == 1 and isinstance(image, str):
            given[role] = files[0]
        elif isinstance(files, list) and len(files) == len(maps) and used <= set(maps):
            given[role] = [file for name, file in zip(maps, files, strict=True) if name in used]
    if "weight_map" in given and "rms_map" not in given:  # a map holds its weights in the place of its rms
        noted = {role: name for role, name in noted.items() if role != "rms_map"}
    return ({"image": image} if image else {}) | noted | given


def _shortened(table: Table, names: Names) -> Table:
    table = table.copy()
    table.meta = names.shorten(table.meta)
    for title in table.colnames:
        if table[title].dtype.kind in "UO":
            table[title] = ["" if text is None else text for text in names.shorten(table[title].tolist())]
    return table


def _column_values(column: Any) -> Any:
    if hasattr(column, "spherical"):
        return [column.spherical.lon.deg, column.spherical.lat.deg]
    values = np.asarray(column)
    return [str(item) for item in values] if values.dtype.kind == "O" else values
