"""exp, cos and sin as polynomials. numba turns a loop over these into vector code, and one over libm's it cannot."""

import math

import numba
import numpy as np

MOST_EXPONENT = 50.0
_INVERSE_FACTORIALS = np.array([1 / math.factorial(k) for k in range(18)])


@numba.njit(cache=True, fastmath=True, forceinline=True)
def exp(x: float) -> float:
    """To 1e-12 of itself, with ``x`` clipped at plus and minus ``MOST_EXPONENT``."""
    small, value = min(max(x, -MOST_EXPONENT), MOST_EXPONENT) / 64, 0.0
    for k in range(16):
        value = value * small + _INVERSE_FACTORIALS[15 - k]
    for _ in range(6):
        value *= value
    return value


@numba.njit(cache=True, fastmath=True, forceinline=True)
def cos_and_sin(x: float) -> tuple[float, float]:
    """From the series for a quarter of the angle, once whole turns are taken off."""
    quarter, cosine, sine = 0.25 * (x - 2 * math.pi * np.rint(x / (2 * math.pi))), 0.0, 0.0
    for k in range(9):
        cosine = _INVERSE_FACTORIALS[16 - 2 * k] - cosine * quarter**2
        sine = _INVERSE_FACTORIALS[17 - 2 * k] - sine * quarter**2
    sine *= quarter
    for _ in range(2):
        cosine, sine = 1 - 2 * sine**2, 2 * sine * cosine
    return cosine, sine
