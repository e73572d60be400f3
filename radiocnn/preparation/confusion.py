"""What the T-RECS-like sky is expected to add to a map. It scales filters and thresholds, never a result."""

import math

import numpy as np

from bayes.curve import trecs_like
from radiocnn.simulation.spectra import refine, stamp_transform
from radiocnn.simulation.survey import Survey


def flux_moment(frequency_hz: float, pixel_arcsec: float, power: int, limit_ujy: float, brighter: bool = True) -> float:
    """The sum of min(S, limit)^power over the sources in one pixel, with or without the ``brighter`` ones."""
    curve = trecs_like(frequency_hz, 0, math.inf)
    edges = np.array([0, limit_ujy, np.inf])
    per_deg2 = curve.integrate(edges, power)[0] + brighter * limit_ujy**power * curve.integrate(edges)[1]
    return float(per_deg2) * (pixel_arcsec / 3600) ** 2


def expected_power(survey: Survey, shape: tuple[int, int], limit_ujy: float) -> tuple[np.ndarray, np.ndarray]:
    """The spectra of the noise and of the sources, cut at ``limit_ujy``, on the ``rfft2`` grid."""
    response = np.abs(stamp_transform(survey.dirty_beam, shape)) ** 2 + refine(survey.far_power, shape)
    shot_noise = flux_moment(survey.frequency_hz, survey.pixel_arcsec, 2, limit_ujy)
    return refine(survey.noise_spectrum, shape) * survey.noise_ujy**2, shot_noise * response
