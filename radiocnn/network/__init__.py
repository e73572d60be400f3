"""The networks, their training and their tuning. Only this package imports Keras."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # no faster on our layers, and it announces itself on stderr
