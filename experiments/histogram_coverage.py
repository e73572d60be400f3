"""Do the intervals of ``pofd`` and ``stack`` hold the truth, for skies drawn from a prior?"""

from dataclasses import replace

import numpy as np
from common import LIVE_POINTS, RANGE, answer, arguments, cached, how_many, recipe
from scores import COVERAGE_HEADER, coverage_row, print_table

import radiocnn
from bayes.prior import CountPrior, Spread, draw_curves

POPULATION_PER_DEG2 = 12_000
POPULATION_SPREAD = Spread(faint=3.0, bright=3.0, length_dex=0.7, narrow=1.0)  # far wilder than stack's prior
MOST_OF_THE_SKY = 0.5
OPTIONS = {"flux_range": RANGE, "live_points": LIVE_POINTS}
POISSON_MAPS = 20  # enough to show how far off it is


def draw_population(simulator, k):
    """A population of any shape. One that would outshine half the rest of the sky could be no part of it."""
    centre = simulator.sky.centre.between(0, 5000)
    prior = CountPrior.around(centre, simulator.bins.range_ujy, POPULATION_SPREAD)
    rng, edges = np.random.default_rng([simulator.seed, k]), np.geomspace(10, 5000, 10)
    while True:
        curve = draw_curves(prior, 1, rng)[0]
        curve = curve.times(POPULATION_PER_DEG2 / curve.total())
        if (curve.integrate(edges) < MOST_OF_THE_SKY * centre.integrate(edges)).all():
            return curve


def pofd(given):
    fields = recipe("histograms", given, pixels=512)

    def case(k):
        mock = radiocnn.mock_field(fields, k)
        likelihoods = ("covariance", "poisson")[: 1 + (k < POISSON_MAPS)]
        options = {"noise_map": mock.noise_map, **OPTIONS}
        return {"truth": mock.expected} | {
            name: answer(radiocnn.pofd, mock.restored, likelihood=name, **options) for name in likelihoods
        }

    report(given, "pofd", case, {"covariance": "pofd", "poisson": "pofd, Poisson likelihood"})


def stack(given):
    fields = recipe("histograms", given, pixels=512)

    def case(k):
        population = draw_population(fields.simulator, k)
        mock = radiocnn.mock_field(fields, k, "calibration", population)
        x, _ = mock.catalogue.pixels(mock.restored.wcs)
        left = x < mock.restored.shape[1] / 2 - 0.5
        half = replace(mock.catalogue, ra_deg=mock.catalogue.ra_deg[left], dec_deg=mock.catalogue.dec_deg[left])
        footprint = np.zeros(mock.restored.shape, np.float32)
        footprint[:, : mock.restored.shape[1] // 2] = 1
        options = {"noise_map": mock.noise_map, **OPTIONS}
        return {
            "truth": population.integrate(mock.bins.edges_ujy),
            "whole": answer(radiocnn.stack, mock.restored, mock.catalogue, **options),
            "half": answer(
                radiocnn.stack, mock.restored, half, footprint=mock.restored.with_pixels(footprint), **options
            ),
        } | (
            {
                "poisson": answer(
                    radiocnn.stack, mock.restored, mock.catalogue, method="low-density", likelihood="poisson", **options
                )
            }
            if k < POISSON_MAPS
            else {}
        )

    report(
        given,
        "stack",
        case,
        {"whole": "stack", "half": "stack, half uncatalogued", "poisson": "stack, two steps with Poisson likelihood"},
    )


def report(given, name, case, labels):
    cases = [
        cached(given.out / "coverage" / f"{name}-{k}.json", lambda k=k: case(k)) for k in range(how_many(given, 100, 1))
    ]
    pairs = {label: [(found[key], found["truth"]) for found in cases if key in found] for key, label in labels.items()}
    print_table(COVERAGE_HEADER, [coverage_row(label, *zip(*found, strict=True)) for label, found in pairs.items()])


if __name__ == "__main__":
    arguments(__doc__, {"pofd": pofd, "stack": stack})
