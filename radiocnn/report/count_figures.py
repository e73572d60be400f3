"""Figures of counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayes.curve import DEG2_PER_SR, SPECTRAL_INDEX
from radiocnn.report.page import COLOURS, panels, plain
from radiocnn.sky.counts import Counts
from radiocnn.sky.counttable import published_counts

FLUX_LABEL = "flux density (µJy)"
EUCLIDEAN_LABEL = "$S^{2.5}\\,dN/dS$ (Jy$^{1.5}$ sr$^{-1}$)"
_MOST_IN_CORNER = 8


def counts_figure(results: Mapping[str, Counts]) -> Figure:
    """One result with its bands, prior and truth, or several side by side; both against the published counts."""
    figure, (axes,) = panels(height=5.4)
    first = next(iter(results.values()))
    for i, (label, counts) in enumerate(results.items()):
        _draw_counts(
            axes,
            counts,
            plain(label),
            COLOURS[i % len(COLOURS)],
            1.04 ** (i - (len(results) - 1) / 2),
            len(results) == 1,
        )
    lowest, highest = axes.get_ylim()
    right = max(counts.bins.s_hi_ujy for counts in results.values()) * 12
    if truth := first.meta.get("truth"):
        axes.plot(first.bins.centres_ujy, truth * first.bins.euclidean_factor, "k-", lw=1.2, label="truth", zorder=1)
    if detected := first.diagnostics.get("detected"):
        edges, numbers = detected["edges_ujy"], detected["numbers"]
        flux = np.sqrt(edges[1:] * edges[:-1])
        unit = (flux * 1e-6) ** 1.5 / np.diff(np.log(edges)) * DEG2_PER_SR / detected["area_deg2"]
        values = np.where(numbers > 0, numbers * unit, np.nan)
        axes.errorbar(
            flux,
            values,
            np.sqrt(numbers) * unit,
            fmt="s",
            ms=4,
            color=COLOURS[5],
            label="peaks above 5 rms (uncorrected)",
        )
        highest = np.nanmax([highest, *(2 * values[flux < right])])
    flux, value, error = published_counts(
        first.meta["frequency_hz"], first.meta.get("spectral_index", SPECTRAL_INDEX)
    ).T
    axes.errorbar(
        flux, value, error, fmt=".", color="#aab0bb", lw=0.7, zorder=0, label="de Zotti et al. (2010), scaled"
    )
    left = min(counts.bins.s_lo_ujy for counts in results.values()) / 1.2
    axes.set(xlim=(left, right), ylim=(lowest, max([highest, *(1.5 * value[flux < right])])), ylabel=EUCLIDEAN_LABEL)
    axes.set_xlabel(f"flux density at {first.meta['frequency_hz'] / 1e6:.5g} MHz (µJy)")
    axes.legend(loc="lower right", fontsize=9)
    return figure


def _draw_counts(axes: Any, counts: Counts, label: str, colour: str, shift: float, alone: bool) -> None:
    axes.set(xscale="log", yscale="log")
    flux = counts.bins.centres_ujy * shift
    value, lo68, hi68, lo95, hi95 = (
        np.array(counts.table["s25_dnds" + end]) for end in ("", "_lo68", "_hi68", "_lo95", "_hi95")
    )
    limit, prior = np.array(counts.table["upper_limit"]), np.array(counts.table["mostly_prior"])
    floor = np.maximum(hi95, 1e-9) / 100
    if alone:
        band = (
            np.exp(counts.prior_ln_mean + np.outer([-1, 1], np.sqrt(counts.prior_ln_variance)))
            * counts.bins.euclidean_factor
        )
        axes.plot(flux, band.T, ":", color="#777", lw=1, label=["prior (68%)", "_"])
        for lo, hi, opacity, name in ((lo95, hi95, 0.12, "95% interval"), (lo68, hi68, 0.25, "68% interval")):
            axes.fill_between(
                flux, np.maximum(lo, floor), np.maximum(hi, floor), color=colour, alpha=opacity, lw=0, label=name
            )
    else:
        axes.vlines(flux[~limit], lo68[~limit], hi68[~limit], color=colour)
    axes.plot(flux[~limit & ~prior], value[~limit & ~prior], "o", color=colour, label=label)
    if (prior & ~limit).any():
        axes.plot(
            flux[~limit & prior],
            value[~limit & prior],
            "o",
            color=colour,
            mfc="white",
            label="mostly prior" if alone else "_",
        )
    for chosen, face, name in ((limit & ~prior, colour, ""), (limit & prior, "white", ", mostly prior")):
        if chosen.any():
            axes.plot(
                flux[chosen],
                hi95[chosen],
                "v",
                color=colour,
                mfc=face,
                label=f"95% upper limit{name}" if alone else "_",
            )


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
            np.corrcoef(counts.draws, rowvar=False),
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
    shown = {name: values for name, values in shown.items() if np.ptp(values) > 0}
    if not any(name.startswith("slope") for name in shown):
        shown = {
            f"log10 n({counts.bins.centres_ujy[i]:.3g} µJy)": np.log10(counts.draws[:, i] + 1e-3) for i in (3, 6, 9)
        } | shown
    names = list(shown)[:_MOST_IN_CORNER]
    side = 1.15 * len(names) + 0.8
    figure = Figure((side, side))
    grid = figure.add_gridspec(
        len(names), len(names), left=0.9 / side, bottom=0.8 / side, right=0.99, top=0.99, wspace=0.08, hspace=0.08
    )
    for row, column in np.transpose(np.tril_indices(len(names))).tolist():
        axes = figure.add_subplot(grid[row, column], xticks=[], yticks=[])
        x, y = shown[names[column]], shown[names[row]]
        if row == column:
            heights, edges = np.histogram(x, 24)
            axes.stairs(heights, edges, color=COLOURS[0])
        else:
            axes.imshow(
                np.histogram2d(y, x, 24)[0],
                extent=(x.min(), x.max(), y.min(), y.max()),
                cmap="Blues",
                origin="lower",
                aspect="auto",
            )
        for axis, values, name, outer in (
            (axes.xaxis, x, names[column], row == len(names) - 1),
            (axes.yaxis, y, names[row], row > column == 0),
        ):
            if outer:
                ticks = values.min() + np.ptp(values) * np.array([0.22, 0.78])
                axis.set_ticks(ticks, [f"{tick:.3g}" for tick in ticks], fontsize=7)
                axis.set_label_text(plain(name), fontsize=7)
    return figure
