"""What the pooled features depend on: the counts in units of the noise, and the nuisances."""

import math
from dataclasses import dataclass

import numpy as np

from bayes.curve import CountCurve
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.simulator import Simulator

_FINE_DEX, _COARSE_DEX = 0.2, 0.4


@dataclass(frozen=True, eq=False)
class Inputs:
    """Overlapping sums over the counts, then their total flux, then the nuisances.

    The sums are linear in the counts, as every cumulant of a map is. A map at ``level`` times the survey's noise is
    divided by that, so its sources look fainter.
    """

    ln_nodes: np.ndarray
    limit_ujy: float  # brighter sources are peeled down to about this
    nuisances: Nuisances

    @classmethod
    def of(cls, simulator: Simulator, limit_ujy: float) -> "Inputs":
        start, bend = math.log10(simulator.bins.s_lo_ujy) - _FINE_DEX, math.log10(2 * limit_ujy)
        fine = np.arange(start, bend, _FINE_DEX)
        return cls(np.r_[fine, fine[-1] + _COARSE_DEX * np.arange(1, 5)] * math.log(10), limit_ujy, simulator.nuisances)

    @property
    def n_sums(self) -> int:
        return len(self.ln_nodes)

    def weights(self, ln_s: np.ndarray, level: float) -> np.ndarray:
        """(n_knots, n_sums + 1), which multiplies dN/dlnS at evenly spaced knots."""
        seen = ln_s - math.log(level)
        flux = np.minimum(np.exp(seen), self.limit_ujy) / self.limit_ujy
        hats = np.column_stack([np.interp(seen, self.ln_nodes, row) for row in np.eye(self.n_sums)])
        widths = np.gradient(ln_s) * np.r_[0.5, np.ones(len(ln_s) - 2), 0.5]
        return np.column_stack([hats * flux[:, None] ** 2, flux]) * widths[:, None]

    def of_map(self, curve: CountCurve, nuisance_z: np.ndarray, level: float) -> np.ndarray:
        return np.r_[np.exp(curve.ln_n) @ self.weights(curve.ln_s, level), self.nuisances.effects(nuisance_z)]
