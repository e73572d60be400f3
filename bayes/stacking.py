"""Stacking: the distribution of pixel values at a catalogue's positions.

Every formula is the stacked source's own distribution, convolved with one for everything else in the pixel.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from bayes.curve import CountCurve
from bayes.deflection import Deflection
from bayes.histogram import Histogram
from bayes.prior import CountModel
from bayes.quadrature import ORDER, FluxGrid
from bayes.response import Response
from bayes.total import PofD

Formula = Literal["exact", "ordinary", "low-density", "high-density"]
HIGH_DENSITY_RADIUS_SIGMA = 3.0


@dataclass(frozen=True, eq=False)
class Surroundings:
    """What adds to a stacked source's pixel in one zone of a P(D) fit, as a function of that fit's parameters.

    - ``exact`` and ``low-density`` (equation 24) are P(D). Seen from one source of a Poisson sky the others are still
      Poisson, so with the total counts this holds at any density.
    - ``ordinary`` (equation 2) is the noise alone, about the map's own zero.
    - ``high-density`` (equation 33) takes the stacked source out of the total, and so undercounts its neighbours. It
      also depends on where the beam is cut.

    ``excess`` is the fraction by which clustering raises the density of a stacked source's neighbours.
    """

    total: PofD
    zone: int
    edges_ujy: np.ndarray
    formula: Formula = "exact"
    excess: float = 0.0
    radius_sigma: float = HIGH_DENSITY_RADIUS_SIGMA

    @cached_property
    def deflection(self) -> Deflection:
        return self.total.zones[self.zone].deflection(self.total.grid, self.edges_ujy)

    @cached_property
    def _cut_beam(self) -> tuple[Deflection, float]:
        zone = self.total.zones[self.zone]
        peak = zone.response.clean.max()
        cut = Response.gaussian(float(zone.response.area_deg2 @ zone.response.clean) / peak, self.radius_sigma)
        return Deflection(cut.scaled(peak), self.total.grid, self.deflection.inversion), float(cut.area_deg2.sum())

    def transform(self, z: np.ndarray) -> np.ndarray:
        curves, (noise, zero, *others) = self.total.curves(z), self.total.nuisances(z, self.zone)
        moments = self.total.grid.moments(curves)
        if self.formula in ("exact", "low-density"):
            transform = self.deflection.transform(moments, noise, zero, *others)
            return transform * np.exp(self.excess * self.deflection.exponent(moments)) if self.excess else transform
        rates = self.deflection.inversion.rates
        gaussian = np.exp(0.5 * np.outer(noise**2, rates**2))
        if self.formula == "ordinary":
            return gaussian
        cut, area_deg2 = self._cut_beam
        n_mean = area_deg2 * curves.total()[:, None]
        exponent = cut.exponent(moments)  # the paper's r(w) - n
        neighbours = n_mean / (exponent + n_mean) * (np.exp(exponent) - np.exp(-n_mean)) / -np.expm1(-n_mean)
        return gaussian * neighbours * np.exp(np.outer(self.deflection.clipped_mean(moments) - zero, rates))


@dataclass(frozen=True, eq=False)
class StackZone:
    """A histogram of stacked pixels. ``on_source`` is the beam's value at the pixel that holds a source."""

    histogram: Histogram
    surroundings: Surroundings
    on_source: Response


@dataclass(frozen=True, eq=False)
class Stack:
    """The counts of the stacked population, over ``area_deg2``.

    With ``total_z``, the surroundings are fixed there: the two-step recipe of section 3.1. Without it, the P(D) fit's
    parameters follow the population's and the likelihood is the product of equation 46: the joint fit.
    """

    model: CountModel
    zones: tuple[StackZone, ...]
    area_deg2: float
    total_z: np.ndarray | None

    @property
    def total(self) -> PofD:
        return self.zones[0].surroundings.total

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.model.names + (
            () if self.total_z is not None else tuple(f"total_{name}" for name in self.total.names)
        )

    @cached_property
    def _n_counts(self) -> int:
        return len(self.model.names)

    @cached_property
    def _grid(self) -> FluxGrid:
        return FluxGrid.covering(*self.model.flux_limits_ujy)

    @cached_property
    def _kernels(self) -> list[np.ndarray]:
        """For each zone, from the population's moments to its own transform, times its density."""
        rates = (zone.surroundings.deflection.inversion.rates for zone in self.zones)
        kernels = (
            zone.on_source.kernel(self._grid.flux_ujy, z, math.inf)[0] + 1
            for zone, z in zip(self.zones, rates, strict=True)
        )
        return [self._grid.project(kernel.view(float)) for kernel in kernels]

    @cached_property
    def _fixed(self) -> list[np.ndarray] | None:
        return (
            None if self.total_z is None else [zone.surroundings.transform(self.total_z[None]) for zone in self.zones]
        )

    @property
    def histograms(self) -> list[Histogram]:
        return [zone.histogram for zone in self.zones]

    def with_histograms(self, histograms: list[Histogram]) -> "Stack":
        zones = tuple(replace(zone, histogram=new) for zone, new in zip(self.zones, histograms, strict=True))
        return replace(self, zones=zones)

    def curves(self, z: np.ndarray) -> CountCurve:
        return self.model.curves(z[:, : self._n_counts])

    def parameters(self, z: np.ndarray) -> np.ndarray:
        own = self.model.parameters(z[:, : self._n_counts])
        return own if self.total_z is not None else np.hstack([own, self.total.parameters(z[:, self._n_counts :])])

    def probabilities(self, z: np.ndarray) -> list[np.ndarray]:
        return self._predict(z)[0]

    def _predict(self, z: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Each zone's probabilities, and the expected size of the catalogue."""
        moments = self._grid.moments(self.curves(z))
        density = np.maximum(moments[:, ::ORDER].sum(axis=1), 1e-200)
        moments /= density[:, None]
        others = self._fixed or [zone.surroundings.transform(z[:, self._n_counts :]) for zone in self.zones]
        return [
            zone.surroundings.deflection.inversion.probabilities((moments @ kernel).view(complex) * other)
            for zone, kernel, other in zip(self.zones, self._kernels, others, strict=True)
        ], density * self.area_deg2

    @cached_property
    def _n_sources(self) -> float:
        return sum(histogram.total for histogram in self.histograms)

    def log_likelihood(self, z: np.ndarray) -> np.ndarray:
        probabilities, expected = self._predict(z)
        # The histograms' likelihoods hold the catalogue's size fixed; this frees it (equations 35 and 36).
        ratio = expected / self._n_sources
        value = self._n_sources * (np.log(ratio) + 1 - ratio)
        for zone, p in zip(self.zones, probabilities, strict=True):
            value += zone.histogram.log_likelihood(p)
        return value if self.total_z is not None else value + self.total.log_likelihood(z[:, self._n_counts :])

    def residuals(self, z: np.ndarray) -> np.ndarray:
        probabilities, expected = self._predict(z)
        parts = [zone.histogram.residuals(p) for zone, p in zip(self.zones, probabilities, strict=True)]
        parts.append(math.sqrt(self._n_sources) * np.log(expected / self._n_sources)[:, None])
        return np.hstack(parts if self.total_z is not None else [*parts, self.total.residuals(z[:, self._n_counts :])])

    def carried_covariances(self, z: np.ndarray, total_draws: np.ndarray) -> list[np.ndarray]:
        """What the uncertainty of the total counts adds to each histogram's covariance, for the population at ``z``."""
        points = np.hstack([np.tile(z[: self._n_counts], (len(total_draws), 1)), total_draws])
        return [np.cov(p, rowvar=False) for p in replace(self, total_z=None).probabilities(points)]
