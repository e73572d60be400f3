"""Control images: a known sky that the user has put through their own visibilities and imager."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import Table

from bayes.curve import CountCurve
from radiocnn.preparation.field import Field, MapOptions, open_field
from radiocnn.runtime.refusal import Refusal, reading
from radiocnn.simulation.skies import Sources
from radiocnn.sky.bins import FluxBins
from radiocnn.sky.radiomap import RadioMap

FORMAT_VERSION = 1
SOURCES, IMAGE, RESIDUAL, NOISE = "sources.fits", "image.fits", "residual.fits", "noise.fits"
_BEAM_TOLERANCE, _FREQUENCY_TOLERANCE = 0.02, 0.01


@dataclass(frozen=True, eq=False)
class Control:
    """The images of a control that belongs to the survey's field at ``place``, and what they were made from.

    ``field`` has that field's PSF, noise map and masks. The ``sources`` are on its pixels, and come from ``curve``.
    ``noise`` is the image of the very visibilities that they were added to.
    """

    name: str
    place: int
    field: Field
    noise: RadioMap | None
    sources: Sources
    curve: CountCurve

    def truth(self, bins: FluxBins) -> np.ndarray:
        """Sources per deg2 in each bin."""
        return self.curve.integrate(bins.edges_ujy)


def open_control(folder: str | Path, fields: dict[int, Field], given: MapOptions) -> Control:
    """The control in ``folder``, for whichever of the ``fields`` has its grid; or a refusal.

    Whatever the maps' headers lack, and was ``given`` in its place, the control's may lack too.
    """
    folder = Path(folder)
    if not (folder / SOURCES).is_file():
        raise Refusal(f"{folder} has no {SOURCES}; give --control a folder that radiocnn control wrote.")
    if not (folder / IMAGE).is_file():
        raise Refusal(f"{folder} has no {IMAGE} yet; image its sky as {folder / 'README.md'} says, and save it there.")
    header = MapOptions(frequency=given.frequency, unit=given.unit, beam=given.beam)
    image = open_field(folder / IMAGE, header).image
    if (place := next((i for i, field in fields.items() if image.shares_grid(field.image)), None)) is None:
        which = "any of the maps" if len(fields) > 1 else next(iter(fields.values())).name
        raise Refusal(f"{image.name} is not on the pixel grid of {which}; image the control as you did the map.")
    own = fields[place]
    if (beam := image.pixel_beam).difference(own.image.pixel_beam) > _BEAM_TOLERANCE:
        raise Refusal(
            f"{image.name} has a beam of {beam} and {own.name} one of {own.image.pixel_beam}; image the control as you "
            "did the map."
        )
    if image.frequency_hz and abs(image.frequency_hz / own.frequency_hz - 1) > _FREQUENCY_TOLERANCE:
        raise Refusal(f"{image.name} is at another frequency than {own.name}; image the control as you did the map.")
    if own.residual is not None and not (folder / RESIDUAL).is_file():
        raise Refusal(f"{folder} has no {RESIDUAL}, though {own.name} comes with one; save the control's there too.")
    noise = folder / NOISE if (folder / NOISE).is_file() else None
    saved = open_field(folder / IMAGE, replace(header, residual=own.residual and folder / RESIDUAL, noise_map=noise))
    # The control's sky has one flux at every frequency, so it takes no correction for the effective one.
    image = replace(own.image, name=image.name, pixels=image.pixels, scale=image.scale, effective_frequency=None)
    field = replace(own, image=image, residual=saved.residual, noise_map=own.noise_map or saved.noise_map)
    return Control(str(folder), place, field, saved.noise_map, *_read_sky(folder / SOURCES, own))


def _read_sky(path: Path, field: Field) -> tuple[Sources, CountCurve]:
    with reading(path, "list of a control's sources"):
        sources, curve = (Table.read(path, hdu=name) for name in ("SOURCES", "COUNTS"))
        if sources.meta["FORMAT"] > FORMAT_VERSION:
            raise Refusal(f"{path} was written by a newer radiocnn; upgrade to read it.")
        x, y = field.image.wcs.world_to_pixel(SkyCoord(sources["ra"].data, sources["dec"].data, unit="deg"))
        ln_s, ln_n = (np.log(np.array(curve[name], float)) for name in ("flux", "dn_dlns"))
        return Sources(x, y, np.array(sources["flux"], np.float32)), CountCurve(ln_s, ln_n)
