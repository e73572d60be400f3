"""``radiocnn pofd``."""

from pathlib import Path

from bayes.nested import Sampler
from bayes.prior import CountModel
from radiocnn.histogram.settings import FitSettings, Likelihood, ModelName, Priors
from radiocnn.histogram.total import count_total
from radiocnn.preparation.fields import Folders, Maps, open_fields
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.sky.beam import Beam
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.counts import Counts
from radiocnn.sky.counttable import TableLike
from radiocnn.sky.units import Amount
from radiocnn.workflows.checking import with_checks
from radiocnn.workflows.delivery import Delivery, picked, survey_job
from radiocnn.workflows.options import documented


@documented
def pofd(
    map: Maps = (),
    *,
    out: str | Path | None = None,
    field_list: TableLike | None = None,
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
    flux_range: tuple[Amount, Amount] | None = None,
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
) -> Counts:
    """Count the sources of one map or many by Bayesian P(D).

    Parameters
    ----------
    model : str or count model
        free, nodes, polynomial, or a power law with 0 to 3 breaks: A, B, C or D.

    Returns
    -------
    Counts
        The posterior counts.

    Other Parameters
    ----------------
    nuisances : Nuisances
        Replaces the default widths of what is marginalised.

    Examples
    --------
    >>> counts = radiocnn.pofd("restored.fits", psf="psf.fits", flux_range=("5uJy", "500uJy"))
    """
    arguments = dict(locals())
    settings = picked(FitSettings, arguments)
    jobs, delivery = survey_job(arguments)
    bins = FluxBins.parse(flux_range) if flux_range is not None else None
    return delivery.deliver(count_total(open_fields(jobs, field_list is not None), bins, settings, delivery.rng))
    fields = open_fields(jobs, field_list is not None, control)
    return delivery.deliver(with_checks(count_total(fields, bins, settings, delivery.rng), fields))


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
    method: Method = "exact",
    joint: bool = False,
    position_error: Amount = StackSettings.position_error,
    total_model: Any = FitSettings.model,
    psf: Maps | None = None,
    noise_map: Maps | None = None,
    residual: Maps | None = None,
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
) -> Counts:
    """Count a catalogue's population by Bayesian stacking.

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
    method : str
        exact, or the paper's ordinary, low-density or high-density.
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
    Counts
        The population's counts, per area that the catalogue covers.

    Other Parameters
    ----------------
    nuisances : Nuisances
        Replaces the default widths of what is marginalised.

    Examples
    --------
    >>> counts = radiocnn.stack("restored.fits", "galaxies.fits", where="0.5 < z < 1")
    """
    arguments = dict(locals())
    if catalogue is None:
        raise Refusal("There is no catalogue to stack; give one after the maps.")
    settings = picked(FitSettings, arguments)
    power_law = total_model in tuple("ABCD")
    total = replace(settings, model=total_model, priors=settings.priors if power_law else "scaled", prior_table=None)
    stacking = StackSettings(method, joint, position_error, total)
    jobs, delivery = survey_job(arguments)
    bins = FluxBins.parse(flux_range) if flux_range is not None else None
    fields = open_fields(jobs, field_list is not None)
    positions = read_catalogue(catalogue, where, columns)
    if footprint is not None:
        outside = Outside(read_region(footprint))
        fields.used = {i: field.masked(outside) for i, field in fields.used.items()}
    counts = count_population(fields, positions, footprint is not None, bins, settings, stacking, delivery.rng)
    return delivery.deliver(counts.noting(n_repeated_rows=positions.n_repeated))
