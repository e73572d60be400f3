"""Maps whose values are stored in steps, as integers or rounded numbers are."""

import numpy as np
from scipy import fft

_CELLS_PER_RMS, _REACH_RMS, _PADDING = 1024, 4, 8
_COARSEST_RMS = 2.5


def value_step(values: np.ndarray) -> float:
    """The step in which finite ``values`` come, or zero.

    A comb in the histogram is a peak in its transform, which shows even where smooth sources were added afterwards.
    """
    n_cells = 2 * _REACH_RMS * _CELLS_PER_RMS
    rms = float(np.ptp(np.quantile(values[values != 0], [0.05, 0.95]))) / 3.3  # zeros may be blanks
    if len(values) < 100 or not rms > 0:
        return 0.0
    counts = np.histogram((values - np.median(values)) / np.float64(rms), n_cells, (-_REACH_RMS, _REACH_RMS))[0]
    counts = np.minimum(counts, np.partition(counts, -2)[-2])  # one value alone, such as a blank's, is no comb
    comb = np.abs(fft.rfft(counts.astype(np.float32), _PADDING * n_cells)) / max(counts.sum(), 1)
    cells_per_cycle = 2 * _REACH_RMS * _PADDING  # of the transform, for one cycle per rms
    first = round(cells_per_cycle / _COARSEST_RMS)
    least = max(0.1, 8 / np.sqrt(max(counts.sum(), 1)), 0.8 * comb[first:].max())
    if not len(strong := first + np.flatnonzero(comb[first:] > least)):
        return 0.0
    peak = strong[0] + int(comb[strong[0] : strong[0] + cells_per_cycle // 4].argmax())
    return float(rms * cells_per_cycle / peak) if comb[peak] > 3 * comb[peak // 2] else 0.0


def dither(rows: np.ndarray, columns: np.ndarray, seed: int) -> np.ndarray:
    """The sum of three uniform numbers from -0.5 to 0.5. One would leave a staircase in the histogram.

    It is a function of the pixel alone, so that windows agree where they overlap.
    """
    state = (rows.astype(np.uint64)[:, None] << np.uint64(32)) + columns.astype(np.uint64) + np.uint64(seed << 16)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 0x9E3779B97F4A7C15)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    parts = state.view(np.uint16).reshape(*state.shape, 4)
    return (parts[..., 1].astype(np.float32) + parts[..., 2] + parts[..., 3]) / np.float32(2**16 - 1) - np.float32(1.5)
