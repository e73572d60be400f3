"""From redshifts to radio luminosities and volumes."""

import math
from typing import Any

import astropy.units as u
import numpy as np

from radiocnn.runtime.refusal import Refusal

REST_HZ = 1.4e9
SFR_PER_LUMINOSITY = 6.35e-22  # solar masses a year per W/Hz at 1.4 GHz, for a Kroupa IMF (Murphy et al. 2011)
_N_REDSHIFTS = 200


def cosmology_of(given: Any) -> Any:
    """An astropy cosmology: itself, one by name, or a flat one from text such as ``70,0.3`` (H0 and Omega_m)."""
    from astropy import cosmology

    if isinstance(given, cosmology.FLRW):
        return given
    if name := next((name for name in cosmology.available if name.lower() == str(given).lower()), None):
        return getattr(cosmology, name)
    try:
        hubble, matter = map(float, str(given).split(","))
    except ValueError:
        hubble = matter = math.nan
    if not (10 < hubble < 200 and 0 < matter <= 1):
        names = ", ".join(cosmology.available)
        raise Refusal(f"--cosmology must be H0 and Omega_m, such as 70,0.3, or one of {names}; not '{given}'.")
    return cosmology.FlatLambdaCDM(hubble, matter)


def luminosity_per_ujy(redshift: np.ndarray, frequency_hz: float, spectral_index: float, cosmology: Any) -> np.ndarray:
    """W/Hz at a rest frequency of 1.4 GHz: 4 pi D_L^2 (1 + z)^(-1 - alpha) (1.4 GHz / frequency)^alpha, per uJy."""
    grid = np.geomspace(redshift.min(), redshift.max() * 1.001, _N_REDSHIFTS)
    per_ujy = (4 * np.pi * cosmology.luminosity_distance(grid) ** 2 * u.uJy).to_value(u.W / u.Hz)
    per_ujy *= (1 + grid) ** (-1 - spectral_index) * (REST_HZ / frequency_hz) ** spectral_index
    return np.exp(np.interp(np.log(redshift), np.log(grid), np.log(per_ujy)))


def volume_mpc3(z_lo: float, z_hi: float, area_deg2: float, cosmology: Any) -> float:
    """The comoving volume of a field between two redshifts."""
    near, far = cosmology.comoving_volume([z_lo, z_hi]).to_value(u.Mpc**3)
    return float((far - near) * area_deg2 * math.radians(1) ** 2 / (4 * math.pi))
