"""Keras, imported without TensorFlow's start-up notices, which it writes straight to file descriptor 2."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
_stderr = os.dup(2)
try:
    with open(os.devnull, "w") as _sink:
        os.dup2(_sink.fileno(), 2)
        import keras
        from keras import layers, ops
finally:
    os.dup2(_stderr, 2)
    os.close(_stderr)

__all__ = ["keras", "layers", "ops"]
