"""The convolutional part of the pooled network: from tiles to sums that add up over a map of any size."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.interpolate import BSpline

from radiocnn.network.quiet import keras, layers, ops
from radiocnn.data.tiles import TILE
from radiocnn.network.filters import FILTER_NAMES
from radiocnn.network.settings import PooledSettings
from radiocnn.network.training import History, fit
from radiocnn.sky.bins import N_BINS

N_FILTERS = len(FILTER_NAMES)
N_SOFT_BINS = 10
_N_HARD_BINS, _LOWEST, _HIGHEST = 96, -4.0, 8.0  # in units of each filter's expected rms
_BATCH = 16
_HIDDEN = 12
_TANH_SCALE = 3.0


class FilterBank(layers.Layer):
    """Linear filters. The output is (tiles, 64, 64, 4 * filters): the four pixels of each 2 x 2 block are channels.

    On a CPU, one strided convolution with four shifted copies of each kernel is twice as fast as the plain one.
    """

    def __init__(self, half_width: int, **options: object) -> None:
        super().__init__(**options)
        self.kernels = self.add_weight(shape=(2 * half_width + 1,) * 2 + (N_FILTERS,), initializer="zeros", trainable=False)

    def call(self, tiles: keras.KerasTensor) -> keras.KerasTensor:
        shifted = [ops.pad(self.kernels, [(dy, 1 - dy), (dx, 1 - dx), (0, 0)]) for dy in (0, 1) for dx in (0, 1)]
        return ops.conv(tiles[..., None], ops.concatenate(shifted, axis=-1)[:, :, None, :], strides=2)


class SoftHistograms(layers.Layer):
    """Each filter's valid pixels, counted in overlapping bins: a fine histogram projected on cubic splines."""

    def build(self, filtered_shape: tuple[int, ...], valid_shape: tuple[int, ...]) -> None:
        centres = np.linspace(_LOWEST, _HIGHEST, 2 * _N_HARD_BINS + 1)[1::2]
        position = np.interp(np.arcsinh(centres / 2), np.arcsinh(np.array([-3.2, 7.0]) / 2), [0, N_SOFT_BINS - 3])
        splines = BSpline.design_matrix(position, np.arange(-3, N_SOFT_BINS + 1), 3).toarray()
        # The splines sum to one, so nothing is lost by dropping the lowest two. Masked pixels are sent under them.
        self.projection = splines[:, 2:].astype(np.float32)

    def call(self, filtered: keras.KerasTensor, valid: keras.KerasTensor) -> keras.KerasTensor:
        per_unit = _N_HARD_BINS / (_HIGHEST - _LOWEST)
        sink = np.eye(4, dtype=np.float32).repeat(N_FILTERS, axis=1).reshape(2, 2, 1, -1) * 1e9
        shift = ops.conv(valid[..., None] - 1, sink, strides=2) - _LOWEST * per_unit
        slot = ops.cast(ops.clip(filtered * per_unit + shift, 0, _N_HARD_BINS - 1), "int32")
        # Long rows, because broadcasting along a short last axis is slow.
        filter_starts = np.tile(np.arange(N_FILTERS, dtype=np.int32) * _N_HARD_BINS, TILE * 4)
        starts = np.arange(_BATCH, dtype=np.int32)[:, None, None] * N_FILTERS * _N_HARD_BINS + filter_starts
        index = ops.reshape(slot, (_BATCH, TILE // 4, -1)) + starts
        counts = ops.bincount(ops.reshape(index, (-1,)), minlength=_BATCH * N_FILTERS * _N_HARD_BINS)
        soft = ops.matmul(ops.reshape(ops.cast(counts, "float32"), (-1, _N_HARD_BINS)), self.projection)
        return ops.reshape(soft, (_BATCH, N_FILTERS * (N_SOFT_BINS - 2)))

    def compute_output_shape(self, filtered_shape: tuple[int, ...], valid_shape: tuple[int, ...]) -> tuple[int, int]:
        return _BATCH, N_FILTERS * (N_SOFT_BINS - 2)


def build_backbone(half_width: int, n_learned: int) -> keras.Model:
    """[tiles with their margin, validity] to (tiles, 1 + features): the number of valid pixels, then sums over them."""
    tiles = keras.Input((TILE + 2 * half_width,) * 2, batch_size=_BATCH)
    valid = keras.Input((TILE, TILE), batch_size=_BATCH)
    filtered = FilterBank(half_width, name="fixed")(tiles)
    n_valid = ops.sum(valid, axis=(1, 2))[:, None]
    sums = [n_valid, SoftHistograms()(filtered, valid)]
    if n_learned:
        hidden = layers.Conv2D(_HIDDEN, 2, strides=2, name="learned_1")(filtered)
        learned = layers.Conv2D(n_learned, 1, activation="tanh", name="learned_2")(ops.silu(hidden / _TANH_SCALE))
        whole = ops.floor(ops.average_pool(valid[..., None], 4, 4))
        sums.append(ops.sum(learned * whole, axis=(1, 2)) / (ops.sum(whole, axis=(1, 2)) + 1e-6) * n_valid)
    return keras.Model([tiles, valid], ops.concatenate(sums, axis=-1))


@dataclass(frozen=True, eq=False)
class Backbone:
    """The backbone's weights, as plain arrays that can travel to a worker."""

    half_width: int
    n_learned: int
    weights: tuple[np.ndarray, ...] = ()

    @property
    def model(self) -> keras.Model:
        model = _shared_backbone(self.half_width, self.n_learned)
        if self.weights:
            model.set_weights(self.weights)
        return model

    @property
    def feature_names(self) -> list[str]:
        return [name for name in FILTER_NAMES for _ in range(N_SOFT_BINS - 2)] + ["the learned filters"] * self.n_learned

    def sums(self, tiles: np.ndarray, valid: np.ndarray) -> np.ndarray:
        model = self.model
        parts = [model.predict_on_batch(batch) for batch in _padded_batches(tiles, valid)]
        return np.concatenate(parts)[: len(tiles)]


@lru_cache(maxsize=4)
def _shared_backbone(half_width: int, n_learned: int) -> keras.Model:
    model = build_backbone(half_width, n_learned)
    model.jit_compile = False
    return model


def _padded_batches(*arrays: np.ndarray) -> Iterator[list[np.ndarray]]:
    for start in range(0, len(arrays[0]), _BATCH):
        parts = [array[start : start + _BATCH].astype(np.float32) for array in arrays]
        yield [np.pad(part, [(0, _BATCH - len(part)), (0, 0), (0, 0)]) if len(part) < _BATCH else part for part in parts]


def learn_filters(
    backbone: Backbone,
    tiles: np.ndarray,
    valid: np.ndarray,
    labels: np.ndarray,
    settings: PooledSettings,
    seed: int,
    checkpoint: Path,
) -> tuple[Backbone, History]:
    """Train the learned filters to count each tile's sources beside the fixed features, so that they add to them."""
    keras.utils.set_random_seed(seed % 2**32)
    model = build_backbone(backbone.half_width, backbone.n_learned)
    model.set_weights(backbone.weights)
    sums = backbone.sums(tiles[:512], valid[:512])
    means = sums[:, 1:] / np.maximum(sums[:, :1], 1)
    pooled = model.output[:, 1:] / ops.maximum(model.output[:, :1], 1)
    scaled = layers.Normalization(mean=means.mean(axis=0), variance=means.var(axis=0) + 1e-10)(pooled)
    trainer = keras.Model(model.inputs, layers.Dense(N_BINS)(layers.Dense(64, activation="silu")(scaled)))
    trainer.compile(keras.optimizers.Adam(settings.learning_rate), "mse", jit_compile=False)
    targets = np.log1p(labels)
    targets = ((targets - targets.mean(axis=0)) / (targets.std(axis=0) + 1e-6)).astype(np.float32)
    n_held = max(1, len(tiles) // _BATCH // 10) * _BATCH

    def batches(order: np.ndarray) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
        for chosen in order[: len(order) // _BATCH * _BATCH].reshape(-1, _BATCH):
            yield [tiles[chosen].astype(np.float32), valid[chosen].astype(np.float32)], targets[chosen]

    history = fit(
        trainer,
        lambda rng: batches(n_held + rng.permutation(len(tiles) - n_held)),
        lambda: batches(np.arange(n_held)),
        settings.epochs,
        settings.epochs,
        seed,
        checkpoint,
        "Learning filters",
    )
    return Backbone(backbone.half_width, backbone.n_learned, tuple(model.get_weights())), history
