"""Tiles of 128 x 128 pixels, and their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numba
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from radiocnn.simulation.skies import Sources
from radiocnn.simulation.survey import BAND_CYCLES
from radiocnn.sky.bins import N_BINS, FluxBins

TILE = 128


@dataclass(frozen=True, eq=False)
class TileSums:
    """What a network keeps of each tile. ``sums`` (n_tiles, n) add up over tiles, as ``n_valid`` pixels do.

    ``level`` is each tile's noise over the survey's, and ``spectrum`` the tiles' summed power. ``residual_sums`` are
    those of ``Preparer.residual_sums``.
    """

    n_valid: np.ndarray
    sums: np.ndarray
    level: np.ndarray
    spectrum: np.ndarray
    residual_sums: np.ndarray = field(default_factory=lambda: np.zeros(1 + len(BAND_CYCLES)))

    @classmethod
    def joined(cls, parts: Sequence["TileSums"]) -> "TileSums":
        n_valid, sums, level = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("n_valid", "sums", "level")
        )
        totals = (np.sum([getattr(part, name) for part in parts], axis=0) for name in ("spectrum", "residual_sums"))
        return cls(n_valid, sums, level, *totals)

    def __getitem__(self, tiles: np.ndarray) -> "TileSums":
        """Some of the tiles. The spectrum and the residual stay those of all."""
        return replace(self, n_valid=self.n_valid[tiles], sums=self.sums[tiles], level=self.level[tiles])

    @property
    def n_tiles(self) -> float:
        """The valid area, in whole tiles."""
        return float(self.n_valid.sum(dtype=float)) / TILE**2

    @property
    def means(self) -> np.ndarray:
        return self.sums.sum(axis=0, dtype=float) / self.n_valid.sum(dtype=float)


def cut(image: np.ndarray, margin: int = 0, tile: int = TILE) -> np.ndarray:
    """(ny, nx, ...) to (n_tiles, side, side, ...), row by row. The image and each tile include ``margin`` all round."""
    side = tile + 2 * margin
    tiles = sliding_window_view(image, (side, side), axis=(0, 1))[::tile, ::tile]
    return np.moveaxis(tiles, (-2, -1), (2, 3)).reshape(-1, side, side, *image.shape[2:])


def join(tiles: np.ndarray) -> np.ndarray:
    """The square map that ``cut`` made these tiles from."""
    n = round(len(tiles) ** 0.5)
    return tiles.reshape(n, n, *tiles.shape[1:]).swapaxes(1, 2).reshape(n * TILE, n * TILE, *tiles.shape[3:])


def label(sources: Sources, pixels: int, bins: FluxBins) -> np.ndarray:
    """The number of sources of each bin in each tile of a square map, (n_tiles, 10)."""
    return _count(sources.x, sources.y, sources.flux_ujy, pixels // TILE, bins.edges_ujy)


@numba.njit(cache=True, nogil=True)
def _count(x: np.ndarray, y: np.ndarray, flux: np.ndarray, n: int, edges: np.ndarray) -> np.ndarray:
    counts = np.zeros((n * n, N_BINS), np.int32)
    flux_bin = 0
    for i in range(len(flux)):
        if not edges[0] <= flux[i] < edges[-1]:
            continue
        if not edges[flux_bin] <= flux[i] < edges[flux_bin + 1]:  # fluxes mostly come in order
            flux_bin = np.searchsorted(edges, flux[i], side="right") - 1
        row, column = int((y[i] + 0.5) / TILE), int((x[i] + 0.5) / TILE)
        if row < n and column < n:
            counts[row * n + column, flux_bin] += 1
    return counts
