"""The dense network's features."""

import math
from dataclasses import dataclass

import numba
import numpy as np

from radiocnn.data.dense_labels import CELL, LABELS, cell_means
from radiocnn.data.tiles import TILE
from radiocnn.network.dense import DenseNetwork
from radiocnn.summaries.block import Block
from radiocnn.summaries.channels import Piece
from radiocnn.summaries.filters import FILTER_NAMES

CELLS_PER_TILE = TILE // CELL
OTHER_CHANNELS = ("peaks",)
N_INPUTS = len(FILTER_NAMES) * CELL**2 + len(OTHER_CHANNELS)
_MATCHED = FILTER_NAMES.index("the matched filter")
_SOFTENING = 3.0  # in rms; the other channels grow only logarithmically past it
_PRIOR_PIXELS = 200  # a tile with no more valid pixels than these leans on its piece's scale
_RMS_OVER_MEAN = math.sqrt(math.pi / 2)


@dataclass(frozen=True, eq=False)
class Learned(Block):
    """The network reads cells of 2 x 2 pixels: the residual through the fixed filters, and the other ``channels``.

    Each filtered image is divided by its spread in each tile. The features then tell only of shapes, whose variances
    the fixed features hold, and they change far less from sky to sky. ``rms_ujy`` is the survey's usual rms.

    Of each predicted label, the features are the mean of a soft step at each of ``cuts``, and the log of its rms.
    A faint population hardly moves the mean of its own label, but it does move those.

    The first label is the sources' flux per cell, less ``mean_flux_ujy``, over ``flux_unit_ujy`` times the matched
    filter's spread.
    """

    network: DenseNetwork
    rms_ujy: float
    mean_flux_ujy: float
    flux_unit_ujy: float
    channels: tuple[str, ...] = OTHER_CHANNELS
    labels: tuple[str, ...] = LABELS
    cuts: tuple[float, ...] = (-0.3, 0.3, 1.0)
    cut_width: float = 0.5

    @property
    def reach(self) -> int:
        return CELL * self.network.depth

    @property
    def names(self) -> list[str]:
        return self.names_of(self.labels) * (len(self.cuts) + 1)

    @staticmethod
    def names_of(labels: tuple[str, ...]) -> list[str]:
        return [f"the predicted {label}" for label in labels]

    def inputs(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        """What the network reads, and the flux in uJy for which its first label stands in each cell."""
        filtered, n_valid = piece.filtered(self.reach), piece.n_valid
        sums = _absolute_sums(piece.filtered(), piece.valid)
        usual = sums.sum(axis=(1, 2), keepdims=True) / max(n_valid.sum(), 1) + 1e-3
        spreads = _RMS_OVER_MEAN * (sums + _PRIOR_PIXELS * usual) / (n_valid.reshape(sums.shape[1:]) + _PRIOR_PIXELS)
        others = [cell_means(piece.channel(name, self.reach)) for name in self.channels]
        softened = np.arcsinh(np.stack(others) / np.float32(_SOFTENING * self.rms_ujy))
        cells = _interleaved(filtered, (1 / spreads).astype(np.float32), softened, self.network.depth)
        return cells, self.flux_unit_ujy * spreads[_MATCHED].repeat(CELLS_PER_TILE, 0).repeat(CELLS_PER_TILE, 1)

    def sums(self, piece: Piece) -> np.ndarray:
        labels = self.network.run(self.inputs(piece)[0])
        n_valid, cuts = CELL**2 * cell_means(piece.valid.astype(np.float32)), np.array(self.cuts, np.float32)
        return _pooled(labels, n_valid, cuts, np.float32(self.cut_width)).reshape(-1, self.n_sums)

    def features(self, means: np.ndarray) -> np.ndarray:
        plain, squares = np.split(means, [-self.network.n_labels], axis=-1)
        return np.concatenate([plain, 0.5 * np.log(squares + 1e-4)], axis=-1)

    def flux_per_cell(self, piece: Piece) -> np.ndarray:
        """Of the sources, as far as peeling has left them."""
        cells, unit_ujy = self.inputs(piece)
        return self.network.run(cells)[..., 0] * unit_ujy + self.mean_flux_ujy


@numba.njit(cache=True, fastmath=True, nogil=True)
def _absolute_sums(filtered: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Over the valid pixels, (filter, tile row, tile column)."""
    sums = np.zeros((len(filtered), valid.shape[0] // TILE, valid.shape[1] // TILE))
    for i, image in enumerate(filtered):
        for y in range(valid.shape[0]):
            for column in range(sums.shape[2]):
                values, used, total = image[y, column * TILE :], valid[y, column * TILE :], np.float32(0)
                for x in range(TILE):
                    total += abs(values[x]) * used[x]
                sums[i, y // TILE, column] += total
    return sums


@numba.njit(cache=True, fastmath=True, nogil=True)
def _interleaved(filtered: np.ndarray, gains: np.ndarray, others: np.ndarray, margin: int) -> np.ndarray:
    """(row, column, channel): a cell's four pixels of each filtered image, times their tile's gain; then others."""
    n_filters, (n_others, ny, nx) = len(filtered), others.shape
    cells = np.empty((ny, nx, CELL**2 * n_filters + n_others), np.float32)
    for y in range(ny):
        row = min(max(y - margin, 0) // CELLS_PER_TILE, gains.shape[1] - 1)
        for x in range(nx):
            own, cell = gains[:, row, min(max(x - margin, 0) // CELLS_PER_TILE, gains.shape[2] - 1)], cells[y, x]
            for pixel in range(CELL**2):
                for i in range(n_filters):
                    cell[pixel * n_filters + i] = (
                        own[i] * filtered[i, CELL * y + pixel // CELL, CELL * x + pixel % CELL]
                    )
            for i in range(n_others):
                cell[CELL**2 * n_filters + i] = others[i, y, x]
    return cells


@numba.njit(cache=True, fastmath=True, nogil=True, error_model="numpy")
def _pooled(labels: np.ndarray, n_valid: np.ndarray, cuts: np.ndarray, width: float) -> np.ndarray:
    """(tile row, tile column, kind, label): the labels' steps for each cut, then their squares."""
    ny, nx, n_labels = labels.shape
    sums = np.zeros((ny // CELLS_PER_TILE, nx // CELLS_PER_TILE, len(cuts) + 1, n_labels))
    mapped = np.empty((len(cuts) + 1, CELLS_PER_TILE * n_labels), np.float32)
    for y in range(ny):
        for column in range(sums.shape[1]):
            left, right, own = column * CELLS_PER_TILE, (column + 1) * CELLS_PER_TILE, sums[y // CELLS_PER_TILE, column]
            values, weights = labels[y].ravel()[left * n_labels : right * n_labels], n_valid[y, left:right]
            for i, cut in enumerate(cuts):
                for j in range(len(values)):
                    mapped[i, j] = (values[j] - cut) / (width + abs(values[j] - cut))
            mapped[-1] = values * values
            for i in range(len(mapped)):
                own[i] += weights @ mapped[i].reshape(CELLS_PER_TILE, n_labels)
    return sums
