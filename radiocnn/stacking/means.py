"""One linear fit of every group's mean flux, size and halo of uncatalogued neighbours, to the capped map.

Its data are each group's mean of each filtered map, less the lattice's. They are linear in the parameters through the
counts of pairs, so a neighbour's flux goes to the neighbour's group.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage

from bayes.curve import CountCurve
from radiocnn.histogram.setup import Setup
from radiocnn.simulation.skies import CLUSTERING_SLOPE
from radiocnn.stacking.amplitudes import AmplitudePrior, blur_fwhm
from radiocnn.stacking.filters import N_FILTERS, Filters
from radiocnn.stacking.pairs import RADII, RING_AREAS, Neighbours
from radiocnn.stacking.photometry import Photometry

_SIGNIFICANCE = 3.0
_GAINS = (0.1, 1.2)  # the range within which a galaxy's value still measures its flux
_MOST_MISFIT = 16.0  # chi-squared of one group's three data; chance passes it once in a thousand
_N_SAMPLED = 600  # galaxies of each group, for the scatter of their surroundings


@dataclass(frozen=True, eq=False)
class Means:
    """Arrays run over the groups, and fluxes are those under the cap.

    A galaxy adds ``gains`` times its flux to its own value in the first filter, and ``own_sd_ujy`` is the error of the
    gain times the mean. ``values_ujy`` are those values with the mean of the neighbours and of the halo taken off, and
    ``lattice_ujy`` the same where there is no galaxy. ``variances`` are of the galaxies' own parts of them.

    ``excess`` (group, group, ring) is how many more neighbours a galaxy has than a lattice point, and ``halo_numbers``
    (group, ring) the same for uncatalogued ones, which have the sky's fluxes and a w(theta) of ``clustering`` at one
    beam. ``blur`` is the FWHM by which the positions are scattered beyond their stated error, in beams.
    """

    flux_ujy: np.ndarray
    flux_sd_ujy: np.ndarray
    gains: np.ndarray
    ln_gain_sd: np.ndarray
    own_sd_ujy: np.ndarray
    variances: np.ndarray
    halo_ujy: np.ndarray
    halo_sd_ujy: np.ndarray
    blur: float
    values_ujy: np.ndarray
    lattice_ujy: np.ndarray
    excess: np.ndarray
    halo_numbers: np.ndarray
    clustering: np.ndarray
    cap_ujy: np.ndarray


@dataclass(frozen=True, eq=False)
class Sky:
    """All sources: their number per deg2 at each of some fluxes, which stop at the cap."""

    flux_ujy: np.ndarray
    numbers: np.ndarray

    @classmethod
    def of(cls, counts: CountCurve, cap_ujy: float) -> "Sky":
        edges = np.r_[np.geomspace(cap_ujy / 1e3, cap_ujy, 25), np.inf]
        return cls(np.minimum(np.sqrt(edges[1:] * edges[:-1]), cap_ujy), counts.integrate(edges))

    def moment(self, power: int) -> float:
        return float(self.numbers @ self.flux_ujy**power)


class _Equations:
    """Each group has an amplitude for each of the filters' shapes, and last one for its halo."""

    def __init__(self, photometry: Photometry, groups: np.ndarray, filters: Filters) -> None:
        self.galaxies, self.lattice = photometry.galaxies, photometry.lattice
        self.groups, self.filters = groups, filters
        self.sizes, n_points = np.bincount(groups), len(self.lattice.places)
        self.n = n = len(self.sizes)
        self.neighbours = Neighbours(self.galaxies.places, groups, n)
        self.pairs = self.neighbours.counts(self.galaxies.places, groups, n) / self.sizes[:, None, None]
        self.pairs -= self.neighbours.counts(self.lattice.places, np.zeros(n_points), 1) / n_points
        self.data = self.averages(self.galaxies.values_ujy) - self.lattice.values_ujy.mean(axis=0, dtype=float)
        halos = np.eye(n)[:, None, :, None] * filters.halo[:, None, None]
        shapes = np.einsum("abr,tur->atbu", self.pairs, filters.responses, optimize=True)
        self.design = np.concatenate([shapes, halos], axis=-1)  # (group, filter, group, amplitude)
        self.as_points_ujy = np.linalg.lstsq(self.design[:, 0, :, 0], self.data[:, 0])[0]

    def averages(self, values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(self.groups, column) for column in values.T]) / self.sizes[:, None]


def rough_means(photometry: Photometry, labels: np.ndarray, filters: Filters) -> np.ndarray:
    """The mean flux of each label, as if all sources were points without halos. ``labels`` has one for each row."""
    present, groups = np.unique(labels[photometry.rows], return_inverse=True)
    means = _Equations(photometry, groups, filters).as_points_ujy.clip(0, photometry.cap_ujy)
    return np.bincount(present, means, labels.max() + 1).astype(np.float32)


def fit_means(
    photometry: Photometry, groups: np.ndarray, filters: Filters, setup: Setup, sky: Sky, scatter: float
) -> Means:
    """``groups`` number from zero, and none is empty. ``scatter`` is the positions' stated error, in beams."""
    return _Fit(photometry, groups, filters, setup, sky, scatter).solve()


class _Fit(_Equations):
    def __init__(
        self, photometry: Photometry, groups: np.ndarray, filters: Filters, setup: Setup, sky: Sky, scatter: float
    ) -> None:
        super().__init__(photometry, groups, filters)
        self.setup, self.sky, self.excess = setup, sky, self.pairs * (RADII > 0)
        self.scatter = scatter
        self.cap_ujy = np.full(self.n, photometry.cap_ujy)
        if photometry.expected_ujy is not None:
            self.cap_ujy += self.averages(photometry.expected_ujy[photometry.rows, None])[:, 0]

    def solve(self) -> Means:
        n, responses, flux = self.n, self.filters.responses, self.as_points_ujy
        amplitudes = np.pad(flux[:, None], [(0, 0), (0, responses.shape[1])])
        values, lattice = self.deblended(amplitudes)
        noise = np.cov(lattice, rowvar=False)
        variances = self.variances(values, noise, amplitudes)
        covariance = self.covariance(noise, variances)
        floor = np.sqrt(noise[0, 0] / self.sizes)
        scale = np.hypot(flux.clip(0), floor)
        typical_ujy = np.minimum(scale + variances / scale, self.cap_ujy)
        taken_ujy = ndimage.median(self.galaxies.taken_ujy, self.groups, np.arange(n)).clip(0)
        sky_ujy = self.sky.moment(1)
        amplitude_prior = AmplitudePrior(
            self.setup, amplitudes.shape[1], typical_ujy, self.cap_ujy, taken_ujy, self.scatter, sky_ujy
        )

        extended, centre = np.zeros(n), amplitude_prior.centre
        data = self.data - np.tensordot(self.design, centre)

        def fitted(scale: np.ndarray, halo: float, blurred: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """The parameters, their covariance, and the ``basis`` that takes them to amplitudes about ``centre``."""
            basis = amplitude_prior.basis(scale, extended, halo, blurred)
            design, prior = np.tensordot(self.design, basis).reshape(n * N_FILTERS, -1), np.arange(basis.shape[-1]) >= n
            weighted = design.T @ np.kron(np.diag(self.sizes), np.linalg.inv(noise))
            estimator = np.linalg.solve(weighted @ design + np.diag(prior + 1e-12), weighted)
            missed = (np.eye(len(prior)) - estimator @ design)[:, prior]
            return estimator @ data.ravel(), estimator @ covariance @ estimator.T + missed @ missed.T, basis

        # A group whose image no mixture of shapes describes, as of radio galaxies, would drag what all groups share.
        # So each such group in turn is freed to have extended emission.
        blocks = np.einsum("atau->atu", covariance.reshape(n, N_FILTERS, n, N_FILTERS))
        while True:
            parameters, errors, basis = fitted(scale, 0.0, True)
            missed = data - np.tensordot(self.design, basis @ parameters)
            misfits = np.vecdot(missed, np.linalg.solve(blocks, missed[..., None])[..., 0]) * (extended == 0)
            if not misfits[worst := misfits.argmax()] > _MOST_MISFIT:
                break
            extended[worst] = 3 * np.abs(self.data[worst]).max() + floor[worst]
        blurred = bool(parameters[-1] > _SIGNIFICANCE * math.sqrt(max(errors[-1, -1], 0)))
        parameters, errors, basis = fitted(scale, 0.0, blurred)
        for _ in range(2):  # the priors' widths are in proportion to the means and the halo
            scale = np.hypot(parameters[:n].clip(0), floor)
            parameters, errors, basis = fitted(scale, centre[0, -1] + basis[0, -1] @ parameters, blurred)
        amplitudes = centre + basis @ parameters

        def sd(rows: np.ndarray) -> np.ndarray:
            return np.sqrt(np.maximum(((rows @ errors) * rows).sum(axis=1), 0))

        values, lattice = self.deblended(amplitudes)
        peaks = responses[0, :, 0]
        on_gains = peaks @ basis[:, :-1] * (np.arange(len(parameters)) >= n) / scale[:, None]
        gains = ((peaks @ basis[:, :-1]).diagonal() + on_gains @ parameters).clip(*_GAINS)
        return Means(
            parameters[:n],
            sd(np.eye(n, len(parameters))),
            gains,
            sd(on_gains) / gains,
            sd(peaks @ basis[:, :-1]),
            self.variances(values, np.cov(lattice, rowvar=False), amplitudes),
            amplitudes[:, -1] * self.filters.halo[0],
            sd(basis[:, -1]) * self.filters.halo[0],
            blur_fwhm(parameters[-1]),
            values[:, 0],
            lattice[:, 0],
            self.excess,
            self.halo_numbers(amplitudes),
            self.clustering(amplitudes),
            self.cap_ujy,
        )

    def deblended(self, amplitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The galaxies' and the lattice's values, less the mean of everything but a galaxy's own flux."""
        profiles = np.einsum("au,tur->art", amplitudes[:, :-1], self.filters.responses) * (RADII > 0)[:, None]
        values, lattice = (
            points.values_ujy - self.neighbours.sums(points.places, profiles)
            for points in (self.galaxies, self.lattice)
        )
        zero = lattice.mean(axis=0)
        return values - zero - np.outer(amplitudes[:, -1], self.filters.halo)[self.groups], lattice - zero

    def clustering(self, amplitudes: np.ndarray) -> np.ndarray:
        """Each group's w(theta) with the uncatalogued sources, at one beam."""
        survey = self.setup.preparer.survey
        w_1deg = amplitudes[:, -1] / (self.sky.moment(1) * survey.pixel_deg2)
        return w_1deg * (survey.beam.fwhm_arcsec / 3600) ** -CLUSTERING_SLOPE

    def halo_numbers(self, amplitudes: np.ndarray) -> np.ndarray:
        per_beam2 = self.sky.moment(0) * (self.setup.preparer.survey.beam.fwhm_arcsec / 3600) ** 2
        in_rings = per_beam2 * RING_AREAS * np.maximum(RADII, RADII[1]) ** -CLUSTERING_SLOPE
        return np.outer(self.clustering(amplitudes), in_rings)

    def variances(self, values: np.ndarray, noise: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
        """Of each group's fluxes: the variance of its values, less that of the noise and of the neighbours."""
        squared = self.filters.responses[0, 0] ** 2
        mean, mean_square = self.averages(values[:, :1] ** [1, 2]).T
        halo = self.halo_numbers(amplitudes) @ squared * self.sky.moment(2) / self.sky.moment(0)
        found = np.linalg.lstsq(np.eye(self.n) + self.excess @ squared, mean_square - mean**2 - noise[0, 0] - halo)[0]
        return found.clip(0, np.maximum(mean * (self.cap_ujy - mean), 0))

    def covariance(self, noise: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """The covariance of the data, with the galaxies' positions and fluxes held fixed.

        The filtered maps are a stationary field, but for the scatter of the galaxies' own fluxes: that lies where the
        galaxies are, and not at random.
        """
        sd = np.sqrt(noise.diagonal())
        correlations = self.filters.correlations * np.outer(sd, sd)[..., None]
        correlations[..., 0] = noise
        total = np.einsum("abr,tur->atbu", self.pairs / self.sizes[:, None], correlations, optimize=True)
        total = total.reshape(self.n * N_FILTERS, -1)

        def scatter(places: np.ndarray) -> np.ndarray:
            places = places[np.random.default_rng(0).permutation(len(places))[:_N_SAMPLED]]
            seen = self.neighbours.counts(places, np.arange(len(places)), len(places)) @ self.filters.responses[:, 0].T
            return np.cov((seen / self.sizes[:, None]).reshape(len(places), -1), rowvar=False, bias=True)

        total -= self.sizes @ variances * np.mean([scatter(self.lattice.places[i::5]) for i in range(5)], axis=0)
        for group in np.flatnonzero(variances):
            total += self.sizes[group] * variances[group] * scatter(self.galaxies.places[self.groups == group])
        # Those terms are sampled, so the sum may not be positive definite. Its floor is a fifth of that without pairs.
        alone = np.kron(np.diag(1 / self.sizes), noise)
        ratios, vectors = linalg.eigh((total + total.T) / 2, alone)
        return alone @ (vectors * ratios.clip(0.2)) @ vectors.T @ alone
