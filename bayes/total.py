"""The P(D) fit: counts, noise and zero level from the histograms of a map's noise zones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numba
import numpy as np
from scipy.special import ndtr

from bayes.curve import CountCurve
from bayes.deflection import Deflection, Inversion
from bayes.histogram import Histogram
from bayes.prior import CountModel
from bayes.quadrature import FluxGrid
from bayes.response import Response

_NOISE_REACH = 3.5  # standard deviations of ln(noise) that the frequency grid allows for


@dataclass(frozen=True, eq=False)
class Zone:
    """A histogram, the beam that made it, and normal priors on its ln(noise) and zero level.

    ``centre_ujy`` is about the map's rms: see ``Deflection``. ``correction`` is added to each bin's probability.
    """

    histogram: Histogram
    response: Response
    noise_ujy: float
    noise_sd: float
    zero_ujy: float
    zero_sd_ujy: float
    centre_ujy: float
    correction: np.ndarray | float = 0.0

    @property
    def lowest_noise_ujy(self) -> float:
        return self.noise_ujy * np.exp(-_NOISE_REACH * self.noise_sd)

    def deflection(self, grid: FluxGrid, edges_ujy: np.ndarray | None = None) -> Deflection:
        edges_ujy = self.histogram.edges_ujy if edges_ujy is None else edges_ujy
        return Deflection(self.response, grid, Inversion.onto(edges_ujy, self.lowest_noise_ujy), self.centre_ujy)


@dataclass(frozen=True)
class ClusteredPower:
    """A measurement, from outside the histogram, of the clustering times the square of the sky's mean brightness.

    That mean is per beam of ``beam_deg2``, with each source's flux cut at ``limit_ujy``.
    """

    variance_ujy2: float
    error_ujy2: float
    beam_deg2: float
    limit_ujy: float


@dataclass(frozen=True, eq=False)
class PofD:
    """The parameters are the model's, each zone's noise and zero level, and the clustering if it may exceed zero.

    The prior on clustering, a power, is uniform in its amplitude.
    """

    model: CountModel
    zones: tuple[Zone, ...]
    max_clustering: float = 0.0
    clustered_power: ClusteredPower | None = None

    @cached_property
    def grid(self) -> FluxGrid:
        return FluxGrid.covering(*self.model.flux_limits_ujy)

    @cached_property
    def deflections(self) -> list[Deflection]:
        return [zone.deflection(self.grid) for zone in self.zones]

    @cached_property
    def names(self) -> tuple[str, ...]:
        labels = [f"_{i + 1}" for i in range(len(self.zones))] if len(self.zones) > 1 else [""]
        own = [f"{name}{label}_ujy" for label in labels for name in ("noise", "zero")]
        return (*self.model.names, *own, *(["clustering"] if self.max_clustering else []))

    @cached_property
    def _n_counts(self) -> int:
        return len(self.model.names)

    @property
    def histograms(self) -> list[Histogram]:
        return [zone.histogram for zone in self.zones]

    def with_histograms(self, histograms: list[Histogram]) -> "PofD":
        zones = tuple(replace(zone, histogram=new) for zone, new in zip(self.zones, histograms, strict=True))
        return replace(self, zones=zones)

    def curves(self, z: np.ndarray) -> CountCurve:
        return self.model.curves(z[:, : self._n_counts])

    def nuisances(self, z: np.ndarray, i: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Noise, zero level and clustering in zone ``i``."""
        zone = self.zones[i]
        noise, zero, unclustered = _nuisances(
            z, self._n_counts + 2 * i, zone.noise_ujy, zone.noise_sd, zone.zero_ujy, zone.zero_sd_ujy
        )
        return noise, zero, self.max_clustering * ndtr(z[:, -1]) ** 2 if self.max_clustering else unclustered

    def parameters(self, z: np.ndarray) -> np.ndarray:
        own = [column for i in range(len(self.zones)) for column in self.nuisances(z, i)[:2]]
        own += [self.nuisances(z, 0)[2]] if self.max_clustering else []
        return np.column_stack([self.model.parameters(z[:, : self._n_counts]), *own])

    def probabilities(self, z: np.ndarray) -> list[np.ndarray]:
        return self._predict(z)[0]

    @cached_property
    def _brightness(self) -> np.ndarray:
        assert self.clustered_power is not None
        return self.grid.project(
            np.minimum(self.grid.flux_ujy, self.clustered_power.limit_ujy) * self.clustered_power.beam_deg2
        )

    def _predict(self, z: np.ndarray) -> tuple[list[np.ndarray], np.ndarray | None]:
        """Each zone's probabilities, and the residual of the clustered power."""
        moments = self.grid.moments(self.curves(z))
        probabilities = []
        for i, deflection in enumerate(self.deflections):
            noise, zero, clustering = self.nuisances(z, i)
            probabilities.append(deflection.probabilities(moments, noise, zero, clustering) + self.zones[i].correction)
        if (power := self.clustered_power) is None:
            return probabilities, None
        return probabilities, (clustering * (moments @ self._brightness) ** 2 - power.variance_ujy2) / power.error_ujy2

    def log_likelihood(self, z: np.ndarray) -> np.ndarray:
        probabilities, residual = self._predict(z)
        first, *others = (zone.histogram.log_likelihood(p) for zone, p in zip(self.zones, probabilities, strict=True))
        return sum(others, first if residual is None else first - 0.5 * residual**2)

    def residuals(self, z: np.ndarray) -> np.ndarray:
        probabilities, residual = self._predict(z)
        parts = [zone.histogram.residuals(p) for zone, p in zip(self.zones, probabilities, strict=True)]
        return np.column_stack(parts if residual is None else [*parts, residual])


@numba.njit(cache=True)
def _nuisances(
    z: np.ndarray, column: int, noise: float, noise_sd: float, zero: float, zero_sd: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return (
        noise * np.exp(noise_sd * np.maximum(z[:, column], -_NOISE_REACH)),
        zero + zero_sd * z[:, column + 1],
        np.zeros(len(z)),
    )
