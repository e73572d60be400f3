"""Values that are a flux plus an error of known distribution: the population's likelihood, and each one's posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage, special

from bayes.populations import STEP, Population, shares_between

_BIN_WIDTH = 0.25  # in asinh(value / rms)
_POINTS_PER_CELL = 8
_UNDER_CAP = 0.65  # one bin reaches from here to the cap, since values pile up within it
_STRAY = 1e-7  # the chance of any bin, whatever the flux
_BUMP_DEX = 0.4
_N_TABULATED = 120


@dataclass(frozen=True, eq=False)
class Errors:
    """The chance of each cell between evenly spaced ``edges_ujy``, and as it is with each nuisance one sigma off.

    A value over ``cap_ujy`` that is more error than flux, and so a neighbour's peak, has been taken to just under it.
    """

    edges_ujy: np.ndarray
    chances: np.ndarray
    moved: tuple[np.ndarray, ...] = ()
    cap_ujy: float = np.inf

    def below(self, values_ujy: np.ndarray) -> np.ndarray:
        return np.interp(values_ujy, self.edges_ujy, np.r_[0, np.cumsum(self.chances)])

    def quantiles(self, levels: Sequence[float]) -> np.ndarray:
        return np.interp(levels, self.below(self.edges_ujy), self.edges_ujy)

    @cached_property
    def width_ujy(self) -> float:
        """Half the central 68%."""
        return float(np.diff(self.quantiles([0.16, 0.84]))[0] / 2)

    def kernel(self, ln_edges: np.ndarray, cuts_ujy: np.ndarray) -> np.ndarray:
        """(n_cells, n_cuts + 1): the chance that a flux in each cell gives a value in each bin."""
        flux_ujy = np.exp(ln_edges[:-1, None] + STEP * (np.arange(_POINTS_PER_CELL) + 0.5) / _POINTS_PER_CELL)
        below = self.below(cuts_ujy - flux_ujy[..., None])
        below = np.minimum(below + (cuts_ujy >= self.cap_ujy) * (1 - self.below(flux_ujy[..., None])), 1).mean(axis=1)
        return np.maximum(np.diff(below, prepend=0, append=1), _STRAY)


@dataclass(frozen=True, eq=False)
class Sample:
    """Values with one distribution of errors. Source i has the population's flux times exp(``ln_gains``[i]).

    One sigma of a last nuisance adds ``tilts`` to those.
    """

    values_ujy: np.ndarray
    errors: Errors
    weights: np.ndarray
    ln_gains: np.ndarray
    tilts: np.ndarray

    def binned(self, ln_edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight in each bin; and the kernel, then its change for each nuisance: (1 + n, n_cells, n_bins)."""
        width = self.errors.width_ujy
        ends = np.arcsinh(np.r_[self.errors.quantiles([1e-3]), max(2 * self.values_ujy.max(), 10 * width)] / width)
        cuts_ujy = width * np.sinh(np.arange(ends[0], ends[1], _BIN_WIDTH))
        if (cap := self.errors.cap_ujy) < cuts_ujy[-1]:
            cuts_ujy = np.r_[cuts_ujy[cuts_ujy < _UNDER_CAP * cap], cap, cuts_ujy[cuts_ujy > 1.1 * cap]]
        counts = np.bincount(np.searchsorted(cuts_ujy, self.values_ujy), self.weights, len(cuts_ujy) + 1)
        nominal, *moved = (
            replace(self.errors, chances=chances).kernel(ln_edges, cuts_ujy)
            for chances in (self.errors.chances, *self.errors.moved)
        )
        mixing, raised, lowered = (self._mixing(self.ln_gains + sign * self.tilts, len(nominal)) for sign in (0, 1, -1))
        changes = [*(mixing @ (one - nominal) for one in moved), (raised - lowered) / 2 @ nominal]
        return counts, np.array([mixing @ nominal, *changes])

    def _mixing(self, ln_gains: np.ndarray, n_cells: int) -> np.ndarray:
        """From each cell of the population to those of the sources' own fluxes."""
        moves = deposit(np.clip(ln_gains / STEP, 1 - n_cells, n_cells - 2) + n_cells, self.weights, 2 * n_cells)
        matrix, cells = np.zeros((n_cells, n_cells)), np.arange(n_cells)
        for move in np.flatnonzero(moves):
            matrix[cells, (cells + move - n_cells).clip(0, n_cells - 1)] += moves[move]
        return matrix / self.weights.sum()


def deposit(places: np.ndarray, weights: np.ndarray, n_cells: int) -> np.ndarray:
    """A periodic histogram that shares each weight between the two nearest whole places, and so keeps the mean."""
    whole, part = np.floor(places).astype(int), places % 1
    below, above = (np.bincount(whole % n_cells, weights * share, n_cells) for share in (1 - part, part))
    return below + np.roll(above, 1)


@dataclass(frozen=True, eq=False)
class Deconvolution:
    """A multinomial likelihood. ``counts`` and the last axis of ``kernels`` run over the bins of every sample in turn.

    ``totals`` gives each bin the sum of its sample's counts. The population's parameters come before the nuisances.
    """

    population: Population
    counts: np.ndarray
    totals: np.ndarray
    kernels: np.ndarray

    @classmethod
    def of(cls, population: Population, samples: Sequence[Sample]) -> "Deconvolution":
        counts, kernels = zip(*(sample.binned(population.ln_edges) for sample in samples), strict=True)
        totals = np.concatenate([np.full(len(one), one.sum()) for one in counts])
        return cls(population, np.concatenate(counts), totals, np.concatenate(kernels, axis=-1))

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.population.names, *(f"nuisance_{i}" for i in range(1, len(self.kernels))))

    def expected(self, z: np.ndarray) -> np.ndarray:
        """The counts in the bins."""
        n_own = len(self.population.names)
        nominal, *changes = self.population.shares(z[:, :n_own]) @ self.kernels
        change = sum(z[:, n_own + i, None] * one for i, one in enumerate(changes))
        return self.totals * np.maximum(nominal + change, 0.1 * nominal)

    def log_likelihood(self, z: np.ndarray) -> np.ndarray:
        """Less that of a perfect fit."""
        expected, seen = self.expected(z), self.counts > 0
        ln_ratios = np.log(expected[:, seen] / self.counts[seen])
        return ln_ratios @ self.counts[seen] + self.counts.sum() - expected.sum(axis=1)

    def misfit_p(self, z: np.ndarray) -> float:
        """The p-value of the draws' mean prediction, by chi-squared over the bins that should hold five or more."""
        expected = self.expected(z).mean(axis=0)
        filled = expected >= 5
        misfit = float(((self.counts - expected)[filled] ** 2 / expected[filled]).sum())
        return float(special.chdtrc(max(filled.sum(), 1), misfit))

    def response(self, shares: np.ndarray, ln_centres: np.ndarray) -> np.ndarray:
        """How far the data alone would follow a bump of 0.4 dex at each place, were its prior sd a factor of e.

        Bumps elsewhere are as free, so a place that only the prior's smoothness fixes has a response near zero.
        """
        ln_edges, width = self.population.ln_edges, _BUMP_DEX * np.log(10)
        chances = shares @ self.kernels
        scale = np.sqrt(self.totals / chances[0])
        responses = []
        for centre in ln_centres:
            offsets = np.arange((ln_edges[0] - centre) // width - 1, (ln_edges[-1] - centre) // width + 2)
            bumps = shares_between(np.diag(shares), ln_edges, centre + width * np.r_[offsets - 0.5, np.inf]).T
            slopes = bumps @ self.kernels[0] - np.outer(bumps.sum(axis=1), chances[0])
            slopes = np.vstack([slopes, chances[1:]]) * scale
            left = np.linalg.inv(slopes @ slopes.T + np.eye(len(slopes))).diagonal()[: len(offsets)]
            responses.append(1 - left[offsets == 0][0] if 0 in offsets else 0.0)
        return np.array(responses)


def flux_posteriors(
    values_ujy: np.ndarray, errors: Errors, shares: np.ndarray, ln_edges: np.ndarray, levels: Sequence[float]
) -> np.ndarray:
    """(2 + n_levels, n_values): each flux's posterior mean, sd and quantiles, in a population of these ``shares``."""
    width, centres_ujy = errors.width_ujy, (errors.edges_ujy[1:] + errors.edges_ujy[:-1]) / 2
    density = ndimage.gaussian_filter1d(errors.chances, 0.1 * width / np.diff(centres_ujy[:2])[0], mode="constant")
    density += 1e-7 * density.max() / (1 + (centres_ujy / width) ** 2) ** 2
    fine_ujy, below = np.exp(np.arange(ln_edges[0], ln_edges[-1], STEP / 3)), np.r_[0, np.cumsum(shares)]
    lowest, highest = errors.quantiles([1e-4, 1 - 1e-4])
    near_ujy = np.linspace(lowest, highest, 200)
    ends = np.arcsinh(np.array([values_ujy.min() - 1e-3 * width, values_ujy.max() + 1e-3 * width]) / width)
    tabulated_ujy, rows = width * np.sinh(np.linspace(ends[0], ends[1], _N_TABULATED)), []
    for value in tabulated_ujy:
        edges = np.union1d(fine_ujy, (value - near_ujy).clip(fine_ujy[0]))
        flux = (edges[1:] + edges[:-1]) / 2
        mass = np.diff(np.interp(np.log(edges), ln_edges, below)) + 1e-14
        mass *= np.interp(value - flux, centres_ujy, density, 0, 0) + 1e-30
        mass /= mass.sum()
        mean = mass @ flux
        rows.append([mean, np.sqrt(mass @ (flux - mean) ** 2), *np.interp(levels, np.r_[0, np.cumsum(mass)], edges)])
    return np.array([np.interp(values_ujy, tabulated_ujy, column) for column in np.transpose(rows)])
