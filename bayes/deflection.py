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

from bayes.elementary import cos_and_sin, exp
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
        rates = self.inversion.rates
        parts = _transform(sources, clustered, rates[0].real, rates[1].imag, noise_ujy, zero_ujy, clustering, tails)
        return parts.view(complex)

    def probabilities(self, moments: np.ndarray, *nuisances: np.ndarray) -> np.ndarray:
        """Of the bins, for the arguments of ``transform``."""
        return self.inversion.probabilities(self.transform(moments, *nuisances))


@numba.njit(cache=True, fastmath=True, error_model="numpy", forceinline=True)
def _mixing(real: float, imag: float, variance: float) -> tuple[float, float]:
    """ln E[exp(V x)] - x for x = real + i imag, and an inverse Gaussian V of mean one."""
    base_real, base_imag = 1 - 2 * variance * real, -2 * variance * imag
    root_real = math.sqrt(0.5 * (math.sqrt(base_real**2 + base_imag**2) + base_real)) + 1e-12
    a, b = root_real * (1 + root_real), 0.5 * base_imag  # a + ib is root_real times (1 + the base's root)
    scale = 2 * root_real / (a * a + b * b)
    return (real * a + imag * b) * scale - real, (imag * a - real * b) * scale - imag


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _transform(
    sources: np.ndarray,
    clustered: np.ndarray,
    damping: float,
    step: float,
    noise: np.ndarray,
    zero: np.ndarray,
    clustering: np.ndarray,
    tails: np.ndarray,
) -> np.ndarray:
    """At the rates damping + i k step, real and imaginary parts in turn. Each loop over k compiles to vector code."""
    n_rates = sources.shape[1] // 2
    out, real, imag = np.empty((len(sources), 2 * n_rates)), np.empty(n_rates), np.empty(n_rates)
    omega = step * np.arange(n_rates)
    half_square_real, half_square_imag = 0.5 * (damping**2 - omega**2), damping * omega
    for i in range(len(sources)):
        own, part, row = sources[i], clustered[i], out[i]
        shift, variance = own[-1] - zero[i], noise[i] ** 2
        for k in range(n_rates):
            real[k] = own[2 * k] + damping * shift + variance * half_square_real[k]
            imag[k] = own[2 * k + 1] + omega[k] * shift + variance * half_square_imag[k]
        if clustering[i] > 1e-6:
            spread = clustering[i]
            for k in range(n_rates):
                more_real, more_imag = _mixing(part[2 * k], part[2 * k + 1], spread)
                real[k] += more_real
                imag[k] += more_imag
        if tails[0, i] > 0:
            varying, spread = tails[1, i] * variance, tails[0, i] / tails[1, i] ** 2
            for k in range(n_rates):
                more_real, more_imag = _mixing(varying * half_square_real[k], varying * half_square_imag[k], spread)
                real[k] += more_real
                imag[k] += more_imag
        for k in range(n_rates):
            size = exp(real[k]) * (real[k] > -25)
            cosine, sine = cos_and_sin(imag[k])
            row[2 * k], row[2 * k + 1] = size * cosine, size * sine
    return out
