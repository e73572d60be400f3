"""Skies: sources drawn from count curves, with or without clustering."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numba
import numpy as np
from scipy import fft

from bayes.curve import CountCurve
from bayes.prior import CountPrior
from radiocnn.simulation.spectra import gaussian_field, variance, wave_vectors

CLUSTERING_SLOPE = 0.8
_CELL_PX = 2  # the density of sources is constant over cells of this side
_FLUX_STEPS_PER_DEX, _KIND_STEPS_PER_DEX = 100, 20
_ROUGH_STEP = 0.55  # in ln S


@dataclass(frozen=True, eq=False)
class Sources:
    """Positions in pixels, with pixel centres at whole numbers, and fluxes."""

    x: np.ndarray
    y: np.ndarray
    flux_ujy: np.ndarray

    def __getitem__(self, index: np.ndarray) -> "Sources":
        return Sources(self.x[index], self.y[index], self.flux_ujy[index])

    def __add__(self, other: "Sources") -> "Sources":
        return Sources(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True, eq=False)
class Family:
    """The CNN paper's equation 3.1: the centre times (1 + s0 / s)^alpha, with alpha uniform and s0 from a list."""

    centre: CountCurve
    alpha: tuple[float, ...] = (0.0, 0.0)
    s0_ujy: tuple[float, ...] = (0.0,)

    def draw(self, rng: np.random.Generator) -> CountCurve:
        alpha, s0_ujy = rng.uniform(self.alpha[0], self.alpha[-1]), rng.choice(self.s0_ujy)
        return self.centre.times((1 + s0_ujy / np.exp(self.centre.ln_s)) ** alpha)


@dataclass(frozen=True, eq=False)
class SourceList:
    """A user's sources. Without positions, each map scatters the same fluxes afresh."""

    centre: CountCurve
    flux_ujy: np.ndarray
    x: np.ndarray | None = None
    y: np.ndarray | None = None

    def draw(self, rng: np.random.Generator) -> CountCurve:
        return self.centre


Sky = CountPrior | Family | SourceList


def roughened(curve: CountCurve, rng: np.random.Generator) -> CountCurve:
    """Times independent factors, whose mean is one, at fluxes a little more than a bin apart."""
    nodes = np.arange(curve.ln_s[0] - rng.random() * _ROUGH_STEP, curve.ln_s[-1] + _ROUGH_STEP, _ROUGH_STEP)
    return curve.times(np.interp(curve.ln_s, nodes, rng.uniform(0.05, 1.95, len(nodes))))


def clustering_power(k2: np.ndarray, pixel_arcsec: float, w_1deg: float) -> np.ndarray:
    """The spectrum of w_1deg (theta/deg)^-0.8 against squared cycles per pixel, with nothing at zero."""
    slope = CLUSTERING_SLOPE
    hankel = math.pi ** (slope - 1) * math.gamma(1 - slope / 2) / math.gamma(slope / 2)
    return np.where(k2 > 0, k2, np.inf) ** (slope / 2 - 1) * (w_1deg * (pixel_arcsec / 3600) ** -slope * hankel)


def density_field(shape: tuple[int, int], pixel_arcsec: float, w_1deg: float, rng: np.random.Generator) -> np.ndarray:
    """A lognormal field of mean 1 on cells of two pixels, with the correlation function w_1deg (theta/deg)^-0.8."""
    cells = (shape[0] // _CELL_PX, shape[1] // _CELL_PX)
    if not w_1deg:
        return np.ones(cells, np.float32)
    kx, ky = wave_vectors(cells)
    power = clustering_power(kx**2 + ky**2, _CELL_PX * pixel_arcsec, w_1deg)
    wanted = variance(power, cells)
    field = np.exp(fft.irfft2(gaussian_field(power * (math.log1p(wanted) / wanted), cells, rng), cells))
    return field / field.mean()


def draw_fluxes(curve: CountCurve, s_min_ujy: float, area_deg2: float, rng: np.random.Generator) -> np.ndarray:
    """The fluxes of a Poisson sample of the sources above ``s_min_ujy``, faintest first."""
    lo, hi = max(math.log(s_min_ujy), curve.ln_s[0]), curve.ln_s[-1]
    if hi <= lo:
        return np.empty(0, np.float32)
    edges = np.exp(np.linspace(lo, hi, 1 + max(1, round((hi - lo) / math.log(10) * _FLUX_STEPS_PER_DEX))))
    per_step = np.exp(curve.at(np.sqrt(edges[1:] * edges[:-1]))) * math.log(edges[1] / edges[0])
    n_sources = rng.poisson(per_step * area_deg2)
    within = rng.random(n_sources.sum(), dtype=np.float32) * np.float32(edges[1] / edges[0] - 1)
    return np.repeat(edges[:-1].astype(np.float32), n_sources) * (1 + within)


def draw_kinds(
    flux_ujy: np.ndarray, shares_at: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """The kind of each source, from the shares (n_flux, n_kinds) at any fluxes."""
    if not len(flux_ujy):
        return np.empty(0, np.int8)
    steps = np.floor(np.log10(flux_ujy) * np.float32(_KIND_STEPS_PER_DEX)).astype(np.int32)
    first = steps.min()
    shares = shares_at(10 ** ((np.arange(first, steps.max() + 1) + 0.5) / _KIND_STEPS_PER_DEX))
    above, steps = np.cumsum(shares[:, :0:-1], axis=1).astype(np.float32), steps - first
    picks, kinds = rng.random(len(steps), dtype=np.float32), np.zeros(len(steps), np.int8)
    resolved = np.flatnonzero(picks < above[:, -1].take(steps))
    kinds[resolved] = (picks[resolved, None] < above[steps[resolved]]).sum(axis=1)
    return kinds


def scatter(flux_ujy: np.ndarray, density: np.ndarray, rng: np.random.Generator) -> Sources:
    """Give each flux an independent position that follows ``density``."""
    if np.ptp(density) == 0:
        y, x = (rng.random(len(flux_ujy)) * (n * _CELL_PX) - 0.5 for n in density.shape)
        return Sources(x, y, flux_ujy)
    x, y = np.empty((2, len(flux_ujy)))
    _place(x, y, *_alias_table(density.ravel()), density.shape[1], rng)
    return Sources(x, y, flux_ujy)


@numba.njit(cache=True, nogil=True)
def _alias_table(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Walker's tables, with which one uniform number picks a cell."""
    keep = (weights / weights.astype(np.float64).mean()).astype(np.float32)
    alias = np.arange(len(keep), dtype=np.int32)
    small, large = np.flatnonzero(keep < 1), np.flatnonzero(keep >= 1)
    donor = 0
    for cell in small:
        while donor < len(large):
            alias[cell] = large[donor]
            keep[large[donor]] -= 1 - keep[cell]
            if keep[large[donor]] >= 1:
                break
            cell = large[donor]
            donor += 1
    return keep, alias


@numba.njit(cache=True, nogil=True)
def _place(
    x: np.ndarray, y: np.ndarray, keep: np.ndarray, alias: np.ndarray, n_columns: int, rng: np.random.Generator
) -> None:
    for i in range(len(x)):
        pick = rng.random() * len(keep)
        cell = int(pick)
        cell = cell if pick - cell < keep[cell] else alias[cell]
        within = rng.random() * 2**24  # one number holds both offsets
        row = np.uint32(cell) // np.uint32(n_columns)
        x[i] = (cell - row * n_columns + within - int(within)) * _CELL_PX - 0.5
        y[i] = (row + within / 2**24) * _CELL_PX - 0.5
