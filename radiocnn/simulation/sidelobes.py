"""A map's far sidelobes, from the residual that its imager left.

The residual is noise plus what CLEAN missed of the sky, through the whole PSF. At each spatial frequency the far
sidelobes take a fixed share of the second part, whatever the sky. A control measures that share, and any residual then
shows its own map's sidelobes.
"""

import math
from dataclasses import dataclass

import numpy as np

_SKY_SCATTER = 0.015  # of a band's power, from sky to sky on WSClean's development fields, besides chance
_CHANCE = 2.2  # the fractional error of a band's power, for one beam of data
_LEAST_SKY = 0.1  # of the noise's power; a band of the residual with less to spare says nothing of the sky
_LEAST_ERROR = 2e-3  # of the noise's power


@dataclass(frozen=True, eq=False)
class Residual:
    """The power of an imager's residual in each band, as ``Survey.band_powers`` gives it, from ``n_beams`` beams."""

    powers: np.ndarray
    n_beams: float

    @classmethod
    def of(cls, sums: np.ndarray) -> "Residual | None":
        """From the number of beams, followed by that number times each power."""
        return cls(sums[1:] / sums[0], float(sums[0])) if sums[0] else None


@dataclass(frozen=True, eq=False)
class SidelobeShare:
    """A control's ``residual``, and the power of its ``sidelobes`` in the same bands."""

    residual: Residual
    sidelobes: np.ndarray

    @property
    def bands(self) -> np.ndarray:
        """Which of them measure anything. The first holds ripples and diffuse emission too."""
        return np.r_[False, self.residual.powers[1:] > 1 + _LEAST_SKY]

    def misfits(self, residual: Residual, noise: np.ndarray, sidelobes: np.ndarray) -> np.ndarray:
        """In sigma, for each of ``bands``: how far these powers (..., n) are from explaining another map's residual."""
        bands = self.bands
        shares, powers = self.sidelobes[bands] / (self.residual.powers[bands] - 1), residual.powers[bands]
        error = math.hypot(_SKY_SCATTER, _CHANCE * math.sqrt(1 / self.residual.n_beams + 1 / residual.n_beams))
        excess = sidelobes[..., bands] - shares * (powers - noise[..., bands])
        return excess / np.maximum(shares * powers * error, _LEAST_ERROR)
