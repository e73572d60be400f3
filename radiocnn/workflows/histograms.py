"""``radiocnn pofd``."""

from pathlib import Path

from bayes.prior import CountModel
from radiocnn.histogram.settings import FitSettings, Likelihood, ModelName, Priors, Sampler
from radiocnn.histogram.total import count_total
from radiocnn.preparation.fields import Folders, Maps, open_fields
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
    fields = open_fields(jobs, field_list is not None, control)
    return delivery.deliver(with_checks(count_total(fields, bins, settings, delivery.rng), fields))
