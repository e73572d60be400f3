"""A survey as users have it: one field or many, named one by one or in a list."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from astropy.table import Table

from radiocnn.preparation.controls import Control, open_control
from radiocnn.preparation.field import Field, MapOptions, open_field
from radiocnn.runtime.progress import tracked
from radiocnn.runtime.refusal import Interrupted, Refusal
from radiocnn.runtime.work import digest
from radiocnn.sky.counts import FORMAT_VERSION
from radiocnn.sky.mapfile import MapLike
from radiocnn.sky.overlap import counted_once
from radiocnn.sky.radiomap import RadioMap, Region
from radiocnn.sky.region import ImageRegion, read_region

T = TypeVar("T")
Maps = MapLike | Sequence[MapLike]
Folders = str | Path | Sequence[str | Path]
Job = tuple[MapLike, MapOptions]
PER_FIELD = ("residual", "psf", "noise_map", "rms_map", "weight_map", "mask", "frequency_map", "primary_beam")
_SERVES_ALL = ("psf", "primary_beam")
_ASSUMED = {False: "taken to be corrected already", True: "given, and allowed for"}


class Fields:
    """The fields that are still in use, by their place in the user's list, and why each of the others was left out.

    ``listed`` says that the user gave several, or a list. The refusal of a field that was given alone is raised.
    """

    def __init__(self, names: Sequence[str], listed: bool) -> None:
        self.names, self.listed = list(names), listed
        self.used: dict[int, Field] = {}
        self.refused: dict[int, str] = {}
        self.controls: list[Control] = []

    @classmethod
    def of(cls, *fields: Field) -> "Fields":
        made = cls([field.name for field in fields], len(fields) > 1)
        made.used = dict(enumerate(fields))
        return made

    @property
    def first(self) -> Field:
        return next(iter(self.used.values()))

    @property
    def name(self) -> str:
        return f"the survey of {len(self.used)} fields" if len(self.used) > 1 else self.first.name

    def attempt(self, step: Callable[[int], T], label: str = "") -> dict[int, T]:
        """``step`` for each field. Those that it refuses are left out from now on."""
        found, places = {}, [i for i in range(len(self.names)) if i not in self.refused]
        for i in tracked(places, label, len(places)) if label and self.listed else places:
            try:
                found[i] = step(i)
            except Refusal as refusal:
                if isinstance(refusal, Interrupted) or not self.listed:
                    raise
                self.leave_out(i, str(refusal))
        return found

    def leave_out(self, i: int, reason: str) -> None:
        self.refused[i] = reason
        self.used.pop(i, None)
        if len(self.refused) == len(self.names):
            first = self.refused[min(self.refused)]
            raise Refusal(f"Every field was refused, the first because: {first}" if self.listed else first)

    @property
    def meta(self) -> dict[str, Any]:
        given = {field.image.primary_beam is not None for field in self.used.values()}
        assumed = {"primary_beam": " in some fields, and in others ".join(_ASSUMED[one] for one in sorted(given))}
        if not self.listed:
            return assumed | {"inputs": self.first.inputs}
        inputs = [field.inputs for field in self.used.values()]
        roles = dict.fromkeys(role for one in inputs for role in one)
        return assumed | {
            "inputs": {role: [one[role] for one in inputs if role in one] for role in roles},
            "refused": {self.names[i]: reason for i, reason in sorted(self.refused.items())},
        }

    def diagnostics(self, rows: Mapping[int, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
        """A table with a row for each field, from the ``rows`` of those that were used."""
        if not self.listed:
            return {}
        places = range(len(self.names))
        table = Table({"map": self.names}, meta={"format_version": FORMAT_VERSION})
        table["status"] = [self.refused.get(i, "ok") for i in places]
        for column, example in next(iter(rows.values())).items():
            blank = np.full_like(example, 0 if column in ("area_deg2", "n_positions") else np.nan)
            table[column] = [rows[i][column] if i in rows else blank for i in places]
            table[column].unit = {"n": "deg-2", "n_std": "deg-2"}.get(column)
        return {"fields": {"table": table}}


def listed_jobs(maps: Maps, field_list: str | Path | Table | None, options: MapOptions) -> list[Job]:
    """Each map with its own options. A file option may be a list, in the maps' order; a list's row wins over it."""
    maps = [maps] if isinstance(maps, RadioMap | str | Path) else list(maps)
    columns: dict[str, list[Any]] = {}
    if field_list is not None:
        if maps:
            raise Refusal("The maps are given twice; give either their names or --field-list.")
        columns = _read_field_list(field_list)
        maps = columns.pop("map")
    if not maps:
        raise Refusal("There is no map to count; give one or more, or --field-list.")
    files = Counter(Path(one).resolve() for one in maps if not isinstance(one, RadioMap))
    if twice := [file for file, n in files.items() if n > 1]:
        raise Refusal(f"{twice[0]} is given twice, so it would overlap itself; list each map once.")
    given = {name: _one_each(getattr(options, name), name, len(maps)) for name in PER_FIELD}
    for name, own in columns.items():
        pairs = list(zip(own, given[name], strict=True))
        given[name] = [(*(b or ()), a) if name == "mask" and a else a or b for a, b in pairs]
    return [(one, replace(options, **{name: given[name][i] for name in given})) for i, one in enumerate(maps)]


def files_of(jobs: Sequence[Job]) -> list[Any]:
    """Every file or map that these jobs read."""
    given = [one for image, options in jobs for one in (image, *(getattr(options, name) for name in PER_FIELD))]
    return [part for one in given for part in _as_list(one)]


def _as_list(files: Any) -> list[Any]:
    return list(files) if isinstance(files, list | tuple) else [] if files is None else [files]


def _one_each(given: Any, name: str, n_maps: int) -> list[Any]:
    files = _as_list(given)
    if name == "mask" and files:  # each map may have several
        return [(file,) for file in files] if len(files) == n_maps else [tuple(files)] * n_maps
    if not files or (name in _SERVES_ALL and len(files) == 1):
        return (files or [None]) * n_maps
    if len(files) != n_maps:
        option = name.replace("_", "-")
        raise Refusal(f"There are {n_maps} maps and {len(files)} of --{option}; give one for each, in order.")
    return files


def _read_field_list(path: str | Path | Table) -> dict[str, list[Any]]:
    """Paths are relative to the list."""
    from radiocnn.sky.tables import read_columns

    folder = Path(path).parent if isinstance(path, str | Path) else Path()
    known = ("map", *PER_FIELD)
    table = read_columns(path, "list of fields", known, numeric=False)
    titles = {name: title for name in known if (title := table.find([name]))}
    entries = {title: table.frame[title].astype("string").fillna("").str.strip() for title in table.frame}
    for title, text in entries.items():
        # Other columns, such as a field's name or position, may stand beside the files.
        if title not in titles.values() and text.str.contains(r"\.(?:fits?|fts|gz|fz|reg|ds9|crtf)$", case=False).any():
            raise Refusal(f"{table.name} has files in the unknown column {title}; name it one of {', '.join(known)}.")
    columns = {
        name: [folder / Path(entry).expanduser() if entry else None for entry in entries[title]]
        for name, title in titles.items()
    }
    if not all(columns.get("map", [None])) or any("\0" in str(file) for files in columns.values() for file in files):
        raise Refusal(f"{table.name} needs a column named map, with a file in every row.")
    return columns


def open_fields(jobs: Sequence[Job], listed: bool = False, controls: Folders | None = None) -> Fields:
    """Open each field and control, and mask the sky that another one counts."""
    fields = Fields([_name(image) for image, _ in jobs], listed or len(jobs) > 1)
    masks = {mask: read_region(mask) for mask in dict.fromkeys(m for _, one in jobs for m in _as_list(one.mask))}

    def opened(i: int) -> Field:
        image, options = jobs[i]
        field = open_field(image, replace(options, mask=None))
        return field.masked(*(masks[mask] for mask in _as_list(options.mask)))

    used = fields.attempt(opened, "Opening fields")
    for mask, region in masks.items():
        images = [field.image for field in used.values() if any(region is own for own in field.image.masks)]
        if images and not any(_touches(region, image) for image in images):
            which = "any of its maps" if len(images) > 1 else images[0].name
            raise Refusal(f"{_name(mask)} does not touch {which}; check its coordinates, or leave out --mask.")
    images = counted_once([field.image for field in used.values()])
    fields.used = {i: replace(field, image=image) for (i, field), image in zip(used.items(), images, strict=True)}
    folders = {Path(folder).resolve(): folder for folder in _as_list(controls)}  # one that is given twice counts once
    fields.controls = [open_control(folder, fields.used, jobs[min(used)][1]) for folder in folders.values()]
    for control in fields.controls:  # its noise is the map's too
        own = fields.used[control.place]
        fields.used[control.place] = replace(own, noise_map=own.noise_map or control.noise)
    return fields


def _name(source: MapLike) -> str:
    return source.name if isinstance(source, RadioMap) else str(source)


def _touches(region: Region, image: RadioMap) -> bool:
    """An image need only lie on the map, since it may have nothing to mask there."""
    if isinstance(region, ImageRegion):
        anywhere = replace(region.image, pixels=np.broadcast_to(np.float32(1), region.image.shape))
        region = ImageRegion(anywhere)
    return any(region.covers(image.wcs, window).any() for window in image.windows())


def stamps(job: Job) -> str:
    """What must be unchanged for a finished field to be reused: its files' sizes and times, and the options."""

    def stamp(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(stamp, value))
        if isinstance(value, RadioMap):
            pixels = [digest(value.read(window)) for window in value.windows()]
            return pixels, value.wcs.to_header_string(), value.beam, value.frequency_hz
        if isinstance(value, str | Path) and Path(value).is_file():
            return Path(value).resolve(), Path(value).stat().st_size, Path(value).stat().st_mtime_ns
        return value

    return digest(stamp((job[0], *vars(job[1]).values())))
