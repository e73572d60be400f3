"""``radiocnn stack``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from astropy.table import Table

from bayes.prior import CountModel
from radiocnn.histogram.population import Method, StackSettings
from radiocnn.histogram.settings import FitSettings, Likelihood, ModelName, Priors, Sampler
from radiocnn.preparation.fields import Folders, Maps, open_fields
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.sky.beam import Beam
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.catalogue import Catalogue, read_catalogue
from radiocnn.sky.counttable import TableLike
from radiocnn.sky.mapfile import MapLike
from radiocnn.sky.region import Outside, read_region
from radiocnn.sky.stacked import Stacked
from radiocnn.sky.units import Amount
from radiocnn.stacking.fitting import stack_catalogue
from radiocnn.stacking.luminosity import LuminosityModel, LuminositySettings
from radiocnn.stacking.slices import Slices
from radiocnn.workflows.checking import with_checks
from radiocnn.workflows.delivery import Delivery, picked, survey_job
from radiocnn.workflows.options import documented


@documented
def stack(
    map: Maps = (),
    catalogue: Catalogue | Table | str | Path | None = None,
    *,
    out: str | Path | None = None,
    field_list: TableLike | None = None,
    flux_range: tuple[Amount, Amount] | None = None,
    footprint: MapLike | None = None,
    where: str | None = None,
    columns: tuple[str, str] | None = None,
    slice: Sequence[str] | Mapping[str, Sequence[float]] | None = None,
    redshift: str | None = None,
    weights: str | None = None,
    max_volume: str | None = None,
    luminosity_model: LuminosityModel = LuminositySettings.luminosity_model,
    cosmology: Any = LuminositySettings.cosmology,
    sfr_per_luminosity: float = LuminositySettings.sfr_per_luminosity,
    method: Method | None = None,
    joint: bool = False,
    position_error: Amount = StackSettings.position_error,
    total_model: Any = FitSettings.model,
    psf: Maps | None = None,
    noise_map: Maps | None = None,
    residual: Maps | None = None,
    control: Folders | None = None,
    rms_map: Maps | None = None,
    weight_map: Maps | None = None,
    mask: Maps | None = None,
    primary_beam: Maps | None = None,
    frequency_map: Maps | None = None,
    frequency: Amount | None = None,
    unit: str | None = None,
    beam: Beam | Amount | None = None,
    prior_table: TableLike | None = None,
    widen: float = FitSettings.widen,
    model: ModelName | CountModel = FitSettings.model,
    priors: Priors = FitSettings.priors,
    likelihood: Likelihood = FitSettings.likelihood,
    sampler: Sampler = FitSettings.sampler,
    live_points: int | None = None,
    noise: Amount | None = None,
    nuisances: Nuisances | None = None,
    bin_edges: Amount | None = None,
    to_frequency: Amount | None = None,
    spectral_index: float = Delivery.spectral_index,
    flux_scale_error: float = Delivery.flux_scale_error,
    seed: int = Delivery.seed,
    overwrite: bool = False,
) -> Stacked:
    """Stack a catalogue: the mean and median flux, counts and luminosity function of each slice.

    Parameters
    ----------
    catalogue : path, Table, SkyCoord or Catalogue
        The positions.
    footprint : path, HDU or RadioMap
        The area that the catalogue covers, in any form that ``mask`` takes.
    where : str
        A selection of rows, such as '0.5 < z < 1 and K < 24'.
    columns : pair of str
        The names of the RA and Dec columns.
    slice : list of str, or dict of edges
        A column and the edges of its slices, such as z=0.1,0.5,1,2. Several columns make a grid.
    redshift : str
        The column of redshifts, for luminosity functions.
    weights : str
        A column of weights for those, such as one over the completeness.
    max_volume : str
        A column with each galaxy's maximum comoving volume within its slice, in Mpc3 over the map's area.
    luminosity_model : str
        free, double-power-law or saunders. With either of the last two, all three are fitted and ranked.
    cosmology : str or astropy cosmology
        One of astropy's by name, or H0 and Omega_m of a flat one, such as 70,0.3.
    sfr_per_luminosity : float
        Solar masses a year per W/Hz at 1.4 GHz. The default is that of Murphy et al. (2011).
    method : str
        For the whole catalogue's counts: simultaneous, or from the pixels' histogram by exact or the paper's ordinary,
        low-density or high-density. It is simultaneous unless ``joint``, ``model``, ``total_model`` or ``likelihood``
        needs exact.
    joint : bool
        Sample the total counts and the population's together.
    position_error : str or Quantity
        The scatter of the positions along each axis.
    total_model : str or count model
        The model of all the sources, in any form that ``model`` takes.
    model : str or count model
        The population's: free, nodes, polynomial, or a power law with 0 to 3 breaks: A, B, C or D.

    Returns
    -------
    Stacked
        The whole catalogue's `Counts`, per area that it covers, with the tables ``slices``, ``slice_counts`` and
        ``sources``, and given redshifts ``luminosity`` and ``luminosity_models``.

    Other Parameters
    ----------------
    nuisances : Nuisances
        Replaces the default widths of what is marginalised.

    Examples
    --------
    >>> result = radiocnn.stack("restored.fits", "galaxies.fits", slice={"z": [0.1, 0.5, 1, 2]}, redshift="z")
    >>> result.slices["z_lo", "z_hi", "mean_flux", "mean_flux_std"]
    """
    arguments = dict(locals())
    if catalogue is None:
        raise Refusal("There is no catalogue to stack; give one after the maps.")
    settings = picked(FitSettings, arguments)
    power_law = total_model in tuple("ABCD")
    total = replace(settings, model=total_model, priors=settings.priors if power_law else "scaled", prior_table=None)
    of_pixels = joint or (model, total_model, likelihood) != ("free", "free", "covariance")
    if method == "simultaneous" and of_pixels:
        raise Refusal("--joint, --model, --total-model and --likelihood fit the pixels' histogram; use --method exact.")
    stacking = StackSettings(method or ("exact" if of_pixels else "simultaneous"), joint, position_error, total)
    slices, luminosity = Slices.parse(slice), picked(LuminositySettings, arguments)
    jobs, delivery = survey_job(arguments)
    bins = FluxBins.parse(flux_range) if flux_range is not None else None
    fields = open_fields(jobs, field_list is not None, control)
    positions = read_catalogue(catalogue, where, columns, [*slices.edges, *luminosity.columns])
    if footprint is not None:
        outside = Outside(read_region(footprint))
        fields.used = {i: field.masked(outside) for i, field in fields.used.items()}
    found = stack_catalogue(
        fields, positions, footprint is not None, bins, slices, settings, stacking, luminosity, delivery.rng
    )
    return cast(Stacked, delivery.deliver(with_checks(found, fields)))
