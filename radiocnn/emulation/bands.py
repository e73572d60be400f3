"""A map's power in bands of spatial frequency, which is known in closed form for any sky and nuisances.

A dozen nuisances only add Gaussian power, as products of one another and of the counts. Given the bands, the head has
none of that to learn, and cannot seem to tell apart two nuisances whose effect is the same.
"""

import math
from dataclasses import dataclass

import numpy as np

from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.simulation.nuisances import Nuisances, Values, band_modes, noise_gain, sidelobe_gain
from radiocnn.simulation.spectra import stamp_power
from radiocnn.simulation.survey import BAND_CYCLES, FluxGain, Survey


@dataclass(frozen=True, eq=False)
class Bands:
    """At ``q`` cycles per beam: the power of sources and of sidelobes for a unit shot noise, over the noise's.

    A shot noise is the sum of min(S, limit)^2 per deg2. The ``limits_ujy`` are that of peeling, that of CLEAN, and e
    times that of CLEAN. The head sees the ``nuisances`` only through the bands. S is the flux that the map
    shows, by a control's ``gain``.
    """

    q: np.ndarray
    sources: np.ndarray
    sidelobes: np.ndarray
    limits_ujy: np.ndarray
    nuisances: tuple[str, ...] = ("noise_shape", "broad_noise", "sidelobe_shape", "far_sidelobes", "fine_sidelobes")
    gain: FluxGain | None = None

    @classmethod
    def of(cls, survey: Survey, nuisances: Nuisances, peeled_ujy: float) -> "Bands":
        sources, sidelobes = (
            survey.band_powers(power) * survey.pixel_deg2
            for power in (stamp_power(survey.dirty_beam), nuisances.far_power(survey))
        )
        cleaned_ujy = LEFT_BY_CLEAN * survey.clean.threshold_ujy if survey.clean else np.inf
        limits_ujy = np.array([peeled_ujy, cleaned_ujy, math.e * cleaned_ujy])
        return cls(BAND_CYCLES, sources, sidelobes, limits_ujy, gain=survey.gain)

    def squares(self, flux_ujy: np.ndarray) -> np.ndarray:
        """What a source of each flux adds to the shot noise under each limit."""
        return np.minimum((self.gain.of(flux_ujy) if self.gain else flux_ujy)[:, None], self.limits_ujy) ** 2

    def parts(self, shot_noises: np.ndarray, values: Values) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The powers of the noise, sources and sidelobes (..., n_bands), from the shot noise under each limit."""
        peeled, cleaned, shallow = np.split(shot_noises + 1e-30, 3, axis=-1)
        uncleaned = cleaned * (shallow / cleaned) ** values["clean_depth"]
        noise = np.exp(2 * values["noise"]) * noise_gain(values, self.q, self._smooth)
        return noise, self.sources * peeled, self.sidelobes * uncleaned * sidelobe_gain(values, self.q, self._smooth)

    def _smooth(self, amplitudes: np.ndarray) -> np.ndarray | float:
        return amplitudes @ band_modes(self.q, amplitudes.shape[-1]) if amplitudes.shape[-1] > 1 else 0.0
