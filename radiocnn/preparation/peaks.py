"""A map's peaks above six times its rms, and how sources of each flux come to be among them.

Point sources are added to the map itself, one at a time, at random places. So its own noise and neighbours give the
incompleteness, the Eddington bias and the blending. A peak belongs to the source that makes up more than half of it.
"""

import math

import numba
import numpy as np

from radiocnn.preparation.masks import peaks
from radiocnn.preparation.prepare import Prepared
from radiocnn.sky.beam import Beam
from radiocnn.sky.radiomap import robust_rms

DETECTION_SIGMA = 6.0  # at 5, up to a tenth of the lowest peaks belong to no source
FLUX_EDGES_UJY = np.logspace(-3, 8, 221)
HEIGHT_EDGES_UJY = FLUX_EDGES_UJY[::2]
_MOST_SIGMA = 3000.0  # brighter sources are always masked
_REACH_BEAMS = 0.7  # from a source to its peak
_PLACES = (100, 5000)  # for a window; between these there is one for every four beams


def count_peaks(prepared: Prepared, beam: Beam, pixel_arcsec: float, area_deg2: float) -> dict[str, np.ndarray]:
    """Both add up over windows: the ``numbers`` of peaks by height, and their ``response`` (n_heights, n_fluxes).

    That is the number which one point source per deg2 at each flux would give.
    """
    restored, margin = prepared.restored, prepared.margin
    inner, valid, level = (prepared.inner(array) for array in (restored, prepared.valid, prepared.level))
    numbers, response = (
        np.zeros(len(HEIGHT_EDGES_UJY) - 1),
        np.zeros((len(HEIGHT_EDGES_UJY) - 1, len(FLUX_EDGES_UJY) - 1)),
    )
    if not len(sample := inner[::3, ::3][valid[::3, ::3]]) or not (rms := robust_rms(sample)):
        return {"numbers": numbers, "response": response}
    zero = float(np.median(sample))
    rows, columns, heights = peaks(restored, zero + DETECTION_SIGMA * rms)
    rows, columns = rows - margin, columns - margin
    inside = (np.minimum(rows, columns) >= 0) & (rows < valid.shape[0]) & (columns < valid.shape[1])
    place = rows[inside], columns[inside]
    numbers += np.histogram(((heights[inside] - zero) * level[place])[valid[place]], HEIGHT_EDGES_UJY)[0]

    places = np.flatnonzero(valid)
    n_places = int(np.clip(len(places) * pixel_arcsec**2 / beam.area_arcsec2 / 4, *_PLACES))
    rng = np.random.default_rng(len(places))
    y, x = np.divmod(rng.choice(places, n_places), valid.shape[1])
    half = math.ceil(_REACH_BEAMS * beam.bmaj_arcsec / pixel_arcsec) + 1
    offsets, (dy, dx) = np.arange(-half, half + 1), rng.random((2, n_places, 1, 1)) - 0.5
    stamps = restored[
        (y[:, None, None] + margin + offsets[:, None]) % restored.shape[0],
        (x[:, None, None] + margin + offsets) % restored.shape[1],
    ]
    shapes = beam.response((offsets - dx) * pixel_arcsec, (offsets[:, None] - dy) * pixel_arcsec)
    rms_ujy = rms * level[y, x].astype(float)
    _add_sources((stamps.astype(float) - zero) / rms, shapes, rms_ujy, rng.random(n_places), FLUX_EDGES_UJY, response)
    return {"numbers": numbers, "response": response * area_deg2 / n_places}


@numba.njit(cache=True, nogil=True)
def _add_sources(
    stamps: np.ndarray,
    shapes: np.ndarray,
    rms_ujy: np.ndarray,
    within: np.ndarray,
    edges_ujy: np.ndarray,
    out: np.ndarray,
) -> None:
    """``stamps`` are in units of the rms. Each source lies a fraction ``within`` along its cell of flux."""
    ln_step, side = math.log(edges_ujy[1] / edges_ujy[0]), stamps.shape[1]
    for i in range(len(stamps)):
        stamp, shape, scale = stamps[i], shapes[i], math.exp(within[i] * ln_step) / rms_ujy[i]
        for j in range(len(edges_ujy) - 1):
            flux = edges_ujy[j] * scale
            if not DETECTION_SIGMA / 2 < flux < _MOST_SIGMA:
                continue
            height, row, column = DETECTION_SIGMA, 0, 0
            for y in range(1, side - 1):
                for x in range(1, side - 1):
                    own = flux * shape[y, x]
                    if own + stamp[y, x] > height and own > stamp[y, x]:
                        height, row, column = own + stamp[y, x], y, x
            is_peak = row > 0
            for y in range(max(row - 1, 0), row + 2):
                for x in range(max(column - 1, 0), column + 2):
                    is_peak &= flux * shape[y, x] + stamp[y, x] <= height
            k = math.floor(math.log(height * rms_ujy[i] / edges_ujy[0]) / (2 * ln_step))
            if is_peak and 0 <= k < len(out):
                out[k, j] += 1
