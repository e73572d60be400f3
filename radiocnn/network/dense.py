"""The dense network: fully convolutional, from a map's channels to an answer for every cell of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from radiocnn.network.quiet import keras, layers, ops
from radiocnn.network.sharing import loaded
from radiocnn.network.training import Batches, History, fit, muon

_WARM_UP = 0.04  # of the steps


class Convolution(layers.Layer):
    """Without padding. The kernel is kept as a matrix, since Muon orthogonalises only the steps of matrices."""

    def __init__(self, n_outputs: int, side: int = 1, gain: float = 1.0, **options: object) -> None:
        super().__init__(**options)
        self.n_outputs, self.side, self.gain = n_outputs, side, gain

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = (input_shape[-1] * self.side**2, self.n_outputs)
        self.kernel = self.add_weight(shape=shape, initializer=keras.initializers.VarianceScaling(self.gain))
        self.bias = self.add_weight(shape=(self.n_outputs,), initializer="zeros")

    def call(self, images: keras.KerasTensor) -> keras.KerasTensor:
        # Rows run over the inputs first, so that a narrower layer's matrix is a corner of a wider one's.
        kernel = ops.reshape(self.kernel, (-1, self.side, self.side, self.n_outputs))
        return ops.conv(images, ops.transpose(kernel, (1, 2, 0, 3))) + self.bias


def build_dense(n_inputs: int, n_labels: int, width: int, depth: int, n_features: int) -> keras.Model:
    """Channels to labels, which lack ``depth`` of the channels' cells all round."""
    channels = keras.Input((None, None, n_inputs))
    hidden = Convolution(width, name="entry")(channels)
    for i in range(depth):
        hidden = hidden[:, 1:-1, 1:-1] + Convolution(width, 3, 0.5, name=f"block_{i}")(ops.silu(hidden))
    hidden = ops.silu(Convolution(n_features, name="features")(ops.silu(hidden)))
    labels = Convolution(n_labels, gain=0.1, name="labels")(hidden)
    model = keras.Model(channels, labels)
    model.compile(jit_compile=False)  # maps come in many shapes, and on a CPU XLA's convolutions are the slower
    return model


@dataclass(frozen=True, eq=False)
class DenseNetwork:
    """The architecture, and the weights as plain arrays that can travel to a worker."""

    n_inputs: int
    n_labels: int
    width: int
    depth: int
    n_features: int
    weights: tuple[np.ndarray, ...] = ()

    @property
    def architecture(self) -> tuple[int, ...]:
        return self.n_inputs, self.n_labels, self.width, self.depth, self.n_features

    @property
    def model(self) -> keras.Model:
        return loaded(self.weights, build_dense, *self.architecture)

    def run(self, channels: np.ndarray) -> np.ndarray:
        """The labels of one image."""
        return self.model.predict_on_batch(channels[None])[0]

    def started(self, seed: int, parent: "DenseNetwork | None") -> "DenseNetwork":
        """With random weights, or those of a ``parent`` of any size as far as they go.

        What the parent lacks is random, but at first adds nothing to what it has.
        """
        keras.utils.set_random_seed(seed % 2**32)
        model = build_dense(*self.architecture)
        inherited = {layer.name: layer.get_weights() for layer in parent.model.layers} if parent else {}
        for layer in [layer for layer in model.layers if layer.weights] if parent else []:
            kernel, bias = layer.get_weights()
            old_kernel, old_bias = inherited.get(layer.name, (0 * kernel, bias))
            rows, columns = np.minimum(kernel.shape, old_kernel.shape)
            kernel[:, :columns] = 0
            kernel[:rows, :columns], bias[:columns] = old_kernel[:rows, :columns], old_bias[:columns]
            layer.set_weights([kernel, bias])
        return replace(self, weights=tuple(model.get_weights()))


def train_dense(
    network: DenseNetwork,
    batches: Callable[[np.random.Generator], Batches],
    validation: Callable[[], Batches],
    epochs: int,
    steps_per_epoch: int,
    learning_rate: float,
    seed: int,
    checkpoint: Path,
) -> tuple[DenseNetwork, History]:
    """By mean squared error, so that each output becomes its label's posterior mean."""
    model = build_dense(*network.architecture)
    model.set_weights(network.weights)
    optimiser = muon(learning_rate, epochs * steps_per_epoch, _WARM_UP, exclude_layers=["labels"])
    model.compile(optimiser, "mse", jit_compile=False)
    history = fit(model, batches, validation, epochs, epochs, seed, checkpoint, "Teaching the network")
    return replace(network, weights=tuple(model.get_weights())), history
