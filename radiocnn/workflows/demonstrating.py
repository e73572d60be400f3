"""``radiocnn demo``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from radiocnn.data.recipe import load_recipe
from radiocnn.preparation.field import Field
from radiocnn.preparation.fields import Fields
from radiocnn.runtime.progress import advance
from radiocnn.sky.counts import Counts
from radiocnn.workflows.delivery import Delivery
from radiocnn.workflows.keeping import load_model
from radiocnn.workflows.simulating import mock_field

_SURVEY = "emu-paper"


def demo(out: str | Path | None = None, **options: Any) -> Counts:
    """Simulate 25 deg2 of an EMU-like sky, infer its counts with the shipped model, and report them beside the truth.

    ``out`` also gets the field's FITS files. ``options`` are those of ``Delivery``; the seed picks the sky.
    """
    delivery = Delivery(out, **options)
    advance("Simulating a field", 0, 1)
    mock = mock_field(load_recipe(_SURVEY).resized(seed=delivery.seed))
    advance("Simulating a field", 1, 1)
    model = load_model(_SURVEY)
    from radiocnn.model.prediction import observe, predict

    field = Field(mock.restored, mock.residual)
    counts = predict(model, observe(model, field), delivery.rng).noting(**Fields.of(field).meta)
    delivery = replace(delivery, shaping={"maps": [mock.restored], "residual": mock.residual, "model": _SURVEY})
    return delivery.deliver(counts.noting(truth=mock.realised.tolist()), mock.write)
