"""``radiocnn inspect``."""

from typing import Any

from radiocnn.sky.beam import Beam
from radiocnn.sky.mapfile import MapLike, read_map
from radiocnn.sky.units import Amount


def inspect(
    map: MapLike, *, frequency: Amount | None = None, unit: str | None = None, beam: Beam | Amount | None = None
) -> dict[str, Any]:
    """What was read from a map: its shape, pixel size, beam, frequency, rms, valid fraction and valid area."""
    return read_map(map, frequency, unit, beam).summary()
