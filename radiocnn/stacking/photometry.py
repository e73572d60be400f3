"""A pass over the map: filtered values at the catalogue's positions and on a lattice, and the bright sources."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from radiocnn.histogram.positions import Places
from radiocnn.histogram.setup import Setup
from radiocnn.preparation.masks import PEEL_SIGMA
from radiocnn.preparation.prepare import Prepared
from radiocnn.sky.radiomap import Window
from radiocnn.stacking.capping import points_image, take_down
from radiocnn.stacking.filters import Filters, spline_at
from radiocnn.stacking.pairs import REACH

_CAP_RMS, _FAINT_RMS = 6.0, 1.5
_LATTICE_POINTS = (60_000, 1_500_000)  # the fewest and the most
_POINTS_PER_GALAXY = 8


@dataclass(frozen=True, eq=False)
class Points:
    """``values_ujy`` is (n, n_filters), ``taken_ujy`` what the cap took there, and ``levels`` the relative noise."""

    places: np.ndarray
    values_ujy: np.ndarray
    taken_ujy: np.ndarray
    levels: np.ndarray


@dataclass(frozen=True, eq=False)
class Bright:
    """Peaks above the cap. ``flux_ujy`` is what was taken off each, and ``peak_ujy`` the height that it had."""

    places: np.ndarray
    flux_ujy: np.ndarray
    peak_ujy: np.ndarray
    levels: np.ndarray


class Photometry:
    """Sums over windows. Only blanks and the user's masks are left out: the automatic mask would take bright galaxies.

    ``offset`` (x, y) is that of the emission from the positions, in pixels. The cap lies above the ``expected_ujy`` of
    the catalogue's rows, or a bright source would take its neighbours' flux with it.
    """

    def __init__(
        self,
        places: dict[int, Places],
        setup: Setup,
        filters: Filters,
        offset: np.ndarray,
        expected_ujy: np.ndarray | None,
    ) -> None:
        self.expected_ujy = expected_ujy
        self._places, self._setup, self._filters, self._offset = places, setup, filters, offset[::-1, None]
        survey = setup.preparer.survey
        self.cap_ujy = max(PEEL_SIGMA * survey.noise_ujy, _CAP_RMS * setup.match.rms_ujy)
        n_points = np.clip(_POINTS_PER_GALAXY * sum(len(one.rows) for one in places.values()), *_LATTICE_POINTS)
        self._stride = max(round(math.sqrt(setup.match.n_pixels / n_points)), 1)
        heights = [
            part.field.image.shape[0] / part.step + 4 * REACH * survey.fwhm_px for part in setup.match.parts.values()
        ]
        self._tops = dict(zip(places, np.cumsum(heights) - heights, strict=True))  # the fields lie apart on one plane
        self._found: dict[str, list[tuple[np.ndarray, ...]]] = {"rows": [], "galaxies": [], "lattice": [], "bright": []}
        self.areas_deg2 = dict.fromkeys(places, 0.0)

    def add(self, i: int, window: Window, prepared: Prepared) -> None:
        survey, margin, blank = self._setup.preparer.survey, prepared.margin, prepared.blank
        usable = ~prepared.inner(blank)
        if not usable.any():
            return
        self.areas_deg2[i] += self._setup.match.parts[i].field.image.area_deg2(window, usable)
        origin = np.array([[window.y0], [window.x0]]) // window.step
        level = np.broadcast_to(np.nan_to_num(prepared.level, nan=1.0), blank.shape)
        at = self._places[i].at - origin
        unexpected = restored = prepared.restored / self._gain(_FAINT_RMS * self._setup.match.rms_ujy)
        if self.expected_ujy is not None:
            expected_ujy = self.expected_ujy[self._places[i].rows]
            unexpected = (
                unexpected
                - points_image(at + self._offset + margin, expected_ujy, survey.dirty_beam, survey, blank.shape) / level
            )
        unexpected = np.where(blank, 0, unexpected - np.median(prepared.inner(unexpected)[usable][::5]))
        taken, peaks_at, flux, peak = take_down(unexpected, self.cap_ujy, survey, self._filters)
        capped = restored - taken
        splines = self._filters.splines(np.where(blank, 0, capped - capped[~blank].mean()) * level)

        def inside(at: np.ndarray) -> np.ndarray:
            nearest = np.rint(at).astype(int)
            within = np.flatnonzero(((nearest >= 0) & (nearest < np.array(usable.shape)[:, None])).all(axis=0))
            return within[usable[*nearest[:, within]]]

        def note(name: str, at: np.ndarray, *values: np.ndarray) -> None:
            y, x = at + origin
            places = self._filters.in_beams(y + self._tops[i], x)
            self._found[name].append((places, *values, level[*np.rint(at).astype(int) + margin]))

        def sample(name: str, at: np.ndarray) -> None:
            values = np.column_stack([spline_at(one, at + margin) for one in splines])
            note(name, at, values, (taken * level)[*np.rint(at).astype(int) + margin])

        chosen = inside(at)
        self._found["rows"].append((self._places[i].rows[chosen],))
        sample("galaxies", at[:, chosen] + self._offset)
        lattice = np.array(np.nonzero(usable[self._stride // 2 :: self._stride, self._stride // 2 :: self._stride]))
        sample("lattice", (lattice * self._stride + self._stride // 2).astype(float))

        chosen = inside(peaks_at - margin)
        scale = level[*np.rint(peaks_at[:, chosen]).astype(int)]
        scale = scale * self._gain(_FAINT_RMS * self._setup.match.rms_ujy) / self._gain(peak[chosen])
        note("bright", peaks_at[:, chosen] - margin, flux[chosen] * scale, peak[chosen] * scale)

    def _gain(self, flux_ujy: np.ndarray | float) -> np.ndarray:
        """The share of a source's flux that the imaging keeps. One figure has to serve all that lie under the cap."""
        gain = self._setup.preparer.survey.gain
        return np.asarray(gain.at(flux_ujy) if gain else 1, np.float32)

    def _joined(self, name: str) -> list[Any]:
        return [np.concatenate(parts) for parts in zip(*self._found.pop(name), strict=True)]

    @cached_property
    def rows(self) -> np.ndarray:
        """The catalogue's row of each of ``galaxies``."""
        return self._joined("rows")[0]

    @cached_property
    def galaxies(self) -> Points:
        return Points(*self._joined("galaxies"))

    @cached_property
    def lattice(self) -> Points:
        return Points(*self._joined("lattice"))

    @cached_property
    def bright(self) -> Bright:
        return Bright(*self._joined("bright"))
