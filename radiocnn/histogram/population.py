"""The stacking paper's fit: a population's counts from the histogram of the pixels at its positions."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtri

from bayes.histogram import multinomial_covariance
from bayes.least_squares import finite_differences, randomised_draws
from bayes.populations import FreeForm, Population
from bayes.prior import CountModel
from bayes.response import Response
from bayes.stacking import Formula, Stack, StackZone, Surroundings
from radiocnn.calibration.discrepancy import REAL_MAPS
from radiocnn.histogram.beams import typical_values
from radiocnn.histogram.binning import centre_and_width, coarse_histogram
from radiocnn.histogram.fitting import counts_of, fit_best, require_described, run_sampler, without_covariance
from radiocnn.histogram.positions import MIN_SOURCES, Positions
from radiocnn.histogram.settings import FitSettings, require_choice
from radiocnn.histogram.setup import Pixels, Setup
from radiocnn.histogram.stacked_image import StackedImage
from radiocnn.histogram.total import TotalFit, fit_total
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.counts import Counts
from radiocnn.sky.units import Amount

Method = Literal["simultaneous", "exact", "ordinary", "low-density", "high-density"]
_FEWEST_IN_A_BIN = 12
_N_OFFSETS = 128
_N_TOTAL_DRAWS = 300


@dataclass(frozen=True)
class StackSettings:
    """``simultaneous`` adds up the counts of the slices. The other methods fit the pixels' histogram.

    ``exact`` carries the uncertainty of the total counts; the paper's methods fix them at their best fit.
    ``joint`` samples the total counts and the population's together. ``total`` is the model of the total counts.
    """

    method: Method = "simultaneous"
    joint: bool = False
    position_error: Amount = "0.3arcsec"
    total: FitSettings | None = None

    def __post_init__(self) -> None:
        require_choice(self.method, Method, "method")


def count_population(
    setup: Setup,
    pixels: Pixels,
    positions: Positions,
    image: StackedImage,
    settings: FitSettings,
    stacking: StackSettings,
    rng: np.random.Generator,
) -> Counts:
    assert stacking.method != "simultaneous"
    total = fit_total(setup, pixels, stacking.total or FitSettings())
    builder = _Builder(setup, pixels, positions, total, stacking.method)
    problem = builder.problem(image.offset, image.scatter, image.halo_ujy)
    first = fit_best(problem).z
    covariances = [
        multinomial_covariance(h.fractions, 1 / (1 / h.total + 1 / REAL_MAPS.beams)) for h in problem.histograms
    ]
    if stacking.method == "exact":
        moved = [
            (image.scatter + image.scatter_error, image.halo_ujy),
            (image.scatter, image.halo_ujy + image.halo_error_ujy),
        ]
        for other in (builder.problem(image.offset, *values) for values in moved):
            for covariance, p, q in zip(
                covariances, other.probabilities(first[None]), problem.probabilities(first[None]), strict=True
            ):
                covariance += (p - q).T @ (p - q)
        if not stacking.joint:
            residuals = total.problem.residuals
            draws = randomised_draws(residuals, finite_differences(residuals), total.best, _N_TOTAL_DRAWS, rng)
            covariances = [a + b for a, b in zip(covariances, problem.carried_covariances(first, draws), strict=True)]
    problem = problem.with_histograms(
        [replace(h, covariance=c) for h, c in zip(problem.histograms, covariances, strict=True)]
    )
    problem = replace(problem, model=builder.model(settings))
    best = fit_best(problem, [first] if settings.model == "free" else [])
    mend = "check the catalogue's astrometry and footprint, or loosen the prior with --widen"
    require_described(problem, best, f"the pixels of {setup.fields.name} at the positions in {positions.name}", mend)

    if stacking.joint:
        problem = replace(problem, total_z=None)
        best = replace(best, z=np.r_[best.z, total.best.z])
    posterior = run_sampler(_as_sampled(problem, settings), settings, rng, "Sampling the stack")
    curves = problem.curves(posterior.z[:1000])
    mean_ujy = curves.integrate(np.array([0, setup.bins.s_hi_ujy]), 1)[:, 0] / curves.total()
    meta = {
        "method": f"stack ({stacking.method}{', joint' * stacking.joint})",
        "area_deg2": builder.area_deg2,
        "n_positions": builder.n_sources,
        "mean_faint_flux_ujy": float(mean_ujy.mean()),
        "mean_faint_flux_error_ujy": float(mean_ujy.std()),
    }
    return counts_of(problem, posterior, best, setup.bins, settings, meta)


class _Builder:
    """The stack's histograms, in the zones of the P(D) fit that hold enough positions."""

    def __init__(self, setup: Setup, pixels: Pixels, positions: Positions, total: TotalFit, formula: Formula) -> None:
        self._setup, self._total, self._values_ujy = setup, total, positions.excess_ujy
        fine = pixels.fine
        zone_of = np.searchsorted(fine.zone_edges, positions.levels)
        self._zones = []
        self.n_sources, self.area_deg2 = 0, 0.0
        for i, zone in enumerate(pixels.zones):
            values = positions.values_ujy[zone_of == zone]
            if len(values) < MIN_SOURCES:
                continue
            counts = np.bincount(
                (np.searchsorted(fine.edges_ujy, values, side="right") - 1).clip(0), minlength=len(fine.edges_ujy)
            )
            map_edges = total.problem.zones[i].histogram.edges_ujy
            top_ujy = (
                centre_and_width(fine.edges_ujy, fine.counts[zone])[0] + 3 * setup.bins.s_hi_ujy / fine.levels[zone]
            )
            fewest = min(max(_FEWEST_IN_A_BIN, len(values) / 2000), len(values) // 3)
            histogram = coarse_histogram(fine.edges_ujy, counts, max(top_ujy, map_edges[-1]), fewest, map_edges[0])
            rough = replace(
                histogram, covariance=multinomial_covariance(histogram.fractions, min(histogram.total, 1e5))
            )
            self._zones.append((rough, Surroundings(total.problem, i, histogram.edges_ujy, formula), fine.levels[zone]))
            self.n_sources += len(values)
            self.area_deg2 += float(fine.counts[zone].sum() / fine.counts.sum()) * pixels.area_deg2
        if not self._zones:
            raise Refusal(
                f"No noise zone of {setup.fields.name} holds {MIN_SOURCES} positions of {positions.name}; give more."
            )

    def model(self, settings: FitSettings) -> CountModel:
        setup, density, rms_ujy = self._setup, self.n_sources / self.area_deg2, self._setup.match.rms_ujy
        if settings.model != "free":
            centre = setup.centre(settings)
            return settings.parametric(centre.times(density / centre.total()), setup.bins, (-4, 3))
        # What the methods make of the mean differs by up to the sky's own, which is of the order of the rms.
        population = Population.around(FreeForm(settings.widen), self._values_ujy, None, rms_ujy / 2, rms_ujy)
        return replace(population, density_per_deg2=density, density_sd=min(10 / math.sqrt(self.n_sources), 1.0))

    def problem(self, offset: np.ndarray, scatter: float, halo_ujy: float) -> Stack:
        """With the free-form model, for positions that are off by ``offset`` and ``scatter`` pixels."""
        from scipy.stats import qmc

        total, preparer = self._total, self._setup.preparer
        points = qmc.Sobol(4, rng=0).random(_N_OFFSETS)
        x, y = (offset + points[:, :2] - 0.5 + scatter * ndtri(points[:, 2:])).T
        # The sizes and smearing of these sources show in the stacked image, and are measured there as scatter.
        beam = total.beams.at(typical_values(self._setup.nuisances.without("source_size_arcsec")), x, y)
        limit = np.array([0, preparer.thresholds.left_ujy, np.inf])
        curve = total.problem.curves(total.best.z[None])[0]
        beam_deg2 = preparer.survey.dirty_beam.sum() * preparer.survey.pixel_deg2
        sky_ujy = (curve.integrate(limit, 1)[0] + limit[1] * curve.integrate(limit)[1]) * beam_deg2
        zones = []
        for histogram, surroundings, level in self._zones:
            excess = float(np.clip(halo_ujy * level / max(sky_ujy, 1e-9), -0.5, 2))
            on_source = replace(Response.on_source(beam / level), apparent=preparer.survey.apparent)
            zones.append(StackZone(histogram, replace(surroundings, excess=excess), on_source))
        return Stack(self.model(FitSettings()), tuple(zones), self.area_deg2, total.best.z)


def _as_sampled(problem: Stack, settings: FitSettings) -> Stack:
    if settings.likelihood != "poisson":
        return problem
    total = without_covariance(problem.total)
    zones = tuple(replace(zone, surroundings=replace(zone.surroundings, total=total)) for zone in problem.zones)
    return without_covariance(replace(problem, zones=zones))
