"""``radiocnn demo``."""

from dataclasses import replace
from pathlib import Path

from radiocnn.data.recipe import load_recipe
from radiocnn.preparation.field import Field
from radiocnn.preparation.fields import Fields
from radiocnn.runtime.progress import advance
from radiocnn.sky.counts import Counts
from radiocnn.sky.units import Amount
from radiocnn.workflows.delivery import Delivery
from radiocnn.workflows.keeping import load_model
from radiocnn.workflows.options import documented
from radiocnn.workflows.simulating import mock_field

_SURVEY = "emu-paper"


@documented
def demo(
    out: str | Path | None = None,
    *,
    bin_edges: Amount | None = None,
    to_frequency: Amount | None = None,
    spectral_index: float = Delivery.spectral_index,
    flux_scale_error: float = Delivery.flux_scale_error,
    seed: int = Delivery.seed,
    overwrite: bool = False,
) -> Counts:
    """Simulate an EMU-like field and count its sources with the shipped model.

    Parameters
    ----------
    out : path
        The folder for the results and the field's FITS files.
    seed : int
        Picks the sky.

    Returns
    -------
    Counts
        The counts of 25 deg2, with the true ones in ``meta["truth"]``.

    Examples
    --------
    >>> print(radiocnn.demo())
    """
    delivery = Delivery.of(locals())
    advance("Simulating a field", 0, 1)
    mock = mock_field(load_recipe(_SURVEY).resized(seed=delivery.seed))
    advance("Simulating a field", 1, 1)
    model = load_model(_SURVEY)
    from radiocnn.model.prediction import observe, predict

    field = Field(mock.restored, mock.residual)
    counts = predict(model, observe(model, field), delivery.rng).noting(**Fields.of(field).meta)
    delivery = replace(
        delivery, shaping={**delivery.shaping, "maps": [mock.restored], "residual": mock.residual, "model": _SURVEY}
    )
    return delivery.deliver(counts.noting(truth=mock.realised.tolist()), mock.write)
