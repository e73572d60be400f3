"""The two learned layers of a model of format 1. Nothing trains them any more."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from radiocnn.data.tiles import TILE
from radiocnn.summaries.block import Block
from radiocnn.summaries.channels import Piece

_CELL = 4


@dataclass(frozen=True, eq=False)
class Shallow(Block):
    """The means of tanh(second(silu(first(x)))), where x is the filtered images in a cell of 4 x 4 pixels.

    Each layer is a matrix whose last row is its bias. The rows of ``first`` run over y, then x, then the filters.
    """

    first: np.ndarray
    second: np.ndarray

    @property
    def names(self) -> list[str]:
        return ["the learned filters"] * self.second.shape[1]

    def sums(self, piece: Piece) -> np.ndarray:
        (ny, nx), side = piece.valid.shape, TILE // _CELL

        def by_cell(images: np.ndarray) -> np.ndarray:
            parts = images.reshape(-1, ny // TILE, side, _CELL, nx // TILE, side, _CELL).transpose(1, 4, 2, 5, 3, 6, 0)
            return parts.reshape(len(piece.n_valid), side**2, -1)

        hidden = by_cell(piece.filtered()) @ self.first[:-1] + self.first[-1]
        learned = np.tanh((hidden * expit(hidden)) @ self.second[:-1] + self.second[-1])
        whole = by_cell(piece.valid).all(axis=-1, keepdims=True)
        return (learned * whole).sum(axis=1) / (whole.sum(axis=1) + 1e-6) * piece.n_valid[:, None]
