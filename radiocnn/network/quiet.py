"""Keras, set up for a shared GPU, and without the notices that TensorFlow writes straight to file descriptor 2."""

import os
import resource

from radiocnn.runtime.refusal import Refusal

_DEFAULTS = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # Each worker would otherwise claim most of the GPU's memory.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # A GPU rounds a convolution's inputs to ten bits unless told not to, and a model must answer alike on any machine.
    "NVIDIA_TF32_OVERRIDE": "0",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
}
os.environ.update(_DEFAULTS | dict(os.environ))
_stderr = os.dup(2)
try:
    with open(os.devnull, "w") as _sink:
        os.dup2(_sink.fileno(), 2)
        import keras
        from keras import layers, ops
except Exception as error:  # TensorFlow wraps a library that fails to load in errors of several kinds
    if (_cap := resource.getrlimit(resource.RLIMIT_AS)[0]) == resource.RLIM_INFINITY:
        raise
    raise Refusal(f"Keras does not load in {_cap / 1e9:.3g} GB of address space ({error}); raise ulimit -v.") from error
finally:
    os.dup2(_stderr, 2)
    os.close(_stderr)

__all__ = ["keras", "layers", "ops"]
