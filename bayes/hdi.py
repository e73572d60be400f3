"""The highest-density interval."""

import warnings

import numpy as np


def narrowest(draws: np.ndarray, probability: float) -> np.ndarray:
    """The same as ``hdi``, for the counting commands, to which importing ArviZ would add a second."""
    ordered = np.sort(np.asarray(draws, float), axis=0)
    span = int(probability * len(ordered))
    start = (ordered[span:] - ordered[: len(ordered) - span]).argmin(axis=0)
    return np.take_along_axis(ordered, np.array([start, start + span]), 0)


def hdi(draws: np.ndarray, probability: float) -> np.ndarray:
    """The narrowest intervals that hold ``probability`` of equally weighted draws: (n_draws, ...) to (2, ...)."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # ArviZ announces its next release once a day
        import arviz

    # ArviZ 0.x and 1.x agree only on one-dimensional draws with a positional probability.
    return np.apply_along_axis(lambda column: np.asarray(arviz.hdi(column, probability)), 0, np.asarray(draws, float))
