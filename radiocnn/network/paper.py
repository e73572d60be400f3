"""The CNN paper's network (sections 2.1 and 3.2): one answer for each tile. It is the yardstick, so it stays as published."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import keras
import numpy as np
from keras import layers, ops

from radiocnn.data.store import DataSet
from radiocnn.data.tiles import TILE
from radiocnn.network.settings import PaperSettings
from radiocnn.network.training import History, fit
from radiocnn.sky.bins import N_BINS


class Stretch(layers.Layer):
    """Divide each channel by the training set's maximum; clip the restored one at zero and take its square root."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.maxima = self.add_weight(shape=(2,), initializer="ones", trainable=False)

    def call(self, tiles: keras.KerasTensor) -> keras.KerasTensor:
        scaled = tiles / self.maxima
        return ops.stack([ops.sqrt(ops.relu(scaled[..., 0])), scaled[..., 1]], axis=-1)


def build_paper(settings: PaperSettings) -> keras.Model:
    model = keras.Sequential([keras.Input((TILE, TILE, 2)), Stretch()])
    for filters in (settings.filters_1, settings.filters_2):
        model.add(layers.Conv2D(filters, settings.kernel_size))
        model.add(layers.MaxPooling2D())
        model.add(layers.LeakyReLU(0.2))
        model.add(layers.Dropout(settings.dropout))
    model.add(layers.Flatten())
    model.add(layers.Dense(N_BINS))
    return model


def train_paper(
    data: DataSet, settings: PaperSettings, seed: int, work: Path, parent: keras.Model | None = None
) -> tuple[keras.Model, History]:
    """Fit the counts in each tile by mean squared error, streaming shuffled tiles from disk."""
    keras.utils.set_random_seed(seed % 2**32)
    model = build_paper(settings)
    if parent is not None:
        model.set_weights(parent.get_weights())
    else:
        maps = (data.get("train", k) for k in range(data.count("train")))
        model.layers[0].maxima.assign(np.max([(m.restored.max(), m.residual.max()) for m in maps], axis=0))
    model.compile(keras.optimizers.Adam(settings.learning_rate), "mse", jit_compile=False)
    with h5py.File(data.path) as file:

        def batches(split: str, rng: np.random.Generator | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            n_tiles = data.count(split) * data.recipe.tiles_per_map(split)
            order = np.arange(n_tiles) if rng is None else rng.permutation(n_tiles)
            for start in range(0, n_tiles, settings.batch_size):
                tiles, labels = data.read_tiles(file, split, order[start : start + settings.batch_size])
                yield tiles, labels.astype(np.float32)

        history = fit(
            model,
            lambda rng: batches("train", rng),
            lambda: batches("validation"),
            settings.epochs,
            settings.patience,
            seed,
            work / "paper.npz",
            "Training",
        )
    return model, history
