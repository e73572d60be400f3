"""Regions from multi-order coverage maps (MOCs), in which surveys publish their footprints."""

import io
import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.wcs import WCS
from mocpy import MOC

from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.cones import window_cone
from radiocnn.sky.fitsplane import reading_fits
from radiocnn.sky.packed import open_fits, read_text
from radiocnn.sky.radiomap import Window

_BLOCK = 256
_DEEPEST = 29


@dataclass(frozen=True, eq=False)
class MocRegion:
    """The pixels whose centres lie in a MOC."""

    name: str
    moc: MOC

    def covers(self, wcs: WCS, window: Window) -> np.ndarray:
        inside = np.zeros((window.ny, window.nx), bool)
        for y, x in product(range(0, window.ny, _BLOCK), range(0, window.nx, _BLOCK)):
            block = inside[y : y + _BLOCK, x : x + _BLOCK]
            ny, nx = block.shape
            block[:] = self._block(wcs, Window(window.rows[y], window.columns[x], ny, nx, window.step))
        return inside

    def _block(self, wcs: WCS, window: Window) -> np.ndarray | bool:
        """Only a block that the MOC's edge may cross is tested pixel by pixel."""
        if (radius_rad := window_cone(wcs, window)[1]) < 0.5:
            centre = wcs.pixel_to_world(window.columns.mean(), window.rows.mean()).icrs
            depth = min(math.ceil(math.log2(8 / radius_rad)), _DEEPEST)
            cone = MOC.from_cone(lon=centre.ra, lat=centre.dec, radius=1.1 * radius_rad * u.rad, max_depth=depth)
            if (shared := cone.intersection(self.moc)).empty() or cone.difference(shared).empty():
                return not shared.empty()
        sky: SkyCoord = wcs.pixel_to_world(*np.meshgrid(window.columns, window.rows)).icrs
        on_sky = np.isfinite(sky.dec.deg)
        on_sky[on_sky] = self.moc.contains_lonlat(sky.ra[on_sky], sky.dec[on_sky])
        return on_sky


def read_moc(path: Path, form: str) -> MocRegion:
    """``form`` is "fits", "json" or "ascii"."""
    if form == "fits":
        with reading_fits(path), open_fits(path) as hdus:
            header, unpacked = hdus[1].header, io.BytesIO()
            if (header.get("MOCDIM", "SPACE"), header.get("COORDSYS", "C"), header["TFIELDS"]) != ("SPACE", "C", 1):
                raise Refusal(f"{path} is not a MOC of ICRS positions alone; save its spatial coverage in ICRS.")
            hdus.writeto(unpacked, output_verify="ignore")
        moc = MOC.from_fits(io.BytesIO(unpacked.getvalue()))
    else:
        moc = MOC.from_string(read_text(path), format=form)
    if moc.empty():
        raise Refusal(f"{path} is a MOC that covers no sky; give one that does.")
    return MocRegion(str(path), moc)
