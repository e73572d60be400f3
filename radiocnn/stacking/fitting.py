"""From fields and a catalogue to the whole result of a stack."""

from functools import reduce
from typing import Any

import numpy as np

from bayes.populations import STEP, FreeForm, level_curves
from radiocnn.histogram.population import StackSettings, count_population
from radiocnn.histogram.positions import Positions, places_of
from radiocnn.histogram.settings import FitSettings
from radiocnn.histogram.setup import Pixels, Setup
from radiocnn.histogram.stacked_image import fit_stacked_image
from radiocnn.preparation.fields import Fields
from radiocnn.runtime.progress import tracked
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.catalogue import Catalogue
from radiocnn.sky.counts import Counts
from radiocnn.sky.stacked import Stacked
from radiocnn.sky.units import value_in
from radiocnn.stacking.checks import checked
from radiocnn.stacking.distributions import Distribution, fit_distribution
from radiocnn.stacking.filters import Filters
from radiocnn.stacking.luminosity import LuminositySettings, fit_luminosities
from radiocnn.stacking.means import rough_means
from radiocnn.stacking.measured import Measured
from radiocnn.stacking.photometry import Photometry
from radiocnn.stacking.slices import Slices
from radiocnn.stacking.tables import counts_table, slices_table, sources_table


def stack_catalogue(
    fields: Fields,
    catalogue: Catalogue,
    has_footprint: bool,
    bins: FluxBins | None,
    slices: Slices,
    settings: FitSettings,
    stacking: StackSettings,
    luminosity: LuminositySettings,
    rng: np.random.Generator,
) -> Stacked:
    labels, everything = _labelled(catalogue, slices)
    if luminosity.redshift is not None:
        luminosity.of_rows(catalogue)  # so that a bad column is refused before the map is read
    scatter_arcsec = abs(value_in(stacking.position_error, "arcsec", "--position-error", positive=False))
    setup = Setup.of(fields, bins, settings)
    survey, places, filters = setup.preparer.survey, places_of(everything, setup), Filters(setup)
    listed = {i: one.first(len(catalogue.ra_deg)) for i, one in places.items()}
    positions = Positions(catalogue.name, listed, setup, rng)
    photometry = Photometry(places, setup, filters, np.zeros(2), None)

    def add(*window: Any) -> None:
        positions.add(*window)
        photometry.add(*window)

    # A first pass gives the astrometric offset and rough means, which the second one needs.
    pixels = Pixels.gather(setup, add)
    positions.finish(has_footprint)
    clustered = bool(setup.nuisances.clustering) and stacking.method in ("simultaneous", "exact")
    scatter_px = scatter_arcsec / survey.pixel_arcsec
    image = fit_stacked_image(positions.image_sums, positions.image_counts, survey, scatter_px, clustered)
    photometry = Photometry(places, setup, filters, image.offset, rough_means(photometry, labels, filters)[labels])
    for window in setup.windows():
        photometry.add(*window)
    measured = Measured(photometry, labels, filters, setup, settings, scatter_px / survey.fwhm_px, rng)
    if not measured.labels_below(len(slices)):
        raise Refusal(f"No row of {catalogue.name} in any slice falls on {fields.name}; change the edges of --slice.")

    n_groups = len(measured.labels_below(len(slices) + 1))
    groups = tracked(range(n_groups), "Fitting slices", n_groups)
    fits = [fit_distribution(measured, group, FreeForm(settings.widen), rng) for group in groups]
    if stacking.method == "simultaneous":
        used = {i: int(np.isin(one.rows, measured.rows).sum()) for i, one in listed.items()}
        shown = pixels.diagnostics(setup, area_deg2=photometry.areas_deg2, n_positions=used)
        shown["area"]["used"] = np.isfinite(shown["area"]["picture"])  # the automatic mask does not apply
        counts = _summed(fits, measured, setup.bins)
    else:
        shown = pixels.diagnostics(setup, n_positions=positions.per_field)
        counts = count_population(setup, pixels, positions, image, settings, stacking, rng)
    shown.pop("detected", None)  # they are not the catalogue's
    inputs = fields.meta["inputs"] | {"catalogue": catalogue.name}
    meta = pixels.meta(setup) | counts.meta | {"inputs": inputs, "n_repeated_rows": catalogue.n_repeated}
    counts = checked(counts.noting(**meta).showing(**shown), setup, pixels, positions, image, measured, n_groups)

    tables = {"slices": slices_table(slices, measured, fits)}
    tables["slice_counts"], per_ujy = counts_table(slices, measured, fits, setup.bins), None
    if luminosity.redshift is not None:
        found = fit_luminosities(measured, catalogue, slices, luminosity, survey.frequency_hz, rng)
        tables["slices"].update(found.per_slice)
        tables |= {"luminosity": found.function, "luminosity_models": found.models}
        per_ujy = found.per_ujy
    tables["sources"] = sources_table(catalogue, len(slices), measured, fits, per_ujy)
    return Stacked.of(counts, slices.labels, **tables)


def _labelled(catalogue: Catalogue, slices: Slices) -> tuple[np.ndarray, Catalogue]:
    """Every position that the fit knows, and its slice.

    The rows outside the slices make one more. Those that a selection excluded follow the catalogue's, and make another.
    """
    labels, others = slices.of(catalogue), catalogue.excluded
    if others is None:
        return labels, catalogue
    labels = np.r_[labels, np.full(len(others.ra_deg), len(slices) + 1)]
    ra_deg, dec_deg = np.r_[catalogue.ra_deg, others.ra_deg], np.r_[catalogue.dec_deg, others.dec_deg]
    everything = Catalogue(catalogue.name, ra_deg, dec_deg).distinct()
    return labels if everything.kept is None else labels[everything.kept], everything


def _summed(fits: list[Distribution], measured: Measured, bins: FluxBins) -> Counts:
    """The whole catalogue's counts."""
    edges, sizes = bins.edges_ujy, measured.sizes[: len(fits)]
    ln_edges = np.arange(min(fit.ln_edges[0] for fit in fits), max(fit.ln_edges[-1] for fit in fits) + STEP / 2, STEP)
    curves, prior = (
        level_curves(
            ln_edges, reduce(np.add, (fit.numbers(np.exp(ln_edges), prior) for fit in fits)) / measured.area_deg2
        )
        for prior in (False, True)
    )
    weights = [fit.numbers(edges).mean(axis=0) + 1e-30 for fit in fits]
    response = np.average([fit.response(edges) for fit in fits], axis=0, weights=weights)
    faint_ujy = np.average([fit.flux_below(bins.s_hi_ujy) for fit in fits], axis=0, weights=sizes)
    meta = {
        "method": "stack (simultaneous)",
        "model": "free",
        "area_deg2": measured.area_deg2,
        "n_positions": int(sizes.sum()),
        "mean_faint_flux_ujy": float(faint_ujy.mean()),
        "mean_faint_flux_error_ujy": float(faint_ujy.std()),
    }
    return Counts.from_draws(curves.integrate(edges), prior.integrate(edges), bins, meta, None, response).with_curves(
        curves, prior
    )
