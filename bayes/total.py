"""The P(D) fit: counts, noise and zero level from the histograms of a map's noise zones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numba
import numpy as np
from scipy import linalg
from scipy.special import ndtr, ndtri

from bayes.curve import CountCurve
from bayes.deflection import Deflection, Inversion
from bayes.histogram import Histogram
from bayes.prior import CountModel
from bayes.quadrature import FluxGrid
from bayes.response import Response

_NOISE_REACH = 3.5  # standard deviations of ln(noise) that the frequency grid allows for
TAILS_CHANCE, MOST_STEADY = 0.25, 0.9
TAILS_ONSET_Z = float(ndtri(1 - TAILS_CHANCE))
_TAILS_REACH = 0.8  # heavy tails slow the fall of the noise's transform, as if the noise were this much lower


@dataclass(frozen=True, eq=False)
class Zone:
    """A histogram, the beam that made it, and normal priors on its ln(noise) and zero level.

    ``centre_ujy`` is about the map's rms: see ``Deflection``. ``correction`` is added to each bin's probability.
    ``shared`` is the part of the histogram's covariance that does not shrink with area.
    """

    histogram: Histogram
    response: Response
    noise_ujy: float
    noise_sd: float
    zero_ujy: float
    zero_sd_ujy: float
    centre_ujy: float
    correction: np.ndarray | float = 0.0
    shared: np.ndarray | None = None

    @property
    def lowest_noise_ujy(self) -> float:
        return self.noise_ujy * min(np.exp(-_NOISE_REACH * self.noise_sd), _TAILS_REACH)

    @cached_property
    def own_deflection(self) -> Callable[[FluxGrid], Deflection]:
        """Onto the zone's own histogram. Models of one flux range share it, since its kernel is slow to build."""
        return cache(partial(self.deflection, edges_ujy=self.histogram.edges_ujy))

    def deflection(self, grid: FluxGrid, edges_ujy: np.ndarray) -> Deflection:
        return Deflection(self.response, grid, Inversion.onto(edges_ujy, self.lowest_noise_ujy), self.centre_ujy)


@dataclass(frozen=True, eq=False)
class ClusteredPower:
    """A measurement, with unit error and from outside the histogram, of ``slope`` times the clustered variance.

    That variance is the clustering times the square of the sky's mean per ``beam_deg2``, with each flux cut at
    ``limit_ujy``.
    """

    value: float
    slope: float
    beam_deg2: float
    limit_ujy: float


@dataclass(frozen=True, eq=False)
class PofD:
    """The parameters are the model's, each zone's noise and zero level, and those of its tails and of clustering.

    The prior on clustering, a power, is uniform in its amplitude. The noise has heavy tails with a chance of one in
    four, and the fractional rms of its level is then uniform up to ``max_tails``. The share of its variance that is
    steady, uniform up to 0.9, sets the tails' shape.
    """

    model: CountModel
    zones: tuple[Zone, ...]
    max_clustering: float = 0.0
    clustered_power: ClusteredPower | None = None
    max_tails: float = 0.0

    @cached_property
    def grid(self) -> FluxGrid:
        return FluxGrid.covering(*self.model.flux_limits_ujy)

    @cached_property
    def deflections(self) -> list[Deflection]:
        return [zone.own_deflection(self.grid) for zone in self.zones]

    @cached_property
    def names(self) -> tuple[str, ...]:
        labels = [f"_{i + 1}" for i in range(len(self.zones))] if len(self.zones) > 1 else [""]
        own = [f"{name}{label}_ujy" for label in labels for name in ("noise", "zero")]
        own += ["noise_tails", "steady_noise"] * bool(self.max_tails)
        own += ["clustering"] * bool(self.max_clustering)
        return (*self.model.names, *own)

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

    def nuisances(self, z: np.ndarray, i: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Noise, zero level, clustering and tails in zone ``i``, as ``Deflection`` takes them."""
        zone = self.zones[i]
        noise, zero, none = _nuisances(
            z, self._n_counts + 2 * i, zone.noise_ujy, zone.noise_sd, zone.zero_ujy, zone.zero_sd_ujy
        )
        clustering = self.max_clustering * ndtr(z[:, -1]) ** 2 if self.max_clustering else none
        if not self.max_tails:
            return noise, zero, clustering, np.array([none, none])
        spread, steady = self._tails(z)
        return noise, zero, clustering, np.array([4 * spread**2, 1 - steady])

    def _tails(self, z: np.ndarray) -> list[np.ndarray]:
        spread, steady = ndtr(z[:, self._n_counts + 2 * len(self.zones) :][:, :2]).T
        return [self.max_tails * np.maximum(1 - (1 - spread) / TAILS_CHANCE, 0), MOST_STEADY * steady]

    def parameters(self, z: np.ndarray) -> np.ndarray:
        own = [column for i in range(len(self.zones)) for column in self.nuisances(z, i)[:2]]
        own += self._tails(z) if self.max_tails else []
        own += [self.nuisances(z, 0)[2]] * bool(self.max_clustering)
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
        """Each zone's probabilities, and the residuals of the clustered power."""
        moments = self.grid.moments(self.curves(z))
        probabilities = []
        for i, (zone, deflection) in enumerate(zip(self.zones, self.deflections, strict=True)):
            noise, zero, clustering, tails = self.nuisances(z, i)
            probabilities.append(deflection.probabilities(moments, noise, zero, clustering, tails) + zone.correction)
        if (power := self.clustered_power) is None:
            return probabilities, None
        variance_ujy2 = (clustering * (moments @ self._brightness) ** 2)[:, None]
        return probabilities, variance_ujy2 * power.slope - power.value

    def log_likelihood(self, z: np.ndarray) -> np.ndarray:
        probabilities, residuals = self._predict(z)
        first, *others = (zone.histogram.log_likelihood(p) for zone, p in zip(self.zones, probabilities, strict=True))
        return sum(others, first if residuals is None else first - 0.5 * np.vecdot(residuals, residuals))

    @property
    def shared(self) -> np.ndarray:
        """The part of the residuals' covariance that does not shrink with area.

        All of the clustered power's is counted: most of it is the unknown sizes, sidelobes and noise spectrum.
        """
        parts = [zone.histogram.whitened(zone.shared) for zone in self.zones]
        return linalg.block_diag(*parts, *[1.0] * (self.clustered_power is not None))

    def residuals(self, z: np.ndarray) -> np.ndarray:
        probabilities, residuals = self._predict(z)
        parts = [zone.histogram.residuals(p) for zone, p in zip(self.zones, probabilities, strict=True)]
        return np.hstack(parts if residuals is None else [*parts, residuals])


@numba.njit(cache=True)
def _nuisances(
    z: np.ndarray, column: int, noise: float, noise_sd: float, zero: float, zero_sd: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return (
        noise * np.exp(noise_sd * np.maximum(z[:, column], -_NOISE_REACH)),
        zero + zero_sd * z[:, column + 1],
        np.zeros(len(z)),
    )
