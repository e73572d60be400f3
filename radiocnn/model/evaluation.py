"""A model on simulated maps that it was not trained on: calibration, and the trials that judge it."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from radiocnn.calibration.coverage import Coverage
from radiocnn.calibration.paper_errors import Residuals
from radiocnn.data.recipe import LabelledMap
from radiocnn.data.store import MapSource
from radiocnn.data.tiles import TileSums
from radiocnn.model.compatibility import fitted_levels
from radiocnn.model.model import Model
from radiocnn.preparation.field import Field
from radiocnn.preparation.levels import measure_levels
from radiocnn.runtime.work import Arrays, digest, pack, resumable_map, unpack_joined
from radiocnn.sky.radiomap import RadioMap, Window

_SIDES = (1, 5)  # in tiles, of the parts of each map that are tried besides the whole
_TEST_DRAWS, _OTHER_DRAWS = 200, 80  # only a test needs intervals; a centre and a width take fewer draws
_TILES_PER_PIECE, _MOST_MAPS_PER_PIECE = 800, 10


@dataclass(frozen=True, eq=False)
class Trials:
    """Uncalibrated answers for the first 1, 25 and all tiles of each map. Arrays start with (n_maps, n_areas).

    ``truth`` is the map's count curve, times the density of the part in question: cosmic variance is not the
    network's error. ``labels`` are the sources that each tile holds, and ``predicted`` the paper network's guess.
    """

    n_tiles: tuple[int, ...]
    draws: np.ndarray
    truth: np.ndarray
    valid_tiles: np.ndarray
    misfit: np.ndarray
    n_features: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray

    def residuals(self, area: int = -1) -> Residuals:
        tiles = _first_tiles(self.n_tiles[area], self.n_tiles[-1])
        return Residuals(self.predicted[:, tiles], self.labels[:, tiles])

    def coverage(self, model: Model, area: int = -1) -> Coverage:
        """With the model's calibration applied."""
        cases = zip(
            self.draws[:, area], self.valid_tiles[:, area], self.misfit[:, area], self.n_features[:, area], strict=True
        )
        draws = np.array([model.calibrated_draws(*case) for case in cases])
        return Coverage(draws, self.truth[:, area], model.least_count)


def run_trials(model: Model, data: MapSource, split: str, work: Path) -> Trials:
    n_maps, per_map = data.count(split), data.recipe.tiles_per_map(split)
    n_tiles = (*(side**2 for side in _SIDES if side**2 < per_map), per_map)
    size = int(np.clip(_TILES_PER_PIECE // per_map, 1, _MOST_MAPS_PER_PIECE))
    pieces = [range(start, min(start + size, n_maps)) for start in range(0, n_maps, size)]
    raw = replace(model, calibration=None)
    folder = work / digest(raw.network, raw.discrepancy, data.recipe.simulator_of(split))
    paths = resumable_map(partial(_try_maps, raw, data, split, n_tiles), pieces, folder, f"Trying {split} maps")
    return Trials(n_tiles, **unpack_joined(paths))


def _first_tiles(n_wanted: int, n_tiles: int) -> np.ndarray:
    side = np.arange(math.isqrt(n_wanted))
    return (side[:, None] * math.isqrt(n_tiles) + side).ravel()


def _as_inferred(model: Model, made: LabelledMap) -> TileSums:
    """With the noise level that ``infer`` would find, and not the true one."""
    survey, (lo, hi) = model.survey, model.recipe.simulator.levels
    level: np.ndarray | float = lo
    if lo < hi:
        field = Field(RadioMap.from_array(made.restored, survey.pixel_arcsec, survey.beam, survey.frequency_hz))
        levels = fitted_levels(model, field, measure_levels(field, 1), 1)
        level = replace(levels, usable=(0, math.inf)).at(Window(0, 0, *made.restored.shape))[0]
    return model.network.summarise(model.preparer.simulated(made.restored, made.residual, level))


def _try_maps(model: Model, data: MapSource, split: str, n_tiles: tuple[int, ...], maps: range) -> bytes:
    rows: list[Arrays] = []
    n_draws = _TEST_DRAWS if split == "test" else _OTHER_DRAWS
    for k in maps:
        made = data.get(split, k)
        tiles = _as_inferred(model, made)
        rate = made.truth.curve.integrate(model.bins.edges_ujy)
        cases = []
        for chosen in (_first_tiles(n, n_tiles[-1]) for n in n_tiles):
            if tiles[chosen].n_tiles < 0.2:  # a bright source's mask took that tile
                chosen = np.array([tiles.n_valid.argmax()])
            estimate = model.estimate(tiles[chosen], False, n_draws, np.random.default_rng([k, len(chosen)]))
            density = made.labels[chosen].sum(axis=1).mean() / max(made.labels.sum(axis=1).mean(), 1e-9)
            fit = (estimate.fit.misfit, estimate.fit.n_features) if estimate.fit else (0.0, 1)
            cases.append((estimate.draws, rate * density, tiles[chosen].n_tiles, *fit))
        row = dict(
            zip(
                ("draws", "truth", "valid_tiles", "misfit", "n_features"),
                map(np.array, zip(*cases, strict=True)),
                strict=True,
            )
        )
        rows.append(row | {"labels": made.labels, "predicted": model.per_tile(tiles).astype(np.float32)})
    return pack({name: np.array([row[name] for row in rows]) for name in rows[0]})


def calibrated(model: Model, data: MapSource, work: Path) -> Model:
    """On its own simulations, which have no discrepancy to hide the head's errors behind."""
    missed = model.discrepancy and replace(model.discrepancy, counts=0.0, beams=math.inf)
    return model.calibrated_by(run_trials(replace(model, discrepancy=missed), data, "calibration", work))
