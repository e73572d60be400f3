"""Everything that the calibration report shows of a model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from astropy.table import Table, vstack

from bayes.curve import CountCurve, unusual_skies
from radiocnn.calibration.coverage import Coverage
from radiocnn.calibration.paper_errors import Residuals
from radiocnn.data.recipe import LabelledMap
from radiocnn.data.store import MapSource
from radiocnn.data.tiles import label
from radiocnn.model.evaluation import Trials, run_trials
from radiocnn.model.model import Model
from radiocnn.runtime.parallel import parallel_map
from radiocnn.runtime.progress import tracked
from radiocnn.simulation.skies import Family
from radiocnn.sky.bins import N_BINS

FORMAT_VERSION = 1
_BUMP = 0.5
_PROBE_PIXELS, _PROBE_DRAWS = 1280, 100


@dataclass(frozen=True, eq=False)
class Assessment:
    """``bump_response`` (bumped bin, answering bin) is the rise in ln n when one bin gains 50%, over ln 1.5."""

    model: Model
    trials: Trials
    example: LabelledMap
    bump_response: np.ndarray
    unusual: Residuals

    @cached_property
    def coverages(self) -> list[Coverage]:
        """One for each of ``trials.n_tiles``."""
        return [self.trials.coverage(self.model, area) for area in range(len(self.trials.n_tiles))]

    @property
    def residuals(self) -> Residuals:
        """A network that answers for the whole map is taken to predict that answer in every tile."""
        if self.trials.predicted.size:
            return self.trials.residuals()
        return _map_wide(np.median(self.coverages[-1].draws, axis=1) * self.model.tile_deg2, self.trials.labels)

    @cached_property
    def learned_gain(self) -> np.ndarray | None:
        return self.model.learned_gain(self.trials.n_tiles[-1] * self.model.tile_deg2)

    @cached_property
    def table(self) -> Table:
        """A row for each area and bin."""
        parts = [
            Table(
                {
                    "n_tiles": np.full(N_BINS, n_tiles),
                    "flux_ujy": self.model.bins.centres_ujy,
                    "rms_error": coverage.rms_error,
                    "ln_sigma": np.sqrt((coverage.ln_sigma**2).mean(axis=0)),
                    "bias_sigma": coverage.pulls.mean(axis=0),
                    "hdi68": coverage.in_hdi(0.68).mean(axis=0),
                    "hdi95": coverage.in_hdi(0.95).mean(axis=0),
                    "sigma1": coverage.in_sigma(1).mean(axis=0),
                    "sigma2": coverage.in_sigma(2).mean(axis=0),
                }
            )
            for n_tiles, coverage in zip(self.trials.n_tiles, self.coverages, strict=True)
        ]
        table = vstack(parts)
        table.meta = {"format_version": FORMAT_VERSION, "model": self.model.label, "n_maps": len(self.trials.truth)}
        return table


def assess(model: Model, data: MapSource, work: Path) -> Assessment:
    trials = run_trials(model, data, "test", work)
    centre, edges = model.recipe.simulator.sky.centre, model.bins.edges_ujy
    covered = centre.integrate(edges) > 0
    bumps = [centre.between(*edges[i : i + 2]).times(_BUMP) if covered[i] else None for i in range(N_BINS)]
    probes = [(centre, bump) for bump in (None, *bumps)] + [(sky, None) for sky in unusual_skies(centre, edges[0])]
    results = tracked(
        parallel_map(partial(_probe, replace(model, calibration=None)), probes), "Probing with bumps", len(probes)
    )
    answers, labels = map(np.array, zip(*results, strict=True))
    ln_n = np.log(np.maximum(answers[: 1 + N_BINS], 1e-2))
    response = (ln_n[1:] - ln_n[0]) / math.log(1 + _BUMP)
    return Assessment(
        model, trials, data.get("test", 0), response, _map_wide(answers[1 + N_BINS :], labels[1 + N_BINS :])
    )


def _map_wide(per_tile: np.ndarray, labels: np.ndarray) -> Residuals:
    return Residuals(labels * (per_tile / np.maximum(labels.mean(axis=1), 1e-9))[:, None], labels)


def _probe(model: Model, skies: tuple[CountCurve, CountCurve | None]) -> tuple[np.ndarray, np.ndarray]:
    """The answer per tile and the labels. Maps of one sky have the same sources and noise, bar the added ones."""
    simulator = model.recipe.simulator_of("test")
    simulator = replace(simulator, sky=Family(skies[0]), pixels=min(simulator.pixels, _PROBE_PIXELS), levels=(1.0, 1.0))
    made = simulator.simulate("test", 0, skies[1])
    tiles = model.network.summarise(model.preparer.simulated(made.images.restored, made.images.residual, 1.0))
    draws = model.estimate(tiles, False, _PROBE_DRAWS, np.random.default_rng(0)).draws
    return np.median(draws, axis=0) * model.tile_deg2, label(made.sources, simulator.pixels, model.bins)
