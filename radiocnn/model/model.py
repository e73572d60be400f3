"""A trained model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayes.prior import CountPrior
from radiocnn.calibration.discrepancy import Discrepancy
from radiocnn.calibration.paper_errors import MapErrors
from radiocnn.calibration.widening import Widening
from radiocnn.data.recipe import Recipe
from radiocnn.data.tiles import TILE, TileSums
from radiocnn.network.paper import PaperNetwork
from radiocnn.network.pooled import PooledNetwork
from radiocnn.network.posterior import Allowance, Fit, Zone
from radiocnn.preparation.masks import Thresholds
from radiocnn.preparation.prepare import Preparer
from radiocnn.simulation.priors import count_prior
from radiocnn.simulation.survey import Survey
from radiocnn.sky.bins import FluxBins


@dataclass(frozen=True, eq=False)
class Estimate:
    """Draws of the sources per deg2 in each bin, (n_draws, 10), and the pooled network's fit."""

    draws: np.ndarray
    fit: Fit | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """A network with the recipe that taught it, and so its survey and prior, and its calibration.

    ``settings`` are the hyperparameters as JSON. ``label`` says where the model was loaded from or registered.
    """

    recipe: Recipe
    network: PooledNetwork | PaperNetwork
    thresholds: Thresholds
    calibration: Widening | MapErrors | None = None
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
        """A source that a blank cuts is peeled wrongly, out to about a filter's reach; so the guard is twice that."""
        return Preparer(self.survey, self.thresholds, self.network.margin, 2 * self.network.margin)

    @cached_property
    def prior(self) -> CountPrior:
        sky = self.recipe.simulator.sky
        return sky if isinstance(sky, CountPrior) else count_prior(sky.centre, self.bins)

    @cached_property
    def prior_draws(self) -> np.ndarray:
        rng = np.random.default_rng(0)
        return np.array([self.recipe.simulator.sky.draw(rng).integrate(self.bins.edges_ujy) for _ in range(1000)])

    def named(self, label: str) -> "Model":
        return replace(self, label=label)

    def estimate(
        self, tiles: TileSums, own_clean: bool, n_draws: int, rng: np.random.Generator, small: bool = False
    ) -> Estimate:
        """From what the network kept of some tiles. With ``own_clean``, the depth of CLEAN is known."""
        if isinstance(self.network, PaperNetwork):
            per_tile = tiles.means * TILE**2
            if isinstance(self.calibration, MapErrors):
                return Estimate(self.calibration.draws(per_tile, tiles.n_tiles) / self.tile_deg2)
            return Estimate(per_tile[None] / self.tile_deg2)
        return self.posterior(self.network.zones(tiles, self.survey, small), own_clean, n_draws, rng)

    def posterior(self, zones: list[Zone], own_clean: bool, n_draws: int, rng: np.random.Generator) -> Estimate:
        fit = self.fit(zones, own_clean, n_draws, rng)
        parts = np.array_split(fit.curves.ln_n, math.ceil(n_draws / 500))
        draws = np.concatenate([replace(fit.curves, ln_n=part).integrate(self.bins.edges_ujy) for part in parts])
        if isinstance(self.calibration, Widening):
            draws = self.calibration.apply(draws, sum(zone.n_tiles for zone in zones), fit.misfit, fit.n_features)
        return Estimate(draws, fit)

    def fit(self, zones: list[Zone], own_clean: bool, n_draws: int, rng: np.random.Generator) -> Fit:
        """The pooled network's posterior before calibration."""
        assert isinstance(self.network, PooledNetwork)
        allowance = Allowance()
        if (missed := self.discrepancy) is not None:
            beams_per_tile = TILE**2 / self.survey.beam_px
            changes = partial(missed.changes, self.survey.noise_ujy) if missed.counts else None
            allowance = Allowance(changes, missed.beams / beams_per_tile, missed.free_filters)
        return self.network.fit(zones, self.prior, ("clean_depth",) * own_clean, allowance, n_draws, rng)
