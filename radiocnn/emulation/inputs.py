"""What the pooled features depend on: the counts in units of the noise, and the nuisances."""

import math
from dataclasses import dataclass

import numpy as np

from bayes.curve import CountCurve
from radiocnn.emulation.bands import Bands
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.simulator import Simulator

_FINE_DEX, _COARSE_DEX = 0.2, 0.4
_BLOCKS = ("count sums", "clustered power", "clustered flux", "nuisances")


@dataclass(frozen=True, eq=False)
class Inputs:
    """Overlapping sums over the counts, the clustering times their total flux squared and unsquared, and the nuisances.

    The sums are linear in the counts, as every cumulant of a map is. The total flux shows only through clustering, and
    given alone it would seem to tell of the faintest bins in any map. A map at ``level`` times the survey's noise is
    divided by that, so its sources look fainter.

    Last come the ``bands``' powers, if there are any. The nuisances that act only through those are left out.
    """

    ln_nodes: np.ndarray
    limit_ujy: float  # brighter sources are peeled down to about this
    nuisances: Nuisances
    blocks: tuple[str, ...] = _BLOCKS  # in order: a sum for each node, two numbers, and ``nuisances.names``
    bands: Bands | None = None

    def __post_init__(self) -> None:
        if self.blocks != _BLOCKS:
            raise ValueError(f"its inputs are {', '.join(self.blocks)}, which this radiocnn does not compute")

    @classmethod
    def of(cls, simulator: Simulator, limit_ujy: float) -> "Inputs":
        start, bend = math.log10(simulator.faintest_ujy) - _FINE_DEX, math.log10(2 * limit_ujy)
        fine = np.arange(start, bend, _FINE_DEX)
        ln_nodes = np.r_[fine, fine[-1] + _COARSE_DEX * np.arange(1, 5)] * math.log(10)
        return cls(
            ln_nodes, limit_ujy, simulator.nuisances, bands=Bands.of(simulator.survey, simulator.nuisances, limit_ujy)
        )

    @property
    def n_bands(self) -> int:
        return len(self.bands.q) if self.bands else 0

    @property
    def n_sums(self) -> int:
        """How many of the inputs add to a map's variance."""
        return len(self.ln_nodes) + 1

    def weights(self, ln_s: np.ndarray, level: float) -> np.ndarray:
        """Takes dN/dlnS at evenly spaced knots to the sums, the total flux, and the shot noises that bands need."""
        seen = ln_s - math.log(level)
        flux = np.minimum(np.exp(seen), self.limit_ujy) / self.limit_ujy
        hats = np.column_stack([np.interp(seen, self.ln_nodes, row) for row in np.eye(len(self.ln_nodes))])
        shot = self.bands.squares(np.exp(seen)) if self.bands else np.empty((len(seen), 0))
        widths = np.gradient(ln_s) * np.r_[0.5, np.ones(len(ln_s) - 2), 0.5]
        return np.column_stack([hats * flux[:, None] ** 2, flux, shot]) * widths[:, None]

    def of_map(self, curve: CountCurve, nuisance_z: np.ndarray, level: float) -> np.ndarray:
        return self.joined(np.exp(curve.ln_n) @ self.weights(curve.ln_s, level), nuisance_z)

    def joined(self, weighted: np.ndarray, nuisance_z: np.ndarray) -> np.ndarray:
        """From the counts times ``weights``, and the nuisances' standard normal variables, along the last axis."""
        names, effects = self.nuisances.names, self.nuisances.effects(nuisance_z)
        sums, flux = np.split(weighted[..., : self.n_sums], [-1], axis=-1)
        clustered = flux * (effects @ [name == "clustering" for name in names])[..., None]
        if self.bands is None:
            return np.concatenate([sums, clustered * flux, clustered, effects], axis=-1)
        others = effects[..., [i for i, name in enumerate(names) if name not in self.bands.nuisances]]
        noise, sources, sidelobes = self.band_parts(weighted, nuisance_z)
        return np.concatenate([sums, clustered * flux, clustered, others, noise + sources + sidelobes], axis=-1)

    def band_parts(self, weighted: np.ndarray, nuisance_z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The bands' powers of the noise, the sources and the sidelobes."""
        assert self.bands is not None
        return self.bands.parts(weighted[..., self.n_sums :], self.nuisances.values(nuisance_z))
