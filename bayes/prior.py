"""Free-form counts: the one prior that serves the simulator, the network and the samplers."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.special import ndtri

from bayes.curve import CountCurve

LN10 = math.log(10)
_SMALLEST_MODE = 0.025  # modes that move ln n by less than this fraction of the widest sd are left out
_RARE_Z = float(ndtri(0.03))
_CUT_SLOPE = 20.0
_EMPTY_SLOPE = 8.0  # e-folds of amplitude lost per unit of z in the nearly empty tail


class CountModel(Protocol):
    """A family of count curves with its prior."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def flux_limits_ujy(self) -> tuple[float, float]: ...

    def parameters(self, z: np.ndarray) -> np.ndarray:
        """The parameters that ``names`` lists, from standard normal ``z`` (n_points, n_parameters)."""

    def curves(self, z: np.ndarray) -> CountCurve:
        """One curve for each row of ``z``."""


@dataclass(frozen=True)
class Spread:
    """How far ln(counts) may stray from the central curve: a broad Gaussian process plus a narrow one.

    The broad one's sd falls linearly in log flux from ``faint`` at the lowest bin edge to ``bright`` at 3.16 times
    the highest. Both have squared-exponential kernels, with lengths in dex.
    """

    faint: float = 1.0
    bright: float = 0.35
    length_dex: float = 0.9
    narrow: float = 0.15
    narrow_length_dex: float = 0.3

    def widened(self, factor: float) -> "Spread":
        return replace(self, faint=self.faint * factor, bright=self.bright * factor, narrow=self.narrow * factor)


SMOOTH = Spread(bright=0.25, narrow=0.0)


@dataclass(frozen=True, eq=False)
class CountPrior:
    """ln n = centre + modes @ z.

    With ``cut_above_ujy``, two rare kinds of sky are allowed too, each with a probability of 3%: counts that end at a
    flux above it, as when bright sources were subtracted, and counts scaled down by up to e^-20, so that a source-free
    map gives upper limits instead of the prior's least unlikely sky.
    """

    centre: CountCurve
    modes: np.ndarray
    cut_above_ujy: float | None = None

    @classmethod
    def around(
        cls, centre: CountCurve, flux_range_ujy: tuple[float, float], spread: Spread, bumps_to_ujy: float = 0.0
    ) -> "CountPrior":
        """The narrow process reaches to the top of the range, or to ``bumps_to_ujy`` if that is higher."""
        dex = centre.ln_s / LN10
        lo, hi = np.log10(flux_range_ujy)
        top = math.log10(max(flux_range_ujy[1], bumps_to_ujy))
        lag2 = (dex[:, None] - dex) ** 2
        broad = np.interp(dex, [lo, hi + 0.5], [spread.faint, spread.bright])
        narrow = spread.narrow * np.interp(dex, [lo - 0.5, lo, top + 0.3, top + 0.8], [0, 1, 1, 0])
        covariance = np.outer(broad, broad) * np.exp(-lag2 / (2 * spread.length_dex**2))
        covariance += np.outer(narrow, narrow) * np.exp(-lag2 / (2 * spread.narrow_length_dex**2))
        values, vectors = np.linalg.eigh(covariance)
        modes = (vectors * np.sqrt(values.clip(0)))[:, ::-1]
        modes = modes * np.sign(modes[np.abs(modes).argmax(axis=0), np.arange(len(dex))])
        return cls(centre, np.ascontiguousarray(modes[:, np.abs(modes).max(axis=0) > _SMALLEST_MODE * broad.max()]))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"mode_{i + 1}" for i in range(self.modes.shape[1])) + (
            ("cut", "emptiness") if self.cut_above_ujy else ()
        )

    @property
    def flux_limits_ujy(self) -> tuple[float, float]:
        return math.exp(self.centre.ln_s[0]), math.exp(self.centre.ln_s[-1])

    def parameters(self, z: np.ndarray) -> np.ndarray:
        return z

    def curves(self, z: np.ndarray) -> CountCurve:
        ln_n = self.centre.ln_n + z[:, : self.modes.shape[1]] @ self.modes.T
        if self.cut_above_ujy:
            ln_cut = np.interp(z[:, -2], [_RARE_Z - 1.5, _RARE_Z], [math.log(self.cut_above_ujy), self.centre.ln_s[-1]])
            ln_n += np.clip(_CUT_SLOPE * (ln_cut[:, None] - self.centre.ln_s), -20, 0)
            ln_n += np.clip(_EMPTY_SLOPE * (z[:, -1:] - _RARE_Z), -20, 0)
        return CountCurve(self.centre.ln_s, ln_n)

    def draw(self, rng: np.random.Generator) -> CountCurve:
        return draw_curves(self, 1, rng)[0]


def draw_curves(model: CountModel, n_curves: int, rng: np.random.Generator) -> CountCurve:
    return model.curves(rng.standard_normal((n_curves, len(model.names))))
