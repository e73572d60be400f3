"""One noise zone of a P(D) fit: its histogram, its priors and its errors."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from bayes.deflection import MAX_FREQUENCIES
from bayes.histogram import multinomial_covariance
from bayes.least_squares import Residuals
from bayes.prior import CountModel
from bayes.response import Response
from bayes.sensitivity import slopes_to_changes
from bayes.total import PofD, Zone
from radiocnn.calibration.discrepancy import discrepancy_of, skewness_sd
from radiocnn.histogram.beams import Beams, far_fraction, one_sigma_values, typical_values
from radiocnn.histogram.binning import centre_and_width, coarse_histogram
from radiocnn.histogram.covariance import Twin, simulated_covariance
from radiocnn.histogram.setup import Pixels, Setup
from radiocnn.runtime.refusal import Refusal

_FEWEST_BEAMS, _SMALLEST_FRACTION = 4, 4e-4  # in a bin; rarer bins would be empty in the covariance's simulation
_NUMERICAL_FLOOR = 3e-4  # fractional error allowed in each bin's probability
_MAX_NOISE_SD = 0.35
_ZONE_NOISE_SD = 0.04  # the error of a zone's level


def rough_zone(setup: Setup, pixels: Pixels, beams: Beams, i: int) -> Zone:
    """Zone ``i`` of the map, with a covariance that serves for a first fit."""
    survey, nuisances, fine = setup.preparer.survey, setup.nuisances, pixels.fine
    counts, level = fine.counts[i], fine.levels[i]
    median, width = centre_and_width(fine.edges_ujy, counts)
    fewest = max(_FEWEST_BEAMS * survey.beam_px, _SMALLEST_FRACTION * counts.sum())
    top_ujy = median + max(3 * setup.bins.s_hi_ujy / level, 5 * width)
    histogram = coarse_histogram(fine.edges_ujy, counts, top_ujy, fewest, median - 7 * width)
    rough = multinomial_covariance(histogram.fractions, histogram.total / survey.beam_px) + np.diag(
        (0.003 * histogram.fractions) ** 2
    )

    # Whatever else is Gaussian cannot be told from noise, so its uncertainty widens the noise's prior.
    confusion = max((setup.match.rms_ujy / survey.noise_ujy) ** 2 - 1, 0)
    shared_sd = math.hypot(
        nuisances.noise,
        nuisances.noise_shape * (0.25 + 0.1 * confusion),
        0.4 * nuisances.far_sidelobes * far_fraction(survey, nuisances) * confusion,
        0.08 * nuisances.broad_noise,
        0.25 * nuisances.ripples**2,
        1e-3,
    )
    noise_sd = math.hypot(shared_sd * pixels.sharing, _ZONE_NOISE_SD * (len(pixels.zones) > 1))
    response = beams.response(typical_values(nuisances)).scaled(1 / level)
    zone = Zone(
        replace(histogram, covariance=rough),
        response,
        survey.noise_ujy * math.sqrt(1 + nuisances.ripples**2 / 3),
        min(noise_sd, _MAX_NOISE_SD),
        median + 0.15 * width,
        0.4 * width,
        width,
    )
    if np.ptp(histogram.edges_ujy) > MAX_FREQUENCIES / 2 * zone.lowest_noise_ujy:
        raise Refusal(f"{setup.fields.name} has too little noise for this flux range; lower the top of --flux-range.")
    return zone


def finished_zone(setup: Setup, pixels: Pixels, beams: Beams, first: PofD, z: np.ndarray, i: int) -> tuple[Zone, Twin]:
    """Zone ``i`` of a ``first`` fit at ``z``, with its real covariance and corrections; and the twin that gave them."""
    survey, nuisances, fine, zone = setup.preparer.survey, setup.nuisances, pixels.fine, first.zones[i]
    level, spread, counts = (values[pixels.zones[i]] for values in (fine.levels, fine.spreads, fine.counts))
    curve, noise_ujy = first.curves(z)[0], float(first.nuisances(z, i)[0][0])
    twin = Twin(replace(survey, noise_ujy=noise_ujy), curve, nuisances, setup.bins, level)
    median_ujy = centre_and_width(fine.edges_ujy, counts)[0]
    covariance = simulated_covariance(zone.histogram, median_ujy, survey, twin.typical.restored)
    shared = covariance * counts.sum() / survey.beam_px * len(first.zones) / discrepancy_of(survey).beams
    errors = _systematic_errors(first, z, i, beams, level) * pixels.sharing
    shared += errors.T @ errors + np.diag((_NUMERICAL_FLOOR * zone.histogram.fractions) ** 2)
    correction = _uneven(first, z, i, spread / level, 0.0)
    correction += _uneven(first, z, i, 0.0, nuisances.noise_variation / math.sqrt(3))
    histogram = replace(zone.histogram, covariance=covariance + shared)
    return replace(zone, histogram=histogram, correction=correction, shared=shared), twin


def _systematic_errors(problem: PofD, z: np.ndarray, i: int, beams: Beams, level: float) -> np.ndarray:
    """How zone ``i``'s probabilities move under one sigma of each nuisance that the sampler does not carry.

    Adding their outer products to the covariance marginalises them to first order.
    """
    moved = [_moved(problem, z, i, beams.response(v).scaled(1 / level)) for v in one_sigma_values(beams.nuisances)]
    if beams.nuisances.far_sidelobes:  # an interferometer's map, and not an ideal one
        changes = partial(discrepancy_of(beams.survey).changes, beams.survey.noise_ujy * level)
        moved += list(slopes_to_changes(partial(_probabilities, problem, i), problem.model, z[0], changes).T)
    return np.vstack(
        [*moved, _uneven(problem, z, i, 0.0, 0.75 * beams.nuisances.noise_variation), _skewed(problem, z, i)]
    )


def _skewed(problem: PofD, z: np.ndarray, i: int) -> np.ndarray:
    """What zone ``i``'s probabilities gain from one sigma of the skewness that its noise's tails allow."""
    nuisances, inversion = problem.nuisances(z, i), problem.deflections[i].inversion
    noise_ujy, level_variance = nuisances[0][0], nuisances[3][0, 0] / 4
    third = skewness_sd(math.sqrt(level_variance)) * noise_ujy**3
    transform = problem.deflections[i].transform(problem.grid.moments(problem.curves(z)), *nuisances)
    skewed = transform * (1 - third / 6 * inversion.rates**3)
    return (inversion.probabilities(skewed) - inversion.probabilities(transform))[0]


def _probabilities(problem: PofD, i: int, model: CountModel) -> Residuals:
    alone = replace(problem, model=model)
    return lambda z: alone.deflections[i].probabilities(alone.grid.moments(alone.curves(z)), *alone.nuisances(z, i))


def _uneven(problem: PofD, z: np.ndarray, i: int, sources: float, noise: float) -> np.ndarray:
    """What zone ``i``'s probabilities gain where the sources' scale or the noise varies by these fractions."""
    response = problem.zones[i].response
    ends = [
        _moved(problem, z, i, response.scaled(1 + sign * sources) if sources else None, 1 + sign * noise)
        for sign in (-1, 1)
    ]
    return np.mean(ends, axis=0)


def _moved(problem: PofD, z: np.ndarray, i: int, response: Response | None, noise_factor: float = 1.0) -> np.ndarray:
    """The change in zone ``i``'s probabilities under another response or noise."""
    moments, (noise, *others) = problem.grid.moments(problem.curves(z)), problem.nuisances(z, i)
    nominal = problem.deflections[i]
    other = replace(nominal, response=response) if response else nominal
    moved = other.probabilities(moments, noise * noise_factor, *others)
    return (moved - nominal.probabilities(moments, noise, *others))[0]
