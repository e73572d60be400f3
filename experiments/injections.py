"""Sources injected into real maps: are they recovered as they are on simulated maps of the same size?"""

import math
from dataclasses import replace
from functools import cache, partial

import numpy as np
from common import LIVE_POINTS, TEST_SEED, answer, arguments, cached, how_many, measured
from scores import print_table

import radiocnn

REAL_MAPS = {"askap_SB9602_stokesI": {"frequency": "888MHz"}, "lotss_P205_400px": {}}
TOP = slice(7, 10)
INJECTIONS_A_SKY = 5
STAMP_BEAMS = 3


def injected(image, edges, n, rng):
    """The map with about ``n`` points per deg2 added to each of its top three bins, and how many each bin got."""
    pixels, pixel_arcsec = image.read(), image.pixel_arcsec
    area_deg2 = pixels.size * (pixel_arcsec / 3600) ** 2
    numbers = rng.poisson(n[TOP] * area_deg2)
    beam = image.pixel_beam
    for flux_ujy in np.repeat(edges[TOP], numbers) * (edges[1] / edges[0]) ** rng.random(numbers.sum()):
        dy, dx = ((np.arange(n) + 0.5 - n * rng.random()) * pixel_arcsec for n in pixels.shape)
        rows, columns = np.ix_(*(np.abs(offsets) < STAMP_BEAMS * beam.bmaj_arcsec for offsets in (dy, dx)))
        pixels[rows, columns] += flux_ujy * beam.response(dx[columns], dy[rows])
    return image.with_pixels(pixels), np.r_[np.zeros(TOP.start), numbers] / area_deg2


def twins(model, counts, area_deg2):
    """Simulated map j of the model's survey, with the real map's area and measured counts."""
    simulator = model.recipe.simulator
    prior, bins = simulator.sky, counts.bins
    offsets = np.log(counts.n / prior.centre.integrate(bins.edges_ujy))
    centre = prior.centre.times(np.exp(np.interp(prior.centre.ln_s, np.log(bins.centres_ujy), offsets)))
    simulator = replace(simulator, sky=replace(prior, centre=centre, modes=0 * prior.modes), levels=(1.0, 1.0))
    pixels = 2 * round(math.sqrt(area_deg2 / simulator.survey.pixel_deg2) / 2)
    fields = replace(model.recipe, simulator=simulator).resized(pixels=pixels, seed=TEST_SEED)
    return lambda j: radiocnn.mock_field(fields, j).restored


def recovered(given, label, count, sky, counts):
    """For each injection, the rise of the top three bins over the sources added; NaN where a map was refused."""

    def top(image):
        found = answer(count, image)
        return float(found["draws"][:, TOP].sum(axis=1).mean()) if "draws" in found else np.nan

    before, sky = cache(top), cache(sky)

    def case(k):
        image = sky(k // INJECTIONS_A_SKY)
        more, added = injected(image, counts.bins.edges_ujy, 2 * counts.n, np.random.default_rng([TEST_SEED, k]))
        return (top(more) - before(image)) / added.sum()

    folder = given.out / "injections"
    return np.array([cached(folder / f"{label}-{k}.json", partial(case, k)) for k in range(how_many(given, 100))])


def rows_for(given, name, header):
    real = radiocnn.read_map(given.samples / "maps" / f"{name}.fits", **header)
    model = measured(given, name, real)
    span = [f"{edge}uJy" for edge in model.bins.range_ujy]
    methods = {
        "network": partial(radiocnn.infer, model=model),
        "pofd": partial(radiocnn.pofd, flux_range=span, live_points=LIVE_POINTS),
    }
    for method in given.methods:
        counts = methods[method](real)
        print(f"{name}, {method}\n\n{counts}\n")
        skies = {"real": lambda j: real, "simulated": twins(model, counts, real.summary()["area_deg2"])}
        shares = [
            recovered(given, f"{name}-{method}-{kind}", methods[method], sky, counts) for kind, sky in skies.items()
        ]
        means = [float(np.nanmean(share)) for share in shares]
        yield [name, method, len(shares[0]), int(np.isnan(shares).sum()), *means, means[0] / means[1]]


def injections(given):
    if not (given.samples and given.samples.is_dir()):
        print("This needs real maps; give their folder with --samples.")
        return
    maps = list(REAL_MAPS.items())[: 1 if given.small else None]
    rows = [row for name, header in maps for row in rows_for(given, name, header)]
    print_table(["map", "method", "injections", "refused", "recovered, real", "simulated", "ratio"], rows)


if __name__ == "__main__":
    arguments(__doc__, {"injections": injections}, ["network", "pofd"])
