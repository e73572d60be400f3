"""One Keras model for each architecture in a thread, since tracing one costs more than swapping its weights."""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache

import numpy as np

from radiocnn.network.quiet import keras


def loaded(weights: tuple[np.ndarray, ...], build: Callable[..., keras.Model], *architecture: Hashable) -> keras.Model:
    """The model of ``build(*architecture)``, holding ``weights`` if there are any, until the next such call."""
    model = _built(threading.get_ident(), build, *architecture)
    if weights:
        model.set_weights(weights)
    return model


@lru_cache(maxsize=64)
def _built(thread: int, build: Callable[..., keras.Model], *architecture: Hashable) -> keras.Model:
    return build(*architecture)
