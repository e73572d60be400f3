"""What one source does to a pixel, and the kernel that turns counts into a characteristic function."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numba
import numpy as np

_SERIES_LIMIT = 0.02
_LEAST_SHARE = 1e-4


@dataclass(frozen=True, eq=False)
class Response:
    """A beam as a list of cells: each has an area, and gives a source of flux S the deflection S times ``dirty``.

    Flux above ``clean_limit_ujy`` has the restoring beam, ``clean``, instead. ``far_deg2`` is the integral of the
    squared far sidelobes, which add Gaussian noise. ``following`` is how strongly each cell's density of sources
    follows the clustered density that the whole beam sees. ``others`` are the kinds of source that are not points.
    ``apparent`` takes a source's flux to that which the map shows.
    """

    area_deg2: np.ndarray
    dirty: np.ndarray
    clean: np.ndarray
    clean_limit_ujy: float = math.inf
    far_deg2: float = 0.0
    following: np.ndarray | float = 1.0
    others: "tuple[Kind, ...]" = ()
    apparent: Callable[[np.ndarray], np.ndarray] = np.asarray

    @classmethod
    def gaussian(cls, beam_deg2: float, radius_sigma: float = 6.5) -> "Response":
        """Any elliptical Gaussian of this solid angle: equal areas lie between equal steps in its logarithm."""
        points, weights = np.polynomial.legendre.leggauss(8)
        edges = radius_sigma**2 / 2 * np.linspace(0, 1, 49) ** 2
        half = np.diff(edges)[:, None] / 2
        beam = np.exp(-(edges[:-1, None] + half * (points + 1))).ravel()
        return cls(beam_deg2 * (half * weights).ravel(), beam, beam)

    @classmethod
    def on_source(cls, beam_values: np.ndarray) -> "Response":
        """A stacked source seen from its own pixel, where the beam takes one of these values with equal chance."""
        return cls(np.full(len(beam_values), 1 / len(beam_values)), beam_values, beam_values)

    def scaled(self, factor: float) -> "Response":
        """In a map that was multiplied by ``factor``, and CLEANed to the same depth in its new unit."""
        return replace(
            self,
            dirty=self.dirty * factor,
            clean=self.clean * factor,
            clean_limit_ujy=self.clean_limit_ujy / factor,
            far_deg2=self.far_deg2 * factor**2,
            others=tuple(replace(kind, response=kind.response.scaled(factor)) for kind in self.others),
        )

    def clustered(self) -> "Response":
        """The part that rises and falls with the clustered density."""
        others = tuple(replace(kind, response=kind.response.clustered()) for kind in self.others)
        return replace(self, area_deg2=self.area_deg2 * self.following, far_deg2=0.0, others=others)

    def kernel(self, flux_ujy: np.ndarray, rates: np.ndarray, centre_ujy: float) -> tuple[np.ndarray, np.ndarray]:
        """For each flux, the sum of area (exp(-z X) - 1) at each z of ``rates``, and the sum of area X.

        X is the deflection, clipped at ``centre_ujy`` in the second sum. ``rates`` have equal steps along the
        imaginary axis, starting on the real one.
        """
        seen_ujy = self.apparent(flux_ujy)
        if not self.others:
            return self._own_kernel(seen_ujy, rates, centre_ujy)
        shares = [other.share(flux_ujy) for other in self.others]
        kernel, mean = np.zeros((len(flux_ujy), len(rates)), complex), np.zeros(len(flux_ujy))
        for response, share in zip(
            (self, *(o.response for o in self.others)), (1 - np.sum(shares, axis=0), *shares), strict=True
        ):
            some = share > _LEAST_SHARE
            own, own_mean = response._own_kernel(seen_ujy[some], rates, centre_ujy)
            kernel[some] += share[some, None] * own
            mean[some] += share[some] * own_mean
        return kernel, mean

    def _own_kernel(self, flux_ujy: np.ndarray, rates: np.ndarray, centre_ujy: float) -> tuple[np.ndarray, np.ndarray]:
        uncleaned = np.minimum(flux_ujy, self.clean_limit_ujy)
        kernel, mean = _kernel(
            self.area_deg2, self.dirty, self.clean, uncleaned, flux_ujy - uncleaned, rates, centre_ujy
        )
        return kernel + self.far_deg2 / 2 * np.outer(uncleaned**2, rates**2), mean


@dataclass(frozen=True, eq=False)
class Kind:
    """Sources with another response, and their ``shares`` of all those at each of ``flux_ujy``."""

    response: Response
    flux_ujy: np.ndarray
    shares: np.ndarray

    def share(self, flux_ujy: np.ndarray) -> np.ndarray:
        return np.interp(np.log(flux_ujy), np.log(self.flux_ujy), self.shares)


@numba.njit(cache=True, fastmath=True)
def _kernel(
    area: np.ndarray,
    dirty: np.ndarray,
    clean: np.ndarray,
    faint: np.ndarray,
    bright: np.ndarray,
    rates: np.ndarray,
    centre: float,
) -> tuple[np.ndarray, np.ndarray]:
    kernel, mean = np.zeros((len(faint), len(rates)), np.complex128), np.zeros(len(faint))
    damping, step, fastest = rates[0].real, rates[1].imag, abs(rates[-1])
    real, imag, cosine, sine = np.empty(len(area)), np.empty(len(area)), np.empty(len(area)), np.empty(len(area))
    for i in range(len(faint)):
        first = second = third = whole_area = 0.0
        n_kept = 0
        for j in range(len(area)):
            x = faint[i] * dirty[j] + bright[i] * clean[j]
            mean[i] += area[j] * min(max(x, -centre), centre)
            if abs(x) * fastest < _SERIES_LIMIT:
                first += area[j] * x
                second += area[j] * x * x
                third += area[j] * x * x * x
                continue
            whole_area += area[j]
            if damping * x < 30:
                real[n_kept], imag[n_kept] = area[j] * math.exp(min(-damping * x, 5.0)), 0.0
                cosine[n_kept], sine[n_kept] = math.cos(step * x), math.sin(step * x)
                n_kept += 1
        for k, z in enumerate(rates):
            total = _sum_and_turn(real, imag, cosine, sine, n_kept)
            kernel[i, k] = total - whole_area + z * (-first + z * (second / 2 - z * third / 6))
    return kernel, mean


@numba.njit(cache=True, fastmath=True, forceinline=True)
def _sum_and_turn(real: np.ndarray, imag: np.ndarray, cosine: np.ndarray, sine: np.ndarray, n_terms: int) -> complex:
    """The sum of the first terms. Each then turns to its value at the next rate. The loop compiles to vector code."""
    total_real = total_imag = 0.0
    for j in range(n_terms):
        total_real += real[j]
        total_imag += imag[j]
        real[j], imag[j] = real[j] * cosine[j] + imag[j] * sine[j], imag[j] * cosine[j] - real[j] * sine[j]
    return complex(total_real, total_imag)
