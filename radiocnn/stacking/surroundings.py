"""The distribution of everything in a galaxy's value but its own flux.

It is the lattice's, which is exact for an unclustered sky, convolved with that of the neighbours that clustering adds.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, special

from bayes.deconvolution import Errors, deposit
from radiocnn.sky.radiomap import robust_rms
from radiocnn.stacking.means import Means, Sky

_STEPS_PER_RMS = 32
_N_FLUXES = 24
_OVERSHOOT = 1.15  # of a capped peak, once it is filtered
_EXCESS_SD = 0.25  # the fractional error of the clustered neighbours' variance


@dataclass(frozen=True, eq=False)
class Surroundings:
    """``profile`` is the first filter's response to a point, in each ring."""

    means: Means
    profile: np.ndarray
    sky: Sky

    def errors(self, group: int, lattice_ujy: np.ndarray, level: float, shift_sd_ujy: float) -> Errors:
        """In true flux, at this noise ``level``. The nuisances are a shift, and the number of clustered neighbours."""
        step = robust_rms(lattice_ujy) / _STEPS_PER_RMS
        half = fft.next_fast_len(int(np.clip(2.5 * self.means.cap_ujy.max() / step, 16 * _STEPS_PER_RMS, 2**15)))
        cells = np.rint(lattice_ujy / step).astype(int).clip(-half // 2, half // 2)
        plain = fft.rfft(np.bincount(cells + half, minlength=2 * half) / len(cells))

        # Clustered neighbours are a compound Poisson process, whose mean has been taken off.
        jumps, rates = (one.ravel() for one in self._jumps(group))
        place = (jumps / step).clip(-half // 2, half // 2)
        phase = -2j * np.pi * fft.rfftfreq(2 * half)
        exponent = fft.rfft(deposit(place, rates, 2 * half)) - rates.sum() - phase * (rates @ place)
        # Chance, or a fitted halo, may give fewer neighbours than at random; undoing those must not sharpen the noise.
        exponent = np.minimum(exponent.real, 0.5) + 1j * exponent.imag

        def chances(excess: float, shift_ujy: float) -> np.ndarray:
            found = fft.irfft(plain * np.exp(excess * exponent + phase * shift_ujy / step), 2 * half)
            below = np.maximum.accumulate(np.cumsum(found).clip(0, 1))
            return np.diff(below, prepend=0) / below[-1]

        edges_ujy = (np.arange(2 * half + 1) - half - 0.5) * step / self.means.gains[group]
        cap_ujy = max(_OVERSHOOT * self.means.cap_ujy[group] * level, np.quantile(lattice_ujy, 0.9995))
        moved = chances(1, shift_sd_ujy), chances(1 + _EXCESS_SD, 0)
        return Errors(edges_ujy, chances(1, 0), moved, cap_ujy / self.means.gains[group])

    def _jumps(self, group: int) -> tuple[np.ndarray, np.ndarray]:
        """What one neighbour may add, and how many more do so than round a lattice point: each (flux, ring).

        Each group's fluxes have the beta distribution of their mean and variance between zero and the cap.
        """
        means, edges = self.means, np.linspace(0, 1, _N_FLUXES + 1) ** 2
        mean = (means.flux_ujy * means.gains / means.cap_ujy).clip(1e-4, 0.99)[:, None]
        sharpness = (mean * (1 - mean) / ((means.variances / means.cap_ujy**2)[:, None] + 1e-9) - 1).clip(0.1)
        shares, flux = (np.diff(special.betainc(mean * sharpness + i, (1 - mean) * sharpness, edges)) for i in (0, 1))
        offsets_ujy = means.cap_ujy[:, None] * mean * (flux / np.maximum(shares, 1e-12) - 1) * (shares > 1e-9)
        rates = (shares[..., None] * means.excess[group][:, None]).reshape(-1, len(self.profile))
        halo = np.outer(self.sky.numbers / self.sky.moment(0), means.halo_numbers[group])
        return np.outer(np.r_[offsets_ujy.ravel(), self.sky.flux_ujy], self.profile), np.vstack([rates, halo])
