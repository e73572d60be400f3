"""What the dense network sees: its prediction of the sources' flux in each pixel."""

from itertools import groupby
from pathlib import Path

import numpy as np
from astropy.io import fits

from radiocnn.data.tiles import TILE
from radiocnn.model.model import Model
from radiocnn.model.prediction import reading_of
from radiocnn.preparation.field import Field
from radiocnn.preparation.fields import Fields
from radiocnn.runtime.refusal import Refusal


def require_source_maps(model: Model) -> None:
    if not model.sees_sources:
        raise Refusal(f"The model {model.label} has no dense network; leave out --source-map, or run radiocnn measure.")


def write_source_maps(model: Model, fields: Fields, folder: Path) -> None:
    """``source_map.fits``, or for a list of fields ``source_map_N.fits``, where N counts from one along the list."""
    for i, field in fields.used.items():
        _write(model, field, fields.listed, folder / f"source_map{f'_{i + 1}' * fields.listed}.fits")


def _write(model: Model, field: Field, in_survey: bool, path: Path) -> None:
    """On the map's own pixels, one strip of windows at a time. Masked pixels are NaN."""
    field, levels, step, small = reading_of(model, field, in_survey)
    (ny, nx), header = field.image.shape, fits.PrimaryHDU(np.zeros((1, 1), np.float32)).header
    header.update(field.image.wcs.to_header(), NAXIS1=nx, NAXIS2=ny, BUNIT="Jy/pixel", RESTFRQ=field.frequency_hz)
    blank_row, written = np.full(nx, np.nan, np.float32), 0
    with fits.StreamingHDU(path, header) as stream:
        windows = model.preparer.windows(field, levels, step, TILE, inset=small)
        for top, strip in groupby(windows, lambda pair: pair[0].y0):
            rows = None
            for window, prepared in strip:
                if rows is None:
                    rows = np.full((window.ny, nx), np.nan, np.float32)
                jy = model.source_density(prepared) * prepared.inner(prepared.level) * np.float32(1e-6 / step**2)
                place = rows[:, window.x0 : window.x0 + window.nx * step]
                place[:] = jy.repeat(step, axis=1)[:, : place.shape[1]]
            assert rows is not None
            for y in range(written, written := min(top + len(rows) * step, ny)):
                stream.write(rows[(y - top) // step] if y >= top else blank_row)
        for _ in range(written, ny):
            stream.write(blank_row)
