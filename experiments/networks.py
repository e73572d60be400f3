"""The paper's network, the pooled network and P(D) on the same unseen maps: accuracy, coverage, cost and refusals."""

import time

import numpy as np
from common import (
    answer,
    arguments,
    cached,
    coverage,
    geometric_mean,
    how_many,
    print_bins,
    print_table,
    recipe,
    trained,
)
from scipy import ndimage

import radiocnn
from bayes.prior import SMOOTH, CountPrior

TEST_SEED = 2027  # no model was trained, tuned or calibrated on maps of this seed
RANGE = ("1uJy", "100uJy")
# A prototype with fixed pooled features, and the Fisher forecast for such features, on the same two sets.
TARGETS = {
    "family": {"prototype": [0.42, 0.27, 0.16, 0.088, 0.049, 0.036, 0.029, 0.021, 0.014, 0.009]},
    "free": {
        "prototype": [0.53, 0.39, 0.27, 0.17, 0.10, 0.065, 0.048, 0.036, 0.022, 0.013],
        "prototype, histogram alone": [0.76, 0.63, 0.50, 0.36, 0.24, 0.14, 0.071, 0.038, 0.026, 0.018],
        "Fisher forecast": [0.45, 0.30, 0.17, 0.083, 0.046, 0.040, 0.034, 0.023, 0.013, 0.011],
    },
}


def network(model):
    return lambda mock: radiocnn.infer(mock.restored, model, residual=mock.residual)


def pofd(fields, noise_known):
    """With the prior of the free set. The noise is 23 uJy within 5%, or is measured on a noise map to 0.3%."""
    prior = CountPrior.around(fields.simulator.sky.centre, (1, 100), SMOOTH)
    options = {
        "flux_range": RANGE,
        "model": prior,
        "live_points": 120,
        "nuisances": radiocnn.Nuisances(noise=0.003 if noise_known else 0.05),
    }
    return lambda mock: radiocnn.pofd(
        mock.restored,
        psf=mock.psf,
        residual=mock.residual,
        **options,
        **({"noise_map": mock.noise_map} if noise_known else {"noise": "23uJy"}),
    )


def compare(given, name, labels):
    """Each method's rms error of ln n against the sources that the maps really hold."""
    fields = recipe(name, given, pixels=384).resized(seed=TEST_SEED)
    makers = {
        "paper": lambda: network(trained(given, name, "paper")),
        "pooled": lambda: network(trained(given, "free-pooled")),
        "default": lambda: network(radiocnn.load_model("emu-paper")),
        "pofd": lambda: pofd(fields, False),
        "pofd-known-noise": lambda: pofd(fields, True),
    }
    methods = {label: makers[label]() for label in labels if label in given.methods}
    cases = {label: [] for label in methods}
    truths = []
    for k in range(how_many(given, 100)):
        made = []

        def mock(k=k, made=made):
            made.extend([] if made else [radiocnn.mock_field(fields, k)])
            return made[0]

        def timed(count):
            field, start = mock(), time.process_time()
            return answer(count, field) | {"seconds": time.process_time() - start}

        folder = given.out / "networks" / name
        truths.append(
            cached(folder / f"truth-{k}.json", lambda: {"realised": mock().realised, "expected": mock().expected})
        )
        for label, count in methods.items():
            cases[label].append(cached(folder / f"{label}-{k}.json", lambda count=count: timed(count)))
    errors, rows = {}, []
    one_a_tile = 1 / (128 * 7 / 3600) ** 2  # the paper's network may answer less, and is then scored as that
    for label, answers in cases.items():
        errors[label] = coverage(answers, [truth["realised"] for truth in truths], one_a_tile)[0].rms_error
        found, n_refused = coverage(answers, [truth["expected"] for truth in truths])
        held = (f"{found.in_hdi(p).mean():.0%}" for p in (0.68, 0.95))
        rows.append(
            [
                label,
                len(answers),
                n_refused,
                geometric_mean(errors[label]),
                *held,
                float(np.median([a["seconds"] for a in answers])),
            ]
        )
    print_bins(errors | TARGETS[name])
    print_table(["", "maps", "refused", "mean error", "68%", "95%", "CPU s a map"], rows)
    errors |= {label: np.array(row) for label, row in TARGETS[name].items()}
    spans = {"all bins": slice(10), "bins 3 to 10": slice(2, 10), "4 to 16 uJy": slice(3, 6)}
    pairs = [(a, b) for a in errors for b in ("pooled", "prototype, histogram alone") if b in errors and a != b]
    print_table(
        ["ratio of errors", *spans],
        [
            [f"{a} / {b}", *(geometric_mean((errors[a] / errors[b])[s]) for s in spans.values())]
            for a, b in pairs
            if b == "pooled" or "pofd" in a
        ],
    )


def family(given):
    compare(given, "family", ("paper", "pooled", "default"))


def free(given):
    compare(given, "free", given.methods)


def calibration(given):
    """The shipped model's intervals, on maps with all its nuisances."""
    model = radiocnn.load_model("emu-paper")
    data = model.recipe.resized(pixels=256 if given.small else None, seed=TEST_SEED)

    def compute():
        options = {"maps": how_many(given, 300, 20), "out": given.out / "calibration", "overwrite": True}
        found = radiocnn.calibrate(model, data, report_only=True, **options)
        return {name: found.table[name] for name in found.table.colnames} | {"gain": found.learned_gain}

    table = {
        name: np.reshape(column, (-1, 10)) for name, column in cached(given.out / "calibration.json", compute).items()
    }
    print_bins({"width without the learned filters, over that with them": table["gain"][0]})
    columns = {"hdi68": "68%", "hdi95": "95%", "rms_error": "rms error"}
    print_bins(
        {
            f"{title}, {n[0]} tiles": row
            for name, title in columns.items()
            for n, row in zip(table["n_tiles"], table[name], strict=True)
        }
    )


def refusals(given):
    """Faults that the header does not admit to, on maps of the shipped model's own prior and nuisances."""
    fields = radiocnn.load_recipe("emu-paper").resized(pixels=384 if given.small else None, seed=TEST_SEED)
    survey = fields.simulator.survey

    def case(k):
        mock, rng = radiocnn.mock_field(fields, k), np.random.default_rng(k)
        pixels = mock.restored.read()
        y, x = np.ogrid[: len(pixels), : len(pixels)]
        angle, period_px = rng.uniform(0, np.pi), 10 ** rng.uniform(0.7, 1.6)
        clouds = ndimage.gaussian_filter(
            rng.standard_normal(pixels.shape, "f4"), rng.uniform(2, 5) * survey.fwhm_px / 2.355, mode="wrap"
        )
        zoom = rng.choice([1.2, 1 / 1.2])
        faults = {
            "none": pixels,
            "beam 20% off": ndimage.zoom(pixels, zoom)[: len(pixels), : len(pixels)],
            "doubled noise": pixels + 3**0.5 * mock.noise_map.read(),
            "stripes": pixels + 11.5 * 2**0.5 * np.sin(2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / period_px),
            "diffuse emission": pixels + 11.5 * clouds / clouds.std(),
        }
        return {
            name: answer(radiocnn.infer, mock.restored.with_pixels(image), "emu-paper").get("refused")
            for name, image in faults.items()
        }

    cases = [cached(given.out / "refusals" / f"{k}.json", lambda k=k: case(k)) for k in range(how_many(given, 20, 1))]
    print_table(
        ["fault", "maps", "refused"], [[name, len(cases), sum(bool(c[name]) for c in cases)] for name in cases[0]]
    )


if __name__ == "__main__":
    parts = {
        "family": family,
        "free": free,
        "calibration": calibration,
        "refusals": refusals,
    }
    arguments(__doc__, parts, methods=["paper", "pooled", "default", "pofd", "pofd-known-noise"])
