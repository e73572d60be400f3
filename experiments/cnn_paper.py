"""The CNN paper (arXiv:2306.15720) at full size, with its claims, and the pooled network on the same 160 maps."""

import json
from dataclasses import replace

import numpy as np
from common import (
    TEST_SEED,
    arguments,
    how_many,
    kept_model,
    recipe,
    seconds_to_make,
    short_training,
    trained,
    training_set,
)
from scores import ONE_A_TILE, coverage, geometric_mean, print_bins, print_table
from trials import network, try_methods

import radiocnn
from bayes.curve import unusual_skies

REGION_OF_INTEREST = [(0, 0), (0.2, 5), (-0.2, 5), (0.13, 50)]  # alpha and s0; the paper does not give its own
SPACE = {"filters_1": [8, 16], "filters_2": [8, 16, 32], "learning_rate": [3e-4, 1e-3, 3e-3]}


def tuned_settings(given):
    """The search runs on a sixth of the tiles."""

    def search():
        data, settings = training_set(given, "family-tuning", "paper"), short_training(given, "paper")
        options = {"algorithm": "hyperband", "space": SPACE, "trials": 1 if given.small else 13}
        return radiocnn.tune(data, network="paper", name="family-tuning", settings=settings, **options)

    winner = json.loads(kept_model(given, "family-tuning-paper", search).settings)
    return {name: winner[name] for name in SPACE} | {"patience": 33}


def models(given):
    settings = tuned_settings(given)
    print_table(["tuned", "value"], settings.items())
    makers = {
        "tuned": lambda: trained(given, "family", "paper", "tuned", **settings),
        "no-residual": lambda: trained(given, "family", "paper", "no-residual", use_residual=False, **settings),
        "pooled": lambda: trained(given, "free-pooled"),
        "pooled-brief": lambda: trained(given, "free-brief"),
    }
    return {label: makers[label]() for label in given.methods}


def test_sets(given):
    """For each set, its folder, its number of maps, and what makes map k. The domain's are those of networks.py."""
    fields = recipe("family", given, pixels=384).resized(seed=TEST_SEED)
    family = fields.simulator.sky

    def among(skies, seed):
        recipes = [replace(fields, simulator=replace(fields.simulator, sky=sky, seed=seed)) for sky in skies]
        return lambda k: radiocnn.mock_field(recipes[k % len(recipes)], k)

    region = [replace(family, alpha=(alpha,), s0_ujy=(s0,)) for alpha, s0 in REGION_OF_INTEREST]
    unusual = [replace(family, centre=curve, alpha=(0,)) for curve in unusual_skies(family.centre)]
    return {
        "domain": ("family", how_many(given, 57), among([family], TEST_SEED)),
        "region of interest": ("region", how_many(given, 100, 1), among(region, TEST_SEED + 1)),
        "out of family": ("unusual", 1 if given.small else 3, among(unusual, TEST_SEED + 2)),
    }


def claims(given):
    made = models(given)
    methods = {label: network(model) for label, model in made.items()}
    found = {label: {} for label in methods}
    for name, (folder, n_maps, make) in test_sets(given).items():
        truths, answers = try_methods(given.out / "networks" / folder, make, n_maps, methods)
        for label in methods:
            found[label][name], n_refused = coverage(answers[label], truths["realised"], ONE_A_TILE)
            print(f"{label} refused {n_refused} of the {n_maps} maps of the set '{name}'.")
    print()
    for label, sets in found.items():
        domain, region, _ = sets.values()
        residuals = np.vstack([np.median(one.draws, axis=1) - one.truth for one in sets.values()])
        ln_truth = np.log(domain.truth) - np.log(domain.truth).mean(axis=0)
        print_bins(
            {
                f"{label}: share of the region's maps within 30%": (np.abs(np.expm1(region.errors)) < 0.3).mean(axis=0),
                "sigma over all maps / the region's mean counts": residuals.std(axis=0) / region.truth.mean(axis=0),
                "slope of ln(estimate) on ln(truth)": 1 + (domain.errors * ln_truth).sum(0) / (ln_truth**2).sum(0),
                **{f"rms error, {name}": one.rms_error for name, one in sets.items()},
            }
        )
    rows = [
        [label, *(geometric_mean(one.rms_error) for one in sets.values()), seconds_to_make(made[label])]
        for label, sets in found.items()
    ]
    print_table(["mean error", *test_sets(given), "seconds to train"], rows)


if __name__ == "__main__":
    arguments(__doc__, {"models": models, "claims": claims}, ["tuned", "no-residual", "pooled", "pooled-brief"])
