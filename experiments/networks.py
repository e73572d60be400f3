"""The paper's network, the pooled network and P(D) on the same unseen maps: accuracy, coverage and cost."""

from functools import partial

import numpy as np
from common import LIVE_POINTS, RANGE, TEST_SEED, arguments, how_many, recipe, trained
from matplotlib.figure import Figure
from scores import FLUX_UJY, ONE_A_TILE, coverage, geometric_mean, median_seconds, print_bins, print_table
from trials import network, try_methods

import radiocnn
from bayes.prior import SMOOTH, CountPrior

METHODS = ["paper", "pooled", "default", "pofd", "pofd-known-noise"]
# The figures to beat: a prototype with fixed pooled features, and the Fisher forecast for such features.
TARGETS = {
    "family": {"prototype": [0.42, 0.27, 0.16, 0.088, 0.049, 0.036, 0.029, 0.021, 0.014, 0.009]},
    "free": {
        "prototype": [0.53, 0.39, 0.27, 0.17, 0.10, 0.065, 0.048, 0.036, 0.022, 0.013],
        "its Fisher forecast": [0.45, 0.30, 0.17, 0.083, 0.046, 0.040, 0.034, 0.023, 0.013, 0.011],
    },
}
SPANS = {"all bins": slice(10), "bins 3 to 10": slice(2, 10), "4 to 16 uJy": slice(3, 6)}


def pofd(fields, noise_known):
    """With the prior of the free set. The noise is 23 uJy within 5%, or is measured on a noise map to 0.3%."""
    options = {
        "flux_range": RANGE,
        "model": CountPrior.around(fields.simulator.sky.centre, (1, 100), SMOOTH),
        "live_points": LIVE_POINTS,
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
    folder = given.out / "networks" / name
    truths, cases = try_methods(folder, partial(radiocnn.mock_field, fields), how_many(given, 100), methods)
    errors, rows = {}, []
    for label, answers in cases.items():
        errors[label] = coverage(answers, truths["realised"], ONE_A_TILE)[0].rms_error
        found, n_refused = coverage(answers, truths["expected"])
        held = (f"{found.in_hdi(p).mean():.0%}" for p in (0.68, 0.95))
        rows.append([label, len(answers), n_refused, geometric_mean(errors[label]), *held, median_seconds(answers)])
    limit = {}
    if name == "free" and "pooled" in methods:
        limit = {"Fisher limit": radiocnn.forecast(trained(given, "free-pooled"), 25).meta["fisher_ln_sigma"]}
    plot(errors, limit, given.out / f"{name}.png")
    errors |= limit | TARGETS[name]
    print_bins(errors)
    print_table(["", "maps", "refused", "mean error", "68%", "95%", "CPU s a map"], rows)
    if "pooled" in errors:
        ratios = {label: np.divide(row, errors["pooled"]) for label, row in errors.items() if label != "pooled"}
        rows = [[label, *(geometric_mean(ratio[span]) for span in SPANS.values())] for label, ratio in ratios.items()]
        print_table(["error over pooled's", *SPANS], rows)


def plot(errors, limit, path):
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for label, row in errors.items():
        axes.loglog(FLUX_UJY, row, "o-", label=label, markersize=4)
    for row in limit.values():
        axes.loglog(FLUX_UJY, row, "k:", label="Fisher limit of the\npooled features")
    axes.set(xlabel="flux density, uJy", ylabel="rms of ln(estimate / truth)")
    axes.set_xticks(FLUX_UJY, [f"{flux:.2g}" for flux in FLUX_UJY])
    axes.set_xticks([], minor=True)
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=110)


def family(given):
    compare(given, "family", ("paper", "pooled", "default"))


def free(given):
    compare(given, "free", METHODS)


if __name__ == "__main__":
    arguments(__doc__, {"family": family, "free": free}, METHODS)
