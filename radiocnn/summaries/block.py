"""What a block of features must offer."""

from abc import ABC, abstractmethod

import numpy as np

from radiocnn.summaries.channels import Piece


class Block(ABC):
    """Sums over each tile's valid pixels, which add up over a map of any size, and the features that follow.

    A block is a frozen dataclass that holds its whole definition. ``Summaries`` lists the kinds that a model may store.
    """

    @property
    def reach(self) -> int:
        """How many pixels it reads past a tile's edge, beyond the fixed filters' own."""
        return 0

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """What each feature shows, in words that fit a refusal."""

    @property
    def n_sums(self) -> int:
        return len(self.names)

    @abstractmethod
    def sums(self, piece: Piece) -> np.ndarray:
        """(n_tiles, n_sums), row by row."""

    def features(self, means: np.ndarray) -> np.ndarray:
        """From the sums per valid pixel, along the last axis."""
        return means

    def gains(self) -> np.ndarray:
        """Rows of how the features move when one of the images behind them is scaled by e."""
        return np.eye(len(self.names))
