import subprocess
import sys
from dataclasses import replace

import numpy as np
from astropy.io import fits

TINY = {
    "seed": 1,
    "survey": {
        "frequency_mhz": 940,
        "pixel_arcsec": 4,
        "beam_arcsec": 15,
        "noise_ujy": 23,
        "clean": {"threshold_ujy": 200, "scales_px": [0]},
    },
    "sky": {"counts": "free", "limits_ujy": [1, 3000]},
    "nuisances": {"preset": "none", "noise": 0.05},
    "maps": {"pixels": 256, "train": 600, "validation": 20, "calibration": 20, "test": 20, "test_pixels": 384},
}
TINY_SETTINGS = {"epochs": 1, "filter_tiles": 64}
TINY_TOML = """
seed = 1
[survey]
frequency_mhz = 940
pixel_arcsec = 4
beam_arcsec = 15
noise_ujy = 23
[survey.clean]
threshold_ujy = 200
[maps]
pixels = 256
train = {train}
validation = 2
"""


def tiny(**sections):
    """The tiny recipe with some keys of some sections replaced."""
    return TINY | {name: TINY.get(name, {}) | keys for name, keys in sections.items()}


def write_fits(path, data=None, without=(), **cards):
    """A map of 20 uJy/beam white noise with a complete header, less the keywords ``without``, plus ``cards``."""
    data = np.random.default_rng(0).normal(0, 20e-6, (160, 200)).astype("f4") if data is None else data
    header = {
        "CTYPE1": "RA---SIN",
        "CTYPE2": "DEC--SIN",
        "CRVAL1": 150.0,
        "CRVAL2": -0.2,
        "CRPIX1": 100.0,
        "CRPIX2": 80.0,
    }
    header |= {"CDELT1": -2 / 3600, "CDELT2": 2 / 3600, "BUNIT": "Jy/beam", "RESTFRQ": 9.4e8}
    header |= {"BMAJ": 12 / 3600, "BMIN": 9 / 3600, "BPA": 30.0}
    fits.writeto(path, data, fits.Header({key: value for key, value in (header | cards).items() if key not in without}))
    return path


def command(*arguments):
    return [sys.executable, "-m", "radiocnn", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, check=False, **options)


def assert_refused(result, *words):
    assert result.returncode == 2, result.stderr
    assert len(result.stderr.strip().splitlines()) == 1, result.stderr
    assert all(word in result.stderr for word in words), result.stderr


def held(counts, truth, level=95):
    return (counts.table[f"n_lo{level}"].value <= truth) & (truth <= counts.table[f"n_hi{level}"].value)


def part(image, rows, columns):
    return replace(image.with_pixels(image.read()[rows, columns]), wcs=image.wcs[rows, columns])


def with_points(image, flux_ujy, rng):
    """The map with these points added at random, and their pixels."""
    pixels, beam, side = image.read(), image.pixel_beam, image.pixel_arcsec
    x, y = (rng.uniform(-0.5, n - 0.5, len(flux_ujy)) for n in pixels.shape[::-1])
    for flux, *place in zip(flux_ujy, y, x, strict=True):
        dy, dx = ((np.arange(n) - at) * side for n, at in zip(pixels.shape, place, strict=True))
        rows, columns = np.ix_(*(np.abs(offsets) < 3 * beam.bmaj_arcsec for offsets in (dy, dx)))
        pixels[rows, columns] += flux * beam.response(dx[columns], dy[rows])
    return image.with_pixels(pixels), x, y
