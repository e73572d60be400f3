"""The ten flux bins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayes.curve import DEG2_PER_SR
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.units import Amount, value_in

N_BINS = 10
_PAPER_NOISE_UJY = 23.0  # the CNN paper's bins span 1 to 100 uJy at this noise


@dataclass(frozen=True)
class FluxBins:
    """Ten bins, even in log flux."""

    s_lo_ujy: float = 1.0
    s_hi_ujy: float = 100.0

    def __post_init__(self) -> None:
        if not 2 <= self.s_hi_ujy / self.s_lo_ujy <= 1e4:
            raise Refusal(
                f"The flux range {self.s_lo_ujy:g} to {self.s_hi_ujy:g} uJy must rise by a factor of 2 to 10,000; "
                "change --flux-range."
            )

    @classmethod
    def parse(cls, flux_range: Sequence[Amount]) -> "FluxBins":
        return cls(*(value_in(flux, "uJy", "--flux-range") for flux in flux_range))

    @classmethod
    def for_noise(cls, noise_ujy: float) -> "FluxBins":
        """The CNN paper's range scaled to another noise level, rounded to 0.2 dex so that similar maps share bins."""
        s_lo = float(10 ** (round(5 * np.log10(noise_ujy / _PAPER_NOISE_UJY)) / 5))
        return cls(s_lo, 100 * s_lo)

    @property
    def range_ujy(self) -> tuple[float, float]:
        return self.s_lo_ujy, self.s_hi_ujy

    @property
    def edges_ujy(self) -> np.ndarray:
        return np.geomspace(self.s_lo_ujy, self.s_hi_ujy, N_BINS + 1)

    @property
    def centres_ujy(self) -> np.ndarray:
        return np.sqrt(self.edges_ujy[1:] * self.edges_ujy[:-1])

    @property
    def euclidean_factor(self) -> np.ndarray:
        """S^2.5 dN/dS in Jy^1.5 / sr at each bin's centre, for one source per deg2 in the bin."""
        return (self.centres_ujy * 1e-6) ** 1.5 / np.diff(np.log(self.edges_ujy)) * DEG2_PER_SR
