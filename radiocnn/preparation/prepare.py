"""Prepared maps: even noise, our own CLEAN, no zero level, and a mask."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

from radiocnn.preparation.field import Field
from radiocnn.preparation.levels import Levels
from radiocnn.preparation.masks import Thresholds, automatic_mask
from radiocnn.runtime.allocator import keep_freed_memory
from radiocnn.runtime.progress import tracked
from radiocnn.simulation.clean import clean, peel
from radiocnn.simulation.imaging import Images
from radiocnn.simulation.spectra import away_from_blanks, convolved, periodogram, stamp_transform, wave_vectors
from radiocnn.simulation.survey import BAND_CYCLES, Survey
from radiocnn.sky.radiomap import Window, robust_rms

WINDOW_SIDE = 2048
_EDGE_BEAMS = 12
_UNDO_FLOOR = 3e-3  # of the beam's transform; past it, restored minus residual no longer shows the model


@dataclass(frozen=True, eq=False)
class Prepared:
    """A part of a map, divided by its noise ``level``. Each array has a margin of ``margin`` pixels all round.

    ``restored`` and ``residual`` follow the imager's conventions. ``peeled`` is the restored map less its median,
    with every peak taken down to one threshold, and ``peaks`` is what that took. ``valid`` is false on masks, and near
    blanks.
    """

    restored: np.ndarray
    residual: np.ndarray
    peeled: np.ndarray
    peaks: np.ndarray
    valid: np.ndarray
    blank: np.ndarray
    level: np.ndarray
    margin: int

    def inner(self, array: np.ndarray) -> np.ndarray:
        """One of the arrays without its margin. An even ``level`` comes back at full size."""
        ny, nx = self.valid.shape
        return np.broadcast_to(array, (ny, nx))[self.margin : ny - self.margin, self.margin : nx - self.margin]

    def tile(self, number: int, side: int) -> "Prepared":
        """One square of the inner part, counted row by row, with its margin."""
        top, left = (side * n for n in divmod(number, self.inner(self.valid).shape[1] // side))
        place = np.s_[top : top + side + 2 * self.margin, left : left + side + 2 * self.margin]
        arrays = {name: one[place] for name, one in vars(self).items() if np.shape(one) == self.valid.shape}
        return replace(self, **arrays)


@dataclass(frozen=True, eq=False)
class Preparer:
    """``margin`` pixels are kept round each piece, and pixels within ``guard`` of a blank are not valid."""

    survey: Survey
    thresholds: Thresholds
    margin: int = 0
    guard: int = 0

    def redoes_clean(self, field: Field) -> bool:
        ours = self.survey.clean
        return field.residual is not None and self.survey.knows_psf and ours is not None and not ours.floor_ujy

    def simulated(self, restored: np.ndarray, residual: np.ndarray, level: np.ndarray | float) -> Prepared:
        """A periodic map that our own CLEAN made, so that undoing and redoing it would change nothing."""
        level = np.atleast_2d(np.float32(level))
        arrays = self._finish(restored / level, residual / level, np.zeros(restored.shape, bool))
        level = np.pad(level, self.margin * (level.size > 1), "wrap")
        restored, residual, peeled, peaks, valid, blank = (np.pad(array, self.margin, "wrap") for array in arrays)
        return Prepared(restored, residual, peeled, peaks, valid, blank, level, self.margin)

    def windows(
        self, field: Field, levels: Levels, step: int, multiple: int = 1, inset: bool = False
    ) -> Iterator[tuple[Window, Prepared]]:
        """A real map in pieces whose sides are a ``multiple``, in a fixed order. Blank pieces are skipped.

        With ``inset``, the guard along the map's edges takes no room in them.
        """
        keep_freed_memory()
        windows = list(field.image.windows(WINDOW_SIDE, step))
        if inset and len(windows) == 1 and min(windows[0].ny, windows[0].nx) > 2 * self.guard:
            windows = [windows[0].grown(-self.guard)]
        for window in tracked(windows, "Reading the map", len(windows)) if len(windows) > 1 else windows:
            window = window.filling(multiple)
            if prepared := self.window(field, levels, window):
                yield window, prepared

    def window(self, field: Field, levels: Levels, window: Window) -> Prepared | None:
        border = self.margin + len(self.survey.dirty_beam) // 2  # so that nothing wraps round, and neighbours count
        outer = window.grown(border)
        outer = replace(outer, ny=fft.next_fast_len(outer.ny, real=True), nx=fft.next_fast_len(outer.nx, real=True))
        level, noise = levels.at(outer)
        restored = (field.image.read(outer) - np.float32(levels.offset_ujy)) / noise
        residual = None
        if field.residual is not None:
            residual = (field.residual.read(outer) - np.float32(levels.offset_ujy)) / noise
        blank = np.isnan(restored if residual is None else restored + residual)
        if blank.all():
            return None
        if residual is not None:
            zero = np.float32(residual[~blank].mean(dtype=float)) * (not self.survey.true_zero_level)
            restored, residual = (np.where(blank, 0, image - zero) for image in (restored, residual))
            if self.redoes_clean(field):
                redone = redo_clean(restored, residual, self.survey, blank)
                restored, residual = redone.restored, redone.residual
        start = border - self.margin
        kept = np.s_[start : start + window.ny + 2 * self.margin, start : start + window.nx + 2 * self.margin]
        restored, residual, peeled, peaks, valid, blank = (one[kept] for one in self._finish(restored, residual, blank))
        level = level if level.size == 1 else level[kept]
        return Prepared(restored, residual, peeled, peaks, valid, blank, level, self.margin)

    def residual_sums(self, field: Field, levels: Levels, window: Window, prepared: Prepared) -> np.ndarray:
        """Of the imager's own residual: its beams, and those times its power in each band.

        The automatic mask is ignored, since the sidelobes of what it hides reach the rest of the map.
        """
        if field.residual is None:
            return np.zeros(1 + len(BAND_CYCLES))
        residual = field.residual.read(window) / levels.at(window)[1]
        power, n_pixels = periodogram(np.where(prepared.inner(prepared.blank), np.nan, residual), self.survey.fwhm_px)
        return n_pixels / self.survey.beam_px * np.r_[1, self.survey.band_powers(power)]

    def _finish(self, restored: np.ndarray, residual: np.ndarray | None, blank: np.ndarray) -> tuple[np.ndarray, ...]:
        survey = self.survey
        sample = restored[::3, ::3][~blank[::3, ::3]]
        sample = sample if len(sample) else restored[~blank]
        zeroed = np.where(blank, np.float32(0), restored - np.median(sample))
        # The floor only acts on maps far noisier than the survey, where peeling would otherwise never end.
        peeled = peel(zeroed, survey.main_lobe, max(self.thresholds.peel_ujy, 2 * robust_rms(sample)))
        valid = ~automatic_mask(zeroed, peeled, ~blank, survey, self.thresholds)
        if blank.any():
            valid &= ~ndimage.maximum_filter(blank, 2 * self.guard + 1)
        if residual is None:
            zero = peeled[~blank].mean(dtype=float) if not survey.true_zero_level else -np.median(sample)
            restored, residual = zeroed - np.float32(zero), peeled - np.float32(zero)
        return restored, residual, peeled, zeroed - peeled, valid, blank


def undo_clean(restored: np.ndarray, residual: np.ndarray, survey: Survey) -> np.ndarray:
    """The map as it would be had every source kept the core of the dirty beam."""
    excess_over_beam = _undoing(survey, restored.shape)[2]
    return restored + fft.irfft2(fft.rfft2(restored - residual) * excess_over_beam, restored.shape)


def _undoing(survey: Survey, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The restoring beam's transform, its inverse, and the PSF's excess over it times that inverse."""
    beam_k = survey.beam.transform(*wave_vectors(shape), survey.pixel_arcsec)
    # Where the beam passes nothing, the model cannot be recovered; so the PSF's excess fades there, in both directions.
    over_beam = beam_k / (beam_k**2 + (_UNDO_FLOOR * beam_k[0, 0]) ** 2)
    return beam_k, over_beam, (stamp_transform(survey.dirty_beam, shape) - beam_k) * over_beam


def redo_clean(restored: np.ndarray, residual: np.ndarray, survey: Survey, blank: np.ndarray | None = None) -> Images:
    """Undo another program's CLEAN and apply the survey's, with one and the same convolution both ways."""
    assert survey.psf is not None and survey.clean is not None
    shape = restored.shape
    beam_k, over_beam, excess_over_beam = _undoing(survey, shape)
    theirs_k = fft.rfft2(restored - residual)
    dirty = restored + fft.irfft2(theirs_k * excess_over_beam, shape)
    model_k = clean(dirty, survey.psf.core, survey.clean)[0]
    if survey.psf.wings is not None:
        # A deeper CLEAN also took the far sidelobes of faint sources and noise peaks, and so some flux and noise.
        deeper_k = theirs_k - model_k * beam_k
        if blank is not None:
            # A source that a blank or the window's edge cuts is no sum of beams. Deconvolved, it would ring, and the
            # wings would spread that.
            taper = away_from_blanks(np.pad(~blank[1:-1, 1:-1], 1), _EDGE_BEAMS * survey.fwhm_px)
            deeper_k = fft.rfft2(fft.irfft2(deeper_k, shape) * taper)
        deeper = fft.irfft2(deeper_k * over_beam, shape)
        dirty += convolved(deeper, survey.psf.wings.astype(np.float32))
        model_k = clean(dirty, survey.psf.core, survey.clean)[0]
    restored = dirty - fft.irfft2(model_k * beam_k * excess_over_beam, shape)
    return Images(restored, restored - fft.irfft2(model_k * beam_k, shape), model_k)
