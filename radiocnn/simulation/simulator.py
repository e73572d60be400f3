"""Map number k of a recipe, as a pure function."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from bayes.curve import CountCurve
from radiocnn.runtime.allocator import keep_freed_memory
from radiocnn.simulation.imaging import Emission, Images, imager
from radiocnn.simulation.nuisances import Nuisances
from radiocnn.simulation.skies import (
    Sky,
    SourceList,
    Sources,
    density_field,
    draw_fluxes,
    draw_kinds,
    roughened,
    scatter,
)
from radiocnn.simulation.survey import Survey
from radiocnn.sky.bins import FluxBins

SPLITS = ("train", "validation", "calibration", "test")
GAUSSIAN_BELOW = 0.15  # of the noise
_BYTES_PER_PIXEL, _BYTES_PER_SOURCE = 130, 50


@dataclass(frozen=True, eq=False)
class Truth:
    """What one map was drawn from: its counts, its nuisances' standard normal variables, and its noise level."""

    curve: CountCurve
    nuisance_z: np.ndarray
    level: float


@dataclass(frozen=True, eq=False)
class SimulatedMap:
    truth: Truth
    images: Images
    sources: Sources
    population: Sources | None
    level: np.ndarray | float  # the noise over the survey's, at each pixel if it varies
    kinds: np.ndarray | None  # of the sources; None if all are points
    density: np.ndarray  # of the sources over its mean, on cells of two pixels


@dataclass(frozen=True, eq=False)
class Simulator:
    """A survey, a prior on skies and the nuisances, on square maps.

    Each map's noise is the survey's times a level that is log-uniform over ``levels``. Within a map it varies by
    the factor ``noise_contrast``, as in a primary-beam-corrected mosaic.

    An ``exploring`` simulator draws rougher counts than the prior does, and wider nuisances. A map hardly shows either,
    so within the prior an emulator would learn their slopes mostly from noise, and take that noise for information.
    """

    survey: Survey
    sky: Sky
    bins: FluxBins
    nuisances: Nuisances = field(default_factory=Nuisances)
    pixels: int = 2560
    seed: int = 0
    levels: tuple[float, ...] = (1.0, 1.0)
    noise_contrast: float = 1.0
    exploring: bool = False

    @property
    def faintest_ujy(self) -> float:
        """Fainter sources are simulated as Gaussian noise."""
        return min(self.bins.s_lo_ujy, GAUSSIAN_BELOW * self.survey.noise_ujy)

    @property
    def area_deg2(self) -> float:
        return self.pixels**2 * self.survey.pixel_deg2

    @property
    def bytes_per_map(self) -> float:
        """Roughly the peak memory of ``simulate`` for the prior's central sky."""
        n_sources = self.sky.centre.integrate(np.array([self.faintest_ujy, np.inf]))[0] * self.area_deg2
        return _BYTES_PER_PIXEL * self.pixels**2 + _BYTES_PER_SOURCE * n_sources

    def generator(self, split: str, k: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(SPLITS.index(split), k)))

    def simulate(
        self,
        split: str,
        k: int,
        population: CountCurve | Callable[[np.ndarray, np.random.Generator], Sources] | None = None,
        fixed: Mapping[str, np.ndarray | float] | None = None,
    ) -> SimulatedMap:
        """Map ``k`` of a split. A ``population`` is drawn on top of the sky and returned apart, down to any flux.

        It is their counts, or a function that places them given the density.
        Nuisances in ``fixed`` take those values instead of drawn ones.
        """
        keep_freed_memory()
        rng = self.generator(split, k)
        curve = self.sky.draw(rng)
        nuisance_z = rng.standard_normal(len(self.nuisances.names))
        if self.exploring:
            curve, nuisance_z = roughened(curve, rng), nuisance_z * self.nuisances.exploring
        truth = Truth(curve, nuisance_z, math.exp(rng.uniform(*np.log(self.levels))))
        values = self.nuisances.values(nuisance_z) | {
            name: np.atleast_1d(value) for name, value in (fixed or {}).items()
        }
        shape = (self.pixels, self.pixels)
        density = density_field(shape, self.survey.pixel_arcsec, float(values["clustering"][0]), rng)
        sources = self._sources(curve, density, rng)
        members = None
        if population is not None:
            own = rng.spawn(2)[1]  # so that the rest of the map stays as it is without them
            if isinstance(population, CountCurve):
                members = scatter(draw_fluxes(population, 1e-9, self.area_deg2, own), density, own)
            else:
                members = population(density, own)
            sources = sources + members
        level: np.ndarray | float = truth.level
        if self.noise_contrast > 1:
            wave = np.cos(2 * np.pi * np.arange(self.pixels, dtype=np.float32) / self.pixels)
            level = truth.level * self.noise_contrast ** ((wave[:, None] + wave) / 4)
        emission = self._emission(curve, sources, density, values, rng)
        images = imager(self.survey, shape).image(emission, values, level, rng)
        return SimulatedMap(truth, images, sources, members, level, emission.kinds, density)

    def noise_map(self, split: str, k: int, simulated: SimulatedMap) -> np.ndarray:
        """Another draw of a map's noise, with no sources: its Stokes V image."""
        values = self.nuisances.values(simulated.truth.nuisance_z)
        rng = self.generator(split, k).spawn(1)[0]
        return imager(self.survey, (self.pixels, self.pixels)).noise(values, simulated.level, rng)

    def _sources(self, curve: CountCurve, density: np.ndarray, rng: np.random.Generator) -> Sources:
        if not isinstance(self.sky, SourceList):
            return scatter(draw_fluxes(curve, self.faintest_ujy, self.area_deg2, rng), density, rng)
        if self.sky.x is None or self.sky.y is None:
            return scatter(self.sky.flux_ujy, density, rng)
        return Sources(self.sky.x, self.sky.y, self.sky.flux_ujy)

    def _emission(
        self,
        curve: CountCurve,
        sources: Sources,
        density: np.ndarray,
        values: dict[str, np.ndarray],
        rng: np.random.Generator,
    ) -> Emission:
        kinds = None
        if self.nuisances.size_scale or values["extended_fraction"][0]:
            kinds = draw_kinds(
                sources.flux_ujy, partial(self.nuisances.kinds, values, self.survey, self.bins.s_hi_ujy), rng
            )
        if isinstance(self.sky, SourceList):
            return Emission(sources, kinds)
        below = np.array([0, self.faintest_ujy])
        mean, shot_noise = (float(curve.integrate(below, power)[0]) * self.survey.pixel_deg2 for power in (1, 2))
        glow = (density * mean).repeat(2, axis=0).repeat(2, axis=1) if mean and values["clustering"][0] else mean
        return Emission(sources, kinds, glow, shot_noise)
