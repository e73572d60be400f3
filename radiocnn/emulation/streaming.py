"""Simulated maps through a model's summaries, and the head that is fitted to what comes out."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from radiocnn.data.recipe import Recipe
from radiocnn.data.store import MapSource
from radiocnn.data.tiles import TILE
from radiocnn.emulation.emulator import Emulator
from radiocnn.emulation.fitting import fit_emulator
from radiocnn.emulation.inputs import Inputs
from radiocnn.network.settings import PooledSettings
from radiocnn.preparation.prepare import Preparer
from radiocnn.runtime.refusal import Refusal
from radiocnn.runtime.work import Arrays, digest, pack, resumable_map, unpack_joined
from radiocnn.summaries.summaries import Summaries

_TILES_PER_PIECE = 400
_PLAIN_EVERY = 3  # one map in so many is the prior's own; the others explore
_COLUMNS = ("inputs", "explored", "n_valid", "features", "pulls")


def simulated_features(data: MapSource, preparer: Preparer, summaries: Summaries, inputs: Inputs, work: Path) -> Arrays:
    """Each training map's ``inputs``, ``features`` and flag ``explored``, and its tiles' ``n_valid`` and ``pulls``."""
    n_maps, size = data.count("train"), max(1, _TILES_PER_PIECE // data.recipe.tiles_per_map("train"))
    pieces = [range(start, min(start + size, n_maps)) for start in range(0, n_maps, size)]
    function = partial(_features, data, preparer, summaries, inputs)
    return unpack_joined(resumable_map(function, pieces, work / digest(summaries), "Simulating"))


def fit_head(table: Arrays, summaries: Summaries, inputs: Inputs, settings: PooledSettings, seed: int) -> Emulator:
    return fit_emulator(table, inputs.n_sums, inputs.n_bands, summaries.ln_powers(table["features"]), settings, seed)


def _features(data: MapSource, preparer: Preparer, summaries: Summaries, inputs: Inputs, maps: range) -> bytes:
    rows, exploring = [], data  # a stored data set has only its own maps
    if isinstance(data, Recipe):
        exploring = replace(data, simulator=replace(data.simulator, exploring=True))
    for k in maps:
        source = exploring if k % _PLAIN_EVERY else data
        made = source.get("train", k)
        truth = made.truth
        tiles = summaries.of(preparer.simulated(made.restored, made.residual, truth.level))
        if tiles.n_tiles > 2:
            features, pulls = summaries.jackknife(tiles)
            own = inputs.of_map(truth.curve, truth.nuisance_z, truth.level)
            rows.append((own, source is not data, tiles.n_valid / TILE**2, features, pulls.astype(np.float32)))
    if not rows:
        raise Refusal(f"The maps of {data.recipe.name} are masked almost whole, as too bright; raise sky.bins_ujy.")
    return pack(dict(zip(_COLUMNS, map(np.array, zip(*rows, strict=True)), strict=True)))
