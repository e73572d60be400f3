"""What the experiments share: arguments, a folder of finished cases, and tables."""

import argparse
import json
import os
from pathlib import Path

import numpy as np

import radiocnn

DATASETS = Path(__file__).resolve().parent.parent / "datasets"
FLUX_UJY = radiocnn.FluxBins().centres_ujy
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
    """Some draws from a counting function and its metadata, or the reason for its refusal."""
    try:
        counts = count(*arguments, **options)
    except radiocnn.Refusal as refusal:
        return {"refused": str(refusal)}
    return {
        "draws": counts.draws[:KEPT_DRAWS].round(3),
        "meta": counts.meta,
        "mostly_prior": counts.table["mostly_prior"],
    }


def coverage(answers, truths, floor=1e-3):
    """Over the maps that were answered, and the number refused."""
    kept = [(case["draws"], truth) for case, truth in zip(answers, truths, strict=True) if "draws" in case]
    if not kept:
        raise SystemExit(f"Every map was refused: {answers[0]['refused']}")
    return radiocnn.Coverage(*map(np.array, zip(*kept, strict=True)), floor), len(answers) - len(kept)


def coverage_row(name, answers, truths):
    found, n_refused = coverage(answers, truths)
    held = [f"{found.in_hdi(p).mean():.1%}" for p in (0.68, 0.95)]
    bias = found.pulls.mean(axis=0)
    sigma = np.median(found.ln_sigma, axis=0)
    return [
        name,
        len(answers),
        n_refused,
        *held,
        f"{bias[np.abs(bias).argmax()]:+.2f}",
        *(f"{sigma[i]:.2g}" for i in (5, 7, 9)),
    ]


COVERAGE_HEADER = ["", "maps", "refused", "68%", "95%", "worst bias / sigma", "sigma, bin 6", "bin 8", "bin 10"]


def geometric_mean(values):
    return float(np.exp(np.log(values).mean()))


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print(flush=True)


def print_bins(rows):
    """``rows`` maps a name to a value for each of the ten bins."""
    print_table(["uJy", *map(float, FLUX_UJY)], [[name, *map(float, values)] for name, values in rows.items()])


def recipe(name, given, **small):
    """A recipe from ``datasets``, shrunk to ``small`` under ``--small``."""
    loaded = radiocnn.load_recipe(DATASETS / f"{name}.toml")
    return loaded.resized(**({"pixels": 256, "calibration": 20, "test": 20} | small)) if given.small else loaded


def trained(given, name, network="pooled", **settings):
    """The model for a recipe in ``datasets``, trained once and then kept."""
    label = "-".join([name, network, *(f"{key}-{value}" for key, value in settings.items())])
    folder = given.out / "models" / label
    if not folder.exists():
        data = recipe(name, given, train=200 if network == "pooled" else 8, validation=2)
        quick = {"epochs": 1} | ({"filter_tiles": 64} if network == "pooled" else {})
        radiocnn.train(
            data, network=network, name=label, settings=settings | (quick if given.small else {}), out=folder
        )
    return radiocnn.load_model(folder)
