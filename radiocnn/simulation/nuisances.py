"""What cannot be known about a map or its sky: simulated, then marginalised."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr

N_NOISE_MODES, N_PSF_MODES = 5, 3
SOURCE_ARCSEC = 2.0
_SMEARING_ARCSEC_HZ = 6.0 * 144e6  # by what calibration leaves of the ionosphere, which grows with wavelength


@dataclass(frozen=True)
class Nuisances:
    """The width of each nuisance's prior; zero switches it off.

    The first six are standard deviations of a logarithm. The rest are upper ends of priors uniform from zero,
    except that ``broad_noise`` and ``far_sidelobes`` are uniform within that fraction of their nominal level, and
    ``fine_sidelobes`` and ``clustering``, which are powers, are uniform in their amplitudes.
    """

    noise: float = 0.0  # the noise level
    noise_shape: float = 0.0  # the noise power in each of five bands
    sidelobe_shape: float = 0.0  # the far sidelobes' power in the same bands, which the PSF shows only at its centre
    beam_width: float = 0.0
    psf_shape: float = 0.0  # the PSF's transform in each of three bands
    clean_depth: float = 0.0  # the threshold at which the imager's CLEAN stopped
    broad_noise: float = 0.0  # the noise power on scales over three beams, where only a noise map tells it from sources
    far_sidelobes: float = 0.0
    fine_sidelobes: float = 0.0  # what they gain at one cycle per beam, growing as its square: see ``Imager.image``
    noise_variation: float = 0.0  # fractional rms of the noise level from place to place
    ripples: float = 0.0  # rms of the zero level on scales over 30 beams, in units of the noise
    source_size_arcsec: float = 0.0  # FWHM of every source
    extended_fraction: float = 0.0  # of the sources above the top bin, those that are a beam across
    clustering: float = 0.0  # w(1 deg), with w proportional to theta^-0.8

    @classmethod
    def real_sky(cls, frequency_hz: float, psf_known: bool, noise_known: bool) -> "Nuisances":
        """The defaults for a real map. Whatever the user could not supply gets a wide prior."""
        return cls(
            noise=0.04 if noise_known else 0.1,
            noise_shape=0.03 if noise_known else 0.25,
            sidelobe_shape=0.25 if psf_known else 0.0,
            beam_width=0.005 if psf_known else 0.015,
            psf_shape=0.01 if psf_known else 0.12,
            clean_depth=0.3,
            broad_noise=0.0 if noise_known else 0.9,
            far_sidelobes=0.9,
            fine_sidelobes=2.5 if psf_known else 0.0,  # else the noise is estimated with them in it
            noise_variation=0.04,
            ripples=0.4,
            source_size_arcsec=max(SOURCE_ARCSEC, _SMEARING_ARCSEC_HZ / frequency_hz),
            extended_fraction=0.15,
            clustering=1.5e-3,
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """One name for each standard normal variable that a draw takes."""
        sizes = {"noise_shape": N_NOISE_MODES, "sidelobe_shape": N_NOISE_MODES, "psf_shape": N_PSF_MODES}
        return tuple(name for name, width in asdict(self).items() if width for _ in range(sizes.get(name, 1)))

    def without(self, *names: str) -> "Nuisances":
        return replace(self, **dict.fromkeys(names, 0.0))

    def values(self, z: np.ndarray) -> dict[str, np.ndarray]:
        """The value of every nuisance for ``z`` (..., n). Logarithms and two-sided ones are zero when nominal."""
        names = np.array(self.names, str)
        values = {}
        for name, width in asdict(self).items():
            own = z[..., names == name] if width else np.zeros(1)
            if name not in _LOGARITHMIC:
                own = 2 * ndtr(own) - 1 if name in _TWO_SIDED else ndtr(own) ** (2 if name in _POWERS else 1)
            values[name] = width * own
        return values

    def effects(self, z: np.ndarray) -> np.ndarray:
        """Functions of ``z`` (..., n) of order one, to which the effects on a map are nearly proportional."""
        bounded = [i for i, name in enumerate(self.names) if name not in _LOGARITHMIC]
        powers = [1 if self.names[i] in (*_TWO_SIDED, "extended_fraction") else 2 for i in bounded]
        effects = z.copy()
        effects[..., bounded] = 3 * ndtr(z[..., bounded]) ** powers
        return effects


_LOGARITHMIC = ("noise", "noise_shape", "sidelobe_shape", "beam_width", "psf_shape", "clean_depth")
_TWO_SIDED = ("broad_noise", "far_sidelobes")
_POWERS = ("fine_sidelobes", "clustering")


def band_modes(cycles_per_beam: np.ndarray, n_modes: int) -> np.ndarray:
    """Overlapping bumps from 0 to 1.2 cycles per beam, (n_modes, ...)."""
    centres = np.linspace(0, 1.2, n_modes).tolist()
    return np.array([np.exp(-np.minimum(((cycles_per_beam - centre) / centres[1]) ** 2, 30)) for centre in centres])


def broad_scales(cycles_per_beam: np.ndarray) -> np.ndarray:
    """One on scales over three beams, and zero on those under two."""
    return np.exp(-np.minimum((cycles_per_beam / 0.4) ** 4, 30))
