"""Every galaxy's deblended flux, with the distribution of its error; and the means of groups."""

import math
from functools import cache

import numpy as np

from bayes.deconvolution import Errors
from radiocnn.histogram.settings import FitSettings
from radiocnn.histogram.setup import Setup
from radiocnn.sky.beam import FWHM_PER_SIGMA
from radiocnn.stacking.filters import Filters
from radiocnn.stacking.hosts import Hosts
from radiocnn.stacking.means import Sky, fit_means
from radiocnn.stacking.photometry import Photometry
from radiocnn.stacking.surroundings import Surroundings

_MOST_ZONES, _FEWEST_POINTS = 3, 2000  # the latter of the lattice, in a zone


class Measured:
    """``labels`` gives each row of the catalogue its slice. Those that have a galaxy on the map become ``groups``.

    ``flux_ujy`` gives a bright source to its likeliest host, and ``drawn_ujy`` to one drawn by the chances. A group's
    values count as ``dependence`` times fewer independent ones, since galaxies within a beam share their noise; and its
    number has ``clumping`` times the Poisson variance. ``scatter`` is the positions' error, in beams.
    ``scale_sd_ujy`` is the error of each flux that comes from those of the sizes and the beam.
    """

    def __init__(
        self,
        photometry: Photometry,
        labels: np.ndarray,
        filters: Filters,
        setup: Setup,
        settings: FitSettings,
        scatter: float,
        rng: np.random.Generator,
    ) -> None:
        survey, self.rows = setup.preparer.survey, photometry.rows
        self.area_deg2 = sum(photometry.areas_deg2.values())
        self.labels, self.groups = np.unique(labels[self.rows], return_inverse=True)
        self.sizes = np.bincount(self.groups)
        sky = Sky.of(setup.centre(settings), photometry.cap_ujy)
        self.means = means = fit_means(photometry, self.groups, filters, setup, sky, scatter)
        self.rms_ujy = float(means.lattice_ujy.std())
        self.noise_ujy = self.rms_ujy / means.gains
        self.scatter = math.hypot(scatter, means.blur / FWHM_PER_SIGMA)
        area = self.area_deg2 / (survey.beam.fwhm_arcsec / 3600) ** 2
        self.hosts = Hosts.of(photometry, self.groups, area, self.rms_ujy, self.scatter, means.clustering)
        bright_ujy, self.host_chances = self.hosts.likeliest(len(self.rows))
        self._faint_ujy = means.values_ujy / means.gains[self.groups]
        self.flux_ujy = self._faint_ujy + bright_ujy
        self.drawn_ujy = self._faint_ujy + self.hosts.drawn(len(self.rows), rng)
        self._bright_sd = 2 * setup.nuisances.beam_width  # the error of the beam's area
        self.scale_sd_ujy = np.hypot(self._bright_sd * bright_ujy, means.ln_gain_sd[self.groups] * self._faint_ujy)

        edges = setup.match.zone_edges(_MOST_ZONES)
        lattice_zones = np.searchsorted(edges, photometry.lattice.levels)
        if np.bincount(lattice_zones, minlength=len(edges) + 1).min() < _FEWEST_POINTS:
            edges, lattice_zones = edges[:0], 0 * lattice_zones
        self.zones = np.searchsorted(edges, photometry.galaxies.levels)
        profile, own = filters.responses[0, 0], np.einsum("aar->ar", means.excess)
        self.dependence = 1 + np.maximum(own @ profile**2, 0)
        self.clumping = 1 + np.maximum(own.sum(axis=1), 0)
        shift_ujy = np.sqrt(np.maximum(means.own_sd_ujy**2 - self.dependence * self.rms_ujy**2 / self.sizes, 0))
        surroundings = Surroundings(means, profile, sky)

        def errors(group: int, zone: int) -> Errors:
            level = float(np.median(photometry.lattice.levels[lattice_zones == zone]))
            return surroundings.errors(group, means.lattice_ujy[lattice_zones == zone], level, shift_ujy[group])

        self.errors = cache(errors)

    def labels_below(self, end: int) -> list[int]:
        """The labels under ``end`` that have a galaxy on the map. They belong to the first groups, in order."""
        return self.labels[self.labels < end].tolist()

    def mean(self, group: int, weights: np.ndarray | None = None) -> tuple[float, float, float]:
        """The mean over a group of flux times ``weights``; its error; and its scatter between samples of this size."""
        members, means = self.groups == group, self.means
        weights = members / self.sizes[group] * (1 if weights is None else weights)
        own, total = weights[members], weights.sum()
        uneven, noise_ujy = own - own.mean(), self.noise_ujy[group]
        faint = total * means.flux_ujy[group] + uneven @ self._faint_ujy[members]
        bright, variance = self.hosts.total(weights)
        variance += (total * means.flux_sd_ujy[group]) ** 2 + (self._bright_sd * bright) ** 2
        variance += self.dependence[group] * (uneven @ uneven) * noise_ujy**2
        sampling = len(own) * (own * self.flux_ujy[members]).var() - own @ own * noise_ujy**2
        return faint + bright, math.sqrt(variance), math.sqrt(max(sampling, 0))
