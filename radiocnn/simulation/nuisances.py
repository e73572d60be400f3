"""What cannot be known about a map or its sky: simulated, then marginalised."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr

N_NOISE_MODES, N_PSF_MODES = 5, 3


@dataclass(frozen=True)
class Nuisances:
    """The width of each nuisance's prior; zero switches it off.

    The first five are standard deviations of a logarithm. The rest are upper ends of priors uniform from zero,
    except that ``far_sidelobes`` is uniform within that fraction of the PSF's own level, and ``clustering``, a power,
    is uniform in its amplitude.
    """

    noise: float = 0.0  # the noise level
    noise_shape: float = 0.0  # the noise power in each of five bands
    beam_width: float = 0.0
    psf_shape: float = 0.0  # the PSF's transform in each of three bands
    clean_depth: float = 0.0  # the threshold at which the imager's CLEAN stopped
    far_sidelobes: float = 0.0
    noise_variation: float = 0.0  # fractional rms of the noise level from place to place
    ripples: float = 0.0  # rms of the zero level on scales over 30 beams, in units of the noise
    source_size_arcsec: float = 0.0  # FWHM of every source
    extended_fraction: float = 0.0  # of the sources above the top bin, those that are a beam across
    clustering: float = 0.0  # w(1 deg), with w proportional to theta^-0.8

    @classmethod
    def real_sky(cls, psf_known: bool, noise_known: bool) -> "Nuisances":
        """The defaults for a real map. Whatever the user could not supply gets a wide prior."""
        return cls(
            noise=0.04 if noise_known else 0.1,
            noise_shape=0.03 if noise_known else 0.25,
            beam_width=0.005 if psf_known else 0.015,
            psf_shape=0.01 if psf_known else 0.12,
            clean_depth=0.3,
            far_sidelobes=0.9,
            noise_variation=0.04,
            ripples=0.4,
            source_size_arcsec=2.0,
            extended_fraction=0.15,
            clustering=1.5e-3,
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """One name for each standard normal variable that a draw takes."""
        sizes = {"noise_shape": N_NOISE_MODES, "psf_shape": N_PSF_MODES}
        return tuple(name for name, width in asdict(self).items() if width for _ in range(sizes.get(name, 1)))

    def without(self, *names: str) -> "Nuisances":
        return replace(self, **dict.fromkeys(names, 0.0))

    def values(self, z: np.ndarray) -> dict[str, np.ndarray]:
        """The value of every nuisance for one vector ``z``. Logarithms and ``far_sidelobes`` are zero when nominal."""
        names = np.array(self.names, str)
        values = {}
        for name, width in asdict(self).items():
            own = z[names == name] if width else np.zeros(1)
            if name not in _LOGARITHMIC:
                own = {"far_sidelobes": 2 * ndtr(own) - 1, "clustering": ndtr(own) ** 2}.get(name, ndtr(own))
            values[name] = width * own
        return values

    def effects(self, z: np.ndarray) -> np.ndarray:
        """Functions of ``z`` (..., n) of order one, to which the effects on a map are nearly proportional."""
        bounded = [i for i, name in enumerate(self.names) if name not in _LOGARITHMIC]
        powers = [1 if self.names[i] in ("far_sidelobes", "extended_fraction") else 2 for i in bounded]
        effects = z.copy()
        effects[..., bounded] = 3 * ndtr(z[..., bounded]) ** powers
        return effects


_LOGARITHMIC = ("noise", "noise_shape", "beam_width", "psf_shape", "clean_depth")


def band_modes(cycles_per_beam: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """A smooth function of spatial frequency: overlapping bumps from 0 to 1.2 cycles per beam."""
    centres = np.linspace(0, 1.2, max(len(amplitudes), 2))
    total = np.zeros_like(cycles_per_beam)
    for centre, amplitude in zip(centres.tolist(), amplitudes.tolist(), strict=False):
        if amplitude:
            total += amplitude * np.exp(-np.minimum(((cycles_per_beam - centre) / float(centres[1])) ** 2, 30))
    return total
