"""A trained model: what every kind has in common, and what each must offer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from bayes.prior import CountPrior
from radiocnn.calibration.discrepancy import Discrepancy
from radiocnn.data.recipe import Recipe
from radiocnn.data.store import MapSource
from radiocnn.data.tiles import TILE, TileSums
from radiocnn.emulation.posterior import Fit
from radiocnn.network.quiet import keras
from radiocnn.network.training import History
from radiocnn.preparation.levels import Levels
from radiocnn.preparation.masks import Thresholds
from radiocnn.preparation.prepare import Prepared, Preparer
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.priors import count_prior
from radiocnn.simulation.survey import Survey
from radiocnn.sky.bins import FluxBins

if TYPE_CHECKING:
    from radiocnn.model.evaluation import Trials

LEVEL_SLACK = 1.15  # parts of a map whose noise is further than this from a model's range are left out


class Network(Protocol):
    """It reads ``margin`` pixels past a tile's edge, and no pixel within ``guard`` of a blank counts."""

    name: ClassVar[str]

    @property
    def margin(self) -> int: ...

    @property
    def guard(self) -> int: ...

    @property
    def model(self) -> keras.Model | None: ...

    def with_weights(self, weights: tuple[np.ndarray, ...]) -> Self: ...

    def summarise(self, prepared: Prepared) -> TileSums: ...


@dataclass(frozen=True, eq=False)
class Estimate:
    """Draws of the sources per deg2 in each bin, (n_draws, 10), and the pooled network's fit."""

    draws: np.ndarray
    fit: Fit | None = None


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """A network with the recipe that taught it, and so its survey and prior, and its calibration.

    ``settings`` are the hyperparameters as JSON. ``label`` says where the model was loaded from or registered.
    """

    least_area: ClassVar[str]  # that a map must have, in words

    recipe: Recipe
    network: Network
    thresholds: Thresholds
    calibration: object = None
    settings: str = "{}"
    parent: str = ""
    label: str = "unregistered"
    discrepancy: Discrepancy | None = None  # what its simulations miss of real maps

    @property
    def survey(self) -> Survey:
        return self.recipe.simulator.survey

    @property
    def bins(self) -> FluxBins:
        return self.recipe.simulator.bins

    @property
    def tile_deg2(self) -> float:
        return TILE**2 * self.survey.pixel_deg2

    @property
    def preparer(self) -> Preparer:
        return Preparer(self.survey, self.thresholds, self.network.margin, self.network.guard)

    @cached_property
    def prior(self) -> CountPrior:
        sky = self.recipe.simulator.sky
        return sky if isinstance(sky, CountPrior) else count_prior(sky.centre, self.bins)

    @cached_property
    def prior_draws(self) -> np.ndarray:
        rng = np.random.default_rng(0)
        return np.array([self.recipe.simulator.sky.draw(rng).integrate(self.bins.edges_ujy) for _ in range(1000)])

    def named(self, label: str) -> Self:
        return replace(self, label=label)

    @classmethod
    def suited(cls, data: MapSource) -> MapSource:
        """``data``, or other maps of its recipe if this kind of model cannot learn from those."""
        return data

    @classmethod
    @abstractmethod
    def shortened(cls, data: MapSource, settings: Any, fraction: float) -> tuple[MapSource, Any]:
        """For a fraction of the training."""

    @classmethod
    @abstractmethod
    def trained_network(
        cls, data: MapSource, thresholds: Thresholds, settings: Any, seed: int, work: Path, parent: Any
    ) -> tuple[Network, History]:
        """``settings`` and the ``parent`` network are of this kind's own types."""

    @abstractmethod
    def calibrated_by(self, trials: "Trials") -> Self: ...

    @abstractmethod
    def calibrated_draws(self, draws: np.ndarray, n_tiles: float, misfit: float, n_features: int) -> np.ndarray:
        """From those that the model gives without its calibration."""

    @property
    def least_count(self) -> float:
        """Any lower answer, per deg2, is scored as this."""
        return 1e-3

    @abstractmethod
    def usable_levels(self, levels: Levels, scale: float) -> Levels:
        """For a map whose typical noise is ``scale`` times the survey's."""

    @abstractmethod
    def estimate(
        self, tiles: TileSums, own_clean: bool, n_draws: int, rng: np.random.Generator, small: bool = False
    ) -> Estimate:
        """From what the network kept of some tiles. With ``own_clean``, the depth of CLEAN is known."""

    def checked_estimate(
        self, name: str, tiles: TileSums, own_clean: bool, n_draws: int, rng: np.random.Generator, small: bool
    ) -> Estimate:
        """The same, or a refusal if the model can tell that the map ``name`` is unlike its simulations."""
        return self.estimate(tiles, own_clean, n_draws, rng, small)

    def best_fit(self, prepared: Prepared) -> Fit | None:
        """Of a part of a map, if the model makes fits and the part is large enough."""
        return None

    def per_tile(self, tiles: TileSums) -> np.ndarray:
        """The sources of each bin in each tile; with no columns, if the model answers only for a whole map."""
        return tiles.sums[:, :0]

    @abstractmethod
    def share(self, tiles: TileSums, estimate: Estimate) -> dict[str, np.ndarray]:
        """What ``united`` needs of one field, to be averaged over the fields by area."""

    @abstractmethod
    def united(
        self,
        name: str,
        mean: Mapping[str, Any],
        n_tiles: float,
        own_clean: bool,
        n_draws: int,
        rng: np.random.Generator,
    ) -> Estimate:
        """Of many fields. Besides their shares, ``mean`` has ``ln_level`` and ``small``."""

    def forecast(self, area_deg2: float, n_draws: int, rng: np.random.Generator) -> Estimate:
        """For a map of the prior's central sky whose features came out exactly at their mean."""
        raise Refusal(f"The model {self.label} is a {self.network.name} network, and a forecast needs a pooled one.")

    def learned_gain(self, area_deg2: float) -> np.ndarray | None:
        """How many times wider each bin's forecast is from fixed features alone, if there are both kinds."""
        return None

    @property
    def sees_sources(self) -> bool:
        return False

    def source_density(self, prepared: Prepared) -> np.ndarray:
        """The predicted flux of sources in each inner pixel, in the unit of ``prepared``, if it ``sees_sources``."""
        raise NotImplementedError
