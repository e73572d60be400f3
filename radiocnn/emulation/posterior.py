"""From a map's pooled features to the joint posterior of its counts."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from bayes.curve import CountCurve
from bayes.least_squares import (
    best_fit,
    finite_differences,
    from_changes,
    randomised_draws,
    resampled,
    reweighted,
    truncated,
)
from bayes.prior import CountModel, CountPrior
from bayes.sensitivity import slopes_to_changes, step_response
from radiocnn.emulation.pooled import PooledNetwork
from radiocnn.emulation.zones import Zone
from radiocnn.simulation.sidelobes import SidelobeShare

_CHUNK, _N_STARTS = 250, 5
_REFITS_A_DRAW = 2  # their weights leave about four in ten
_ZONE_NOISE = 0.5  # how far a zone's noise may stray from the map's, as a fraction of the noise prior's width
State = tuple[np.ndarray, np.ndarray]  # of a zone: the counts times its weights, and its nuisances' variables


@dataclass(frozen=True, eq=False)
class Fit:
    """Draws of the likelihood's parameters, which are standard normal under the prior, and how well the best one fits.

    ``misfit`` is chi-squared with ``n_features`` degrees of freedom. What only tests and forecasts need is worked out
    on demand, with the model taken as linear about ``best_z``.
    """

    z: np.ndarray
    misfit: float
    n_features: int
    best_z: np.ndarray
    likelihood: "FeatureLikelihood"

    @cached_property
    def curves(self) -> CountCurve:
        return self.likelihood.prior.curves(self.z[:, : self.likelihood.n_counts])

    @property
    def nuisance_z(self) -> np.ndarray:
        return self.likelihood.nuisance_z(self.z)

    @property
    def best_nuisance_z(self) -> np.ndarray:
        return self.likelihood.nuisance_z(self.best_z[None])[0]

    @property
    def best_count_z(self) -> np.ndarray:
        return self.best_z[: self.likelihood.n_counts]

    @property
    def n_tiles(self) -> float:
        return sum(zone.n_tiles for zone in self.likelihood.zones)

    @property
    def used_learned(self) -> bool:
        return bool(self.likelihood.used[self.likelihood.network.summaries.n_fixed :].any())

    @cached_property
    def _precision(self) -> np.ndarray:
        slopes = self.likelihood.jacobian(self.best_z[None])[0]
        return slopes.T @ slopes + np.eye(len(self.best_z))

    def ln_sigma(self, edges_ujy: np.ndarray, known: tuple[str, ...] = ()) -> np.ndarray:
        """The Fisher error of ln n in each bin, were these nuisances ``known`` too."""
        prior, free = self.likelihood.prior, ~np.isin(self.likelihood.names, known)
        slopes = finite_differences(lambda z: np.log(prior.curves(z).integrate(edges_ujy) + 1e-30))(
            self.best_count_z[None]
        )[0]
        covariance = np.linalg.inv(self._precision[np.ix_(free, free)])[: slopes.shape[1], : slopes.shape[1]]
        return np.sqrt(np.vecdot(slopes @ covariance, slopes))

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
        """How much of each row of ``patterns`` the fixed features hold beyond what any sky gives, and its error."""
        score, information = self.likelihood.score(self.best_z)
        precision = ((patterns @ information) * patterns).sum(axis=1)
        return patterns @ score / precision, precision**-0.5


@dataclass(frozen=True, eq=False)
class Allowance:
    """For what the simulations miss: changes of ln n at ln(S/uJy), and the tiles whose scatter each feature gets."""

    changes: Callable[[np.ndarray], np.ndarray] | None = None
    n_tiles: float = np.inf


class FeatureLikelihood:
    """The parameters are the prior's, the nuisances that are not ``known``, and each zone's own noise.

    With a control's ``share``, the residuals end with those of the far sidelobes against the imager's residual map.
    """

    def __init__(
        self,
        network: PooledNetwork,
        prior: CountPrior,
        zones: list[Zone],
        known: tuple[str, ...],
        allowance: Allowance,
        share: SidelobeShare | None = None,
    ) -> None:
        emulator, inputs, summaries = network.emulator, network.inputs, network.summaries
        self.used = ~np.isin(summaries.names, [name for zone in zones for name in zone.ignored])
        self.network, self.prior, self.zones = network, prior, zones
        self._emulator, self._inputs, self._allowance = emulator, inputs, allowance
        self._share = share if zones[0].residual else None
        self._n_bands = int(self._share.bands.sum()) if self._share else 0
        self._blindness = emulator.blindness(~self.used)
        self._observed = [emulator.whitened(zone.features) for zone in zones]
        self._weights = [
            np.mean([inputs.weights(prior.centre.ln_s, level) for level in zone.levels], axis=0) for zone in zones
        ]
        names = inputs.nuisances.names
        self._free = np.array([i for i, name in enumerate(names) if name not in known], int)
        self._noise = names.index("noise") if "noise" in names and len(self.zones) > 1 else None

    @property
    def n_counts(self) -> int:
        return len(self.prior.names)

    @property
    def names(self) -> list[str]:
        """Of the parameters."""
        own_noise = ["noise"] * len(self.zones) * (self._noise is not None)
        return [*self.prior.names, *(self._inputs.nuisances.names[i] for i in self._free), *own_noise]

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

    def _states(self, z: np.ndarray) -> list[State]:
        counts = np.exp(self.prior.curves(z[:, : self.n_counts]).ln_n)
        states = []
        for zone, weights in enumerate(self._weights):
            nuisance_z = self.nuisance_z(z)
            if self._noise is not None:
                nuisance_z[:, self._noise] += _ZONE_NOISE * z[:, zone - len(self.zones)]
            states.append((counts @ weights, nuisance_z))
        return states

    def _zone_inputs(self, z: np.ndarray) -> list[np.ndarray]:
        return [self._inputs.joined(*state) for state in self._states(z)]

    def _sidelobe_misfits(self, states: list[State]) -> np.ndarray:
        if self._share is None or (residual := self.zones[0].residual) is None:
            return np.empty((len(states[0][0]), 0))
        parts = [np.broadcast_arrays(*self._inputs.band_parts(*state)) for state in states]
        noise, _, sidelobes = np.average(parts, axis=0, weights=[zone.n_tiles for zone in self.zones])
        return self._share.misfits(residual, noise, sidelobes)

    def fix_covariance(self, z: np.ndarray) -> None:
        """Take the covariance at ``z``, and reduce each zone's features to the few that any sky can move."""
        emulator = self._emulator
        self._reduced, self._unexplained, self._covariances, self.carriers = [], 0.0, [], []
        missed = np.zeros((len(self.zones), len(emulator.whitening), 0))
        self.shared = np.empty((0, 0))  # the part of the residuals' covariance that does not shrink with area
        if (changes := self._allowance.changes) is not None:
            missed = slopes_to_changes(lambda model: self.under(model)._offsets, self.prior, z, changes)
            missed = missed.reshape(len(self.zones), len(emulator.whitening), -1)
        shared = len(self.zones)  # zones are fitted as independent, so an error that they share is that much larger
        zones = zip(self.zones, self._observed, self._zone_inputs(z[None]), missed, strict=True)
        for zone, observed, inputs, own in zones:
            covariance = emulator.covariance(inputs[0], 1 / (1 / zone.n_tiles + shared / self._allowance.n_tiles))
            self.carriers.append(emulator.carrier(covariance, zone.loose.shape[1]))
            loose = zone.loose @ self.carriers[-1]
            self._covariances.append(covariance + loose.T @ loose + shared * own @ own.T + self._blindness)
            factor = linalg.cholesky(self._covariances[-1], lower=True)
            span, triangle = np.linalg.qr(linalg.solve_triangular(factor, emulator.modes.T, lower=True))
            data = linalg.solve_triangular(factor, observed, lower=True)
            self._reduced.append((emulator.amplitudes @ triangle.T, data @ span))
            chance = emulator.covariance(inputs[0], zone.n_tiles) - emulator.covariance(inputs[0], np.inf)
            onto = linalg.solve_triangular(factor, span, lower=True, trans="T")
            self.shared = linalg.block_diag(self.shared, onto.T @ (self._covariances[-1] - chance) @ onto)
            self._unexplained += float(data @ data - (data @ span) @ (data @ span))
        self.shared = linalg.block_diag(self.shared, np.eye(self._n_bands))

    def residuals(self, z: np.ndarray) -> np.ndarray:
        states = self._states(z)
        parts = [
            self._emulator.basis(self._inputs.joined(*state)) @ amplitudes - data
            for state, (amplitudes, data) in zip(states, self._reduced, strict=True)
        ]
        return np.hstack([*parts, self._sidelobe_misfits(states)])

    def jacobian(self, z: np.ndarray) -> np.ndarray:
        return from_changes(self._changes)(z)

    def _changes(self, groups: np.ndarray) -> np.ndarray:
        emulator, shape = self._emulator, groups.shape[:2]
        states = self._states(groups.reshape(-1, groups.shape[2]))
        parts = [
            emulator.head.changes(emulator.latent(self._inputs.joined(*state)).reshape(*shape, -1), amplitudes)
            for state, (amplitudes, _) in zip(states, self._reduced, strict=True)
        ]
        misfits = self._sidelobe_misfits(states).reshape(*shape, self._n_bands)
        return np.dstack([*parts, misfits[:, :-1] - misfits[:, -1:]])

    def fit(self, n_draws: int, rng: np.random.Generator) -> Fit:
        """The posterior before calibration."""
        jacobian, weighted = self.jacobian, self.network.weighted
        z = np.zeros(len(self.names))
        starts = np.random.default_rng(0).standard_normal((_N_STARTS, len(z)))  # an extreme sky has false minima
        for others in (starts, starts[:0], starts[:0]):
            self.fix_covariance(z)
            best = best_fit(self.residuals, jacobian, np.vstack([z, others]))
            z = best.z
        n_refits = n_draws * (_REFITS_A_DRAW if weighted else 1)
        sizes = np.diff(np.r_[0:n_refits:_CHUNK, n_refits])
        parts = [randomised_draws(self.residuals, jacobian, best, size, rng) for size in sizes]
        draws = np.vstack([z[None][:0], *parts])
        if weighted and n_draws:
            ln_weights = np.concatenate([reweighted(self.residuals, jacobian, part) for part in parts])
            draws = draws[resampled(truncated(ln_weights), n_draws, rng)]
        return Fit(
            draws, best.misfit + self._unexplained, int(self.used.sum()) * len(self.zones) + self._n_bands, z, self
        )

    def score(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope and curvature of ln(evidence) against a shift of the fixed features."""
        offsets = self._offsets
        slopes = finite_differences(offsets)(z[None])[0]
        shift = np.hstack(self.carriers)
        weights = np.linalg.solve(linalg.block_diag(*self._covariances) + slopes @ slopes.T, shift.T)
        return (slopes @ z - offsets(z[None])[0]) @ weights, shift @ weights

    def features(self, z: np.ndarray) -> np.ndarray:
        """The mean features of each zone."""
        return np.array([self._emulator.features(inputs[0]) for inputs in self._zone_inputs(z[None])])

    def pulls(self, z: np.ndarray) -> np.ndarray:
        """Each feature's observed minus predicted value over its error, in the zone where that is largest.

        A learned feature is judged given the fixed ones, since it would follow whichever of those are left free.
        """
        colour, n_fixed, rows = linalg.inv(self._emulator.whitening), self.network.summaries.n_fixed, []
        for zone, predicted, whitened in zip(self.zones, self.features(z), self._covariances, strict=True):
            offsets, covariance = zone.features - predicted, colour.T @ whitened @ colour
            variances, across = covariance.diagonal().copy(), covariance[:n_fixed, n_fixed:]
            slopes = np.linalg.solve(covariance[:n_fixed, :n_fixed], across)
            offsets[n_fixed:] -= offsets[:n_fixed] @ slopes
            variances[n_fixed:] -= (across * slopes).sum(axis=0)
            rows.append(offsets / np.sqrt(variances))
        pulls = np.array(rows)
        return np.take_along_axis(pulls, np.abs(pulls).argmax(axis=0)[None], 0)[0]
