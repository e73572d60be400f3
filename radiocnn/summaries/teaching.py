"""Teaching the dense network on simulations of one survey, or of many."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from radiocnn.data.dense_labels import CELL, N_LABELS, dense_labels
from radiocnn.data.tiles import TILE, cut
from radiocnn.network.dense import DenseNetwork, train_dense
from radiocnn.network.settings import PooledSettings
from radiocnn.network.training import History
from radiocnn.preparation.confusion import expected_power, flux_moment
from radiocnn.preparation.masks import Thresholds
from radiocnn.preparation.prepare import Preparer
from radiocnn.runtime.limits import require_disk
from radiocnn.runtime.work import digest, pack, resumable_map, unpack, unpack_joined
from radiocnn.simulation.simulator import Simulator
from radiocnn.simulation.spectra import variance
from radiocnn.sky.counttable import PRESETS
from radiocnn.summaries.channels import Piece
from radiocnn.summaries.filters import design_filters
from radiocnn.summaries.learned import CELLS_PER_TILE, N_INPUTS, Learned
from radiocnn.summaries.summaries import Summaries

SHIPPED_WEIGHTS = PRESETS / "dense.weights.h5"  # of the default architecture
_SIDE_TILES = 2  # small maps, for many skies
_MAPS_PER_LESSON, _LESSONS_AT_ONCE, _BATCH = 4, 8, 2
_TILES_PER_LESSON = _MAPS_PER_LESSON * _SIDE_TILES**2
_HELD_OUT = 20  # one lesson in so many
_FIRST_MAP = 10**7  # far past the head's maps, which must be new to the network
_LARGEST_LABEL = 30.0


def new_network(settings: PooledSettings) -> DenseNetwork:
    return DenseNetwork(N_INPUTS, N_LABELS, settings.width, settings.depth, settings.learned_filters)


@cache
def shipped_network() -> DenseNetwork:
    """It was taught on surveys from noise-limited to confusion-limited."""
    network = new_network(PooledSettings())
    model = network.model
    model.load_weights(SHIPPED_WEIGHTS)
    return replace(network, weights=tuple(model.get_weights()))


def untaught_summaries(simulator: Simulator, thresholds: Thresholds, network: DenseNetwork) -> Summaries:
    """The filters and scales that suit a survey."""
    survey, shape, limit_ujy = simulator.survey, (TILE, TILE), thresholds.left_ujy
    rms_ujy = math.sqrt(variance(np.add(*expected_power(survey, shape, limit_ujy)), shape))
    mean, shot_noise = (flux_moment(survey.frequency_hz, CELL * survey.pixel_arcsec, n, limit_ujy) for n in (1, 2))
    learned = Learned(network, rms_ujy, mean, math.sqrt(shot_noise) / 2) if network.n_features else None
    return Summaries(design_filters(survey, limit_ujy)).with_learned(learned)


def taught_summaries(
    simulator: Simulator,
    thresholds: Thresholds,
    settings: PooledSettings,
    seed: int,
    work: Path,
    parent: Learned | None,
) -> tuple[Summaries, History]:
    """Fine-tune the ``parent``'s network, or the shipped one, on a survey. With no epochs, it stays as it is."""
    summaries = untaught_summaries(simulator, thresholds, new_network(settings))
    if (learned := summaries.learned) is None:
        return summaries, {}
    network = learned.network.started(seed, parent.network if parent else shipped_network())
    history: History = {}
    if settings.epochs:
        taught = lessons(simulator, thresholds, summaries, settings.filter_tiles, work)
        network, history = teach(network, taught, settings, seed, work)
    return summaries.with_learned(replace(learned, network=network)), history


def lessons(simulator: Simulator, thresholds: Thresholds, summaries: Summaries, n_tiles: int, work: Path) -> list[Path]:
    """Files of the network's inputs and labels for ``n_tiles`` tiles."""
    n_bytes = 2.5 * n_tiles * CELLS_PER_TILE**2 * (N_INPUTS + N_LABELS)
    require_disk(n_bytes, work, "Teaching the network", "lower the filter_tiles setting")
    simulator = replace(simulator, pixels=_SIDE_TILES * TILE)
    function = partial(_lesson, simulator, Preparer(simulator.survey, thresholds, summaries.margin), summaries)
    numbers, folder = range(math.ceil(n_tiles / _TILES_PER_LESSON)), work / digest(simulator, summaries.margin)
    return list(resumable_map(function, numbers, folder, "Simulating tiles for the network"))


def teach(
    network: DenseNetwork, files: Sequence[Path], settings: PooledSettings, seed: int, work: Path
) -> tuple[DenseNetwork, History]:
    held, taught = files[::_HELD_OUT], [path for i, path in enumerate(files) if i % _HELD_OUT]

    def batches(rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for chosen in np.array_split(rng.permutation(len(taught)), math.ceil(len(taught) / _LESSONS_AT_ONCE)):
            tiles = unpack_joined(taught[i] for i in chosen)
            for rows in rng.permutation(len(tiles["labels"])).reshape(-1, _BATCH):
                yield tiles["inputs"][rows], tiles["labels"][rows]

    def validation() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for tiles in map(unpack, held):
            yield tiles["inputs"], tiles["labels"]

    checkpoint = work / f"{digest(network, files, settings.epochs, settings.learning_rate, seed)}.npz"
    n_steps = len(taught) * _TILES_PER_LESSON // _BATCH
    return train_dense(network, batches, validation, settings.epochs, n_steps, settings.learning_rate, seed, checkpoint)


def _lesson(simulator: Simulator, preparer: Preparer, summaries: Summaries, number: int) -> bytes:
    """Each label of each map has no mean and, bar the first, a variance of one: no sky outweighs another."""
    learned, inputs, labels = summaries.block(Learned), [], []
    for k in range(_MAPS_PER_LESSON):
        made = simulator.simulate("train", _FIRST_MAP + number * _MAPS_PER_LESSON + k)
        prepared = preparer.simulated(made.images.restored, made.images.residual, made.truth.level)
        cells, flux_unit_ujy = learned.inputs(Piece(prepared, summaries.bank))
        wanted = dense_labels(made, learned.rms_ujy, preparer.thresholds.left_ujy)
        wanted -= wanted.mean(axis=(0, 1), dtype=float)
        wanted[..., 0] /= flux_unit_ujy
        wanted[..., 1:] /= wanted[..., 1:].std(axis=(0, 1)) + 1e-12
        inputs.append(cut(cells, learned.network.depth, CELLS_PER_TILE))
        labels.append(cut(wanted.clip(-_LARGEST_LABEL, _LARGEST_LABEL), 0, CELLS_PER_TILE))
    return pack({"inputs": np.vstack(inputs, dtype=np.float16), "labels": np.vstack(labels, dtype=np.float16)})
