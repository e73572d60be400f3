"""From a map's pooled features to the joint posterior of its counts."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayes.curve import CountCurve
from bayes.least_squares import best_fit, finite_differences, randomised_draws, resampled, reweighted, truncated
from bayes.prior import CountModel, CountPrior
from bayes.sensitivity import slopes_to_changes, step_response
from radiocnn.data.tiles import TILE, TileSums
from radiocnn.network.emulator import Emulator
from radiocnn.network.features import Features
from radiocnn.network.inputs import Inputs
from radiocnn.preparation.levels import zone_edges
from radiocnn.simulation.nuisances import Nuisances

_MAX_ZONES, _TILES_PER_ZONE = 5, 4
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_KNOWN_SPECTRUM = 0.1
_CUMULANT_SD = np.array([0.5, 1.5])  # the fourth and sixth, as of a noise level that varies by a fifth
_CHUNK = 250
_REFITS_A_DRAW = 2  # their weights leave about four in ten
_UNBIASED_TILES = 2000  # so many need no jackknife, which takes 40 kB a tile
_ZONE_NOISE = 0.5  # how far a zone's noise may stray from the map's, as a fraction of the noise prior's width


@dataclass(frozen=True, eq=False)
class Fit:
    """Draws of the count curve and of the nuisances' standard normal variables, and how well the best one fits.

    ``misfit`` is chi-squared with ``n_features`` degrees of freedom. What only tests and forecasts need is worked out
    on demand, with the model taken as linear about ``best_z``.
    """

    curves: CountCurve
    nuisance_z: np.ndarray
    misfit: float
    n_features: int
    best_z: np.ndarray
    likelihood: "FeatureLikelihood"

    @property
    def best_nuisance_z(self) -> np.ndarray:
        return self.likelihood.nuisance_z(self.best_z[None])[0]

    @property
    def best_count_z(self) -> np.ndarray:
        return self.best_z[: self.likelihood.n_counts]

    @property
    def count_covariance(self) -> np.ndarray:
        slopes, n = finite_differences(self.likelihood.residuals)(self.best_z[None])[0], self.likelihood.n_counts
        return np.linalg.inv(slopes.T @ slopes + np.eye(len(self.best_z)))[:n, :n]

    def response(self, edges_ujy: np.ndarray) -> np.ndarray:
        likelihood = self.likelihood
        return step_response(lambda model: likelihood.under(model).residuals, likelihood.prior, self.best_z, edges_ujy)

    @property
    def pulls(self) -> np.ndarray:
        return self.likelihood.pulls(self.best_z)

    @property
    def leftover(self) -> np.ndarray:
        """The observed features less the best fit's, averaged over the zones."""
        zones = self.likelihood.zones
        offsets = [zone.features for zone in zones] - self.likelihood.features(self.best_z)
        return np.average(offsets, axis=0, weights=[zone.n_tiles for zone in zones])

    def unexplained(self, patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How much of each row of ``patterns`` the features hold beyond what any sky gives them, and its error."""
        score, information = self.likelihood.score(self.best_z)
        precision = ((patterns @ information) * patterns).sum(axis=1)
        return patterns @ score / precision, precision**-0.5


@dataclass(frozen=True, eq=False)
class Zone:
    """The pooled features of ``n_tiles`` tiles of like noise, and some quantiles of their noise level.

    In ``small`` fields, a tile has no neighbours to measure the largest scale against.
    """

    features: np.ndarray
    n_tiles: float
    levels: np.ndarray
    small: bool = False
    tails: np.ndarray | None = None  # rows of how the features may move, where the simulations may miss the tails


def zones_of(tiles: TileSums, features: Features, small: bool, heavy_tails: bool, free: np.ndarray) -> list[Zone]:
    """``free`` are the places of the features that the simulations cannot predict."""
    tiles = tiles[tiles.n_valid > 0]
    most = int(np.clip(tiles.n_tiles // _TILES_PER_ZONE, 1, _MAX_ZONES))
    zone_of = np.searchsorted(zone_edges(tiles.level, most), tiles.level)
    return [
        Zone(
            _features(part, features),
            part.n_tiles,
            np.quantile(part.level, _QUANTILES, weights=part.n_valid, method="inverted_cdf"),
            small,
            _tails(part, features, free) if heavy_tails or len(free) else None,
        )
        for part in (tiles[zone_of == zone] for zone in np.unique(zone_of))
    ]


def _tails(tiles: TileSums, features: Features, free: np.ndarray) -> np.ndarray:
    rows = features.tail_slopes(tiles.means) * _CUMULANT_SD.repeat(len(features.filters))[:, None]
    return np.vstack([rows, np.eye(rows.shape[1])[free]])


def _features(tiles: TileSums, features: Features) -> np.ndarray:
    too_few = tiles.n_valid.max() > tiles.n_valid.sum() / 2.5  # to leave one out
    if too_few or tiles.n_tiles > _UNBIASED_TILES:
        return features.of(tiles.means)
    return features.jackknife(tiles.n_valid / TILE**2, tiles.sums / TILE**2)[0]


def _gain_error(nuisances: Nuisances) -> float:
    """The fractional error of each filter's rms, since spectra are wrong in finer ways than five bands allow.

    Where the noise's came from the map itself, the variances hold nothing new, and only the distributions' shapes
    count.
    """
    estimated = nuisances.noise_shape > _KNOWN_SPECTRUM
    return nuisances.noise_shape / 5 if estimated else nuisances.sidelobe_shape / 80


@dataclass(frozen=True, eq=False)
class Allowance:
    """For what the simulations miss: changes of ln n at ln(S/uJy), the tiles whose scatter each feature gets, and the
    filters that are left free.
    """

    changes: Callable[[np.ndarray], np.ndarray] | None = None
    n_tiles: float = np.inf
    free_filters: tuple[str, ...] = ()


class FeatureLikelihood:
    """The parameters are the prior's, the nuisances that are not ``known``, and each zone's own noise."""

    def __init__(
        self,
        emulator: Emulator,
        features: Features,
        inputs: Inputs,
        prior: CountPrior,
        zones: list[Zone],
        known: tuple[str, ...],
        allowance: Allowance,
    ) -> None:
        self._allowance = allowance
        if any(zone.small for zone in zones):
            emulator = emulator.ignoring(np.arange(-len(emulator.whitening), 0) == -features.n_large_scales)
        self._emulator, self._inputs, self.prior = emulator, inputs, prior
        self.zones = zones
        self._observed = [emulator.whitened(zone.features) for zone in zones]
        self._weights = [
            np.mean([inputs.weights(prior.centre.ln_s, level) for level in zone.levels], axis=0) for zone in zones
        ]
        gains = features.gains(len(emulator.whitening)) @ emulator.whitening * _gain_error(inputs.nuisances)
        gains = np.vstack([gains, emulator.whitening[features.places(allowance.free_filters)]])
        self._loose_gains = gains.T @ gains
        names = inputs.nuisances.names
        self._free = np.array([i for i, name in enumerate(names) if name not in known], int)
        self._noise = names.index("noise") if "noise" in names and len(self.zones) > 1 else None

    @property
    def n_counts(self) -> int:
        return len(self.prior.names)

    @property
    def n_parameters(self) -> int:
        return self.n_counts + len(self._free) + (len(self.zones) if self._noise is not None else 0)

    def under(self, model: CountModel) -> "FeatureLikelihood":
        """With other counts on the same knots."""
        assert isinstance(model, CountPrior)
        other = copy(self)
        other.prior = model
        return other

    def _offsets(self, z: np.ndarray) -> np.ndarray:
        pairs = zip(self._zone_inputs(z), self._observed, strict=True)
        return np.hstack([self._emulator.predict(inputs) - observed for inputs, observed in pairs])

    def nuisance_z(self, z: np.ndarray) -> np.ndarray:
        values = np.zeros((len(z), len(self._inputs.nuisances.names)))
        values[:, self._free] = z[:, self.n_counts : self.n_counts + len(self._free)]
        return values

    def _zone_inputs(self, z: np.ndarray) -> list[np.ndarray]:
        counts = np.exp(self.prior.curves(z[:, : self.n_counts]).ln_n)
        nuisances = self._inputs.nuisances.effects(self.nuisance_z(z))
        inputs = [self._inputs.joined(counts @ weights, nuisances) for weights in self._weights]
        if self._noise is not None:
            for zone, values in enumerate(inputs):
                values[:, self._noise - nuisances.shape[1]] += _ZONE_NOISE * z[:, zone - len(inputs)]
        return inputs

    def fix_covariance(self, z: np.ndarray) -> None:
        """Take the covariance at ``z``, and reduce each zone's features to the few that any sky can move."""
        emulator = self._emulator
        self._reduced, self._unexplained, self._covariances = [], 0.0, []
        self.shared = np.empty((0, 0))  # the part of the residuals' covariance that does not shrink with area
        missed = np.zeros((len(self.zones), len(self._loose_gains), 0))
        if (changes := self._allowance.changes) is not None:
            missed = slopes_to_changes(lambda model: self.under(model)._offsets, self.prior, z, changes)
            missed = missed.reshape(len(self.zones), len(self._loose_gains), -1)
        shared = len(self.zones)  # zones are fitted as independent, so an error that they share is that much larger
        zones = zip(self.zones, self._observed, self._zone_inputs(z[None]), missed, strict=True)
        for zone, observed, inputs, own in zones:
            covariance = emulator.covariance(inputs[0], 1 / (1 / zone.n_tiles + shared / self._allowance.n_tiles))
            if zone.tails is not None:  # each scale's noise may have tails of its own, but they are symmetric
                covariance = covariance + (zone.tails @ emulator.whitening).T @ (zone.tails @ emulator.whitening)
            self._covariances.append(covariance + self._loose_gains + shared * own @ own.T)
            factor = linalg.cholesky(self._covariances[-1], lower=True)
            span, triangle = np.linalg.qr(linalg.solve_triangular(factor, emulator.modes.T, lower=True))
            data = linalg.solve_triangular(factor, observed, lower=True)
            self._reduced.append((emulator.amplitudes @ triangle.T, data @ span))
            chance = emulator.covariance(inputs[0], zone.n_tiles) - emulator.covariance(inputs[0], np.inf)
            onto = linalg.solve_triangular(factor, span, lower=True, trans="T")
            self.shared = linalg.block_diag(self.shared, onto.T @ (self._covariances[-1] - chance) @ onto)
            self._unexplained += float(data @ data - (data @ span) @ (data @ span))

    def residuals(self, z: np.ndarray) -> np.ndarray:
        pairs = zip(self._zone_inputs(z), self._reduced, strict=True)
        return np.hstack([self._emulator.basis(inputs) @ amplitudes - data for inputs, (amplitudes, data) in pairs])

    def fit(self, n_draws: int, weighted: bool, rng: np.random.Generator) -> Fit:
        jacobian = finite_differences(self.residuals)
        z = np.zeros(self.n_parameters)
        for _ in range(3):
            self.fix_covariance(z)
            best = best_fit(self.residuals, jacobian, z[None])
            z = best.z
        n_refits = n_draws * (_REFITS_A_DRAW if weighted else 1)
        sizes = np.diff(np.r_[0:n_refits:_CHUNK, n_refits])
        parts = [randomised_draws(self.residuals, jacobian, best, size, rng) for size in sizes]
        draws = np.vstack([z[None][:0], *parts])
        if weighted and n_draws:
            ln_weights = np.concatenate([reweighted(self.residuals, jacobian, part) for part in parts])
            draws = draws[resampled(truncated(ln_weights), n_draws, rng)]
        curves, n_features = self.prior.curves(draws[:, : self.n_counts]), sum(map(len, self._observed))
        return Fit(curves, self.nuisance_z(draws), best.misfit + self._unexplained, n_features, z, self)

    def score(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope and curvature of ln(evidence) against a shift of the predicted features."""
        emulator, offsets = self._emulator, self._offsets
        slopes = finite_differences(offsets)(z[None])[0]
        shift = np.tile(emulator.whitening, len(self.zones))
        weights = np.linalg.solve(linalg.block_diag(*self._covariances) + slopes @ slopes.T, shift.T)
        return (slopes @ z - offsets(z[None])[0]) @ weights, shift @ weights

    def features(self, z: np.ndarray) -> np.ndarray:
        """The mean features of each zone."""
        return np.array([self._emulator.features(inputs[0]) for inputs in self._zone_inputs(z[None])])

    def pulls(self, z: np.ndarray) -> np.ndarray:
        """Each feature's observed minus predicted value over its error, in the zone where that is largest."""
        colour = linalg.inv(self._emulator.whitening)
        errors = [np.sqrt((colour.T @ covariance @ colour).diagonal()) for covariance in self._covariances]
        pulls = ([zone.features for zone in self.zones] - self.features(z)) / errors
        return np.take_along_axis(pulls, np.abs(pulls).argmax(axis=0)[None], 0)[0]
