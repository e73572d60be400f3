"""The restoring beam and the point-spread function."""

import math
from dataclasses import dataclass

import numpy as np

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


@dataclass(frozen=True)
class Beam:
    """An elliptical Gaussian of peak 1. The angle runs from +y (north) toward -x (east)."""

    bmaj_arcsec: float
    bmin_arcsec: float
    bpa_deg: float = 0.0

    @classmethod
    def from_covariance(cls, covariance_arcsec2: np.ndarray) -> "Beam":
        values, vectors = np.linalg.eigh(covariance_arcsec2)
        bmin, bmaj = np.sqrt(values) * FWHM_PER_SIGMA
        return cls(float(bmaj), float(bmin), math.degrees(math.atan2(-vectors[0, 1], vectors[1, 1])) % 180)

    @property
    def fwhm_arcsec(self) -> float:
        return math.sqrt(self.bmaj_arcsec * self.bmin_arcsec)

    @property
    def area_arcsec2(self) -> float:
        return math.pi / (4 * math.log(2)) * self.bmaj_arcsec * self.bmin_arcsec

    @property
    def covariance_arcsec2(self) -> np.ndarray:
        """(2, 2), in the order x, y."""
        angle = math.radians(self.bpa_deg)
        axes = np.array([[-math.sin(angle), math.cos(angle)], [math.cos(angle), math.sin(angle)]])
        return axes.T @ np.diag([self.bmaj_arcsec**2, self.bmin_arcsec**2]) @ axes / FWHM_PER_SIGMA**2

    def response(self, x_arcsec: np.ndarray, y_arcsec: np.ndarray) -> np.ndarray:
        (xx, xy), (_, yy) = np.linalg.inv(self.covariance_arcsec2).tolist()
        return np.exp(-0.5 * (xx * x_arcsec**2 + 2 * xy * x_arcsec * y_arcsec + yy * y_arcsec**2))

    def stamp(self, pixel_arcsec: float, half_width: int) -> np.ndarray:
        offsets = np.arange(-half_width, half_width + 1) * pixel_arcsec
        return self.response(offsets[None, :], offsets[:, None])

    def frequency_squared(self, kx: np.ndarray, ky: np.ndarray, pixel_arcsec: float) -> np.ndarray:
        """(Cycles per FWHM)^2 along the direction of each wave vector, given in cycles per pixel."""
        (xx, xy), (_, yy) = (self.covariance_arcsec2 * (FWHM_PER_SIGMA / pixel_arcsec) ** 2).tolist()
        return np.abs(xx * kx**2 + 2 * xy * kx * ky + yy * ky**2)

    def transform(self, kx: np.ndarray, ky: np.ndarray, pixel_arcsec: float) -> np.ndarray:
        """The Fourier transform, whose value at zero is the beam's area in pixels."""
        return self.area_arcsec2 / pixel_arcsec**2 * gaussian_transform(self.frequency_squared(kx, ky, pixel_arcsec))

    def difference(self, other: "Beam") -> float:
        """The largest fractional difference in width along any direction."""
        ratios = np.linalg.eigvals(np.linalg.solve(other.covariance_arcsec2, self.covariance_arcsec2)).real
        return float(np.abs(np.sqrt(ratios) - 1).max())

    def __str__(self) -> str:
        return f"{self.bmaj_arcsec:.4g} x {self.bmin_arcsec:.4g} arcsec"


def gaussian_transform(frequency_squared: np.ndarray) -> np.ndarray:
    """The transform of a Gaussian of unit integral, against squared cycles per FWHM."""
    return np.exp(np.maximum(-2 * math.pi**2 / FWHM_PER_SIGMA**2 * frequency_squared, -30))


@dataclass(frozen=True, eq=False)
class PSF:
    """A dirty beam, split into a core that is convolved and far sidelobes that act as noise.

    Each far sidelobe is tiny and there are very many, so what they scatter into a pixel is Gaussian with the
    spectrum ``far_power`` times the sky's shot noise. Nothing then wraps round a periodic map.
    """

    core: np.ndarray  # (2h + 1, 2h + 1), peak 1 at the centre
    far_power: np.ndarray  # what the rest adds to |transform|^2, as a coarse spectrum
    estimated: bool = False  # from the noise's spectrum, and not read from an image
    wings: np.ndarray | None = None  # the far sidelobes themselves, centred, with which another CLEAN is undone
