"""How much posteriors must be widened to hold the truth, and how large a misfit is usual."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

_BIN_SCATTER = 0.1  # how much the bins' true factors are thought to differ
_REFUSAL_MARGIN = 1.4


@dataclass(frozen=True, eq=False)
class Widening:
    """At each of ``n_tiles``: each bin's factor, never below one, and the misfit per feature that 98% of maps stay
    under.
    """

    n_tiles: tuple[int, ...]
    factors: np.ndarray
    usual_misfits: np.ndarray

    @classmethod
    def learn(cls, n_tiles: tuple[int, ...], pulls: list[np.ndarray], misfits: list[np.ndarray]) -> "Widening":
        """``pulls`` (n_cases, 10) are errors of ln n over their claimed standard deviation, at each area."""
        factors = []
        for cases in pulls:
            own = 0.5 * np.log((np.clip(cases, -4, 4) ** 2).mean(axis=0))
            trust = _BIN_SCATTER**2 / (_BIN_SCATTER**2 + 0.5 / len(cases))  # few cases: lean on the other bins
            factors.append(np.exp(np.maximum(trust * own + (1 - trust) * own.mean(), 0)))
        return cls(n_tiles, np.array(factors), np.array([np.quantile(values, 0.98) for values in misfits]))

    def _at(self, values: np.ndarray, n_tiles: float) -> np.ndarray:
        weights = [np.interp(math.log(n_tiles), np.log(self.n_tiles), row) for row in np.eye(len(self.n_tiles))]
        return np.asarray(weights @ values)

    def usual_misfit(self, n_tiles: float, n_features: int) -> float:
        return max(float(self._at(self.usual_misfits, n_tiles)) * n_features, stats.chi2.isf(0.01, n_features))

    def largest_misfit(self, n_tiles: float, n_features: int) -> float:
        return _REFUSAL_MARGIN * self.usual_misfit(n_tiles, n_features)

    def apply(self, draws: np.ndarray, n_tiles: float, misfit: float, n_features: int) -> np.ndarray:
        """A misfit above the usual stretches the draws further."""
        stretch = self._at(self.factors, n_tiles) * math.sqrt(max(misfit / self.usual_misfit(n_tiles, n_features), 1))
        return stretched(draws, stretch)


def stretched(draws: np.ndarray, factor: np.ndarray | float) -> np.ndarray:
    """Draws (n_draws, n_bins) with their logarithms spread about the median. A mostly empty bin stays as it is."""
    median = np.median(draws, axis=0)
    return draws * np.divide(draws, median, out=np.ones_like(draws), where=median > 0) ** (factor - 1)
