"""Many fields of one survey as one result.

Each field is counted alone, and the model unites what they share. A field of a few tiles says too little for that. The
tiles of all such fields are pooled, and counted as one field.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np

from radiocnn.data.tiles import TileSums
from radiocnn.model.model import Model
from radiocnn.model.prediction import N_DRAWS, Observed, checked_estimate, counts_of, observe, predict, with_detected
from radiocnn.preparation.field import Field
from radiocnn.preparation.fields import Fields, Job, stamps
from radiocnn.preparation.overview import summed
from radiocnn.preparation.primary_beam import Fading, require_no_fading
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.work import Arrays, pack, resumable_map, unpack, work_folder
from radiocnn.sky.counts import Counts
from radiocnn.sky.overlap import Ceded

_FIELD_DRAWS, _SMALL_FIELD_DRAWS = 400, 30
_COLUMNS = ("area_deg2", "noise_ujy", "n", "n_std")


@contextmanager
def count_fields(model: Model, fields: Fields, jobs: Sequence[Job], seed: int) -> Iterator[Counts]:
    """The counts of one field, or of several together. Finished fields are kept until the block ends well."""
    rng = np.random.default_rng(seed)
    if not fields.listed:
        yield predict(model, observe(model, fields.first), rng).noting(**fields.meta)
        return
    own = {i: stamps(jobs[i]) for i in fields.used}
    by_name = {fields.names[i]: stamp for i, stamp in own.items()}
    keys = [
        (own[i], [by_name[mask.other.name] for mask in field.image.masks if isinstance(mask, Ceded)])
        for i, field in fields.used.items()
    ]
    with work_folder("infer", model.network, model.calibration, seed, fields.names) as work:
        paths = resumable_map(partial(_one_field, model, seed), [*fields.used.values()], work, "Counting fields", keys)
        found = dict(zip(fields.used, map(unpack, paths), strict=True))
        try:
            counts = _together(model, fields, found, rng)
            counts = with_detected(model, counts.showing(detected=summed([found[i] for i in fields.used])), rng)
        except Refusal as error:  # no second run would mend it, so the pieces may go
            refusal = error
        else:
            rows = {i: {name: found[i][name] for name in _COLUMNS} for i in fields.used}
            yield counts.noting(**fields.meta).showing(**fields.diagnostics(rows))
            return
    raise refusal


def _one_field(model: Model, seed: int, field: Field) -> bytes:
    try:
        observed, rng = observe(model, field, in_survey=True), np.random.default_rng(seed)
        if not observed.small:
            return pack(count_field(model, observed, rng))
        draws = model.estimate(observed.tiles, observed.own_clean, _SMALL_FIELD_DRAWS, rng, small=True).draws
        fading = {"fading": astuple(observed.fading)} if observed.fading else {}
        return pack(_row(observed, draws) | fading | vars(observed.tiles[observed.tiles.n_valid > 0]))
    except Refusal as refusal:
        return pack({"refused": str(refusal)})
    except (ArithmeticError, ValueError) as error:  # one freak among a thousand fields must not stop the rest
        return pack({"refused": f"{field.name} could not be fitted ({error})."})


def _together(model: Model, fields: Fields, found: dict[int, Arrays], rng: np.random.Generator) -> Counts:
    for i, field in found.items():
        if "refused" in field:
            fields.leave_out(i, str(field["refused"]))
    small = [i for i in fields.used if "sums" in found[i]]
    members = [found[i] for i in fields.used if i not in small]
    if small:
        pooled = _pooled(model, [found[i] for i in small])
        if not members:
            return predict(model, replace(pooled, name=fields.name), rng)
        try:
            members.append(count_field(model, pooled, rng))
        except Refusal as refusal:
            for i in small:
                fields.leave_out(i, str(refusal))
    return count_union(model, members, rng)


def _pooled(model: Model, fields: Sequence[Arrays]) -> Observed:
    names = ("n_valid", "sums", "level", "spectrum", "residual_sums")
    tiles = TileSums.joined([TileSums(*(field[name] for name in names)) for field in fields])
    areas = [float(field["area_deg2"]) for field in fields]
    meta = {
        name: float(np.average([one[name] for one in fields], weights=areas)) for name in ("frequency_hz", "noise_ujy")
    }
    own_clean, ratio = all(field["own_clean"] for field in fields), sum(areas) / tiles.n_tiles / model.tile_deg2
    name = f"The pool of {len(fields)} small fields"
    require_no_fading([Fading(*field["fading"]) for field in fields if "fading" in field], name)
    return Observed(name, tiles, own_clean, ratio, meta | {"area_deg2": sum(areas)}, {}, small=True)


def _row(observed: Observed, draws: np.ndarray) -> dict[str, Any]:
    draws = draws / observed.pixel_ratio
    row = {name: observed.meta[name] for name in ("area_deg2", "frequency_hz", "noise_ujy")}
    row |= observed.diagnostics.get("detected", {})
    return row | {"n": np.median(draws, axis=0), "n_std": draws.std(axis=0), "own_clean": observed.own_clean}


def count_field(model: Model, observed: Observed, rng: np.random.Generator) -> dict[str, Any]:
    """One field's counts, and what the union needs of it."""
    estimate, tiles = checked_estimate(model, observed, rng, _FIELD_DRAWS), observed.tiles
    used = tiles[tiles.n_valid > 0]
    found = _row(observed, estimate.draws) | {
        "n_tiles": tiles.n_tiles,
        "small": observed.small,
        "ln_level": np.average(np.log(used.level), weights=used.n_valid),
    }
    return found | model.share(tiles, estimate)


def count_union(model: Model, fields: Sequence[Arrays], rng: np.random.Generator) -> Counts:
    weights = [field["n_tiles"] for field in fields]
    mean = {
        key: np.average([field[key] for field in fields], axis=0, weights=weights)
        for key in fields[0]
        if key not in ("numbers", "response")
    }
    n_tiles, area_deg2 = (float(sum(field[key] for field in fields)) for key in ("n_tiles", "area_deg2"))
    own_clean = all(field["own_clean"] for field in fields)
    estimate = model.united(f"The union of {len(fields)} maps", mean, n_tiles, own_clean, N_DRAWS, rng)
    meta = {"frequency_hz": float(mean["frequency_hz"]), "area_deg2": area_deg2}
    return counts_of(model, estimate, area_deg2 / (n_tiles * model.tile_deg2), meta)
