"""Speed and peak memory, each beside a baseline from the same run. Run it on an otherwise idle machine."""

import contextlib
import math
import shutil
import subprocess
import sys
import time
import timeit

import numpy as np
import psutil
import scipy.fft
from common import DATASETS, arguments, print_table

import radiocnn
from bayes.histogram import Histogram, multinomial_covariance
from bayes.models import PowerLaw
from bayes.response import Response
from bayes.total import PofD, Zone

BEAM_DEG2 = math.pi / (4 * math.log(2)) * (6 / 3600) ** 2


def command(*words):
    """Wall seconds of one radiocnn command as a whole process, and the peak GB of its largest process."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "radiocnn", *map(str, words)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, *(one.memory_info().rss for one in (process, *process.children(recursive=True))))
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"radiocnn {words[0]} failed")
    return time.perf_counter() - start, peak / 1e9


def seconds(function, *arguments, clock=time.perf_counter, **options):
    start = clock()
    function(*arguments, **options)
    return clock() - start


def scratch(given):
    folder = given.out / "scratch"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def one_map(given):
    """One map of the CNN paper's, CLEAN included, against a bare FFT of the same size."""
    pixels = 512 if given.small else 2560
    sky = {"counts": "fixed", "limits_ujy": [1, 1e4]}
    recipe = radiocnn.load_recipe({"base": "emu-paper", "sky": sky, "nuisances": {"preset": "none"}}).resized(
        pixels=pixels
    )
    image = recipe.get("train", 0).restored
    ours = float(np.median([seconds(recipe.get, "train", k, clock=time.process_time) for k in (1, 2, 3)]))
    transform = min(seconds(scipy.fft.rfft2, image, clock=time.process_time) for _ in range(5))
    print_table([f"{pixels} x {pixels}", "CPU s", "in FFTs"], [["radiocnn", ours, ours / transform]])
    return ours


def wsclean(given):
    """The same area by predicting visibilities and imaging them, with a noise map."""
    from wsclean_fields import SETUPS, make_field

    def clock():
        return sum(psutil.Process().cpu_times()[:4])

    theirs = seconds(make_field, scratch(given), SETUPS["tapered"], 0, 512 if given.small else 2560, clock=clock)
    print_table(["", "CPU s", "over radiocnn's"], [["WSClean route", theirs, theirs / one_map(given)]])


def data_set(given):
    """The CNN paper's 26,000 tiles."""
    folder = scratch(given)
    maps = "pixels = 256\ntrain = 4" if given.small else "train = 63"
    (folder / "paper.toml").write_text(
        f'base = "{DATASETS / "family.toml"}"\n[maps]\n{maps}\nvalidation = 2\ncalibration = 0\n'
    )
    found = command("simulate", folder / "paper.toml", "--out", folder / "tiles.h5", "--workers", given.workers)
    print_table(["workers", "wall s", "peak GB a process"], [[given.workers, *found]])


def likelihood(given):
    """The stacking paper's set-up with a broken power law, against the textbook FFT of 2^17 points."""
    model, edges = PowerLaw.table_2(1), np.r_[-120, np.linspace(-60, 130, 39)]
    zone = Zone(Histogram(edges, np.ones(40)), Response.gaussian(BEAM_DEG2), 16.2, 0.05, 0, 5, math.inf)
    z = np.array([[0.6, -2.2, 1.0, -0.2, -1.3, -0.7, 0, 0]])
    p = PofD(model, (zone,)).probabilities(z)[0][0]
    problem = PofD(model, (zone,)).with_histograms([Histogram(edges, p * 1e7, multinomial_covariance(p, 1e6))])

    def plain():
        step, curve = 1024 / 2**17, problem.curves(z)[0]
        x = (np.arange(2**17) + 0.5) * step
        brighter = np.cumsum((np.exp(curve.at(x)) * step / x)[::-1])[::-1]
        rate = np.r_[0, BEAM_DEG2 * brighter[1:] * step / x[1:]]  # of responses X, for a Gaussian beam
        w = 2 * np.pi * np.fft.rfftfreq(2**17, step)
        exponent = np.fft.rfft(rate) - rate.sum() + 1j * w * (rate @ (x - step / 2) - 512) - (16.2 * w) ** 2 / 2
        return np.diff(np.interp(edges, x - 512, np.cumsum(np.fft.irfft(np.exp(exponent)))))

    def microseconds(function, calls):
        function()
        return min(timeit.repeat(function, number=calls, repeat=7)) / calls * 1e6

    batch = z + np.random.default_rng(0).normal(0, 0.1, (100, 8))
    rows = {
        "2^17-point FFT": microseconds(plain, 5),
        "one call": microseconds(lambda: problem.log_likelihood(z), 2000),
        "in batches of 100": microseconds(lambda: problem.log_likelihood(batch), 100) / 100,
    }
    print_table(
        ["likelihood", "us a call", "times the FFT's speed"],
        [[name, us, rows["2^17-point FFT"] / us] for name, us in rows.items()],
    )
    print(f"The two agree to {np.abs(plain() - p[:-1]).max() / p.max():.1g} of the peak.")


def histograms(given):
    """Whole runs on the stacking paper's 3600 x 3600 map, with its selection L."""
    folder = scratch(given)
    mock = radiocnn.mock_field(radiocnn.load_recipe("vla-virmos").resized(pixels=900 if given.small else None))
    mock.write(folder)
    image, catalogue = folder / "restored.fits", folder / "catalogue.fits"
    runs = {
        "inspect": (["inspect", image], lambda: radiocnn.inspect(image)),
        "pofd": (["pofd", image, "--out", folder / "a"], lambda: radiocnn.pofd(image)),
        "stack": (["stack", image, catalogue, "--out", folder / "b"], lambda: radiocnn.stack(image, catalogue)),
        "stack --joint": (["stack", image, catalogue, "--joint", "--out", folder / "c"], None),
        "compare": (
            ["compare", folder / "a", folder / "b", "--out", folder / "d"],
            lambda: radiocnn.compare([folder / "a", folder / "b"]),
        ),
    }
    report(runs)


def network(given):
    folder = scratch(given)
    image, residual = folder / "demo" / "restored.fits", folder / "demo" / "residual.fits"

    def loaded():
        return radiocnn.infer(image, "emu-paper", residual=residual)

    report(
        {
            "demo": (["demo", "--out", folder / "demo"], None),
            "infer, 25 deg2": (
                ["infer", image, "--residual", residual, "--model", "emu-paper", "--out", folder / "a"],
                loaded,
            ),
            "forecast": (["forecast", "emu-paper", "--area", 100], lambda: radiocnn.forecast("emu-paper", 100)),
        },
        warm=True,
    )


def large_map(given):
    """A mosaic of EMU's size, sampled twice as finely as the model, made of separate simulated maps, and one of a
    tenth of its area.
    """
    rows = {}
    for repeats in (1,) if given.small else (6, 2):
        folder = scratch(given)
        survey = {"pixel_arcsec": 3.5}
        recipe = {"base": "emu-paper", "survey": survey, "sky": {"counts": "fixed"}, "nuisances": {"preset": "none"}}
        part = radiocnn.load_recipe(recipe).resized(pixels=2500)
        side, image, catalogue = 2500 * repeats, folder / "mosaic.fits", folder / "positions.fits"
        blocks = [
            [part.get("test", row * repeats + column).restored for column in range(repeats)] for row in range(repeats)
        ]
        pixels = np.block(blocks)
        pixels[::2500] = pixels[:, ::2500] = np.nan  # the sky jumps at the seams
        mosaic = radiocnn.RadioMap.from_array(pixels, 3.5, part.simulator.survey.beam, 940e6)
        radiocnn.write_map(mosaic, image)
        x, y = np.random.default_rng(0).uniform(0, side - 1, (2, round(1e6 * (repeats / 6) ** 2)))
        radiocnn.Catalogue.from_pixels(x, y, mosaic.wcs).write(catalogue, np.ones(len(x)))
        for words in (
            ["inspect", image],
            ["infer", image, "--model", "emu-paper"],
            ["pofd", image],
            ["stack", image, catalogue],
        ):
            rows[f"{words[0]}, {side} a side"] = (words + ["--out", folder / words[0]] * (words[0] != "inspect"), None)
            report(rows)
            rows.clear()


def report(runs, warm=False):
    rows = []
    for name, (words, function) in runs.items():
        whole = command(*words)
        if function and warm:
            function()
        rows.append([name, *whole, seconds(function) if function else ""])
    print_table(["", "command, wall s", "peak GB", "Python function, s"], rows)


if __name__ == "__main__":
    parts = [one_map, wsclean, data_set, likelihood, histograms, network, large_map]
    arguments(__doc__, {part.__name__.replace("_", "-"): part for part in parts})
