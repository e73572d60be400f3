"""``radiocnn infer``: counts from a trained model, for one map or many."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy.table import Table

from radiocnn.preparation.field import MapOptions, open_field
from radiocnn.runtime.parallel import cluster
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.work import Arrays, digest, pack, resumable_map, unpack, work_folder
from radiocnn.sky.bins import N_BINS
from radiocnn.sky.counts import FORMAT_VERSION, Counts
from radiocnn.sky.mapfile import MapLike
from radiocnn.sky.radiomap import RadioMap
from radiocnn.sky.tables import read_columns
from radiocnn.workflows.delivery import Delivery, split_options
from radiocnn.workflows.keeping import load_model

if TYPE_CHECKING:
    from radiocnn.model.model import Model

_PER_FIELD = ("residual", "rms_map", "weight_map", "mask", "frequency_map")
Job = tuple[MapLike, MapOptions]


def infer(
    maps: MapLike | Sequence[MapLike] = (),
    model: "Model | str | Path" = "",
    *,
    out: str | Path | None = None,
    field_list: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Counts:
    """Counts from a model, which may be registered, shipped or a folder. ``options`` are ``MapOptions`` and
    ``Delivery``.

    For several maps, ``residual`` and the other files are lists in the same order, or columns of the table
    ``field_list``. The result then combines them, and ``diagnostics["fields"]["table"]`` has a row for each. A field
    that is refused is named there and left out.
    """
    maps = [maps] if isinstance(maps, RadioMap | str | Path) else list(maps)
    if field_list is not None:
        if maps:
            raise Refusal("The maps are given twice; give either their names or --field-list.")
        maps, listed = _read_field_list(field_list)
        options |= listed
    if not maps:
        raise Refusal("There is no map to count; give one or more, or --field-list.")
    per_field = {
        name: _one_each(options.pop(name), name, len(maps)) for name in _PER_FIELD if options.get(name) is not None
    }
    shared, delivery = split_options(out, options)
    each = [replace(shared, **{name: files[i] for name, files in per_field.items()}) for i in range(len(maps))]
    if len(maps) > 1 or field_list is not None:
        with cluster(workers, scheduler):
            return _infer_many(load_model(model), list(zip(maps, each, strict=True)), delivery)
    field = open_field(maps[0], each[0])
    loaded = load_model(model)
    from radiocnn.model.prediction import observe, predict

    return delivery.deliver(predict(loaded, observe(loaded, field), delivery.rng))


def _one_each(files: Any, name: str, n_maps: int) -> list[Any]:
    files = list(files) if isinstance(files, list | tuple) else [files]
    if name == "mask" and len(files) == 1:
        return files * n_maps
    if len(files) != n_maps:
        raise Refusal(
            f"There are {n_maps} maps and {len(files)} of --{name.replace('_', '-')}; give one for each, in order."
        )
    return files


def _read_field_list(path: str | Path) -> tuple[list[Any], dict[str, list[Any]]]:
    """Paths are relative to the list."""
    table = read_columns(path, "list of fields", ("map", *_PER_FIELD), numeric=False)
    columns = {
        name: [
            Path(path).parent / entry if entry else None
            for entry in table.frame[title].astype("string").fillna("").str.strip()
        ]
        for name in ("map", *_PER_FIELD)
        if (title := table.find([name]))
    }
    if not all(columns.get("map", [None])) or any("\0" in str(file) for files in columns.values() for file in files):
        raise Refusal(f"{path} needs a column named map, with a file in every row.")
    return columns.pop("map"), columns


def _infer_many(model: "Model", given: list[tuple[MapLike, MapOptions]], delivery: Delivery) -> Counts:
    from radiocnn.model.union import count_union

    names = [image.name if isinstance(image, RadioMap) else str(image) for image, _ in given]
    jobs = [_from_anywhere(*field) for field in given]
    files = Counter(image.resolve() for image, _ in jobs if isinstance(image, Path))
    if twice := [file for file, n in files.items() if n > 1]:
        raise Refusal(f"{twice[0]} is given twice; list each map once.")
    keys = [digest(_stamps(*job)) for job in jobs]
    with work_folder("infer", model.network, model.calibration, delivery.seed, names) as work:
        paths = resumable_map(partial(_one_field, model, delivery.seed), jobs, work, "Counting fields", keys)
        fields = [unpack(path) for path in paths]
        refused = {name: str(field["refused"]) for name, field in zip(names, fields, strict=True) if "refused" in field}
        if good := [(name, field) for name, field in zip(names, fields, strict=True) if "refused" not in field]:
            counts = count_union(model, good, delivery.rng)
            return delivery.deliver(counts.noting(refused=refused).showing(fields={"table": _table(names, fields)}))
    raise Refusal(f"Every field was refused, the first because: {fields[0]['refused']}")


def _table(names: list[str], fields: list[Arrays]) -> Table:
    table = Table({"map": names}, meta={"format_version": FORMAT_VERSION})
    table["status"] = [str(field.get("refused", "ok")) for field in fields]
    table["area_deg2"] = [float(field.get("area_deg2", 0)) for field in fields]
    for column in ("n", "n_std"):
        table[column] = [field.get(column, np.full(N_BINS, np.nan)) for field in fields]
        table[column].unit = "deg-2"
    return table


def _from_anywhere(image: MapLike, options: MapOptions) -> Job:
    """With absolute paths, since a cluster's workers start in folders of their own."""

    def absolute(file: Any) -> Any:
        return Path(file).absolute() if isinstance(file, str | Path) else file

    return absolute(image), replace(options, **{name: absolute(getattr(options, name)) for name in _PER_FIELD})


def _stamps(image: MapLike, options: MapOptions) -> tuple[Any, ...]:
    """What must be unchanged for a finished field to be reused: its files' sizes and times, and the options."""

    def stamp(value: Any) -> Any:
        if isinstance(value, RadioMap):
            pixels = [digest(value.read(window)) for window in value.windows()]
            return pixels, value.wcs.to_header_string(), value.beam, value.frequency_hz
        if isinstance(value, str | Path) and Path(value).is_file():
            return Path(value).resolve(), Path(value).stat().st_size, Path(value).stat().st_mtime_ns
        return value

    return tuple(stamp(value) for value in (image, *vars(options).values()))


def _one_field(model: "Model", seed: int, job: Job) -> bytes:
    from radiocnn.model.prediction import observe
    from radiocnn.model.union import count_field

    try:
        return pack(count_field(model, observe(model, open_field(*job)), np.random.default_rng(seed)))
    except Refusal as refusal:
        return pack({"refused": str(refusal)})
    except (ArithmeticError, ValueError) as error:  # one freak among a thousand fields must not stop the rest
        return pack({"refused": f"{getattr(job[0], 'name', '')} could not be fitted ({error})."})
