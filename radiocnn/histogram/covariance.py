"""The covariance of a pixel histogram, from a simulated map. Pixels within a beam are far from independent."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes.curve import CountCurve
from bayes.histogram import Histogram, multinomial_covariance
from radiocnn.histogram.beams import typical_values
from radiocnn.simulation.imaging import Images
from radiocnn.simulation.nuisances import Nuisances, Values
from radiocnn.simulation.simulator import GAUSSIAN_BELOW, Simulator
from radiocnn.simulation.skies import Family
from radiocnn.simulation.survey import Survey
from radiocnn.sky.bins import FluxBins

_BLOCK_BEAMS = 12
_BLOCKS_A_SIDE = 24
_BARELY = 1e-9  # switches a nuisance on, at its nominal value
_CORRELATION_BEAMS = 0.4  # the mean distance along an axis between pixels whose bins go together


@dataclass(frozen=True, eq=False)
class Twin:
    """Unclustered maps of these counts.

    The seed is fixed, so that fits of different models to one map share a likelihood and their evidences compare.
    """

    survey: Survey
    counts: CountCurve
    nuisances: Nuisances
    bins: FluxBins
    level: float = 1.0  # they are divided by this, as a zone is by its noise level

    @cached_property
    def typical(self) -> Images:
        return self.moved({})

    def moved(self, values: Values) -> Images:
        """The same sources and noise, with some of the nuisances at other values."""
        survey, nuisances, level = self.survey, self.nuisances, self.level
        faintest = GAUSSIAN_BELOW * survey.noise_ujy
        sizes = replace(nuisances.sizes, pivot_ujy=nuisances.sizes.pivot_ujy / level)
        simulator = Simulator(
            replace(survey, true_zero_level=False),
            Family(CountCurve(self.counts.ln_s - math.log(level), self.counts.ln_n)),
            FluxBins(faintest, float(np.clip(self.bins.s_hi_ujy / level, 10 * faintest, 5e3 * faintest))),
            Nuisances(size_scale=nuisances.size_scale, sizes=sizes),
            pixels=2 * math.ceil(_BLOCK_BEAMS * survey.fwhm_px / 2) * _BLOCKS_A_SIDE,
        )
        fixed = typical_values(nuisances) | {"far_sidelobes": np.array([_BARELY * bool(nuisances.far_sidelobes)])}
        return simulator.simulate("train", 0, fixed=fixed | values).images


def simulated_covariance(histogram: Histogram, median_ujy: float, survey: Survey, image: np.ndarray) -> np.ndarray:
    """Of the fractions in ``histogram``'s bins, for as many pixels as it holds, from blocks of its twin ``image``."""
    side = len(image) // _BLOCKS_A_SIDE
    inner_edges = histogram.edges_ujy[1:] - median_ujy + np.median(image[::3, ::3])
    bins = np.searchsorted(inner_edges.astype(np.float32), image).astype(np.int32)
    n_bins, n_blocks = len(histogram.counts), _BLOCKS_A_SIDE**2
    block = np.arange(len(image), dtype=np.int32) // side
    bins += (block[:, None] * _BLOCKS_A_SIDE + block) * n_bins
    fractions = np.bincount(bins.ravel(), minlength=n_blocks * n_bins).reshape(n_blocks, n_bins) / side**2
    lost_at_edges = (1 - _CORRELATION_BEAMS * survey.fwhm_px / side) ** 2
    # A covariance from few samples is too small when inverted (Hartlap et al. 2007), and scatters the fit as well.
    few_samples = (n_blocks - 1) / (n_blocks - n_bins - 2) * (1 + n_bins / n_blocks)
    covariance = np.cov(fractions, rowvar=False) * side**2 / histogram.total * few_samples / lost_at_edges
    # Scaled to the observed occupancy, so that a bin which the model leaves nearly empty is not taken as exact.
    shortfall = np.clip(histogram.fractions - 1.5 * fractions.mean(axis=0), 0, None)
    floor = 0.02 * multinomial_covariance(histogram.fractions, histogram.total)
    return covariance + floor + np.diag(shortfall) * survey.beam_px / 4 / histogram.total
