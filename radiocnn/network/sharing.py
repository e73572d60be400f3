"""One Keras model for each architecture in a process, since tracing one costs more than swapping its weights."""

from collections.abc import Callable, Hashable
from functools import lru_cache

import numpy as np

from radiocnn.network.quiet import keras


def loaded(weights: tuple[np.ndarray, ...], build: Callable[..., keras.Model], *architecture: Hashable) -> keras.Model:
    """The model of ``build(*architecture)``, holding ``weights`` if there are any, until the next such call."""
    model = _built(build, *architecture)
    if weights:
        model.set_weights(weights)
    return model


@lru_cache(maxsize=6)
def _built(build: Callable[..., keras.Model], *architecture: Hashable) -> keras.Model:
    return build(*architecture)
