"""What the dense network adds to the fixed features, how much its seed matters, and what a search finds."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import wsclean
from common import DATASETS, TEST_SEED, arguments, cached, how_many, kept_model, seconds_to_make
from scores import print_bins, print_table
from wsclean import field, model_for

import radiocnn
from radiocnn.emulation.streaming import fit_head, simulated_features
from radiocnn.model.training import settings_of, train_model
from radiocnn.runtime.parallel import parallel_map

SEED, N_DRAWS = 106, 200
SURVEYS = ("emu-paper", "mightee")


def recipe(given, preset, **sizes):
    """With every nuisance. For emu-paper it is the shipped model's."""
    maps = {"pixels": 512, "train": 6000, "validation": 30, "calibration": 20, "test": 20, "test_pixels": 1920}
    mightee = {"base": "mightee", "seed": SEED, "maps": maps | sizes}
    loaded = radiocnn.load_recipe(mightee if preset == "mightee" else DATASETS / "emu-paper-model.toml")
    return loaded.resized(pixels=256, train=150, validation=20) if given.small else loaded


def both_models(given, preset):
    """With the learned features and without, from the same simulations; neither is calibrated."""
    data = recipe(given, preset)
    settings = settings_of("pooled", {"filter_tiles": 32} if given.small else None)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        learned = kept_model(given, f"{preset}-learned", lambda: train_model(data, settings, 0, work)[0])

        def fixed():
            network = learned.network
            table = simulated_features(data, learned.preparer, network.summaries, network.inputs, work)
            table |= {name: table[name][..., : network.summaries.n_fixed] for name in ("features", "pulls")}
            summaries = network.summaries.with_learned(None)
            emulator = fit_head(table, summaries, network.inputs, settings, 0)
            return replace(learned, network=replace(network, summaries=summaries, emulator=emulator))

        return {"fixed": kept_model(given, f"{preset}-fixed", fixed), "learned": learned}


def try_map(models, folder, k):
    """The last of the ``models`` reads the map for them all, if they have its sums or the first of them."""

    def compute():
        last = list(models.values())[-1]
        made = replace(last.recipe, simulator=replace(last.recipe.simulator, seed=TEST_SEED, levels=(1.0, 1.0))).get(
            "test", k
        )
        found = {"truth": made.truth.curve.integrate(last.bins.edges_ujy)}
        tiles = last.network.summarise(last.preparer.simulated(made.restored, made.residual, 1.0))
        for name, model in models.items():
            summaries = model.network.summaries
            if summaries.learned and model is not last:
                own = model.network.summarise(model.preparer.simulated(made.restored, made.residual, 1.0))
            else:
                own = replace(tiles, sums=tiles.sums[:, : summaries.sums_of(summaries.blocks[-1]).stop])
            found[name] = model.estimate(own, False, N_DRAWS, np.random.default_rng(k)).draws.round(3)
        return found

    return cached(folder / f"{k}.json", compute)


def compare(given, label, models, n_maps):
    found = list(parallel_map(partial(try_map, models, given.out / "dense" / label), range(how_many(given, n_maps))))
    truth = np.array([one["truth"] for one in found])
    coverages = {name: radiocnn.Coverage(np.array([one[name] for one in found]), truth) for name in models}
    first, last = coverages.values()
    gains = first.rms_error / last.rms_error
    print_bins({f"{label}, {name}": one.rms_error for name, one in coverages.items()} | {"ratio": gains})
    rows = [[name, *(f"{one.in_hdi(p).mean():.1%}" for p in (0.68, 0.95))] for name, one in coverages.items()]
    print_table(["uncalibrated", "68% held", "95% held"], rows)
    print(f"In the top three bins the ratio is {np.exp(np.log(gains[-3:]).mean()):.2f}.\n")


def gain(given):
    for preset in [preset for preset in SURVEYS if preset in given.methods]:
        compare(given, preset, both_models(given, preset), 100)


def seeds(given):
    """Four runs of ``measure`` on one field, each then counting five others."""
    models = [model_for(given, "tapered", **({"seed": seed} if seed else {})) for seed in range(4)]
    offsets = []
    for k in range(how_many(given, 5, 1)):
        image, companions, _ = field(given, "tapered", wsclean.TEST_SEED, k)
        found = [radiocnn.infer(image, model, residual=companions["residual"]) for model in models]
        ln_n, measured = np.log([one.n for one in found]), ~np.any([one.table["mostly_prior"] for one in found], axis=0)
        offsets += list(
            ((ln_n - ln_n.mean(axis=0)) / np.mean([one.ln_sigma for one in found], axis=0))[:, measured].ravel()
        )
    print_table(
        ["from the four's mean, in sigma", "rms", "largest"],
        [["measured bins", np.std(offsets), np.abs(offsets).max()]],
    )


def search(given):
    """On mightee, with short trainings, against the default architecture under the same budget."""
    data, fixed = recipe(given, "mightee", train=800, test_pixels=640), {"filter_tiles": 32 if given.small else 800}
    options = {"settings": fixed, "seed": SEED}
    trials = 1 if given.small else 5
    models = {
        "untuned": kept_model(given, "untuned", lambda: radiocnn.train(data, name="untuned", **options)),
        "tuned": kept_model(
            given, "tuned", lambda: radiocnn.tune(data, name="tuned", trials=trials, budget="1h", **options)
        ),
    }
    print(f"The search took {seconds_to_make(models['tuned'])} s, and chose {models['tuned'].settings}.\n")
    compare(given, "search", {name: replace(model, calibration=None) for name, model in models.items()}, 100)


if __name__ == "__main__":
    arguments(__doc__, {"gain": gain, "seeds": seeds, "search": search}, list(SURVEYS))
