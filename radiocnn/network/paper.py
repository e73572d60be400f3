"""The CNN paper's network (sections 2.1 and 3.2): one answer for each tile. It is the yardstick, so it stays as
published.
"""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import ClassVar

import numpy as np

from radiocnn.data.batches import TileFile
from radiocnn.data.store import MapSource
from radiocnn.data.tiles import TILE, TileSums, cut
from radiocnn.network.quiet import keras, layers, ops
from radiocnn.network.settings import PaperSettings
from radiocnn.network.sharing import loaded
from radiocnn.network.training import History, fit
from radiocnn.preparation.prepare import Prepared
from radiocnn.sky.bins import N_BINS


class Stretch(layers.Layer):
    """Divide each channel by the training set's maximum; clip the restored one at zero and take its square root."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.maxima = self.add_weight(shape=(2,), initializer="ones", trainable=False)

    def call(self, tiles: keras.KerasTensor) -> keras.KerasTensor:
        scaled = tiles / self.maxima
        return ops.stack([ops.sqrt(ops.relu(scaled[..., 0])), scaled[..., 1]], axis=-1)


def build_paper(filters: tuple[int, ...], kernel_size: int, dropout: float, leak: float) -> keras.Model:
    model = keras.Sequential([keras.Input((TILE, TILE, 2)), Stretch()])
    for n_filters in filters:
        model.add(layers.Conv2D(n_filters, kernel_size))
        model.add(layers.MaxPooling2D())
        model.add(layers.LeakyReLU(leak))
        model.add(layers.Dropout(dropout))
    model.add(layers.Flatten())
    model.add(layers.Dense(N_BINS))
    return model


@dataclass(frozen=True, eq=False)
class PaperNetwork:
    name: ClassVar[str] = "paper"
    margin: ClassVar[int] = 0
    guard: ClassVar[int] = 0

    filters: tuple[int, ...]
    kernel_size: int
    weights: tuple[np.ndarray, ...] = ()
    channels: tuple[str, ...] = ("restored", "residual")
    leak: float = 0.2

    @property
    def model(self) -> keras.Model:
        return loaded(self.weights, build_paper, self.filters, self.kernel_size, 0.0, self.leak)

    def with_weights(self, weights: tuple[np.ndarray, ...]) -> "PaperNetwork":
        return replace(self, weights=weights)

    def summarise(self, prepared: Prepared) -> TileSums:
        """The predicted sources of each bin in each tile. The network knows no masks, so it skips tiles with blanks."""
        tiles = cut(np.stack([getattr(prepared, channel) for channel in self.channels], axis=-1))
        whole = ~cut(prepared.blank).any(axis=(1, 2))
        counts, model = np.zeros((len(tiles), N_BINS)), self.model
        for chosen in np.array_split(np.flatnonzero(whole), 1 + len(tiles) // 50):
            if len(chosen):
                counts[chosen] = model.predict_on_batch(tiles[chosen])
        return TileSums(np.where(whole, TILE**2, 0.0), counts, np.ones(len(tiles)), np.zeros((TILE, TILE // 2 + 1)))


def train_paper(
    data: MapSource,
    settings: PaperSettings,
    seed: int,
    work: Path,
    checkpoint: Path,
    parent: PaperNetwork | None = None,
) -> tuple[PaperNetwork, History]:
    """Fit the counts in each tile by mean squared error, streaming shuffled tiles from disk."""
    keras.utils.set_random_seed(seed % 2**32)
    network = parent or PaperNetwork((settings.filters_1, settings.filters_2), settings.kernel_size)
    model = build_paper(network.filters, network.kernel_size, settings.dropout, network.leak)
    tiles = cache(lambda split: TileFile(data, split, work / f"{split}.tiles"))  # a finished run needs none
    if parent is not None:
        model.set_weights(parent.weights)
    elif not checkpoint.exists():
        model.layers[0].maxima.assign(tiles("train").maxima_ujy * [1, 1 if settings.use_residual else np.inf])
    model.compile(keras.optimizers.Adam(settings.learning_rate), "mse")
    history = fit(
        model,
        lambda rng: tiles("train").batches(settings.batch_size, rng),
        lambda: tiles("validation").batches(settings.batch_size),
        settings.epochs,
        settings.patience,
        seed,
        checkpoint,
        "Training",
    )
    return network.with_weights(tuple(model.get_weights())), history
