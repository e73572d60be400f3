"""Do the default intervals hold on fields that WSClean imaged? Each set-up has one model, from a field of its own."""

import json
from functools import partial

from common import RANGE, answer, arguments, cached, how_many, measured, trained
from scores import COVERAGE_HEADER, ONE_A_TILE, coverage, coverage_row, median_seconds, print_bins, print_table
from wsclean_fields import SETUPS, make_field

import radiocnn

MODEL_SEED, FIRST_SEED = 2000, 3000  # fields below the second were used in development


def field(given, name, seed):
    """The image, its companions and the true counts."""
    folder = given.out / "wsclean" / f"{name}-{seed}"
    companions = make_field(folder, SETUPS[name], seed, 512 if given.small else 1280)
    return folder / "image.fits", companions, json.loads((folder / "truth.json").read_text())["expected"]


def models_for(given, name, seed):
    """``quick`` and the paper's network, trained on free-form counts, are tried on the CNN paper's set-up alone."""
    image, companions, _ = field(given, name, seed)
    measure = partial(measured, given, image=image, flux_range=RANGE, **companions)
    makers = {"network": partial(measure, f"wsclean-{name}")}
    if name == "tapered":
        makers["quick"] = partial(measure, f"wsclean-{name}-quick", quick=True)
        makers["paper"] = partial(trained, given, "free", "paper")
    return {label: make() for label, make in makers.items() if label in given.methods}


def fields(given):
    cases = {}
    for i, name in enumerate(list(SETUPS)[: 1 if given.small else None]):
        models = models_for(given, name, MODEL_SEED + 100 * i)
        for k in range(how_many(given, 10, 1)):
            image, companions, truth = field(given, name, FIRST_SEED + 100 * i + k)
            methods = {
                label: partial(radiocnn.infer, model=model, residual=companions.get("residual"))
                for label, model in models.items()
            }
            if "pofd" in given.methods:
                methods["pofd"] = partial(radiocnn.pofd, flux_range=RANGE, **companions)
            for label, count in methods.items():
                found = cached(image.with_name(f"{label}.json"), partial(answer, count, image))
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
