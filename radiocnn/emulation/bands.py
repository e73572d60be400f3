"""A map's power in bands of spatial frequency, which is known in closed form for any sky and nuisances.

A dozen nuisances only add Gaussian power, as products of one another and of the counts. Given the bands, the head has
none of that to learn, and cannot seem to tell apart two nuisances whose effect is the same.
"""

import math
from dataclasses import dataclass

import numpy as np

from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.simulation.imaging import Imager
from radiocnn.simulation.nuisances import Nuisances, Values, band_modes, noise_gain, sidelobe_gain
from radiocnn.simulation.survey import Survey

_CYCLES_PER_BEAM = np.linspace(0.1, 1.17, 9)
_WIDTH = 0.067


@dataclass(frozen=True, eq=False)
class Bands:
    """At ``q`` cycles per beam: the power of sources and of sidelobes for a unit shot noise, over the noise's.

    A shot noise is the sum of min(S, limit)^2 per deg2. The ``limits_ujy`` are that of peeling, that of CLEAN, and e
    times that of CLEAN. The head sees the ``nuisances`` only through the bands.
    """

    q: np.ndarray
    sources: np.ndarray
    sidelobes: np.ndarray
    limits_ujy: np.ndarray
    nuisances: tuple[str, ...] = ("noise_shape", "broad_noise", "sidelobe_shape", "far_sidelobes", "fine_sidelobes")

    @classmethod
    def of(cls, survey: Survey, nuisances: Nuisances, peeled_ujy: float) -> "Bands":
        imager = Imager(survey, (128, 128))
        rings = np.exp(-(((imager.q - _CYCLES_PER_BEAM[:, None, None]) / _WIDTH) ** 2))
        far_power = imager.far_power * nuisances.has_far_sidelobes(survey)
        noise, sources, sidelobes = (
            (rings * power).sum(axis=(1, 2), dtype=float)
            for power in (imager.noise_power * survey.noise_ujy**2, np.abs(imager.psf_k) ** 2, far_power)
        )
        cleaned_ujy = LEFT_BY_CLEAN * survey.clean.threshold_ujy if survey.clean else np.inf
        unit = survey.pixel_deg2 / noise
        limits_ujy = np.array([peeled_ujy, cleaned_ujy, math.e * cleaned_ujy])
        return cls(_CYCLES_PER_BEAM, sources * unit, sidelobes * unit, limits_ujy)

    def powers(self, shot_noises: np.ndarray, values: Values) -> np.ndarray:
        """(..., n_bands), from the shot noise (..., 3) under each limit."""
        peeled, cleaned, shallow = np.split(shot_noises + 1e-30, 3, axis=-1)
        uncleaned = cleaned * (shallow / cleaned) ** values["clean_depth"]
        noise = np.exp(2 * values["noise"]) * noise_gain(values, self.q, self._smooth)
        return noise + self.sources * peeled + self.sidelobes * uncleaned * sidelobe_gain(values, self.q, self._smooth)

    def _smooth(self, amplitudes: np.ndarray) -> np.ndarray | float:
        return amplitudes @ band_modes(self.q, amplitudes.shape[-1]) if amplitudes.shape[-1] > 1 else 0.0
