"""P(D): the distribution of a map's pixel values.

The log of the characteristic function is linear in the counts, so it is one matrix product; noise leaves only a few
dozen frequencies; and the probabilities of the histogram's bins are a second product. The frequencies have a small
real part, which damps bright sources instead of letting them wrap round.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

from bayes.quadrature import FluxGrid
from bayes.response import Response

_PERIOD_MARGIN = 1.15
_DAMPING = 7.0  # e-folds over one period
_NOISE_SIGMAS = 5.7  # the highest frequency, times the lowest noise
MAX_FREQUENCIES = 4096


@dataclass(frozen=True, eq=False)
class Inversion:
    """From E[exp(-z D)] at ``rates`` to the probability of each bin. The last bin holds all above the last edge.

    The first edge must lie below every likely value.
    """

    rates: np.ndarray
    matrix: np.ndarray  # (2 n_rates, n_edges), for real and imaginary parts in turn

    @classmethod
    def onto(cls, edges_ujy: np.ndarray, lowest_noise_ujy: float) -> "Inversion":
        period = _PERIOD_MARGIN * (edges_ujy[-1] - edges_ujy[0])
        n_rates = 2 + int(_NOISE_SIGMAS / lowest_noise_ujy * period / (2 * math.pi))
        if n_rates > MAX_FREQUENCIES:
            raise ValueError("the histogram spans too many times the noise")
        rates = (_DAMPING + 2j * math.pi * np.arange(n_rates)) / period
        integrals = np.diff(np.exp(np.outer(rates, edges_ujy))) * (np.where(rates.imag, 2, 1) / rates / period)[:, None]
        matrix = np.stack([integrals.real, -integrals.imag], axis=1).reshape(2 * n_rates, -1)
        return cls(rates, np.column_stack([matrix, -matrix.sum(axis=1)]))

    def probabilities(self, transform: np.ndarray) -> np.ndarray:
        """(n_points, n_rates) complex to (n_points, n_edges)."""
        probabilities = transform.view(float) @ self.matrix
        probabilities[:, -1] += 1
        return probabilities


@dataclass(frozen=True, eq=False)
class Deflection:
    """P(D) for one beam: the stacking paper's equation 15, with the noise factor exp(-2 pi^2 sigma^2 w^2).

    An interferometer loses the mean, so D is counted from ``zero_ujy`` after taking off the mean of the sources'
    deflections, each clipped at ``centre_ujy``. That keeps the zero level apart from the faint counts.
    """

    response: Response
    grid: FluxGrid
    inversion: Inversion
    centre_ujy: float = math.inf

    @cached_property
    def kernel(self) -> np.ndarray:
        """(n_moments, 2 n_rates + 1): the log transform in real and imaginary parts, then the mean."""
        return self._projected(self.response)

    @cached_property
    def _clustered_kernel(self) -> np.ndarray:
        return self._projected(self.response.clustered())

    def _projected(self, response: Response) -> np.ndarray:
        kernel, mean = response.kernel(self.grid.flux_ujy, self.inversion.rates, self.centre_ujy)
        return self.grid.project(np.column_stack([kernel.view(float), mean]))

    def exponent(self, moments: np.ndarray) -> np.ndarray:
        """ln E[exp(-z D)] of the sources alone, with their mean. ``moments`` come from ``grid.moments``."""
        return (moments @ self.kernel[:, :-1]).view(complex)

    def clipped_mean(self, moments: np.ndarray) -> np.ndarray:
        return moments @ self.kernel[:, -1]

    def transform(
        self,
        moments: np.ndarray,
        noise_ujy: np.ndarray,
        zero_ujy: np.ndarray,
        clustering: np.ndarray,
        tails: np.ndarray | None = None,
    ) -> np.ndarray:
        """E[exp(-z D)]. ``clustering`` is the fractional variance of the density of sources within a beam.

        That density has an inverse Gaussian distribution, whose skewness is a lognormal field's. So has a share
        ``tails[1]`` of the noise's variance, and ``tails[0]`` is a third of the excess kurtosis that results.
        """
        sources = moments @ self.kernel
        clustered = moments @ self._clustered_kernel if clustering.any() else sources
        tails = np.zeros((2, len(sources))) if tails is None else tails
        return _transform(sources, clustered, self.inversion.rates, noise_ujy, zero_ujy, clustering, tails)

    def probabilities(self, moments: np.ndarray, *nuisances: np.ndarray) -> np.ndarray:
        """Of the bins, for the arguments of ``transform``."""
        return self.inversion.probabilities(self.transform(moments, *nuisances))


@numba.njit(cache=True, fastmath=True, inline="always")
def _mixed(exponent: complex, variance: float) -> complex:
    """ln E[exp(V exponent)] for an inverse Gaussian V of mean one."""
    if variance <= 1e-9:
        return exponent
    base = 1 - 2 * variance * exponent
    real = math.sqrt(0.5 * (math.sqrt(base.real**2 + base.imag**2) + base.real)) + 1e-12  # of its root
    return 2 * exponent / (1 + complex(real, 0.5 * base.imag / real))


@numba.njit(cache=True, fastmath=True)
def _transform(
    sources: np.ndarray,
    clustered: np.ndarray,
    rates: np.ndarray,
    noise: np.ndarray,
    zero: np.ndarray,
    clustering: np.ndarray,
    tails: np.ndarray,
) -> np.ndarray:
    out = np.zeros((len(sources), len(rates)), np.complex128)
    for i in range(len(sources)):
        for k, z in enumerate(rates):
            exponent = complex(sources[i, 2 * k], sources[i, 2 * k + 1])
            if clustering[i] > 1e-6:
                part = complex(clustered[i, 2 * k], clustered[i, 2 * k + 1])
                exponent += _mixed(part, clustering[i]) - part
            gaussian = 0.5 * noise[i] ** 2 * z * z
            exponent += z * (sources[i, -1] - zero[i]) + gaussian
            if tails[0, i] > 0:
                exponent += _mixed(tails[1, i] * gaussian, tails[0, i] / tails[1, i] ** 2) - tails[1, i] * gaussian
            if exponent.real > -25:
                size = math.exp(min(exponent.real, 50.0))
                out[i, k] = complex(size * math.cos(exponent.imag), size * math.sin(exponent.imag))
    return out
