"""What a report shows of the map itself: the area that was used, and the sources that stand out."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from radiocnn.preparation.peaks import count_peaks
from radiocnn.preparation.prepare import Prepared
from radiocnn.sky.radiomap import RadioMap, Window

_THUMBNAIL = 640


class Overview:
    """Sums over the windows of one of ``n_maps`` maps."""

    def __init__(self, image: RadioMap, step: int, n_maps: int = 1) -> None:
        self._image, self._step = image, step
        self._stride = math.ceil(max(image.shape) / step / _THUMBNAIL * math.ceil(math.sqrt(n_maps)))
        shape = tuple(math.ceil(n / step / self._stride) for n in image.shape)
        self.picture, self.used = np.full(shape, np.nan, np.float32), np.zeros(shape, bool)
        self.detected: dict[str, Any] = {}
        self.area_deg2, self.n_pixels = 0.0, 0

    def add(self, window: Window, prepared: Prepared) -> None:
        restored, valid, level = (
            prepared.inner(array) for array in (prepared.restored, prepared.valid, prepared.level)
        )
        (top, dy), (left, dx) = (
            (math.ceil(n / self._stride), -n % self._stride) for n in (window.y0 // self._step, window.x0 // self._step)
        )
        place = self.picture[top:, left:]
        sampled = np.s_[
            dy : dy + self._stride * place.shape[0] : self._stride,
            dx : dx + self._stride * place.shape[1] : self._stride,
        ]
        picture = np.where(prepared.inner(prepared.blank)[sampled], np.nan, restored[sampled] * level[sampled])
        place[: picture.shape[0], : picture.shape[1]] = picture
        self.used[top : top + picture.shape[0], left : left + picture.shape[1]] = valid[sampled]
        area_deg2 = self._image.area_deg2(window, valid)
        self.area_deg2 += area_deg2
        self.n_pixels += int(np.count_nonzero(valid))
        found = count_peaks(prepared, self._image.pixel_beam, self._image.pixel_arcsec * self._step, area_deg2)
        self.detected = summed([self.detected, found])


def overview_diagnostics(overviews: Sequence[Overview]) -> dict[str, dict[str, Any]]:
    """The maps side by side, and all their peaks."""
    picture, used = (contact_sheet([getattr(one, name) for one in overviews]) for name in ("picture", "used"))
    return {"area": {"picture": picture, "used": used == 1}, "detected": summed([one.detected for one in overviews])}


def summed(detections: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """What ``count_peaks`` gave for several windows or fields, as for one."""
    return {name: sum(one.get(name, 0) for one in detections) for name in ("numbers", "response")}


def contact_sheet(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Pictures in rows from the bottom left, with NaN between them."""
    n_columns = math.ceil(math.sqrt(len(pictures)))
    height, width = np.max([picture.shape for picture in pictures], axis=0) + (len(pictures) > 1)
    sheet = np.full((math.ceil(len(pictures) / n_columns) * height, n_columns * width), np.nan, np.float32)
    for i, picture in enumerate(pictures):
        y, x = i // n_columns * height, i % n_columns * width
        sheet[y : y + picture.shape[0], x : x + picture.shape[1]] = picture
    return sheet
