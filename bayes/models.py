"""Parametric count models: broken power laws, fixed nodes and log-log polynomials."""

import math
from dataclasses import dataclass

import numba
import numpy as np

from bayes.curve import DEG2_PER_SR, CountCurve
from bayes.prior import LN10, CountPrior

Range = tuple[float, float]


@dataclass(frozen=True)
class PowerLaw:
    """dN/dS with zero to three breaks: the stacking paper's equation 44, models A to D.

    The priors are uniform. The amplitude is log10 of dN/dS per Jy per steradian that the faintest segment has at
    ``pivot_ujy``; with a pivot of 1 Jy it is the paper's C. Breaks lie between the ends, in rising order.
    """

    n_breaks: int
    log10_amplitude: Range
    s_min_ujy: Range
    s_max_ujy: Range
    slope: Range = (-2.5, -0.1)
    pivot_ujy: float = 1e6
    log_breaks: bool = False  # breaks uniform in log flux

    @classmethod
    def table_2(cls, n_breaks: int) -> "PowerLaw":
        """The paper's priors, except that S_max may reach 100 uJy: its limit of 5 excludes its own best fit."""
        return cls(n_breaks, (-5, 9), (0.001, 1.5), (1.5, 100))

    @classmethod
    def around(cls, n_breaks: int, centre: CountCurve, flux_range_ujy: Range, dex: Range = (-3, 2)) -> "PowerLaw":
        """Priors scaled to a flux range, with the amplitude within ``dex`` of ``centre`` at its faint end."""
        lo, hi = flux_range_ujy
        level = float(centre.at(np.array(lo)) + math.log(DEG2_PER_SR / (lo * 1e-6))) / LN10
        return cls(n_breaks, (level + dex[0], level + dex[1]), (lo / 50, lo), (hi / 2, 100 * hi), (-3.5, 0.5), lo, True)

    @property
    def names(self) -> tuple[str, ...]:
        slopes = (f"slope_{i}" for i in range(self.n_breaks + 1))
        return (
            "log10_amplitude",
            "s_min_ujy",
            "s_max_ujy",
            *slopes,
            *(f"break_{i + 1}_ujy" for i in range(self.n_breaks)),
        )

    @property
    def flux_limits_ujy(self) -> Range:
        return self.s_min_ujy[0], self.s_max_ujy[1]

    def parameters(self, z: np.ndarray) -> np.ndarray:
        return _power_law_parameters(
            z, self.log10_amplitude, self.s_min_ujy, self.s_max_ujy, self.slope, self.log_breaks
        )

    def curves(self, z: np.ndarray) -> CountCurve:
        return self.curves_of(self.parameters(z))

    def curves_of(self, parameters: np.ndarray) -> CountCurve:
        return CountCurve(*_power_law_knots(parameters, self.pivot_ujy))


@numba.njit(cache=True)
def _power_law_parameters(
    z: np.ndarray, amplitude: Range, s_min: Range, s_max: Range, slope: Range, log_breaks: bool
) -> np.ndarray:
    n_breaks = (z.shape[1] - 4) // 2
    out = np.empty_like(z)
    for i in range(len(z)):
        p = out[i]
        for j in range(len(p)):
            p[j] = 0.5 * math.erfc(-z[i, j] / math.sqrt(2))
        p[0] = amplitude[0] + p[0] * (amplitude[1] - amplitude[0])
        p[1] = s_min[0] + p[1] * (s_min[1] - s_min[0])
        p[2] = s_max[0] + p[2] * (s_max[1] - s_max[0])
        for j in range(3, 4 + n_breaks):
            p[j] = slope[0] + p[j] * (slope[1] - slope[0])
        below = 0.0
        for j in range(n_breaks):  # the smallest of the remaining uniform variables, so no sorting folds the prior
            below += (1 - below) * (1 - (1 - p[4 + n_breaks + j]) ** (1 / (n_breaks - j)))
            p[4 + n_breaks + j] = p[1] * (p[2] / p[1]) ** below if log_breaks else p[1] + below * (p[2] - p[1])
    return out


@numba.njit(cache=True)
def _power_law_knots(parameters: np.ndarray, pivot_ujy: float) -> tuple[np.ndarray, np.ndarray]:
    n_breaks = (parameters.shape[1] - 4) // 2
    ln_s, ln_n = np.empty((len(parameters), n_breaks + 2)), np.empty((len(parameters), n_breaks + 2))
    for i, p in enumerate(parameters):
        ln_s[i, 0] = math.log(p[1])
        ln_n[i, 0] = p[0] * LN10 + math.log(pivot_ujy * 1e-6 / DEG2_PER_SR) + (p[3] + 1) * math.log(p[1] / pivot_ujy)
        for j in range(n_breaks + 1):
            ln_s[i, j + 1] = math.log(p[2] if j == n_breaks else p[4 + n_breaks + j])
            ln_n[i, j + 1] = ln_n[i, j] + (p[3 + j] + 1) * (ln_s[i, j + 1] - ln_s[i, j])
    return ln_s, ln_n


def nodes(centre: CountCurve, nodes_ujy: np.ndarray, sd: float = 1.5) -> CountPrior:
    """Independent normal offsets of ln n at fixed nodes, joined linearly in log flux."""
    hats = [np.interp(centre.ln_s, np.log(nodes_ujy), row) for row in np.eye(len(nodes_ujy))]
    return CountPrior(centre, sd * np.column_stack(hats))


def polynomial(centre: CountCurve, degree: int = 3, sd: float = 1.5) -> CountPrior:
    """ln n as a polynomial in log flux, with normal Legendre coefficients about those that fit ``centre``."""
    basis = np.polynomial.legendre.legvander(np.interp(centre.ln_s, centre.ln_s[[0, -1]], [-1, 1]), degree)
    return CountPrior(CountCurve(centre.ln_s, basis @ np.linalg.lstsq(basis, centre.ln_n)[0]), sd * basis)
