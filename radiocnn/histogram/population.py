"""Stacking on a map: the counts of a catalogue's population."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from bayes.confusion import Confusion, confusion_noise
from bayes.histogram import multinomial_covariance
from bayes.least_squares import finite_differences, randomised_draws
from bayes.nested import Posterior
from bayes.response import Response
from bayes.stacking import Stack, StackZone, Surroundings
from radiocnn.calibration.discrepancy import REAL_MAPS
from radiocnn.histogram.beams import typical_values
from radiocnn.histogram.binning import centre_and_width, coarse_histogram
from radiocnn.histogram.fitting import counts_of, fit_best, require_described, run_sampler, without_covariance
from radiocnn.histogram.positions import MIN_SOURCES, Positions
from radiocnn.histogram.settings import FitSettings, require_choice
from radiocnn.histogram.setup import Pixels, Setup
from radiocnn.histogram.stacked_image import StackedImage, fit_stacked_image
from radiocnn.histogram.total import TotalFit, fit_total
from radiocnn.preparation.fields import Fields
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.catalogue import Catalogue
from radiocnn.sky.counts import Counts
from radiocnn.sky.units import Amount, value_in

Method = Literal["exact", "ordinary", "low-density", "high-density"]
_FEWEST_IN_A_BIN = 12
_N_OFFSETS = 128
_N_TOTAL_DRAWS = 300


@dataclass(frozen=True)
class StackSettings:
    """``exact`` carries the uncertainty of the total counts; the paper's methods fix them at their best fit.

    ``joint`` samples the total counts and the population's together. ``total`` is the model of the total counts.
    """

    method: Method = "exact"
    joint: bool = False
    position_error: Amount = "0.3arcsec"
    total: FitSettings | None = None

    def __post_init__(self) -> None:
        require_choice(self.method, Method, "method")


def count_population(
    fields: Fields,
    catalogue: Catalogue,
    has_footprint: bool,
    bins: FluxBins | None,
    settings: FitSettings,
    stacking: StackSettings,
    rng: np.random.Generator,
) -> Counts:
    setup = Setup.of(fields, bins, settings)
    survey = setup.preparer.survey
    positions = Positions(catalogue, setup, rng)
    pixels = Pixels.gather(setup, positions.add)
    positions.finish(has_footprint)
    total = fit_total(setup, pixels, stacking.total or FitSettings())
    scatter = abs(value_in(stacking.position_error, "arcsec", "--position-error", positive=False)) / survey.pixel_arcsec
    clustered = bool(setup.nuisances.clustering) and stacking.method == "exact"
    image = fit_stacked_image(positions.image_sums, positions.image_counts, survey, scatter, clustered)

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
    confusion = _confusion(problem, first)
    model = settings.population_model(setup.centre(settings), setup.bins, builder.n_sources, builder.area_deg2)
    problem = replace(problem, model=model)
    best = fit_best(problem, [first] if settings.model == "free" else [])
    mend = "check the catalogue's astrometry and footprint, or loosen the prior with --widen"
    require_described(problem, best, f"the pixels of {fields.name} at the positions in {catalogue.name}", mend)

    if stacking.joint:
        problem = replace(problem, total_z=None)
        best = replace(best, z=np.r_[best.z, total.best.z])
    posterior = run_sampler(_as_sampled(problem, settings), settings, rng, "Sampling the stack")
    meta = pixels.meta(setup) | {
        "method": f"stack ({stacking.method}{', joint' * stacking.joint})",
        "area_deg2": builder.area_deg2,
    }
    meta["inputs"] = fields.meta["inputs"] | {"catalogue": catalogue.name}
    meta |= _findings(setup, positions, problem, posterior, image, confusion)
    meta["confusion_noise_ujy"] = confusion_noise(setup.match.rms_ujy, survey.noise_ujy)
    shown = pixels.diagnostics(setup, n_positions=positions.per_field)
    shown.pop("detected", None)  # they are not the catalogue's
    return counts_of(problem, posterior, best, setup.bins, settings, meta).showing(
        **shown,
        stack={
            "image_ujy": image.image_ujy,
            "pixel_arcsec": survey.pixel_arcsec,
            "null_ujy": positions.null_ujy,
            "values_ujy": positions.excess_ujy,
        },
        confusion=vars(confusion),
    )


class _Builder:
    """The stack's histograms, in the zones of the P(D) fit that hold enough positions."""

    def __init__(self, setup: Setup, pixels: Pixels, positions: Positions, total: TotalFit, method: Method) -> None:
        self._setup, self._total = setup, total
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
            self._zones.append((rough, Surroundings(total.problem, i, histogram.edges_ujy, method), fine.levels[zone]))
            self.n_sources += len(values)
            self.area_deg2 += float(fine.counts[zone].sum() / fine.counts.sum()) * pixels.area_deg2
        if not self._zones:
            raise Refusal(
                f"No noise zone of {setup.fields.name} holds {MIN_SOURCES} positions of {positions.name}; give more."
            )
        self._model = FitSettings().population_model(
            setup.centre(FitSettings()), setup.bins, self.n_sources, self.area_deg2
        )

    def problem(self, offset: np.ndarray, scatter: float, halo_ujy: float) -> Stack:
        """With the free-form model, for positions that are off by ``offset`` and ``scatter`` pixels."""
        total, preparer = self._total, self._setup.preparer
        points = qmc.Sobol(4, rng=0).random(_N_OFFSETS)
        x, y = (offset + points[:, :2] - 0.5 + scatter * ndtri(points[:, 2:])).T
        # The sizes and smearing of these sources show in the stacked image, and are measured there as scatter.
        beam = total.beams.at(typical_values(self._setup.nuisances.without("source_size_arcsec")), x, y)
        limit = np.array([0, LEFT_BY_CLEAN * preparer.thresholds.peel_ujy, np.inf])
        curve = total.problem.curves(total.best.z[None])[0]
        beam_deg2 = preparer.survey.dirty_beam.sum() * preparer.survey.pixel_deg2
        sky_ujy = (curve.integrate(limit, 1)[0] + limit[1] * curve.integrate(limit)[1]) * beam_deg2
        zones = []
        for histogram, surroundings, level in self._zones:
            excess = float(np.clip(halo_ujy * level / max(sky_ujy, 1e-9), -0.5, 2))
            zones.append(StackZone(histogram, replace(surroundings, excess=excess), Response.on_source(beam / level)))
        return Stack(self._model, tuple(zones), self.area_deg2, total.best.z)


def _as_sampled(problem: Stack, settings: FitSettings) -> Stack:
    if settings.likelihood != "poisson":
        return problem
    total = without_covariance(problem.total)
    zones = tuple(replace(zone, surroundings=replace(zone.surroundings, total=total)) for zone in problem.zones)
    return without_covariance(replace(problem, zones=zones))


def _confusion(problem: Stack, z: np.ndarray) -> Confusion:
    """For the zone with most positions, scaled to the whole catalogue."""
    i = int(np.argmax([histogram.total for histogram in problem.histograms]))
    zone, total_z = problem.zones[i], problem.total_z
    assert total_z is not None
    effective, gaussian = (
        zone.surroundings.deflection.inversion.probabilities(
            replace(zone.surroundings, formula=formula).transform(total_z[None])
        )[0]
        for formula in ("exact", "ordinary")
    )
    n_sources = sum(histogram.total for histogram in problem.histograms)
    return Confusion.of(zone.histogram.edges_ujy, effective, gaussian, problem.probabilities(z[None])[i][0], n_sources)


def _findings(
    setup: Setup, positions: Positions, problem: Stack, posterior: Posterior, image: StackedImage, confusion: Confusion
) -> dict[str, Any]:
    part = next(iter(setup.match.parts.values()))
    to_arcsec = np.diag([-1, 1]) @ part.field.image.pixel_shape * part.step
    curves = problem.curves(posterior.z[:1000])
    mean_ujy = curves.integrate(np.array([0, setup.bins.s_hi_ujy]), 1)[:, 0] / curves.total()
    null = positions.null_ujy
    return {
        "n_positions": int(sum(histogram.total for histogram in problem.histograms)),
        "mean_faint_flux_ujy": float(mean_ujy.mean()),
        "mean_faint_flux_error_ujy": float(mean_ujy.std()),
        "offset_east_north_arcsec": (to_arcsec @ image.measured_offset).tolist(),
        "offset_error_arcsec": np.sqrt(to_arcsec**2 @ image.offset_error**2).tolist(),
        "offset_applied": bool(image.offset.any()),
        "position_scatter_arcsec": image.scatter * setup.preparer.survey.pixel_arcsec,
        "clustered_neighbours_ujy": image.halo_ujy,
        "clustered_neighbours_error_ujy": image.halo_error_ujy,
        "null_stack_ujy": float(null.mean()) if len(null) else math.nan,
        "null_stack_error_ujy": float(null.std() / math.sqrt(len(null))) if len(null) else math.nan,
        "confusion_over_shot_noise": confusion.ratio,
        "ordinary_stacking_biased": confusion.ratio > 1,
        "ordinary_stacking_limit": confusion.largest_safe_catalogue,
    }
