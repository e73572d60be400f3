"""The power on large scales, which shows clustering. No filter reaches that far."""

from dataclasses import dataclass

import numpy as np

from radiocnn.data.power import band_power, tile_spectra
from radiocnn.data.tiles import cut
from radiocnn.summaries.block import Block
from radiocnn.summaries.channels import Piece

BETWEEN_TILES = "the power between tiles"


@dataclass(frozen=True)
class LargeScales(Block):
    """The log of the power between neighbouring tiles, and in bands with ``band_edges`` in cycles per tile."""

    band_edges: tuple[float, ...] = (0.5, 1.5, 2.5, 3.7, 5.2, 7.3)

    @property
    def names(self) -> list[str]:
        return [BETWEEN_TILES] + ["the power on large scales"] * (len(self.band_edges) - 1)

    def sums(self, piece: Piece) -> np.ndarray:
        return self.of_image(piece.channel("residual"), piece.valid, piece.spectra)

    def of_image(self, image: np.ndarray, valid: np.ndarray, spectra: np.ndarray | None = None) -> np.ndarray:
        """The first column is the squared offset of a tile's mean from that of the whole image."""
        n_valid, totals = (cut(array).sum(axis=(1, 2), dtype=float) for array in (valid, image * valid))
        between = (totals - n_valid * totals.sum() / n_valid.sum()) ** 2
        spectra = tile_spectra(cut(image), cut(valid)) if spectra is None else spectra
        return np.column_stack([between, band_power(spectra, self.band_edges)])

    def features(self, means: np.ndarray) -> np.ndarray:
        return np.log(means + 0.2 * means[..., -1:] + 1e-30)
