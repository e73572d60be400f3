"""The default prior on counts, scaled to a map's frequency and flux range."""

import numpy as np

from bayes.curve import CountCurve, trecs_like
from bayes.prior import CountPrior, Spread
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.bins import FluxBins

_BELOW, _ABOVE = 10, 1000  # how far the sky reaches past the lowest and highest bin edges


def central_counts(
    frequency_hz: float,
    bins: FluxBins,
    limits_ujy: tuple[float, float] | None = None,
    table: CountCurve | None = None,
    noise_ujy: float | None = None,
) -> CountCurve:
    """The T-RECS-like counts, or a user's ``table``, continued past its ends with their shape.

    With a map's ``noise_ujy``, the sky spans that map's default bins as well as the user's.
    """
    default = bins if noise_ujy is None else FluxBins.for_noise(noise_ujy)
    span = min(bins.s_lo_ujy, default.s_lo_ujy) / _BELOW, max(bins.s_hi_ujy, default.s_hi_ujy) * _ABOVE
    s_min, s_max = limits_ujy or span
    centre = trecs_like(frequency_hz, s_min, s_max)
    reach = np.exp(centre.ln_s[[0, -1]])
    if reach[0] >= reach[1] or (limits_ujy is None and not reach[0] <= bins.s_lo_ujy < bins.s_hi_ujy <= reach[1] / 2):
        raise Refusal(
            f"The prior on counts does not reach {bins.s_lo_ujy:.3g} to {bins.s_hi_ujy:.3g} uJy at "
            f"{frequency_hz / 1e6:.5g} MHz; check --frequency and --unit, or change --flux-range."
        )
    if table is None:
        return centre
    offsets = table.ln_n - np.interp(table.ln_s, centre.ln_s, centre.ln_n)
    inside = (table.ln_s >= centre.ln_s[0]) & (table.ln_s <= centre.ln_s[-1])
    if not inside.any():
        raise Refusal(f"The table of counts has no row from {reach[0]:.3g} to {reach[1]:.3g} uJy; check its flux unit.")
    return centre.times(np.exp(np.interp(centre.ln_s, table.ln_s[inside], offsets[inside])))


def count_prior(
    centre: CountCurve, bins: FluxBins, widen: float = 1.0, spread: Spread | None = None, noise_ujy: float | None = None
) -> CountPrior:
    """With a map's ``noise_ujy``, the widths are scaled to its default bins, and not to those that the user chose."""
    if not 0 < widen <= 3:
        raise Refusal(f"--widen must lie above 0 and at most at 3, not {widen}.")
    scaled_to = bins if noise_ujy is None else FluxBins.for_noise(noise_ujy)
    return CountPrior.around(centre, scaled_to.range_ujy, (spread or Spread()).widened(widen), bins.s_hi_ujy)
