"""The pooled network's head: the mean and covariance of the pooled features for any sky.

Pooled features are averages, so they are Gaussian about a mean that does not depend on the area, with a covariance
that falls as one over it. Learning those two, rather than the posterior itself, lets small simulated maps teach one
model for every area, and leaves a misfit by which foreign maps are known.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from radiocnn.emulation.committee import Committee
from radiocnn.emulation.polynomial import Polynomial


@dataclass(frozen=True, eq=False)
class Emulator:
    """Features, whitened by the scatter of one tile, as a function of the inputs.

    ``variables`` turns standardised inputs into the directions that matter most, followed by those that are no sum of
    counts. The ``head``'s basis of those, times ``amplitudes`` and ``modes``, is the mean.
    """

    n_sums: int
    brightness: np.ndarray
    input_mean: np.ndarray
    variables: np.ndarray
    head: Committee | Polynomial
    amplitudes: np.ndarray  # (n_basis, rank)
    modes: np.ndarray  # (rank, n_features)
    feature_mean: np.ndarray
    whitening: np.ndarray
    class_centres: np.ndarray
    class_scale: np.ndarray
    class_covariances: np.ndarray  # of one tile, since brighter skies scatter more
    n_bands: int = 0

    def latent(self, inputs: np.ndarray) -> np.ndarray:
        return (relative(inputs, self.n_sums, self.n_bands, self.brightness) - self.input_mean) @ self.variables

    def basis(self, inputs: np.ndarray) -> np.ndarray:
        return self.head.basis(self.latent(inputs))

    def whitened(self, features: np.ndarray) -> np.ndarray:
        return (features - self.feature_mean) @ self.whitening

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """The mean whitened features for each row of ``inputs``."""
        return self.basis(inputs) @ self.amplitudes @ self.modes

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """The mean features of one sky, in their own units."""
        return self.feature_mean + linalg.solve(self.whitening.T, self.predict(inputs[None])[0])

    def blindness(self, features: np.ndarray) -> np.ndarray:
        """What to add to a covariance so that the features that this mask picks count for nothing."""
        rows = self.whitening[features]
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        return 1e6 * rows.T @ rows

    def carrier(self, covariance: np.ndarray, n_fixed: int) -> np.ndarray:
        """(n_fixed, n_features): takes a move of the first ``n_fixed`` features to that of all the whitened ones.

        Nothing says how learned features answer a fault that was not simulated. They are taken to follow the fixed ones
        as they do by chance, under this ``covariance``: so the fault changes p(fixed), but not p(learned | fixed).
        """
        fixed = slice(n_fixed)  # the whitening is triangular, so the first whitened features are the fixed ones'
        return self.whitening[fixed, fixed] @ linalg.solve(covariance[fixed, fixed], covariance[fixed], assume_a="pos")

    def covariance(self, inputs: np.ndarray, n_tiles: float) -> np.ndarray:
        """Of the whitened features of ``n_tiles`` tiles, with the emulator's own error, for one sky."""
        latent = self.latent(inputs[None])
        distances = np.linalg.norm(self.class_centres - latent[0, : len(self.class_scale)] * self.class_scale, axis=1)
        weights = (distances.min() / np.maximum(distances, 1e-12) + 1e-12) ** 6
        of_a_tile = np.tensordot(weights / weights.sum(), self.class_covariances, 1)
        return of_a_tile / n_tiles + self.head.error(latent, of_a_tile)


def relative(inputs: np.ndarray, n_sums: int, n_bands: int, brightness: np.ndarray) -> np.ndarray:
    """The counts as shares of the map's variance, and the logs of the powers. Shares stay bounded in any sky."""
    powers = 1 + inputs @ brightness
    sums, clustered_flux, nuisances, bands = np.split(inputs, [n_sums, n_sums + 1, inputs.shape[1] - n_bands], axis=1)
    variance = powers[:, :1]
    ln_powers = np.log(np.hstack([variance, powers[:, 1:] / variance]))
    return np.hstack(
        [sums / variance, clustered_flux / np.sqrt(variance), ln_powers, nuisances, np.log(bands / variance)]
    )
