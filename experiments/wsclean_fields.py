"""Fields imaged by WSClean from predicted visibilities. Nothing here shares imaging code with radiocnn's simulator.

Needs the ``wsclean`` program and ``pip install ".[wsclean]"``. Only the sky's fluxes are drawn with radiocnn's prior.
"""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import ducc0
import numpy as np
from astropy.io import fits
from casacore import tables
from scipy import fft

import radiocnn

LATITUDE, LONGITUDE, RA, DECLINATION = np.radians([-26.697, 116.631, -45.0, -55.0])
FREQUENCIES_HZ = 940e6 + 288e6 * (np.arange(8) - 3.5) / 8
HOUR_ANGLES = np.radians(15 * np.linspace(-3, 3, 120))
SKY_LIMITS_UJY = (0.5, 1e4)


@dataclass(frozen=True)
class Setup:
    """``mosaic_arcsec`` convolves the CLEANed image to a round beam, as survey mosaics are, and withholds all else."""

    pixel_arcsec: float
    robust: float
    taper_arcsec: float
    noise_ujy: float
    threshold_ujy: float
    multiscale: bool = False
    mosaic_arcsec: float | None = None


SETUPS = {
    "tapered": Setup(7, 0, 30, 23, 300, multiscale=True),
    "deep": Setup(5, 0.5, 15, 18, 130),
    "mosaic": Setup(4, -0.5, 12, 34, 200, mosaic_arcsec=18),
}


def antennas_xyz_m():
    """ASKAP in the equatorial frame of its own meridian."""
    table = files("radiocnn") / "presets" / "askap.csv"
    east, north, up = np.loadtxt(str(table), delimiter=",", skiprows=2, usecols=(1, 2, 3)).T
    sin, cos = np.sin(LATITUDE), np.cos(LATITUDE)
    return np.column_stack([up * cos - north * sin, east, up * sin + north * cos])


def baselines():
    """The antennas of each row, and its u, v and w in metres."""
    first, second = np.triu_indices(36, 1)
    x, y, z = (antennas_xyz_m()[second] - antennas_xyz_m()[first]).T
    sin, cos = np.sin(HOUR_ANGLES)[:, None], np.cos(HOUR_ANGLES)[:, None]
    toward = x * cos - y * sin
    v = z * np.cos(DECLINATION) - toward * np.sin(DECLINATION)
    w = z * np.sin(DECLINATION) + toward * np.cos(DECLINATION)
    uvw = np.stack([x * sin + y * cos, v, w], axis=-1).reshape(-1, 3)
    return np.tile(first, len(HOUR_ANGLES)), np.tile(second, len(HOUR_ANGLES)), uvw


def draw_sky(setup, pixels, rng):
    """A model image in Jy, three times finer than the map, and the expected and realised counts per deg2."""
    recipe = {
        "survey": {"frequency_mhz": 940, "pixel_arcsec": 7, "beam_arcsec": 30, "noise_ujy": setup.noise_ujy},
        "sky": {"bins_ujy": [1, 100]},
    }
    simulator = radiocnn.load_recipe(recipe).simulator
    curve, area_deg2 = simulator.sky.draw(rng), (pixels * setup.pixel_arcsec / 3600) ** 2
    edges = np.geomspace(*SKY_LIMITS_UJY, 431)
    numbers = rng.poisson(curve.integrate(edges) * area_deg2)
    flux_ujy = np.repeat(edges[:-1], numbers) * (edges[1] / edges[0]) ** rng.random(numbers.sum())
    cells = rng.integers((3 * pixels) ** 2, size=len(flux_ujy))
    model = np.bincount(cells, flux_ujy * 1e-6, (3 * pixels) ** 2).reshape(3 * pixels, -1).astype(np.float32)
    # The real sky has no edge. A square of it would print stripes, unless what CLEAN leaves of it has no mean.
    model -= np.minimum(flux_ujy, setup.threshold_ujy).sum() * 1e-6 / model.size
    bin_edges = simulator.bins.edges_ujy
    return model, curve.integrate(bin_edges), np.histogram(flux_ujy, bin_edges)[0] / area_deg2


def write_measurement_set(path, first, second, uvw):
    n_rows, n_channels = len(uvw), len(FREQUENCIES_HZ)
    columns = [
        tables.makearrcoldesc(name, value, shape=[n_channels, 2], valuetype=kind)
        for name, value, kind in (
            ("DATA", 0j, "complex"),
            ("FLAG", False, "boolean"),
            ("WEIGHT_SPECTRUM", 1.0, "float"),
        )
    ]
    with tables.default_ms(str(path), tables.maketabdesc(columns)) as main:
        main.addrows(n_rows)
        times = 5.2e9 + np.repeat(HOUR_ANGLES, n_rows // len(HOUR_ANGLES)) / (2 * np.pi) * 86164
        for name, values in {"ANTENNA1": first, "ANTENNA2": second, "UVW": uvw, "TIME": times}.items():
            main.putcol(name, values)
        main.putcol("FLAG", np.zeros((n_rows, n_channels, 2), bool))
        main.putcol("WEIGHT_SPECTRUM", np.ones((n_rows, n_channels, 2), np.float32))
        main.putcol("WEIGHT", np.ones((n_rows, 2), np.float32))
    turn = np.array([[np.cos(LONGITUDE), np.sin(LONGITUDE), 0], [-np.sin(LONGITUDE), np.cos(LONGITUDE), 0], [0, 0, 1]])
    positions = (antennas_xyz_m() + 6.374e6 * np.array([np.cos(LATITUDE), 0, np.sin(LATITUDE)])) @ turn
    widths, direction = np.full((1, n_channels), 288e6 / n_channels), np.array([[[RA, DECLINATION]]])
    parts = {
        "ANTENNA": {"POSITION": positions, "NAME": [f"ak{i + 1:02}" for i in range(36)]},
        "SPECTRAL_WINDOW": {
            "CHAN_FREQ": FREQUENCIES_HZ[None],
            "CHAN_WIDTH": widths,
            "NUM_CHAN": np.array([n_channels]),
        },
        "POLARIZATION": {"CORR_TYPE": np.array([[9, 12]]), "NUM_CORR": np.array([2])},
        "FIELD": dict.fromkeys(("PHASE_DIR", "DELAY_DIR", "REFERENCE_DIR"), direction),
        "DATA_DESCRIPTION": {"SPECTRAL_WINDOW_ID": np.array([0])},
        "OBSERVATION": {"TELESCOPE_NAME": ["ASKAP"]},
    }
    for name, content in parts.items():
        with tables.table(f"{path}/{name}", readonly=False, ack=False) as table:
            table.addrows(len(next(iter(content.values()))))
            for column, values in content.items():
                table.putcol(column, values)


def image(path, visibilities, setup, pixels, name, *options):
    with tables.table(str(path), readonly=False, ack=False) as main:
        main.putcol("DATA", np.repeat(visibilities[..., None], 2, axis=-1).astype(np.complex64))
    command = ["wsclean", "-quiet", "-j", "1", "-name", name, "-size", str(pixels), str(pixels), "-use-wgridder"]
    command += [
        "-wgridder-accuracy",
        "1e-3",
        "-scale",
        f"{setup.pixel_arcsec}asec",
        "-weight",
        "briggs",
        str(setup.robust),
    ]
    command += ["-super-weight", "4", "-taper-gaussian", f"{setup.taper_arcsec}asec", "-no-update-model-required"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # WSClean refuses to start otherwise
    subprocess.run(
        [*command, *options, path.name], cwd=path.parent, env=environment, check=True, stdout=subprocess.DEVNULL
    )


def convolve_to(path, fwhm_arcsec):
    """Convolve a restored image to a round beam, keeping it in Jy/beam."""
    with fits.open(path, "update") as (hdu,):
        header, side = hdu.header, hdu.data.shape[-1]
        kx, ky = np.meshgrid(*[fft.fftfreq(2 * side, header["CDELT2"])] * 2)
        angle, fwhm = np.radians(header["BPA"]), fwhm_arcsec / 3600
        major, minor = ky * np.cos(angle) - kx * np.sin(angle), kx * np.cos(angle) + ky * np.sin(angle)
        wider = (fwhm**2 - header["BMAJ"] ** 2) * major**2 + (fwhm**2 - header["BMIN"] ** 2) * minor**2
        kernel = np.exp(-(np.pi**2) / (4 * np.log(2)) * wider) * fwhm**2 / (header["BMAJ"] * header["BMIN"])
        hdu.data[0, 0] = fft.ifft2(fft.fft2(hdu.data[0, 0], kernel.shape) * kernel).real[:side, :side]
        header.update(BMAJ=fwhm, BMIN=fwhm, BPA=0.0)


def make_field(folder, setup, seed, pixels=1280):
    """Write ``image.fits`` and ``truth.json``, and the residual, PSF and noise map unless it is a mosaic.

    A finished folder is kept. Returns ``radiocnn``'s keyword arguments for the companions.
    """
    folder = Path(folder)
    companions = (
        {} if setup.mosaic_arcsec else {name: folder / f"{name}.fits" for name in ("residual", "psf", "noise_map")}
    )
    if (folder / "truth.json").exists():
        return companions
    rng = np.random.default_rng(seed)
    first, second, uvw = baselines()
    model, expected, realised = draw_sky(setup, pixels, rng)
    cell = np.radians(setup.pixel_arcsec / 3 / 3600)
    sky = ducc0.wgridder.dirty2vis(
        uvw=uvw,
        freq=FREQUENCIES_HZ,
        dirty=model,
        pixsize_x=cell,
        pixsize_y=cell,
        epsilon=1e-3,
        do_wgridding=True,
        divide_by_n=False,
        nthreads=1,
    )
    noise = rng.standard_normal((2, *sky.shape)) + 1j * rng.standard_normal((2, *sky.shape))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "field.ms"
        write_measurement_set(path, first, second, uvw)
        image(path, noise[0], setup, pixels, "noise")
        with fits.open(path.parent / "noise-image.fits", "update") as (hdu,):
            scale = setup.noise_ujy * 1e-6 / hdu.data.std()
            hdu.data *= scale
        deconvolution = [
            "-niter",
            "500000",
            "-gain",
            "0.3",
            "-mgain",
            "0.85",
            "-threshold",
            str(setup.threshold_ujy * 1e-6),
        ]
        deconvolution += ["-multiscale", "-multiscale-scales", "0,3,10"] * setup.multiscale
        image(path, sky + scale * noise[1], setup, pixels, "sky", *deconvolution)
        if setup.mosaic_arcsec:
            convolve_to(path.parent / "sky-image.fits", setup.mosaic_arcsec)
        made = {"image": "sky-image", "residual": "sky-residual", "psf": "sky-psf", "noise_map": "noise-image"}
        for name in ("image", *companions):
            shutil.move(path.parent / f"{made[name]}.fits", folder / f"{name}.fits")
    (folder / "truth.json").write_text(json.dumps({"expected": expected.tolist(), "realised": realised.tolist()}))
    return companions
