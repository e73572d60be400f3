"""The sections of a report that belong to P(D) and stacking."""

import math
from typing import Any

import numpy as np

from radiocnn.report.page import COLOURS, Section, number, panels
from radiocnn.sky.counts import Counts

_VALUE_LABEL = "pixel value (µJy/beam)"


def histogram_section(counts: Counts) -> Section:
    fits, meta = counts.diagnostics["histograms"], counts.meta
    figure, (top, bottom) = panels(2, 1, 5, sharex=True, height_ratios=[3, 1])
    for colour, (zone, fit) in zip(COLOURS, fits.items(), strict=False):
        edges = fit["edges_ujy"][1:]  # the first and last bins are open-ended
        centres, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        observed, model, error = (fit[name][1:-1] for name in ("observed", "model", "error"))
        top.errorbar(
            centres,
            observed / widths,
            error / widths,
            fmt=".",
            color=colour,
            label=zone if len(fits) > 1 else "observed",
        )
        top.plot(centres, model / widths, color=colour, lw=1, label="_" if len(fits) > 1 else "best fit")
        bottom.plot(centres, (observed - model) / error, ".-", color=colour, lw=0.6)
    top.set(yscale="log", ylabel="probability per µJy/beam")
    top.legend()
    bottom.axhline(0, color="k", lw=0.6)
    bottom.set(xlabel=_VALUE_LABEL + ", over the local noise level" * (len(fits) > 1), ylabel="residual / error")
    text = (
        f"The misfit is {meta['misfit']:.1f} for {meta['misfit_bins']} degrees of freedom (p = "
        f"{meta['misfit_p']:.2g}), "
        "with the bins' full covariance; neighbouring residuals are correlated. "
        f"The evidence is ln Z = {meta['ln_evidence']:.2f} ± {meta['ln_evidence_error']:.2f}."
    )
    if meta["likelihood"] == "poisson":
        text += " The Poisson likelihood takes pixels as independent, so this report's intervals are too narrow."
    return Section("The fitted histogram", text, figure)


def stack_section(counts: Counts) -> Section:
    stack, meta = counts.diagnostics["stack"], counts.meta
    figure, (picture, values) = panels(1, 2, 3.8)
    reach = len(stack["image_ujy"]) / 2 * stack["pixel_arcsec"]
    figure.colorbar(picture.imshow(stack["image_ujy"], origin="lower", extent=(-reach, reach) * 2), label="µJy/beam")
    picture.plot(0, 0, "w+")
    picture.set(title="mean image of the faint positions", xlabel="arcsec along the map's x", ylabel="arcsec along y")
    edges = np.histogram_bin_edges(np.quantile(stack["values_ujy"], [0.001, 0.999]), 40)
    for name, label, colour in (("values_ujy", "catalogue", COLOURS[0]), ("null_ujy", "random positions", COLOURS[5])):
        values.stairs(np.histogram(stack[name], edges)[0], edges, color=colour, label=label)
    values.set(xlabel=_VALUE_LABEL + " less the map's mean", ylabel="positions")
    values.legend()
    (east, north), (east_error, north_error) = meta["offset_east_north_arcsec"], meta["offset_error_arcsec"]
    offset = "the stacked image has no peak to measure it from"
    if math.isfinite(east):
        offset = f"{east:+.2f} ± {east_error:.2f} arcsec east, {north:+.2f} ± {north_error:.2f} north"
        offset += "; allowed for" if meta["offset_applied"] else "; not significant"

    def with_error(name: str) -> str:
        return f"{meta[f'{name}_ujy']:.2f} ± {meta[f'{name}_error_ujy']:.2f} µJy"

    facts: dict[str, Any] = {
        "positions used": number(meta["n_positions"]),
        "rows that repeat a position, counted once": number(meta["n_repeated_rows"]),
        "bright sources": f"{meta['n_bright_sources']:,}, {meta['n_bright_sources_hosted']:,} of them catalogued",
        "null stack at random positions": with_error("null_stack"),
        "astrometric offset of the map": offset,
        "scatter of the positions": f"{meta['position_scatter_arcsec']:.2f} arcsec along each axis",
        "clustered neighbours that the catalogue lacks, allowed for": with_error("clustered_neighbours"),
    }
    return Section("The stack", figure=figure, facts=facts)


def confusion_section(counts: Counts) -> Section:
    confusion, meta = counts.diagnostics["confusion"], counts.meta
    figure, (axes,) = panels(height=3)
    edges = confusion["edges_ujy"][1:]
    axes.stairs(
        np.abs(confusion["excess"][1:-1]), edges, color=COLOURS[1], label="what confusion adds or takes (equation 39)"
    )
    axes.stairs(confusion["shot_noise"][1:-1], edges, color=COLOURS[5], label="shot noise (equation 40)")
    axes.set(xlabel=_VALUE_LABEL, ylabel="positions in the bin")
    axes.legend()
    verdict = "would have been biased" if meta["ordinary_stacking_biased"] else "would not have been noticeably biased"
    text = (
        f"Ordinary stacking {verdict}: confusion reaches {meta['confusion_over_shot_noise']:.2g} times the shot noise, "
        f"and would equal it for {number(round(meta['ordinary_stacking_limit']))} positions. "
        f"The confusion noise is {meta['confusion_noise_ujy']:.3g} µJy/beam."
    )
    return Section("Confusion", text, figure)
