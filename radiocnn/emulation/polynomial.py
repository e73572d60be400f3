"""The head of models that were stored in format 1."""

import math
from dataclasses import dataclass

import numba
import numpy as np

from bayes.least_squares import changes_of

_TAME = 3.0  # products are of variables that grow only logarithmically past this many standard deviations


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Each row of ``terms`` names up to four variables to multiply, with -1 for none.

    The squared length of the basis times ``leverage`` is the fit's variance over that of one tile.
    """

    n_linear: int
    terms: np.ndarray
    leverage: np.ndarray
    max_leverage: float

    def basis(self, variables: np.ndarray) -> np.ndarray:
        """One, the linear variables, and the products."""
        return _basis(variables, self.n_linear, self.terms)

    def changes(self, variables: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
        """For groups of nearby points: the basis times ``amplitudes``, less that of the last in the group."""
        return changes_of(lambda points: self.basis(points) @ amplitudes, variables)

    def error(self, variables: np.ndarray, tile_covariance: np.ndarray) -> np.ndarray:
        """The covariance of the fit's error at one point."""
        return min(float(((self.basis(variables) @ self.leverage) ** 2).sum()), self.max_leverage) * tile_covariance


@numba.njit(cache=True, fastmath=True)
def _basis(variables: np.ndarray, n_linear: int, terms: np.ndarray) -> np.ndarray:
    basis = np.ones((len(variables), 1 + n_linear + len(terms)))
    tamed = np.ones(variables.shape[1] + 1)
    for i, row in enumerate(variables):
        for j, value in enumerate(row):
            tamed[j] = value if abs(value) < _TAME else math.copysign(_TAME + math.log1p(abs(value) - _TAME), value)
        basis[i, 1 : 1 + n_linear] = row[:n_linear]
        for j in range(len(terms)):
            basis[i, 1 + n_linear + j] = (
                tamed[terms[j, 0]] * tamed[terms[j, 1]] * tamed[terms[j, 2]] * tamed[terms[j, 3]]
            )
    return basis
