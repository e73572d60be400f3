"""Data sets on disk: versioned HDF5, one group a map."""

import io
import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from h5py._objects import phil
from isal import isal_zlib

from bayes.curve import CountCurve
from radiocnn.data.recipe import LabelledMap, Recipe
from radiocnn.data.recipe_files import shareable
from radiocnn.data.tiles import TILE, join
from radiocnn.runtime.limits import require_disk
from radiocnn.runtime.output import whole
from radiocnn.runtime.records import Arrays, from_record, to_record
from radiocnn.runtime.refusal import Refusal, reading
from radiocnn.runtime.work import digest, home, resumable_map, work_folder
from radiocnn.simulation.simulator import SPLITS, Truth

FORMAT_VERSION = 2
_BYTES_PER_TILE = TILE * TILE * 2 * 2


@dataclass(frozen=True, eq=False)
class DataSet:
    """A stored data set. Like a recipe it gives map k of a split, and it also gives single tiles."""

    path: Path
    recipe: Recipe

    @classmethod
    def open(cls, path: str | Path) -> "DataSet":
        with reading(path, "radiocnn data set"), h5py.File(path) as file:
            if file.attrs["format_version"] > FORMAT_VERSION:
                raise Refusal(f"{path} was written by a newer radiocnn; upgrade to read it.")
            arrays = {name: values[()] for name, values in file["recipe/arrays"].items()}
            recipe = from_record(Recipe, json.loads(file["recipe/json"][()]), arrays)
            return cls(Path(path).resolve(), replace(recipe, name=str(path)))

    def count(self, split: str) -> int:
        return self.recipe.count(split)

    def get(self, split: str, k: int) -> LabelledMap:
        with reading(self.path, "radiocnn data set"), h5py.File(self.path) as file:
            group = file[f"{split}/{k}"]
            image = join(self._in_ujy(group["tiles"][()]))
            curve = CountCurve(group["ln_s"][()], group["ln_n"][()])
            truth = Truth(curve, group["nuisance_z"][()], float(group.attrs["level"]))
            return LabelledMap(image[..., 0], image[..., 1], group["labels"][()], truth)

    def _in_ujy(self, stored: np.ndarray) -> np.ndarray:
        return stored.astype(np.float32) * np.float32(self.recipe.simulator.survey.noise_ujy)


MapSource = Recipe | DataSet


def recipe_digest(recipe: Recipe) -> str:
    return digest(recipe.simulator, recipe.test_pixels, recipe.n_maps)


def require_room(recipe: Recipe, path: str | Path) -> None:
    """Refuse a data set that cannot fit, with its pieces. Call it before the workers start."""
    n_bytes = sum(recipe.count(split) * recipe.tiles_per_map(split) for split in SPLITS) * _BYTES_PER_TILE
    for place in (home() / "work", Path(path)):
        require_disk(2 * n_bytes, place, f"Simulating {recipe.name}", "ask for fewer or smaller maps")


def write_data_set(recipe: Recipe, path: str | Path, overwrite: bool = False) -> DataSet:
    items = [(split, k) for split in SPLITS for k in range(recipe.count(split))]
    with work_folder("simulate", recipe.simulator, recipe.test_pixels) as work:
        pieces = resumable_map(partial(_piece, recipe), items, work, "Simulating maps")
        # Through a Python file, a full disk is an OSError; HDF5's own driver raises a RuntimeError of several lines.
        with whole(path, overwrite) as draft, draft.open("w+b") as handle, h5py.File(handle, "w") as file:
            arrays: Arrays = {}
            file["recipe/json"] = json.dumps(to_record(shareable(recipe), arrays, "recipe"))
            file.create_group("recipe/arrays").update(arrays)
            for (split, k), piece in zip(items, pieces, strict=True):
                with h5py.File(piece) as source:
                    source.copy("map", file.require_group(split), str(k))
            file.attrs.update(
                format_version=FORMAT_VERSION,
                seed=recipe.simulator.seed,
                digest=recipe_digest(recipe),
                tile_unit_ujy=recipe.simulator.survey.noise_ujy,
                bin_edges_ujy=recipe.simulator.bins.edges_ujy,
            )
    return DataSet.open(path)


def _piece(recipe: Recipe, item: tuple[str, int]) -> bytes:
    """One map as a small HDF5 file, so that workers do the compressing."""
    made = recipe.get(*item)
    tiles = made.half_precision_tiles(recipe.simulator.survey.noise_ujy)
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        group = file.create_group("map")
        stored = group.create_dataset(
            "tiles", tiles.shape, "<f2", chunks=(1, TILE, TILE, 2), compression=1, shuffle=True
        )
        for i, tile in enumerate(tiles):  # HDF5's shuffle and deflate filters, but five times as fast
            shuffled = tile.view(np.uint8).reshape(-1, 2).T.tobytes()
            chunk = isal_zlib.compress(shuffled)
            # HDF5 is not thread-safe, and h5py leaves this one call outside its lock. A Dask worker's
            # profiler holds on to our frames, and so frees their HDF5 objects later, from its own thread.
            with phil:
                stored.id.write_direct_chunk((i, 0, 0, 0), chunk)
        curve = made.truth.curve
        group.update(labels=made.labels, ln_s=curve.ln_s, ln_n=curve.ln_n, nuisance_z=made.truth.nuisance_z)
        group.attrs["level"] = made.truth.level
    return buffer.getvalue()
