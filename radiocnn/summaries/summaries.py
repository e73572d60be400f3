"""All that a model keeps of a map: its blocks, in order."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np
from scipy import linalg

from radiocnn.data.dense_labels import CELL
from radiocnn.data.tiles import TILE, TileSums, cut
from radiocnn.preparation.prepare import Prepared
from radiocnn.summaries.block import Block
from radiocnn.summaries.channels import PIECE, Piece
from radiocnn.summaries.filters import FilterBank
from radiocnn.summaries.large_scales import LargeScales
from radiocnn.summaries.learned import Learned
from radiocnn.summaries.shallow import Shallow
from radiocnn.summaries.spacings import Spacings

B = TypeVar("B", bound=Block)
StoredBlock = Spacings | LargeScales | Shallow | Learned


@dataclass(frozen=True, eq=False)
class Summaries:
    """The fixed filters, and the blocks that read them. A ``Learned`` block comes last."""

    bank: FilterBank
    blocks: tuple[StoredBlock, ...] = (Spacings(), LargeScales())

    @property
    def margin(self) -> int:
        """How many pixels are read past a tile's edge."""
        return self.bank.half_width + max(block.reach for block in self.blocks)

    @cached_property
    def names(self) -> list[str]:
        return [name for block in self.blocks for name in block.names]

    def block(self, kind: type[B]) -> B:
        return next(block for block in self.blocks if isinstance(block, kind))

    @property
    def learned(self) -> Learned | None:
        return last if isinstance(last := self.blocks[-1], Learned) else None

    def with_learned(self, learned: Learned | None) -> "Summaries":
        fixed = self.blocks[: -1 if self.learned else None]
        return replace(self, blocks=(*fixed, learned) if learned else fixed)

    @property
    def n_fixed(self) -> int:
        """How many of the features come before the learned ones."""
        return len(self.with_learned(None).names)

    @property
    def learned_names(self) -> frozenset[str]:
        return frozenset(self.names[self.n_fixed :])

    def sums_of(self, block: Block) -> slice:
        """Where a block's sums lie among all."""
        return self._slices([one.n_sums for one in self.blocks], block)

    def features_of(self, block: Block) -> slice:
        return self._slices([len(one.names) for one in self.blocks], block)

    def _slices(self, sizes: list[int], block: Block) -> slice:
        spans = zip(self.blocks, pairwise(np.cumsum([0, *sizes]).tolist()), strict=True)
        return next(slice(*span) for one, span in spans if one is block)

    def of(self, prepared: Prepared) -> TileSums:
        """The sums of a prepared map's tiles, row by row."""
        grid = tuple(n // TILE for n in prepared.inner(prepared.valid).shape)
        sums = np.zeros((*grid, 1 + sum(block.n_sums for block in self.blocks)), np.float32)
        spectrum = np.zeros((TILE, TILE // 2 + 1), np.float32)
        for piece in Piece.all_of(prepared, self.bank):
            own = sums[piece.top // TILE :, piece.left // TILE :][: PIECE // TILE, : PIECE // TILE]
            own[:] = np.column_stack([piece.n_valid, *(block.sums(piece) for block in self.blocks)]).reshape(own.shape)
            spectrum += piece.spectra.sum(axis=0)
        sums = sums.reshape(-1, sums.shape[-1])
        level = np.full(len(sums), float(prepared.level.flat[0]))
        if prepared.level.size > 1:
            valid_level = prepared.inner(np.where(prepared.valid, prepared.level, 0))
            level = cut(valid_level).sum(axis=(1, 2)) / np.maximum(sums[:, 0], 1)
        return TileSums(sums[:, 0], sums[:, 1:], level, spectrum)

    def source_density(self, prepared: Prepared, beam_px: float) -> np.ndarray:
        """The sources' flux in each inner pixel: what the network predicts, plus the peaks that it never sees whole."""
        assert self.learned is not None
        density = prepared.inner(prepared.peaks) / np.float32(beam_px)
        for piece in Piece.all_of(prepared, self.bank):
            density[piece.place] += self.learned.flux_per_cell(piece).repeat(CELL, 0).repeat(CELL, 1) / CELL**2
        return np.where(prepared.inner(prepared.valid), density, np.float32(np.nan))

    def features(self, means: np.ndarray) -> np.ndarray:
        """From the pooled sums per pixel, along the last axis."""
        return np.concatenate([block.features(means[..., self.sums_of(block)]) for block in self.blocks], axis=-1)

    def jackknife(self, tiles: TileSums) -> tuple[np.ndarray, np.ndarray]:
        """One map's features without the bias of its small size, and each tile's pull on them.

        The pulls' outer products add up to (n_tiles - 1) times one whole tile's covariance.
        """
        n_valid, sums = tiles.n_valid.astype(float)[:, None] / TILE**2, tiles.sums / TILE**2
        total, area = sums.sum(axis=0, dtype=float), tiles.n_tiles
        whole, rest = self.features(total / area), area - n_valid
        moves = (whole - self.features((total - sums) / np.maximum(rest, 1e-3))) * rest
        bias = moves.sum(axis=0) / area
        return whole + bias, (moves - bias * n_valid) / np.sqrt(np.maximum(n_valid, 0.05))

    def ln_powers(self, features: np.ndarray) -> np.ndarray:
        """The logs of the variance and of two large-scale powers, (3, n_maps)."""
        spacings, powers = (features[:, self.features_of(self.block(kind))] for kind in (Spacings, LargeScales))
        return np.array([2 * spacings.mean(axis=1), powers[:, 0], powers[:, 2]])

    def gains(self) -> np.ndarray:
        """Rows of how the fixed features move when one of the images behind them is scaled by e."""
        return linalg.block_diag(*(block.gains() for block in self.with_learned(None).blocks))

    def among_fixed(self, block: Block, rows: np.ndarray) -> np.ndarray:
        """Rows over one block's features, as rows over all the fixed ones."""
        placed = np.zeros((len(rows), self.n_fixed))
        placed[:, self.features_of(block)] = rows
        return placed
