"""The highest-density interval."""

import warnings

import numpy as np


def hdi(draws: np.ndarray, probability: float) -> np.ndarray:
    """The narrowest intervals that hold ``probability`` of equally weighted draws: (n_draws, ...) to (2, ...)."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # ArviZ announces its next release once a day
        import arviz

    # ArviZ 0.x and 1.x agree only on one-dimensional draws with a positional probability.
    return np.apply_along_axis(lambda column: np.asarray(arviz.hdi(column, probability)), 0, np.asarray(draws, float))
