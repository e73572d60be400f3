"""One Keras model for each architecture in a thread, since tracing one costs more than swapping its weights."""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache

import numpy as np

from radiocnn.network.quiet import keras


def loaded(weights: tuple[np.ndarray, ...], build: Callable[..., keras.Model], *architecture: Hashable) -> keras.Model:
    """The model of ``build(*architecture)``, holding ``weights`` if there are any, until the next such call."""
    model, held = _built(threading.get_ident(), build, *architecture)
    if weights and weights is not held[0]:
        model.set_weights(weights)
    held[0] = weights
    return model


@lru_cache(maxsize=64)
def _built(thread: int, build: Callable[..., keras.Model], *architecture: Hashable) -> tuple[keras.Model, list]:
    return build(*architecture), [()]


def no_layers() -> keras.Model:
    """What is saved for a network that has learnt nothing."""
    return keras.Sequential([keras.Input((1,)), keras.layers.Identity()])
