"""``radiocnn infer``: counts from a trained model, for one map or many."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from radiocnn.preparation.fields import Maps, open_fields
from radiocnn.runtime.parallel import cluster
from radiocnn.sky.counts import Counts
from radiocnn.workflows.delivery import survey_job
from radiocnn.workflows.keeping import load_model

if TYPE_CHECKING:
    from radiocnn.model.model import Model


def infer(
    maps: Maps = (),
    model: "Model | str | Path" = "",
    *,
    out: str | Path | None = None,
    field_list: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Counts:
    """Counts from a model, which may be registered, shipped or a folder. ``options`` are ``MapOptions`` and
    ``Delivery``.

    For several maps, ``residual`` and the other files are lists in the same order, or columns of the table
    ``field_list``. The result then combines them, and ``diagnostics["fields"]["table"]`` has a row for each. A field
    that is refused is named there and left out.
    """
    jobs, delivery = survey_job(maps, field_list, out, options, model=model)
    fields = open_fields(jobs, field_list is not None)
    loaded = load_model(model)
    from radiocnn.model.union import count_fields

    with cluster(workers, scheduler), count_fields(loaded, fields, jobs, delivery.seed) as counts:
        return delivery.deliver(counts)
