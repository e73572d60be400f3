"""Speed and peak memory, each beside a baseline from the same run. Run it on an otherwise idle machine."""

import contextlib
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np
import psutil
import scipy.fft
from common import DATASETS, arguments, how_many
from scores import print_table

import radiocnn
from bayes.histogram import Histogram, multinomial_covariance
from bayes.models import PowerLaw
from bayes.response import Response
from bayes.total import PofD, Zone

BEAM_DEG2 = math.pi / (4 * math.log(2)) * (6 / 3600) ** 2


def cpu_clock():
    """User and system seconds of this process and its finished children."""
    return sum(os.times()[:4])


def command(*words, clock=time.perf_counter):
    """Seconds of one radiocnn command as a whole process, and the peak GB of its largest process."""
    start, peak = clock(), 0
    process = psutil.Popen([sys.executable, "-m", "radiocnn", *map(str, words)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, *(one.memory_info().rss for one in (process, *process.children(recursive=True))))
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"radiocnn {words[0]} failed")
    return clock() - start, peak / 1e9


def seconds(function, *arguments, clock=time.perf_counter, **options):
    start = clock()
    function(*arguments, **options)
    return clock() - start


def scratch(given):
    """An empty folder. The registry and work folders move into it, so that no job resumes from an earlier one."""
    folder = given.out / "scratch"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.environ["RADIOCNN_HOME"] = tempfile.mkdtemp(dir=folder)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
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

    theirs = seconds(make_field, scratch(given), SETUPS["tapered"], 0, 512 if given.small else 2560, clock=cpu_clock)
    print_table(["", "CPU s", "over radiocnn's"], [["WSClean route", theirs, theirs / one_map(given)]])


def data_set(given):
    """The CNN paper's 26,000 tiles, which are 65 maps, on one worker and on two."""
    folder = scratch(given)
    maps = "pixels = 256\ntrain = 4" if given.small else f"train = {how_many(given, 65) - 2}"
    (folder / "paper.toml").write_text(
        f'base = "{DATASETS / "family.toml"}"\n[maps]\n{maps}\nvalidation = 2\ncalibration = 0\n'
    )
    found = {n: command("simulate", folder / "paper.toml", "--out", folder / f"{n}.h5", "--workers", n) for n in (1, 2)}
    rows = [[n, wall, peak, found[1][0] / wall] for n, (wall, peak) in found.items()]
    print_table(["workers", "wall s", "peak GB a process", "speed-up"], rows)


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


def timed(name, /, *positional, out=None, clock=time.perf_counter, **options):
    """One command as a whole process, with its peak memory, and then as a function in this one."""
    flags = [f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}") for key, value in options.items()]
    words = [word for value in positional for word in (value if isinstance(value, list) else [value])]
    whole, peak = command(name, *words, *flags, *([f"--out={out}"] if out else []), clock=clock)
    again = {"out": out.with_stem(f"{out.stem}-again")} if out else {}
    return [whole, seconds(getattr(radiocnn, name), *positional, clock=clock, **options, **again), peak]


def written_field(folder, scale, small):
    """A map of 6 deg2 times ``scale``, and the options that name its companions."""
    side = 2 * round((192 if small else 640) * scale**0.5)
    field = radiocnn.load_recipe({"base": "emu-paper", "sky": {"counts": "fixed", "population": 0.02}})
    radiocnn.mock_field(field.resized(pixels=side)).write(folder)
    return folder / "restored.fits", {name: folder / f"{name}.fits" for name in ("residual", "psf", "noise_map")}


def counting_jobs(folder, scale, small):
    """The commands that need no training, with their arguments. ``scale`` multiplies the area or the results."""
    image, files = written_field(folder, scale, small)
    yield "inspect", [image], {}
    if small:
        return
    yield "pofd", [image], files | {"out": folder / "pofd"}
    yield "stack", [image, folder / "catalogue.fits"], files | {"out": folder / "stack"}
    yield "infer", [image], {"model": "emu-paper", "residual": files["residual"], "out": folder / "infer"}
    yield "control", [image], files | {"out": folder / "control"}
    yield "forecast", ["emu-paper"], {"area": 25 * scale}
    recipe = radiocnn.load_recipe({"base": "emu-paper", "sky": {"counts": "fixed"}, "nuisances": {"preset": "none"}})
    results = [folder / f"result-{k}" for k in range(2 * scale)]
    for k, result in enumerate(results):
        mock = radiocnn.mock_field(recipe.resized(pixels=512), k)
        radiocnn.infer(mock.restored, "emu-paper", residual=mock.residual, out=result)
    yield "compare", [results], {"out": folder / "compare"}
    yield "combine", [results], {"out": folder / "combine"}
    if scale == 1:
        yield "demo", [], {"out": folder / "demo"}


def training_jobs(folder, scale, small):
    """The others. ``scale`` multiplies the area or the number of maps."""
    if small:
        return
    image, files = written_field(folder, scale, small)
    recipe, brief = folder / "recipe.toml", {"name": "benchmark", "workers": 1}
    recipe.write_text(f'base = "emu-paper"\n[maps]\npixels = 256\ntrain = {150 * scale}\nvalidation = 20\n')
    yield "simulate", [recipe], {"workers": 1, "out": folder / "tiles.h5"}
    yield "train", [folder / "tiles.h5"], {"network": "pooled", **brief}
    yield "tune", [folder / "tiles.h5"], {"trials": 2, **brief}
    yield "calibrate", ["benchmark"], {"maps": 20 * scale, "workers": 1}
    yield "measure", [image], files | {"quick": True, "training_maps": 300, "out": folder / "measure", **brief}


def at_two_sizes(given, jobs):
    rows = {}
    radiocnn.forecast("emu-paper", 1)  # so that no function's time includes importing Keras
    for scale in (1,) if given.small else (1, 10):
        for name, positional, options in jobs(scratch(given), scale, given.small):
            rows.setdefault(name, []).extend(timed(name, *positional, clock=cpu_clock, **options))
            print(f"{name} at {scale}x:", *(f"{value:.3g}" for value in rows[name][-3:]), file=sys.stderr)
    kinds = "command, CPU s", "function, CPU s", "peak GB"
    columns = [f"{scale}: {what}" for scale in ("1x", "10x") for what in kinds]
    print_table(["", *columns], [[name, *row] for name, row in rows.items()])


def commands(given):
    """At a usual size (6 deg2, or two results) and at ten times that."""
    at_two_sizes(given, counting_jobs)


def training(given):
    """At a usual size (6 deg2, or 170 maps of four tiles) and at ten times that."""
    at_two_sizes(given, training_jobs)


def histograms(given):
    """Whole runs on the stacking paper's 3600 x 3600 map, with its selection L."""
    folder = scratch(given)
    radiocnn.mock_field(radiocnn.load_recipe("vla-virmos").resized(pixels=900 if given.small else None)).write(folder)
    image, catalogue = folder / "restored.fits", folder / "catalogue.fits"
    rows = [
        ["pofd", *timed("pofd", image, out=folder / "total")],
        ["stack", *timed("stack", image, catalogue, out=folder / "population")],
        ["stack --joint", *timed("stack", image, catalogue, joint=True, out=folder / "joint")],
    ]
    print_table(["", "command, s", "function, s", "peak GB"], rows)


def shipped(given):
    """The demo, and ``infer`` on its 25 deg2."""
    folder = scratch(given)
    rows = [["demo", *timed("demo", out=folder / "demo")], ["models", *timed("models")]]
    image, residual = folder / "demo" / "restored.fits", folder / "demo" / "residual.fits"
    rows.append(["infer", *timed("infer", image, model="emu-paper", residual=residual, out=folder / "infer")])
    loaded = seconds(radiocnn.infer, image, "emu-paper", residual=residual)
    print_table(["", "command, s", "function, s", "peak GB"], [*rows, ["infer, writing nothing", "", loaded, ""]])


def large_map(given):
    """A mosaic of EMU's size, sampled twice as finely as the model, made of separate simulated maps, and one of a
    quarter of its area.
    """
    rows = []
    for repeats in (1,) if given.small else (3, 6):
        folder = scratch(given)
        survey = {"pixel_arcsec": 3.5}
        recipe = {"base": "emu-paper", "survey": survey, "sky": {"counts": "fixed"}, "nuisances": {"preset": "none"}}
        part = radiocnn.load_recipe(recipe).resized(pixels=2500)
        side, image, catalogue = 2500 * repeats, folder / "mosaic.fits", folder / "positions.fits"
        blocks = [
            [part.get("test", row * repeats + column).restored for column in range(repeats)] for row in range(repeats)
        ]
        pixels = np.block(blocks)
        seams = np.arange(side) % 2500 < 3  # the sky jumps there, and some commands read only every third pixel
        pixels[seams] = pixels[:, seams] = np.nan
        mosaic = radiocnn.RadioMap.from_array(pixels, 3.5, part.simulator.survey.beam, 940e6)
        radiocnn.write_map(mosaic, image)
        x, y = np.random.default_rng(0).uniform(0, side - 1, (2, round(1e6 * (repeats / 6) ** 2)))
        radiocnn.Catalogue.from_pixels(x, y, mosaic.wcs).write(catalogue, np.ones(len(x)))
        runs = [["inspect"], ["infer", "--model", "emu-paper"], ["pofd"], ["stack", catalogue]]
        for name, *words in runs + [["measure", "--name", "mosaic", "--workers", given.workers]] * (repeats == 6):
            out = ["--out", folder / name] * (name != "inspect")
            rows.append([name, side, *command(name, image, *words, *out)])
            if name in ("infer", "pofd", "measure"):
                counts = radiocnn.Counts.read(folder / name)
                truth = part.simulator.sky.centre.integrate(counts.bins.edges_ujy)
                rows[-1].append(int(radiocnn.Coverage(counts.draws[None], truth[None]).in_hdi(0.95).sum()))
    print_table(["", "pixels a side", "wall s", "peak GB a process", "bins held at 95%"], rows)


if __name__ == "__main__":
    parts = [one_map, wsclean, data_set, likelihood, histograms, shipped, commands, training, large_map]
    arguments(__doc__, {part.__name__.replace("_", "-"): part for part in parts})
