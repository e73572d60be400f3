"""What a control image buys on fields that WSClean imaged. Each set-up's control belongs to a development field."""

import shutil
from functools import partial

import numpy as np
from common import RANGE, answer, arguments, cached, how_many, measured
from scores import COVERAGE_HEADER, coverage, coverage_row, geometric_mean, print_table
from wsclean import DEVELOPMENT_SEED, FOR_INFER, field, model_for
from wsclean_fields import FAULTY, SETUPS, image_control

import radiocnn

TEST_SEED = 14000
FIELDS = {"tapered": 40, "mosaic": 40, "masked": 40, "faulty": 20}  # 40 give a mean bias to 0.16 sigma


def control_for(given, name, bare=False):
    """A ``bare`` one is the same without its image of the noise."""
    image, companions, _ = field(given, name, DEVELOPMENT_SEED, 0)
    folder = given.out / "controls" / name
    if not folder.exists():
        radiocnn.control(image, flux_range=RANGE, out=folder, seed=TEST_SEED, **companions)
    image_control(folder, (SETUPS | FAULTY)[name], TEST_SEED - 1, 512 if given.small else 1280)
    if bare and not (copy := folder.with_name(f"{name}-bare")).exists():
        shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("noise.fits", "sky.fits"))
    return copy if bare else folder


def count(given, method, name, image, companions, controlled):
    control = {"control": control_for(given, name, controlled == "bare")} if controlled else {}
    if method == "pofd":
        return radiocnn.pofd(image, flux_range=RANGE, **companions, **control)
    own_image, own, _ = field(given, name, DEVELOPMENT_SEED, 0)
    model = (
        measured(given, f"{controlled}-{name}", own_image, flux_range=RANGE, **own, **control)
        if control
        else model_for(given, "tapered" if name in FAULTY else name)  # the same, but for the fault
    )
    return radiocnn.infer(image, model, **{key: file for key, file in companions.items() if key in FOR_INFER})


def scores(given, name, labels=None):
    rows = []
    for label in labels or given.methods:
        pairs, (method, _, controlled) = [], label.partition("-")
        for k in range(how_many(given, FIELDS[name], 1)):
            image, companions, truth = field(given, name, TEST_SEED, k)
            compute = partial(answer, count, given, method, name, image, companions, controlled)
            pairs.append((cached(image.with_name(f"{label}.json"), compute), truth))
        answers, truths = zip(*pairs, strict=True)
        found = coverage(answers, truths)[0]
        sigma, bias = np.median(found.ln_sigma[:, -6:], axis=0), max(found.pulls[:, -6:].mean(axis=0), key=abs)
        rows.append([*coverage_row(f"{name}, {label}", answers, truths)[:6], f"{bias:+.2f}", geometric_mean(sigma)])
    print_table([*COVERAGE_HEADER[:6], "of the top six", "sigma of the top six"], rows)


if __name__ == "__main__":
    arguments(
        __doc__,
        {name: partial(scores, name=name) for name in FIELDS}
        | {"bare": partial(scores, name="mosaic", labels=["network-bare", "pofd-bare"])},
        ["network", "network-controlled", "pofd", "pofd-controlled"],
    )
