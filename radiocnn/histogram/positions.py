"""A catalogue on a map: the pixel values at its positions, its stacked image, and whether it covers the map."""

import math
from dataclasses import dataclass

import numpy as np
from astropy.coordinates import SkyCoord
from scipy.spatial import KDTree

from radiocnn.histogram.setup import Setup
from radiocnn.preparation.masks import cells
from radiocnn.preparation.matching import Part
from radiocnn.preparation.prepare import Prepared
from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.catalogue import Catalogue
from radiocnn.sky.overlap import bounding_circles, unit_vectors
from radiocnn.sky.radiomap import RadioMap, Window

MIN_SOURCES = 10
N_GROUPS = 24
_MOST_CUTOUTS = 100_000
_BLOCK = 8
_EXPECTED_PER_CELL = 16
_MAX_HOLE_FRACTION = 0.03


@dataclass(frozen=True, eq=False)
class Places:
    """The ``rows`` of a catalogue that fall on a field, and where: y and x (2, n) in the survey's pixels."""

    rows: np.ndarray
    at: np.ndarray

    def first(self, n_rows: int) -> "Places":
        return Places(self.rows[self.rows < n_rows], self.at[:, self.rows < n_rows])


def places_of(catalogue: Catalogue, setup: Setup) -> dict[int, Places]:
    parts, found = setup.match.parts, {}
    near = _near_each(catalogue, [part.field.image for part in parts.values()])
    for (i, part), rows in zip(parts.items(), near, strict=True):
        at = np.empty((2, 0))
        if len(rows):
            at = np.nan_to_num(catalogue[rows].pixels(part.field.image.wcs), nan=-1e9)[::-1] / part.step
        inside = ((at > -0.5) & (at < np.array(_shape(part))[:, None] - 0.5)).all(axis=0)
        found[i] = Places(rows[inside], at[:, inside])
    return found


def _shape(part: Part) -> tuple[int, ...]:
    return tuple(math.ceil(n / part.step) for n in part.field.image.shape)


class _OnField:
    """The nearest pixels (2, n) of a field to a catalogue's positions, as many random ones, and its valid area."""

    def __init__(self, places: Places, shape: tuple[int, ...], rng: np.random.Generator) -> None:
        self.at = np.rint(places.at).astype(int)
        self.random = np.array([rng.integers(n, size=self.at.shape[1]) for n in shape])
        self.valid_blocks = np.zeros([math.ceil(n / _BLOCK) for n in shape], np.uint8)
        self.used = np.empty((2, 0), int)

    def empty_pixels(self, density: float) -> float:
        """The valid area in cells that hold no position, though at this ``density`` they should hold many."""
        side = max(math.ceil(math.sqrt(_EXPECTED_PER_CELL / density) / _BLOCK), 2)
        area = self.valid_blocks.astype(np.int64)
        for axis in (0, 1):
            area = np.add.reduceat(area, np.arange(0, area.shape[axis], side), axis=axis)
        empty = area * density > _EXPECTED_PER_CELL / 2
        empty[*self.used // (side * _BLOCK)] = False
        return float(area[empty].sum())


def _near_each(catalogue: Catalogue, images: list[RadioMap]) -> list[np.ndarray]:
    """The rows that may fall on each map, so that a large catalogue is not projected onto every one."""
    if len(images) == 1:
        return [np.arange(len(catalogue.ra_deg))]
    tree = KDTree(unit_vectors(SkyCoord(catalogue.ra_deg, catalogue.dec_deg, unit="deg")), balanced_tree=False)
    centres, radii = bounding_circles(images)
    near = (tree.query_ball_point(c, 1.01 * r, return_sorted=True) for c, r in zip(centres, radii, strict=True))
    return [np.array(rows, int) for rows in near]


class Positions:
    """Sums over windows. Each position takes its nearest pixel, so its neighbours and noise are those of any pixel."""

    def __init__(self, name: str, places: dict[int, Places], setup: Setup, rng: np.random.Generator) -> None:
        self.name, self._setup = name, setup
        self._fields = {i: _OnField(places[i], _shape(part), rng) for i, part in setup.match.parts.items()}
        n_inside = sum(field.at.shape[1] for field in self._fields.values())
        self._require(n_inside, "falls on")
        self._cutout_stride = math.ceil(n_inside / _MOST_CUTOUTS)
        side = 2 * setup.preparer.margin + 1
        self.image_sums, self.image_counts = np.zeros((N_GROUPS, side, side)), np.zeros(N_GROUPS)
        self._rows: list[np.ndarray] = []
        self._null: list[np.ndarray] = []

    @property
    def per_field(self) -> dict[int, int]:
        return {i: field.used.shape[1] for i, field in self._fields.items()}

    def add(self, i: int, window: Window, prepared: Prepared) -> None:
        restored, peeled, valid, level = (
            prepared.inner(array) for array in (prepared.restored, prepared.peeled, prepared.valid, prepared.level)
        )
        if not valid.any():
            return
        field, origin = self._fields[i], np.array([[window.y0], [window.x0]]) // window.step
        blocks = cells(valid.astype(np.uint8), _BLOCK, np.add)
        top, left = origin[:, 0] // _BLOCK
        field.valid_blocks[top : top + blocks.shape[0], left : left + blocks.shape[1]] = blocks

        def usable(positions: np.ndarray) -> np.ndarray:
            local = positions - origin
            local = local[:, ((local >= 0) & (local < np.array(valid.shape)[:, None])).all(axis=0)]
            return local[:, valid[local[0], local[1]]]

        mean = peeled[valid].mean(dtype=float)
        y, x = usable(field.at)
        field.used = np.hstack([field.used, origin + np.array([y, x])])
        self._rows.append(np.array([restored[y, x], level[y, x], (peeled[y, x] - mean) * level[y, x]]))
        null_y, null_x = usable(field.random)
        self._null.append((peeled[null_y, null_x] - mean) * level[null_y, null_x])

        # Bright pixels are left out, as too noisy. That also drops faint sources with a chance neighbour, which would
        # dig a hole, so the random positions that have such a neighbour stand in for them.
        limit_ujy = 0.8 * self._setup.preparer.thresholds.left_ujy
        faint, unlucky = peeled[y, x] < limit_ujy, peeled[null_y, null_x] >= limit_ujy
        chosen = np.hstack([[y[faint], x[faint]], [null_y[unlucky], null_x[unlucky]]])[:, :: self._cutout_stride]
        self._add_cutouts(np.where(prepared.blank, 0, prepared.peeled - np.float32(mean)), *chosen)

    def _add_cutouts(self, image: np.ndarray, y: np.ndarray, x: np.ndarray) -> None:
        cutouts = np.lib.stride_tricks.sliding_window_view(image, self.image_sums.shape[1:])
        strips = np.array_split(np.argsort(y, kind="stable"), N_GROUPS)  # so that the groups' errors are independent
        for group, chosen in zip(np.argsort(self.image_counts, kind="stable"), strips, strict=True):
            self.image_sums[group] += cutouts[y[chosen], x[chosen]].sum(axis=0)
            self.image_counts[group] += len(chosen)

    def finish(self, has_footprint: bool) -> None:
        rows = np.hstack([np.empty((3, 0)), *self._rows])
        self._require(rows.shape[1], "falls on usable pixels of")
        self.values_ujy, self.levels, self.excess_ujy = rows
        self.null_ujy = np.concatenate(self._null)
        if not has_footprint:
            self._require_no_holes()

    def _require(self, n_sources: int, where: str) -> None:
        if n_sources < MIN_SOURCES:
            some = f"Only {n_sources} of the positions in" if n_sources else "No position in"
            raise Refusal(
                f"{some} {self.name} {where.replace('falls', 'fall') if n_sources > 1 else where} "
                f"{self._setup.fields.name}, and stacking needs {MIN_SOURCES}; check that they show the same sky."
            )

    def _require_no_holes(self) -> None:
        """Counts are per area, so area that the catalogue never covered would lower them all."""
        n_valid = sum(field.valid_blocks.sum(dtype=float) for field in self._fields.values())
        density = len(self.values_ujy) / n_valid
        fraction = sum(field.empty_pixels(density) for field in self._fields.values()) / n_valid
        if fraction > _MAX_HOLE_FRACTION:
            raise Refusal(
                f"{self.name} has no sources in {fraction:.0%} or more of {self._setup.fields.name}; give the area "
                "that it covers with --footprint."
            )
