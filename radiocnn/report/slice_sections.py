"""The sections of a stack's report on its slices and their luminosity functions."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table
from matplotlib.figure import Figure

from radiocnn.report.page import COLOURS, Section, panels, save_pdf
from radiocnn.sky.plotting import plain
from radiocnn.sky.stacked import Stacked

_MOST_PANELS, _POOR_FIT_P = 24, 1e-3
_SYMBOLS = "Bars are 68% intervals, triangles are 95% upper limits, and open symbols are mostly prior."


def slice_sections(result: Stacked, folder: Path) -> list[Section]:
    """It also writes ``slices.pdf`` and ``luminosity.pdf``."""
    text = (
        "The mean is that of these very galaxies, detections included; slices.ecsv also has its scatter between "
        "samples of this size. The median is that of the population's true fluxes. All slices are fitted together."
    )
    if poor := [label for label, p in zip(result.labels, result.slices["misfit_p"], strict=True) if p < _POOR_FIT_P]:
        text += f" The distribution fits poorly (p < {_POOR_FIT_P}), so trust only the mean, for: {'; '.join(poor)}."
    sections = [Section("Slices", text, _means_figure(result) if len(result.slices) > 1 else None, result.summary)]
    if sections[0].figure:
        save_pdf(sections[0].figure, folder / "slices.pdf")
        counts = result.slice_counts
        figure = _binned_figure(result, counts, np.log10(counts["s_lo"] * counts["s_hi"]) / 2, "n")
        figure.supxlabel("log flux (µJy)", fontsize=10)
        figure.supylabel("sources per deg² in the bin", fontsize=10)
        sections.append(Section("Counts of each slice", _SYMBOLS, figure))
    if (function := result.luminosity) is not None and (models := result.luminosity_models) is not None:
        figure = _binned_figure(result, function, (function["log_l_lo"] + function["log_l_hi"]) / 2, "phi")
        figure.supxlabel("log luminosity at 1.4 GHz (W/Hz)", fontsize=10)
        figure.supylabel("galaxies per Mpc³ and dex", fontsize=10)
        save_pdf(figure, folder / "luminosity.pdf")
        sections.append(Section("Luminosity functions", _SYMBOLS, figure))
        if len(set(models["model"])) > 1:
            text = "ln Z of each form, less the slice's best. A difference under 1 is no preference."
            sections.append(Section("Evidence", text, table=_evidence_rows(result, models)))
    return sections


def _means_figure(result: Stacked) -> Figure:
    """Against the first sliced column, with a line for each slice of the others."""
    slices, (figure, (axes,)) = result.slices, panels()
    lo, hi = slices.colnames[1:3]
    edges = np.unique([slices[lo], slices[hi]])
    n_lines = len(slices) // (len(edges) - 1)
    for line in range(n_lines):
        rows, colour = slices[line::n_lines], COLOURS[line % len(COLOURS)]
        x = np.arange(len(rows)) + 0.5 + 0.3 * ((line + 0.5) / n_lines - 0.5)
        label = plain(result.labels[line].partition(", ")[2] or "mean") if line < len(COLOURS) else None
        axes.errorbar(x, rows["mean_flux"], rows["mean_flux_std"], fmt="o-", color=colour, lw=1, label=label)
        bars = [rows["median_flux"] - rows["median_flux_lo68"], rows["median_flux_hi68"] - rows["median_flux"]]
        axes.errorbar(x, rows["median_flux"], bars, fmt="s:", color=colour, mfc="w", ms=4, lw=0.8)
    step = math.ceil(len(edges) / 12)
    axes.set_xticks(range(0, len(edges), step), [f"{edge:.4g}" for edge in edges[::step]])
    axes.set(xlabel=plain(lo.removesuffix("_lo")), ylabel="mean (filled) and median (open), µJy", yscale="log")
    axes.legend()
    return figure


def _binned_figure(result: Stacked, table: Table, x: Any, name: str) -> Figure:
    """A panel for each slice, or for each of the first few."""
    shown = np.unique(table["slice"])[:_MOST_PANELS]
    n_columns = min(len(shown), 4)
    n_rows = math.ceil(len(shown) / n_columns)
    figure, grid = panels(n_rows, n_columns, max(1 + 1.9 * n_rows, 4), sharex=True, sharey=True)
    figure.subplots_adjust(hspace=0.3)
    lo, hi, top = (np.array(table[f"{name}_{end}"]) for end in ("lo68", "hi68", "hi95"))
    estimate, x = np.array(table[name]), np.array(x)
    for axes, i in zip(grid, shown, strict=False):
        for prior in (False, True):
            own = np.array((table["slice"] == i) & (table["mostly_prior"] == prior))
            style = {"color": COLOURS[0], "mfc": "w" if prior else COLOURS[0], "ms": 4}
            limits = own & table["upper_limit"]
            axes.vlines(x[own & ~limits], lo[own & ~limits], hi[own & ~limits], COLOURS[0], lw=1)
            axes.plot(x[own], estimate[own], "o", **style)
            axes.plot(x[limits], top[limits], "v", **style)
        axes.set_title(plain(result.labels[i]), fontsize=7.5)
    grid[0].set(yscale="log", ylim=(max(top.min() / 10, top.max() / 1e6), 3 * top.max()))
    for axes in grid[len(shown) :]:
        axes.set_visible(False)
    return figure


def _evidence_rows(result: Stacked, models: Table) -> list[list[str]]:
    names = list(dict.fromkeys(models["model"]))
    evidences = np.reshape(models["ln_evidence"], (-1, len(names)))
    rows = zip(models["slice"][:: len(names)], evidences - evidences.max(axis=1, keepdims=True), strict=True)
    return [["slice", *names], *([result.labels[i], *(f"{value:.1f}" for value in row)] for i, row in rows)]
