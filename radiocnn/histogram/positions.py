"""A catalogue on a map: the pixel values at its positions, its stacked image, and whether it covers the map."""

import math

import numpy as np

from radiocnn.histogram.setup import Setup
from radiocnn.preparation.prepare import Prepared
from radiocnn.runtime.refusal import Refusal
from radiocnn.simulation.clean import LEFT_BY_CLEAN
from radiocnn.sky.catalogue import Catalogue
from radiocnn.sky.radiomap import Window

MIN_SOURCES = 10
N_GROUPS = 24
_MOST_CUTOUTS = 100_000
_BLOCK = 8
_EXPECTED_PER_CELL = 16
_MAX_HOLE_FRACTION = 0.03


class Positions:
    """Sums over windows. Each position takes its nearest pixel, so its neighbours and noise are those of any pixel."""

    def __init__(self, catalogue: Catalogue, setup: Setup, rng: np.random.Generator) -> None:
        self.name, self._setup = catalogue.name, setup
        step = setup.match.step
        self._shape = tuple(math.ceil(n / step) for n in setup.field.image.shape)
        x, y = (np.nan_to_num(position, nan=-1e9) / step for position in catalogue.pixels(setup.field.image.wcs))
        inside = (x > -0.5) & (y > -0.5) & (x < self._shape[1] - 0.5) & (y < self._shape[0] - 0.5)
        self._at = np.rint([y[inside], x[inside]]).astype(int)
        self._require(inside.sum(), "falls on")
        self._random = np.array([rng.integers(n, size=self._at.shape[1]) for n in self._shape])
        self._cutout_stride = math.ceil(self._at.shape[1] / _MOST_CUTOUTS)
        side = 2 * setup.preparer.margin + 1
        self.image_sums, self.image_counts = np.zeros((N_GROUPS, side, side)), np.zeros(N_GROUPS)
        self._valid_blocks = np.zeros([math.ceil(n / _BLOCK) for n in self._shape], np.uint8)
        self._rows: list[np.ndarray] = []
        self._null: list[np.ndarray] = []

    def add(self, window: Window, prepared: Prepared) -> None:
        restored, peeled, valid, level = (
            prepared.inner(array) for array in (prepared.restored, prepared.peeled, prepared.valid, prepared.level)
        )
        if not valid.any():
            return
        origin = np.array([[window.y0], [window.x0]]) // window.step
        padded = np.pad(valid, [(0, -n % _BLOCK) for n in valid.shape])
        blocks = padded.reshape(-1, _BLOCK, padded.shape[1] // _BLOCK, _BLOCK).sum(axis=(1, 3))
        top, left = origin[:, 0] // _BLOCK
        self._valid_blocks[top : top + blocks.shape[0], left : left + blocks.shape[1]] = blocks

        def usable(positions: np.ndarray) -> np.ndarray:
            local = positions - origin
            local = local[:, ((local >= 0) & (local < np.array(valid.shape)[:, None])).all(axis=0)]
            return local[:, valid[local[0], local[1]]]

        mean = peeled[valid].mean(dtype=float)
        y, x = usable(self._at)
        self._rows.append(
            np.array([restored[y, x], level[y, x], (peeled[y, x] - mean) * level[y, x], y + origin[0], x + origin[1]])
        )
        null_y, null_x = usable(self._random)
        self._null.append((peeled[null_y, null_x] - mean) * level[null_y, null_x])

        # Bright pixels are left out, as too noisy. That also drops faint sources with a chance neighbour, which would
        # dig a hole, so the random positions that have such a neighbour stand in for them.
        limit_ujy = 0.8 * LEFT_BY_CLEAN * self._setup.preparer.thresholds.peel_ujy
        faint, unlucky = peeled[y, x] < limit_ujy, peeled[null_y, null_x] >= limit_ujy
        chosen = np.hstack([[y[faint], x[faint]], [null_y[unlucky], null_x[unlucky]]])[:, :: self._cutout_stride]
        self._add_cutouts(np.where(prepared.blank, 0, prepared.peeled - np.float32(mean)), *chosen)

    def _add_cutouts(self, image: np.ndarray, y: np.ndarray, x: np.ndarray) -> None:
        cutouts = np.lib.stride_tricks.sliding_window_view(image, self.image_sums.shape[1:])
        strips = np.array_split(np.argsort(y, kind="stable"), N_GROUPS)  # so that the groups' errors are independent
        for group, chosen in enumerate(strips):
            self.image_sums[group] += cutouts[y[chosen], x[chosen]].sum(axis=0)
            self.image_counts[group] += len(chosen)

    def finish(self, has_footprint: bool) -> None:
        rows = np.hstack(self._rows)
        self._require(rows.shape[1], "falls on usable pixels of")
        self.values_ujy, self.levels, self.excess_ujy = rows[:3]
        self.null_ujy = np.concatenate(self._null)
        if not has_footprint:
            self._require_no_holes(*rows[3:].astype(int))

    def _require(self, n_sources: int, where: str) -> None:
        if n_sources < MIN_SOURCES:
            some = f"Only {n_sources} of the positions in" if n_sources else "No position in"
            raise Refusal(
                f"{some} {self.name} {where.replace('falls', 'fall') if n_sources > 1 else where} "
                f"{self._setup.field.name}, and stacking needs {MIN_SOURCES}; check that they show the same sky."
            )

    def _require_no_holes(self, y: np.ndarray, x: np.ndarray) -> None:
        """Counts are per area, so area that the catalogue never covered would lower them all."""
        density = len(y) / self._valid_blocks.sum(dtype=float)
        side = max(math.ceil(math.sqrt(_EXPECTED_PER_CELL / density) / _BLOCK), 2)
        area = self._valid_blocks.astype(np.int64)
        for axis in (0, 1):
            area = np.add.reduceat(area, np.arange(0, area.shape[axis], side), axis=axis)
        empty = area * density > _EXPECTED_PER_CELL / 2
        empty[y // (side * _BLOCK), x // (side * _BLOCK)] = False
        if (fraction := area[empty].sum() / area.sum()) > _MAX_HOLE_FRACTION:
            raise Refusal(
                f"{self.name} has no sources in {fraction:.0%} or more of {self._setup.field.name}; give the area that "
                "it covers with --footprint."
            )
