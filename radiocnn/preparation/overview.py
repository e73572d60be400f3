"""What a report shows of the map itself: the area that was used, and the sources that stand out."""

import math
from typing import Any

import numpy as np

from radiocnn.preparation.masks import peaks
from radiocnn.preparation.prepare import Prepared
from radiocnn.sky.radiomap import RadioMap, Window, robust_rms

_THUMBNAIL = 640
_DETECTION_SIGMA = 5.0
_DEX = 0.2


class Overview:
    """Sums over the windows of one map."""

    def __init__(self, image: RadioMap, step: int) -> None:
        self._step = step
        self._stride = math.ceil(max(image.shape) / step / _THUMBNAIL)
        shape = tuple(math.ceil(n / step / self._stride) for n in image.shape)
        self._picture, self._used = np.full(shape, np.nan, np.float32), np.zeros(shape, bool)
        self._pixel_deg2 = (image.pixel_arcsec * step / 3600) ** 2
        self._peaks_ujy: list[np.ndarray] = []
        self._complete_ujy = 0.0
        self.area_deg2 = 0.0

    def add(self, window: Window, prepared: Prepared) -> None:
        restored, valid, level = (
            prepared.inner(array) for array in (prepared.restored, prepared.valid, prepared.level)
        )
        (top, dy), (left, dx) = (
            (math.ceil(n / self._stride), -n % self._stride) for n in (window.y0 // self._step, window.x0 // self._step)
        )
        place = self._picture[top:, left:]
        sampled = np.s_[
            dy : dy + self._stride * place.shape[0] : self._stride,
            dx : dx + self._stride * place.shape[1] : self._stride,
        ]
        picture = np.where(prepared.inner(prepared.blank)[sampled], np.nan, restored[sampled] * level[sampled])
        place[: picture.shape[0], : picture.shape[1]] = picture
        self._used[top : top + picture.shape[0], left : left + picture.shape[1]] = valid[sampled]
        self.area_deg2 += int(valid.sum()) * self._pixel_deg2
        if len(sample := restored[::5, ::5][valid[::5, ::5]]):
            zero, threshold = float(np.median(sample)), _DETECTION_SIGMA * robust_rms(sample)
            rows, columns, values = peaks(restored, zero + threshold)
            self._peaks_ujy.append(((values - zero) * level[rows, columns])[valid[rows, columns]])
            self._complete_ujy = max(self._complete_ujy, threshold * float(level[::5, ::5][valid[::5, ::5]].max()))

    def diagnostics(self, bright_ujy: float) -> dict[str, dict[str, Any]]:
        """The picture, and plain counts of peaks from five times the local rms up to the masked sources."""
        shown: dict[str, dict[str, Any]] = {"area": {"picture": self._picture, "used": self._used}}
        if 0 < self._complete_ujy < bright_ujy:
            edges = self._complete_ujy * 10 ** np.arange(0, math.log10(bright_ujy / self._complete_ujy), _DEX)
            if len(edges) > 1:
                numbers = np.histogram(np.concatenate(self._peaks_ujy), edges)[0]
                shown["detected"] = {"edges_ujy": edges, "numbers": numbers, "area_deg2": self.area_deg2}
        return shown
