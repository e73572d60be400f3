"""Shuffled batches of tiles, streamed from disk."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from radiocnn.data.store import MapSource
from radiocnn.data.tiles import TILE
from radiocnn.runtime.limits import require_disk
from radiocnn.runtime.parallel import parallel_map
from radiocnn.runtime.progress import tracked
from radiocnn.runtime.refusal import Refusal


class TileFile:
    """One split's tiles, unpacked into a scratch file: inflating them in every epoch would slow training by half."""

    def __init__(self, data: MapSource, split: str, path: Path) -> None:
        n_maps, per_map = data.count(split), data.recipe.tiles_per_map(split)
        if not n_maps:
            raise Refusal(f"{data.recipe.name} has no {split} maps; set maps.{split} in its recipe.")
        self.unit_ujy = np.float32(data.recipe.simulator.survey.noise_ujy)
        path.unlink(missing_ok=True)
        require_disk(
            n_maps * per_map * TILE * TILE * 4, path, f"Training on {data.recipe.name}", "set RADIOCNN_HOME elsewhere"
        )
        labels, maxima = [], []
        with path.open("wb") as file:
            maps = parallel_map(partial(_unpacked, data, split, self.unit_ujy), range(n_maps))
            for tiles, own_labels, own_maxima in tracked(maps, f"Unpacking {split} tiles", n_maps):
                file.write(tiles.data)
                labels.append(own_labels)
                maxima.append(own_maxima)
        self.tiles = np.memmap(path, np.float16, "r", shape=(n_maps * per_map, TILE, TILE, 2))
        self.labels = np.concatenate(labels).astype(np.float32)
        self.maxima_ujy = np.max(maxima, axis=0)

    def batches(self, size: int, rng: np.random.Generator | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Tiles (n, 128, 128, 2) in uJy/beam and their labels (n, 10)."""
        order = np.arange(len(self.tiles)) if rng is None else rng.permutation(len(self.tiles))
        for chosen in np.split(order, range(size, len(order), size)):
            yield np.multiply(self.tiles[chosen], self.unit_ujy, dtype=np.float32), self.labels[chosen]


def _unpacked(data: MapSource, split: str, unit_ujy: np.float32, k: int) -> tuple[np.ndarray, ...]:
    """Map ``k``'s tiles at half precision, their labels, and each channel's maximum."""
    made = data.get(split, k)
    maxima_ujy = np.array([made.restored.max(), made.residual.max()])
    return made.half_precision_tiles(float(unit_ujy)), made.labels, maxima_ujy
