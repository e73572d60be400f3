"""Do the default intervals hold on our own clustered, resolved skies, with uneven noise and ragged blanks?"""

from dataclasses import replace
from functools import partial

import numpy as np
from common import LIVE_POINTS, RANGE, TEST_SEED, arguments, how_many, measured, recipe
from scipy import ndimage
from scores import COVERAGE_HEADER, coverage, coverage_row, print_bins, print_table
from trials import try_methods

import radiocnn

BLANK_FRACTION = 0.3


def ragged(fields, k):
    """A map that is blank in patches about a degree across."""
    mock = radiocnn.mock_field(fields, k)
    pixels = mock.restored.read()
    patches = ndimage.zoom(np.random.default_rng(k).standard_normal((6, 6)), len(pixels) / 6, order=2)
    pixels[patches < np.quantile(patches, BLANK_FRACTION)] = np.nan
    return replace(mock, restored=mock.restored.with_pixels(pixels))


def mosaics(given):
    """Each kind of input has one model, which ``measure`` makes from the first field."""
    make = partial(ragged, recipe("mosaics", given, pixels=512).resized(seed=TEST_SEED + 4))
    first, methods = make(0), {}
    for kind, names in {"every file": ("residual", "rms_map", "psf", "noise_map"), "alone": ()}.items():

        def files(mock, names=names):
            return {name: getattr(mock, name) for name in names}

        label = f"mosaics-{kind.split()[-1]}"
        if "network" in given.methods:
            model = measured(given, label, first.restored, flux_range=RANGE, **files(first))
            methods[f"network, {kind}"] = lambda mock, model=model, names=names: radiocnn.infer(
                mock.restored, model, **files(mock, names[:2])
            )
        if "pofd" in given.methods:
            methods[f"pofd, {kind}"] = lambda mock, names=names: radiocnn.pofd(
                mock.restored, flux_range=RANGE, live_points=LIVE_POINTS, **files(mock, names)
            )
    truths, answers = try_methods(given.out / "mosaics", make, how_many(given, 100, 1), methods)
    print_table(COVERAGE_HEADER, [coverage_row(label, found, truths["expected"]) for label, found in answers.items()])
    widths = {label: np.median(coverage(found, truths["expected"])[0].ln_sigma, 0) for label, found in answers.items()}
    print_bins(
        {
            f"{m}: width alone / with every file": widths[f"{m}, alone"] / widths[f"{m}, every file"]
            for m in given.methods
        }
    )


if __name__ == "__main__":
    arguments(__doc__, {"mosaics": mosaics}, ["network", "pofd"])
