"""P(D) on a map: the counts of all its sources."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayes.least_squares import BestFit
from bayes.total import ClusteredPower, PofD
from radiocnn.calibration.bright import with_bright
from radiocnn.histogram.beams import Beams, clustering_in_beam, one_sigma_values, typical_values
from radiocnn.histogram.clustering import clustered_power
from radiocnn.histogram.covariance import Twin
from radiocnn.histogram.fitting import counts_of, fit_best, require_described, run_sampler, without_covariance
from radiocnn.histogram.settings import FitSettings
from radiocnn.histogram.setup import Pixels, Setup, peeled_spectrum
from radiocnn.histogram.zones import finished_zone, rough_zone
from radiocnn.preparation.fields import Fields
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.counts import Counts

MAX_TAILS = 0.25  # the fractional rms of the noise level; the automatic mask takes patches that are noisier still
_AT_LIMIT = 0.95
_SIZES = ("size_scale", "extended_fraction")  # the others move the spectrum far less


@dataclass(frozen=True, eq=False)
class TotalFit:
    problem: PofD
    best: BestFit
    beams: Beams

    @property
    def noise_tails(self) -> float:
        """Of the best fit."""
        values = self.problem.parameters(self.best.z[None])[0].tolist()
        return dict(zip(self.problem.names, values, strict=True)).get("noise_tails", 0.0)


def count_total(fields: Fields, bins: FluxBins | None, settings: FitSettings, rng: np.random.Generator) -> Counts:
    setup = Setup.of(fields, bins, settings)
    pixels = Pixels.gather(setup)
    fit = fit_total(setup, pixels, settings)
    sampled = without_covariance(fit.problem) if settings.likelihood == "poisson" else fit.problem
    posterior = run_sampler(sampled, settings, rng, "Sampling P(D)")
    counts = counts_of(fit.problem, posterior, fit.best, setup.bins, settings, {"method": "pofd", **pixels.meta(setup)})
    counts, preparer = counts.showing(**pixels.diagnostics(setup)), setup.preparer
    return with_bright(counts, preparer.survey, setup.nuisances, preparer.thresholds.bright_ujy, rng)


def fit_total(setup: Setup, pixels: Pixels, settings: FitSettings) -> TotalFit:
    """The P(D) likelihood with its real covariance, and its best fit. A map that it does not describe is refused.

    The covariance comes from a first fit of the free-form model, whichever model was asked for.
    """
    survey, nuisances = setup.preparer.survey, setup.nuisances
    beams = Beams(survey, nuisances, setup.bins)
    centre = setup.centre(settings)
    max_tails = nuisances.noise_tails or MAX_TAILS * bool(nuisances.noise_variation)
    zones = tuple(rough_zone(setup, pixels, beams, i) for i in pixels.zones)
    problem = PofD(FitSettings().total_model(centre, setup.bins, survey.noise_ujy), zones, max_tails=max_tails)
    first = fit_best(problem).z[None]
    finished, twins = zip(
        *(finished_zone(setup, pixels, beams, problem, first, i) for i in range(len(zones))), strict=True
    )
    problem = PofD(settings.total_model(centre, setup.bins, survey.noise_ujy), finished, max_tails=max_tails)
    if nuisances.clustering:
        problem = _with_clustering(problem, setup, pixels, twins[len(twins) // 2])
    first = np.pad(first, [(0, 0), (0, int(problem.max_clustering > 0))])
    best = fit_best(problem, [first] if settings.model == "free" else [])
    mend = None if settings.model == "free" else "try --model free, or loosen the prior with --widen"
    require_described(problem, best, f"the pixel histogram of {setup.fields.name}", mend)
    fit = TotalFit(problem, best, beams)
    if fit.noise_tails > _AT_LIMIT * MAX_TAILS and not nuisances.noise_tails:
        raise Refusal(
            f"The model does not describe {setup.fields.name}, whose tails are too heavy for noise, "
            "as from diffuse emission or artefacts; leave those parts out with --mask."
        )
    return fit


def _with_clustering(problem: PofD, setup: Setup, pixels: Pixels, twin: Twin) -> PofD:
    survey, preparer = setup.preparer.survey, setup.preparer
    problem = replace(problem, max_clustering=clustering_in_beam(survey, setup.nuisances.clustering))
    if not pixels.n_spectrum_pixels:
        return problem
    typical = typical_values(setup.nuisances)
    moves = [one for one in one_sigma_values(setup.nuisances) if any(one[name] != typical[name] for name in _SIZES)]
    plain, *moved = (
        peeled_spectrum(preparer.simulated(images.restored, images.residual, 1.0), survey.fwhm_px)[0]
        for images in (twin.typical, *(twin.moved({name: one[name] for name in _SIZES}) for one in moves))
    )
    resized = [spectrum - plain for spectrum in moved]
    measured = clustered_power(pixels.spectrum, pixels.n_spectrum_pixels, plain, resized, twin.survey, setup.nuisances)
    fine = pixels.fine
    gain = math.sqrt(np.average(fine.levels[pixels.zones] ** -2, weights=fine.counts[pixels.zones].sum(axis=1)))
    beam_deg2 = gain * survey.beam.area_arcsec2 / 3600**2  # the spectrum is of the map over its noise level
    return replace(problem, clustered_power=ClusteredPower(*measured, beam_deg2, preparer.thresholds.left_ujy))
