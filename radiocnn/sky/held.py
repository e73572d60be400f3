"""Tables that are given as objects in place of files."""

from typing import Any

from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table


def held_table(given: Any) -> Any:
    """A ``SkyCoord``, a table HDU or an ``HDUList`` with one as a ``Table``. Anything else comes back as it is."""
    if isinstance(given, SkyCoord):
        return Table({"position": given.reshape(-1)})
    hdus = given if isinstance(given, fits.HDUList) else [given]
    tables = [hdu for hdu in hdus if isinstance(hdu, fits.BinTableHDU | fits.TableHDU) and not hdu.is_image]
    return Table.read(tables[0], unit_parse_strict="silent") if tables else given
