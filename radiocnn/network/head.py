"""The head's small networks, which are trained side by side."""

import math

import numpy as np

from radiocnn.network.quiet import keras, layers, ops
from radiocnn.network.training import muon

_BATCH, _RATE, _WARM_UP = 320, 0.012, 0.03
_TARGET_SCALE = 4.0  # about how far the features bend, in units of one map's noise
_OUTLIER = 2.0  # maps whose squared error per feature passes this lose weight


def train_members(
    inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, width: int, epochs: int, seed: int
) -> list[np.ndarray]:
    """One network for each column of ``weights``, the inverse variances of the rows of ``targets``.

    Each is h = silu(x A + a), y = (h + silu(h B + b)) C. Returns A, a, B, b and C, with the members along a first axis.
    """
    keras.utils.set_random_seed(seed % 2**32)
    model, members = _build(inputs.shape[1], targets.shape[1], width, weights.shape[1])
    size = min(_BATCH, len(inputs))
    n_steps = epochs * math.ceil(len(inputs) / size)
    model.compile(muon(_RATE, n_steps, _WARM_UP, ns_steps=4), _loss, jit_compile=False)
    rng = np.random.default_rng(seed)
    inputs, wanted = inputs.astype(np.float32), np.hstack([weights, targets], dtype=np.float32)
    for _ in range(n_steps):
        rows = rng.choice(len(inputs), size, replace=False)
        model.train_on_batch(inputs[rows], wanted[rows])
    arrays = ([array for layer in member for array in layer.get_weights()] for member in members)
    *hidden, last = (np.array(alike) for alike in zip(*arrays, strict=True))
    return [*hidden, last * _TARGET_SCALE]


def _build(n_inputs: int, n_targets: int, width: int, n_members: int) -> tuple[keras.Model, list[list[layers.Layer]]]:
    def hidden() -> layers.Layer:
        return layers.Dense(width, "silu", kernel_initializer="lecun_normal")

    def output() -> layers.Layer:
        return layers.Dense(n_targets, use_bias=False, kernel_initializer=keras.initializers.VarianceScaling(0.01))

    inputs, members, outputs = keras.Input((n_inputs,)), [[hidden(), hidden(), output()] for _ in range(n_members)], []
    for first, second, last in members:
        values = first(inputs)
        outputs.append(last(values + second(values)))
    return keras.Model(inputs, ops.stack(outputs, axis=1) * _TARGET_SCALE), members


def _loss(wanted: keras.KerasTensor, predicted: keras.KerasTensor) -> keras.KerasTensor:
    """That of a Student distribution, so that a few wild maps do not bend the fit."""
    weights, targets = ops.split(wanted, [predicted.shape[1]], axis=1)
    return ops.log1p(weights * ops.mean(ops.square(predicted - targets[:, None]), axis=-1) / _OUTLIER)
