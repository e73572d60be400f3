"""Source counts as piecewise power laws."""

import math
from dataclasses import dataclass

import numpy as np

DEG2_PER_SR = (180 / math.pi) ** 2
KNOT_DEX = 0.1

# T. Hodgson's fit to T-RECS (Bonaldi et al. 2019) at 1.4 GHz: log10(S^2.5 dN/dS) as a polynomial in log10(S / Jy).
_TRECS = (
    -1.74312446,
    -8.81332290,
    -7.28522125,
    -2.71030259,
    -0.528207741,
    -0.0548423751,
    -0.00283866491,
    -5.61548545e-5,
)
_TRECS_RANGE_UJY = (1e-3, 1e5)
SPECTRAL_INDEX = -0.7


@dataclass(frozen=True, eq=False)
class CountCurve:
    """ln(dN/dlnS per deg2) at rising knots ln(S/uJy): a power law between knots and zero outside.

    ``ln_n`` is (n_knots,) for one curve or (n_curves, n_knots) for many; ``ln_s`` broadcasts against it.
    """

    ln_s: np.ndarray
    ln_n: np.ndarray

    def integrate(self, edges_ujy: np.ndarray, power: float = 0) -> np.ndarray:
        """The integral of S^power dN between successive edges: (..., n_edges - 1)."""
        with np.errstate(divide="ignore"):
            ln_edges = np.log(edges_ujy)
        ln_y = self.ln_n + power * self.ln_s
        if self.ln_s.ndim == 1 and len(ln_edges) > 1:  # on shared knots each piece is worked out once, not once a bin
            ln_edges = ln_edges.clip(self.ln_s[0], self.ln_s[-1])
            points = np.union1d(ln_edges, self.ln_s.clip(ln_edges[0], ln_edges[-1]))
            (at_start, slope), width = _lines(self.ln_s, ln_y, points[:-1]), np.diff(points)
            in_bin = (ln_edges[:-1] <= points[:-1, None]) & (points[:-1, None] < ln_edges[1:])
            return _piece(at_start, slope * width, width) @ in_bin.astype(float)
        left, right = self.ln_s[..., :-1], self.ln_s[..., 1:]
        slope = (np.diff(ln_y) / np.maximum(right - left, 1e-300))[..., None, :]
        clipped = np.clip(ln_edges[:, None], left[..., None, :], right[..., None, :]) - left[..., None, :]
        start, width = clipped[..., :-1, :], np.diff(clipped, axis=-2)
        return _piece(ln_y[..., None, :-1] + slope * start, slope * width, width).sum(axis=-1)

    @property
    def euclidean(self) -> np.ndarray:
        """S^2.5 dN/dS at the knots, in Jy^1.5 per steradian."""
        return np.exp(self.ln_n) * (np.exp(self.ln_s) * 1e-6) ** 1.5 * DEG2_PER_SR

    def total(self, power: float = 0) -> np.ndarray:
        return self.integrate(np.array([0, np.inf]), power)[..., 0]

    def at(self, flux_ujy: np.ndarray) -> np.ndarray:
        """ln(dN/dlnS) of one curve, minus infinity outside its knots."""
        return np.interp(np.log(flux_ujy), self.ln_s, self.ln_n, left=-np.inf, right=-np.inf)

    def between(self, s_min_ujy: float, s_max_ujy: float) -> "CountCurve":
        """One curve on evenly spaced knots over the part of a range that it covers."""
        ln_s = knots(max(s_min_ujy, math.exp(self.ln_s[0])), min(s_max_ujy, math.exp(self.ln_s[-1])))
        return CountCurve(ln_s, np.interp(ln_s, self.ln_s, self.ln_n))

    def times(self, factor: np.ndarray | float) -> "CountCurve":
        return CountCurve(self.ln_s, self.ln_n + np.log(factor))

    def scaled(self, factor: float) -> "CountCurve":
        """The same sources with every flux multiplied by ``factor``."""
        return CountCurve(self.ln_s + math.log(factor), self.ln_n)

    def extended(self, ln_s: np.ndarray) -> "CountCurve":
        """Curves with shared knots, on others. Past their ends they keep their slope."""
        return CountCurve(ln_s, _lines(self.ln_s, self.ln_n, ln_s)[0])

    def __getitem__(self, index: int) -> "CountCurve":
        return CountCurve(np.broadcast_to(self.ln_s, self.ln_n.shape)[index], self.ln_n[index])


def _lines(ln_s: np.ndarray, ln_y: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and the slope just above each point."""
    i = (np.searchsorted(ln_s, points, "right") - 1).clip(0, len(ln_s) - 2)
    slope = (np.diff(ln_y) / np.maximum(np.diff(ln_s), 1e-300))[..., i]
    return ln_y[..., i] + slope * (points - ln_s[i]), slope


def _piece(ln_start: np.ndarray, rise: np.ndarray, width: np.ndarray) -> np.ndarray:
    """The integral of an exponential, in a form that cannot overflow on the way."""
    fall = np.maximum(np.abs(rise), 1e-12)
    return np.exp(ln_start + np.maximum(rise, 0)) * width * -np.expm1(-fall) / fall


def knots(s_min_ujy: float, s_max_ujy: float) -> np.ndarray:
    n_steps = max(1, round(math.log10(s_max_ujy / s_min_ujy) / KNOT_DEX))
    return np.linspace(math.log(s_min_ujy), math.log(s_max_ujy), n_steps + 1)


def ln_n_from_euclidean(flux_ujy: np.ndarray, s25_dnds: np.ndarray) -> np.ndarray:
    """ln(dN/dlnS per deg2) from S^2.5 dN/dS in Jy^1.5 per steradian."""
    return np.log(s25_dnds * (flux_ujy * 1e-6) ** -1.5 / DEG2_PER_SR)


def trecs_like(frequency_hz: float, s_min_ujy: float, s_max_ujy: float) -> CountCurve:
    """The T-RECS-like counts, with fluxes scaled as frequency^-0.7, over the part of the range where the fit holds."""
    scale = (frequency_hz / 1.4e9) ** SPECTRAL_INDEX
    ln_s = knots(max(s_min_ujy, _TRECS_RANGE_UJY[0] * scale), min(s_max_ujy, _TRECS_RANGE_UJY[1] * scale))
    flux_ujy = np.exp(ln_s) / scale
    s25_dnds = 10 ** np.polynomial.polynomial.polyval(np.log10(flux_ujy * 1e-6), _TRECS)
    return CountCurve(ln_s, ln_n_from_euclidean(flux_ujy, s25_dnds))


def unusual_skies(centre: CountCurve, scale_ujy: float = 1.0) -> list[CountCurve]:
    """The CNN paper's three shapes from outside its family, for bins that start at ``scale_ujy``."""
    s = np.maximum(np.exp(centre.ln_s) / scale_ujy, 1)
    factors = (1 + 0.1 * (50 / s) ** 3) ** -0.4, 1 - 0.2 * (70 / s) ** 0.71 + 8 * s**-1.75, 1 + np.tanh(10 / s) ** 4
    return [centre.times(np.maximum(factor, 1e-3)) for factor in factors]
