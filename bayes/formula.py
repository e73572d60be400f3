"""A count model from a user's own formula."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from bayes.curve import DEG2_PER_SR, CountCurve, knots


@dataclass(frozen=True, eq=False)
class Formula:
    """dN/dS as a function with uniform priors, for the ``model`` of ``combine``, ``pofd`` or ``stack``.

    Parameters
    ----------
    dnds : callable
        ``dnds(flux_jy, **parameters)`` gives dN/dS per Jy per steradian. The flux is a row and each parameter a column,
        so it must broadcast as NumPy's functions do.
    bounds : dict
        Each parameter's lowest and highest value, by name.
    flux_limits_ujy : pair of float
        There are no sources outside these fluxes.

    Examples
    --------
    >>> def dnds(flux_jy, log10_k, slope):
    ...     return 10**log10_k * (flux_jy / 1e-4) ** slope
    >>> model = radiocnn.Formula(dnds, {"log10_k": (9, 12), "slope": (-3, -1)}, (1, 5000))
    >>> radiocnn.combine([counts], model=model).parameter_table
    """

    dnds: Callable[..., np.ndarray]
    bounds: Mapping[str, tuple[float, float]]
    flux_limits_ujy: tuple[float, float]

    def __post_init__(self) -> None:
        if not all(lo < hi for lo, hi in (*self.bounds.values(), self.flux_limits_ujy, (0, self.flux_limits_ujy[0]))):
            raise ValueError("each pair of bounds must rise, and the flux limits must be positive")

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.bounds)

    def parameters(self, z: np.ndarray) -> np.ndarray:
        lo, hi = np.array(list(self.bounds.values()), float).T
        return lo + (hi - lo) * ndtr(z)

    def curves(self, z: np.ndarray) -> CountCurve:
        values = dict(zip(self.names, self.parameters(z).T[..., None], strict=True))
        return curve_of(lambda flux_jy: self.dnds(flux_jy, **values), knots(*self.flux_limits_ujy))


def curve_of(dnds: Callable[[np.ndarray], np.ndarray], ln_s: np.ndarray) -> CountCurve:
    """From dN/dS per Jy per steradian against the flux in Jy."""
    flux_jy = np.exp(ln_s) * 1e-6
    return CountCurve(ln_s, np.log(np.maximum(dnds(flux_jy) * flux_jy / DEG2_PER_SR, 1e-30)))
