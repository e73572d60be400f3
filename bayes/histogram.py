"""A histogram of pixel values, and how likely it is."""

import math
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
from scipy import linalg, special


@dataclass(frozen=True, eq=False)
class Histogram:
    """``counts`` has as many entries as ``edges_ujy``: the last is everything above the last edge.

    ``covariance`` is that of the fractions in the bins. Without it, the likelihood is the stacking paper's Poisson one
    (equation 34), which takes pixels as independent and so is overconfident.
    """

    edges_ujy: np.ndarray
    counts: np.ndarray
    covariance: np.ndarray | None = None

    @cached_property
    def total(self) -> float:
        return float(self.counts.sum())

    @cached_property
    def fractions(self) -> np.ndarray:
        return self.counts / self.total

    def root_covariance(self) -> np.ndarray:
        """The covariance of the square roots of the fractions, which hardly depends on the model."""
        covariance = multinomial_covariance(self.fractions, self.total) if self.covariance is None else self.covariance
        roots = np.sqrt(np.maximum(self.fractions, 1 / self.total))
        return covariance / np.outer(2 * roots, 2 * roots)

    @cached_property
    def _whitening(self) -> tuple[np.ndarray, np.ndarray, float]:
        # The fractions sum to one, so their roots can only move across the unit vector that they form.
        across = linalg.null_space(np.sqrt(self.fractions)[None])
        factor = np.linalg.cholesky(across.T @ self.root_covariance() @ across)
        matrix = np.ascontiguousarray(linalg.solve_triangular(factor, across.T, lower=True))
        stiffest = np.linalg.norm(matrix, 2) * np.sqrt(self.fractions)  # keeps the far side of the sphere unlikely
        constant = -np.log(factor.diagonal()).sum() - len(factor) / 2 * math.log(2 * math.pi)
        return np.ascontiguousarray(np.vstack([matrix, stiffest / 10]).T), np.sqrt(self.fractions), float(constant)

    def residuals(self, probabilities: np.ndarray) -> np.ndarray:
        """(n_points, n_bins) to independent standard normal residuals."""
        matrix, roots, _ = self._whitening
        return _root_differences(probabilities, roots) @ matrix

    def whitened(self, covariance: np.ndarray | None) -> np.ndarray:
        """A covariance of the fractions, or none, as one of the residuals."""
        slopes = self._whitening[0] / (2 * np.sqrt(np.maximum(self.fractions, 1 / self.total)))[:, None]
        return np.zeros((slopes.shape[1],) * 2) if covariance is None else slopes.T @ covariance @ slopes

    def log_likelihood(self, probabilities: np.ndarray) -> np.ndarray:
        if self.covariance is None:
            return _poisson(probabilities, self.counts, self.total) + self._poisson_constant
        return _gaussian(self.residuals(probabilities), self._whitening[2])

    @cached_property
    def _poisson_constant(self) -> float:
        return -float(special.gammaln(self.counts + 1).sum())


def multinomial_covariance(fractions: np.ndarray, n_independent: float) -> np.ndarray:
    fractions = np.maximum(fractions, 0.5 / n_independent)
    return (np.diag(fractions) - np.outer(fractions, fractions) / fractions.sum()) / n_independent


@numba.njit(cache=True, fastmath=True)
def _root_differences(probabilities: np.ndarray, roots: np.ndarray) -> np.ndarray:
    out = np.empty_like(probabilities)
    for i in range(len(out)):
        for j in range(len(roots)):
            out[i, j] = math.sqrt(max(probabilities[i, j], 0.0)) - roots[j]
    return out


@numba.njit(cache=True, fastmath=True)
def _gaussian(residuals: np.ndarray, constant: float) -> np.ndarray:
    out = np.full(len(residuals), constant)
    for i in range(len(out)):
        for residual in residuals[i]:
            out[i] -= 0.5 * residual * residual
    return out


@numba.njit(cache=True, fastmath=True)
def _poisson(probabilities: np.ndarray, counts: np.ndarray, total: float) -> np.ndarray:
    out = np.zeros(len(probabilities))
    for i in range(len(out)):
        for j in range(len(counts)):
            expected = total * max(probabilities[i, j], 1e-12)
            out[i] += counts[j] * math.log(expected) - expected
    return out
