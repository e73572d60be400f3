"""What cannot be known about a map or its sky: simulated, then marginalised.

The fields of ``Nuisances`` are the one table of them. The recipe's schema, the manual's table and P(D)'s response to
each are derived from it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.special import ndtr, ndtri

from radiocnn.runtime.records import WHEN_ABSENT
from radiocnn.simulation.sizes import Sizes, kind_shares
from radiocnn.simulation.survey import Survey

N_NOISE_MODES, N_PSF_MODES = 5, 3
_SMEARING_ARCSEC_HZ2 = 6.0 * 144e6**2  # by what calibration leaves of the ionosphere, which grows as wavelength^2
_LEAST_SMEARING_ARCSEC = 0.5
_FORMAT_1_ORDER = (
    *("noise", "noise_shape", "sidelobe_shape", "beam_width", "psf_shape", "clean_depth", "broad_noise"),
    *("far_sidelobes", "fine_sidelobes", "noise_variation", "ripples", "source_size_arcsec", "extended_fraction"),
    "clustering",
)
KIND_NUISANCES = ("size_scale", "size_slope", "doubles", "extended_fraction")
Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class Nuisance:
    """One row of the table.

    The ``prior`` of width w is ``normal`` with that sd, ``two-sided`` (uniform from -w to w), ``uniform`` from 0 to
    w, or uniform in its ``root``. The effect on a map goes as the ``order``-th power of that uniform variable.
    ``usual`` is the width for a real map with and without the file that it ``needs``, and ``most`` a recipe's limit.
    A normal one acts nearly in proportion up to the width ``linear``, so the head's maps may explore that far.
    """

    meaning: str
    prior: Literal["normal", "two-sided", "uniform", "root"]
    most: float
    usual: tuple[float, float] = (0.0, 0.0)
    needs: Literal["psf", "noise_map"] = "psf"
    order: int = 1
    n_modes: int = 1
    linear: float = 0.0
    shapes_sources: bool = False  # it changes the image of a source, and so P(D)'s beam

    def value(self, z: np.ndarray) -> np.ndarray:
        """For a width of one."""
        if self.prior == "normal":
            return z
        return {"two-sided": 2 * ndtr(z) - 1, "uniform": ndtr(z), "root": ndtr(z) ** 2}[self.prior]

    def effect(self, z: np.ndarray) -> np.ndarray:
        return z if self.prior == "normal" else 3 * ndtr(z) ** self.order

    @property
    def typical(self) -> float:
        """The value at which the effect has its mean, for a width of one."""
        return self._at_effect(0.0)

    @property
    def raised(self) -> float:
        """The value at which the effect is one standard deviation higher."""
        return self._at_effect(1.0)

    def _at_effect(self, n_sigma: float) -> float:
        if self.prior == "normal":
            return n_sigma
        mean, mean_square = 1 / (self.order + 1), 1 / (2 * self.order + 1)
        return float(self.value(ndtri((mean + n_sigma * (mean_square - mean**2) ** 0.5) ** (1 / self.order))))


def _row(*arguments: Any, **options: Any) -> Any:
    return field(default=0.0, metadata={"row": Nuisance(*arguments, **options)})


@dataclass(frozen=True)
class Nuisances:
    """The width of each nuisance's prior; zero switches it off. ``TABLE`` says what each one is.

    ``order`` is that of their standard normal variables. It is stored, so it outlasts any change of the table.
    """

    noise: float = _row("ln of the noise level", "normal", 0.3, (0.04, 0.1), "noise_map", linear=0.08)
    noise_shape: float = _row(
        "ln of the noise power in five bands",
        "normal",
        0.5,
        (0.03, 0.25),
        "noise_map",
        n_modes=N_NOISE_MODES,
        linear=0.14,
    )
    sidelobe_shape: float = _row(
        "ln of the far sidelobes' power in five bands", "normal", 0.5, (0.25, 0.0), n_modes=N_NOISE_MODES, linear=0.33
    )
    beam_width: float = _row("ln of the beam's width", "normal", 0.1, (0.005, 0.015), linear=0.015, shapes_sources=True)
    psf_shape: float = _row(
        "ln of the PSF's transform in three bands",
        "normal",
        0.3,
        (0.01, 0.12),
        n_modes=N_PSF_MODES,
        linear=0.04,
        shapes_sources=True,
    )
    clean_depth: float = _row("ln of CLEAN's threshold", "normal", 0.5, (0.3, 0.3), shapes_sources=True)
    broad_noise: float = _row(
        "the fractional error of the noise power on scales over three beams", "two-sided", 1, (0.0, 0.9), "noise_map"
    )
    far_sidelobes: float = _row("the fractional error of the far sidelobes' power", "two-sided", 1, (0.9, 0.9))
    fine_sidelobes: float = _row(
        "the fraction that they gain at one cycle per beam, growing as its square", "root", 10, (2.5, 0.0), order=2
    )
    noise_variation: float = _row(
        "the fractional rms of the noise level on scales of 30 beams", "uniform", 0.2, (0.04, 0.04), order=2
    )
    ripples: float = _row(
        "the rms of the zero level on scales over 30 beams, over the noise", "uniform", 3, (0.4, 0.4), order=2
    )
    source_size_arcsec: float = _row(
        "the FWHM by which every source is smeared",
        "uniform",
        1e9,
        order=2,
        shapes_sources=True,
    )
    extended_fraction: float = _row(
        "the share of the sources above the top bin that are a beam across", "uniform", 1, shapes_sources=True
    )
    clustering: float = _row("w(1 deg), with slope -0.8, at every flux", "root", 0.02, (1.5e-3, 1.5e-3), order=2)
    noise_tails: float = _row(
        "the fractional rms of the noise level on scales of 10 beams, which gives the noise heavy tails",
        "uniform",
        0.3,
        order=2,
    )
    steady_noise: float = _row("the share of the noise's variance that takes no part in that", "uniform", 0.9)
    fine_tails: float = _row("`noise_tails` for the noise on scales under 1.4 beams alone", "uniform", 0.6, order=2)
    uv_coverage: float = _row(
        "the fractional error of what an estimated dirty beam adds to the restoring beam",
        "two-sided",
        1,
        shapes_sources=True,
    )
    size_scale: float = _row(
        "ln of the sources' sizes; without it they are points", "normal", 1.5, (0.6, 0.6), shapes_sources=True
    )
    size_slope: float = _row("the slope of ln(size) on ln(flux)", "normal", 0.3, (0.08, 0.08), shapes_sources=True)
    doubles: float = _row(
        "the share of doubles among the sources wider than the beam", "uniform", 1, (0.6, 0.6), shapes_sources=True
    )
    sizes: Sizes = field(default_factory=Sizes)  # the centre of those three priors
    order: tuple[str, ...] = field(default=(), repr=False, metadata={WHEN_ABSENT: _FORMAT_1_ORDER})

    def __post_init__(self) -> None:
        if unknown := set(self.order) - set(TABLE):
            raise ValueError(f"there is no nuisance {unknown.pop()}")
        object.__setattr__(self, "order", tuple(dict.fromkeys([*self.order, *TABLE])))

    @classmethod
    def real_sky(cls, frequency_hz: float, psf_known: bool, noise_known: bool) -> "Nuisances":
        """The defaults for a real map. Whatever the user could not supply gets a wide prior."""
        known = {"psf": psf_known, "noise_map": noise_known}
        widths: dict[str, Any] = {name: row.usual[not known[row.needs]] for name, row in TABLE.items()}
        if (smearing_arcsec := _SMEARING_ARCSEC_HZ2 / frequency_hz**2) > _LEAST_SMEARING_ARCSEC:
            widths["source_size_arcsec"] = smearing_arcsec
        return cls(**widths)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """One name for each standard normal variable that a draw takes."""
        return tuple(name for name in self.order if getattr(self, name) for _ in range(TABLE[name].n_modes))

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Where the variables of each nuisance that is switched on lie among ``names``."""
        starts = {name: self.names.index(name) for name in self.names}
        return {name: slice(start, start + TABLE[name].n_modes) for name, start in starts.items()}

    @property
    def exploring(self) -> np.ndarray:
        """For each of ``names``, the factor that widens its prior as far as it is linear."""
        return np.array([max(TABLE[name].linear / getattr(self, name), 1) for name in self.names])

    def without(self, *names: str) -> "Nuisances":
        off: dict[str, Any] = dict.fromkeys(names, 0.0)
        return replace(self, **off)

    def values(self, z: np.ndarray) -> Values:
        """The value of every nuisance for ``z`` (..., n). Logarithms and two-sided ones are zero when nominal."""
        on = {name: getattr(self, name) * TABLE[name].value(z[..., own]) for name, own in self.columns.items()}
        return {name: np.zeros(1) for name in TABLE} | on

    def effects(self, z: np.ndarray) -> np.ndarray:
        """Functions of ``z`` (..., n) of order one, to which the effects on a map are nearly proportional."""
        effects = z.copy()
        for name, own in self.columns.items():
            effects[..., own] = TABLE[name].effect(z[..., own])
        return effects

    def far_power(self, survey: Survey) -> np.ndarray:
        """A Gaussian beam has no far sidelobes, unless these nuisances allow for them."""
        return survey.far_power * self.has_far_sidelobes(survey)

    def has_far_sidelobes(self, survey: Survey) -> bool:
        return survey.psf is not None or bool(self.far_sidelobes)

    def kinds(self, values: Values, survey: Survey, top_ujy: float, flux_ujy: np.ndarray) -> np.ndarray:
        """The share of each kind of source at each flux, for bins that end at ``top_ujy``."""
        scale, slope, doubles, extended = (float(values[name][0]) for name in KIND_NUISANCES)
        sizes_arcsec = self.sizes.quantiles_arcsec(flux_ujy, survey.frequency_hz, scale, slope) * bool(self.size_scale)
        return kind_shares(sizes_arcsec / survey.beam.fwhm_arcsec, doubles, extended * (flux_ujy > top_ujy))


TABLE: dict[str, Nuisance] = {one.name: one.metadata["row"] for one in fields(Nuisances) if "row" in one.metadata}


def band_modes(cycles_per_beam: np.ndarray, n_modes: int) -> np.ndarray:
    """Overlapping bumps from 0 to 1.2 cycles per beam, (n_modes, ...)."""
    centres = np.linspace(0, 1.2, n_modes).tolist()
    return np.array([np.exp(-np.minimum(((cycles_per_beam - centre) / centres[1]) ** 2, 30)) for centre in centres])


def noise_gain(values: Values, q: np.ndarray, bands: Callable[[np.ndarray], Any]) -> np.ndarray:
    """The factor on the noise's power at ``q`` cycles per beam, bar ``noise``. ``bands`` sums ``band_modes`` there."""
    gain, broad = np.exp(bands(values["noise_shape"])), values["broad_noise"].astype(q.dtype)
    return gain * (1 + broad * broad_scales(q)) if broad.any() else gain


def sidelobe_gain(values: Values, q: np.ndarray, bands: Callable[[np.ndarray], Any]) -> np.ndarray:
    """The same for the far sidelobes.

    CLEAN's components sit on pixel centres, so they miss the finest detail of bright sources, and a PSF image is too
    small to show all the sidelobes of long baselines. Both raise the power toward high frequencies.
    """
    far, fine = (values[name].astype(q.dtype) for name in ("far_sidelobes", "fine_sidelobes"))
    return (1 + far + fine * q**2) * np.exp(bands(values["sidelobe_shape"]))


def broad_scales(cycles_per_beam: np.ndarray) -> np.ndarray:
    """One on scales over three beams, and zero on those under two."""
    return np.exp(-np.minimum((cycles_per_beam / 0.4) ** 4, 30))
