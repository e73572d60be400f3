"""What a report shows of the map itself: the area that was used, and the sources that stand out."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from radiocnn.preparation.masks import peaks
from radiocnn.preparation.prepare import Prepared
from radiocnn.sky.radiomap import RadioMap, Window, robust_rms

_THUMBNAIL = 640
_DETECTION_SIGMA = 5.0
_DEX = 0.2


class Overview:
    """Sums over the windows of one of ``n_maps`` maps."""

    def __init__(self, image: RadioMap, step: int, n_maps: int = 1) -> None:
        self._image, self._step = image, step
        self._stride = math.ceil(max(image.shape) / step / _THUMBNAIL * math.ceil(math.sqrt(n_maps)))
        shape = tuple(math.ceil(n / step / self._stride) for n in image.shape)
        self.picture, self.used = np.full(shape, np.nan, np.float32), np.zeros(shape, bool)
        self.peaks_ujy = [np.empty(0)]
        self.complete_ujy = 0.0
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
        self.area_deg2 += self._image.area_deg2(window, valid)
        self.n_pixels += int(np.count_nonzero(valid))
        if len(sample := restored[::5, ::5][valid[::5, ::5]]):
            zero, threshold = float(np.median(sample)), _DETECTION_SIGMA * robust_rms(sample)
            rows, columns, values = peaks(restored, zero + threshold)
            self.peaks_ujy.append(((values - zero) * level[rows, columns])[valid[rows, columns]])
            self.complete_ujy = max(self.complete_ujy, threshold * float(level[::5, ::5][valid[::5, ::5]].max()))


def overview_diagnostics(overviews: Sequence[Overview], bright_ujy: float) -> dict[str, dict[str, Any]]:
    """The maps side by side, and plain counts of peaks from five times the local rms up to the masked sources."""
    picture, used = (contact_sheet([getattr(one, name) for one in overviews]) for name in ("picture", "used"))
    shown: dict[str, dict[str, Any]] = {"area": {"picture": picture, "used": used == 1}}
    if 0 < (complete_ujy := max(one.complete_ujy for one in overviews)) < bright_ujy:
        edges = complete_ujy * 10 ** np.arange(0, math.log10(bright_ujy / complete_ujy), _DEX)
        if len(edges) > 1:
            numbers = np.histogram(np.concatenate([part for one in overviews for part in one.peaks_ujy]), edges)[0]
            area_deg2 = sum(one.area_deg2 for one in overviews)
            shown["detected"] = {"edges_ujy": edges, "numbers": numbers, "area_deg2": area_deg2}
    return shown


def contact_sheet(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Pictures in rows from the bottom left, with NaN between them."""
    n_columns = math.ceil(math.sqrt(len(pictures)))
    height, width = np.max([picture.shape for picture in pictures], axis=0) + (len(pictures) > 1)
    sheet = np.full((math.ceil(len(pictures) / n_columns) * height, n_columns * width), np.nan, np.float32)
    for i, picture in enumerate(pictures):
        y, x = i // n_columns * height, i % n_columns * width
        sheet[y : y + picture.shape[0], x : x + picture.shape[1]] = picture
    return sheet
