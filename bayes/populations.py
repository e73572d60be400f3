"""Priors for the fluxes of a catalogue, whose number and mean are known well: a shape, slid to have that mean."""

import math
from dataclasses import dataclass
from typing import Protocol

import numba
import numpy as np
from scipy.special import expit, ndtr, ndtri

from bayes.curve import CountCurve
from bayes.prior import LN10

STEP = 0.1 * LN10  # the width of a cell, in ln flux
_X_EDGES = STEP * np.arange(-44, 41)  # ln flux over a shape's own scale
_X = ((_X_EDGES[1:] + _X_EDGES[:-1]) / 2).astype(np.float32)
_WIGGLES = np.exp(-((_X - np.arange(-4, 6)[:, None]) ** 2)).astype(np.float32)
_EDGE_Z = float(ndtri(0.3))
_LEAK = 1e-6  # what an edge lets through, so that a stray source is unlikely and not impossible


class Shape(Protocol):
    """A family of distributions of x, the log of a flux or luminosity over a free scale."""

    @property
    def names(self) -> tuple[str, ...]: ...

    def parameters(self, z: np.ndarray) -> np.ndarray: ...

    def density(self, z: np.ndarray) -> np.ndarray:
        """(n_points, n_x), in any normalisation."""


def _columns(parameters: np.ndarray) -> np.ndarray:
    return parameters.T[..., None].astype(np.float32)


def _exp(exponent: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(exponent, -30, 30))


def _above(edge: np.ndarray, sign: int = 1) -> np.ndarray:
    """The share of each cell above an edge, or with a negative ``sign`` below it."""
    return np.clip((_X - edge) * (sign / STEP) + 0.5, _LEAK, 1)


@dataclass(frozen=True)
class FreeForm:
    """A skewed lognormal, a bright power-law tail and a faint second peak, all times a Gaussian process.

    Each end has a sharp edge with a chance of 30%. ``widen`` scales the process and the spread of the widths.
    """

    widen: float = 1.0

    @property
    def names(self) -> tuple[str, ...]:
        own = ["faint_width", "bright_width", "tail_share", "tail_slope", "faint_share", "faint_gap"]
        own += ["lower_edge", "upper_edge"]
        return (*own, *(f"wiggle_{i + 1}" for i in range(len(_WIGGLES))))

    def parameters(self, z: np.ndarray) -> np.ndarray:
        width, skew = np.exp(0.3 + 0.55 * self.widen * z[:, 0]), np.exp(0.25 * self.widen * z[:, 1])
        lower, upper = (np.where(one < _EDGE_Z, np.minimum(2.5 * (_EDGE_Z - one) - 1.5, 2), -1e3) for one in z.T[6:8])
        tail, faint = expit(1.5 * z[:, 2] - 3), expit(1.7 * z[:, 4] - 1.7)
        slope, gap = np.exp(0.35 * z[:, 3]), 2.3 * np.exp(0.45 * z[:, 5])
        own = [width * skew, width / skew, tail, slope, faint, gap, lower * width, -upper * width]
        return np.column_stack([*own, 0.2 * self.widen * z[:, 8:]])

    def density(self, z: np.ndarray) -> np.ndarray:
        parameters = self.parameters(z)
        left, right, tail, slope, faint, gap, lower, upper = _columns(parameters[:, :8])
        core = _exp(-0.5 * (np.minimum(_X, 0) / left + np.maximum(_X, 0) / right) ** 2)
        density = core * ((1 - tail) * (1 - faint) / (1.25 * (left + right)))
        density += _exp(-slope * _X) * (expit(4 * _X - 2) * tail * slope)
        density += _exp(-0.5 * ((_X + gap) / (left + 0.3)) ** 2) * (faint / (2.5 * (left + 0.3)))
        return density * _exp(parameters[:, 8:].astype(np.float32) @ _WIGGLES) * _above(lower) * _above(upper, -1)


def _uniform(z: np.ndarray, *ranges: tuple[float, float]) -> np.ndarray:
    lo, hi = np.transpose(ranges)
    return lo + (hi - lo) * ndtr(z)


@dataclass(frozen=True)
class DoublePowerLaw:
    """1 / (r^alpha + r^beta) per dex, with r = L / L*, above a faintest r. The priors are uniform."""

    names = ("alpha", "beta", "log_faintest")

    def parameters(self, z: np.ndarray) -> np.ndarray:
        return _uniform(z, (-2, 1), (0.5, 4), (-4, 0))

    def density(self, z: np.ndarray) -> np.ndarray:
        alpha, beta, faintest = _columns(self.parameters(z))
        return _above(faintest * LN10) / (_exp(alpha * _X) + _exp(beta * _X))


@dataclass(frozen=True)
class Saunders:
    """r^(1 - alpha) exp(-log10(1 + r)^2 / (2 sigma^2)) per dex, above a faintest r. The priors are uniform."""

    names = ("alpha", "sigma", "log_faintest")

    def parameters(self, z: np.ndarray) -> np.ndarray:
        return _uniform(z, (-1, 2), (0.1, 1), (-4, 0))

    def density(self, z: np.ndarray) -> np.ndarray:
        alpha, sigma, faintest = _columns(self.parameters(z))
        return _above(faintest * LN10) * _exp((1 - alpha) * _X - 0.5 * (np.log10(1 + np.exp(_X)) / sigma) ** 2)


@dataclass(frozen=True, eq=False)
class Population:
    """The share of a catalogue in each cell of flux. The first and last cells also hold everything beyond them.

    The mean of the fluxes, each cut at ``cap_ujy``, is uniform over ``mean_ujy``. As a ``CountModel`` it has
    ``density_per_deg2`` sources, with the fractional error ``density_sd``.
    """

    shape: Shape
    ln_edges: np.ndarray
    mean_ujy: tuple[float, float]
    cap_ujy: float
    density_per_deg2: float = 1.0
    density_sd: float = 0.0

    @classmethod
    def around(
        cls, shape: Shape, values_ujy: np.ndarray, weights: np.ndarray | None, error_ujy: float, noise_ujy: float
    ) -> "Population":
        """For noisy ``values_ujy``, whose mean has an error. The prior of the mean is flat across its likelihood."""
        weights = np.ones(len(values_ujy)) if weights is None else weights
        cap_ujy = 10 * max(noise_ujy, float(np.median(values_ujy[weights > 0])))
        capped = np.minimum(values_ujy, cap_ujy)
        mean = max(float(np.average(capped, weights=weights)), 0)
        variance = max(np.average((capped - mean) ** 2, weights=weights), mean**2 / 10)
        reach = 6 * math.sqrt(error_ujy**2 + variance * (weights @ weights) / weights.sum() ** 2)
        ln_edges = STEP * np.arange(
            math.log(noise_ujy / 1e3) // STEP, math.log(30 * max(values_ujy.max(), cap_ujy)) // STEP
        )
        return cls(shape, ln_edges, (max(mean - reach, 0), min(mean + reach, cap_ujy)), cap_ujy)

    @property
    def names(self) -> tuple[str, ...]:
        return ("scale_ujy", *self.shape.names, *["density_per_deg2"] * bool(self.density_sd))

    @property
    def flux_limits_ujy(self) -> tuple[float, float]:
        return math.exp(self.ln_edges[0]), math.exp(self.ln_edges[-1])

    def _place(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        density = self.shape.density(z[:, 1 : 1 + len(self.shape.names)])
        mean_ujy = np.maximum(_uniform(z[:, :1], self.mean_ujy)[:, 0], 1e-9 * self.cap_ujy)
        return _slide(density, _X_EDGES, mean_ujy, self.cap_ujy, self.ln_edges)

    def shares(self, z: np.ndarray) -> np.ndarray:
        """(n_points, n_cells), each row summing to one."""
        return self._place(z)[0]

    def _densities(self, z: np.ndarray) -> np.ndarray:
        return self.density_per_deg2 * np.exp(self.density_sd * z[:, -1:])

    def parameters(self, z: np.ndarray) -> np.ndarray:
        own = self.shape.parameters(z[:, 1 : 1 + len(self.shape.names)])
        return np.column_stack([self._place(z)[1], own, self._densities(z)])[:, : len(self.names)]

    def curves(self, z: np.ndarray) -> CountCurve:
        return level_curves(self.ln_edges, self.shares(z) * self._densities(z))


def level_curves(ln_edges: np.ndarray, numbers: np.ndarray) -> CountCurve:
    """With these ``numbers`` (n_curves, n_cells), spread evenly in ln flux within each cell."""
    ln_s = np.column_stack([ln_edges[:-1], ln_edges[1:] - 1e-9]).ravel()
    return CountCurve(ln_s, np.log(np.maximum(numbers, 1e-30) / STEP).repeat(2, axis=1))


@numba.njit(cache=True, fastmath=True)
def _slide(
    density: np.ndarray, x_edges: np.ndarray, mean: np.ndarray, cap: float, ln_edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The shares of the cells and the scale, for each row of ``density`` with its capped ``mean``."""
    n_x = density.shape[1]
    shares, scales = np.empty((len(density), len(ln_edges) - 1)), np.empty(len(density))
    ratios, below, flux_below = np.diff(np.exp(x_edges)) / STEP, np.zeros(n_x + 1), np.zeros(n_x + 1)
    for i in range(len(density)):
        for j in range(n_x):
            below[j + 1] = below[j] + density[i, j]
            flux_below[j + 1] = flux_below[j] + density[i, j] * ratios[j]
        scale = mean[i] * below[-1] / flux_below[-1]
        for _ in range(4):
            place = (math.log(cap / scale) - x_edges[0]) / STEP
            scale *= mean[i] * below[-1] / (scale * _at(flux_below, place) + cap * (below[-1] - _at(below, place)))
        scales[i], start, previous = scale, (ln_edges[0] - math.log(scale) - x_edges[0]) / STEP, 0.0
        for j in range(shares.shape[1]):
            share = _at(below, start + j + 1) / below[-1] if j + 1 < shares.shape[1] else 1.0
            shares[i, j], previous = max(share - previous, 0.0), share
    return shares, scales


@numba.njit(cache=True, fastmath=True, inline="always")
def _at(values: np.ndarray, place: float) -> float:
    place = min(max(place, 0.0), len(values) - 1.000001)
    return values[int(place)] + (place - int(place)) * (values[int(place) + 1] - values[int(place)])


def shares_between(shares: np.ndarray, ln_edges: np.ndarray, ln_cuts: np.ndarray) -> np.ndarray:
    """From cells (..., n_cells) to the bins between successive cuts."""
    return shares @ np.diff(np.clip((ln_cuts - ln_edges[:-1, None]) / STEP, 0, 1))


def median_of(shares: np.ndarray, ln_edges: np.ndarray) -> np.ndarray:
    """Of each row."""
    below, rows = np.cumsum(shares, axis=1), np.arange(len(shares))
    cell = (below < 0.5).sum(axis=1)
    return np.exp(ln_edges[cell + 1] - STEP * (below[rows, cell] - 0.5) / shares[rows, cell])


def rescaled(shares: np.ndarray, ln_factors: np.ndarray) -> np.ndarray:
    """Each row with its fluxes multiplied by a factor."""
    below, n_cells = np.cumsum(shares, axis=1), shares.shape[1]
    places = np.clip(np.arange(n_cells - 1) - ln_factors[:, None] / STEP, 0, n_cells - 1.001)
    lo, hi = (np.take_along_axis(below, places.astype(int) + i, axis=1) for i in (0, 1))
    return np.diff(lo + places % 1 * (hi - lo), prepend=0, append=1).clip(0)
