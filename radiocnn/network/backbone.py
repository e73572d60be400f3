"""The convolutional part of the pooled network: from tiles to sums that add up over a map of any size."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from radiocnn.data.tiles import TILE
from radiocnn.network.features import Features
from radiocnn.network.quiet import keras, layers, ops
from radiocnn.network.settings import PooledSettings
from radiocnn.network.sharing import loaded
from radiocnn.network.training import History, fit
from radiocnn.sky.bins import N_BINS

_BATCH = 16
_RIDGE = 10.0


class FilterBank(layers.Layer):
    """Linear filters. The output is (tiles, 64, 64, 4 * filters): the four pixels of each 2 x 2 block are channels.

    On a CPU, one strided convolution with four shifted copies of each kernel is twice as fast as the plain one.
    """

    def __init__(self, half_width: int, n_filters: int, **options: object) -> None:
        super().__init__(**options)
        self.kernels = self.add_weight(
            shape=(2 * half_width + 1,) * 2 + (n_filters,), initializer="zeros", trainable=False
        )

    def call(self, tiles: keras.KerasTensor) -> keras.KerasTensor:
        shifted = [ops.pad(self.kernels, [(dy, 1 - dy), (dx, 1 - dx), (0, 0)]) for dy in (0, 1) for dx in (0, 1)]
        return ops.conv(tiles[..., None], ops.concatenate(shifted, axis=-1)[:, :, None, :], strides=2)


class Histograms(layers.Layer):
    """The pooling of the fixed filters: how many of each one's valid pixels fall in each slot."""

    def __init__(self, features: Features, **options: object) -> None:
        super().__init__(**options)
        self.features = features

    def call(self, filtered: keras.KerasTensor, valid: keras.KerasTensor) -> keras.KerasTensor:
        features = self.features
        n_filters, n_slots, width = len(features.filters), features.n_slots, features.slot_width
        sink = np.eye(4, dtype=np.float32).repeat(n_filters, axis=1).reshape(2, 2, 1, -1) * 1e9
        shift = ops.conv(valid[..., None] - 1, sink, strides=2) - features.lowest / width  # masks sink to slot 0
        slot = ops.cast(ops.clip(filtered / width + shift, 0, n_slots - 1), "int32")
        # Long rows, because broadcasting along a short last axis is slow.
        filter_starts = np.tile(np.arange(n_filters, dtype=np.int32) * n_slots, TILE * 4)
        starts = np.arange(_BATCH, dtype=np.int32)[:, None, None] * features.n_counts + filter_starts
        index = ops.reshape(ops.reshape(slot, (_BATCH, TILE // 4, -1)) + starts, (-1,))
        counts = ops.segment_sum(ops.ones_like(index), index, _BATCH * features.n_counts)  # XLA has no bincount
        masked = ops.sum(1 - valid, axis=(1, 2))[:, None] * np.tile(np.eye(n_slots, dtype=np.float32)[0], n_filters)
        return ops.reshape(ops.cast(counts, "float32"), (_BATCH, -1)) - masked

    def compute_output_shape(self, filtered_shape: tuple[int, ...], valid_shape: tuple[int, ...]) -> tuple[int, int]:
        return _BATCH, self.features.n_counts


def build_backbone(
    half_width: int, n_learned: int, features: Features, n_hidden: int, hidden_scale: float
) -> keras.Model:
    """[tiles with their margin, validity] to (tiles, 1 + features): the number of valid pixels, then sums over them."""
    tiles = keras.Input((TILE + 2 * half_width,) * 2, batch_size=_BATCH)
    valid = keras.Input((TILE, TILE), batch_size=_BATCH)
    filtered = FilterBank(half_width, len(features.filters), name="fixed")(tiles)
    n_valid = ops.sum(valid, axis=(1, 2))[:, None]
    sums = [n_valid, Histograms(features)(filtered, valid)]
    if n_learned:
        hidden = layers.Conv2D(n_hidden, 2, strides=2, name="learned_1")(filtered)
        learned = layers.Conv2D(n_learned, 1, activation="tanh", name="learned_2")(ops.silu(hidden / hidden_scale))
        whole = ops.floor(ops.average_pool(valid[..., None], 4, 4))
        sums.append(ops.sum(learned * whole, axis=(1, 2)) / (ops.sum(whole, axis=(1, 2)) + 1e-6) * n_valid)
    return keras.Model([tiles, valid], ops.concatenate(sums, axis=-1))


@dataclass(frozen=True, eq=False)
class Backbone:
    """The backbone's architecture, and its weights as plain arrays that can travel to a worker."""

    half_width: int
    n_learned: int
    weights: tuple[np.ndarray, ...] = ()
    features: Features = field(default_factory=Features)
    n_hidden: int = 12
    hidden_scale: float = 3.0

    @property
    def architecture(self) -> tuple[int, int, Features, int, float]:
        return self.half_width, self.n_learned, self.features, self.n_hidden, self.hidden_scale

    @property
    def model(self) -> keras.Model:
        return loaded(self.weights, build_backbone, *self.architecture)

    def sums(self, tiles: np.ndarray, valid: np.ndarray) -> np.ndarray:
        model = self.model
        parts = [model.predict_on_batch(batch) for batch in _padded_batches(tiles, valid)]
        return np.concatenate(parts)[: len(tiles)]


def _padded_batches(*arrays: np.ndarray) -> Iterator[list[np.ndarray]]:
    for start in range(0, len(arrays[0]), _BATCH):
        parts = [array[start : start + _BATCH].astype(np.float32) for array in arrays]
        yield [
            np.pad(part, [(0, _BATCH - len(part)), (0, 0), (0, 0)]) if len(part) < _BATCH else part for part in parts
        ]


def learn_filters(
    backbone: Backbone,
    tiles: np.ndarray,
    valid: np.ndarray,
    labels: np.ndarray,
    settings: PooledSettings,
    seed: int,
    checkpoint: Path,
) -> tuple[Backbone, History]:
    """Train the learned filters on what the fixed features miss of how a tile's counts differ from its neighbours'.

    Sixteen neighbouring tiles share a sky and its nuisances, so only their differences teach what a source looks like.
    """
    keras.utils.set_random_seed(seed % 2**32)
    model = build_backbone(*backbone.architecture)
    model.set_weights(backbone.weights)
    n_batches = len(tiles) // _BATCH
    sums = backbone.sums(tiles[: n_batches * _BATCH], valid[: n_batches * _BATCH])
    fixed, targets = (
        _differences(backbone.features.spacings(sums[:, 1:] / np.maximum(sums[:, :1], 1))),
        _differences(np.log1p(labels[: len(sums)])),
    )
    rows = fixed.reshape(-1, fixed.shape[2])
    explained = np.linalg.solve(rows.T @ rows + _RIDGE * np.eye(rows.shape[1]), rows.T @ targets.reshape(len(rows), -1))
    targets = (targets - fixed @ explained).astype(np.float32)
    learned = model.output[:, -backbone.n_learned :] / ops.maximum(model.output[:, :1], 1)
    learned = learned - ops.mean(learned, axis=0)
    learned = learned / ops.sqrt(ops.mean(ops.square(learned)) + 1e-10)
    trainer = keras.Model(model.inputs, layers.Dense(N_BINS, kernel_initializer="zeros")(learned))
    trainer.compile(keras.optimizers.Adam(settings.learning_rate), "mse")
    n_held = max(1, n_batches // 10)

    def batches(order: np.ndarray) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
        for i in order:
            chosen = slice(i * _BATCH, (i + 1) * _BATCH)
            yield [tiles[chosen].astype(np.float32), valid[chosen].astype(np.float32)], targets[i]

    history = fit(
        trainer,
        lambda rng: batches(n_held + rng.permutation(n_batches - n_held)),
        lambda: batches(np.arange(n_held)),
        settings.epochs,
        settings.epochs,
        seed,
        checkpoint,
        "Learning filters",
    )
    return replace(backbone, weights=tuple(model.get_weights())), history


def _differences(values: np.ndarray) -> np.ndarray:
    """(n_batches, 16, n): each batch less its mean, at unit scale."""
    batched = values.reshape(-1, _BATCH, values.shape[1])
    offsets = batched - batched.mean(axis=1, keepdims=True)
    return (offsets / (1.25 * np.abs(offsets).mean(axis=(0, 1)) + 1e-9)).clip(-5, 5).astype(np.float32)
