"""Integrals of a kernel against any count curve, as one dot product.

Both are expanded in Legendre polynomials on panels in log flux, so a break or a cut-off may lie anywhere.
"""

import math
from dataclasses import dataclass

import numba
import numpy as np
from numpy.polynomial import legendre

from bayes.curve import CountCurve

PANEL = 0.2 * math.log(10)
ORDER = 4
_POINTS, _WEIGHTS = legendre.leggauss(3)
_KERNEL_POINTS, _KERNEL_WEIGHTS = legendre.leggauss(8)


@dataclass(frozen=True)
class FluxGrid:
    ln_start: float
    n_panels: int

    @classmethod
    def covering(cls, s_min_ujy: float, s_max_ujy: float) -> "FluxGrid":
        return cls(math.log(s_min_ujy), math.ceil(math.log(s_max_ujy / s_min_ujy) / PANEL - 1e-9))

    @property
    def flux_ujy(self) -> np.ndarray:
        """Where ``project`` needs a kernel's values."""
        return np.exp(self.ln_start + PANEL * (np.arange(self.n_panels)[:, None] + (_KERNEL_POINTS + 1) / 2)).ravel()

    def project(self, kernel: np.ndarray) -> np.ndarray:
        """From a kernel at ``flux_ujy`` (n_flux, ...) to the rows that ``moments`` multiplies."""
        onto = legendre.legvander(_KERNEL_POINTS, ORDER - 1) * _KERNEL_WEIGHTS[:, None] * (np.arange(ORDER) + 0.5)
        panels = kernel.reshape(self.n_panels, len(_KERNEL_POINTS), -1)
        return (onto.T @ panels).reshape(self.n_panels * ORDER, *kernel.shape[1:])

    def moments(self, curves: CountCurve) -> np.ndarray:
        """(n_curves, n_panels * 4): each curve's integral against each panel's polynomials."""
        ln_s = curves.ln_s if curves.ln_s.ndim == 2 else curves.ln_s[None]
        return _moments(ln_s, curves.ln_n, self.ln_start, self.n_panels)


@numba.njit(cache=True, fastmath=True, error_model="numpy")  # a wild trial step may underflow
def _moments(ln_s: np.ndarray, ln_n: np.ndarray, ln_start: float, n_panels: int) -> np.ndarray:
    out = np.zeros((len(ln_n), n_panels * ORDER))
    whole = np.empty(ORDER)
    for i in range(len(ln_n)):
        knots = ln_s[i if len(ln_s) > 1 else 0]
        for k in range(len(knots) - 1):
            left, right = (knots[k] - ln_start) / PANEL, (knots[k + 1] - ln_start) / PANEL
            if right - left < 1e-8:
                continue
            slope = (ln_n[i, k + 1] - ln_n[i, k]) / (right - left)
            level, growth = 0.0, 0.0
            for panel in range(max(int(left + 1e-9), 0), min(math.ceil(right - 1e-9), n_panels)):
                lo, hi = max(left, panel), min(right, panel + 1)
                middle, half = (lo + hi) / 2, (hi - lo) / 2
                if level > 0 and hi - lo == 1:  # whole panels of one power law differ only by a factor
                    level *= growth
                else:
                    centre = math.exp(ln_n[i, k] + slope * (middle - left))
                    tilt = math.exp(slope * half * _POINTS[2])
                    whole[:] = 0
                    for j, value in enumerate((centre / tilt, centre, centre * tilt)):
                        x = 2 * (middle + half * _POINTS[j] - panel) - 1
                        mass = value * _WEIGHTS[j] * half * PANEL
                        whole[0] += mass
                        whole[1] += mass * x
                        whole[2] += mass * (1.5 * x * x - 0.5)
                        whole[3] += mass * x * (2.5 * x * x - 1.5)
                    level = 1.0
                    if hi - lo == 1:
                        growth = math.exp(slope)
                for order in range(ORDER):
                    out[i, panel * ORDER + order] += level * whole[order]
                if hi - lo < 1:
                    level = 0.0
    return out
