"""A map's pooled features, in zones of like noise, with the directions in which they are not to be trusted."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from radiocnn.calibration.discrepancy import skewness_sd
from radiocnn.data.tiles import TileSums
from radiocnn.preparation.levels import zone_edges
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.sidelobes import Residual
from radiocnn.simulation.survey import Survey
from radiocnn.summaries.filters import FINE_FILTERS
from radiocnn.summaries.large_scales import BETWEEN_TILES
from radiocnn.summaries.learned import Learned
from radiocnn.summaries.spacings import Spacings
from radiocnn.summaries.summaries import Summaries

_MAX_ZONES, _TILES_PER_ZONE = 5, 4
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_KNOWN_SPECTRUM = 0.1
_CUMULANT_SD = {4: 0.5, 6: 1.5}  # by order, as of a noise level that varies by a fifth
_UNBIASED_TILES = 2000  # so many need no jackknife, which takes 40 kB a tile


@dataclass(frozen=True, eq=False)
class Zone:
    """The pooled features of ``n_tiles`` tiles, and some quantiles of their noise level.

    Each row of ``loose`` is a move of the fixed features, by one sigma, that a real map may make and the simulations do
    not. The features that are named in ``ignored`` count for nothing. The ``residual`` is the whole map's, if its
    imager left one and a control has shown what that says of the far sidelobes.
    """

    features: np.ndarray
    n_tiles: float
    levels: np.ndarray
    loose: np.ndarray
    ignored: frozenset[str] = frozenset()
    residual: Residual | None = None


@dataclass(frozen=True, eq=False)
class Zoning:
    """How the tiles of one survey become zones. The ``free_filters`` and ``free_labels`` count for nothing."""

    summaries: Summaries
    survey: Survey
    nuisances: Nuisances
    free_filters: tuple[str, ...] = ()
    free_labels: tuple[str, ...] = ()

    def zones(self, tiles: TileSums, small: bool = False) -> list[Zone]:
        tiles = tiles[tiles.n_valid > 0]
        most = int(np.clip(tiles.n_tiles // _TILES_PER_ZONE, 1, _MAX_ZONES))
        zone_of = np.searchsorted(zone_edges(tiles.level, most), tiles.level)
        return [
            Zone(
                self._features(part),
                part.n_tiles,
                np.quantile(part.level, _QUANTILES, weights=part.n_valid, method="inverted_cdf"),
                self.loose(part.means),
                self.ignored(small),
                Residual.of(tiles.residual_sums),
            )
            for part in (tiles[zone_of == zone] for zone in np.unique(zone_of))
        ]

    @property
    def resolved(self) -> bool:
        return self.nuisances.size_scale > 0 and self.nuisances.sizes.resolved_by(self.survey)

    @property
    def familiar(self) -> bool:
        """Whether the simulations are thought to get this survey's finer detail right, which learned features need."""
        return not (self.resolved or self.nuisances.noise_tails or self.survey.noise_fitted)

    def ignored(self, small: bool = False) -> frozenset[str]:
        """In ``small`` fields, a tile has no neighbours to measure the largest scale against."""
        learned = Learned.names_of(self.free_labels) if self.familiar else self.summaries.learned_names
        return frozenset([*learned, *[BETWEEN_TILES] * small])

    def loose(self, means: np.ndarray | None = None) -> np.ndarray:
        """The rows of ``Zone.loose``. Those for the noise's tails need a map's pooled ``means``.

        The simulations' sources are round, and peeling other shapes leaves other outermost spacings. Nor does their
        CLEAN fit the noise's peaks, which changes those and the finest detail.
        """
        summaries, nuisances, spacings = self.summaries, self.nuisances, self.summaries.block(Spacings)
        fitted = self.survey.noise_fitted
        rows = spacings.free(self.free_filters + FINE_FILTERS * fitted, self.resolved or fitted)
        if means is not None and (nuisances.fine_tails or not self.familiar):
            slopes = partial(spacings.cumulant_slopes, means[summaries.sums_of(spacings)])
            rows = np.vstack([rows, *(sd * slopes(order) for order, sd in _CUMULANT_SD.items())])
            if nuisances.noise_tails:  # its prior is centred on half of that
                skews = skewness_sd(nuisances.noise_tails / 2) * slopes(3)
                rows = np.vstack([rows, skews, skews.sum(axis=0)])
        return np.vstack([summaries.among_fixed(spacings, rows), summaries.gains() * self._gain_error])

    @property
    def _gain_error(self) -> float:
        """The fractional error of each filter's rms, since spectra are wrong in finer ways than five bands allow.

        Where the noise's came from the map itself, the variances hold nothing new, and only the distributions' shapes
        count.
        """
        estimated = self.nuisances.noise_shape > _KNOWN_SPECTRUM
        return self.nuisances.noise_shape / 5 if estimated else self.nuisances.sidelobe_shape / 80

    def _features(self, tiles: TileSums) -> np.ndarray:
        too_few = tiles.n_valid.max() > tiles.n_valid.sum() / 2.5  # to leave one out
        if too_few or tiles.n_tiles > _UNBIASED_TILES:
            return self.summaries.features(tiles.means)
        return self.summaries.jackknife(tiles)[0]
