"""What control images show of the instrument and the imager: the dirty beam, the flux scale and the far sidelobes.

A control's sources are known, so they can be fitted and taken out. The stack of what is left, at their positions, is
the error of the dirty beam. The rest is noise and far sidelobes, which the real map holds too but cannot show alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from radiocnn.preparation.control_fit import fit_sources, leftovers_of, require_own_noise, require_own_sky, views_of
from radiocnn.preparation.controls import Control
from radiocnn.preparation.levels import Levels
from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.simulation.nuisances import TABLE, Nuisances
from radiocnn.simulation.sidelobes import Residual, SidelobeShare
from radiocnn.simulation.spectra import at_centres, periodogram, smooth, stamp_power
from radiocnn.simulation.survey import Survey
from radiocnn.sky.beam import PSF

_RING_ERROR, _SAME_NOISE = 0.04, 0.05  # fractions of the power
_CLUSTERED_CYCLES = 0.1  # per beam: where clustering may add as much power as the shot noise has
_OTHER_SKY = 0.35  # the prior's fractional scatter of the shot noise
# From sky to sky, WSClean's far sidelobes over the shot noise scatter by 5% together, and by 8% more in one band. At
# the finest scales they follow the bright sources too, and scatter by 19%.
_SIDELOBES, _SIDELOBE_SHAPE, _FINE_SIDELOBES = 0.15, 0.08, 0.6


@dataclass(frozen=True, eq=False)
class Instrument:
    """``survey`` has the measured dirty beam, flux gain and depth of CLEAN, whose log has the error ``depth_sd``.

    ``gaussian`` is the coarse spectrum of all else, over ``n_pixels`` of a sky whose sum of min(S, CLEAN's limit)^2 per
    pixel is ``shot_noise``. ``residual_sums`` are those of ``Preparer.residual_sums``, over the noise of ``survey``.
    """

    survey: Survey
    depth_sd: float
    gaussian: np.ndarray
    shot_noise: float
    n_pixels: float
    residual_sums: np.ndarray

    def parted(self, psf_known: bool, noise_known: bool) -> Survey:
        """With noise and far sidelobes that add up to ``gaussian``. Whichever of them is known better stands.

        Both come from the same sparse samples of the uv plane, so without a PSF they are given one spectrum.
        """
        survey = self.survey
        assert survey.psf is not None
        noise = survey.noise_spectrum * survey.noise_ujy**2
        if not noise_known:
            far_power = survey.far_power if psf_known else survey.far_power.mean() * survey.noise_spectrum
            noise = self.gaussian * noise / (noise + far_power * self.shot_noise)
        noise = np.minimum(noise, self.gaussian)
        spectrum, sidelobes = np.array([noise, self.gaussian - noise]) * at_centres(self.gaussian) / self.gaussian
        psf = replace(survey.psf, far_power=sidelobes / self.shot_noise / _typical_gain(survey))
        parted = replace(survey, psf=psf, noise_ujy=math.sqrt(noise.mean()), noise_spectrum=spectrum / spectrum.mean())
        if not noise_known or (residual := Residual.of(self.residual_sums)) is None:
            return parted
        residual = replace(residual, powers=residual.powers / survey.band_powers(noise))
        return replace(parted, sidelobe_share=SidelobeShare(residual, parted.band_powers(sidelobes)))

    def narrowed(self, usual: Nuisances, psf_known: bool, noise_known: bool, noise_error: float) -> Nuisances:
        """What is left of the instrument's nuisances.

        The sum of noise and far sidelobes is known for the control's sky. An error in parting them matters only as far
        as the map's sky is brighter or fainter, so the prior of the better known one shrinks by that fraction. With
        neither a PSF nor a noise map the parting is a guess, and can be out by a factor of two. The beams are known to
        what chance allows.
        """
        chance = 1 / math.sqrt(self.n_pixels / self.survey.beam_px)
        noise, noise_shape = (_OTHER_SKY * TABLE[name].usual[0] for name in ("noise", "noise_shape"))
        return replace(
            usual,
            noise=math.hypot(noise, noise_error),
            noise_shape=noise_shape,
            broad_noise=0.0,
            far_sidelobes=_SIDELOBES if noise_known else usual.far_sidelobes * (_OTHER_SKY if psf_known else 1),
            fine_sidelobes=_FINE_SIDELOBES,
            sidelobe_shape=_SIDELOBE_SHAPE,
            beam_width=chance,
            psf_shape=3 * chance,
            clean_depth=self.depth_sd,
        )


def measure_instrument(
    controls: Sequence[Control], readings: Sequence[tuple[Levels, int]], survey: Survey, rms_ujy: float
) -> Instrument:
    """``readings`` are the noise levels and step of each control's field, and ``survey`` is matched to the map."""
    assert survey.clean is not None
    views, sums = {}, []
    for control, (levels, step) in zip(controls, readings, strict=True):
        views[control], own_sums = views_of(control, levels, step, survey)
        sums.append(own_sums)
        require_own_sky(control, views[control], survey, rms_ujy)
    every = [view for own in views.values() for view in own]
    fit = fit_sources(every, survey, rms_ujy)
    periodograms = []
    for control, own in views.items():
        leftovers = leftovers_of(own, fit.gain, fit.core, fit.left_ujy)
        require_own_noise(control, own, leftovers, survey)
        for view, leftover in zip(own, leftovers, strict=True):
            periodograms.append(periodogram(np.where(view.valid, leftover + view.noise, np.nan), survey.fwhm_px))
    spectra, weights = zip(*periodograms, strict=True)
    gaussian = smooth(np.average(spectra, axis=0, weights=weights), sum(weights), survey.cycles_per_beam)
    uncleaned = np.concatenate([np.minimum(fit.gain.of(v.sources.flux_ujy), fit.left_ujy)[v.inside] for v in every])
    shot_noise = float(np.square(uncleaned).sum(dtype=float) / sum(view.valid.sum() for view in every))
    psf = PSF(fit.core.astype(np.float32), survey.far_power, wings=_wings(survey, fit.core))
    clean = replace(survey.clean, threshold_ujy=fit.left_ujy / LEFT_BY_CLEAN)
    measured = replace(survey, psf=psf, clean=clean, gain=fit.gain)
    return Instrument(measured, fit.depth_sd, gaussian, shot_noise, sum(weights), np.sum(sums, axis=0))


def _wings(survey: Survey, core: np.ndarray) -> np.ndarray | None:
    """All of the imager's PSF that ``core`` lacks, so that its CLEAN is undone on any map as it was on the control."""
    if survey.psf is None or survey.psf.estimated:
        return None
    wings = np.zeros(core.shape) if survey.psf.wings is None else survey.psf.wings
    return (wings + np.pad(survey.psf.core - core, (len(wings) - len(core)) // 2)).astype(np.float16)


def _typical_gain(survey: Survey) -> np.ndarray:
    """What the nuisance ``fine_sidelobes`` does to the far sidelobes on average, once there is a control."""
    return 1 + _FINE_SIDELOBES * TABLE["fine_sidelobes"].typical * survey.cycles_per_beam**2


def noise_excess(total: np.ndarray, control_total: np.ndarray, survey: Survey) -> tuple[float, float]:
    """The fraction by which a map's noise power exceeds a control's, and its error, from their whole spectra.

    Their skies differ too, which adds any amount of the sources' spectrum, and of the far sidelobes' within reason.
    The map's sources may also cluster, which the control's do not.
    """
    rings = np.digitize(survey.cycles_per_beam, np.linspace(0.2, 1.2, 11)).ravel()
    noise = survey.noise_spectrum * survey.noise_ujy**2
    far = survey.far_power * _typical_gain(survey)
    sources, fine = stamp_power(survey.dirty_beam) + far, far * survey.cycles_per_beam**2
    clustered = sources * (_CLUSTERED_CYCLES / np.maximum(survey.cycles_per_beam, 0.1)) ** 1.2
    ours, theirs, noise, sources, clustered, far, fine = (
        np.bincount(rings, power.ravel())[1:11]
        for power in (total, control_total, noise, sources, clustered, far, fine)
    )
    strength = max((theirs - noise).sum(), (ours - noise).sum(), 0.1 * theirs.sum()) / sources.sum()
    moves = strength * np.array([sources, clustered, _SIDELOBE_SHAPE * far, _FINE_SIDELOBES / 3 * fine])
    covariance = np.diag((_RING_ERROR * theirs) ** 2) + moves.T @ moves
    weights = np.linalg.solve(covariance, noise)
    return float(weights @ (ours - theirs) / (weights @ noise)), math.hypot((weights @ noise) ** -0.5, _SAME_NOISE)
