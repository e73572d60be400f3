"""``radiocnn control``."""

import math
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

from bayes.curve import CountCurve
from radiocnn.histogram.settings import FitSettings
from radiocnn.histogram.setup import Pixels, Setup
from radiocnn.histogram.total import fit_total
from radiocnn.preparation.controls import FORMAT_VERSION, SOURCES
from radiocnn.preparation.fields import Maps, open_fields
from radiocnn.runtime.limits import require_memory
from radiocnn.runtime.output import require_free, whole
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.skies import draw_fluxes
from radiocnn.sky.beam import Beam
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.counttable import truth_table
from radiocnn.sky.mapfile import MapLike
from radiocnn.sky.radiomap import RadioMap
from radiocnn.sky.units import Amount
from radiocnn.workflows.delivery import Delivery, survey_job
from radiocnn.workflows.options import documented
from radiocnn.workflows.provenance import input_paths

_FINE_PIXELS_PER_BEAM = 12
_FAINTEST = 0.03  # of the noise; fainter sources add nothing that a map could show
_BYTES_PER_PIXEL, _BYTES_PER_SOURCE = 10, 150


@dataclass(frozen=True, eq=False)
class ControlSky:
    """``sky`` is the image to predict, ``sources`` its list of points, and ``truth`` their counts in the ten bins."""

    sky: fits.PrimaryHDU
    sources: Table
    truth: Table
    curve: CountCurve

    def write(self, folder: Path) -> None:
        """Into an existing folder."""
        self.sky.writeto(folder / "sky.fits")
        counts = Table({"flux": np.exp(self.curve.ln_s), "dn_dlns": np.exp(self.curve.ln_n)}, units=["uJy", "deg-2"])
        tables = [fits.BinTableHDU(table, name=name) for table, name in ((self.sources, "SOURCES"), (counts, "COUNTS"))]
        fits.HDUList([fits.PrimaryHDU(), *tables]).writeto(folder / SOURCES)
        self.truth.write(folder / "truth.ecsv")
        (folder / "README.md").write_bytes((files("radiocnn") / "presets" / "control.md").read_bytes())


@documented
def control(
    map: MapLike,
    *,
    out: str | Path | None = None,
    psf: Maps | None = None,
    noise_map: Maps | None = None,
    residual: Maps | None = None,
    rms_map: Maps | None = None,
    weight_map: Maps | None = None,
    mask: Maps | None = None,
    primary_beam: Maps | None = None,
    frequency_map: Maps | None = None,
    frequency: Amount | None = None,
    unit: str | None = None,
    beam: Beam | Amount | None = None,
    flux_range: tuple[Amount, Amount] | None = None,
    prior_table: str | Path | None = None,
    widen: float = FitSettings.widen,
    seed: int = Delivery.seed,
    overwrite: bool = False,
) -> ControlSky:
    """Draw a sky like a map's, for you to put through your own visibilities and imager.

    Its counts are those of a P(D) fit of the map, and its sources are unclustered points. Once its image is saved in
    ``out``, that folder can be given as ``control`` to ``measure``, ``pofd`` and ``stack``.

    Parameters
    ----------
    map : path, HDU or RadioMap
        The restored image.
    out : path
        The folder for the sky, its list of sources, its counts and the instructions.

    Returns
    -------
    ControlSky
        The sky, its sources and their counts.

    Examples
    --------
    >>> drawn = radiocnn.control("restored.fits", residual="residual.fits", psf="psf.fits", out="control")
    """
    arguments = dict(locals())
    require_free(out, overwrite, "control", input_paths(arguments | {"out": None}))
    jobs, delivery = survey_job(arguments | {"field_list": None, "out": None})
    if len(jobs) > 1:
        raise Refusal("A control belongs to one map; run radiocnn control for each.")
    fields, settings = open_fields(jobs), FitSettings(prior_table=prior_table, widen=widen)
    setup = Setup.of(fields, FluxBins.parse(flux_range) if flux_range is not None else None, settings)
    fit = fit_total(setup, Pixels.gather(setup, sample=True), settings)
    survey = setup.preparer.survey
    curve = fit.problem.curves(fit.best.z[None])[0].between(
        min(_FAINTEST * survey.noise_ujy, setup.bins.s_lo_ujy), np.inf
    )
    assert survey.clean is not None
    drawn = _drawn(fields.first.image, curve, setup.bins, survey.clean.threshold_ujy, delivery.rng)
    if out is not None:
        with whole(out, overwrite) as draft:
            draft.mkdir()
            drawn.write(draft)
    return drawn


def _drawn(image: RadioMap, curve: CountCurve, bins: FluxBins, left_ujy: float, rng: np.random.Generator) -> ControlSky:
    """Each source lies at the centre of a fine pixel. CLEAN is taken to leave ``left_ujy`` of a bright one."""
    zoom = max(math.ceil(_FINE_PIXELS_PER_BEAM * image.pixel_arcsec / image.pixel_beam.bmin_arcsec), 2)
    ny, nx = (2 * (n * zoom // 2) for n in image.shape)
    area_deg2 = ny * nx * (image.pixel_arcsec / zoom / 3600) ** 2
    n_bytes = _BYTES_PER_PIXEL * ny * nx + _BYTES_PER_SOURCE * float(curve.total()) * area_deg2
    require_memory(n_bytes, f"A control for {image.name}", "make one for a single pointing of it")
    wcs, flux_ujy = _finer(image, zoom, (ny, nx)), draw_fluxes(curve, 1e-9, area_deg2, rng)
    y, x = (rng.integers(n, size=len(flux_ujy)) for n in (ny, nx))
    sky = np.zeros((ny, nx), np.float32)
    np.add.at(sky, (y, x), flux_ujy)
    # The real sky has no edge. A square of it would print stripes, unless what CLEAN leaves of it has no mean.
    sky -= np.minimum(flux_ujy, left_ujy).sum(dtype=float) / sky.size
    sky *= np.float32(1e-6)
    if image.primary_beam is not None:
        for window in replace(image, pixels=sky).windows():
            own = sky[window.y0 :, window.x0 :][: window.ny, : window.nx]
            own *= np.nan_to_num(image.primary_beam.read_on(wcs, window))
    header = wcs.to_header()
    header.update(WCSAXES=4, BUNIT="Jy/pixel", CTYPE3="FREQ", CUNIT3="Hz", CRPIX3=1.0, CRVAL3=image.frequency_hz)
    header.update(CDELT3=1e6, CTYPE4="STOKES", CRPIX4=1.0, CRVAL4=1.0, CDELT4=1.0)
    at = wcs.pixel_to_world(x, y).icrs
    sources = Table([at.ra.deg, at.dec.deg, flux_ujy], names=("ra", "dec", "flux"), units=("deg", "deg", "uJy"))
    sources.meta["FORMAT"] = FORMAT_VERSION
    realised = np.histogram(flux_ujy, bins.edges_ujy)[0] / area_deg2
    return ControlSky(
        fits.PrimaryHDU(sky[None, None], header),
        sources,
        truth_table(bins, realised, curve.integrate(bins.edges_ujy)),
        curve,
    )


def _finer(image: RadioMap, zoom: int, shape: tuple[int, int]) -> WCS:
    """Imagers put the phase centre at pixel n / 2, counted from zero; so those pixels of the two grids coincide."""
    wcs = image.wcs.deepcopy()
    middles = np.array(image.shape[::-1]) // 2, np.array(shape[::-1]) // 2
    wcs.wcs.crpix = (image.wcs.wcs.crpix - 1 - middles[0]) * zoom + middles[1] + 1
    if wcs.wcs.has_cd():
        wcs.wcs.cd = wcs.wcs.cd / zoom
    else:
        wcs.wcs.cdelt = wcs.wcs.cdelt / zoom
    return wcs
