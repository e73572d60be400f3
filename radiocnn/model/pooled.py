"""A model with the pooled network: summaries, then an emulator, then a posterior."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from bayes.prior import CountPrior
from radiocnn.calibration.stripes import require_no_stripes
from radiocnn.calibration.widening import Widening
from radiocnn.data.store import DataSet, MapSource
from radiocnn.data.tiles import TILE, TileSums
from radiocnn.emulation.inputs import Inputs
from radiocnn.emulation.misfits import require_explained, require_no_clouds
from radiocnn.emulation.pooled import PooledNetwork
from radiocnn.emulation.posterior import Allowance, FeatureLikelihood, Fit
from radiocnn.emulation.streaming import fit_head, simulated_features
from radiocnn.emulation.zones import Zone, Zoning
from radiocnn.model.evaluation import Trials
from radiocnn.model.model import LEVEL_SLACK, Estimate, Model
from radiocnn.network.settings import PooledSettings
from radiocnn.network.training import History
from radiocnn.preparation.levels import Levels
from radiocnn.preparation.masks import Thresholds
from radiocnn.preparation.prepare import Prepared, Preparer
from radiocnn.runtime.limits import require_memory
from radiocnn.simulation.priors import central_counts, count_prior
from radiocnn.simulation.sidelobes import Residual
from radiocnn.summaries.channels import PIECE
from radiocnn.summaries.teaching import taught_summaries

_FEWEST_SKIES = 150
_BYTES_PER_TILE = 1000  # every tile's pulls, in their pieces and joined


@dataclass(frozen=True, eq=False)
class PooledModel(Model):
    least_area: ClassVar[str] = "a fifth of a tile"

    network: PooledNetwork
    calibration: Widening | None = None

    @classmethod
    def suited(cls, data: MapSource) -> MapSource:
        """The head must tell some forty inputs apart, so it needs hundreds of free-form skies, however small."""
        recipe, simulator = data.recipe, data.recipe.simulator
        if (contrast := simulator.noise_contrast) > 1:
            # Each zone of a map is fitted at its own level, so the head is taught with even maps at all those levels.
            levels = simulator.levels[0] / math.sqrt(contrast), simulator.levels[-1] * math.sqrt(contrast)
            return cls.suited(replace(recipe, simulator=replace(simulator, levels=levels, noise_contrast=1.0)))
        sky = simulator.sky
        if not isinstance(sky, CountPrior):
            centre = central_counts(simulator.survey.frequency_hz, simulator.bins, table=sky.centre)
            sky = count_prior(centre, simulator.bins)
        elif data.count("train") >= _FEWEST_SKIES and recipe.tiles_per_map("train") >= 4:
            return data
        n_maps = max(data.count("train") * recipe.tiles_per_map("train") // 16, 4 * _FEWEST_SKIES)
        small = replace(recipe, simulator=replace(simulator, sky=sky)).resized(pixels=PIECE, train=n_maps)
        return replace(small, test_pixels=recipe.simulator_of("test").pixels)

    @classmethod
    def shortened(cls, data: MapSource, settings: PooledSettings, fraction: float) -> tuple[MapSource, PooledSettings]:
        n_maps = min(data.count("train"), max(round(data.count("train") * fraction), _FEWEST_SKIES))
        fewer = data.recipe.resized(train=n_maps)
        settings = settings.model_copy(update={"filter_tiles": max(round(settings.filter_tiles * fraction), 32)})
        return (replace(data, recipe=fewer) if isinstance(data, DataSet) else fewer), settings

    @classmethod
    def trained_network(
        cls,
        data: MapSource,
        thresholds: Thresholds,
        settings: PooledSettings,
        seed: int,
        work: Path,
        parent: PooledNetwork | None,
    ) -> tuple[PooledNetwork, History]:
        """Teach the dense network on a few thousand tiles, then stream every map through it and fit the head."""
        n_bytes = _BYTES_PER_TILE * data.count("train") * data.recipe.tiles_per_map("train")
        require_memory(n_bytes, f"Training on {data.recipe.name}", "lower maps.train")
        simulator, start = data.recipe.simulator, parent.summaries.learned if parent else None
        summaries, history = taught_summaries(simulator, thresholds, settings, seed, work, start)
        preparer, inputs = (
            Preparer(simulator.survey, thresholds, summaries.margin),
            Inputs.of(simulator, thresholds.left_ujy),
        )
        table = simulated_features(data, preparer, summaries, inputs, work)
        return PooledNetwork(summaries, inputs, fit_head(table, summaries, inputs, settings, seed)), history

    def calibrated_by(self, trials: Trials) -> Self:
        pulls = [trials.coverage(replace(self, calibration=None), area).pulls for area in range(len(trials.n_tiles))]
        misfits = list((trials.misfit / trials.n_features).T)
        return replace(self, calibration=Widening.learn(trials.n_tiles, pulls, misfits))

    def calibrated_draws(self, draws: np.ndarray, n_tiles: float, misfit: float, n_features: int) -> np.ndarray:
        return self.calibration.apply(draws, n_tiles, misfit, n_features) if self.calibration else draws

    def usable_levels(self, levels: Levels, scale: float) -> Levels:
        lo, hi = self.recipe.simulator.levels
        return levels.within(lo / LEVEL_SLACK, hi * LEVEL_SLACK, float(np.clip(scale, lo, hi)))

    @property
    def zoning(self) -> Zoning:
        free = (self.discrepancy.free_filters, self.discrepancy.free_labels) if self.discrepancy else ()
        return Zoning(self.network.summaries, self.survey, self.network.inputs.nuisances, *free)

    def fit(self, zones: list[Zone], own_clean: bool, n_draws: int, rng: np.random.Generator) -> Fit:
        """The posterior before calibration."""
        allowance = Allowance()
        if (missed := self.discrepancy) is not None:
            changes = partial(missed.changes, self.survey.noise_ujy) if missed.counts else None
            allowance = Allowance(changes, missed.beams * self.survey.beam_px / TILE**2)
        known, share = ("clean_depth",) * own_clean, self.survey.sidelobe_share
        return FeatureLikelihood(self.network, self.prior, zones, known, allowance, share).fit(n_draws, rng)

    def posterior(self, zones: list[Zone], own_clean: bool, n_draws: int, rng: np.random.Generator) -> Estimate:
        fit = self.fit(self._vetted(zones, own_clean, rng), own_clean, n_draws, rng)
        parts = np.array_split(fit.curves.ln_n, math.ceil(n_draws / 500))
        draws = np.concatenate([replace(fit.curves, ln_n=part).integrate(self.bins.edges_ujy) for part in parts])
        return Estimate(self.calibrated_draws(draws, fit.n_tiles, fit.misfit, fit.n_features), fit)

    def _fixed_only(self, zones: list[Zone]) -> list[Zone]:
        return [replace(zone, ignored=zone.ignored | self.network.summaries.learned_names) for zone in zones]

    def _vetted(self, zones: list[Zone], own_clean: bool, rng: np.random.Generator) -> list[Zone]:
        """Without their learned features, if those add more misfit than would refuse a map.

        The network can learn the simulator's habits. A map that lacks them may still be one that fixed features count.
        """
        if not (self.calibration and self.network.summaries.learned and self.zoning.familiar):
            return zones
        whole, fixed = (self.fit(own, own_clean, 0, rng) for own in (zones, self._fixed_only(zones)))
        largest = self.calibration.largest_misfit(whole.n_tiles, whole.n_features - fixed.n_features)
        return zones if whole.misfit - fixed.misfit <= largest else fixed.likelihood.zones

    def estimate(
        self, tiles: TileSums, own_clean: bool, n_draws: int, rng: np.random.Generator, small: bool = False
    ) -> Estimate:
        return self.posterior(self.zoning.zones(tiles, small), own_clean, n_draws, rng)

    def checked_estimate(
        self, name: str, tiles: TileSums, own_clean: bool, n_draws: int, rng: np.random.Generator, small: bool
    ) -> Estimate:
        nuisances = self.recipe.simulator.nuisances
        require_no_stripes(tiles.spectrum, tiles.n_tiles, self.survey, nuisances, self.thresholds, name)
        estimate = self.estimate(tiles, own_clean, n_draws, rng, small)
        zones = self._fixed_only(self._explained(name, estimate).likelihood.zones)
        fit = self.fit(zones, own_clean, 0, rng)  # only for the fixed features is it known what clouds would do
        require_no_clouds(fit, tiles, self.survey, self.thresholds.peel_ujy, name)
        return estimate

    def _explained(self, name: str, estimate: Estimate) -> Fit:
        fit = estimate.fit
        assert fit is not None and self.calibration is not None
        require_explained(fit, self.calibration.largest_misfit(fit.n_tiles, fit.n_features), name, self.label)
        return fit

    def best_fit(self, prepared: Prepared) -> Fit | None:
        tiles = self.network.summarise(prepared)
        if tiles.n_tiles < 1:
            return None
        return self.fit(self._fixed_only(self.zoning.zones(tiles)), False, 0, np.random.default_rng(0))

    def share(self, tiles: TileSums, estimate: Estimate) -> dict[str, np.ndarray]:
        fit = estimate.fit
        assert fit is not None
        loose = np.mean([zone.loose for zone in fit.likelihood.zones], axis=0)
        return {
            "count_z": fit.best_count_z,
            "nuisance_z": fit.best_nuisance_z,
            "leftover": fit.leftover,
            "loose": loose,
            "residual_sums": tiles.residual_sums / tiles.n_tiles,
            "has_residual": tiles.residual_sums[:1] > 0,
        }

    def united(
        self,
        name: str,
        mean: Mapping[str, Any],
        n_tiles: float,
        own_clean: bool,
        n_draws: int,
        rng: np.random.Generator,
    ) -> Estimate:
        """Each field has its own noise, PSF and clustering, so their pixels together are like no one map.

        The union has the features of their mean fit, plus the mean of what those fits left over: where the model is
        linear, that is exactly the mean of their features. It is fitted as one map of their whole area, with the full
        prior on each nuisance, so that systematic errors do not average away.
        """
        curve, level = self.prior.curves(mean["count_z"][None])[0], math.exp(mean["ln_level"])
        features = self.network.mean_features(curve, mean["nuisance_z"], level) + mean["leftover"]
        residual = Residual.of(mean["residual_sums"] * n_tiles) if np.isclose(mean["has_residual"], 1).all() else None
        ignored = self.zoning.ignored(bool(mean["small"]))
        zone = Zone(features, n_tiles, np.array([level]), mean["loose"], ignored, residual)
        estimate = self.posterior([zone], own_clean, n_draws, rng)
        self._explained(name, estimate)
        return estimate

    def forecast(self, area_deg2: float, n_draws: int, rng: np.random.Generator) -> Estimate:
        return self.posterior(self._central(area_deg2), False, n_draws, rng)

    def learned_gain(self, area_deg2: float) -> np.ndarray | None:
        if not (self.network.summaries.learned and self.zoning.familiar):
            return None
        zones, rng = self._central(area_deg2), np.random.default_rng(0)
        without, whole = (self.fit(own, False, 0, rng) for own in (self._fixed_only(zones), zones))
        return without.ln_sigma(self.bins.edges_ujy) / whole.ln_sigma(self.bins.edges_ujy)

    def _central(self, area_deg2: float) -> list[Zone]:
        features, zoning = self.network.mean_features(self.prior.centre), self.zoning
        return [Zone(features, area_deg2 / self.tile_deg2, np.ones(1), zoning.loose(), zoning.ignored())]

    @property
    def sees_sources(self) -> bool:
        return self.network.summaries.learned is not None

    def source_density(self, prepared: Prepared) -> np.ndarray:
        return self.network.summaries.source_density(prepared, self.survey.beam_px)
