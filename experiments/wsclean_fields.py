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
    """``mosaic_arcsec`` convolves the CLEANed image to a round beam, as survey mosaics are, and withholds all else.

    ``primary_beam`` is the FWHM of one over the map's side; the image is not corrected for it. A ``lifelike`` sky is
    clustered, and its sources have sizes. ``masked`` images two sub-bands jointly, and CLEANs deep inside a mask.
    ``faint_loss`` is a fault that radiocnn does not simulate: uncleaned sources lose that share of their flux.
    """

    pixel_arcsec: float
    robust: float
    taper_arcsec: float
    noise_ujy: float
    threshold_ujy: float
    multiscale: bool = False
    mosaic_arcsec: float | None = None
    primary_beam: float | None = None
    lifelike: bool = False
    masked: bool = False
    restoring_arcsec: float | None = None
    faint_loss: float = 0.0


SETUPS = {
    "tapered": Setup(7, 0, 30, 23, 300, multiscale=True),
    "deep": Setup(5, 0.5, 15, 18, 130),
    "mosaic": Setup(4, -0.5, 12, 34, 200, mosaic_arcsec=18),
    "pointing": Setup(5, 0, 15, 20, 150, primary_beam=0.85),
    "masked": Setup(3, 0, 0, 18, 100, lifelike=True, masked=True),
    "forced": Setup(3, 0, 4, 20, 150, restoring_arcsec=15),
}
FAULTY = {"faulty": Setup(7, 0, 30, 23, 300, multiscale=True, faint_loss=0.1)}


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


def lifelike_parts(flux_ujy, side, cell_arcsec, rng, n_parts=8):
    """The cells and fluxes of the points that make up clustered sources: exponential discs, and doubles.

    A tenth of the sources gather round centres, with an offset that is a power law from 10" to 10'. Half-light
    diameters are lognormal about 2.5" (S / mJy)^0.25, and a fifth of the sources above 0.3 mJy are doubles.
    """
    n = len(flux_ujy)
    places = side * (rng.random(n) + 1j * rng.random(n))
    members = np.flatnonzero(rng.random(n) < 0.1)
    centres = rng.choice(places, max(len(members) // 60, 1))
    offsets = 10 * 60 ** rng.random(len(members)) ** 0.6 / cell_arcsec * np.exp(2j * np.pi * rng.random(len(members)))
    places[members] = rng.choice(centres, len(members)) + offsets
    diameters = 2.5 * (flux_ujy / 1e3) ** 0.25 * np.exp(0.6 * rng.standard_normal(n)) / cell_arcsec
    radii = rng.gamma(2, size=(n, n_parts // 2)) * diameters[:, None] / 2 / 1.678
    arms = radii * np.exp(2j * np.pi * rng.random(radii.shape))
    double = (flux_ujy > 300) & (rng.random(n) < 0.2)
    arms[double] = (2 * diameters * np.exp(2j * np.pi * rng.random(n)))[double, None]
    points = (places[:, None] + np.hstack([arms, -arms])).ravel()
    row, column = (np.floor(axis).astype(int) % side for axis in (points.imag, points.real))
    return row * side + column, np.repeat(flux_ujy / n_parts, n_parts)


def primary_beam(setup, offsets):
    """On a square grid with these offsets from the centre, in sides of the map."""
    profile = np.exp(-4 * np.log(2) * (offsets / setup.primary_beam) ** 2).astype(np.float32)
    return np.outer(profile, profile)


def write_primary_beam(path, setup, image_path, step=8):
    """On a grid of its own, coarser than the image's."""
    header = fits.getheader(image_path)
    side = header["NAXIS1"] // step + 3
    header.update(CRPIX1=side // 2 + 1, CRPIX2=side // 2 + 1, BUNIT="")
    header.update(CDELT1=header["CDELT1"] * step, CDELT2=header["CDELT2"] * step)
    offsets = (np.arange(side) - side // 2) * step / header["NAXIS1"]
    fits.writeto(path, primary_beam(setup, offsets)[None, None], header, overwrite=True)


def sky_simulator(setup):
    """Its sky's first draw from a field's seed is that field's count curve."""
    survey = {"frequency_mhz": 940, "pixel_arcsec": 7, "beam_arcsec": 30, "noise_ujy": setup.noise_ujy}
    return radiocnn.load_recipe({"survey": survey, "sky": {"bins_ujy": [1, 100]}}).simulator


def draw_sky(setup, pixels, rng):
    """A model image in Jy, three times finer than the map, and the expected and realised counts per deg2."""
    simulator = sky_simulator(setup)
    curve, area_deg2 = simulator.sky.draw(rng), (pixels * setup.pixel_arcsec / 3600) ** 2
    edges = np.geomspace(*SKY_LIMITS_UJY, 431)
    numbers = rng.poisson(curve.integrate(edges) * area_deg2)
    flux_ujy = np.repeat(edges[:-1], numbers) * (edges[1] / edges[0]) ** rng.random(numbers.sum())
    if setup.lifelike:
        cells, parts_ujy = lifelike_parts(flux_ujy, 3 * pixels, setup.pixel_arcsec / 3, rng)
    else:
        cells, parts_ujy = rng.integers((3 * pixels) ** 2, size=len(flux_ujy)), flux_ujy
    model = np.bincount(cells, parts_ujy * 1e-6, (3 * pixels) ** 2).reshape(3 * pixels, -1).astype(np.float32)
    model = faulty(model, setup)
    # The real sky has no edge. A square of it would print stripes, unless what CLEAN leaves of it has no mean.
    model -= np.minimum(flux_ujy, setup.threshold_ujy).sum() * 1e-6 / model.size
    if setup.primary_beam:
        model *= primary_beam(setup, (np.arange(3 * pixels) - 1.5 * pixels) / (3 * pixels))
    bin_edges = simulator.bins.edges_ujy
    return model, curve.integrate(bin_edges), np.histogram(flux_ujy, bin_edges)[0] / area_deg2


def faulty(model, setup):
    return (
        model * np.float32(1 - setup.faint_loss * (model < setup.threshold_ujy * 1e-6)) if setup.faint_loss else model
    )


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


def wsclean(path, *options):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # WSClean refuses to start otherwise
    command = ["wsclean", "-quiet", "-j", "1", "-use-wgridder", "-wgridder-accuracy", "1e-3", *options, path.name]
    subprocess.run(command, cwd=path.parent, env=environment, check=True, stdout=subprocess.DEVNULL)


def predicted(path, sky_path, setup):
    """The visibilities of a control's sky, by WSClean itself."""
    model, header = fits.getdata(sky_path, header=True)
    fits.writeto(path.with_name("control-model.fits"), faulty(model, setup), header)
    wsclean(path, "-predict", "-name", "control")
    with tables.table(str(path), ack=False) as main:
        return main.getcol("MODEL_DATA")[..., 0]


def put_data(path, visibilities):
    with tables.table(str(path), readonly=False, ack=False) as main:
        main.putcol("DATA", np.repeat(visibilities[..., None], 2, axis=-1).astype(np.complex64))


def image(path, visibilities, setup, pixels, name, *options):
    put_data(path, visibilities)
    command = ["-name", name, "-size", str(pixels), str(pixels), "-scale", f"{setup.pixel_arcsec}asec"]
    command += ["-weight", "briggs", str(setup.robust)]
    command += ["-super-weight", "4", "-no-update-model-required"]
    command += ["-taper-gaussian", f"{setup.taper_arcsec}asec"] * bool(setup.taper_arcsec)
    command += ["-channels-out", "2", "-join-channels"] * setup.masked
    wsclean(path, *command, *options)


def convolve_to(path, fwhm_arcsec, restored):
    """Convolve an image from the beam in the header ``restored`` to a round one, keeping it in Jy/beam."""
    with fits.open(path, "update") as (hdu,):
        header, side = hdu.header, hdu.data.shape[-1]
        header.update({key: restored[key] for key in ("BMAJ", "BMIN", "BPA")})
        kx, ky = np.meshgrid(*[fft.fftfreq(2 * side, header["CDELT2"])] * 2)
        angle, fwhm = np.radians(header["BPA"]), fwhm_arcsec / 3600
        major, minor = ky * np.cos(angle) - kx * np.sin(angle), kx * np.cos(angle) + ky * np.sin(angle)
        wider = (fwhm**2 - header["BMAJ"] ** 2) * major**2 + (fwhm**2 - header["BMIN"] ** 2) * minor**2
        kernel = np.exp(-(np.pi**2) / (4 * np.log(2)) * wider) * fwhm**2 / (header["BMAJ"] * header["BMIN"])
        hdu.data[0, 0] = fft.ifft2(fft.fft2(hdu.data[0, 0], kernel.shape) * kernel).real[:side, :side]
        header.update(BMAJ=fwhm, BMIN=fwhm, BPA=0.0)


def visibilities_of(model, setup):
    cell = np.radians(setup.pixel_arcsec / 3 / 3600)
    return ducc0.wgridder.dirty2vis(
        uvw=baselines()[2],
        freq=FREQUENCIES_HZ,
        dirty=model,
        pixsize_x=cell,
        pixsize_y=cell,
        epsilon=1e-3,
        do_wgridding=True,
        divide_by_n=False,
        nthreads=1,
    )


def companions_of(folder, setup):
    """As ``radiocnn``'s keyword arguments."""
    names = ["residual", "psf", "noise_map"] * (not setup.mosaic_arcsec) + ["primary_beam"] * bool(setup.primary_beam)
    return {name: Path(folder) / f"{name}.fits" for name in names}


def make_field(folder, setup, seed, pixels=1280, added_jy=0.0):
    """Write ``image.fits``, its companions and ``truth.json``, unless they are there; and return the companions.

    ``added_jy`` is a further model image, as ``draw_sky`` makes them.
    """
    folder, rng = Path(folder), np.random.default_rng(seed)
    if not (folder / "truth.json").exists():
        model, expected, realised = draw_sky(setup, pixels, rng)
        observe(folder, lambda path: visibilities_of(model + added_jy, setup), setup, pixels, rng)
        (folder / "truth.json").write_text(json.dumps({"expected": expected.tolist(), "realised": realised.tolist()}))
    return companions_of(folder, setup)


def image_control(folder, setup, seed, pixels=1280):
    """Image the sky that ``radiocnn control`` wrote into ``folder``, unless that is done."""
    if not (folder / "image.fits").exists():
        sky, rng = folder / "sky.fits", np.random.default_rng(seed)
        observe(folder, lambda path: predicted(path, sky, setup), setup, pixels, rng, own_noise=True)


def observe(folder, visibilities, setup, pixels, rng, own_noise=False):
    """Add noise to ``visibilities(measurement set)``, and image them into ``folder``; and that noise, if asked."""
    companions, combined = companions_of(folder, setup), "-MFS" * setup.masked
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "field.ms"
        write_measurement_set(path, *baselines())
        sky = visibilities(path)
        noise = rng.standard_normal((2, *sky.shape)) + 1j * rng.standard_normal((2, *sky.shape))
        image(path, noise[0], setup, pixels, "noise")
        with fits.open(path.parent / f"noise{combined}-image.fits", "update") as (hdu,):
            scale = setup.noise_ujy * 1e-6 / hdu.data.std()
            hdu.data *= scale
        deconvolution = ["-niter", "500000", "-gain", "0.3", "-mgain", "0.85"]
        if setup.masked:
            deconvolution += ["-auto-mask", "3", "-auto-threshold", "0.5"]
        else:
            deconvolution += ["-threshold", str(setup.threshold_ujy * 1e-6)]
        deconvolution += ["-multiscale", "-multiscale-scales", "0,3,10"] * setup.multiscale
        deconvolution += ["-beam-size", str(setup.restoring_arcsec)] * bool(setup.restoring_arcsec)
        image(path, sky + scale * noise[1], setup, pixels, "sky", *deconvolution)
        made = {"noise_map": "noise-image", "noise": "own-image"}
        if own_noise:
            image(path, scale * noise[1], setup, pixels, "own")
        restored = fits.getheader(path.parent / f"sky{combined}-image.fits")
        for name in (*companions.keys() - {"primary_beam"}, *["noise"] * own_noise, "image"):
            own = path.parent / f"{made.get(name, f'sky-{name}')}.fits".replace("-", f"{combined}-")
            if setup.mosaic_arcsec:
                convolve_to(own, setup.mosaic_arcsec, restored)
            shutil.move(own, folder / f"{name}.fits")
    if setup.primary_beam:
        write_primary_beam(companions["primary_beam"], setup, folder / "image.fits")
