"""Teaches the shipped dense network on surveys from noise-limited to confusion-limited, and writes its weights."""

import numpy as np
from common import arguments
from scores import print_table

import radiocnn
from radiocnn.network.settings import PooledSettings
from radiocnn.preparation.masks import Thresholds
from radiocnn.summaries.teaching import SHIPPED_WEIGHTS, lessons, new_network, teach, untaught_summaries

SEED = 105
N_SURVEYS, TILES_PER_SURVEY = 30, 800
SETTINGS = PooledSettings(epochs=5, learning_rate=1e-2)
ASKAP = {"antennas": "askap", "latitude_deg": -26.697, "hour_angles_h": [-4, 4], "bandwidth_mhz": 288}


def recipe(k, rng):
    """Every second survey has ASKAP's dirty beam. The noise is 0.25 to 8 times a rough guess at the confusion."""
    beam_arcsec = np.exp(rng.uniform(*np.log([14, 40] if k % 2 else [5, 45])))
    noise_ujy = 0.035 * beam_arcsec**2 * np.exp(rng.uniform(*np.log([0.25, 8])))
    survey = {"frequency_mhz": 940, "noise_ujy": noise_ujy, "pixel_arcsec": beam_arcsec / rng.uniform(2.9, 5.2)}
    survey["clean"] = {"threshold_ujy": 5 * np.hypot(noise_ujy, 0.05 * beam_arcsec**2), "scales_px": [0]}
    if k % 2:
        weighting = {"robust": rng.uniform(-0.5, 0.7), "taper_arcsec": 0.9 * beam_arcsec}
        survey["array"] = ASKAP | weighting | {"declination_deg": rng.uniform(-65, -20)}
    else:
        survey["beam_arcsec"] = [beam_arcsec * rng.uniform(1, 1.4), beam_arcsec, rng.uniform(0, 180)]
    return radiocnn.load_recipe({"seed": SEED + k, "survey": survey, "maps": {"pixels": 256}})


def weights(given):
    rng, work, files, rows = np.random.default_rng(SEED), given.out / "pretraining", [], []
    network = new_network(SETTINGS).started(SEED, None)
    work.mkdir(exist_ok=True)
    for k in range(2 if given.small else N_SURVEYS):
        simulator = recipe(k, rng).simulator
        thresholds = Thresholds.of(simulator.survey, simulator.bins)
        summaries = untaught_summaries(simulator, thresholds, network)
        files += lessons(simulator, thresholds, summaries, 16 if given.small else TILES_PER_SURVEY, work)
        rows.append([str(simulator.survey), summaries.learned.rms_ujy / simulator.survey.noise_ujy])
    network, history = teach(network, files, SETTINGS, SEED, work)
    network.model.save_weights(work / SHIPPED_WEIGHTS.name if given.small else SHIPPED_WEIGHTS)
    print_table(["survey", "rms / noise"], rows)
    print_table(
        ["epoch", "loss", "validation"], [[i + 1, *pair] for i, pair in enumerate(zip(*history.values(), strict=True))]
    )


if __name__ == "__main__":
    arguments(__doc__, {"weights": weights})
