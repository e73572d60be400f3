"""The pooled network: a CNN whose features are pooled over all tiles of a map before one head infers the counts."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from bayes.curve import CountCurve
from bayes.prior import CountPrior
from radiocnn.data.power import tile_power
from radiocnn.data.store import MapSource
from radiocnn.data.tiles import TILE, TileSums, cut
from radiocnn.network.backbone import Backbone, build_backbone, learn_filters
from radiocnn.network.emulator import Emulator, fit_emulator
from radiocnn.network.features import Features
from radiocnn.network.filters import FINE_FILTERS, design_filters, half_width
from radiocnn.network.inputs import Inputs
from radiocnn.network.posterior import Allowance, FeatureLikelihood, Fit, Zone, zones_of
from radiocnn.network.quiet import keras
from radiocnn.network.settings import PooledSettings
from radiocnn.network.training import History
from radiocnn.preparation.masks import Thresholds
from radiocnn.preparation.prepare import Prepared, Preparer
from radiocnn.runtime.limits import require_memory
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.work import digest, pack, resumable_map, unpack_joined
from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.simulation.survey import Survey

_TILES_PER_PIECE = 400


@dataclass(frozen=True, eq=False)
class PooledNetwork:
    name: ClassVar[str] = "pooled"

    backbone: Backbone
    inputs: Inputs
    emulator: Emulator
    weighted: bool = True  # whether its draws are; its calibration was learnt for that kind

    @property
    def margin(self) -> int:
        return self.backbone.half_width

    @property
    def model(self) -> keras.Model:
        return self.backbone.model

    @property
    def feature_names(self) -> list[str]:
        return self.backbone.features.names(self.backbone.n_learned)

    def with_weights(self, weights: tuple[np.ndarray, ...]) -> "PooledNetwork":
        return replace(self, backbone=replace(self.backbone, weights=weights))

    def summarise(self, prepared: Prepared) -> TileSums:
        return summarise(self.backbone, prepared)

    def zones(self, tiles: TileSums, survey: Survey, small: bool = False) -> list[Zone]:
        """The simulations' sources are round, and peeling other shapes leaves other tails. Nor does their CLEAN fit
        the noise, which changes the finest detail.
        """
        nuisances, features = self.inputs.nuisances, self.backbone.features
        resolved = nuisances.size_scale > 0 and nuisances.sizes.resolved_by(survey)
        free = [*(features.outermost if resolved else ()), *features.places(FINE_FILTERS * survey.noise_fitted)]
        return zones_of(tiles, features, small, nuisances.fine_tails > 0, np.array(free, int))

    def mean_features(self, curve: CountCurve, nuisance_z: np.ndarray | None = None, level: float = 1.0) -> np.ndarray:
        """By default at the survey's own noise, with every nuisance at its median."""
        nuisance_z = np.zeros(len(self.inputs.nuisances.names)) if nuisance_z is None else nuisance_z
        return self.emulator.features(self.inputs.of_map(curve, nuisance_z, level))

    def fit(
        self,
        zones: list[Zone],
        prior: CountPrior,
        known: tuple[str, ...],
        allowance: Allowance,
        n_draws: int,
        rng: np.random.Generator,
    ) -> Fit:
        """The posterior before calibration. The nuisances named in ``known`` are held at their nominal values."""
        return FeatureLikelihood(
            self.emulator, self.backbone.features, self.inputs, prior, zones, known, allowance
        ).fit(n_draws, self.weighted, rng)


def summarise(backbone: Backbone, prepared: Prepared) -> TileSums:
    margin = prepared.margin
    tiles, valid = cut(prepared.peeled, margin), cut(prepared.inner(prepared.valid))
    used = valid.any(axis=(1, 2))
    sums = np.zeros((len(tiles), 1 + backbone.features.n_counts + backbone.n_learned), np.float32)
    if used.any():
        sums[used] = backbone.sums(tiles[used], valid[used])
    n_columns = prepared.inner(prepared.valid).shape[1] // TILE
    power, spectrum = tile_power(
        tiles[:, margin:-margin, margin:-margin], valid, n_columns, backbone.features.band_edges
    )
    level = np.full(len(tiles), float(prepared.level.flat[0]))
    if prepared.level.size > 1:
        level = np.where(valid, cut(prepared.inner(prepared.level)), 0).sum(axis=(1, 2)) / np.maximum(sums[:, 0], 1)
    return TileSums(sums[:, 0], np.hstack([sums[:, 1:], power]), level, spectrum)


def train_pooled(
    data: MapSource,
    thresholds: Thresholds,
    settings: PooledSettings,
    seed: int,
    work: Path,
    parent: PooledNetwork | None = None,
) -> tuple[PooledNetwork, History]:
    """Learn the filters on a few thousand tiles, then stream every map through them and fit the head.

    With a ``parent``, the learned filters start from its own; with no epochs, they stay so.
    """
    n_tiles = data.count("train") * data.recipe.tiles_per_map("train")
    n_bytes = 8 * n_tiles * len(Features().names(0))  # every tile's pulls, in their pieces and joined
    require_memory(n_bytes, f"Training on {data.recipe.name}", "lower maps.train")
    simulator = data.recipe.simulator
    preparer = Preparer(simulator.survey, thresholds, half_width(simulator.survey))
    inputs = Inputs.of(simulator, LEFT_BY_CLEAN * thresholds.peel_ujy)
    backbone, history = _backbone(data, preparer, inputs.limit_ujy, settings, seed, work, parent)
    table = _streamed(
        partial(_features, data, preparer, backbone, inputs),
        data,
        data.count("train"),
        work / digest(backbone),
        "Simulating",
    )
    ln_powers = backbone.features.ln_powers(table["features"])
    emulator = fit_emulator(
        table["inputs"], inputs.n_sums, table["n_valid"], table["features"], ln_powers, table["pulls"], settings
    )
    return PooledNetwork(backbone, inputs, emulator), history


def _backbone(
    data: MapSource,
    preparer: Preparer,
    limit_ujy: float,
    settings: PooledSettings,
    seed: int,
    work: Path,
    parent: PooledNetwork | None,
) -> tuple[Backbone, History]:
    keras.utils.set_random_seed(seed % 2**32)
    backbone = replace(parent.backbone if parent else Backbone(0, settings.learned_filters), half_width=preparer.margin)
    learned = (backbone.weights or build_backbone(*backbone.architecture).get_weights())[1:]
    backbone = replace(backbone, weights=(design_filters(preparer.survey, limit_ujy), *learned))
    if not (backbone.n_learned and settings.epochs):
        return backbone, {}
    n_maps = min(-(-settings.filter_tiles // data.recipe.tiles_per_map("train")), data.count("train"))
    sample = _streamed(
        partial(_tiles, data, preparer), data, n_maps, work / "tiles", "Simulating tiles for the filters"
    )
    checkpoint = work / f"{digest(backbone, n_maps, settings.epochs, settings.learning_rate, seed)}.npz"
    return learn_filters(backbone, sample["tiles"], sample["valid"], sample["labels"], settings, seed, checkpoint)


def _streamed(
    function: "partial[bytes]", data: MapSource, n_maps: int, folder: Path, step: str
) -> dict[str, np.ndarray]:
    size = max(1, _TILES_PER_PIECE // data.recipe.tiles_per_map("train"))
    pieces = [range(start, min(start + size, n_maps)) for start in range(0, n_maps, size)]
    return unpack_joined(resumable_map(function, pieces, folder, step))


def _tiles(data: MapSource, preparer: Preparer, maps: range) -> bytes:
    rows = []
    for made in (data.get("train", k) for k in maps):
        prepared = preparer.simulated(made.restored, made.residual, made.truth.level)
        rows.append((cut(prepared.peeled, prepared.margin), cut(prepared.inner(prepared.valid)), made.labels))
    return pack(dict(zip(("tiles", "valid", "labels"), map(np.concatenate, zip(*rows, strict=True)), strict=True)))


def _features(data: MapSource, preparer: Preparer, backbone: Backbone, inputs: Inputs, maps: range) -> bytes:
    rows = []
    for made in (data.get("train", k) for k in maps):
        truth = made.truth
        tiles = summarise(backbone, preparer.simulated(made.restored, made.residual, truth.level))
        if tiles.n_tiles > 2:
            features, pulls = backbone.features.jackknife(tiles.n_valid / TILE**2, tiles.sums / TILE**2)
            rows.append(
                (
                    inputs.of_map(truth.curve, truth.nuisance_z, truth.level),
                    tiles.n_valid / TILE**2,
                    features,
                    pulls.astype(np.float32),
                )
            )
    if not rows:
        raise Refusal(f"The maps of {data.recipe.name} are masked almost whole, as too bright; raise sky.bins_ujy.")
    return pack(
        dict(zip(("inputs", "n_valid", "features", "pulls"), map(np.array, zip(*rows, strict=True)), strict=True))
    )
