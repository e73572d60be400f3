"""What one source does to a pixel, and the kernel that turns counts into a characteristic function."""

import math
from dataclasses import dataclass, replace

import numba
import numpy as np

_SERIES_LIMIT = 0.02


@dataclass(frozen=True, eq=False)
class Response:
    """A beam as a list of cells: each has an area, and gives a source of flux S the deflection S times ``dirty``.

    Flux above ``clean_limit_ujy`` has the restoring beam, ``clean``, instead. ``far_deg2`` is the integral of the
    squared far sidelobes, which add Gaussian noise. ``following`` is how strongly each cell's density of sources
    follows the clustered density that the whole beam sees.
    """

    area_deg2: np.ndarray
    dirty: np.ndarray
    clean: np.ndarray
    clean_limit_ujy: float = math.inf
    far_deg2: float = 0.0
    following: np.ndarray | float = 1.0
    extended: "Extended | None" = None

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
            extended=self.extended and replace(self.extended, response=self.extended.response.scaled(factor)),
        )

    def clustered(self) -> "Response":
        """The part that rises and falls with the clustered density."""
        extended = self.extended and replace(self.extended, response=self.extended.response.clustered())
        return replace(self, area_deg2=self.area_deg2 * self.following, far_deg2=0.0, extended=extended)

    def kernel(self, flux_ujy: np.ndarray, rates: np.ndarray, centre_ujy: float) -> tuple[np.ndarray, np.ndarray]:
        """For each flux, the sum of area (exp(-z X) - 1) at each z of ``rates``, and the sum of area X.

        X is the deflection, clipped at ``centre_ujy`` in the second sum. ``rates`` have equal steps along the
        imaginary axis, starting on the real one.
        """
        uncleaned = np.minimum(flux_ujy, self.clean_limit_ujy)
        kernel, mean = _kernel(
            self.area_deg2, self.dirty, self.clean, uncleaned, flux_ujy - uncleaned, rates, centre_ujy
        )
        kernel += self.far_deg2 / 2 * np.outer(uncleaned**2, rates**2)
        if self.extended is not None:
            bright = flux_ujy > self.extended.above_ujy
            others = self.extended.response.kernel(flux_ujy[bright], rates, centre_ujy)
            for values, other in zip((kernel, mean), others, strict=True):
                values[bright] += self.extended.fraction * (other - values[bright])
        return kernel, mean


@dataclass(frozen=True, eq=False)
class Extended:
    """A ``fraction`` of the sources above a flux have another response."""

    response: Response
    fraction: float
    above_ujy: float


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
    for i in range(len(faint)):
        first = second = third = whole_area = 0.0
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
                term = complex(area[j] * math.exp(min(-damping * x, 5.0)))
                turn = complex(math.cos(step * x), -math.sin(step * x))
                for k in range(len(rates)):
                    kernel[i, k] += term
                    term *= turn
        for k, z in enumerate(rates):
            kernel[i, k] += -whole_area + z * (-first + z * (second / 2 - z * third / 6))
    return kernel, mean
