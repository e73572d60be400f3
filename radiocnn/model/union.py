"""Many fields of one survey as one result.

Each field has its own noise, PSF and clustering, so their pixels together are like no one map. Instead each is fitted
alone. The union has the features of their mean fit, plus the mean of what those fits left over: where the model is
linear, that is exactly the mean of their features. It is then fitted as one map of their whole area, with the full
prior on each nuisance, so that systematic errors do not average away.
"""

import math
from collections.abc import Sequence

import numpy as np

from radiocnn.data.tiles import TILE, TileSums
from radiocnn.model.misfits import require_explained
from radiocnn.model.model import Model
from radiocnn.model.prediction import N_DRAWS, Observed, checked_estimate, counts_of
from radiocnn.network.pooled import PooledNetwork
from radiocnn.network.posterior import Zone
from radiocnn.runtime.work import Arrays
from radiocnn.sky.counts import Counts

_FIELD_DRAWS = 400


def count_field(model: Model, observed: Observed, rng: np.random.Generator) -> Arrays:
    """One field's counts, and what the union needs of it."""
    estimate, tiles = checked_estimate(model, observed, rng, _FIELD_DRAWS), observed.tiles
    draws, used = estimate.draws / observed.pixel_ratio, tiles[tiles.n_valid > 0]
    found = {
        "n": np.median(draws, axis=0),
        "n_std": draws.std(axis=0),
        "area_deg2": observed.meta["area_deg2"],
        "frequency_hz": observed.meta["frequency_hz"],
        "n_tiles": tiles.n_tiles,
        "own_clean": observed.own_clean,
        "ln_level": np.average(np.log(used.level), weights=used.n_valid),
    }
    if (fit := estimate.fit) is None:
        return found | {"means": tiles.means}
    return found | {"count_z": fit.best_count_z, "nuisance_z": fit.best_nuisance_z, "leftover": fit.leftover}


def count_union(model: Model, named: Sequence[tuple[str, Arrays]], rng: np.random.Generator) -> Counts:
    names, fields = map(list, zip(*named, strict=True))
    weights = [field["n_tiles"] for field in fields]
    mean = {key: np.average([field[key] for field in fields], axis=0, weights=weights) for key in fields[0]}
    n_tiles, area_deg2 = (float(sum(field[key] for field in fields)) for key in ("n_tiles", "area_deg2"))
    own_clean, level = all(field["own_clean"] for field in fields), math.exp(mean["ln_level"])
    if isinstance(model.network, PooledNetwork):
        curve = model.prior.curves(mean["count_z"][None])[0]
        features = model.network.mean_features(curve, mean["nuisance_z"], level) + mean["leftover"]
        estimate = model.posterior([Zone(features, n_tiles, np.array([level]))], own_clean, N_DRAWS, rng)
        assert estimate.fit is not None
        require_explained(model, f"The union of {len(fields)} maps", n_tiles, estimate.fit)
    else:
        n_valid = np.array([n_tiles * TILE**2])
        tiles = TileSums(n_valid, np.outer(n_valid, mean["means"]), np.array([level]), np.empty(0))
        estimate = model.estimate(tiles, own_clean, N_DRAWS, rng)
    meta = {"inputs": {"image": names}, "frequency_hz": float(mean["frequency_hz"]), "area_deg2": area_deg2}
    return counts_of(model, estimate, area_deg2 / (n_tiles * model.tile_deg2), meta)
