"""Do the default intervals hold on fields that WSClean imaged? Each set-up has one model, from a field of its own."""

import json
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
from common import RANGE, answer, arguments, cached, how_many, measured, trained
from scores import COVERAGE_HEADER, ONE_A_TILE, coverage, coverage_row, median_seconds, print_bins, print_table
from wsclean_fields import FAULTY, SETUPS, make_field, sky_simulator

import radiocnn
from radiocnn.calibration import discrepancy
from radiocnn.preparation.field import open_field
from radiocnn.preparation.levels import measure_levels
from radiocnn.preparation.primary_beam import require_no_fading

DEVELOPMENT_SEED, TEST_SEED = 2000, 11000  # each set-up's model comes from its first development field
PAPER_SEED = 3000  # the fields on which the paper's network is tried
AMPLITUDES = (0.0, 0.03, 0.06, 0.09)
FOR_INFER = ("residual", "primary_beam")


def seed_of(name, first_seed, k):
    return first_seed + 100 * list(SETUPS | FAULTY).index(name) + k


def field(given, name, first_seed, k):
    """The image, its companions and the true counts."""
    seed = seed_of(name, first_seed, k)
    folder = given.out / "wsclean" / f"{name}-{seed}"
    companions = make_field(folder, (SETUPS | FAULTY)[name], seed, 512 if given.small else 1280)
    return folder / "image.fits", companions, json.loads((folder / "truth.json").read_text())["expected"]


def setups(given):
    return given.setups or list(SETUPS)[: 1 if given.small else None]


def model_for(given, name, **options):
    image, companions, _ = field(given, name, DEVELOPMENT_SEED, 0)
    return measured(
        given,
        "-".join(["wsclean", name, *(f"{key}{value}" for key, value in options.items())]),
        image,
        flux_range=RANGE,
        **companions,
        **options,
    )


def count(given, method, name, image, companions, missed=None):
    """``missed`` takes the place of the method's own discrepancy."""
    if method == "pofd":
        with patch.object(discrepancy, "REAL_MAPS", missed or discrepancy.REAL_MAPS):
            return radiocnn.pofd(image, flux_range=RANGE, **companions, **({"live_points": 100} if missed else {}))
    if method == "paper":
        model = trained(given, "free", "paper")
    else:
        model = model_for(given, name, **({"quick": True} if method == "quick" else {}))
    files = {key: file for key, file in companions.items() if key in FOR_INFER}
    return radiocnn.infer(image, replace(model, discrepancy=missed or model.discrepancy), **files)


def answers(given, method, name, first_seed, ks, label="", missed=None, alone=False):
    """Each field's answer, and its truth."""
    pairs = []
    for k in ks:
        image, companions, truth = field(given, name, first_seed, k)
        compute = partial(answer, count, given, method, name, image, {} if alone else companions, missed)
        pairs.append((cached(image.with_name(f"{method}{label}.json"), compute), truth))
    return pairs


def print_groups(groups):
    columns = {name: list(zip(*pairs, strict=True)) for name, pairs in groups.items()}
    rows = [[*coverage_row(name, *pair), median_seconds(pair[0])] for name, pair in columns.items()]
    print_table([*COVERAGE_HEADER, "CPU s"], rows)
    return {name: coverage(*pair, ONE_A_TILE)[0] for name, pair in columns.items()}


def fields(given):
    groups, ks = {}, range(how_many(given, 10, 1))
    for method in [method for method in given.methods if method in ("network", "pofd")]:
        found = {f"{method}, {name}": answers(given, method, name, TEST_SEED, ks) for name in setups(given)}
        groups |= {f"{method}, all": [pair for pairs in found.values() for pair in pairs], **found}
        if method == "pofd" and not given.small:
            groups["pofd, forced, alone"] = answers(given, method, "forced", TEST_SEED, ks, "-alone", alone=True)
    found = print_groups(groups)
    print_bins({f"{name}: bias / sigma": one.pulls.mean(axis=0) for name, one in found.items() if "all" in name})


def bright(given):
    """The bins above the top one, pooled over those of the same fields."""
    rows = []
    for method in [method for method in given.methods if method in ("network", "pofd")]:
        groups = {}
        for name in setups(given):
            draws, truths = groups[name] = [], []
            for k, (found, _) in enumerate(answers(given, method, name, TEST_SEED, range(how_many(given, 10, 1)))):
                if own := found.get("bright"):
                    curve = sky_simulator(SETUPS[name]).sky.draw(np.random.default_rng(seed_of(name, TEST_SEED, k)))
                    draws += list(np.transpose(own["draws"]))
                    truths += list(curve.integrate(np.array(own["edges_ujy"])))
        groups = {"all": [[one for group in groups.values() for one in group[i]] for i in (0, 1)], **groups}
        for name, (draws, truths) in groups.items():
            found = radiocnn.Coverage(np.array(draws)[..., None], np.array(truths)[:, None])
            held = [f"{found.in_hdi(p).mean():.1%}" for p in (0.68, 0.95)]
            rows.append([f"{method}, {name}", len(truths), *held, found.pulls.mean(), np.median(found.ln_sigma)])
    print_table(["", "bins", "68%", "95%", "bias / sigma", "median sigma"], rows)


def accuracy(given):
    """Every method on the CNN paper's set-up. Its own network was trained on free-form counts."""
    ks = range(how_many(given, 10, 1))
    found = print_groups({method: answers(given, method, "tapered", PAPER_SEED, ks) for method in given.methods})
    print_bins({f"{name}: rms error": one.rms_error for name, one in found.items()})


def amplitudes(given):
    """The discrepancy in ln n is the amplitude under which the development fields' truths are most probable."""
    rows = []
    for method in [method for method in given.methods if method in ("network", "pofd")]:
        for amplitude in AMPLITUDES:
            missed, ks = replace(discrepancy.REAL_MAPS, counts=amplitude), range(1, 1 + how_many(given, 8, 1))
            pairs = [
                pair
                for name in setups(given)
                for pair in answers(given, method, name, DEVELOPMENT_SEED, ks, f"-{amplitude}", missed)
            ]
            found = coverage(*zip(*pairs, strict=True))[0]
            ln_density = -(0.5 * found.pulls**2 + np.log(found.ln_sigma)).mean()
            rows.append([*coverage_row(f"{method}, {amplitude}", *zip(*pairs, strict=True)), float(ln_density)])
    print_table([*COVERAGE_HEADER, "mean ln density"], rows)


def faults(given):
    """How often an image is refused for its primary beam, or for twice its model's noise."""

    def fades(image):
        try:
            require_no_fading([measure_levels(one := open_field(image), one.step()).fading], "")
        except radiocnn.Refusal:
            return True
        return False

    seen = {"uncorrected, alone": [], "corrected, or without a primary beam": []}
    noisy = []
    for name in setups(given):
        for k in range(how_many(given, 10, 1)):
            path, companions, _ = field(given, name, TEST_SEED, k)
            image = radiocnn.read_map(path)
            if "primary_beam" in companions:
                seen["uncorrected, alone"].append(fades(image))
                gain = radiocnn.read_map(companions["primary_beam"], flux=False).read_on(
                    image.wcs, next(image.windows())
                )
                image = image.with_pixels(image.read() / gain)
            elif name == "tapered" and "network" in given.methods:
                doubled = image.with_pixels(image.read() + 3**0.5 * radiocnn.read_map(companions["noise_map"]).read())
                noisy.append(answer(radiocnn.infer, doubled, model_for(given, name)))
            seen["corrected, or without a primary beam"].append(fades(image))
    seen["twice the noise"] = ["refused" in found for found in noisy]
    print_table(["image", "fields", "refused"], [[kind, len(found), sum(found)] for kind, found in seen.items()])


if __name__ == "__main__":
    parts = {"fields": fields, "bright": bright, "accuracy": accuracy, "faults": faults, "discrepancy": amplitudes}
    arguments(__doc__, parts, ["network", "quick", "paper", "pofd"])
