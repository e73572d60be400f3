"""A model with the CNN paper's network: the mean of its answers for the tiles, with the errors of whole maps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from radiocnn.calibration.paper_errors import MapErrors
from radiocnn.data.store import MapSource
from radiocnn.data.tiles import TILE, TileSums
from radiocnn.model.evaluation import Trials
from radiocnn.model.model import LEVEL_SLACK, Estimate, Model
from radiocnn.network.paper import PaperNetwork, train_paper
from radiocnn.network.settings import PaperSettings
from radiocnn.network.training import History
from radiocnn.preparation.levels import Levels
from radiocnn.preparation.masks import Thresholds
from radiocnn.runtime.work import digest


@dataclass(frozen=True, eq=False)
class PaperModel(Model):
    least_area: ClassVar[str] = "one whole tile of 128 x 128 pixels"

    network: PaperNetwork
    calibration: MapErrors | None = None

    @classmethod
    def shortened(cls, data: MapSource, settings: PaperSettings, fraction: float) -> tuple[MapSource, PaperSettings]:
        return data, settings.model_copy(update={"epochs": math.ceil(settings.epochs * fraction)})

    @classmethod
    def trained_network(
        cls,
        data: MapSource,
        thresholds: Thresholds,
        settings: PaperSettings,
        seed: int,
        work: Path,
        parent: PaperNetwork | None,
    ) -> tuple[PaperNetwork, History]:
        checkpoint = work / f"{digest(settings.model_dump(exclude={'epochs'}), data.recipe.n_maps, seed, parent)}.npz"
        return train_paper(data, settings, seed, work, checkpoint, parent)

    def calibrated_by(self, trials: Trials) -> Self:
        whole = trials.residuals()
        residuals = tuple(trials.residuals(area).mean_delta_r for area in range(len(trials.n_tiles)))
        errors = MapErrors(trials.n_tiles, residuals, whole.sigma, whole.hdi68, whole.sigma_l.mean(axis=0))
        return replace(self, calibration=errors)

    def calibrated_draws(self, draws: np.ndarray, n_tiles: float, misfit: float, n_features: int) -> np.ndarray:
        if self.calibration is None:
            return draws
        return self.calibration.draws(draws[0] * self.tile_deg2, n_tiles) / self.tile_deg2

    @property
    def least_count(self) -> float:
        """One source a tile, since the network may answer less than none."""
        return 1 / self.tile_deg2

    def usable_levels(self, levels: Levels, scale: float) -> Levels:
        """The network cannot rescale fluxes, so it takes only the parts that have its own noise."""
        fits = np.abs(np.log(levels.seen)) < math.log(LEVEL_SLACK)
        return replace(levels, relative=np.where(fits, 1.0, 2.0), gain=None, usable=(0.5, 1.001))

    def estimate(
        self, tiles: TileSums, own_clean: bool, n_draws: int, rng: np.random.Generator, small: bool = False
    ) -> Estimate:
        return self._of_means(tiles.means, tiles.n_tiles)

    def per_tile(self, tiles: TileSums) -> np.ndarray:
        return tiles.sums

    def share(self, tiles: TileSums, estimate: Estimate) -> dict[str, np.ndarray]:
        return {"means": tiles.means}

    def united(
        self,
        name: str,
        mean: Mapping[str, Any],
        n_tiles: float,
        own_clean: bool,
        n_draws: int,
        rng: np.random.Generator,
    ) -> Estimate:
        return self._of_means(mean["means"], n_tiles)

    def _of_means(self, per_pixel: np.ndarray, n_tiles: float) -> Estimate:
        return Estimate(self.calibrated_draws(per_pixel[None] * TILE**2 / self.tile_deg2, n_tiles, 0.0, 1))
