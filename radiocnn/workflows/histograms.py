"""``radiocnn pofd`` and ``radiocnn stack``."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from astropy.table import Table

from radiocnn.histogram.population import Method, StackSettings, count_population
from radiocnn.histogram.settings import FitSettings
from radiocnn.histogram.total import count_total
from radiocnn.preparation.field import open_field
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.catalogue import Catalogue, read_catalogue
from radiocnn.sky.counts import Counts
from radiocnn.sky.mapfile import MapLike
from radiocnn.sky.region import Outside, read_region
from radiocnn.sky.units import Amount
from radiocnn.workflows.delivery import split_options


def pofd(
    map: MapLike, *, out: str | Path | None = None, flux_range: Sequence[Amount] | None = None, **options: Any
) -> Counts:
    """Bayesian P(D) counts. ``options`` are the fields of ``MapOptions``, ``Delivery`` and ``FitSettings``."""
    settings = _take_settings(options)
    map_options, delivery = split_options(out, options)
    bins = FluxBins.parse(flux_range) if flux_range is not None else None
    return delivery.deliver(count_total(open_field(map, map_options), bins, settings, delivery.rng))


def stack(
    map: MapLike,
    catalogue: Catalogue | Table | str | Path,
    *,
    out: str | Path | None = None,
    flux_range: Sequence[Amount] | None = None,
    footprint: MapLike | None = None,
    where: str | None = None,
    columns: tuple[str, str] | None = None,
    method: Method = "exact",
    joint: bool = False,
    position_error: Amount = StackSettings.position_error,
    total_model: Any = "free",
    **options: Any,
) -> Counts:
    """Bayesian counts of a catalogue's population, per area that the catalogue covers.

    ``footprint`` (FITS or DS9) is that area. ``where`` selects rows and ``columns`` names RA and Dec. ``total_model``
    is the model of all the sources, and ``model`` that of the population. ``options`` are as for ``pofd``.
    """
    settings = _take_settings(options)
    power_law = total_model in tuple("ABCD")
    total = replace(settings, model=total_model, priors=settings.priors if power_law else "scaled", prior_table=None)
    stacking = StackSettings(method, joint, position_error, total)
    map_options, delivery = split_options(out, options)
    bins = FluxBins.parse(flux_range) if flux_range is not None else None
    field = open_field(map, map_options)
    positions = read_catalogue(catalogue, where, columns)
    if footprint is not None:
        field = replace(field, image=replace(field.image, masks=(*field.image.masks, Outside(read_region(footprint)))))
    counts = count_population(field, positions, footprint is not None, bins, settings, stacking, delivery.rng)
    given = {"footprint": getattr(footprint, "name", footprint), "where": where}
    return delivery.deliver(counts.noting(inputs=counts.meta["inputs"] | {k: str(v) for k, v in given.items() if v}))


def _take_settings(options: dict[str, Any]) -> FitSettings:
    return FitSettings(
        **{field.name: options.pop(field.name) for field in fields(FitSettings) if field.name in options}
    )
