"""Flux bins: the ten of every fit, and any others."""

import re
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

    def scaled(self, factor: float) -> "FluxBins":
        return FluxBins(self.s_lo_ujy * factor, self.s_hi_ujy * factor)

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


@dataclass(frozen=True)
class EdgeBins(FluxBins):
    """Any number of bins, of any widths."""

    inner_ujy: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not (np.diff(self.edges_ujy) > 0).all():
            raise Refusal("The bins' edges must rise; change --bin-edges.")

    @classmethod
    def of(cls, edges_ujy: Sequence[float] | np.ndarray) -> "EdgeBins":
        if len(edges_ujy) < 2:
            raise Refusal("--bin-edges needs two or more fluxes, such as 10,20,50,100uJy.")
        lo, *inner, hi = map(float, edges_ujy)
        return cls(lo, hi, tuple(inner))

    @classmethod
    def parse(cls, edges: Amount | Sequence[Amount]) -> "EdgeBins":
        """From Quantities, or from text such as 10,20,50,100uJy, where a bare number takes the next unit."""
        if isinstance(edges, str):
            words = re.split(r"\s*,\s*|\s+(?=[\d.])", edges.strip(" ,"))
            units = [re.sub(r"^[-+\d.]+(e[-+]?\d+)?", "", word, flags=re.IGNORECASE) for word in words]
            edges = [word if units[i] else word + next(filter(None, units[i:]), "") for i, word in enumerate(words)]
        listed = [edges] if getattr(edges, "isscalar", False) else edges
        return cls.of([value_in(edge, "uJy", "--bin-edges") for edge in listed])

    def scaled(self, factor: float) -> "EdgeBins":
        return self.of(self.edges_ujy * factor)

    @property
    def edges_ujy(self) -> np.ndarray:
        return np.array([self.s_lo_ujy, *self.inner_ujy, self.s_hi_ujy])
