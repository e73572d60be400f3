"""``radiocnn infer``: counts from a trained model, for one map or many."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from radiocnn.preparation.fields import Maps, open_fields
from radiocnn.runtime.parallel import cluster
from radiocnn.sky.beam import Beam
from radiocnn.sky.counts import Counts
from radiocnn.sky.counttable import TableLike
from radiocnn.sky.units import Amount
from radiocnn.workflows.delivery import Delivery, survey_job
from radiocnn.workflows.keeping import load_model
from radiocnn.workflows.options import documented

if TYPE_CHECKING:
    from radiocnn.model.model import Model


@documented
def infer(
    maps: Maps = (),
    model: "Model | str | Path" = "",
    *,
    out: str | Path | None = None,
    field_list: TableLike | None = None,
    residual: Maps | None = None,
    rms_map: Maps | None = None,
    weight_map: Maps | None = None,
    mask: Maps | None = None,
    primary_beam: Maps | None = None,
    frequency_map: Maps | None = None,
    frequency: Amount | None = None,
    unit: str | None = None,
    beam: Beam | Amount | None = None,
    bin_edges: Amount | None = None,
    source_map: bool = False,
    to_frequency: Amount | None = None,
    spectral_index: float = Delivery.spectral_index,
    flux_scale_error: float = Delivery.flux_scale_error,
    seed: int = Delivery.seed,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Counts:
    """Count the sources of one map or many with a trained model.

    For several maps, ``residual`` and the other files are lists in the same order, or columns of ``field_list``. The
    result then combines them, and ``diagnostics["fields"]["table"]`` has a row for each. A field that is refused is
    named there and left out.

    Parameters
    ----------
    maps : path, HDU or RadioMap, or a list of them
        Restored images of one survey.

    Returns
    -------
    Counts
        The posterior counts.

    Examples
    --------
    >>> counts = radiocnn.infer("restored.fits", "emu-paper", residual="residual.fits")
    """
    jobs, delivery = survey_job(locals())
    fields = open_fields(jobs, field_list is not None)
    loaded = load_model(model)
    from radiocnn.model.source_maps import require_source_maps, write_source_maps
    from radiocnn.model.union import count_fields

    if source_map:
        require_source_maps(loaded)
    with cluster(workers, scheduler), count_fields(loaded, fields, jobs, delivery.seed) as counts:
        return delivery.deliver(counts, partial(write_source_maps, loaded, fields) if source_map else None)
