"""``radiocnn pofd`` and ``radiocnn stack``."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from astropy.table import Table

from radiocnn.histogram.population import Method, StackSettings, count_population
from radiocnn.histogram.settings import FitSettings
from radiocnn.histogram.total import count_total
from radiocnn.preparation.fields import Maps, open_fields
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.catalogue import Catalogue, read_catalogue
from radiocnn.sky.counts import Counts
from radiocnn.sky.mapfile import MapLike
from radiocnn.sky.region import Outside, read_region
from radiocnn.sky.units import Amount
from radiocnn.workflows.delivery import survey_job


def pofd(
    map: Maps = (),
    *,
    out: str | Path | None = None,
    field_list: str | Path | None = None,
    flux_range: Sequence[Amount] | None = None,
    **options: Any,
) -> Counts:
    """Bayesian P(D) counts of one map, or of several or a ``field_list`` together.

    ``options`` are the fields of ``MapOptions``, ``Delivery`` and ``FitSettings``.
    """
    settings = _take_settings(options)
    jobs, delivery = survey_job(map, field_list, out, options, flux_range=flux_range, settings=settings)
    bins = FluxBins.parse(flux_range) if flux_range is not None else None
    return delivery.deliver(count_total(open_fields(jobs, field_list is not None), bins, settings, delivery.rng))


def stack(
    map: Maps = (),
    catalogue: Catalogue | Table | str | Path | None = None,
    *,
    out: str | Path | None = None,
    field_list: str | Path | None = None,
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

    ``footprint`` (an image, regions or a MOC) is that area. ``where`` selects rows and ``columns`` names RA and Dec.
    ``total_model`` is the model of all the sources, and ``model`` that of the population. The rest is as for ``pofd``.
    """
    if catalogue is None:
        raise Refusal("There is no catalogue to stack; give one after the maps.")
    settings = _take_settings(options)
    power_law = total_model in tuple("ABCD")
    total = replace(settings, model=total_model, priors=settings.priors if power_law else "scaled", prior_table=None)
    stacking = StackSettings(method, joint, position_error, total)
    shaping = {"catalogue": catalogue, "footprint": footprint, "where": where, "columns": columns, "method": method}
    shaping |= {"joint": joint, "position_error": position_error, "total_model": total_model}
    jobs, delivery = survey_job(map, field_list, out, options, flux_range=flux_range, settings=settings, **shaping)
    bins = FluxBins.parse(flux_range) if flux_range is not None else None
    fields = open_fields(jobs, field_list is not None)
    positions = read_catalogue(catalogue, where, columns)
    if footprint is not None:
        outside = Outside(read_region(footprint))
        fields.used = {i: field.masked(outside) for i, field in fields.used.items()}
    counts = count_population(fields, positions, footprint is not None, bins, settings, stacking, delivery.rng)
    return delivery.deliver(counts.noting(n_repeated_rows=positions.n_repeated))


def _take_settings(options: dict[str, Any]) -> FitSettings:
    return FitSettings(
        **{field.name: options.pop(field.name) for field in fields(FitSettings) if field.name in options}
    )
