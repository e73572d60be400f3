"""Counts on a Matplotlib axes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes.curve import SPECTRAL_INDEX
from radiocnn.sky.counttable import CountPoints
from radiocnn.sky.references import LABELS, MODELS, reference_counts

if TYPE_CHECKING:
    from radiocnn.sky.counts import Counts

EUCLIDEAN_LABEL = "$S^{2.5}\\,dN/dS$ (Jy$^{1.5}$ sr$^{-1}$)"
_DASHES = dict(zip(MODELS, ("-.", ":", "--"), strict=True))
_MARGIN = 1.3


def plain(text: str) -> str:
    """Users' text for a figure, where a dollar would start mathematics and a leading underscore hide a label."""
    return " " * text.startswith("_") + text.replace("$", r"\$")


def plot_counts(
    counts: "Counts", axes: Any, label: str | None, colour: Any, references: Sequence[str], shift: float = 1.0
) -> Any:
    """Circles for the fitted bins and squares for the bright ones. Open symbols are mostly prior, and triangles are 95%
    upper limits. The symbols are moved along their bins by the factor ``shift``.
    """
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(layout="constrained")[1]
    axes.set(xscale="log", yscale="log", ylabel=EUCLIDEAN_LABEL)
    axes.set_xlabel(f"flux density at {counts.meta['frequency_hz'] / 1e6:.5g} MHz (µJy)")
    (key,) = axes.plot([], [], "o", ms=3.5, color=colour, label=label or plain(counts.meta["method"]))
    for part, marker in ((counts, "o"), (counts.bright, "s")):
        if part is not None:
            _plot_bins(axes, part, marker, key.get_color(), shift)
    plot_references(axes, counts, references)
    return axes


def _plot_bins(axes: Any, counts: "Counts", marker: str, colour: Any, shift: float) -> None:
    table, edges, flux = counts.table, counts.bins.edges_ujy, counts.bins.centres_ujy * shift
    value, lo68, hi68, hi95 = (np.array(table["s25_dnds" + end]) for end in ("", "_lo68", "_hi68", "_hi95"))
    limit, prior = np.array(table["upper_limit"]), np.array(table["mostly_prior"])
    value = np.where(limit, hi95, value)
    drawn = value > 0
    axes.hlines(value[drawn], edges[:-1][drawn], edges[1:][drawn], color=colour, lw=0.6)
    axes.vlines(flux[~limit], lo68[~limit], hi68[~limit], color=colour, lw=0.9)
    for symbol, kind in ((marker, ~limit), ("v", limit)):
        for face, side in ((colour, ~prior), ("white", prior)):
            if (chosen := kind & side & drawn).any():
                axes.plot(flux[chosen], value[chosen], symbol, ms=3.5, mew=0.7, color=colour, mfc=face)


def plot_points(axes: Any, points: CountPoints, label: str, line: str = "", **style: Any) -> None:
    """As a ``line`` of that style, or else as points with what they have of errors and widths."""
    flux, values = points.flux_ujy, points.s25_dnds
    if line:
        axes.plot(flux, values, line, lw=0.9, label=label, **style)
    else:
        widths = None if points.ends_ujy is None else np.abs(points.ends_ujy - flux)
        axes.errorbar(flux, values, points.errors, widths, lw=0.5, label=label, **{"fmt": "D", "ms": 2.5} | style)


def plot_references(axes: Any, counts: "Counts", names: Sequence[str]) -> None:
    """Only over the fluxes that the axes already show."""
    lo, hi = axes.dataLim.intervalx * [1 / _MARGIN, _MARGIN]
    for name in [names] if isinstance(names, str) else names:
        points = reference_counts(name, counts.meta["frequency_hz"], counts.meta.get("spectral_index", SPECTRAL_INDEX))
        if len((shown := points[(points.flux_ujy > lo) & (points.flux_ujy < hi)]).flux_ujy):
            style = {"color": "#444444"} if name in MODELS else {"color": "#b4bac4", "fmt": "."}
            plot_points(axes, shown, LABELS[name], _DASHES.get(name, ""), zorder=0, **style)
