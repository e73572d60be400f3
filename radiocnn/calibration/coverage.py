"""Do intervals hold the truth? Diagnostics over many simulated maps, for any method."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes.hdi import hdi


@dataclass(frozen=True, eq=False)
class Coverage:
    """Posterior ``draws`` (n_maps, n_draws, n_bins) and the ``truth`` (n_maps, n_bins), in sources per deg2.

    Logarithms take anything under ``floor`` as ``floor``.
    """

    draws: np.ndarray
    truth: np.ndarray
    floor: float = 1e-3

    @cached_property
    def _ln_draws(self) -> np.ndarray:
        return np.log(np.maximum(self.draws, self.floor))

    @cached_property
    def errors(self) -> np.ndarray:
        """ln(median / truth)."""
        return np.median(self._ln_draws, axis=1) - np.log(np.maximum(self.truth, self.floor))

    @cached_property
    def ln_sigma(self) -> np.ndarray:
        return self._ln_draws.std(axis=1)

    @property
    def pulls(self) -> np.ndarray:
        return self.errors / np.maximum(self.ln_sigma, 1e-9)

    @property
    def rms_error(self) -> np.ndarray:
        return np.sqrt((self.errors**2).mean(axis=0))

    def in_hdi(self, probability: float) -> np.ndarray:
        lo, hi = hdi(self.draws.swapaxes(0, 1), probability)
        return (lo <= self.truth) & (self.truth <= hi)

    def in_sigma(self, n_sigma: float) -> np.ndarray:
        return np.abs(np.median(self.draws, axis=1) - self.truth) <= n_sigma * self.draws.std(axis=1)

    def by_level(self, held: np.ndarray, n_groups: int = 3) -> np.ndarray:
        """The mean of ``held`` over maps with low to high true counts in each bin, (n_groups, n_bins)."""
        ordered = np.take_along_axis(held, self.truth.argsort(axis=0), 0)
        return np.array([group.mean(axis=0) for group in np.array_split(ordered, min(n_groups, len(held)))])

    @property
    def ranks(self) -> np.ndarray:
        """The fraction of draws below the truth. It is uniform for a calibrated posterior."""
        return (self.draws < self.truth[:, None]).mean(axis=1)

    @property
    def joint_ranks(self) -> np.ndarray:
        """For each map, the fraction of draws that are nearer the posterior's centre than the truth is, over all bins.

        The metric comes from half of the draws and the ranks from the other half. Directions that the prior pins
        to within 2% are blurred, since the truth need not be as smooth as the prior.
        """
        ranks = []
        for ln_draws, truth in zip(self._ln_draws, np.log(np.maximum(self.truth, self.floor)), strict=True):
            fitted, ranked = np.array_split(ln_draws, 2)
            covariance = np.cov(fitted, rowvar=False)
            precision = np.linalg.inv(covariance + np.diag(0.02**2 * covariance.diagonal() + 1e-12))
            offsets = np.vstack([truth, ranked]) - fitted.mean(axis=0)
            distances = ((offsets @ precision) * offsets).sum(axis=1)
            ranks.append((distances[1:] < distances[0]).mean())
        return np.array(ranks)

    @property
    def error_correlation(self) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.corrcoef(self.errors, rowvar=False)
