"""Would ordinary stacking have been biased? The stacking paper's estimator (section 4)."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Confusion:
    """In each bin of a stack: what confusion adds to the noise (equation 39), and the shot noise (equation 40)."""

    edges_ujy: np.ndarray
    excess: np.ndarray
    shot_noise: np.ndarray
    n_sources: float

    @classmethod
    def of(
        cls, edges_ujy: np.ndarray, effective: np.ndarray, gaussian: np.ndarray, stacked: np.ndarray, n_sources: float
    ) -> "Confusion":
        """From the bin probabilities of the effective noise (equation 38), the plain noise, and the stack.

        With P(D) as both ``effective`` and ``stacked``, and the number of pixels, this is equations 41 and 42.
        """
        return cls(
            edges_ujy, (effective - gaussian) * n_sources, np.sqrt(np.maximum(stacked * n_sources, 1)), n_sources
        )

    @property
    def ratio(self) -> float:
        """The largest excess over the shot noise. Above 1, ordinary stacking is biased."""
        return float(np.abs(self.excess / self.shot_noise).max())

    @property
    def largest_safe_catalogue(self) -> float:
        return self.n_sources / max(self.ratio, 1e-9) ** 2


def confusion_noise(observed_rms: float, noise: float) -> float:
    """Equation 43."""
    return math.sqrt(max(observed_rms**2 - noise**2, 0))
