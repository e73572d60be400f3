"""Surveys that others made, against what is known of their counts: NVSS, FIRST and the SKA's Data Challenge 1.

``--samples`` names a folder that holds ``nvss`` and ``first``, each with ``fields.csv`` and ``centres.reg``, and
``sdc1``, with ``image.fits``, ``primary_beam.fits`` and ``truth.txt.gz``.
"""

import time
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from common import TEST_SEED, answer, arguments, cached, measured
from injections import injected
from scipy import ndimage
from scores import print_table

import radiocnn
from bayes.hdi import hdi
from radiocnn.preparation.overview import contact_sheet
from radiocnn.sky.references import reference_counts
from radiocnn.sky.region import read_region

BEAMS = {"nvss": "45arcsec", "first": "5.4arcsec"}
SDC1_RANGES = ("0.1uJy", "10uJy"), ("0.01uJy", "1uJy")


def deep_counts(edges_ujy):
    """Per deg2 in each bin, at 1.4 GHz."""
    return reference_counts("hopkins", 1.4e9, 0.0).curve.integrate(edges_ujy)


def survey(given, name):
    """The fields, and the options that serve them all."""
    folder = given.samples / name
    names = (folder / "fields.csv").read_text().split()[1 : 21 if given.small else None]
    header = {"beam": BEAMS[name], "frequency": "1.4GHz"}
    return [radiocnn.read_map(folder / one, **header) for one in names], {"mask": folder / "centres.reg"}


def counters(given, name, maps, options, **shaping):
    """For each method, a function from maps to an answer. The network's model is what ``measure`` makes of ``maps``."""
    found = {"pofd": partial(answer, radiocnn.pofd, **options, **shaping)}
    if "network" in given.methods:
        model = partial(measured, given, name, maps, **options, **shaping)
        found["network"] = partial(answer, lambda maps: radiocnn.infer(maps, model(), **options))
    return {method: found[method] for method in given.methods}


def ratios(label, found, truth, slack=0.0, known_above_ujy=0.0):
    """A row of measured over true counts: * marks a bin that is mostly prior, and ! one whose 95% interval misses."""
    if "refused" in found:
        return [label, found["refused"]]
    draws, edges = np.array(found["draws"]), np.array(found["edges_ujy"])
    true = truth(edges)
    lo, hi = hdi(draws, 0.95)
    missed, ratio = (
        (lo > (1 + slack) * true) | (hi < (1 - slack) * true),
        np.median(draws, axis=0) / np.maximum(true, 1),
    )
    marks = ["*" * bool(prior) + "!" * bool(miss) for prior, miss in zip(found["mostly_prior"], missed, strict=True)]
    cells = [f"{r:.2f} ± {s:.2f}{mark}" for r, s, mark in zip(ratio, np.log(draws + 1e-3).std(0), marks, strict=True)]
    cells = [cell if edge > 0.999 * known_above_ujy else "" for cell, edge in zip(cells, edges, strict=False)]
    return [label, f"{edges[-1]:.4g}", f"{found['meta']['area_deg2']:.3g}", *cells]


def print_ratios(rows):
    print_table(["", "top edge, uJy", "deg2", *(f"bin {i}" for i in range(1, 11))], rows)


def without_detections(image):
    """The sign flipped, and everything within two beams of a pixel over 5 rms blanked."""
    pixels = image.read()
    pixels[ndimage.binary_dilation(pixels > 5 * image.summary()["rms_ujy"], iterations=6)] = np.nan
    return image.with_pixels(-pixels)


def nvss(given):
    maps, options = survey(given, "nvss")
    rows, recovered = [], []

    def kept(case, make):
        return cached(given.out / "nvss" / f"{case}.json", make)

    for method, count in counters(given, "nvss", maps, options).items():
        parts = {"all": maps, "first half": maps[::2], "second half": maps[1::2]}
        found = {part: kept(f"{method}-{part}", partial(count, own)) for part, own in parts.items()}
        found["flipped"] = kept(f"{method}-flipped", lambda count=count: count([without_detections(m) for m in maps]))
        rows += [ratios(f"{method}, {part}", one, deep_counts, 0.15, 50) for part, one in found.items()]

        before, rng = found["all"], np.random.default_rng(TEST_SEED)
        edges, draws = np.array(before["edges_ujy"]), np.array(before["draws"])
        more, added = zip(*(injected(one, edges, 0.5 * np.median(draws, axis=0), rng) for one in maps), strict=True)
        same_bins = {"flux_range": (f"{edges[0]}uJy", f"{edges[-1]}uJy")} if method == "pofd" else {}
        after = kept(f"{method}-injected", partial(count, list(more), **same_bins))
        truth = partial(lambda n, edges_ujy: n, np.median(draws, axis=0) + np.mean(added, axis=0))
        recovered.append(ratios(f"{method}, with points added", after, truth))
    print_ratios(rows)
    print("Against the first answer plus the points, which raise the top three bins by half:\n")
    print_ratios(recovered)


def bright(given):
    """NVSS above the top bin."""
    maps, options = survey(given, "nvss")
    for method, count in counters(given, "nvss", maps, options).items():
        found = cached(given.out / "nvss" / f"{method}-all.json", partial(count, maps))["bright"]
        draws, edges = np.array(found["draws"]), np.array(found["edges_ujy"])
        ratio = draws / deep_counts(edges)
        cells = [f"{median:.2f} ± {sd:.2f}" for median, sd in zip(np.median(ratio, 0), ratio.std(0), strict=True)]
        print_table(["mJy", *(f"{lo:.3g} to {hi:.3g}" for lo, hi in pairwise(edges / 1e3))], [[method, *cells]])


def first(given):
    maps, options = survey(given, "first")
    found = counters(given, "first", maps, options).items()
    found = {method: cached(given.out / "first" / f"{method}.json", partial(count, maps)) for method, count in found}
    print_ratios([ratios(method, one, deep_counts, 0.15, 50) for method, one in found.items()])


def sdc1(given):
    folder, rows = given.samples / "sdc1", []
    image, table = radiocnn.read_map(folder / "image.fits"), np.loadtxt(folder / "truth.txt.gz")
    x, y = image.wcs.all_world2pix(table[:, 3], table[:, 4], 0)
    inside = (np.minimum(x, y) > -0.5) & (x < image.shape[1] - 0.5) & (y < image.shape[0] - 0.5)

    def truth(edges_ujy):
        return np.histogram(1e6 * table[inside, 5], edges_ujy)[0] / image.summary()["area_deg2"]

    for span in SDC1_RANGES:
        options = {"primary_beam": folder / "primary_beam.fits"}
        for method, count in counters(given, f"sdc1-{span[1]}", image, options, flux_range=span).items():
            found = cached(given.out / "sdc1" / f"{method}-{span[1]}.json", partial(count, image))
            rows.append(ratios(method, found, truth, known_above_ujy=0.1))
    print_ratios(rows)


def speed(given):
    """``pofd`` on NVSS's files, and on one map that holds the same pixels."""
    maps, options = survey(given, "nvss")
    masked = [replace(one, masks=(read_region(options["mask"]),)).read() for one in maps]
    radiocnn.write_map(maps[0].with_pixels(contact_sheet(masked)), given.out / "sheet.fits", overwrite=True)
    header = {"beam": BEAMS["nvss"], "frequency": "1.4GHz"}
    jobs = {"fields": ([one.name for one in maps], options), "one map": (given.out / "sheet.fits", {})}
    seconds = {}
    for label, (files, own) in [*jobs.items()] * 2:  # the first round pays for the imports
        start = time.perf_counter()
        answer(radiocnn.pofd, files, **own, **header)
        seconds[label] = time.perf_counter() - start
    print_table(["", *seconds, "ratio"], [["seconds", *seconds.values(), seconds["fields"] / seconds["one map"]]])


if __name__ == "__main__":
    arguments(
        __doc__, {"nvss": nvss, "bright": bright, "first": first, "sdc1": sdc1, "speed": speed}, ["pofd", "network"]
    )
