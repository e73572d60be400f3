"""Do ten results of one sky, combined, match one fit of it all?

Each sky is a 25 deg2 map of ``emu-paper`` with every nuisance, cut into ten fields. So the fields share their
systematic errors, as those of one survey do.
"""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from common import LIVE_POINTS, RANGE, TEST_SEED, answer, arguments, cached, how_many
from scores import COVERAGE_HEADER, coverage, coverage_row, geometric_mean, print_table

import radiocnn

SURVEY = "emu-paper"
FIRST_SKY = 100  # `combine` was developed on earlier ones


def cut(image, n_rows, n_columns):
    rows, columns = (
        [slice(i * side // n, (i + 1) * side // n) for i in range(n)]
        for side, n in zip(image.shape, (n_rows, n_columns), strict=True)
    )
    pixels = image.read()
    return [replace(image.with_pixels(pixels[place]), wcs=image.wcs[place]) for place in product(rows, columns)]


def one_sky(given, method, k):
    recipe = radiocnn.load_recipe(SURVEY).resized(seed=TEST_SEED)
    mock = radiocnn.mock_field(replace(recipe, test_pixels=640 if given.small else 2560), k)

    def count(image, residual, noise_map):
        if method == "network":
            return radiocnn.infer(image, SURVEY, residual=residual)
        files = {"residual": residual, "noise_map": noise_map, "psf": mock.psf}
        return radiocnn.pofd(image, flux_range=RANGE, live_points=LIVE_POINTS, **files)

    maps, results = (mock.restored, mock.residual, mock.noise_map), []
    for files in zip(*(cut(one, 2, 1 if given.small else 5) for one in maps), strict=True):
        try:
            results.append(count(*files))
        except radiocnn.Refusal as refusal:
            return {"refused": str(refusal)}
    combined = partial(answer, radiocnn.combine, results, live_points=LIVE_POINTS)
    found = {"one fit": answer(count, *maps), "combined": combined(), "--independent": combined(independent=True)}
    return found | {"one field": answer(lambda: results[0]), "truth": mock.expected}


def ten(given):
    rows = []
    for method in given.methods:
        skies = [
            cached(given.out / "combining" / f"{method}-{k}.json", partial(one_sky, given, method, k))
            for k in range(FIRST_SKY, FIRST_SKY + how_many(given, 20, 1))
        ]
        truths = [sky.get("truth") for sky in skies]
        for name in ("one field", "one fit", "combined", "--independent"):
            cases = [sky.get(name, sky) for sky in skies]
            pairs = [
                (sky[name], sky["one fit"])
                for sky in skies
                if all("draws" in sky.get(n, ()) for n in (name, "one fit"))
            ]
            ours, theirs = (coverage(side, np.ones((len(side), 10)))[0].ln_sigma for side in zip(*pairs, strict=True))
            by_bin = np.median(ours / theirs, axis=0)
            widths = [f"{by_bin.min():.2f} to {by_bin.max():.2f}", geometric_mean(ours / theirs)]
            rows.append([*coverage_row(f"{method}, {name}", cases, truths), *widths])
    print_table([*COVERAGE_HEADER, "sigma over one fit's, by bin", "overall"], rows)


if __name__ == "__main__":
    arguments(__doc__, {"ten": ten}, ["network", "pofd"])
