"""The CNN paper's errors (section 4): the spread of the map-wide residual over test maps."""

from dataclasses import dataclass

import numpy as np

from bayes.hdi import hdi


@dataclass(frozen=True, eq=False)
class Residuals:
    """Predicted and true sources, (n_maps, n_tiles, 10)."""

    predicted: np.ndarray
    true: np.ndarray

    @property
    def delta_r(self) -> np.ndarray:
        """Equation 4.1."""
        return self.predicted - self.true

    @property
    def z(self) -> np.ndarray:
        """Equation 4.2, NaN where a tile has no source in the bin."""
        return self.delta_r / np.where(self.true > 0, self.true, np.nan)

    @property
    def mean_z(self) -> np.ndarray:
        """Equation 4.3, (n_maps, 10), over the tiles that have sources."""
        return np.nansum(self.z, axis=1) / np.maximum((self.true > 0).sum(axis=1), 1)

    @property
    def mean_delta_r(self) -> np.ndarray:
        return self.delta_r.mean(axis=1)

    @property
    def sigma_l(self) -> np.ndarray:
        """The sampling error of each map's mean label, (n_maps, 10)."""
        return np.sqrt(((self.true - self.true.mean(axis=1, keepdims=True)) ** 2).sum(axis=1)) / self.true.shape[1]

    @property
    def sigma(self) -> np.ndarray:
        return self.mean_delta_r.std(axis=0)

    @property
    def hdi68(self) -> np.ndarray:
        return hdi(self.mean_delta_r, 0.68)


@dataclass(frozen=True, eq=False)
class MapErrors:
    """For maps of each of ``n_tiles``, the map-wide residuals per tile of the calibration maps, (n_cases, 10)."""

    n_tiles: tuple[int, ...]
    residuals: tuple[np.ndarray, ...]
    sigma: np.ndarray  # these three are for the largest maps
    hdi68: np.ndarray
    sigma_l: np.ndarray

    def draws(self, per_tile: np.ndarray, n_tiles: float) -> np.ndarray:
        """The estimate less each known residual, at the largest calibrated area that the map reaches."""
        area = max(int(np.searchsorted(self.n_tiles, n_tiles + 1e-6)) - 1, 0)
        return np.maximum(per_tile - self.residuals[area], 0)
