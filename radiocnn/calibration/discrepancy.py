"""What our models miss of other programs' imaging, as a covariance that does not shrink with area.

Its amplitude in ln n was fitted to development fields that WSClean imaged (``experiments/wsclean.py discrepancy``), and
is tested on others. Those fields are too small to measure ``beams``, which is assumed.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayes.prior import LN10
from radiocnn.simulation.survey import Survey

_REACH_DEX = 2.4  # each way from the noise
_ZERO_FOLLOWS_LEVEL = 1 / 3


@dataclass(frozen=True)
class Discrepancy:
    """A map may look as if ln n were off by a Gaussian process in log flux, of sd ``counts`` and length ``length_dex``.

    Besides, each statistic may be off by what chance gives a map of ``beams`` beams, and the network's
    ``free_filters`` and ``free_labels`` by any amount. Those labels show how we draw sizes and clustering, which real
    skies need not follow.
    """

    counts: float = 0.0
    length_dex: float = 0.3
    beams: float = 2e6
    free_filters: tuple[str, ...] = ()
    free_labels: tuple[str, ...] = ("sizes", "clustered density")

    def changes(self, noise_ujy: float, ln_s: np.ndarray) -> np.ndarray:
        """(n_knots, n_modes): overlapping bumps, whose products add up to that process's covariance."""
        centres = np.arange(-_REACH_DEX, _REACH_DEX + 1e-9, self.length_dex)
        offsets = ((ln_s[:, None] - math.log(noise_ujy)) / LN10).clip(-_REACH_DEX, _REACH_DEX) - centres
        bumps = np.exp(-((offsets / self.length_dex) ** 2))
        return self.counts * bumps / np.linalg.norm(bumps, axis=1, keepdims=True)


def skewness_sd(noise_tails: float) -> float:
    """Whatever gives noise heavy tails need not treat both signs alike, and no map tells its skewness from sources'.

    Where the level varies by a fraction t, and the zero level follows it with a slope b, the skewness is 6 b t^2. The
    sd of b is assumed.
    """
    return 6 * _ZERO_FOLLOWS_LEVEL * noise_tails**2


# At the finest scales an image holds mostly the error of CLEAN's components, which sit on pixel centres.
REAL_MAPS = Discrepancy(0.03, free_filters=("the finest scales",))
_CONTROLLED_COUNTS = 0.01


def discrepancy_of(survey: Survey) -> Discrepancy:
    """A control measures what the imaging does to each flux. What is left in ln n is about the error of that."""
    return replace(REAL_MAPS, counts=_CONTROLLED_COUNTS) if survey.gain else REAL_MAPS
