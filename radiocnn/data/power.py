"""Power spectra of tiles. They show clustering, and stripes and diffuse emission, which the filters hardly see."""

from itertools import pairwise

import numpy as np
from scipy import fft

from radiocnn.data.tiles import TILE
from radiocnn.simulation.spectra import wave_vectors

_GROUP = 4
_TAPER = np.outer(*[np.hanning(TILE + 1)[:-1].astype(np.float32)] * 2)
_RADIUS = np.hypot(*wave_vectors((TILE, TILE))) * TILE


def tile_power(
    tiles: np.ndarray, valid: np.ndarray, n_columns: int, band_edges: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's power at large scales, (n_tiles, n_edges), and the 2-D spectrum (128, 65) summed over tiles.

    The first column is the squared offset of a tile's mean from that of its group of 4 x 4 tiles; the others are bands
    within the tile, with edges in cycles per tile. Like the spectrum, all are multiplied by its number of valid pixels.
    """
    weights = valid.astype(np.float32)
    n_valid = weights.sum(axis=(1, 2))
    totals = (tiles * weights).sum(axis=(1, 2))
    means = totals / np.maximum(n_valid, 1)
    rows, columns = np.divmod(np.arange(len(tiles)), n_columns)
    group = rows // _GROUP * n_columns + columns // _GROUP
    offsets = means - (np.bincount(group, totals) / np.maximum(np.bincount(group, n_valid), 1))[group]
    weights *= _TAPER
    spectra = np.abs(fft.rfft2((tiles - means[:, None, None]) * weights)) ** 2
    spectra *= (n_valid / np.maximum((weights**2).sum(axis=(1, 2)), 1))[:, None, None]
    bands = np.column_stack(
        [spectra[:, (lo <= _RADIUS) & (hi > _RADIUS)].mean(axis=1) for lo, hi in pairwise(band_edges)]
    )
    return np.column_stack([(offsets * n_valid) ** 2, bands]).astype(np.float32), spectra.sum(axis=0)
