"""Primary beams: reading one, and noticing a map that needs one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from radiocnn.preparation.blocks import Blocks
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.mapfile import MapLike, read_map
from radiocnn.sky.radiomap import RadioMap

LEAST_GAIN = 0.3  # farther out, models of a primary beam are seldom good to 10%, and the map adds little
_FADING, _FADING_SIGMA = 0.15, 3.0
_FLAT_NOISE = 0.15  # the rise of ln(noise) from the centre to the edge, under which a map looks uncorrected
_CORRECTED = 0.6  # a corrected map's noise rises as 1 / gain; an uncorrected one's, not at all
_FEWEST_BLOCKS = 12
_PATCHES = 6  # along each side


def read_primary_beam(source: MapLike, image: RadioMap) -> RadioMap:
    beam = replace(read_map(source, flux=False), zeros_are_blank=False)
    step = math.ceil(max(image.shape) / 64)
    values = beam.read_on(image.wcs, next(image.windows(64, step)))
    if not (values >= LEAST_GAIN).any():
        raise Refusal(f"{beam.name} is nowhere above {LEAST_GAIN} on {image.name}; give --primary-beam its own.")
    if np.nanmax(values) > 1.1:
        raise Refusal(f"{beam.name} reaches {np.nanmax(values):.3g}; give --primary-beam a gain whose peak is 1.")
    return beam


def require_uncorrected(blocks: Blocks, name: str) -> None:
    """Of a map that came with a primary beam: correcting it twice would raise every count."""
    used = (blocks.fine_ujy > 0) & (blocks.gain > 0)
    ln_gain = np.log(blocks.gain[used])
    if len(ln_gain) >= _FEWEST_BLOCKS and ln_gain.std() > 0.01:
        slope, error = _line(-ln_gain, np.log(blocks.fine_ujy[used]))[1:]
        if slope > max(_CORRECTED, _FADING_SIGMA * error):
            raise Refusal(
                f"{name} is corrected for its primary beam already, since its noise rises as the gain falls; leave out "
                "--primary-beam."
            )


@dataclass(frozen=True)
class Fading:
    """The blocks' skewness at a centre, and its change out to the farthest block with that change's error."""

    central: float
    change: float
    error: float

    @classmethod
    def of(cls, blocks: Blocks, image: RadioMap) -> "Fading | None":
        """Away from the reference pixel or from the middle, whichever shows more. None where the noise rises too."""
        rows, columns = np.nonzero(np.isfinite(blocks.skewness) & (blocks.fine_ujy > 0))
        if len(rows) < _FEWEST_BLOCKS or image.primary_beam is not None:
            return None
        # Clustering and uneven noise make neighbouring blocks alike, so only whole patches of them are independent.
        down, across = ((at - at.min()) * _PATCHES // (np.ptp(at) + 1) for at in (rows, columns))
        found = []
        for x, y in (image.wcs.wcs.crpix - 1, image.middle):
            distance2 = ((columns + 0.5) * blocks.side_px - x) ** 2 + ((rows + 0.5) * blocks.side_px - y) ** 2
            outward = (distance2 - distance2.min()) / np.ptp(distance2)
            if _line(outward, np.log(blocks.fine_ujy[rows, columns]))[1] < _FLAT_NOISE:
                found.append(cls(*_line(outward, blocks.skewness[rows, columns], down * _PATCHES + across)))
        return min(found, key=lambda one: one.change / one.error, default=None)


def require_no_fading(fadings: Sequence[Fading | None], name: str) -> None:
    """Of one map, or of a survey's fields together. The better of two centres is high by 0.56 sigma at most."""
    if not (found := [one for one in fadings if one is not None]):
        return
    weights = np.array([one.error**-2 for one in found])
    central, change = np.average([(one.central, one.change) for one in found], axis=0, weights=weights)
    chance = 0.56 * np.average(weights**-0.5, weights=weights) * (len(found) > 1)
    if -change - chance > max(_FADING * abs(central), _FADING_SIGMA * weights.sum() ** -0.5) and central > 0:
        raise Refusal(
            f"{name} has sources that fade outward (their skewness falls by {min(-change / central, 1):.0%}) while its "
            "noise does not, so it seems not to be corrected for the primary beam; give that with --primary-beam."
        )


def _line(x: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float, float]:
    """The intercept, the slope and the slope's error, which allows for scatter that changes along the line.

    Points of the same ``groups`` may be correlated. A few groups then set the error, and measure it only roughly, so it
    is given as that of a normal variable whose tail at ``_FADING_SIGMA`` is Student's.
    """
    offsets = x - x.mean()
    slope = offsets @ y / (offsets @ offsets)
    left = y - y.mean() - slope * offsets
    pulls = offsets * left
    scatter = max(np.linalg.norm(pulls), 0 if groups is None else np.linalg.norm(np.bincount(groups, pulls)))
    error = scatter / (offsets @ offsets) * math.sqrt(len(x) / (len(x) - 4))
    if groups is not None:
        shares = np.bincount(groups, offsets**2)
        error *= special.stdtrit(shares.sum() ** 2 / (shares @ shares), special.ndtr(_FADING_SIGMA)) / _FADING_SIGMA
    return float(y.mean() - slope * x.mean()), float(slope), max(float(error), 1e-12)
