"""Figures of counts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from radiocnn.report.page import COLOURS, panels
from radiocnn.sky.counts import Counts
from radiocnn.sky.counttable import CountPoints
from radiocnn.sky.plotting import plain, plot_counts, plot_points, plot_references

FLUX_LABEL = "flux density (µJy)"
COLUMN_INCHES = 3.32  # a column of MNRAS, and under those of A&A and ApJ
COLUMN_DPI = 240  # for such a figure on a page
_MOST_IN_CORNER, _CORNER_CELLS = 8, 24


def counts_figure(compared: Mapping[str, Counts | CountPoints], references: Sequence[str]) -> Figure:
    """For one column of a journal. A lone result also gets its 95% band and its prior."""
    figure = Figure((COLUMN_INCHES, 2.9))
    axes = figure.add_axes((0.165, 0.14, 0.805, 0.835))
    results = [label for label, one in compared.items() if isinstance(one, Counts)]
    first = next(one for one in compared.values() if isinstance(one, Counts))
    for i, (label, one) in enumerate(compared.items()):
        colour = COLOURS[i % len(COLOURS)]
        if isinstance(one, Counts):
            shift = 1.06 ** (results.index(label) - (len(results) - 1) / 2)
            plot_counts(one, axes, plain(label), colour, (), shift)
        else:
            plot_points(axes, one, plain(label), color=colour)
    if len(compared) == 1:
        _draw_bands(axes, first)
    if truth := first.meta.get("truth"):
        axes.plot(first.bins.centres_ujy, truth * first.bins.euclidean_factor, "k-", lw=0.8, label="truth", zorder=1)
    plot_references(axes, first, references)
    axes.tick_params(which="both", direction="in", top=True, right=True, labelsize=7.5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set_fontsize(8)
        if np.ptp(np.log10(axis.get_view_interval())) > 1:
            axis.set_minor_formatter(NullFormatter())
    axes.legend(loc="best", fontsize=6.5, frameon=False)
    return figure


def _draw_bands(axes: Any, counts: Counts) -> None:
    flux, (lo, hi) = counts.bins.centres_ujy, (np.array(counts.table[f"s25_dnds_{end}95"]) for end in ("lo", "hi"))
    prior = np.exp(counts.prior_ln_mean + np.outer([-1, 1], np.sqrt(counts.prior_ln_variance)))
    axes.plot(flux, (prior * counts.bins.euclidean_factor).T, ":", color="#777", lw=0.7, label=["prior (68%)", "_"])
    floor = np.maximum(hi, 1e-9) / 100
    band = np.maximum(lo, floor), np.maximum(hi, floor)
    axes.fill_between(flux, *band, color=COLOURS[0], alpha=0.15, lw=0, label="95% interval", zorder=0)


def correlation_panel(
    figure: Figure, axes: Any, correlation: np.ndarray, flux_ujy: np.ndarray, title: str, span: float = 1
) -> None:
    figure.colorbar(axes.imshow(correlation, vmin=-span, vmax=span, cmap="RdBu_r", origin="lower"), shrink=0.8)
    labels = [f"{flux:.3g}" for flux in flux_ujy]
    axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=8)
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    axes.set(title=title, xlabel=FLUX_LABEL)


def area_and_correlation_figure(counts: Counts) -> Figure:
    area = counts.diagnostics.get("area")
    figure, axes = panels(1, 1 + bool(area), width=9 if area else 5)
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation_panel(
            figure,
            axes[-1],
            np.atleast_2d(np.corrcoef(counts.draws, rowvar=False)),
            counts.bins.centres_ujy,
            "correlation between bins",
        )
    if area:
        map_panel(axes[0], area["picture"], area["used"])
    return figure


def map_panel(axes: Any, picture: np.ndarray, used: np.ndarray) -> None:
    lo, hi = np.nanquantile(picture, [0.005, 0.985])
    axes.imshow(picture, vmin=lo, vmax=hi, cmap="gray", origin="lower")
    left_out = np.where(used | np.isnan(picture), np.nan, 1)
    axes.imshow(left_out, cmap="autumn", vmin=0.7, vmax=2, alpha=0.6, origin="lower", interpolation="nearest")
    axes.set(title="the map; orange is left out", xticks=[], yticks=[])


def corner_figure(counts: Counts) -> Figure:
    """The named parameters. A free-form model's modes mean little, so three bins stand in for them."""
    shown = {
        name: v
        for name, v in counts.parameters.items()
        if not name.removeprefix("total_").startswith(("mode_", "cut", "empt"))
    }
    if not any(name.startswith("slope") for name in shown):
        shown = {
            f"log10 n({counts.bins.centres_ujy[i]:.3g} µJy)": np.log10(counts.draws[:, i] + 1e-3)
            for i in range(len(counts.n))[::-3][2::-1]
        } | shown
    shown = {name: values for name, values in shown.items() if np.ptp(values) > 0}
    names = list(shown)[:_MOST_IN_CORNER]
    size, side = len(names), 1.15 * len(names) + 0.8
    figure = Figure((side, side))
    # One picture on one axes, since each further axes takes 20 ms. Each panel is one unit wide.
    axes = figure.add_axes((0.9 / side, 0.8 / side, 1 - 1 / side, 1 - 0.9 / side), frame_on=False)
    pitch, cells = _CORNER_CELLS + 2, np.linspace(0, 1, _CORNER_CELLS + 1)
    scaled = [(shown[name] - shown[name].min()) / np.ptp(shown[name]) for name in names]
    picture = np.full((size * pitch, size * pitch), np.nan)
    for row, column in np.transpose(np.tril_indices(size)).tolist():
        x, y = column * pitch + 1, (size - 1 - row) * pitch + 1
        if row == column:
            heights = np.histogram(scaled[row], cells)[0]
            outline = y + heights / heights.max() * _CORNER_CELLS
            axes.stairs(outline / pitch, (x + cells * _CORNER_CELLS) / pitch, baseline=y / pitch, color=COLOURS[0])
        else:
            density = np.histogram2d(scaled[row], scaled[column], cells)[0]
            picture[y : y + _CORNER_CELLS, x : x + _CORNER_CELLS] = density / density.max()
    axes.imshow(picture, extent=(0, size, 0, size), cmap="Blues", vmin=-0.05, origin="lower", interpolation="nearest")
    along = np.array([0.22, 0.78])
    for axis, places in ((axes.xaxis, np.arange(size)), (axes.yaxis, np.arange(size - 1)[::-1])):
        own = names[size - len(places) :]
        labels = [f"{value:.3g}" for name in own for value in shown[name].min() + np.ptp(shown[name]) * along]
        axis.set_ticks((places[:, None] + (1 + along * _CORNER_CELLS) / pitch).ravel(), labels, fontsize=7)
        for name, place in zip(own, places + 0.5, strict=True):
            x, y = (place, -0.4) if axis is axes.xaxis else (-0.6, place)
            axes.text(x, y, plain(name), fontsize=7, ha="center", va="center", rotation=90 * (axis is axes.yaxis))
    return figure
