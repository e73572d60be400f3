"""What every experiment shares: arguments, a folder of finished cases, recipes and trained models."""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np

import radiocnn

DATASETS = Path(__file__).resolve().parent.parent / "datasets"
RANGE = ("1uJy", "100uJy")
TEST_SEED = 2027  # no model was trained, tuned or calibrated on maps of this seed
LIVE_POINTS = 120  # the same posterior as the default 300 give, sooner
KEPT_DRAWS = 1000


def arguments(description, parts, methods=None):
    """``parts`` maps names to functions of the parsed arguments. Runs those that were asked for, or all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)}")
    parser.add_argument(
        "--out", type=Path, default=Path("results"), help="finished cases wait here, so a rerun resumes"
    )
    parser.add_argument("--small", action="store_true", help="a few small cases, which show only that the script runs")
    parser.add_argument("--maps", type=int, help="how many maps to test, instead of the script's own number")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--samples", type=Path, default=os.environ.get("RADIOCNN_SAMPLE_DATA"), help="real maps")
    parser.add_argument("--setups", type=lambda text: text.split(","), help="only these WSClean set-ups")
    if methods:
        parser.add_argument("--methods", type=lambda text: text.split(","), default=methods, help=",".join(methods))
    given = parser.parse_args()
    if unknown := set(given.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()}")
    given.out = given.out / "small" if given.small else given.out
    given.out.mkdir(parents=True, exist_ok=True)
    with radiocnn.cluster(1 if given.small else given.workers):
        for name in given.parts or parts:
            print(f"\n## {name}\n", flush=True)
            parts[name](given)


def how_many(given, usual, small=2):
    return given.maps or (small if given.small else usual)


def cached(path, compute):
    """The JSON result of ``compute()``, kept at ``path``."""
    if not path.exists():
        text = json.dumps(compute(), default=lambda value: np.asarray(value).tolist())
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(text)
        draft.replace(path)
    return json.loads(path.read_text())


def answer(count, *arguments, **options):
    """Some draws from a counting function, its metadata and its CPU time; or the reason for its refusal."""
    start = time.process_time()
    try:
        counts = count(*arguments, **options)
    except radiocnn.Refusal as refusal:
        return {"refused": str(refusal)}
    return {
        "draws": counts.draws[:KEPT_DRAWS].round(3),
        "meta": counts.meta,
        "edges_ujy": counts.bins.edges_ujy,
        "mostly_prior": counts.table["mostly_prior"],
        "bright": counts.bright
        and {"edges_ujy": counts.bright.bins.edges_ujy, "draws": counts.bright.draws[:KEPT_DRAWS].round(3)},
        "seconds": time.process_time() - start,
    }


def recipe(name, given, **small):
    """A recipe from ``datasets``, shrunk to ``small`` under ``--small``."""
    loaded = radiocnn.load_recipe(DATASETS / f"{name}.toml")
    return loaded.resized(**({"pixels": 256, "calibration": 20, "test": 20} | small)) if given.small else loaded


def kept_model(given, label, make):
    """The model that ``make()`` returns or names, made once and then kept."""
    folder = given.out / "models" / label
    if not folder.exists():
        start = time.perf_counter()
        radiocnn.export_model(make(), folder)
        (folder / "seconds.txt").write_text(f"{time.perf_counter() - start:.0f}")
    return radiocnn.load_model(folder)


def seconds_to_make(model):
    """The wall time of the simulation, training, calibration and report of a kept model."""
    return int((Path(model.label) / "seconds.txt").read_text())


def training_set(given, name, network):
    return recipe(name, given, train=200 if network == "pooled" else 8, validation=2)


def short_training(given, network):
    """The settings that ``--small`` imposes."""
    return {"epochs": 1} | ({"filter_tiles": 64} if network == "pooled" else {}) if given.small else {}


def trained(given, name, network="pooled", variant="", **settings):
    """The model for a recipe in ``datasets``."""
    label = "-".join(filter(None, [name, network, variant]))
    options = {"network": network, "name": label, "settings": settings | short_training(given, network)}
    return kept_model(given, label, lambda: radiocnn.train(training_set(given, name, network), **options))


def measured(given, label, image, **options):
    """The model that ``measure`` makes for a map."""
    options |= {"quick": True, "training_maps": 200} if given.small else {}
    return kept_model(given, label, lambda: radiocnn.measure(image, name=label, **options).meta["model"])
