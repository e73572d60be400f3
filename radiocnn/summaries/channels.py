"""A piece of a prepared map, as the named images that the blocks read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from radiocnn.data.power import tile_spectra
from radiocnn.data.tiles import TILE, cut
from radiocnn.preparation.prepare import Prepared
from radiocnn.summaries.filters import FilterBank

PIECE = 4 * TILE

CHANNELS: dict[str, Callable[[Prepared], np.ndarray]] = {
    "residual": lambda prepared: prepared.peeled,
    "peaks": lambda prepared: prepared.peaks,
}
"""The two add up to the restored map. Our own peeling parts them, so they mean the same whoever ran CLEAN."""


@dataclass(frozen=True, eq=False)
class Piece:
    """Up to 4 x 4 tiles, whose first pixel is (``top``, ``left``) of the inner part of ``prepared``."""

    prepared: Prepared
    bank: FilterBank
    top: int = 0
    left: int = 0

    @classmethod
    def all_of(cls, prepared: Prepared, bank: FilterBank) -> Iterator["Piece"]:
        """Those that have a valid pixel."""
        ny, nx = prepared.inner(prepared.valid).shape
        pieces = (cls(prepared, bank, top, left) for top in range(0, ny, PIECE) for left in range(0, nx, PIECE))
        return (piece for piece in pieces if piece.valid.any())

    @property
    def place(self) -> tuple[slice, slice]:
        return np.s_[self.top : self.top + PIECE, self.left : self.left + PIECE]

    @cached_property
    def valid(self) -> np.ndarray:
        return self.prepared.inner(self.prepared.valid)[self.place]

    @cached_property
    def n_valid(self) -> np.ndarray:
        """The valid pixels of each tile."""
        return np.count_nonzero(cut(self.valid), axis=(1, 2))

    @cached_property
    def spectra(self) -> np.ndarray:
        """Of the residual in each tile."""
        return tile_spectra(cut(self.channel("residual")), cut(self.valid))

    def channel(self, name: str, margin: int = 0) -> np.ndarray:
        """In uJy/beam, with ``margin`` more pixels all round."""
        top, left = (start + self.prepared.margin - margin for start in (self.top, self.left))
        ny, nx = (n + 2 * margin for n in self.valid.shape)
        return CHANNELS[name](self.prepared)[top : top + ny, left : left + nx]

    def filtered(self, margin: int = 0) -> np.ndarray:
        """The residual through each fixed filter, (n_filters, ny, nx), with ``margin`` more pixels all round."""
        spare = self.prepared.margin - self.bank.half_width - margin
        return self._filtered[:, spare : -spare or None, spare : -spare or None]

    @cached_property
    def _filtered(self) -> np.ndarray:
        return self.bank.apply(self.channel("residual", self.prepared.margin))
