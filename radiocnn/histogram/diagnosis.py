"""What it is about a histogram that its best fit does not describe, in words."""

import numpy as np

from bayes.histogram import Histogram

# Ranges of pixel values, in rms about the median; what an excess and a lack there suggest.
_NOISE = "mask the noisy or striped parts with --mask, or give --rms-map"
_ARTEFACTS = "negative artefacts, as round bright sources; mask them with --mask"
_CLIPPED = "a clipped map, or a CLEAN that allowed no negative values; give the unclipped image"
_PRIOR = "counts that the prior does not allow; loosen it with --widen, or give --prior-table"
_RANGES = (
    (-np.inf, -2.5, _ARTEFACTS, _CLIPPED),
    (-2.5, -1.2, f"noise that varies more than was found; {_NOISE}", _CLIPPED),
    (-1.2, -0.4, f"noise that is far from Gaussian; {_NOISE}", _CLIPPED),
    (-0.4, 0.4, "parts that are constant or far quieter; mask them with --mask", f"stripes; {_NOISE}"),
    (0.4, 1.2, f"noise that is far from Gaussian; {_NOISE}", f"noise that is far from Gaussian; {_NOISE}"),
    (1.2, 4.0, "diffuse emission; mask it with --mask", _PRIOR),
    (4.0, np.inf, _PRIOR, _PRIOR),
)
_TAIL_RMS = 3.0


def diagnosis(histograms: list[Histogram], predicted: list[np.ndarray]) -> str:
    """A clause on the range of values that departs most from the ``predicted`` fractions, and what would mend it."""
    worst = max(range(len(histograms)), key=lambda i: (histograms[i].residuals(predicted[i][None]) ** 2).sum())
    histogram, model = histograms[worst], predicted[worst]
    below = np.cumsum(histogram.fractions)[:-1]
    lo, median, hi = np.interp([0.16, 0.5, 0.84], below, histogram.edges_ujy[1:])
    edges = (histogram.edges_ujy[1:] - median) / ((hi - lo) / 2)
    negative, positive = np.interp(-_TAIL_RMS, edges, below), 1 - np.interp(_TAIL_RMS, edges, below)
    if edges[0] < -_TAIL_RMS and negative > 1.3 * positive:
        return (
            f"it has {negative / positive:.2g} times as many pixels below -3 rms as above +3 rms, though the sky is "
            "never negative; check its sign, or mask its negative artefacts with --mask"
        )
    centres = np.r_[edges[0] - 0.1, (edges[1:] + edges[:-1]) / 2, edges[-1] + 0.1]
    found = []
    for start, end, excess, lack in _RANGES:
        if (inside := (centres >= start) & (centres < end)).any():
            seen, expected = histogram.fractions[inside].sum(), max(model[inside].sum(), 1e-12)
            assert histogram.covariance is not None
            sigma = abs(seen - expected) / np.sqrt(histogram.covariance[np.ix_(inside, inside)].sum())
            span = f"below {end:g}" if start < -9 else f"above {start:g}" if end > 9 else f"from {start:g} to {end:g}"
            clause = f"it has {seen / expected:.3g} times the fit's pixels {span} rms, which suggests "
            found.append((sigma, clause + (excess if seen > expected else lack)))
    return max(found)[1]
