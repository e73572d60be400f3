"""``radiocnn inspect``."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from radiocnn.runtime.output import require_free, whole
from radiocnn.sky.beam import Beam
from radiocnn.sky.mapfile import MapLike, held_maps, read_map
from radiocnn.sky.radiomap import RadioMap
from radiocnn.sky.region import read_region
from radiocnn.sky.units import Amount
from radiocnn.workflows.options import documented


@documented
def inspect(
    map: MapLike,
    *,
    frequency: Amount | None = None,
    unit: str | None = None,
    beam: Beam | Amount | None = None,
    mask: MapLike | Sequence[MapLike] = (),
    out: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Show what is read from a map.

    Parameters
    ----------
    map : path, HDU or RadioMap
        A restored image.
    out : path
        A folder for a page that shows the map, its mask and its statistics.

    Returns
    -------
    dict
        ``shape``, ``pixel_arcsec``, ``bmaj_arcsec``, ``bmin_arcsec``, ``bpa_deg``, ``frequency_hz``, ``rms_ujy``,
        ``valid_fraction`` and ``area_deg2``.

    Examples
    --------
    >>> radiocnn.inspect("restored.fits")["rms_ujy"]
    """
    map, mask = held_maps(map, frequency, unit, beam), held_maps(mask, flux=False)
    masks = [mask] if isinstance(mask, RadioMap | str | Path) else list(mask)
    require_free(out, overwrite, "report", [file for file in (map, *masks) if not isinstance(file, RadioMap)])
    image = read_map(map, frequency, unit, beam)
    if masks:
        image = replace(image, masks=(*image.masks, *(read_region(one) for one in masks)))
    summary = image.summary()
    if out is not None:
        from radiocnn.preparation.portrait import Portrait
        from radiocnn.report.portrait_page import write_portrait

        with whole(out, overwrite) as draft:
            draft.mkdir()
            write_portrait(Portrait.of(image), Path(image.name).name, summary, draft / "report.html")
    return summary
