"""Answers against truths, as Markdown tables."""

import numpy as np

import radiocnn

FLUX_UJY = radiocnn.FluxBins().centres_ujy
COVERAGE_HEADER = ["", "maps", "refused", "68%", "95%", "worst bias / sigma", "sigma, bin 6", "bin 8", "bin 10"]
ONE_A_TILE = 1 / (128 * 7 / 3600) ** 2  # the paper's network may answer less, and is then scored as that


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
    worst = f"{bias[np.abs(bias).argmax()]:+.2f}"
    return [name, len(answers), n_refused, *held, worst, *(f"{sigma[i]:.2g}" for i in (5, 7, 9))]


def median_seconds(answers):
    return float(np.median([case["seconds"] for case in answers if "seconds" in case]))


def geometric_mean(values):
    return float(np.exp(np.log(values).mean()))


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print(flush=True)


def print_bins(rows):
    """``rows`` maps a name to a value for each of the ten bins."""
    print_table(["uJy", *map(float, FLUX_UJY)], [[name, *map(float, values)] for name, values in rows.items()])
