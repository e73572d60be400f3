"""Do the default intervals hold on fields that WSClean imaged? Each set-up has one model, from its first field."""

import json
from functools import partial

from common import RANGE, answer, arguments, cached, how_many, measured, trained
from scores import COVERAGE_HEADER, ONE_A_TILE, coverage, coverage_row, median_seconds, print_bins, print_table
from wsclean_fields import SETUPS, make_field

import radiocnn

FIRST_SEED = 2000  # fields below this seed were used in development


def methods_for(given, name, image, companions):
    """``quick`` and the paper's network, trained on free-form counts, are tried on the CNN paper's set-up alone."""
    options = {"flux_range": RANGE, **companions}
    makers = {"network": lambda: measured(given, f"wsclean-{name}", image, **options)}
    if name == "tapered":
        makers["quick"] = lambda: measured(given, f"wsclean-{name}-quick", image, quick=True, **options)
        makers["paper"] = lambda: trained(given, "free", "paper")
    methods = {
        label: partial(radiocnn.infer, model=make(), residual=companions.get("residual"))
        for label, make in makers.items()
        if label in given.methods
    }
    return methods | ({"pofd": partial(radiocnn.pofd, **options)} if "pofd" in given.methods else {})


def fields(given):
    cases = {}
    for i, (name, setup) in enumerate(list(SETUPS.items())[: 1 if given.small else None]):
        for k in range(how_many(given, 10, 1)):
            folder = given.out / "wsclean" / f"{name}-{k}"
            companions = make_field(folder, setup, FIRST_SEED + 100 * i + k, 512 if given.small else 1280)
            image, truth = folder / "image.fits", json.loads((folder / "truth.json").read_text())["expected"]
            for label, count in methods_for(given, name, image, companions).items():
                found = cached(folder / f"{label}.json", partial(answer, count, image))
                for group in (name, "all")[: 1 + (label in ("network", "pofd"))]:
                    cases.setdefault(f"{label}, {group}", []).append((found, truth))
    columns = {name: list(zip(*pairs, strict=True)) for name, pairs in sorted(cases.items())}
    rows = [[*coverage_row(name, *pair), median_seconds(pair[0])] for name, pair in columns.items()]
    print_table([*COVERAGE_HEADER, "CPU s"], rows)
    found = {name: coverage(*pair, ONE_A_TILE)[0] for name, pair in columns.items()}
    print_bins({f"{name}: bias / sigma": one.pulls.mean(axis=0) for name, one in found.items() if "all" in name})
    print_bins({f"{name}: rms error": one.rms_error for name, one in found.items() if "tapered" in name})


if __name__ == "__main__":
    arguments(__doc__, {"fields": fields}, ["network", "quick", "paper", "pofd"])
